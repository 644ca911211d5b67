"""Attention and rotary embedding, and the steps that their com.microsoft relatives share."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder, Integer, present

from .node import Lowered, Node, expand, lowers, static_dim
from .precision import in_float32, is_half, widened


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """(batch, length, heads * depth) becomes (batch, heads, length, depth)."""
    batch, length, width = b.sizes(x)
    depth = width // heads if isinstance(width, int) else -1
    return b.transpose(b.reshape(x, [batch, length, heads, depth]), (0, 2, 1, 3))


def merge_heads(b: Builder, x: Value) -> Value:
    return b.add(ops.Flatten(b.transpose(x, (0, 2, 1, 3)), first=2))


def after_past(b: Builder, past: Value | None, x: Value) -> Value:
    return x if past is None else b.concat([past, x], 2)


def lookback(b: Builder, query: Value, key: Value, offset: Integer) -> Value:
    """How many positions each key lies before each query, given the first query's position."""
    positions = b.plus(b.unsqueeze(b.arange(0, b.size(query, 2)), [1]), b.scalar(offset))
    return b.minus(positions, b.arange(0, b.size(key, 2)))


def restrict(b: Builder, mask: Value | None, allowed: Value) -> Value:
    """A boolean or additive mask that also hides whatever is not allowed."""
    if mask is None:
        return allowed
    if mask.known_dtype == np.bool_:
        return b.binary(ops.And, mask, allowed)
    return b.select(allowed, mask, -np.inf)


@lowers("Attention")
def attention(b: Builder, node: Node) -> Lowered:
    query, key, value, mask = node[0], node[1], node[2], node.optional(3)
    dtype = query.known_dtype
    is_plain = (
        dtype == value.known_dtype
        and (dtype == np.float32 or is_half(query))
        and (mask is None or mask.known_dtype in (dtype, np.bool_))
        and node.get("softmax_precision", 1) == 1
        and node.get("left_window_size", -1) == node.get("right_window_size", -1) == -1
        and not (node.get("softcap") or node.wants(3) or node.optional(6))
    )
    if not is_plain:
        is_exact_in_float32 = dtype == value.known_dtype and node.get("softmax_precision", 1) == 1
        return in_float32(expand)(b, node) if is_exact_in_float32 else expand(b, node)
    node.attributes.ignore("qk_matmul_output_mode", "q_num_heads", "kv_num_heads")
    if query.rank == 3:
        query = split_heads(b, query, node.attributes["q_num_heads"])
        key, value = (split_heads(b, x, node.attributes["kv_num_heads"]) for x in (key, value))
    past_key, causal = node.optional(4), node.flag("is_causal")
    key, value = after_past(b, past_key, key), after_past(b, node.optional(5), value)
    if mask is not None and node.opset >= 24 and mask.dims[-1] != key.dims[2]:
        missing = b.minus(b.scalar(b.size(key, 2)), b.size(mask, -1))
        hidden = 0 if mask.known_dtype == np.bool_ else -np.inf
        mask = b.pad(mask, [0] * mask.rank, [*[0] * (mask.rank - 1), missing], hidden)
    if causal and past_key is not None:
        is_earlier = b.binary(ops.GreaterEqual, lookback(b, query, key, b.size(past_key, 2)), 0)
        mask, causal = restrict(b, mask, is_earlier), False
    operands = present(query, key, value, mask)
    result = b.add(ops.Attention(*operands, scale=node.get("scale"), causal=causal, zero_masked_rows=True))
    return [merge_heads(b, result) if node[0].rank == 3 else result, key, value]


def rotate(b: Builder, x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Turns the leading pairs of (batch, heads, length, depth) by angles of (batch, length, pairs)."""
    pairs = static_dim(cosines, -1)
    dtype, x = x.known_dtype, widened(b, x)
    cosines, sines = (b.unsqueeze(widened(b, each), [1]) for each in (cosines, sines))
    if interleaved:
        real, imaginary = (b.slice(x, 3, start, 2 * pairs, 2) for start in (0, 1))
    else:
        real, imaginary = (b.slice(x, 3, start, start + pairs) for start in (0, pairs))
    parts = [
        b.minus(b.times(real, cosines), b.times(imaginary, sines)),
        b.plus(b.times(real, sines), b.times(imaginary, cosines)),
    ]
    if interleaved:
        parts = [b.add(ops.Flatten(b.stack(parts, 4), first=3))]
    return b.cast(b.concat(parts if x.dims[3] == 2 * pairs else [*parts, b.slice(x, 3, 2 * pairs)], 3), dtype)
