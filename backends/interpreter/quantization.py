"""Quantization with scales as operands. Tensors whose type is quantized go to `integer` instead."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array, is_float
from mir.core.visitor import Visitor
from mir.integer.fixed_point import round_half_away

from .numerics import along_axis, convert, matmul, round_into, slice_axis, wide_dtype, widen


def _spread(op: ops.LinearQuantization, parameter: Array, x: Array) -> Array:
    """A scale or zero point, shaped to broadcast against x."""
    if parameter.size == 1:
        return parameter.reshape(())
    if op.axis is None:
        return parameter
    if not op.block_size:
        return along_axis(parameter, op.axis, x.ndim)
    return slice_axis(parameter.repeat(op.block_size, op.axis), op.axis, slice(x.shape[op.axis]))


class QuantizationKernels(Visitor[Any]):
    def visit_Quantize(self, op: ops.Quantize, x: Array, scale: Array, zero_point: Array) -> Array:
        ratio = convert(x, wide_dtype(scale.dtype)) / _spread(op, widen(scale), x)
        if scale.dtype.itemsize == 2:
            ratio = widen(convert(ratio, scale.dtype))  # the division has the scale's precision
        offset = _spread(op, widen(zero_point), x)
        if is_float(zero_point.dtype):
            shifted = ratio + offset if offset.any() else ratio  # adding 0 would lose the sign of -0
            return convert(shifted, zero_point.dtype, saturate=op.saturate)
        rounded = np.rint(ratio) if op.rounding == "half_even" else round_half_away(ratio)
        return round_into(rounded + offset, zero_point.dtype)

    def visit_Dequantize(self, op: ops.Dequantize, x: Array, scale: Array, zero_point: Array) -> Array:
        real = wide_dtype(scale.dtype)
        exact = real if x.dtype.itemsize < 4 else np.dtype(np.float64)
        result = widen(x).astype(exact)
        result -= _spread(op, widen(zero_point), x)
        result = result.astype(real, copy=False)
        result *= _spread(op, widen(scale), x)
        return convert(result, scale.dtype)

    def visit_DynamicQuantize(self, op: ops.DynamicQuantize, x: Array) -> tuple[Array, Array, Array]:
        real, byte = widen(x), np.dtype(np.uint8)
        low, high = real.min(initial=0), real.max(initial=0)
        scale = (high - low) / 255 if high != low else real.dtype.type(1)
        zero_point = round_into(np.asarray(-low / scale), byte)
        return round_into(np.rint(real / scale) + zero_point, byte), convert(scale, x.dtype), zero_point

    def visit_IntegerMatMul(
        self, op: ops.IntegerMatMul, a: Array, b: Array, a_zero_point: Array, b_zero_point: Array
    ) -> Array:
        return matmul(
            np.subtract(widen(a), widen(a_zero_point), dtype=np.int32),
            np.subtract(widen(b), widen(b_zero_point), dtype=np.int32),
        )
