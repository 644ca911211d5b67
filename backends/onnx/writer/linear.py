"""Products and recurrent layers."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.passes.matching import made_by

from .emitter import Emitter, Written
from .node_types import node_type
from .nodes import Tensor

_GATES_WITH_BETA = ("affine", "scaled_tanh", "hard_sigmoid")
_GATES_WITH_ALPHA = (*_GATES_WITH_BETA, "leaky_relu", "thresholded_relu", "elu")


class LinearRules(Emitter):
    def visit_MatMul(self, op: ops.MatMul, a: Tensor, b: Tensor) -> Tensor:
        return self.node("MatMul", a, b)

    def visit_FullyConnected(
        self, op: ops.FullyConnected, x: Tensor, weight: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        transpose = made_by(op.weight, ops.Transpose)
        is_transposed = transpose is not None and transpose.permutation == (1, 0)
        if transpose is not None and is_transposed:
            weight = self.tensors[transpose.x]
        if op.x.shape is not None and op.x.rank == 2 and op.x.known_dtype.kind == "f":
            if bias is None and self.opset < 11:  # it was required
                bias = self.number(0, op)
            return self.node("Gemm", x, weight, bias, transB=None if is_transposed else 1)
        y = self.node(
            "MatMul", x, weight if is_transposed else self.transpose_operand(op.weight, weight, [1, 0])
        )
        return y if bias is None else self.node("Add", y, bias)

    def visit_Einsum(self, op: ops.Einsum, *operands: Tensor) -> Tensor:
        return self.node("Einsum", *operands, equation=op.equation)

    def visit_Determinant(self, op: ops.Determinant, x: Tensor) -> Tensor:
        return self.node("Det", x)

    def visit_Recurrent(self, op: ops.Recurrent, *operands: Tensor) -> Written:
        state_count = len(op.outputs) - 1
        x, weight, recurrence, bias = operands[:4]
        states, optional = operands[4 : 4 + state_count], operands[4 + state_count :]
        lengths = self.cast(optional[0], np.int32) if optional else None
        attributes: dict[str, object] = {
            "hidden_size": op.recurrence.dims[2],
            "direction": op.direction,
            "clip": op.clip,
            "activations": [name.title().replace("_", "") for name in op.activations] or None,
            # ONNX lists these only for the activations that take them.
            "activation_alpha": [
                a for a, n in zip(op.alphas, op.activations, strict=False) if n in _GATES_WITH_ALPHA
            ]
            or None,
            "activation_beta": [
                b for b, n in zip(op.betas, op.activations, strict=False) if n in _GATES_WITH_BETA
            ]
            or None,
        }
        if isinstance(op, ops.GRU):
            attributes["linear_before_reset"] = op.linear_before_reset
        if isinstance(op, ops.LSTM):
            if op.cell_clip is not None:  # ONNX's LSTM cannot bound its cell state
                return self.decomposed(op, *operands)
            attributes["input_forget"] = op.couple_gates
        inputs = (x, weight, recurrence, bias, lengths, *states, *optional[1:])
        return self.nodes(node_type(op), len(op.outputs), *inputs, **attributes)
