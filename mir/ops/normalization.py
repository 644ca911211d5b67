"""Ops that rescale a tensor by statistics. Narrow floats compute theirs in float32."""

from __future__ import annotations

from mir.core.attributes import Axis
from mir.core.operands import Operand, OptionalOperand
from mir.core.operation import Operation
from mir.ops.window import Spatial


class BatchNorm(Spatial):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, each a vector over the channels."""

    scale = Operand("weight")
    bias = Operand("weight")
    mean = Operand("weight")
    variance = Operand("weight")

    epsilon: float = 1e-5


class GroupNorm(Spatial):
    """Standardises each group of channels of each sample; scale and bias are vectors over the channels."""

    scale = Operand("weight")
    bias = Operand("weight")

    groups: int | None = None
    """None gives each channel a group of its own: instance normalisation."""
    epsilon: float = 1e-5


class LocalResponseNorm(Spatial):
    """x / (bias + alpha / size * s) ** beta, with s the sum of squares over `size` nearby channels.

    They reach (size - 1) // 2 channels down and size // 2 up.
    """

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0


class TrailingNorm(Operation, abstract=True):
    """Normalises over `axis` and all after it. Scale and bias broadcast against x."""

    x = Operand()
    scale = Operand("weight")

    axis: Axis = -1
    epsilon: float = 1e-5


class LayerNorm(TrailingNorm):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias."""

    bias = OptionalOperand("weight")


class RMSNorm(TrailingNorm):
    """x / sqrt(mean(x ** 2) + epsilon) * scale."""


class Softmax(Operation):
    """exp(x) / sum(exp(x)) along an axis."""

    is_bounded = True
    takes_any_axis_order = True

    x = Operand()

    axis: Axis = -1


class LogSoftmax(Operation):
    """The logarithm of Softmax, without underflow."""

    takes_any_axis_order = True

    x = Operand()

    axis: Axis = -1
