"""The int8 LSTM: gates in int16, with their sums in Q3 and their results in Q0."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.integer.fixed_point import Multiplier, scaling_of, shift_right
from mir.integer.functions import inverse_sqrt, logistic, saturate, tanh

from ..numerics import divide, matmul

_INPUT, _OUTPUT, _FORGET, _CELL = range(4)


class RecurrentKernels(Visitor[Any]):
    def visit_IntegerLSTM(
        self, op: ops.IntegerLSTM, x: Array, weight: Array, recurrence: Array, bias: Array, *rest: Array
    ) -> tuple[Array, Array, Array]:
        hidden, cell, *extras = rest
        step = _Step(op, recurrence, bias, dict(zip(op.extra_roles, extras, strict=True)))
        source = scaling_of(op.x)
        sums = matmul(source.center(x), weight.T.astype(np.int64)) + (0 if "norm" in op.extra_roles else bias)
        from_input = saturate(step.to_gates(op.weight, source.scale).apply(sums), 16)
        history = np.empty((*x.shape[:2], hidden.shape[1]), hidden.dtype)
        time_axis = 0 if op.time_major else 1
        cell = cell.astype(np.int64)
        for gates, kept in zip(np.moveaxis(from_input, time_axis, 0), np.moveaxis(history, time_axis, 0)):
            hidden, cell = step(gates, hidden, cell)
            kept[...] = hidden
        return history, hidden, cell.astype(np.int16)


def _row_scales(weight: Value) -> Array:
    rows = weight.dims[0]
    if weight.quantization is None or weight.quantization.axis or not isinstance(rows, int):
        raise MirError(f"'{weight.name}' must be quantized, per tensor or along its first axis.")
    return np.broadcast_to(np.array(weight.quantization.scale, np.float32), rows)


@functools.cache
def _activation_table(is_tanh: bool, integer_bits: int) -> Array:
    """Indexed by an int16, whose negative values count from the end."""
    inputs = np.arange(1 << 16).astype(np.int16).astype(np.int64)
    return (tanh if is_tanh else logistic)(inputs, integer_bits, 16)


class _Step:
    """One time step. What does not change between steps is worked out once."""

    def __init__(self, op: ops.IntegerLSTM, recurrence: Array, bias: Array, extras: dict[str, Array]) -> None:
        self.op = op
        self.hidden, cell_scale = scaling_of(op.initial_hidden), scaling_of(op.initial_cell).scale
        self.cell_bits = 15 + round(math.log2(cell_scale))
        if abs(math.log2(cell_scale) + 15 - self.cell_bits) >= 1e-3 or not 0 <= self.cell_bits <= 6:
            op.reject("needs its cell state to have a power of two from 2 ** -15 to 2 ** -9 as its scale.")
        self.cell_limit = min(int(np.float32(op.cell_clip or 0) / cell_scale), 32767)
        self.output_limit = min(int(np.float32(op.projection_clip or 0) / self.hidden.scale), 127)
        self.recurrence = recurrence.T.astype(np.int64)
        self.bias = bias.reshape(4, -1)
        self.extras = {role: array.astype(np.int64) for role, array in extras.items()}
        self.gate_scales = np.repeat(np.array(op.gate_scales, np.float32), len(bias) // 4)
        self.from_hidden = self.to_gates(op.recurrence, self.hidden.scale)
        self.to_hidden = Multiplier.of(np.float32(2**-30 / op.hidden_scale))
        self.values = dict(zip(op.extra_roles, op.extras, strict=True))

    def to_gates(self, weight: Value, operand_scale: np.float32) -> Multiplier:
        scales = _row_scales(weight)
        return Multiplier.of(scales * operand_scale / self.gate_scales[: len(scales)])

    def __call__(self, from_input: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        recalled = self.from_hidden.apply(matmul(self.hidden.center(hidden), self.recurrence))
        sums = np.split(saturate(from_input + recalled, 16), 4, axis=1)
        forget = self._gate(sums, _FORGET, cell)
        admit = 32767 - forget if self.op.couple_gates else self._gate(sums, _INPUT, cell)
        update = shift_right(admit * self._gate(sums, _CELL, cell), 15 + self.cell_bits)
        cell = saturate(shift_right(forget * cell, 15) + update, 16)
        if self.cell_limit > 0:
            cell = cell.clip(-self.cell_limit, self.cell_limit)
        shown = self._gate(sums, _OUTPUT, cell) * _activation_table(True, self.cell_bits)[cell]
        return self._output(self.to_hidden.apply(shown)), cell

    def _gate(self, sums: list[Array], gate: int, cell: Array) -> Array:
        total = sums[gate]
        rows = slice(gate * total.shape[1], (gate + 1) * total.shape[1])
        if "peephole" in self.extras and gate != _CELL:
            mantissa, shift = self.to_gates(self.values["peephole"], np.float32(2.0 ** (self.cell_bits - 15)))
            seen = Multiplier(mantissa[rows], shift[rows]).apply(self.extras["peephole"][rows] * cell)
            total = saturate(total + seen, 16)
        if "norm" in self.extras:
            total = _normalized(
                total, self.extras["norm"][rows], _row_scales(self.values["norm"])[rows], self.bias[gate]
            )
        activated: Array = _activation_table(gate == _CELL, 3)[total]
        return activated

    def _output(self, steps: Array) -> Array:
        zero_point = self.op.hidden_zero_point
        if "projection" not in self.extras:
            return saturate(steps + zero_point, 8).astype(np.int8)
        # TFLite stores this intermediate with its zero point negated.
        sums = matmul(saturate(steps - zero_point, 8) + zero_point, self.extras["projection"].T)
        scale = _row_scales(self.values["projection"]) * np.float32(self.op.hidden_scale) / self.hidden.scale
        hidden = self.hidden.store(Multiplier.of(scale).apply(sums + self.extras.get("projection_bias", 0)))
        return hidden.clip(-self.output_limit, self.output_limit) if self.output_limit > 0 else hidden


def _normalized(x: Array, gains: Array, scales: Array, bias: Array) -> Array:
    """Layer normalisation with ten fraction bits, giving Q3."""
    count = np.array(x.shape[1])
    mean = divide(x.sum(1, keepdims=True) * 1024, count)
    variance = ((x * x).sum(1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    variance = np.where(variance < 1, max(1, int(10000 * scales[0])), variance)
    weighted = inverse_sqrt(variance).apply(1024 * x - mean) * gains + bias
    mantissa, shift = Multiplier.of(scales)
    return saturate(Multiplier(mantissa, shift + 12).apply(shift_right(weighted, 10)), 16)
