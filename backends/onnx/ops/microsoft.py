"""The fused float ops that ONNX Runtime's optimisers write, in the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder, present

from .convolution import convolve
from .linear import gemm
from .node import MICROSOFT, Lowered, Node, lowers


def plus_optional(b: Builder, x: Value, term: Value | None) -> Value:
    return x if term is None else b.plus(x, term)


@lowers("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(b: Builder, node: Node) -> Lowered:
    return ops.Gelu(plus_optional(b, node[0], node.optional(1)), approximate=node.op_type == "FastGelu")


@lowers("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, node: Node) -> Lowered:
    return b.swish(node[0], node.get("alpha", 1.702))


@lowers("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(b: Builder, node: Node) -> Lowered:
    is_simplified, epsilon = "Simplified" in node.op_type, node.get("epsilon", 1e-12)
    total = plus_optional(b, b.plus(node[0], node[1]), node.optional(3 if is_simplified else 4))
    norm, bias = (ops.RMSNorm, None) if is_simplified else (ops.LayerNorm, node.optional(3))
    return [b.add(norm(total, node[2], *present(bias), epsilon=epsilon)), None, None, total]


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(b: Builder, node: Node) -> Lowered:
    positions = node.optional(8) or b.arange(0, b.size(node[0], 1))
    return embedded(b, node, positions, lambda _, weights: weights)


def embedded(b: Builder, node: Node, positions: Value, real: Callable[[int, Value], Value]) -> Lowered:
    """`real` takes an input's position and some of its weights, and gives the floats that they stand for."""
    tokens, segments, mask = node[0], node.optional(1), node.optional(7)
    total = b.plus(real(2, b.gather(node[2], tokens, 0)), real(3, b.gather(node[3], positions, 0)))
    if segments is not None:
        total = b.plus(total, real(4, b.gather(node[4], segments, 0)))
    scale, bias = real(5, node[5]), real(6, node[6])
    result = b.add(ops.LayerNorm(total, scale, bias, epsilon=node.get("epsilon", 1e-12)))
    node.attributes.ignore("mask_index_type")  # It only says whether the next output is wanted.
    if mask is None:
        return [result, b.full([b.size(tokens, 0)], 0, np.int32), total]
    return [result, b.add(ops.ReduceSum(b.cast(b.binary(ops.Equal, mask, 1), np.int32), axes=(1,))), total]


@lowers("FusedMatMul", domain=MICROSOFT)
def fused_matmul(b: Builder, node: Node) -> Lowered:
    def arranged(x: Value, side: str) -> Value:
        x = b.move_axis(x, 0, -2) if node.flag(f"transBatch{side}") else x
        return b.move_axis(x, -1, -2) if node.flag(f"trans{side}") and x.rank > 1 else x

    product = b.add(ops.MatMul(arranged(node[0], "A"), arranged(node[1], "B")))
    return b.scaled(product, node.get("alpha", 1.0))


# The op, and the attributes that the fused node's numbers stand for.
_ACTIVATIONS: dict[str, tuple[type[ops.Activation], tuple[str, ...]]] = {
    "Relu": (ops.Relu, ()),
    "Tanh": (ops.Tanh, ()),
    "Sigmoid": (ops.Sigmoid, ()),
    "HardSwish": (ops.HardSwish, ()),
    "LeakyRelu": (ops.LeakyRelu, ("alpha",)),
    "HardSigmoid": (ops.HardSigmoid, ("alpha", "beta")),
    "Clip": (ops.Clip, ("min", "max")),
}


@lowers("FusedConv", domain=MICROSOFT)
def fused_conv(b: Builder, node: Node) -> Lowered:
    result = convolve(b, node, node[0], node[1], *present(node.optional(2)))
    total = plus_optional(b, result, node.optional(3))
    if "activation" not in node.attributes:
        return total
    op_class, names = node.attributes.choice("activation", _ACTIVATIONS)
    return op_class(total, **dict(zip(names, node.get("activation_params", ()), strict=True)))


@lowers("FusedGemm", domain=MICROSOFT)
def fused_gemm(b: Builder, node: Node) -> Lowered:
    op_class, names = node.attributes.choice("activation", _ACTIVATIONS)
    return op_class(gemm(b, node), **{name: node.attributes[f"activation_{name}"] for name in names})
