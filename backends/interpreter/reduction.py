"""Reductions, running totals and TopK. Floats are summed in float64."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import convert, divide, extremes, in_floats, slice_axis, widen, widened

_ACCUMULATORS = {"f": np.float64, "i": np.int64, "u": np.uint64, "b": np.int64, "c": np.complex128}


def _reduce(op: ops.Reduce, combine: np.ufunc, x: Array, **options: Any) -> Array:
    return np.asarray(combine.reduce(x, op.reduced_axes(x.ndim), keepdims=op.keep_dims, **options))


def _sum(op: ops.Reduce, x: Array) -> Array:
    return _reduce(op, np.add, x, dtype=_ACCUMULATORS[x.dtype.kind])


class ReductionKernels(Visitor[Any]):
    @widened
    def visit_ReduceSum(self, op: ops.ReduceSum, x: Array) -> Array:
        return _sum(op, x)

    @widened
    def visit_ReduceMean(self, op: ops.ReduceMean, x: Array) -> Array:
        total = _sum(op, x)
        count = math.prod(x.shape[axis] for axis in op.reduced_axes(x.ndim))
        return divide(total, np.asarray(count, total.dtype))

    @widened
    def visit_ReduceProd(self, op: ops.ReduceProd, x: Array) -> Array:
        return _reduce(op, np.multiply, x, dtype=_ACCUMULATORS[x.dtype.kind])

    def visit_ReduceMax(self, op: ops.ReduceMax, x: Array) -> Array:
        return convert(_reduce(op, np.maximum, widen(x), initial=extremes(x.dtype)[0]), x.dtype)

    def visit_ReduceMin(self, op: ops.ReduceMin, x: Array) -> Array:
        return convert(_reduce(op, np.minimum, widen(x), initial=extremes(x.dtype)[1]), x.dtype)

    @in_floats
    def visit_ReduceLogSumExp(self, op: ops.ReduceLogSumExp, x: Array) -> Array:
        peak = x.max(op.reduced_axes(x.ndim), keepdims=True, initial=-np.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        total = _sum(op, np.exp(x - peak))
        return np.log(total) + peak.reshape(total.shape)

    @in_floats
    def visit_FrobeniusNorm(self, op: ops.FrobeniusNorm, x: Array) -> Array:
        return np.sqrt(_sum(op, np.square(x, dtype=np.float64)))

    def visit_ArgReduce(self, op: ops.ArgReduce, x: Array) -> Array:
        find = np.argmax if isinstance(op, ops.ArgMax) else np.argmin
        x = widen(np.flip(x, op.axis) if op.last else x)
        positions = np.asarray(find(x, op.axis, keepdims=op.keep_dims), np.int64)
        return x.shape[op.axis] - 1 - positions if op.last else positions

    @widened
    def visit_Cumulative(self, op: ops.Cumulative, x: Array) -> Array:
        combine = np.add if op.function == "sum" else np.multiply
        x = np.flip(x, op.axis) if op.reverse else x
        totals = combine.accumulate(x, op.axis, dtype=_ACCUMULATORS[x.dtype.kind])
        if op.exclusive:
            totals = np.roll(totals, 1, op.axis)
            slice_axis(totals, op.axis, slice(1))[...] = combine.identity
        return np.flip(totals, op.axis) if op.reverse else totals

    def visit_TopK(self, op: ops.TopK, x: Array, k: Array) -> tuple[Array, Array]:
        count, size = k.item(), x.shape[op.axis]
        if not 0 <= count <= size:
            op.reject(f"cannot take {count} of {size} elements.")
        if op.largest:
            # Sorting the mirror image, and mirroring that, keeps equal elements in order.
            order = size - 1 - np.flip(np.argsort(np.flip(widen(x), op.axis), op.axis, stable=True), op.axis)
        else:
            order = np.argsort(widen(x), op.axis, stable=True)
        positions = slice_axis(order, op.axis, slice(count)).astype(np.int64)
        return np.take_along_axis(x, positions, op.axis), positions
