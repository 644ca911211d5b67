"""The int8 LSTM: gates in int16, with their sums in Q3 and their results in Q0."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor
from mir.integer.fixed_point import Multiplier, scaling_of, shift_right
from mir.integer.functions import inverse_sqrt, saturate
from mir.integer.lstm import LstmScaling, activation_table, least_variance, row_scales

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
        from_input = saturate(Multiplier.of(step.scaling.from_input).apply(sums), 16)
        history = np.empty((*x.shape[:2], hidden.shape[1]), hidden.dtype)
        time_axis = 0 if op.time_major else 1
        cell = cell.astype(np.int64)
        for gates, kept in zip(np.moveaxis(from_input, time_axis, 0), np.moveaxis(history, time_axis, 0)):
            hidden, cell = step(gates, hidden, cell)
            kept[...] = hidden
        return history, hidden, cell.astype(np.int16)


class _Step:
    """One time step. What does not change between steps is worked out once."""

    def __init__(self, op: ops.IntegerLSTM, recurrence: Array, bias: Array, extras: dict[str, Array]) -> None:
        self.op, self.scaling = op, LstmScaling(op)
        self.recurrence = recurrence.T.astype(np.int64)
        self.bias = bias.reshape(4, -1)
        self.extras = {role: array.astype(np.int64) for role, array in extras.items()}
        self.from_hidden = Multiplier.of(self.scaling.from_hidden)

    def __call__(self, from_input: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
        scaling = self.scaling
        recalled = self.from_hidden.apply(matmul(scaling.hidden.center(hidden), self.recurrence))
        recalled = saturate(recalled, 16) if scaling.is_micro else recalled
        sums = np.split(saturate(from_input + recalled, 16), 4, axis=1)
        forget = self._gate(sums, _FORGET, cell)
        admit = 32767 - forget if self.op.couple_gates else self._gate(sums, _INPUT, cell)
        cell = self._next_cell(forget * cell, admit * self._gate(sums, _CELL, cell))
        squashed = activation_table(True, scaling.cell_bits, scaling.is_micro)[cell]
        return self._output(scaling.to_hidden.apply(self._gate(sums, _OUTPUT, cell) * squashed)), cell

    def _next_cell(self, kept: Array, update: Array) -> Array:
        scaling, limit = self.scaling, self.scaling.cell_limit
        if scaling.is_micro:
            cell = saturate(scaling.kept.apply(kept), 16) + saturate(scaling.update.apply(update), 16)
        else:
            cell = shift_right(kept, 15) + shift_right(update, 15 + scaling.cell_bits)
        return np.asarray(cell.clip(-limit, limit)) if limit > 0 else saturate(cell, 16)

    def _gate(self, sums: list[Array], gate: int, cell: Array) -> Array:
        total = sums[gate]
        rows = slice(gate * total.shape[1], (gate + 1) * total.shape[1])
        if "peephole" in self.extras and gate != _CELL:
            seen = Multiplier.of(self.scaling.from_cell[rows]).apply(self.extras["peephole"][rows] * cell)
            total = saturate(total + seen, 16)
        if "norm" in self.extras:
            scales = row_scales(self.scaling.extras["norm"])[rows]
            total = _normalized(total, self.extras["norm"][rows], scales, self.bias[gate])
        activated: Array = activation_table(gate == _CELL, 3, self.scaling.is_micro)[total]
        return activated

    def _output(self, steps: Array) -> Array:
        scaling, limit = self.scaling, self.scaling.output_limit
        shown = saturate(steps + scaling.hidden_zero_point, 8)
        if "projection" not in self.extras:
            return shown.astype(np.int8)
        sums = matmul(shown - scaling.hidden_zero_point, self.extras["projection"].T)
        sums = sums + self.extras.get("projection_bias", 0)
        hidden = scaling.hidden.store(Multiplier.of(scaling.from_projection).apply(sums))
        return hidden.clip(-limit, limit) if limit > 0 else hidden


def _normalized(x: Array, gains: Array, scales: Array, bias: Array) -> Array:
    """Layer normalisation with ten fraction bits, giving Q3."""
    count = np.array(x.shape[1])
    mean = divide(x.sum(1, keepdims=True) * 1024, count)
    variance = ((x * x).sum(1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    variance = np.where(variance < 1, least_variance(scales[0]), variance)
    weighted = inverse_sqrt(variance).apply(1024 * x - mean) * gains + bias
    mantissa, shift = Multiplier.of(scales)
    return saturate(Multiplier(mantissa, shift + 12).apply(shift_right(weighted, 10)), 16)
