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
        heads = query.shape[1]
        key, value = (
            each if each.shape[1] in (1, heads) else each.repeat(heads // each.shape[1], axis=1)
            for each in (key, value)
        )
        scores = query @ key.mT
        scores *= 1 / math.sqrt(query.shape[-1] or 1) if op.scale is None else op.scale
        if mask is not None and mask.dtype == bool:
            scores = np.where(mask, scores, -np.inf)
        elif mask is not None:
            scores = np.where(mask <= op.FILL_LIMIT, mask, scores + mask) if op.mask_fills else scores + mask
        if op.causal:
            np.copyto(scores, -np.inf, where=~np.tri(query.shape[2], key.shape[2], dtype=np.bool_))
        weights = softmax(scores, -1)
        if op.zero_masked_rows:
            weights[scores.max(-1, initial=-np.inf) == -np.inf] = 0
        if op.zero_nan_rows:
            weights[np.isnan(weights)] = 0
        return weights @ value
