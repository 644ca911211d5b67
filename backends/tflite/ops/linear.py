"""Products of matrices."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from .node import RULES, Node, relabeled


def is_hybrid(x: Value, weight: Value) -> bool:
    """Whether quantized weights meet float activations."""
    hybrid = weight.quantization is not None and x.quantization is None
    if hybrid and (x.dtype != np.float32 or weight.known_dtype.name not in ("int8", "int4")):
        raise UnsupportedError(f"{weight.dtype} weights under {x.dtype} activations are not supported")
    if hybrid:
        require_symmetric(weight)
    return hybrid


def require_symmetric(*tensors: Value) -> None:
    """For signed tensors whose zero points LiteRT's kernels pass over."""
    for x in tensors:
        if x.quantization is not None and x.known_dtype.kind != "u" and x.quantization.common_zero_point != 0:
            raise UnsupportedError(f"'{x.name}' has a zero point, which this operator's kernels ignore")


def layer_bias(node: Node, position: int, x: Value, weight: Value) -> list[Value]:
    """The bias as a vector, if there is one. Kernels add it to the sums, whatever scale it declares."""
    if not node.has(position):
        return []
    bias = node[position]
    bias = bias if bias.rank == 1 else node.builder.reshape(bias, [-1])
    if x.quantization and weight.quantization and (declared := bias.quantization):
        scale = np.float32(x.quantization.scale[0]) * np.array(weight.quantization.scale, np.float32)
        is_alike = len(declared.scale) in (1, scale.size) or scale.size == 1
        if not is_alike or not np.allclose(declared.scale, scale, 1e-3, 0) or np.any(declared.zero_point):
            axis = 0 if scale.size > 1 else None
            of_sums = Quantization(declared.dtype, tuple(scale), (0,) * scale.size, axis)
            if bias.constant is None:
                return [relabeled(node.builder, bias, of_sums)]
            return [node.builder.constant(bias.constant, quantization=of_sums)]
    return [bias]


def dense(node: Node, x: Value, weight: Value, *bias: Value) -> Value:
    asymmetric = node.option("asymmetric_quantize_inputs")
    if weight.quantization is not None and weight.quantization.block_size:
        if x.quantization is not None:
            raise UnsupportedError("weights in blocks are supported under float activations only")
        asymmetric = True  # whatever the option says
    if is_hybrid(x, weight):
        return node.builder.add(ops.HybridFullyConnected(x, weight, *bias, asymmetric=asymmetric))
    return node.compute(ops.FullyConnected, x, weight, *bias)


@RULES.lowers("FULLY_CONNECTED")
def _fully_connected(b: Builder, node: Node) -> Value:
    node.attributes.expect("weights_format", 0)
    node.attributes.ignore("quantized_bias_type")  # It sets the accumulator's width, but not the rounding.
    x, weight = node[0], node[1]
    if not node.option("keep_num_dims") and (x.shape is None or x.dims[1:] != weight.dims[1:]):
        x = b.reshape(x, [-1, b.size(weight, -1)])
    if weight.quantization is not None and weight.quantization.axis is not None:
        require_symmetric(weight)
    return node.activate(dense(node, x, weight, *layer_bias(node, 2, x, weight)))


@RULES.lowers("BATCH_MATMUL")
def _batch_matmul(b: Builder, node: Node) -> Value:
    def operand(position: int, is_adjoint: bool) -> Value:
        if not is_adjoint:
            return node[position]
        *batch, rows, columns = range(node.rank(position))
        return node.transposed(position, (*batch, columns, rows))

    left, right = operand(0, node.option("adjoint_lhs")), operand(1, node.option("adjoint_rhs"))
    asymmetric = node.option("asymmetric_quantize_inputs")
    if node.dtype == np.int32:
        left, right = (b.cast(relabeled(b, x, None), np.int32) for x in (left, right))
    if is_hybrid(left, right):
        return b.add(ops.HybridMatMul(left, right, asymmetric=asymmetric))
    return node.compute(ops.MatMul, left, right)


@RULES.lowers("ROPE")
def _rope(b: Builder, node: Node) -> Value:
    """Circle's rotary embedding. NeoX pairs the two halves of the last axis, and GPT-J neighbours."""
    x, sines, cosines = node[0], node[1], node[2]
    if x.quantization:
        raise UnsupportedError("it is not supported on quantized tensors")
    pairs, axis = node.attributes.choice("mode", {0: ([2, -1], -2), 1: ([-1, 2], -1)}, 0)
    paired = b.reshape(x, [*b.sizes(x)[:-1], *pairs])
    first, second = b.add_all(ops.Split(paired, b.ints([1, 1]), axis=axis))
    turned = b.reshape(b.concat([b.add(ops.Neg(second)), first], axis), b.shape(x))
    return b.plus(b.times(x, cosines), b.times(turned, sines))
