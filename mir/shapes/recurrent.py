"""Recurrent layers."""

from __future__ import annotations

from mir import ops
from mir.core.types import TensorType
from mir.shapes.rules import ShapeRules, Types


class RecurrentRules(ShapeRules):
    def visit_Recurrent(self, op: ops.RNN | ops.GRU | ops.LSTM) -> Types:
        dtype = self.same_dtype(op.x, op.weight, op.recurrence)
        directions, hidden = op.direction_count, self.dims(op.recurrence, 3)[2]
        if op.x.shape is None:
            time, batch = self.fresh(), self.fresh()
            return self._results(op, TensorType(dtype, (time, directions, batch, hidden)))
        steps, samples, features = self.dims(op.x, 3)
        gates = op.gate_count * hidden
        self.expect(op.weight, directions, gates, features)
        self.expect(op.recurrence, directions, gates, hidden)
        self.expect(op.bias, directions, 2 * gates)
        self.expect(op.initial_hidden, directions, samples, hidden)
        self.expect(op.lengths, samples)
        if isinstance(op, ops.LSTM):
            self.expect(op.initial_cell, directions, samples, hidden)
            self.expect(op.peephole, directions, 3 * hidden)
        return self._results(op, TensorType(dtype, (steps, directions, samples, hidden)))

    def _results(self, op: ops.Recurrent, history: TensorType) -> Types:
        state = TensorType(history.dtype, (history.shape or ())[1:])
        return [history, state, state] if isinstance(op, ops.LSTM) else [history, state]
