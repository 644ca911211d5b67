"""Ops that exist only on quantized tensors."""

from __future__ import annotations

from mir import ops
from mir.core.types import TensorType
from mir.shapes.rules import ShapeRules, Types


class IntegerRules(ShapeRules):
    def visit_IntegerL2Normalize(self, op: ops.IntegerL2Normalize) -> Types:
        return [TensorType(op.x.dtype, self.dims(op.x, least_rank=1))]

    def visit_IntegerLSTM(self, op: ops.IntegerLSTM) -> Types:
        first, second, features = self.dims(op.x, 3)
        batch = second if op.time_major else first
        cells, outputs = self.dims(op.initial_cell, 2)[1], self.dims(op.recurrence, 2)[1]
        self.expect(op.weight, 4 * cells, features)
        self.expect(op.recurrence, 4 * cells, outputs if "projection" in op.extra_roles else cells)
        self.expect(op.bias, 4 * cells)
        self.expect(op.initial_hidden, batch, outputs)
        self.expect(op.initial_cell, batch, cells)
        shapes = {
            "peephole": (3 * cells,),
            "norm": (4 * cells,),
            "projection": (outputs, cells),
            "projection_bias": (outputs,),
        }
        for role, extra in zip(op.extra_roles, op.extras, strict=True):
            self.expect(extra, *shapes[role])
        hidden, cell = op.initial_hidden, op.initial_cell
        return [
            TensorType(hidden.dtype, (first, second, outputs), hidden.quantization),
            TensorType(hidden.dtype, (batch, outputs), hidden.quantization),
            TensorType(cell.dtype, (batch, cells), cell.quantization),
        ]
