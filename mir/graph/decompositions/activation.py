"""Activation functions."""

from __future__ import annotations

import math

from mir import ops
from mir.core.types import finite_range, is_float
from mir.core.value import Value
from mir.graph.decompositions.base import Decompositions, on_floats
from mir.ops.activation import bounds_of


class ActivationDecompositions(Decompositions):
    def visit_Clip(self, op: ops.Relu | ops.Clip, x: Value) -> Value:
        dtype = x.known_dtype
        lowest, highest = (-math.inf, math.inf) if is_float(dtype) else finite_range(dtype)
        for op_class, bound in zip((ops.Max, ops.Min), bounds_of(op), strict=True):
            if bound is not None:
                x = self.b.binary(op_class, x, min(max(bound, lowest), highest))
        return x

    visit_Relu = visit_Clip

    @on_floats
    def visit_LeakyRelu(self, op: ops.LeakyRelu, x: Value) -> Value:
        return self.b.add(ops.PRelu(x, self.b.like(op.alpha, x)))

    def visit_PRelu(self, op: ops.PRelu, x: Value, slope: Value) -> Value:
        return self.b.select(self.b.binary(ops.Less, x, 0), self.b.times(x, slope), x)

    @on_floats
    def visit_Elu(self, op: ops.Elu, x: Value) -> Value:
        b = self.b
        return b.select(b.binary(ops.Less, x, 0), b.scaled(b.add(ops.Expm1(x)), op.alpha), x)

    @on_floats
    def visit_HardSigmoid(self, op: ops.HardSigmoid, x: Value) -> Value:
        return self.b.add(ops.Clip(self.b.plus(self.b.times(x, op.alpha), op.beta), min=0, max=1))

    @on_floats
    def visit_HardSwish(self, op: ops.HardSwish, x: Value) -> Value:
        return self.b.times(x, self.b.add(ops.HardSigmoid(x)))

    @on_floats
    def visit_Silu(self, op: ops.Silu, x: Value) -> Value:
        return self.b.times(x, self.b.add(ops.Sigmoid(x)))

    @on_floats
    def visit_Gelu(self, op: ops.Gelu, x: Value) -> Value:
        b = self.b
        if op.approximate:
            cubic = b.times(b.binary(ops.Pow, x, 3), op.TANH_CUBIC)
            gate = b.add(ops.Tanh(b.times(b.plus(x, cubic), op.TANH_SCALE)))
        else:
            gate = b.add(ops.Erf(b.divide(x, math.sqrt(2))))
        return b.times(b.times(x, 0.5), b.plus(gate, 1))

    @on_floats
    def visit_Softplus(self, op: ops.Softplus, x: Value) -> Value:
        b = self.b
        decay = b.add(ops.Exp(b.add(ops.Neg(b.add(ops.Abs(x))))))  # exp(x) itself would overflow
        return b.plus(b.add(ops.Relu(x)), b.add(ops.Log1p(decay)))
