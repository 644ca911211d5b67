"""Normalisation and softmax."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import along_axis, in_floats
from .special import softmax
from .window import channels_first, in_format_of


def _normalize(x: Array, first_axis: int, epsilon: float, *, center: bool = True) -> Array:
    """A new array with a root mean square of 1 over the axes from `first_axis` on."""
    count = math.prod(x.shape[first_axis:])
    rows = np.ascontiguousarray(x).reshape(*x.shape[:first_axis], count)  # numpy sums those pairwise
    if center:
        rows = rows - rows.sum(-1, keepdims=True) / count
    mean_square = np.square(rows).sum(-1, keepdims=True) / count
    result: Array = rows / np.sqrt(mean_square + epsilon)
    return result.reshape(x.shape)


class NormalizationKernels(Visitor[Any]):
    @in_floats
    def visit_BatchNorm(
        self, op: ops.BatchNorm, x: Array, scale: Array, bias: Array, mean: Array, variance: Array
    ) -> Array:
        axis = min(1, x.ndim - 1) if op.data_format == "NCHW" else x.ndim - 1
        result: Array = x - along_axis(mean, axis, x.ndim)
        result *= along_axis(scale / np.sqrt(variance + op.epsilon), axis, x.ndim)
        result += along_axis(bias, axis, x.ndim)
        return result

    @in_floats
    def visit_GroupNorm(self, op: ops.GroupNorm, x: Array, scale: Array, bias: Array) -> Array:
        x = channels_first(op, x)
        batch, channels, *spatial = x.shape
        groups = op.groups or channels or 1
        result = _normalize(x.reshape(batch, groups, channels // groups, *spatial), 2, op.epsilon)
        result = result.reshape(x.shape)
        result *= along_axis(scale, 1, x.ndim)
        result += along_axis(bias, 1, x.ndim)
        return in_format_of(op, result)

    @in_floats
    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm, x: Array) -> Array:
        x = channels_first(op, x)
        margins = [(0, 0), ((op.size - 1) // 2, op.size // 2), *[(0, 0)] * (x.ndim - 2)]
        squares = np.pad(np.square(x), margins)
        total = sum(squares[:, offset : offset + x.shape[1]] for offset in range(op.size))
        return in_format_of(op, x / (op.bias + op.alpha / op.size * total) ** op.beta)

    @in_floats
    def visit_LayerNorm(self, op: ops.LayerNorm, x: Array, scale: Array, bias: Array | None = None) -> Array:
        result = _normalize(x, op.axis, op.epsilon) * scale
        return result if bias is None else result + bias

    @in_floats
    def visit_RMSNorm(self, op: ops.RMSNorm, x: Array, scale: Array) -> Array:
        return _normalize(x, op.axis, op.epsilon, center=False) * scale

    @in_floats
    def visit_Softmax(self, op: ops.Softmax, x: Array) -> Array:
        return softmax(x, op.axis)

    @in_floats
    def visit_LogSoftmax(self, op: ops.LogSoftmax, x: Array) -> Array:
        shifted = x - x.max(op.axis, keepdims=True, initial=-np.inf)
        # The maximum's own 1 stays out of the sum, where it would swallow tiny probabilities.
        is_peak = shifted == 0
        others = np.where(is_peak, 0, np.exp(shifted)).sum(op.axis, keepdims=True)
        others += is_peak.sum(op.axis, x.dtype, keepdims=True) - 1
        return np.asarray(shifted - np.log1p(others))
