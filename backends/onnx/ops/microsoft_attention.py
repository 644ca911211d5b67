"""The attention ops of the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import finite_range
from mir.core.value import Value
from mir.graph.builder import Builder, present
from mir.importing.attributes import UnsupportedError

from .attention import after_past, lookback, merge_heads, restrict, rotate, split_heads
from .microsoft import plus_optional
from .microsoft_quantization import real_product
from .node import MICROSOFT, Lowered, Node, as_scalar, lowers, static_dim


def _visible_keys(b: Builder, mask: Value, query: Value, key: Value) -> Value:
    """A mask holds ones and zeros, or is a vector that begins with where each sample's keys end.

    In a vector of 2 * batch, where they start follows. One of 3 * batch + 2 holds offsets for the GPU.
    """
    if mask.rank in (2, 3):
        return b.unsqueeze(b.binary(ops.Greater, mask, 0), [1, 2] if mask.rank == 2 else [1])
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of shape {mask.dims} is not supported")
    batch, count = b.size(query, 0), b.size(mask, 0)
    if isinstance(batch, int) and isinstance(count, int) and count not in (batch, 2 * batch, 3 * batch + 2):
        raise MirError(f"its mask holds {count} numbers for a batch of {batch}. Export the model again.")
    mask, keys, shape = b.cast(mask, np.int64), b.arange(0, b.size(key, 2)), [batch, 1, 1, 1]
    if mask.dims[0] == query.dims[0]:
        return b.binary(ops.Less, keys, b.reshape(mask, shape))
    double = b.calculate(ops.Mul, batch, 2)
    has_starts = b.binary(ops.Equal, b.scalar(count), double)
    starts = b.select(has_starts, b.slice(b.pad(mask, [0], [batch]), 0, batch, double), 0)
    before_end = b.binary(ops.Less, keys, b.reshape(b.slice(mask, 0, 0, batch), shape))
    return b.binary(ops.And, before_end, b.binary(ops.GreaterEqual, keys, b.reshape(starts, shape)))


def _attend(
    b: Builder, node: Node, heads: Sequence[Value], past: Value | None, mask: Value | None, bias: Value | None
) -> Value:
    """Attends with the query, key and value in `heads`. Masked keys get a finite penalty."""
    query, key, value = heads
    penalty = max(node.get("mask_filter_value", -10000.0), finite_range(query.known_dtype)[0])
    if mask is not None:
        bias = plus_optional(b, b.select(_visible_keys(b, mask, query, key), b.like(0, query), penalty), bias)
    if node.flag("unidirectional"):
        offset, length = 0 if past is None else b.size(past, 2), b.scalar(b.size(query, 2))
        is_earlier = b.binary(ops.GreaterEqual, lookback(b, query, key, offset), 0)
        # ONNX Runtime hides no key from the last query, even where there are more keys than queries.
        is_last = b.binary(ops.Equal, b.unsqueeze(b.arange(1, b.plus(length, 1)), [1]), length)
        bias = restrict(b, bias, b.binary(ops.Or, is_earlier, is_last))
    operands = present(query, key, value, bias)
    return merge_heads(b, b.add(ops.Attention(*operands, scale=node.get("scale") or None)))


@lowers("Attention", domain=MICROSOFT)
def attention(b: Builder, node: Node) -> Lowered:
    projected = plus_optional(b, b.add(ops.MatMul(node[0], node[1])), node.optional(2))
    return _self_attention(b, node, projected, node.optional(4), node.optional(3), node.optional(5))


@lowers("QAttention", domain=MICROSOFT)
def quantized_attention(b: Builder, node: Node) -> Lowered:
    product = real_product(b, node[0], node[1], (node[3], node[4]), (node.optional(6), node.optional(7)))
    return _self_attention(b, node, b.plus(product, node[2]), node.optional(8), node.optional(5), None)


def _self_attention(
    b: Builder, node: Node, projected: Value, past: Value | None, mask: Value | None, bias: Value | None
) -> Lowered:
    node.attributes.expect("do_rotary", 0)
    node.attributes.expect("past_present_share_buffer", 0)
    node.attributes.ignore("rotary_embedding_dim")
    widths = node.get("qkv_hidden_sizes") or [static_dim(projected, 2) // 3] * 3
    parts = b.add_all(ops.Split(projected, b.ints(widths), axis=2))
    query, key, value = (split_heads(b, part, node.attributes["num_heads"]) for part in parts)
    past_key, past_value = (None if past is None else b.gather(past, index, 0) for index in (0, 1))
    key, value = after_past(b, past_key, key), after_past(b, past_value, value)
    result = _attend(b, node, (query, key, value), past_key, mask, bias)
    return [result, b.stack([key, value], 0) if node.wants(1) else None]


@lowers("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(b: Builder, node: Node) -> Lowered:
    if node.optional(2) is None:
        raise UnsupportedError("packed queries, keys and values are not supported")
    query, key, value, bias = node[0], node[1], node[2], node.optional(3)
    heads, width = node.attributes["num_heads"], b.size(query, 2)
    double = b.calculate(ops.Mul, width, 2)
    if bias is not None:
        query = b.plus(query, b.slice(bias, 0, 0, width))
    query = split_heads(b, query, heads)
    if key.rank == 3:  # else they come from a cache, with their bias added and their heads apart
        if bias is not None:
            key = b.plus(key, b.slice(bias, 0, width, double))
            value = b.plus(value, b.slice(bias, 0, double))
        key, value = split_heads(b, key, heads), split_heads(b, value, heads)
    key, value = after_past(b, node.optional(6), key), after_past(b, node.optional(7), value)
    result = _attend(b, node, (query, key, value), node.optional(6), node.optional(4), node.optional(5))
    return [result, key, value]


@lowers("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(b: Builder, node: Node) -> Lowered:
    node.attributes.expect("scale", 1.0)
    node.attributes.expect("is_packed_batching", 0)
    x, positions, heads = node[0], node[1], node.get("num_heads")
    width = 2 * static_dim(node[2], 1)
    if node.get("rotary_embedding_dim", 0) not in (0, width):
        raise UnsupportedError("a rotary_embedding_dim other than that of the cache is not supported")
    if x.rank == 3:
        x = split_heads(b, x, heads or static_dim(x, 2) // width)
    if positions.rank < 2:  # only the first position
        positions = b.unsqueeze(b.plus(b.arange(0, b.size(x, 2)), as_scalar(b, positions)), [0])
    turned = rotate(
        b, x, b.gather(node[2], positions, 0), b.gather(node[3], positions, 0), node.flag("interleaved")
    )
    return merge_heads(b, turned) if node[0].rank == 3 else turned
