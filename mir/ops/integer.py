"""Ops that exist only on quantized tensors, where a decomposition would round differently.

The `dequantize` pass replaces each of them with ordinary ops.
"""

from __future__ import annotations

from typing import Literal

from mir.core.operands import Operand, Operands
from mir.core.operation import Operation
from mir.ops.convolution import Conv2D
from mir.ops.elementwise import Binary
from mir.ops.linear import FullyConnected, MatMul


class IntegerSquaredDifference(Binary):
    """(a - b) ** 2, rounded once."""


class IntegerL2Normalize(Operation):
    """x / sqrt(sum(x ** 2)) along the last axis, in steps of 1 / 128."""

    is_bounded = True

    x = Operand()


class HybridFullyConnected(FullyConnected):
    """A float x by int8 weights, or int4 ones in blocks. Each row of x is first rounded to int8."""

    is_discontinuous = True

    asymmetric: bool = False
    """Whether a row's range runs from its minimum to its maximum, not evenly about zero."""


class HybridMatMul(MatMul):
    """A float `a` by an int8 `b`, with each row of `a` rounded as in HybridFullyConnected."""

    is_discontinuous = True

    asymmetric: bool = False


class HybridDepthwiseConv2D(Conv2D):
    """A float x by int8 weights, with each sample of x rounded to int8 from its minimum to its maximum.

    A Conv2D does the same, unless it has one group and one scale: then it rounds evenly about zero.
    """


class IntegerLSTM(Operation):
    """TFLite's int8 LSTM over x of (batch, time, inputs). Gives every hidden state, then both final states.

    The gates lie along the first axis of `weight` (4 * H, inputs), `recurrence` (4 * H, outputs) and
    `bias`, in the order input, output, forget, cell. The cell state is int16; its scale is a power of two.
    """

    is_bounded = True
    sums_products = True

    x = Operand()
    weight = Operand("weight")
    recurrence = Operand("weight")
    bias = Operand("weight")
    initial_hidden = Operand()
    initial_cell = Operand()
    extras = Operands("weight")

    extra_roles: tuple[Literal["peephole", "norm", "projection", "projection_bias"], ...] = ()
    """What each of `extras` is: (3 * H) weights on the cell state, (4 * H) gains of a layer normalisation
    that comes before the bias, the (outputs, H) weight that makes the hidden state, and its bias."""
    time_major: bool = False
    """Whether x and the first result have time as their first axis."""
    couple_gates: bool = False
    """Whether the input gate is 1 minus the forget gate."""
    cell_clip: float | None = None
    projection_clip: float | None = None
    gate_scales: tuple[float, ...] = (2**-12,) * 4
    """Of the int16 sums that go into each gate."""
    hidden_scale: float
    hidden_zero_point: int
    """With `hidden_scale`, of the int8 hidden state before any projection."""

    def validate(self) -> None:
        if len(self.extra_roles) != len(self.extras) or len(self.gate_scales) != 4:
            self.reject("needs a role for each extra operand, and four gate scales.")


INTEGER_ONLY = (IntegerL2Normalize, IntegerLSTM, IntegerSquaredDifference)
"""Those with no meaning on floats. The hybrid ones extend an ordinary op."""
