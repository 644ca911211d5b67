"""com.microsoft's GroupQueryAttention, the attention of onnxruntime-genai's models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder, present

from .attention import merge_heads, restrict, rotate, split_heads
from .microsoft import plus_optional
from .node import MICROSOFT, Lowered, Node, as_scalar, lowers
from .precision import widened

_DEFAULTS_ONLY = {"qk_output": 0, "sliding_window_cache": 0, "k_quant_type": "NONE", "v_quant_type": "NONE"}
"""Attributes that are supported at their defaults only."""


def _rotary_positions(
    b: Builder, given: Value | None, offsets: Value, length: Value, is_prompt: Value
) -> Value:
    """(batch, length). In the first prompt, positions count up from the first one that is given."""
    steps = b.arange(0, length)
    if given is None:
        return b.plus(offsets, steps)
    return b.select(is_prompt, b.plus(b.gather(b.reshape(given, [-1]), 0, 0), steps), given)


def _capped_attention(
    b: Builder, node: Node, heads: Sequence[Value], bias: Value | None, allowed: Value, sink: Value | None
) -> Value:
    """Attention whose scores are bounded by `softcap`, and whose softmax has one more score, the sink."""
    query, key, value = (widened(b, x) for x in heads)
    batch, count, length, depth = b.sizes(query)
    # The query heads that share a key head go one after another, so that no key is repeated.
    rows = b.calculate(ops.Mul, length, node.get("num_heads") // node.get("kv_num_heads"))
    grouped = [batch, node.get("kv_num_heads"), rows]
    keys = b.size(key, 2)
    scores = b.add(ops.MatMul(b.reshape(query, [*grouped, depth]), b.transpose(key, (0, 1, 3, 2))))
    scale = node.get("scale") or b.add(ops.Rsqrt(b.cast(b.scalar(depth), query.known_dtype)))
    scores = b.times(b.reshape(scores, [batch, count, length, keys]), scale)
    if (cap := node.get("softcap", 0.0)) > 0:
        scores = b.times(b.add(ops.Tanh(b.divide(scores, cap))), cap)
    scores = b.select(allowed, plus_optional(b, scores, bias and widened(b, bias)), -np.inf)
    if sink is None:
        weights = b.add(ops.Softmax(scores))
    else:
        column = b.broadcast(b.reshape(widened(b, sink), [-1, 1, 1]), [batch, count, length, 1])
        weights = b.slice(b.add(ops.Softmax(b.concat([scores, column], 3))), 3, 0, -1)
    result = b.add(ops.MatMul(b.reshape(b.select(allowed, weights, 0), [*grouped, keys]), value))
    return b.cast(b.reshape(result, [batch, count, length, b.size(value, 3)]), heads[0].known_dtype)


def _grouped_heads(b: Builder, node: Node) -> Sequence[Value]:
    """The query, key and value as (batch, heads, length, depth)."""
    counts = [node.attributes[name] for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    if node.optional(1) is None:
        return b.add_all(ops.Split(split_heads(b, node[0], sum(counts)), b.ints(counts), axis=1))
    return [split_heads(b, node[index], count) for index, count in enumerate(counts)]


@lowers("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(b: Builder, node: Node) -> Lowered:
    for name, default in _DEFAULTS_ONLY.items():
        node.attributes.expect(name, default)
    # They only describe a quantized cache and norm weights, which are refused.
    node.attributes.ignore("kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon")
    query, key, value = _grouped_heads(b, node)
    length, total = b.scalar(b.size(query, 2)), b.cast(as_scalar(b, node[6]), np.int64)
    ends = b.reshape(b.plus(b.cast(node[5], np.int64), 1), [-1, 1])
    is_prompt = b.binary(ops.Equal, length, total)
    offsets = b.select(is_prompt, 0, b.minus(ends, length))
    cosines, sines, positions = node.optional(7), node.optional(8), node.optional(9)
    interleaved = node.flag("rotary_interleaved")
    if node.flag("do_rotary"):
        if cosines is None or sines is None:
            raise MirError("do_rotary needs the caches of cosines and sines. Export the model again.")
        positions = _rotary_positions(b, positions, offsets, length, is_prompt)
        angles = b.gather(cosines, positions, 0), b.gather(sines, positions, 0)
        query, key = rotate(b, query, *angles, interleaved), rotate(b, key, *angles, interleaved)
    if (past_key := node.optional(3)) is not None:
        each_offset = b.broadcast(b.squeeze(offsets, [1]), [b.size(key, 0)])
        key = b.add(ops.UpdateCache(past_key, key, each_offset, total))
        value = b.add(ops.UpdateCache(node[4], value, each_offset, total))
    after = b.plus(b.plus(offsets, b.arange(0, length)), 1)  # (batch, length): the position after each query
    stops = b.binary(ops.Min, after, ends) if node.flag("causal", True) else ends
    window = node.get("local_window_size", -1)
    starts = b.minus(after, window) if window >= 0 else b.scalar(0)
    bias, sink = node.optional(10), node.optional(11)
    if bias is not None:  # It spans the sequence, and a preallocated cache is longer.
        bias = b.pad(bias, [0] * 4, [0, 0, 0, b.calculate(ops.Sub, b.size(key, 2), b.size(bias, 3))])
    if node.get("smooth_softmax") == 1 and sink is None:
        sink = b.like(0, query)
    if node.get("softcap", 0.0) > 0 or sink is not None:
        places = b.arange(0, b.size(key, 2))
        allowed = b.binary(ops.Less, places, b.unsqueeze(stops, [1, 3]))
        if window >= 0:
            allowed = restrict(b, allowed, b.binary(ops.GreaterEqual, places, b.unsqueeze(starts, [1, 3])))
        result = _capped_attention(b, node, (query, key, value), bias, allowed, sink)
    else:
        operands = present(query, key, value, starts, stops, bias)
        result = b.add(ops.BandedAttention(*operands, scale=node.get("scale") or None, masked_rows="zeros"))
    return [merge_heads(b, result), key, value]
