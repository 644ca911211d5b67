"""Elementwise ops: a table for those of one operand, and rescaled integers for those of two."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor
from mir.integer import fixed_point
from mir.integer.fixed_point import CommonScale, Multiplier, high_product, scaling_of
from mir.integer.functions import bit_length, reciprocal
from mir.integer.tables import unary_table
from mir.ops.activation import bounds_of

_COMPARISONS: dict[type[ops.Comparison], np.ufunc] = {
    ops.Equal: np.equal,
    ops.Less: np.less,
    ops.LessEqual: np.less_equal,
    ops.Greater: np.greater,
    ops.GreaterEqual: np.greater_equal,
}


class ElementwiseKernels(Visitor[Any]):
    def visit_Unary(self, op: ops.Unary, x: Array) -> Array:
        source = scaling_of(op.x)
        if isinstance(op, ops.Sqrt | ops.Rsqrt) and (x < source.zero_point).any():
            op.reject("is given a negative number, for which a quantized tensor has no NaN.")
        return np.asarray(unary_table(op)[x.astype(np.intp) - source.lowest])

    def visit_Clip(self, op: ops.Clip | ops.Relu, x: Array) -> Array:
        if op.x.quantization != op.output.quantization:
            return self.visit_Unary(op, x)
        low, high = np.array(scaling_of(op.x).clip_bounds(*bounds_of(op)), x.dtype)
        return np.asarray(np.clip(x, low, high))

    visit_Relu = visit_Clip

    def visit_Requantize(self, op: ops.Requantize, x: Array) -> Array:
        source, result = scaling_of(op.x), scaling_of(op.output)
        return result.store(fixed_point.requantize_multiplier(source, result).apply(source.center(x)))

    def visit_Add(self, op: ops.Add | ops.Sub, a: Array, b: Array) -> Array:
        common, a, b = _on_common_scale(op, a, b)
        result = scaling_of(op.output)
        return result.store(common.to(result).apply(a + b if isinstance(op, ops.Add) else a - b))

    visit_Sub = visit_Add

    def visit_IntegerSquaredDifference(self, op: ops.IntegerSquaredDifference, a: Array, b: Array) -> Array:
        common, a, b = _on_common_scale(op, a, b, left_shift=7 if a.itemsize == b.itemsize == 1 else 0)
        result = scaling_of(op.output)
        return result.store(Multiplier.of(common.scale**2 / float(result.scale)).apply((a - b) ** 2))

    def visit_Mul(self, op: ops.Mul, a: Array, b: Array) -> Array:
        first, second, result = map(scaling_of, (op.a, op.b, op.output))
        multiplier = fixed_point.mul_multiplier(first, second, result)
        return result.store(multiplier.apply(first.center(a) * second.center(b)))

    def visit_Div(self, op: ops.Div, a: Array, b: Array) -> Array:
        first, second, result = map(scaling_of, (op.a, op.b, op.output))
        divisor = second.center(b)
        if not divisor.all():
            op.reject("divides a quantized number by zero.")
        dividend = first.center(a) * np.sign(divisor)
        inverse, places = reciprocal(np.abs(divisor), 31)
        headroom = 31 - bit_length(np.where(dividend < 0, ~dividend, dividend))
        mantissa, shift = fixed_point.div_multiplier(first, second, result)
        quotient = high_product(dividend << headroom, inverse)
        return result.store(Multiplier(mantissa, np.maximum(shift - places - headroom, -62)).apply(quotient))

    def visit_PRelu(self, op: ops.PRelu, a: Array, b: Array) -> Array:
        source, slope, result = map(scaling_of, (op.a, op.b, op.output))
        steps = source.center(a)
        above = fixed_point.requantize_multiplier(source, result).apply(steps)
        below = fixed_point.mul_multiplier(source, slope, result).apply(steps * slope.center(b))
        return result.store(np.where(steps < 0, below, above))

    def visit_Comparison(self, op: ops.Comparison, a: Array, b: Array) -> Array:
        """Compares the real numbers, rounded to 1 / 256."""
        a, b = (
            Multiplier.of(scaling.scale).apply(scaling.center(x) << 8)
            for scaling, x in ((scaling_of(op.a), a), (scaling_of(op.b), b))
        )
        return np.asarray(_COMPARISONS[type(op)](a, b))


def _on_common_scale(
    op: ops.Binary, a: Array, b: Array, left_shift: int | None = None
) -> tuple[CommonScale, Array, Array]:
    first, second = scaling_of(op.a), scaling_of(op.b)
    common = CommonScale.of(first, second, left_shift)
    a, b = first.center(a) << common.left_shift, second.center(b) << common.left_shift
    return common, common.a.apply(a), common.b.apply(b)
