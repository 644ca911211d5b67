"""Arithmetic that not every format has."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.graph.decompositions.base import Decompositions, on_floats


class ElementwiseDecompositions(Decompositions):
    @on_floats
    def visit_Reciprocal(self, op: ops.Reciprocal, x: Value) -> Value:
        return self.b.divide(1, x)

    @on_floats
    def visit_Rsqrt(self, op: ops.Rsqrt, x: Value) -> Value:
        return self.b.add(ops.Reciprocal(self.b.add(ops.Sqrt(x))))

    @on_floats
    def visit_Expm1(self, op: ops.Expm1, x: Value) -> Value:
        """tanh(x / 2) * (exp(x) + 1) keeps the digits that exp(x) - 1 loses near 0."""
        b = self.b
        return b.times(b.add(ops.Tanh(b.times(x, 0.5))), b.plus(b.add(ops.Exp(x)), 1))

    @on_floats
    def visit_Log1p(self, op: ops.Log1p, x: Value) -> Value:
        """With u = 1 + x as it is rounded, log(u) * x / (u - 1) makes up for that rounding."""
        b = self.b
        u = b.plus(x, 1)
        corrected = b.times(b.add(ops.Log(u)), b.divide(x, b.minus(u, 1)))
        is_x = b.binary(ops.Or, b.binary(ops.Equal, u, 1), b.binary(ops.Equal, u, math.inf))
        return b.select(is_x, x, corrected)

    def visit_FloorDiv(self, op: ops.FloorDiv, x: Value, divisor: Value) -> Value:
        b = self.b
        if x.known_dtype.kind == "u":
            return b.divide(x, divisor)
        if not is_float(x.known_dtype):  # The multiple of the divisor below x may not fit a narrow dtype.
            x, divisor = b.cast(x, np.int64), b.cast(divisor, np.int64)
            return b.divide(b.minus(x, b.binary(ops.Mod, x, divisor)), divisor)
        # floor(x / divisor) is one too many where the quotient rounds up to a whole number, as 1 / 0.1 does.
        remainder = b.binary(ops.Mod, x, divisor, sign="dividend")
        truncated = b.add(ops.Round(b.divide(b.minus(x, remainder), divisor)))
        is_negative = b.binary(ops.Less, b.times(b.add(ops.Sign(remainder)), b.add(ops.Sign(divisor))), 0)
        floored = b.minus(truncated, b.cast(is_negative, x.known_dtype))
        return b.select(b.binary(ops.Equal, divisor, 0), b.divide(x, divisor), floored)

    def visit_IsNaN(self, op: ops.IsNaN, x: Value) -> Value:
        return self.b.add(ops.Not(self.b.binary(ops.Equal, x, x)))

    @on_floats
    def visit_Atan2(self, op: ops.Atan2, y: Value, x: Value) -> Value:
        b = self.b

        def has_minus_sign(value: Value) -> Value:
            """The reciprocal tells -0.0 from 0.0."""
            return b.binary(ops.Less, b.plus(value, b.divide(1, value)), 0)

        # Where both are zero, or both infinite, the quotient is NaN, but that of their signs is right.
        is_diagonal = b.binary(ops.Equal, b.add(ops.Abs(x)), b.add(ops.Abs(y)))
        slope = b.select(is_diagonal, b.times(b.add(ops.Sign(x)), b.add(ops.Sign(y))), b.divide(y, x))
        angle = b.add(ops.Trigonometric(slope, function="atan"))
        half_turn = b.select(has_minus_sign(y), b.like(-math.pi, y), math.pi)
        return b.select(has_minus_sign(x), b.plus(angle, half_turn), angle)
