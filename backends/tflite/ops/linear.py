"""Products of matrices."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from ..node import Node, lowers, relabeled


def is_hybrid(x: Value, weight: Value) -> bool:
    """Whether quantized weights meet float activations."""
    hybrid = weight.quantization is not None and x.quantization is None
    if hybrid and (x.dtype != np.float32 or weight.dtype != np.int8):
        raise UnsupportedError(f"{weight.dtype} weights under {x.dtype} activations are not supported")
    return hybrid


def dense(node: Node, x: Value, weight: Value, *bias: Value) -> Value:
    asymmetric = node.option("asymmetric_quantize_inputs")
    if is_hybrid(x, weight):
        return node.builder.add(ops.HybridFullyConnected(x, weight, *bias, asymmetric=asymmetric))
    return node.compute(ops.FullyConnected, x, weight, *bias)


@lowers("FULLY_CONNECTED")
def _fully_connected(node: Node) -> Value:
    node.options.expect("weights_format", 0)
    node.options.ignore("quantized_bias_type")  # It sets the accumulator's width, but not the rounding.
    x, weight = node[0], node[1]
    if not node.option("keep_num_dims") and (x.shape is None or x.dims[1:] != weight.dims[1:]):
        x = node.builder.reshape(x, [-1, node.builder.size(weight, -1)])
    bias = [node.builder.reshape(each, [-1]) if each.rank != 1 else each for each in node.optional(2)]
    return node.activate(dense(node, x, weight, *bias))


@lowers("BATCH_MATMUL")
def _batch_matmul(node: Node) -> Value:
    def operand(position: int, is_adjoint: bool) -> Value:
        if not is_adjoint:
            return node[position]
        *batch, rows, columns = range(node.rank(position))
        return node.transposed(position, (*batch, columns, rows))

    a, b = operand(0, node.option("adjoint_lhs")), operand(1, node.option("adjoint_rhs"))
    asymmetric = node.option("asymmetric_quantize_inputs")
    if node.dtype == np.int32:
        a, b = (node.builder.cast(relabeled(node.builder, x, None), np.int32) for x in (a, b))
    if is_hybrid(a, b):
        return node.builder.add(ops.HybridMatMul(a, b, asymmetric=asymmetric))
    return node.compute(ops.MatMul, a, b)


@lowers("ROPE")
def _rope(node: Node) -> Value:
    """Circle's rotary embedding. NeoX pairs the two halves of the last axis, and GPT-J neighbours."""
    builder, x, sines, cosines = node.builder, node[0], node[1], node[2]
    if x.quantization:
        raise UnsupportedError("it is not supported on quantized tensors")
    pairs, axis = node.options.choice("mode", {0: ([2, -1], -2), 1: ([-1, 2], -1)}, 0)
    paired = builder.reshape(x, [*builder.sizes(x)[:-1], *pairs])
    first, second = builder.add_all(ops.Split(paired, builder.ints([1, 1]), axis=axis))
    turned = builder.reshape(builder.concat([builder.add(ops.Neg(second)), first], axis), builder.shape(x))
    return builder.plus(builder.times(x, cosines), builder.times(turned, sines))
