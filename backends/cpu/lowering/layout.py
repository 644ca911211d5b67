"""Ops that move elements. Most only change a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mir import ops
from mir.symbolic.dim import Size, bounds, maximum, minimum

from ..ir.formula import apply, load, lookup
from ..ir.functions import CAST
from ..ir.views import Array, Shape, TensorView, estimate, inverse
from .builder import Builder, NoKernelError


class LayoutLowering(Builder):
    def visit_View(self, op: ops.View) -> TensorView:
        return self.reshape(self.views[op.x], op.output.dims)

    def visit_Bitcast(self, op: ops.Bitcast) -> TensorView:
        """Most only put a quantization on stored integers, or take it off."""
        x = self.views[op.x]
        if x.dtype == op.dtype:
            return x
        if x.dtype.kind not in "iu" or op.dtype.kind not in "iu" or x.dtype.itemsize != op.dtype.itemsize:
            raise NoKernelError("its C kernel changes only the sign of integers")
        return self.compute(lambda stored: apply(CAST, stored, dtype=op.dtype), x)

    def visit_StateAccess(self, op: ops.StateAccess) -> TensorView:
        """The identity in a plain call. Streams and exports compile a graph whose states are inputs."""
        return self.views[op.inputs[0]]

    def visit_Transpose(self, op: ops.Transpose) -> TensorView:
        return self.views[op.x].transposed(op.permutation)

    def visit_Broadcast(self, op: ops.Broadcast) -> TensorView:
        return self.views[op.x].broadcast(op.output.dims)

    def visit_Tile(self, op: ops.Tile) -> TensorView:
        view = self.views[op.x]
        for axis, count in reversed(list(enumerate(self.sizes(op.repeats)))):
            view = view.expanded(axis, count)
        return self.reshape(view, op.output.dims)

    def visit_Concat(self, op: ops.Concat) -> TensorView:
        return concatenated(self, [self.views[value] for value in op.values], op.axis, op.output.dims)

    def visit_Split(self, op: ops.Split) -> list[TensorView]:
        parts = []
        start: Size = 0
        for output in op.outputs:
            parts.append(self.views[op.x].sliced(op.axis, start, output.dims[op.axis]))
            start = start + output.dims[op.axis]
        return parts

    def visit_Slice(self, op: ops.Slice) -> TensorView:
        view = self.views[op.x]
        for axis, start, step in zip(op.axes, self.sizes(op.starts), self.sizes(op.steps)):
            size, count = view.shape[axis], op.output.dims[axis]
            if not isinstance(step, int) or bounds(start)[0] < 0 <= bounds(start)[1]:
                raise NoKernelError("the sign of a start or a step is not known")
            if bounds(start)[0] < 0:
                start = maximum(size + start, 0)
            elif start != 0:
                start = minimum(start, size - (step < 0))
            view = view.sliced(axis, start, count, 1 if count in (0, 1) else step)
        return view

    def visit_Pad(self, op: ops.Pad) -> TensorView:
        view = self.views[op.x]
        before, after = self.sizes(op.before), self.sizes(op.after)
        if op.mode != "constant":
            if (
                min(bounds(count)[0] for count in before + after) < 0
                or min(bounds(s)[0] for s in view.shape) < 1
            ):
                raise NoKernelError("it may crop, or have nothing to repeat")
            source = partial(_padded_positions, op.mode)
            tables = {
                axis: self.table(source, (size, before[axis], after[axis]), op.output.dims[axis])
                for axis, size in enumerate(view.shape)
                if (before[axis], after[axis]) != (0, 0)
            }
            return take(self, view, tables)

        for axis, size in enumerate(view.shape):
            start = maximum(-before[axis], 0)
            kept = size - start - maximum(-after[axis], 0)
            if bounds(kept)[0] < 0:
                raise NoKernelError("it may crop more than there is")
            view = view.sliced(axis, start, kept)
        fill: TensorView | float = op.x.quantization.zero_point[0] if op.x.quantization else 0
        if op.fill is not None:
            fill = self.reshape(self.views[op.fill], ())
        order = view.memory_order()
        before, after = (tuple(maximum(counts[axis], 0) for axis in order) for counts in (before, after))
        return self.pad(view.transposed(order), before, after, fill).transposed(inverse(order))

    def visit_PixelShuffle(self, op: ops.PixelShuffle) -> TensorView:
        x, factor = channels_last(op, self.views[op.x]), op.factor
        batch, channels, sizes = op.split_dims(op.output.dims)
        by_channel = op.order == "channel_major"
        blocks = self.reshape(
            x, x.shape[:3] + ((channels, factor, factor) if by_channel else (factor, factor, channels))
        )
        pixels = blocks.transposed((0, 1, 4, 2, 5, 3) if by_channel else (0, 1, 3, 2, 4, 5))
        return from_channels_last(op, self.reshape(pixels, (batch, *sizes, channels)))

    def visit_PixelUnshuffle(self, op: ops.PixelUnshuffle) -> TensorView:
        x, factor = channels_last(op, self.views[op.x]), op.factor
        batch, channels, (height, width) = op.split_dims(op.output.dims)
        pixels = self.reshape(x, (batch, height, factor, width, factor, x.shape[-1]))
        blocks = pixels.transposed((0, 1, 3, 5, 2, 4) if op.order == "channel_major" else (0, 1, 3, 2, 4, 5))
        return from_channels_last(op, self.reshape(blocks, (batch, height, width, channels)))

    def visit_Range(self, op: ops.Range) -> TensorView:
        if op.output.known_dtype.kind != "i":
            raise NoKernelError("it counts in floats")
        (start,), (step,), (count,) = self.sizes(op.start), self.sizes(op.step), op.output.dims
        return self.table(_counted, (start, step, count), count, op.output.known_dtype)


def concatenated(b: Builder, parts: Sequence[TensorView], axis: int, shape: Shape) -> TensorView:
    order = max(parts, key=lambda view: estimate(view.size)).memory_order()
    result = TensorView.new(parts[0].dtype, shape, order)
    start: Size = 0
    for part in parts:
        place = result.sliced(axis, start, part.shape[axis])
        b.assign(place, load(replace(part, shape=place.shape)))
        start = start + part.shape[axis]
    return result


def take(b: Builder, view: TensorView, tables: dict[int, TensorView]) -> TensorView:
    """A new tensor that takes, along each of some axes, the positions in a vector."""
    base = view
    for axis, table in tables.items():
        base = base.sliced(axis, 0, table.shape[0], 0)
    moves = [(load(along(table, axis, base)), view.strides[axis]) for axis, table in tables.items()]
    return b.assign(TensorView.new(view.dtype, base.shape, view.memory_order()), lookup(base, *moves))


def along(vector: TensorView, axis: int, like: TensorView) -> TensorView:
    """A vector laid along one axis of a tensor, and repeated along the others."""
    strides = tuple(vector.strides[0] if at == axis else 0 for at in range(like.rank))
    return replace(vector, shape=like.shape, strides=strides)


def channels_last(op: ops.Spatial, view: TensorView) -> TensorView:
    return view.moved(1, -1) if op.data_format == "NCHW" else view


def from_channels_last(op: ops.Spatial, view: TensorView) -> TensorView:
    return view.moved(-1, 1) if op.data_format == "NCHW" else view


def _padded_positions(mode: str, size: int, before: int, after: int) -> Array:
    positions: Array = np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
    return positions


def _counted(start: int, step: int, count: int) -> Array:
    return start + step * np.arange(count)
