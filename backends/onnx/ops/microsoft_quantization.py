"""The ops that ONNX Runtime's quantizers write, in the domain com.microsoft."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.quantized import relabeled

from .microsoft import embedded, plus_optional
from .node import MICROSOFT, Lowered, Node, as_scalar, lowers
from .pooling import averaged
from .quantization import (
    add_typed,
    integer_product,
    per_column,
    requantize,
    result_scales,
    static_scales,
    typed_bias,
)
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
    if (typed := _typed_gemm(b, node, left)) is not None:
        return typed
    right = b.transpose(node[3], (1, 0)) if node.flag("transB") else node[3]
    sums = plus_optional(b, integer_product(b, left, right, node[2], node[5]), node.optional(6))
    scale = b.times(b.times(as_scalar(b, node[1]), node.get("alpha", 1.0)), per_column(b, node[4]))
    if node.optional(7) is None:
        return b.times(b.cast(sums, np.float32), scale)
    return requantize(b, sums, scale, node[7], node[8])


def _typed_gemm(b: Builder, node: Node, left: Value) -> Value | None:
    """None unless the scales are constants, and any bias is a vector."""
    output_axis, alpha, bias = 0 if node.flag("transB") else 1, node.get("alpha", 1.0), node.optional(6)
    rows = static_scales(left.type, node[1], node[2])
    columns = static_scales(node[3].type, node[4], node[5], output_axis)
    if rows is None or columns is None or not 0 < alpha < math.inf:
        return None
    result = None if node.optional(7) is None else result_scales(node[7], node.optional(8), rows.dtype)
    if (result is None and node.optional(7)) or (bias and bias.shape != (node[3].dims[output_axis],)):
        return None
    rows = Quantization(rows.dtype, rows.scales * np.float32(alpha), rows.zero_points)
    weight = relabeled(b, node[3], columns)
    operands = [relabeled(b, left, rows), b.move_axis(weight, output_axis, 0)]
    return add_typed(
        b, ops.FullyConnected(*operands, *typed_bias(b, [bias] if bias else [], rows, columns)), result
    )


# The QLinear ops dequantize, compute in floats and quantize. A scale and a zero point follow each tensor.


def _qlinear(
    b: Builder, node: Node, slots: Sequence[int], result_slot: int, make: Callable[..., Operation]
) -> Value:
    """`slots` are those of the quantized operands, from which `make` gives the op on real numbers."""
    first = node[slots[0]]

    def parameters(slot: int, integers: Value) -> tuple[Value, Value]:
        return as_scalar(b, node[slot]), as_scalar(b, node.optional(slot + 1) or b.like(0, integers))

    schemes = [static_scales(node[slot].type, node[slot + 1], node.optional(slot + 2)) for slot in slots]
    result = result_scales(node[result_slot], node.optional(result_slot + 1), first.known_dtype)
    if result is not None and all(schemes):
        return add_typed(b, make(*(relabeled(b, node[slot], q) for slot, q in zip(slots, schemes))), result)
    reals = [b.add(ops.Dequantize(node[slot], *parameters(slot + 1, node[slot]))) for slot in slots]
    return b.add(ops.Quantize(b.add(make(*reals)), *parameters(result_slot, first)))


@lowers("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(b: Builder, node: Node) -> Lowered:
    return _qlinear(b, node, (0, 3), 6, ops.Add if node.op_type == "QLinearAdd" else ops.Mul)


@lowers("QLinearWhere", domain=MICROSOFT)
def qlinear_where(b: Builder, node: Node) -> Lowered:
    return _qlinear(b, node, (1, 4), 7, lambda *sides: ops.Select(node[0], *sides))


@lowers("QLinearSigmoid", domain=MICROSOFT)
def qlinear_sigmoid(b: Builder, node: Node) -> Lowered:
    return _qlinear(b, node, [0], 3, ops.Sigmoid)


@lowers("QLinearLeakyRelu", domain=MICROSOFT)
def qlinear_leaky_relu(b: Builder, node: Node) -> Lowered:
    return _qlinear(b, node, [0], 3, lambda x: ops.LeakyRelu(x, alpha=node.get("alpha", 0.01)))


@lowers("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(b: Builder, node: Node) -> Lowered:
    return _qlinear(b, node, [0], 3, lambda x: ops.GlobalAvgPool(x, data_format=data_format(node)))


@lowers("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(b: Builder, node: Node) -> Lowered:
    def pool(x: Value) -> Operation:
        op = averaged(node, x, data_format=data_format(node))
        # Unlike AveragePool, it then divides by the whole window even where that overhangs the padding.
        is_whole = node.flag("count_include_pad") and op.rounding != "floor"
        return op.copy_with_inputs([x], divisor=math.prod(op.window_size)) if is_whole else op

    return _qlinear(b, node, [0], 3, pool)


@lowers("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(b: Builder, node: Node) -> Lowered:
    axis, rank = node.get("axis", -1), node[0].rank
    if node.attributes["opset"] >= 13 or axis % rank == rank - 1:
        return _qlinear(b, node, [0], 3, lambda x: ops.Softmax(x, axis=axis))
    shares = _qlinear(b, node, [0], 3, lambda x: ops.Softmax(b.add(ops.Flatten(x, first=axis))))
    return b.reshape(shares, b.shape(node[0]))


@lowers("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(b: Builder, node: Node) -> Lowered:
    slots = range(2, len(node.inputs), 3)
    return _qlinear(b, node, slots, 0, lambda *parts: ops.Concat(*parts, axis=node.attributes["axis"]))
