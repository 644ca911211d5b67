"""The ops that ONNX Runtime's quantizers write, in the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder

from .microsoft import embedded, plus_optional
from .node import MICROSOFT, Lowered, Node, as_scalar, lowers
from .pooling import averaged
from .quantization import integer_product, per_column, requantize
from .window import data_format


def real_product(
    b: Builder, left: Value, right: Value, scales: Sequence[Value], zero_points: Sequence[Value | None]
) -> Value:
    """The product of the real matrices that two quantized ones stand for."""
    sums = integer_product(b, left, right, *zero_points)
    return b.times(b.cast(sums, scales[0].known_dtype), b.times(*scales))


def dynamic_product(b: Builder, x: Value, weight: Value, scale: Value, zero_point: Value | None) -> Value:
    integers, own_scale, own_zero_point = b.add_all(ops.DynamicQuantize(x))
    return real_product(b, integers, weight, (own_scale, scale), (own_zero_point, zero_point))


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(b: Builder, node: Node) -> Lowered:
    product = real_product(b, node[0], node[1], (node[2], node[3]), (node.optional(4), node.optional(5)))
    return plus_optional(b, product, node.optional(6))


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(b: Builder, node: Node) -> Lowered:
    product = dynamic_product(b, node[0], node[1], node[2], node.optional(3))
    return plus_optional(b, product, node.optional(4))


@lowers("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(b: Builder, node: Node) -> Lowered:
    def real(index: int, integers: Value) -> Value:
        return b.add(ops.Dequantize(integers, as_scalar(b, node[index + 6]), as_scalar(b, node[index + 11])))

    return embedded(b, node, b.arange(0, b.size(node[0], 1)), real)


@lowers("QGemm", domain=MICROSOFT)
def quantized_gemm(b: Builder, node: Node) -> Lowered:
    left = b.transpose(node[0], (1, 0)) if node.flag("transA") else node[0]
    right = b.transpose(node[3], (1, 0)) if node.flag("transB") else node[3]
    sums = plus_optional(b, integer_product(b, left, right, node[2], node[5]), node.optional(6))
    scale = b.times(b.times(as_scalar(b, node[1]), node.get("alpha", 1.0)), per_column(b, node[4]))
    if node.optional(7) is None:
        return b.times(b.cast(sums, np.float32), scale)
    return requantize(b, sums, scale, node[7], node[8])


# The QLinear ops dequantize, compute in floats and quantize. A scale and a zero point follow each tensor.


def _parameters(b: Builder, node: Node, index: int, integers: Value) -> tuple[Value, Value]:
    return as_scalar(b, node[index]), as_scalar(b, node.optional(index + 1) or b.like(0, integers))


def _real(b: Builder, node: Node, index: int) -> Value:
    return b.add(ops.Dequantize(node[index], *_parameters(b, node, index + 1, node[index])))


@lowers("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(b: Builder, node: Node) -> Lowered:
    op_class = ops.Add if node.op_type == "QLinearAdd" else ops.Mul
    return ops.Quantize(
        b.binary(op_class, _real(b, node, 0), _real(b, node, 3)), *_parameters(b, node, 6, node[0])
    )


@lowers("QLinearWhere", domain=MICROSOFT)
def qlinear_where(b: Builder, node: Node) -> Lowered:
    chosen = b.select(node[0], _real(b, node, 1), _real(b, node, 4))
    return ops.Quantize(chosen, *_parameters(b, node, 7, node[1]))


@lowers("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_unary(b: Builder, node: Node) -> Lowered:
    x = _real(b, node, 0)
    if node.op_type == "QLinearSigmoid":
        x = b.add(ops.Sigmoid(x))
    elif node.op_type == "QLinearLeakyRelu":
        x = b.add(ops.LeakyRelu(x, alpha=node.get("alpha", 0.01)))
    else:
        x = b.add(ops.GlobalAvgPool(x, data_format=data_format(node)))
    return ops.Quantize(x, *_parameters(b, node, 3, node[0]))


@lowers("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(b: Builder, node: Node) -> Lowered:
    pool = averaged(node, _real(b, node, 0), data_format=data_format(node))
    return ops.Quantize(b.add(pool), *_parameters(b, node, 3, node[0]))


@lowers("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(b: Builder, node: Node) -> Lowered:
    x = _real(b, node, 0)
    axis = node.get("axis", -1)
    if node.attributes["opset"] < 13 and axis % x.rank != x.rank - 1:
        shares = b.reshape(b.add(ops.Softmax(b.add(ops.Flatten(x, first=axis)))), b.shape(x))
    else:
        shares = b.add(ops.Softmax(x, axis=axis))
    return ops.Quantize(shares, *_parameters(b, node, 3, node[0]))


@lowers("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(b: Builder, node: Node) -> Lowered:
    parts = [_real(b, node, index) for index in range(2, len(node.inputs), 3)]
    return ops.Quantize(b.concat(parts, node.attributes["axis"]), *_parameters(b, node, 0, node[2]))
