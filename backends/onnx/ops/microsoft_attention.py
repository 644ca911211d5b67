"""The attention ops of the domain com.microsoft."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder, present
from mir.importing.attributes import UnsupportedError

from .attention import after_past, lookback, merge_heads, restrict, rotate, split_heads
from .microsoft import plus_optional
from .microsoft_quantization import real_product
from .node import MICROSOFT, Lowered, Node, as_scalar, lowers, static_dim


def _visible_keys(b: Builder, mask: Value, query: Value, key: Value) -> Value:
    """A mask holds ones and zeros, or each sample's number of keys."""
    if mask.rank in (2, 3):
        return b.unsqueeze(b.binary(ops.Greater, mask, 0), [1, 2] if mask.rank == 2 else [1])
    is_static = mask.rank == 1 and isinstance(mask.dims[0], int) and isinstance(query.dims[0], int)
    if mask.rank != 1 or (is_static and mask.dims[0] != query.dims[0]):
        raise UnsupportedError(f"a mask of shape {mask.dims} is not supported")
    lengths = b.reshape(b.cast(mask, np.int64), [b.size(query, 0), 1, 1, 1])
    return b.binary(ops.Less, b.arange(0, b.size(key, 2)), lengths)


def _attend(
    b: Builder, node: Node, heads: Sequence[Value], past: Value | None, mask: Value | None, bias: Value | None
) -> Value:
    """Attends with the query, key and value in `heads`. Masked keys get a finite penalty."""
    query, key, value = heads
    penalty = node.get("mask_filter_value", -10000.0)
    if mask is not None:
        bias = plus_optional(b, b.select(_visible_keys(b, mask, query, key), b.like(0, query), penalty), bias)
    if node.flag("unidirectional"):
        offset = 0 if past is None else b.size(past, 2)
        is_earlier = b.binary(ops.GreaterEqual, lookback(b, query, key, offset), 0)
        is_alone = b.binary(ops.Equal, b.scalar(b.size(query, 2)), 1)  # and then sees every key
        bias = restrict(b, bias, b.binary(ops.Or, is_earlier, is_alone))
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
    heads, width = node.attributes["num_heads"], static_dim(query, 2)
    if bias is not None:
        query = b.plus(query, b.slice(bias, 0, 0, width))
    query = split_heads(b, query, heads)
    if key.rank == 3:  # else they come from a cache, with their bias added and their heads apart
        if bias is not None:
            key = b.plus(key, b.slice(bias, 0, width, 2 * width))
            value = b.plus(value, b.slice(bias, 0, 2 * width))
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


def _cached(b: Builder, past: Value | None, new: Value, offsets: Value, total: Value) -> Value:
    """A cache of at least `total` positions: each sample's past, then its new entries, then zeros."""
    if past is None:
        return new
    growth = b.binary(ops.Max, b.minus(total, b.size(past, 2)), 0)
    room = b.pad(past, [0] * 4, [0, 0, growth, 0])
    kept = b.select(b.binary(ops.Less, b.unsqueeze(b.arange(0, b.size(room, 2)), [1]), offsets), room, 0)
    places = b.plus(b.unsqueeze(b.arange(0, b.size(new, 2)), [1]), offsets)
    return b.add(ops.ScatterElements(kept, b.broadcast(places, b.shape(new)), new, axis=2))


@lowers("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(b: Builder, node: Node) -> Lowered:
    node.attributes.expect("softcap", 0.0)
    node.attributes.expect("qk_output", 0)
    if node.get("smooth_softmax") == 1:
        raise UnsupportedError("smooth_softmax is not supported")
    heads, shared = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    if node.optional(1) is None:
        packed = split_heads(b, node[0], heads + 2 * shared)
        query, key, value = b.add_all(ops.Split(packed, b.ints([heads, shared, shared]), axis=1))
    else:
        query, key, value = (
            split_heads(b, node[i], count) for i, count in enumerate((heads, shared, shared))
        )
    length, total = b.scalar(b.size(query, 2)), b.cast(as_scalar(b, node[6]), np.int64)
    ends = b.reshape(b.plus(b.cast(node[5], np.int64), 1), [-1, 1, 1, 1])
    offsets = b.select(b.binary(ops.Equal, length, total), 0, b.minus(ends, length))  # A prompt starts at 0.
    cosines, sines, positions = node.optional(7), node.optional(8), node.optional(9)
    interleaved = node.flag("rotary_interleaved")
    if node.flag("do_rotary"):
        if cosines is None or sines is None:
            raise MirError("do_rotary needs the caches of cosines and sines. Export the model again.")
        positions = positions or b.plus(b.squeeze(offsets, [2, 3]), b.arange(0, length))
        angles = b.gather(cosines, positions, 0), b.gather(sines, positions, 0)
        query, key = rotate(b, query, *angles, interleaved), rotate(b, key, *angles, interleaved)
    key = _cached(b, node.optional(3), key, offsets, total)
    value = _cached(b, node.optional(4), value, offsets, total)
    distances = lookback(b, query, key, offsets)
    is_earlier = b.binary(ops.GreaterEqual, distances, 0)
    mask = restrict(b, is_earlier, b.binary(ops.Less, b.arange(0, b.size(key, 2)), ends))
    if (window := node.get("local_window_size", -1)) >= 0:
        mask = restrict(b, mask, b.binary(ops.Less, distances, window))
    mask = restrict(b, node.optional(10), mask)
    result = b.add(
        ops.Attention(query, key, value, mask, scale=node.get("scale") or None, zero_masked_rows=True)
    )
    return [merge_heads(b, result), key, value]
