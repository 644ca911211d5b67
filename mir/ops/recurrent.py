"""Recurrent layers, in ONNX's layout and gate order."""

from __future__ import annotations

from typing import ClassVar, Literal

from mir.core.operands import Operand, OptionalOperand
from mir.core.operation import Operation

GateActivation = Literal[
    "sigmoid",
    "tanh",
    "relu",
    "affine",
    "leaky_relu",
    "thresholded_relu",
    "scaled_tanh",
    "hard_sigmoid",
    "elu",
    "softsign",
    "softplus",
]


class Recurrent(Operation, abstract=True):
    """Runs a cell over x of (time, batch, inputs), with D directions, G gates and H hidden units.

    `weight` is (D, G * H, inputs), `recurrence` (D, G * H, H), `bias` (D, 2 * G * H) for the two in
    turn, and a state (D, batch, H). `lengths` ends each sample early; later steps give zeros.
    The results are every hidden state as (time, D, batch, H), then the final states.
    """

    sums_products = True

    gate_count: ClassVar[int]
    default_activations: ClassVar[tuple[GateActivation, ...]]

    x = Operand()
    weight = Operand("weight")
    recurrence = Operand("weight")
    bias = Operand("weight")
    initial_hidden = Operand()

    direction: Literal["forward", "reverse", "bidirectional"] = "forward"
    activations: tuple[GateActivation, ...] = ()
    """For each direction in turn; empty for the usual ones."""
    alphas: tuple[float, ...] = ()
    """One for each of `activations`, read by those that take it; likewise `betas`."""
    betas: tuple[float, ...] = ()
    clip: float | None = None
    """Bounds what goes into each gate's activation."""

    @property
    def direction_count(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def validate(self) -> None:
        count = len(self.default_activations) * self.direction_count
        if len(self.activations) not in (0, count):
            self.reject(f"needs {count} activations, but has {len(self.activations)}.")
        if {len(self.alphas), len(self.betas)} - {0, count}:
            self.reject(f"needs no alphas and betas, or {count} of each.")


class RNN(Recurrent):
    """The plain recurrent cell."""

    gate_count = 1
    default_activations = ("tanh",)

    lengths = OptionalOperand("index")


class GRU(Recurrent):
    """Gates in the order update, reset, candidate."""

    gate_count = 3
    default_activations = ("sigmoid", "tanh")

    lengths = OptionalOperand("index")

    linear_before_reset: bool = False
    """Whether the reset gate scales the recurrence's product (PyTorch), not the state going into it."""


class LSTM(Recurrent):
    """Gates in the order input, output, forget, cell. `peephole` is (D, 3 * H) for the first three."""

    gate_count = 4
    default_activations = ("sigmoid", "tanh", "tanh")

    initial_cell = Operand()
    lengths = OptionalOperand("index")
    peephole = OptionalOperand("weight")

    couple_gates: bool = False
    """Whether the forget gate is 1 minus the input gate."""
    cell_clip: float | None = None
    """Bounds the cell state after each step."""
