"""Activation functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from . import special
from .numerics import extremes, in_floats, widened


class ActivationKernels(Visitor[Any]):
    @widened
    def visit_Relu(self, op: ops.Relu, x: Array) -> Array:
        return np.clip(x, x.dtype.type(0), x.dtype.type(extremes(x.dtype)[1]))  # faster than maximum

    @widened
    def visit_Clip(self, op: ops.Clip, x: Array) -> Array:
        lowest, highest = extremes(x.dtype)
        low = lowest if op.min is None else min(max(op.min, lowest), highest)
        high = highest if op.max is None else min(max(op.max, lowest), highest)
        return np.clip(x, x.dtype.type(low), x.dtype.type(high))

    @in_floats
    def visit_LeakyRelu(self, op: ops.LeakyRelu, x: Array) -> Array:
        return np.where(x < 0, x * op.alpha, x)

    @widened
    def visit_PRelu(self, op: ops.PRelu, x: Array, slope: Array) -> Array:
        return np.where(x < 0, x * slope, x)

    @in_floats
    def visit_Elu(self, op: ops.Elu, x: Array) -> Array:
        return np.where(x < 0, op.alpha * np.expm1(x), x)

    @in_floats
    def visit_Sigmoid(self, op: ops.Sigmoid, x: Array) -> Array:
        return special.sigmoid(x)

    @in_floats
    def visit_Tanh(self, op: ops.Tanh, x: Array) -> Array:
        return np.tanh(x)

    @in_floats
    def visit_HardSigmoid(self, op: ops.HardSigmoid, x: Array) -> Array:
        return np.clip(x * op.alpha + op.beta, 0, 1)

    @in_floats
    def visit_HardSwish(self, op: ops.HardSwish, x: Array) -> Array:
        return x * np.clip(x / 6 + 0.5, 0, 1)

    @in_floats
    def visit_Silu(self, op: ops.Silu, x: Array) -> Array:
        return np.asarray(x / (1 + np.exp(-x)))

    @in_floats
    def visit_Gelu(self, op: ops.Gelu, x: Array) -> Array:
        return special.tanh_gelu(x) if op.approximate else special.gelu(x)

    @in_floats
    def visit_Softplus(self, op: ops.Softplus, x: Array) -> Array:
        return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))
