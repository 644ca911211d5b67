"""Raises softmax(q @ k * scale + mask) @ v back to one Attention."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.passes.matching import (
    is_quantized,
    is_wide_float,
    made_by,
    made_only_for_this_use,
    single_number,
    unscaled,
)
from mir.passes.transposes import permuted
from mir.rewrite import Rewriter, rule

_MOST_MASKS = 2


class _Scores(NamedTuple):
    product: ops.MatMul
    scale: float
    mask: Value | None
    mask_fills: bool = False


def _without_nan_guard(weights: Value) -> Value | None:
    """PyTorch's exporter zeroes the rows that a mask hides wholly, as where(isnan(p), 0, p)."""
    select = made_only_for_this_use(weights, ops.Select)
    if select is None or single_number(select.if_true) != 0 or select.if_false.use_count != 2:
        return None
    test = made_only_for_this_use(select.condition, ops.IsNaN)
    return select.if_false if test is not None and test.x is select.if_false else None


def _scores(value: Value, rewriter: Rewriter, masks_left: int = _MOST_MASKS) -> _Scores | None:
    """`value` as a scaled product under one mask, into which several are joined."""
    raw, scale = unscaled(value)
    if (product := made_only_for_this_use(raw, ops.MatMul)) is not None:
        return _Scores(product, scale, None)
    op = value.producer
    if not masks_left or value.use_count != 1 or not isinstance(op, ops.Add | ops.Select):
        return None
    sides = op.inputs[-2:]
    for inner, other in (sides, sides[::-1]):
        if isinstance(op, ops.Select) and not (single_number(other) or 0) <= ops.Attention.FILL_LIMIT:
            continue
        if inner.dims != value.dims or (scores := _scores(inner, rewriter, masks_left - 1)) is None:
            continue
        mask = scores.mask
        if mask is not None and mask.dtype == np.bool_:
            mask = rewriter.select(mask, rewriter.like(0, value), -math.inf)
        if isinstance(op, ops.Add):
            mask = other if mask is None else rewriter.plus(mask, other)
        elif mask is None and single_number(other) == -math.inf:
            mask = op.condition if inner is op.if_true else rewriter.add(ops.Not(op.condition))
        else:
            seen = rewriter.like(0, value) if mask is None else mask
            mask = rewriter.select(op.condition, *((seen, other) if inner is op.if_true else (other, seen)))
        return scores._replace(mask=mask, mask_fills=scores.mask_fills or isinstance(op, ops.Select))
    return None


@rule(ops.MatMul, exact=False)
def raise_attention(op: ops.MatMul, rewriter: Rewriter) -> None:
    guarded = _without_nan_guard(op.a)
    softmax = made_only_for_this_use(op.a, ops.Softmax) if guarded is None else made_by(guarded, ops.Softmax)
    if softmax is None or softmax.axis != softmax.x.rank - 1 or not is_wide_float(op):
        return
    if (scores := _scores(softmax.x, rewriter)) is None or not is_wide_float(scores.product):
        return
    (query, query_scale), (key, key_scale) = unscaled(scores.product.a), unscaled(scores.product.b)
    value, rank = op.b, query.rank
    if rank not in (3, 4) or not rank == key.rank == value.rank:
        rewriter.decline(
            "query, key and value are not each (batch, heads, length, depth), or so without heads"
        )
    leading = query.dims[:-2]
    if key.dims[:-2] != value.dims[:-2] or key.dims[:-2] not in (leading, (leading[0], 1)):
        rewriter.decline("the products broadcast along more than the heads")
    operands = [query, permuted(rewriter, key, (*range(rank - 2), rank - 1, rank - 2)), value]
    if scores.mask is not None:
        operands.append(scores.mask)
    if rank == 3:
        operands = [rewriter.unsqueeze(x, [1]) if x.rank == 3 else x for x in operands]
    scale = scores.scale * query_scale * key_scale
    y = rewriter.add(
        ops.Attention(*operands, scale=scale, mask_fills=scores.mask_fills, zero_nan_rows=guarded is not None)
    )
    rewriter.replace(op, rewriter.squeeze(y, [1]) if rank == 3 else y)


def _before_repeating_heads(value: Value) -> Value | None:
    """The (batch, heads, 1, length, depth) tensor of which `value` holds each head several times."""
    view = made_by(value, ops.View)
    broadcast = None if view is None else made_by(view.x, ops.Broadcast)
    if broadcast is None or broadcast.x.rank != 5 or broadcast.output.rank != 5:
        return None
    batch, heads, repeats, *rest = broadcast.output.dims
    only_repeats = broadcast.x.dims == (batch, heads, 1, *rest)
    return broadcast.x if only_repeats and value.dims == (batch, heads * repeats, *rest) else None


@rule(ops.Attention, ops.BandedAttention)
def share_grouped_heads(op: ops.Attention | ops.BandedAttention, rewriter: Rewriter) -> None:
    """Exporters repeat the heads of key and value, where Attention lets one serve several."""
    key, value = _before_repeating_heads(op.key), _before_repeating_heads(op.value)
    if key is not None and value is not None and key.dims[1] == value.dims[1] and not is_quantized(op):
        rewriter.rely_on_sizes()
        shared = [rewriter.squeeze(x, [2]) for x in (key, value)]
        rewriter.replace(op, op.copy_with_inputs([op.query, *shared, *op.inputs[3:]]))


RULES = (raise_attention, share_grouped_heads)
