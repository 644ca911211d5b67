"""Activation functions. NaN stays NaN in all of them."""

from __future__ import annotations

import math

from mir.ops.elementwise import Binary, Unary


class Activation(Unary, abstract=True):
    """A non-linearity between layers."""


class Relu(Activation):
    """max(x, 0)."""

    is_monotonic = True


class Clip(Activation):
    """min(max(x, min), max); a bound may be left out. A capped Relu is `Clip(x, min=0, max=cap)`.

    On a quantized tensor the bounds are real numbers, not stored integers.
    """

    is_monotonic = True

    min: int | float | None = None
    max: int | float | None = None


class LeakyRelu(Activation):
    """x, or alpha * x below zero."""

    alpha: float = 0.01


class Elu(Activation):
    """x, or alpha * (exp(x) - 1) below zero."""

    alpha: float = 1.0


class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    is_monotonic = True
    is_transcendental = True
    is_bounded = True


class Tanh(Activation):
    """Hyperbolic tangent."""

    is_monotonic = True
    is_transcendental = True
    is_bounded = True


class HardSigmoid(Activation):
    """alpha * x + beta, clipped to [0, 1]."""

    is_bounded = True

    alpha: float = 1 / 6
    beta: float = 0.5


class HardSwish(Activation):
    """x * clip(x / 6 + 1 / 2, 0, 1)."""


class Silu(Activation):
    """x * sigmoid(x)."""

    is_transcendental = True


class Gelu(Activation):
    """x * (1 + erf(x / sqrt(2))) / 2."""

    is_transcendental = True

    TANH_SCALE = math.sqrt(2 / math.pi)
    TANH_CUBIC = 0.044715

    approximate: bool = False
    """Whether tanh(TANH_SCALE * (x + TANH_CUBIC * x**3)) stands in for the erf."""


class Softplus(Activation):
    """log(1 + exp(x))."""

    is_monotonic = True
    is_transcendental = True


class PRelu(Binary):
    """a, or b * a below zero: a LeakyRelu with learned slopes."""


def bounds_of(op: Relu | Clip) -> tuple[float | None, float | None]:
    """The least and the greatest result, where the op sets one."""
    return (op.min, op.max) if isinstance(op, Clip) else (0, None)
