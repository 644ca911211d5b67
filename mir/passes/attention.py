"""Raises softmax(q @ k * scale + mask) @ v back to one Attention."""

from __future__ import annotations

import math
from typing import NamedTuple

from mir import ops
from mir.core.value import Value
from mir.passes.matching import is_wide_float, made_by, made_only_for_this_use, single_number, unscaled
from mir.rewrite import Rewriter, rule


class _Scores(NamedTuple):
    product: ops.MatMul
    scale: float
    mask: Value | None


def _without_nan_guard(weights: Value) -> Value | None:
    """PyTorch's exporter zeroes the rows that a mask hides wholly, as where(isnan(p), 0, p)."""
    select = made_only_for_this_use(weights, ops.Select)
    if select is None or single_number(select.if_true) != 0 or select.if_false.use_count != 2:
        return None
    test = made_only_for_this_use(select.condition, ops.IsNaN)
    return select.if_false if test is not None and test.x is select.if_false else None


def _scores(value: Value) -> _Scores | None:
    op = value.producer
    candidates: list[tuple[Value, Value | None]] = [(value, None)]
    if isinstance(op, ops.Add):
        candidates = [(op.a, op.b), (op.b, op.a)]
    elif isinstance(op, ops.Select) and single_number(op.if_false) == -math.inf:
        candidates = [(op.if_true, op.condition)]
    for scaled, mask in candidates:
        raw, scale = unscaled(scaled)
        product = made_only_for_this_use(raw, ops.MatMul)
        if product is not None and value.use_count == 1 and raw.dims == value.dims:
            return _Scores(product, scale, mask)
    return None


@rule(ops.MatMul)
def raise_attention(op: ops.MatMul, rewriter: Rewriter) -> None:
    guarded = _without_nan_guard(op.a)
    softmax = made_only_for_this_use(op.a, ops.Softmax) if guarded is None else made_by(guarded, ops.Softmax)
    if softmax is None or softmax.axis != softmax.x.rank - 1 or not is_wide_float(op):
        return
    if (scores := _scores(softmax.x)) is None or not is_wide_float(scores.product):
        return
    (query, query_scale), (key, key_scale) = unscaled(scores.product.a), unscaled(scores.product.b)
    if not query.rank == key.rank == op.b.rank == 4 or not query.dims[:2] == key.dims[:2] == op.b.dims[:2]:
        rewriter.decline("query, key and value are not each (batch, heads, length, depth)")
    operands = [query, rewriter.transpose(key, [0, 1, 3, 2]), op.b]
    if scores.mask is not None:
        operands.append(scores.mask)
    scale = scores.scale * query_scale * key_scale
    rewriter.replace(op, ops.Attention(*operands, scale=scale, zero_masked_rows=guarded is not None))


RULES = (raise_attention,)
