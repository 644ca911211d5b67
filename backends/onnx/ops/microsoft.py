"""The fused float ops that ONNX Runtime's optimisers write, in the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder, present

from .activation import FUSED_ACTIVATIONS
from .convolution import convolve
from .linear import gemm
from .node import MICROSOFT, Lowered, Node, lowers
from .normalization import statistics
from .precision import in_float32, widened


def plus_optional(b: Builder, x: Value, term: Value | None) -> Value:
    return x if term is None else b.plus(x, term)


@lowers("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(b: Builder, node: Node) -> Lowered:
    x = node[0] if node.optional(1) is None else b.plus(widened(b, node[0]), widened(b, node[1]))
    result = b.add(ops.Gelu(x, approximate=node.op_type == "FastGelu"))
    return result if x.dtype == node[0].dtype else b.cast(result, node[0].known_dtype)


@lowers("QuickGelu", domain=MICROSOFT)
@in_float32
def quick_gelu(b: Builder, node: Node) -> Lowered:
    return b.swish(node[0], node.get("alpha", 1.702))


@lowers("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(b: Builder, node: Node) -> Lowered:
    return in_float32(_skip_layer_norm, float32_outputs=(1, 2))(b, node)


def _skip_layer_norm(b: Builder, node: Node) -> Lowered:
    is_simplified, epsilon = "Simplified" in node.op_type, node.get("epsilon", 1e-12)
    total = plus_optional(b, b.plus(node[0], node[1]), node.optional(3 if is_simplified else 4))
    norm, bias = (ops.RMSNorm, None) if is_simplified else (ops.LayerNorm, node.optional(3))
    result = b.add(norm(total, node[2], *present(bias), epsilon=epsilon))
    if not (node.wants(1) or node.wants(2)):
        return [result, None, None, total]
    extras = statistics(b, total, total.rank - 1, epsilon, centred=not is_simplified)
    return [result, *(b.cast(each, np.float32) for each in extras), total]


@lowers("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(b: Builder, node: Node) -> Lowered:
    positions = node.optional(8) or b.arange(0, b.size(node[0], 1))
    result, lengths, total = embedded(b, node, positions, lambda _, weights: widened(b, weights))
    return [b.cast(result, node[2].known_dtype), lengths, b.cast(total, node[2].known_dtype)]


def embedded(b: Builder, node: Node, positions: Value, real: Callable[[int, Value], Value]) -> list[Value]:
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

    left, right, alpha = arranged(node[0], "A"), arranged(node[1], "B"), node.get("alpha", 1.0)
    if alpha == 1:
        return ops.MatMul(left, right)
    product = b.add(ops.MatMul(widened(b, left), widened(b, right)))
    return b.cast(b.times(product, alpha), left.known_dtype)


@lowers("FusedConv", domain=MICROSOFT)
def fused_conv(b: Builder, node: Node) -> Lowered:
    result = convolve(b, node, node[0], node[1], *present(node.optional(2)))
    total, numbers = plus_optional(b, result, node.optional(3)), node.get("activation_params", ())
    if not node.get("activation"):
        return total
    apply, defaults, _ = node.attributes.choice("activation", FUSED_ACTIVATIONS)
    if len(numbers) < len(defaults):
        raise MirError(f"its activation_params must hold {', '.join(defaults)}. Optimise the model again.")
    return apply(b, total, **dict(zip(defaults, numbers)))


@lowers("FusedGemm", domain=MICROSOFT)
@in_float32
def fused_gemm(b: Builder, node: Node) -> Lowered:
    apply, defaults, _ = node.attributes.choice("activation", FUSED_ACTIVATIONS)
    node.attributes.ignore("activation_alpha", "activation_beta", "activation_gamma")  # where it takes none
    given = {name: node.get(f"activation_{name}", default) for name, default in defaults.items()}
    return apply(b, gemm(b, node), **given)
