"""Reductions, and the ops that TFLite has along the last axis only."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.importing.attributes import UnsupportedError

from .base import Legalizer, Replacement


class ReductionRules(Legalizer):
    def visit_Reduce(self, op: ops.Reduce) -> Replacement:
        b, axes, dtype = self.b, op.reduced_axes(op.x.rank), op.x.known_dtype
        if not isinstance(
            op, ops.ReduceSum | ops.ReduceMean | ops.ReduceProd | ops.ReduceMax | ops.ReduceMin
        ):
            return None
        if op.x.quantization:
            return None
        if not axes:
            return op.x
        if any(op.x.dims[axis] == 0 for axis in axes):  # LiteRT leaves other numbers there.
            nothing = b.constant(np.zeros(0, dtype))
            sizes = [1 if axis in axes else size for axis, size in enumerate(b.sizes(op.x))]
            filled = b.broadcast(self.variant(op, nothing, axes=(0,), keep_dims=False), sizes)
            return filled if op.keep_dims else b.squeeze(filled, axes)
        if isinstance(op, ops.ReduceMean) and not is_float(dtype):
            total = b.add(ops.ReduceSum(b.cast(op.x, np.int64), **op.attributes))
            return b.cast(b.divide(total, self.product(b.size(op.x, axis) for axis in axes)), dtype)
        return None

    def visit_ArgReduce(self, op: ops.ArgReduce) -> Replacement:
        b, x = self.b, op.x
        if op.keep_dims:
            return b.unsqueeze(self.variant(op, keep_dims=False), [op.axis])
        if op.last:
            last = b.calculate(ops.Sub, b.size(x, op.axis), 1)
            return b.minus(last, self.variant(op, b.reverse(x, op.axis), last=False))
        if x.dtype == np.int64 and not self.target.ranges.of(x).fits_int32:
            extreme = ops.ReduceMax if isinstance(op, ops.ArgMax) else ops.ReduceMin
            is_extreme = b.binary(ops.Equal, x, b.add(extreme(x, axes=(op.axis,), keep_dims=True)))
            return b.add(ops.ArgMax(b.cast(is_extreme, np.int32), axis=op.axis))
        return None

    def visit_TopK(self, op: ops.TopK) -> Replacement:
        b = self.b
        if op.axis != op.x.rank - 1:
            return self.on_last_axis(op, op.axis)
        if op.largest:
            return None
        if op.x.quantization:
            return self.in_floats(op)
        flip = ops.Neg if is_float(op.x.known_dtype) else ops.Not  # which cannot overflow
        values, places = b.add_all(op.copy_with_inputs([b.add(flip(op.x)), op.k], largest=True))
        return [b.add(flip(values)), places]

    def visit_Softmax(self, op: ops.Softmax | ops.LogSoftmax) -> Replacement:
        return None if op.axis == op.x.rank - 1 else self.on_last_axis(op, op.axis)

    visit_LogSoftmax = visit_Softmax

    def visit_Cumulative(self, op: ops.Cumulative) -> Replacement:
        """Running products, by doubling the reach of each step."""
        if op.function == "sum":
            return None
        b, x, size = self.b, op.x, op.x.dims[op.axis]
        if not isinstance(size, int):
            raise UnsupportedError("running products need an axis of fixed size; give it with --shape")

        def shifted(distance: int) -> tuple[list[int], list[int]]:
            sides = [[n * (axis == op.axis) for axis in range(x.rank)] for n in (distance, -distance)]
            return (sides[1], sides[0]) if op.reverse else (sides[0], sides[1])

        x = b.pad(x, *shifted(1), 1) if op.exclusive and size else x
        for step in range(max(size - 1, 0).bit_length()):
            x = b.times(x, b.pad(x, *shifted(2**step), 1))
        return x
