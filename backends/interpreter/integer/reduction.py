"""Reductions, average pooling and normalisation."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.visitor import Visitor
from mir.integer import fixed_point
from mir.integer.fixed_point import Multiplier, Scaling, high_product, scaling_of, shift_right
from mir.integer.functions import bit_length, inverse_sqrt, log_of_sum, reciprocal, saturate
from mir.integer.tables import SoftmaxTable, wide_softmax_tables

from ..pooling import cell_counts, reduce_windows
from ..window import channels_first, in_format_of, window_axes


class ReductionKernels(Visitor[Any]):
    def visit_ReduceMean(self, op: ops.ReduceMean | ops.ReduceSum, x: Array) -> Array:
        source, result, axes = scaling_of(op.x), scaling_of(op.output), op.reduced_axes(x.ndim)
        count = math.prod(x.shape[axis] for axis in axes) if isinstance(op, ops.ReduceMean) else 1
        sums = np.asarray(source.center(x).sum(axes, keepdims=op.keep_dims))
        return result.store(fixed_point.mean_multiplier(source, result, max(count, 1)).apply(sums))

    visit_ReduceSum = visit_ReduceMean

    def visit_ReduceProd(self, op: ops.ReduceProd, x: Array) -> Array:
        """Each factor is followed by an equal share of the rescaling."""
        source, result, axes = scaling_of(op.x), scaling_of(op.output), sorted(op.reduced_axes(x.ndim))
        moved = np.moveaxis(source.center(x), axes, range(len(axes)))
        factors = moved.reshape(-1, *moved.shape[len(axes) :])
        share = Multiplier.of(float(source.scale) / float(result.scale) ** (1 / len(factors)))
        product = functools.reduce(lambda total, factor: share.apply_wide(total * factor), factors)
        stored = result.store(share.apply_wide(product))
        return np.expand_dims(stored, axes) if op.keep_dims else stored

    def visit_AvgPool(self, op: ops.AvgPool, x: Array) -> Array:
        """Averages the stored integers, so ties go away from their 0 and not from the zero point."""
        if op.include_pad or op.divisor or op.x.quantization != op.output.quantization:
            op.reject("can average quantized tensors only over the input's cells, under one quantization.")
        wide = channels_first(op, x).astype(np.int64)
        axes = window_axes(op, wide, op.window_size)
        sums, counts = reduce_windows(np.add, wide, axes, 0), cell_counts(axes)
        return in_format_of(op, (np.sign(sums) * ((np.abs(sums) + counts // 2) // counts)).astype(x.dtype))

    def visit_Softmax(self, op: ops.Softmax, x: Array) -> Array:
        source, result = scaling_of(op.x), scaling_of(op.output)
        distances = _below_maximum(x, op.axis)
        if x.dtype == np.int16:
            _require_result(op, 2**-15, 0)
            return result.store(_wide_softmax(op, distances, source))
        bits = 8 * result.dtype.itemsize
        _require_result(op, 2.0**-bits, result.lowest)
        exponentials = SoftmaxTable.of(_exact_scale(op)).exponentials[distances]
        inverse, places = reciprocal(_sum_in_q12(exponentials, op.axis), 12)
        return result.store(shift_right(high_product(inverse, exponentials), places + 31 - bits))

    def visit_LogSoftmax(self, op: ops.LogSoftmax, x: Array) -> Array:
        result, table = scaling_of(op.output), SoftmaxTable.of(_exact_scale(op))
        if x.itemsize > 1:
            op.reject(f"has no kernel for quantized {x.dtype} tensors.")
        _require_result(op, 1 / 16, result.highest)
        distances = _below_maximum(x, op.axis)
        logarithm = log_of_sum(_sum_in_q12(table.exponentials[distances], op.axis))
        steps = shift_right(table.differences[distances] - logarithm, 22)
        return result.store(np.where(distances > table.radius, -255, steps))

    def visit_IntegerL2Normalize(self, op: ops.IntegerL2Normalize, x: Array) -> Array:
        result, steps = scaling_of(op.output), scaling_of(op.x).center(x)
        _require_result(op, 1 / 128, result.lowest + 128)
        mantissa, shift = inverse_sqrt((steps * steps).sum(-1, keepdims=True))
        if x.dtype == np.uint8:
            return result.store(Multiplier(mantissa, shift).apply(steps * 128))
        return result.store(Multiplier(mantissa, shift + 7).apply(steps))


def _require_result(op: Operation, scale: float, zero_point: int) -> None:
    """These kernels have one range of results, whatever the type says."""
    result = scaling_of(op.output)
    if not math.isclose(result.scale, scale, rel_tol=1e-2) or result.zero_point != zero_point:
        op.reject(f"needs a quantized result to have the scale {scale} and the zero point {zero_point}.")


def _exact_scale(op: Operation) -> float:
    """The operand's scale in float64, which may hold a product with the softmax's beta."""
    quantization = op.inputs[0].quantization
    return float(scaling_of(op.inputs[0]).scale) if quantization is None else quantization.scale[0]


def _below_maximum(x: Array, axis: int) -> Array:
    distances: Array = x.max(axis, keepdims=True, initial=np.iinfo(x.dtype).min) - x.astype(np.int64)
    return distances


def _sum_in_q12(exponentials: Array, axis: int) -> Array:
    """Saturates where TFLite's would overflow, which takes over 4,096 elements near the maximum."""
    return saturate(shift_right(exponentials, 12).sum(axis, keepdims=True), 32)


def _wide_softmax(op: ops.Softmax, distances: Array, source: Scaling) -> Array:
    exp, one_over_one_plus = wide_softmax_tables(op.arithmetic == "tflite_micro")
    scaled = Multiplier.of(float(source.scale) / (10 / 65535)).apply(-distances)
    exponentials = exp[np.clip(scaled + 65535, 0, 65535)]
    total = exponentials.sum(op.axis, keepdims=True)
    length = bit_length(total)
    fraction = (((total << (31 - length)) + (1 << 13)) >> 14) - (1 << 16)
    inverse = one_over_one_plus[fraction.clip(0, 65535)]
    probabilities: Array = (exponentials * inverse + (1 << (length - 2))) >> (length - 1)
    return probabilities
