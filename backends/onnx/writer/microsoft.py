"""Quantized ops that came from ONNX Runtime's own domain go back there: in standard ops they cost more."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from mir import Operation, Value, ops
from mir.core.types import Array
from mir.passes.constants import computed
from mir.passes.matching import made_by

from .emitter import came_from
from .integer import IntegerRules
from .linear import LinearRules
from .nodes import Node, Tensor

_DOMAIN = "com.microsoft"
# Each dequantizes its operands, computes one of our ops and quantizes. Then come its attributes.
_QLINEAR: dict[type[Operation], tuple[str, tuple[str, ...]]] = {
    ops.Add: ("QLinearAdd", ()),
    ops.Mul: ("QLinearMul", ()),
    ops.Sigmoid: ("QLinearSigmoid", ()),
    ops.LeakyRelu: ("QLinearLeakyRelu", ("alpha",)),
    ops.Softmax: ("QLinearSoftmax", ("axis",)),
    ops.GlobalAvgPool: ("QLinearGlobalAveragePool", ()),
    ops.Concat: ("QLinearConcat", ("axis",)),
}
_BLOCK_SIZES = (16, 32, 64, 128, 256)


class MicrosoftRules(IntegerRules, LinearRules):
    def _microsoft_node(self, op_type: str, inputs: list[Tensor | None], **attributes: Any) -> Tensor:
        self.domains.setdefault(_DOMAIN, 1)
        self.body.nodes.append(Node(op_type, inputs, [y := Tensor()], attributes, self.node_name, _DOMAIN))
        return y

    def visit_Quantize(self, op: ops.Quantize, x: Tensor, *parameters: Tensor) -> Tensor:
        inner = op.x.producer
        if inner is None or type(inner) not in _QLINEAR:
            return super().visit_Quantize(op, x, *parameters)
        op_type, names = _QLINEAR[type(inner)]
        sources = [made_by(operand, ops.Dequantize) for operand in inner.inputs]
        if not came_from(op, op_type) or not all(_is_paired(source, op) for source in sources):
            return super().visit_Quantize(op, x, *parameters)
        operands = [self.tensors[value] for source in sources if source for value in source.inputs]
        attributes = {name: inner.attributes[name] for name in names}
        if isinstance(inner, ops.Softmax):
            attributes["opset"] = 13
        if isinstance(inner, ops.GlobalAvgPool):
            attributes["channels_last"] = inner.data_format == "NHWC"
        if isinstance(inner, ops.Concat):
            return self._microsoft_node(op_type, [*parameters, *operands], **attributes)
        return self._microsoft_node(op_type, [*operands, *parameters], **attributes)

    def requantized(self, sums: Value, factors: Array, op: ops.Quantize, zero_point: Tensor) -> Tensor | None:
        add = made_by(sums, ops.Add)
        product = made_by(sums if add is None else add.a, ops.IntegerMatMul)
        if product is None or not came_from(op, "QGemm") or factors.ndim > 1:
            return super().requantized(sums, factors, op, zero_point)
        a, b, a_zero, b_zero = (self.tensors[operand] for operand in product.inputs)
        one, bias = self.constant(1, np.float32), None if add is None else self.tensors[add.b]
        return self._microsoft_node(
            "QGemm", [a, one, a_zero, b, self.constant(factors), b_zero, bias, one, zero_point]
        )

    def visit_FullyConnected(
        self, op: ops.FullyConnected, x: Tensor, weight: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        blocks = made_by(op.weight, ops.Dequantize)
        is_blocked = blocks is not None and blocks.axis == 1 and blocks.block_size in _BLOCK_SIZES
        if blocks is None or not is_blocked or not came_from(blocks, "MatMulNBits"):
            return super().visit_FullyConnected(op, x, weight, bias)
        codes, scales, zeros = map(computed, blocks.inputs)
        if codes is None or scales is None or zeros is None or blocks.block_size is None:
            return super().visit_FullyConnected(op, x, weight, bias)
        bits = ml_dtypes.iinfo(codes.dtype).bits
        packed = _packed(codes, bits, blocks.block_size).reshape(*zeros.shape, -1)
        is_centred = np.all(zeros.astype(np.uint8) == 2 ** (bits - 1))
        zero_points = None if is_centred else self.constant(_packed(zeros, bits, 8 // bits))
        return self._microsoft_node(
            "MatMulNBits",
            [x, self.constant(packed), self.constant(scales), zero_points, None, bias],
            N=codes.shape[0],
            K=codes.shape[1],
            bits=bits,
            block_size=blocks.block_size,
        )


def _is_paired(source: ops.Dequantize | None, target: ops.Quantize) -> bool:
    return source is not None and (source.x.dtype, source.axis) == (target.output.dtype, target.axis)


def _packed(rows: Array, bits: int, multiple: int) -> Array:
    """Each row filled up to a multiple of numbers, the first of a byte in its low bits."""
    rows = np.pad(rows.astype(np.uint8), [(0, 0), (0, -rows.shape[1] % multiple)])
    shifted = rows.reshape(len(rows), -1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(shifted.sum(-1, np.uint8))
