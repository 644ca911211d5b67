"""Moves of elements that are reshapes and transposes."""

from __future__ import annotations

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.graph.decompositions.base import Decompositions


class LayoutDecompositions(Decompositions):
    def visit_PixelRearrange(self, op: ops.PixelRearrange, x: Value) -> Value:
        b, factor = self.b, op.factor
        batch, channels, (height, width) = op.split_dims(b.sizes(x))
        is_shuffle = isinstance(op, ops.PixelShuffle)
        if is_shuffle:
            channels = b.calculate(ops.FloorDiv, channels, factor * factor)
        else:
            height, width = (b.calculate(ops.FloorDiv, size, factor) for size in (height, width))
        # Each axis of the two tensors is a run of these; y and x lie within a block of pixels.
        sizes = dict(zip("nchwyx", (batch, channels, height, width, factor, factor), strict=True))
        deep = op.join_dims("n", "cyx" if op.order == "channel_major" else "yxc", ["h", "w"])
        wide = op.join_dims("n", "c", ["hy", "wx"])
        source, target = (deep, wide) if is_shuffle else (wide, deep)

        def size_of(axes: str) -> Integer:
            return sizes[axes] if len(axes) == 1 else b.calculate(ops.Mul, sizes[axes[0]], size_of(axes[1:]))

        split = b.reshape(x, [sizes[axis] for axis in "".join(source)])
        moved = b.transpose(split, ["".join(source).index(axis) for axis in "".join(target)])
        return b.reshape(moved, list(map(size_of, target)))
