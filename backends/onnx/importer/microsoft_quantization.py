"""The ops that ONNX Runtime's quantizers write, in the domain com.microsoft."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.importing.builder import Builder

from .microsoft import plus_optional
from .node import MICROSOFT, Lowered, Node, as_scalar, lowers
from .pooling import averaged
from .quantization import integer_product, per_column, requantize


def _unpacked(b: Builder, packed: Value, rows: int, columns: int, bits: int) -> Value:
    """Each row starts on a byte, and each byte holds its first number in the lowest bits."""
    numbers = b.reshape(packed, [rows, -1, 1])
    if bits < 8:
        shifts = b.constant(range(0, 8, bits), np.uint8)
        numbers = b.binary(ops.And, b.binary(ops.Shift, numbers, shifts, direction="right"), 2**bits - 1)
    numbers = b.add(ops.Flatten(numbers, first=1))
    return numbers if numbers.dims[1] == columns else b.slice(numbers, 1, 0, columns)


@lowers("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(b: Builder, node: Node) -> Lowered:
    inputs, outputs, block_size = (node.attributes[name] for name in ("K", "N", "block_size"))
    bits = node.attributes.choice("bits", {2: 2, 4: 4, 8: 8}, 4)
    node.attributes.ignore("accuracy_level")  # It permits coarser arithmetic, and does not demand it.
    blocks = -(-inputs // block_size)
    weight, scales = _unpacked(b, node[1], outputs, inputs, bits), b.reshape(node[2], [outputs, blocks])
    zero_points = node.optional(3)
    if zero_points is not None and is_float(zero_points.known_dtype):
        block_of = b.binary(ops.FloorDiv, b.arange(0, inputs), block_size)
        centred = b.minus(
            b.cast(weight, scales.known_dtype),
            b.gather(b.reshape(zero_points, [outputs, blocks]), block_of, 1),
        )
        weight = b.times(centred, b.gather(scales, block_of, 1))
    else:
        if zero_points is None:
            zero_points = b.full([outputs, blocks], 2 ** (bits - 1), np.uint8)
        else:
            zero_points = _unpacked(b, zero_points, outputs, blocks, bits)
        weight = b.add(ops.Dequantize(weight, scales, zero_points, axis=1, block_size=block_size))
    return ops.FullyConnected(node[0], weight, *node.operands(5))


@lowers("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(b: Builder, node: Node) -> Lowered:
    sums = integer_product(b, node[0], node[1], node.optional(4), node.optional(5))
    real = b.times(b.cast(sums, node[2].known_dtype), b.times(node[2], node[3]))
    return plus_optional(b, real, node.optional(6))


@lowers("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(b: Builder, node: Node) -> Lowered:
    x, scale, zero_point = b.add_all(ops.DynamicQuantize(node[0]))
    sums = integer_product(b, x, node[1], zero_point, node.optional(3))
    return plus_optional(b, b.times(b.cast(sums, np.float32), b.times(scale, node[2])), node.optional(4))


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


@lowers("QLinearSigmoid", "QLinearLeakyRelu", "QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_unary(b: Builder, node: Node) -> Lowered:
    x = _real(b, node, 0)
    if node.op_type == "QLinearSigmoid":
        x = b.add(ops.Sigmoid(x))
    elif node.op_type == "QLinearLeakyRelu":
        x = b.add(ops.LeakyRelu(x, alpha=node.get("alpha", 0.01)))
    else:
        x = b.add(ops.GlobalAvgPool(x, data_format="NHWC" if node.flag("channels_last") else "NCHW"))
    return ops.Quantize(x, *_parameters(b, node, 3, node[0]))


@lowers("QLinearAveragePool", domain=MICROSOFT)
def qlinear_average_pool(b: Builder, node: Node) -> Lowered:
    pool = averaged(node, _real(b, node, 0), data_format="NHWC" if node.flag("channels_last") else "NCHW")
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
