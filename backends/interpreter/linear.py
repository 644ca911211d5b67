"""Products of matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import in_floats, matmul, widened
from .special import softmax


class LinearKernels(Visitor[Any]):
    @widened
    def visit_MatMul(self, op: ops.MatMul, a: Array, b: Array) -> Array:
        return matmul(a, b)

    @widened
    def visit_FullyConnected(
        self, op: ops.FullyConnected, x: Array, weight: Array, bias: Array | None = None
    ) -> Array:
        result = matmul(x, weight.T)
        if bias is not None:
            result += bias
        return result

    @widened
    def visit_Einsum(self, op: ops.Einsum, *operands: Array) -> Array:
        return np.asarray(np.einsum(op.equation, *operands, optimize=len(operands) > 1))

    @in_floats
    def visit_Determinant(self, op: ops.Determinant, x: Array) -> Array:
        return np.asarray(np.linalg.det(x))

    @in_floats
    def visit_Solve(self, op: ops.Solve, a: Array, b: Array) -> Array:
        try:
            return np.asarray(np.linalg.solve(a, b))
        except np.linalg.LinAlgError:
            op.reject("is given a singular matrix, which has no inverse.")

    @widened
    def visit_Attention(
        self, op: ops.Attention, query: Array, key: Array, value: Array, mask: Array | None = None
    ) -> Array:
        scores = _scores(query, key, op.scale, mask, op.mask_fills)
        if op.causal:
            np.copyto(scores, -np.inf, where=~np.tri(query.shape[2], key.shape[2], dtype=np.bool_))
        return _weighted(scores, value, 0 if op.zero_masked_rows else None, op.zero_nan_rows)

    @widened
    def visit_BandedAttention(
        self,
        op: ops.BandedAttention,
        query: Array,
        key: Array,
        value: Array,
        starts: Array,
        stops: Array,
        mask: Array | None = None,
    ) -> Array:
        positions = np.arange(key.shape[2])
        starts, stops = (np.atleast_2d(bound)[:, None, :, None] for bound in (starts, stops))
        scores = np.where(
            (starts <= positions) & (positions < stops), _scores(query, key, op.scale, mask), -np.inf
        )
        weight = {"nan": None, "zeros": 0, "mean": 1 / max(len(positions), 1)}[op.masked_rows]
        return _weighted(scores, value, weight, op.zero_nan_rows)

    def visit_UpdateCache(
        self, op: ops.UpdateCache, cache: Array, entries: Array, offsets: Array, length: Array
    ) -> Array:
        batch, heads, past, depth = cache.shape
        result = np.zeros((batch, heads, max(past, length.item()), depth), cache.dtype)
        for sample, offset in enumerate(offsets.tolist()):
            end = offset + entries.shape[2]
            if offset < 0 or end > result.shape[2]:
                op.reject(f"cannot write positions {offset} to {end} of a cache of {result.shape[2]}.")
            result[sample, :, : min(offset, past)] = cache[sample, :, :offset]
            result[sample, :, offset:end] = entries[sample]
        return result


def _for_every_head(shared: Array, heads: int) -> Array:
    return shared if shared.shape[1] in (1, heads) else shared.repeat(heads // shared.shape[1], axis=1)


def _scores(
    query: Array, key: Array, scale: float | None, mask: Array | None, mask_fills: bool = False
) -> Array:
    scores: Array = query @ _for_every_head(key, query.shape[1]).mT
    scores *= 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    if mask is None:
        return scores
    if mask.dtype == bool:
        return np.where(mask, scores, -np.inf)
    return np.where(mask <= ops.Attention.FILL_LIMIT, mask, scores + mask) if mask_fills else scores + mask


def _weighted(scores: Array, value: Array, masked_weight: float | None, zero_nan_rows: bool) -> Array:
    """`masked_weight` is every weight of a query that sees no key; None leaves Softmax's NaN."""
    weights = softmax(scores, -1)
    if masked_weight is not None:
        weights[scores.max(-1, initial=-np.inf) == -np.inf] = masked_weight
    if zero_nan_rows:
        weights[np.isnan(weights)] = 0
    return weights @ _for_every_head(value, scores.shape[1])
