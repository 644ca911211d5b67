"""Ops that move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.base.limits import MAX_RESULTS
from mir.core.types import Array, TensorType
from mir.core.value import Value
from mir.shapes.arithmetic import IntegerArithmetic
from mir.shapes.contents import with_elements
from mir.shapes.rules import ShapeRules, Types, replaced
from mir.symbolic.condition import any_of, at_least, divisible, equal
from mir.symbolic.dim import Dim, Size, all_static, ceil_div, expression_weight, maximum, minimum

_TO_THE_END = 2**31 - 1
"""Exporters write the largest int32 or int64 for a slice that has no end."""
_MAX_LENGTH_WEIGHT = 100
"""A slice's length names its input's several times, so a few slices in a row would pass the limit."""


class LayoutRules(ShapeRules):
    def visit_Bitcast(self, op: ops.Bitcast) -> Types:
        if op.x.dtype is not None and op.x.dtype.itemsize != op.dtype.itemsize:
            self.refuse(f"{op.dtype} has another width")
        return [TensorType(op.dtype, op.x.shape)]

    def visit_Transpose(self, op: ops.Transpose) -> Types:
        if sorted(op.permutation) != list(range(len(op.permutation))):
            self.refuse(f"{op.permutation} is not a permutation")
        dims = self.dims(op.x, len(op.permutation))
        shape = [dims[axis] for axis in op.permutation]
        type = self.moved(op.x, shape, lambda elements: elements.transpose(op.permutation))
        return [replace(type, span=op.x.type.span)]

    def visit_Broadcast(self, op: ops.Broadcast) -> Types:
        target = self.sizes(op.shape)
        rank = max(op.x.rank, len(target))
        dims = (1,) * (rank - op.x.rank) + self.dims(op.x)
        shape: list[Size] = []
        for dim, size in zip(dims, [1] * (rank - len(target)) + target, strict=True):
            if size is not None:
                shape.append(self.broadcast_size(dim, self.require_size(size)))
            else:
                shape.append(dim if self.holds(equal(dim, 1)) is False else self.fresh())
        static = cast("list[int]", list(map(self.simplify, shape)))
        type = self.moved(op.x, shape, lambda elements: np.broadcast_to(elements, static))
        return [replace(type, span=self.span(op.x))]

    def visit_Tile(self, op: ops.Tile) -> Types:
        dims = self.dims(op.x)
        repeats = self.sizes(op.repeats, len(dims))
        shape = [
            self.fresh() if count is None else dim * self.require_size(count, "a repeat count")
            for dim, count in zip(dims, repeats, strict=True)
        ]
        counts = all_static(repeats)
        can_tile = counts is not None and 0 not in shape
        type = self.moved(op.x, shape, (lambda x: np.tile(x, counts or 1)) if can_tile else None)
        return [replace(type, span=self.span(op.x))]

    def visit_Concat(self, op: ops.Concat) -> Types:
        dtype = self.same_dtype(*op.values)
        ranked = [value for value in op.values if value.shape is not None] or op.values
        shapes = [self.check_axes(value, op.axis) for value in ranked]
        others = replaced(shapes[0], op.axis)
        for shape in shapes[1:]:
            others = self.same_shape("the other dims", others, replaced(shape, op.axis))
        is_complete = len(ranked) == len(op.values)
        length = sum(shape[op.axis] for shape in shapes) if is_complete else self.fresh()
        shape = (*others[: op.axis], length, *others[op.axis :])
        type = TensorType(dtype, shape, op.values[0].quantization)
        parts = [part for part in map(self.elements, op.values) if part is not None]
        if len(parts) < len(op.values):
            return [type]
        return [with_elements(type, np.concatenate(parts, op.axis))]

    def visit_Split(self, op: ops.Split) -> Types:
        sizes = self.sizes(op.sizes, self.split_count(op))
        dims = self.check_axes(op.x, op.axis)
        rest = dims[op.axis] - sum(self.require_size(size) for size in sizes if size is not None)
        if None not in sizes:
            self.require(equal(rest, 0), f"the sizes {sizes} do not add up to {dims[op.axis]}")
        elif sizes.count(None) == 1:
            sizes[sizes.index(None)] = self.require_size(rest)
        types = []
        start: Size = 0
        for size in map(self.or_fresh, sizes):
            shape = replaced(dims, op.axis, size)
            types.append(self._sliced(op.x, shape, [op.axis], [start], [start + size], [1]))
            start += size
        return types

    def split_count(self, op: ops.Split) -> int:
        (count,) = op.sizes.shape if op.sizes.shape and op.sizes.rank == 1 else (None,)
        if not isinstance(count, int) or not 1 <= count <= MAX_RESULTS:
            self.refuse(f"'{op.sizes.name}' must be a vector of 1 to {MAX_RESULTS} sizes")
        return count

    def visit_Slice(self, op: ops.Slice) -> Types:
        starts, stops, steps = (self.sizes(value, len(op.axes)) for value in op.inputs[1:])
        if 0 in steps:
            self.refuse("a step is 0")
        shape = list(self.check_axes(op.x, *op.axes))
        for axis, start, stop, step in zip(op.axes, starts, stops, steps, strict=True):
            if start is None or stop is None or step is None:
                shape[axis] = self.fresh()
            else:
                shape[axis] = self.or_fresh(self._slice_length(shape[axis], start, stop, step))
        return [self._sliced(op.x, shape, op.axes, starts, stops, steps)]

    def _slice_length(self, size: Size, start: Size, stop: Size, step: Size) -> Size | None:
        if (static := all_static([size, start, stop, step])) is not None:
            return len(range(static[0])[static[1] : static[2] : static[3]])
        try:
            length = self._symbolic_slice_length(size, start, stop, step)
        except MirError:  # The expression is too large to follow, which is no fault of the model.
            return None
        most = max(_MAX_LENGTH_WEIGHT, 2 * sum(map(expression_weight, (size, start, stop))))
        return None if length is None or expression_weight(length) > most else length

    def _symbolic_slice_length(self, size: Size, start: Size, stop: Size, step: Size) -> Size | None:
        if self.holds(at_least(-1, step)):
            # Position i, counted from the other end, is -1 - i.
            start, stop, step = -1 - start, -1 - stop, -step
        elif not self.holds(at_least(step, 1)):
            return None

        def is_negative(index: Size) -> Size:
            """1 or 0. On an empty axis either will do."""
            if isinstance(index, Dim) and self.holds(any_of(equal(size, 0), at_least(index, 0))):
                return 0
            return IntegerArithmetic(self.holds, None).is_at_least(-1, index)

        if isinstance(stop, int) and abs(stop) >= _TO_THE_END - 1:
            end = size if stop > 0 else 0
        else:
            end = minimum(stop + size * is_negative(stop), size)
        if isinstance(start, int) and abs(start) >= _TO_THE_END - 1:
            length = end if start < 0 else 0
        else:
            length = minimum(end - start - size * is_negative(start), end)
        length = self.simplify(length)
        if self.holds(at_least(length, 0)):
            return ceil_div(length, step)
        return self.simplify(ceil_div(maximum(length, 0), step))

    def _sliced(
        self, x: Value, shape: Sequence[Size], axes: Sequence[int], *limits: Sequence[Size | None]
    ) -> TensorType:
        def cut(elements: Array) -> Array | None:
            index = [slice(None)] * elements.ndim
            for axis, *parts in zip(axes, *limits, strict=True):
                if all_static(parts) is None:
                    return None
                index[axis] = slice(*parts)
            return np.asarray(elements[tuple(index)], object)

        return self.moved(x, shape, cut)

    def visit_Pad(self, op: ops.Pad) -> Types:
        if op.fill is not None:
            self.same_dtype(op.x, op.fill)
            self.require_single(op.fill)
        dims = self.dims(op.x)
        befores, afters = self.sizes(op.before, len(dims)), self.sizes(op.after, len(dims))
        shape: list[Size] = []
        for dim, before, after in zip(dims, befores, afters, strict=True):
            if before is None or after is None:
                shape.append(self.fresh())
                continue
            shape.append(self.require_size(dim + before + after, "a padded size"))
            if op.mode != "constant":
                has_source = any_of(at_least(dim, 1), equal(shape[-1], 0))
                self.require(has_source, f"an empty axis has nothing to {op.mode}-pad with")
        return [self.moved(op.x, shape, lambda x: self._padded(op, x, befores, afters))]

    def _padded(
        self, op: ops.Pad, x: Array, before: Sequence[Size | None], after: Sequence[Size | None]
    ) -> Array | None:
        widths = all_static([*before, *after])
        if not widths or min(widths) < 0 or op.mode != "constant" or op.x.known_dtype.kind == "f":
            return None
        shape = [dim + widths[axis] + widths[axis + x.ndim] for axis, dim in enumerate(x.shape)]
        padded = np.full(shape, 0 if op.fill is None else self.scalar(op.fill), object)
        padded[tuple(slice(widths[axis], widths[axis] + dim) for axis, dim in enumerate(x.shape))] = x
        return padded

    def visit_PixelUnshuffle(self, op: ops.PixelUnshuffle) -> Types:
        batch, channels, plane = op.split_dims(self.dims(op.x, 4))
        for size in plane:
            self.require(divisible(size, op.factor), f"{size} is not a multiple of {op.factor}")
        shape = op.join_dims(batch, channels * op.factor**2, [size // op.factor for size in plane])
        return [self.moved(op.x, shape)]

    def visit_PixelShuffle(self, op: ops.PixelShuffle) -> Types:
        batch, channels, plane = op.split_dims(self.dims(op.x, 4))
        block = op.factor**2
        self.require(divisible(channels, block), f"{channels} channels are no multiple of {block}")
        shape = op.join_dims(batch, channels // block, [size * op.factor for size in plane])
        return [self.moved(op.x, shape)]
