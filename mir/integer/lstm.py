"""The multipliers and limits of the int8 LSTM, in LiteRT's arithmetic or in TFLite Micro's."""

from __future__ import annotations

import functools
import math

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array
from mir.core.value import Value
from mir.integer.fixed_point import Multiplier, scaling_of
from mir.integer.functions import logistic, tanh
from mir.integer.sigmoid import TablePosition, table_sigmoid, table_tanh


class LstmScaling:
    """Factors are real numbers, one for each row of a weight."""

    def __init__(self, op: ops.IntegerLSTM) -> None:
        self.is_micro = op.arithmetic == "tflite_micro"
        if self.is_micro and (op.extra_roles or op.couple_gates):
            op.reject("has peepholes, a projection, norms or coupled gates, which TFLite Micro's LSTM lacks.")
        self.extras = dict(zip(op.extra_roles, op.extras, strict=True))
        self.hidden, cell_scale = scaling_of(op.initial_hidden), scaling_of(op.initial_cell).scale
        self.cell_bits = 15 + round(math.log2(cell_scale))
        if abs(math.log2(cell_scale) + 15 - self.cell_bits) >= 1e-3 or not 0 <= self.cell_bits <= 6:
            op.reject("needs its cell state to have a power of two from 2 ** -15 to 2 ** -9 as its scale.")
        self.cell_limit = min(int(np.float32(op.cell_clip or 0) / cell_scale), 32767)
        self.output_limit = min(int(np.float32(op.projection_clip or 0) / self.hidden.scale), 127)

        gate_scales = np.array((2**-12,) * 4 if self.is_micro else op.gate_scales, np.float32)
        self._gate_scales = np.repeat(gate_scales, len(row_scales(op.weight)) // 4)
        self.from_input = self._to_gates(op.weight, scaling_of(op.x).scale)
        self.from_hidden = self._to_gates(op.recurrence, self.hidden.scale)
        self._hidden_scale = np.float32(op.hidden_scale)

        self.kept, self.update = Multiplier.of(2**-15), Multiplier.of(2**-30 / float(cell_scale))
        """TFLite Micro's, for the two terms of the next cell state. LiteRT only shifts them."""
        if self.is_micro:
            self.to_hidden = Multiplier.of(2**-30 / float(self.hidden.scale))
            self.hidden_zero_point = self.hidden.zero_point
        else:
            self.to_hidden = Multiplier.of(np.float32(2**-30 / op.hidden_scale))
            # TFLite stores the operand of a projection with its zero point negated.
            self.hidden_zero_point = op.hidden_zero_point * (-1 if "projection" in self.extras else 1)

    @property
    def from_cell(self) -> Array:
        return self._to_gates(self.extras["peephole"], np.float32(2.0 ** (self.cell_bits - 15)))

    @property
    def from_projection(self) -> Array:
        return np.asarray(row_scales(self.extras["projection"]) * self._hidden_scale / self.hidden.scale)

    def _to_gates(self, weight: Value, operand_scale: np.float32) -> Array:
        scales: Array = row_scales(weight).astype(np.float64 if self.is_micro else np.float32)
        return np.asarray(scales * operand_scale / self._gate_scales[: len(scales)])


def row_scales(weight: Value) -> Array:
    rows = weight.dims[0]
    if weight.quantization is None or weight.quantization.axis or not isinstance(rows, int):
        raise MirError(f"'{weight.name}' must be quantized, per tensor or along its first axis.")
    return np.broadcast_to(np.array(weight.quantization.scale, np.float32), rows)


def least_variance(norm_scale: float) -> int:
    """What layer normalisation takes in place of a variance of zero."""
    return max(1, int(10000 * norm_scale))


@functools.cache
def activation_table(is_tanh: bool, integer_bits: int, is_micro: bool) -> Array:
    """Indexed by an int16, whose negative values count from the end."""
    inputs = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    if is_micro:
        position = TablePosition(3 << max(integer_bits - 3, 0), max(3 - integer_bits, 0))
        return (table_tanh if is_tanh else table_sigmoid)(position.apply(inputs))
    return (tanh if is_tanh else logistic)(inputs, integer_bits, 16)
