"""Raises causal and sliding masks, which exporters spell as comparisons of positions, to BandedAttention."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.passes.matching import is_quantized, made_by, single_number
from mir.rewrite import Rewriter, rule
from mir.symbolic.dim import Size

_DEEPEST = 6
"""Ops between a comparison and the Range that counts the keys."""
_AS_AT_LEAST: dict[type[ops.Comparison], tuple[int, int]] = {
    ops.GreaterEqual: (1, 0),
    ops.Greater: (1, 1),
    ops.LessEqual: (-1, 0),
    ops.Less: (-1, 1),
}
"""Each comparison of integers a and b as `sign * (a - b) >= least`."""


@rule(ops.Attention, exact=False)
def raise_band(op: ops.Attention, rewriter: Rewriter) -> None:
    """It is inexact in that a NaN among the keys and values outside the band has no effect."""
    if op.mask is None or op.causal or is_quantized(op):
        return
    allowed, masked_rows = op.mask, "zeros" if op.zero_masked_rows else "nan"
    bias = None
    if allowed.dtype != np.bool_:
        if (select := made_by(_unbroadcast(allowed), ops.Select)) is None:
            return
        hidden, allowed = single_number(select.if_false), select.condition
        bias = None if single_number(select.if_true) == 0 else select.if_true
        if hidden != -np.inf:
            if hidden is None or bias is not None or not hidden <= op.FILL_LIMIT:
                return
            masked_rows = "mean"  # so low a number swallows every score, and they tie
        if bias is not None and op.mask_fills:
            return

    keys = op.key.dims[2]
    starts, others = [rewriter.scalar(0)], []
    stops: list[Value] = []
    for term in _conjuncts(allowed):
        if (bound := _bound(rewriter, term, keys)) is None:
            others.append(term)
        else:
            (stops if bound[0] else starts).append(bound[1])
    if not stops:
        return
    mask = functools.reduce(functools.partial(rewriter.binary, ops.And), others) if others else None
    if bias is not None:
        mask = bias if mask is None else rewriter.select(mask, bias, -np.inf)
    band = [
        _by_query(rewriter, functools.reduce(functools.partial(rewriter.binary, tightest), found))
        for tightest, found in ((ops.Max, starts), (ops.Min, stops))
    ]
    rewriter.replace(
        op,
        ops.BandedAttention(
            *op.inputs[:3],
            *band,
            *([] if mask is None else [mask]),
            scale=op.scale,
            masked_rows=masked_rows,
            zero_nan_rows=op.zero_nan_rows,
        ),
    )


def _unbroadcast(value: Value) -> Value:
    """Attention broadcasts its mask anyway, and that also supplies leading axes."""
    while isinstance(op := value.producer, ops.Broadcast) or (
        isinstance(op, ops.View)
        and op.x.shape is not None
        and value.dims == (1,) * (value.rank - op.x.rank) + op.x.dims
    ):
        value = op.x
    return value


def _conjuncts(mask: Value) -> Iterator[Value]:
    pending = [mask]
    while pending:
        value = _unbroadcast(pending.pop())
        if both := made_by(value, ops.And):
            pending.extend(both.inputs)
        elif value.constant is None or not value.constant.all():
            yield value


def _bound(b: Rewriter, term: Value, keys: Size) -> tuple[bool, Value] | None:
    """The term as `key < stop` or as `key >= start`: whether it is a stop, and the bound."""
    negation = made_by(term, ops.Not)
    op = (negation.x if negation else term).producer
    if not isinstance(op, ops.Comparison) or type(op) not in _AS_AT_LEAST:
        return None
    if term.shape is None or (term.rank > 2 and term.dims[-3] != 1):  # a band is the same for every head
        return None
    left, right = (_along_keys(b, side, keys, _DEEPEST) for side in op.inputs)
    if left is None or right is None or abs(left[0] - right[0]) != 1:
        return None
    sign, least = _AS_AT_LEAST[type(op)]
    if negation:
        sign, least = -sign, 1 - least
    rest = b.minus(left[1], right[1]) if sign > 0 else b.minus(right[1], left[1])
    if sign * (left[0] - right[0]) > 0:
        return False, b.minus(least, rest)
    return True, b.plus(rest, 1 - least)


def _along_keys(b: Rewriter, value: Value, keys: Size, depth: int) -> tuple[int, Value] | None:
    """An int64 tensor as `slope * key + rest`, where the rest is the same for all keys."""
    op, value = _unbroadcast(value).producer, _unbroadcast(value)
    if value.dtype != np.int64 or value.shape is None or not depth:
        return None
    if value.dims[-1:] in ((), (1,)):
        return 0, value
    if isinstance(op, ops.Range) and value.dims == (keys,) and b.known_ints(op.step) == [1]:
        return 1, op.start
    if isinstance(op, ops.Add | ops.Sub):
        left, right = (_along_keys(b, side, keys, depth - 1) for side in op.inputs)
        if left is not None and right is not None:
            return left[0] + right[0] * (1 if isinstance(op, ops.Add) else -1), b.binary(
                type(op), left[1], right[1]
            )
    return None


def _by_query(b: Rewriter, bound: Value) -> Value:
    """(batch, 1, queries, 1), or its last axes, as (batch, queries)."""
    return b.squeeze(b.unsqueeze(bound, range(4 - bound.rank)) if bound.rank < 4 else bound, [1, 3])
