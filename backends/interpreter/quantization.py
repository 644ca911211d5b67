"""Between floats and stored integers. The ops that compute on quantized tensors are in `integer`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.quantization import spread
from mir.core.types import Array, is_float
from mir.core.visitor import Visitor
from mir.integer.fixed_point import round_half_away

from .numerics import convert, matmul, round_into, wide_dtype, widen


def _spread(op: ops.LinearQuantization, x: Array, operands: Sequence[Array]) -> list[Array]:
    """The scale and the zero point, shaped to broadcast against x."""
    if (static := op.static_quantization) is None:
        return [spread(each, x.shape, op.axis, op.block_size) for each in operands]
    scale, zero_point = static.spread(x.shape)
    return [scale.astype(static.real_dtype, copy=False), zero_point]


class QuantizationKernels(Visitor[Any]):
    def visit_Quantize(self, op: ops.Quantize, x: Array, *parameters: Array) -> Array:
        scale, zero_point = _spread(op, x, parameters)
        real = convert(x, wide_dtype(scale.dtype))
        ratio = real * (1 / widen(scale)) if op.reciprocal else real / widen(scale)
        if scale.dtype.itemsize == 2:
            ratio = widen(convert(ratio, scale.dtype))  # the division has the scale's precision
        offset = widen(zero_point)
        if is_float(zero_point.dtype):
            shifted = ratio + offset if offset.any() else ratio  # adding 0 would lose the sign of -0
            return convert(shifted, zero_point.dtype, saturate=op.saturate)
        rounded = np.rint(ratio) if op.rounding == "half_even" else round_half_away(ratio)
        return round_into(rounded + offset, zero_point.dtype)

    def visit_Dequantize(self, op: ops.Dequantize, x: Array, *parameters: Array) -> Array:
        if (static := op.static_quantization) is not None:
            return static.dequantize(x, op.dtype)
        scale, zero_point = _spread(op, x, parameters)
        real = wide_dtype(scale.dtype)
        exact = real if x.dtype.itemsize < 4 else np.dtype(np.float64)
        result = widen(x).astype(exact)
        result -= widen(zero_point)
        result = result.astype(real, copy=False)
        result *= widen(scale)
        return convert(result, scale.dtype)

    def visit_Requantize(self, op: ops.Requantize, x: Array) -> Array:
        return x  # in ONNX's arithmetic, the steps around every op do it all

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
