"""The fallback rules, for an operand of unknown rank: they give dtypes but no shapes."""

from __future__ import annotations

from mir import ops
from mir.core.operation import Operation
from mir.core.types import INT64, TensorType
from mir.shapes.layout import LayoutRules
from mir.shapes.rules import ShapeRules, Types

_INDICES = TensorType(INT64, None)


class UnrankedRules(ShapeRules):
    def visit_Operation(self, op: Operation, *arguments: object) -> Types:
        return self._moved(op) if op.moves_elements else [TensorType(op.inputs[0].dtype, None)]

    def _moved(self, op: Operation) -> Types:
        return [TensorType(op.inputs[0].dtype, None, op.inputs[0].quantization)]

    visit_Scatter = _moved

    def visit_Split(self, op: ops.Split) -> Types:
        return [*self._moved(op)] * LayoutRules(self.graph, op).split_count(op)

    def visit_Random(self, op: ops.Random) -> Types:
        return [TensorType(op.dtype, None)]

    def visit_Pool(self, op: ops.Pool) -> Types:
        values = TensorType(op.x.dtype, None)
        return [values, _INDICES] if getattr(op, "indices", None) else [values]

    def visit_ArgReduce(self, op: ops.ArgReduce) -> Types:
        return [_INDICES]

    def visit_TopK(self, op: ops.TopK) -> Types:
        return [*self._moved(op), _INDICES]

    def visit_Unique(self, op: ops.Unique) -> Types:
        return [*self._moved(op), _INDICES, _INDICES, _INDICES]

    def visit_Recurrent(self, op: ops.Recurrent) -> Types:
        return [TensorType(op.x.dtype, None)] * (3 if isinstance(op, ops.LSTM) else 2)

    def visit_Custom(self, op: ops.Custom) -> Types:
        op.reject("needs the dtypes and ranks of its operands, which are not known here.")
