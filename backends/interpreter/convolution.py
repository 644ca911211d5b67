"""Convolution and its transpose, as matrix products. The functions take channels-first arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import along_axis, matmul, widened
from .window import Axes, channels_first, in_format_of, output_sizes, patches, window_axes


def convolve(x: Array, weight: Array, axes: Axes, groups: int, fill: Any = 0) -> Array:
    """Cross-correlation, exact on integers of a dtype that holds the sums."""
    batch, outputs, sizes = len(x), len(weight), output_sizes(axes)
    depth = math.prod(weight.shape[1:])
    columns = patches(x, axes, fill).reshape(batch, groups, depth, math.prod(sizes))
    return matmul(weight.reshape(groups, outputs // groups, depth), columns).reshape(batch, outputs, *sizes)


def deconvolve(x: Array, weight: Array, axes: Axes, groups: int) -> Array:
    """Each tap's product is added into the cells that it reaches; the padding is cropped last."""
    batch, inputs, outputs = len(x), len(weight) // groups, weight.shape[1] * groups
    rows = x.reshape(batch, groups, inputs, math.prod(x.shape[2:]))
    reaches = [(axis.input - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1 for axis in axes]
    sizes = [max(reach, axis.before + axis.output) for reach, axis in zip(reaches, axes, strict=True)]
    result = np.zeros((batch, outputs, *sizes), x.dtype)
    for tap in np.ndindex(weight.shape[2:]):
        matrix = np.ascontiguousarray(weight[(..., *tap)]).reshape(groups, inputs, outputs // groups)
        cells = [
            slice(t * axis.dilation, t * axis.dilation + axis.input * axis.stride, axis.stride)
            for t, axis in zip(tap, axes, strict=True)
        ]
        result[(..., *cells)] += matmul(matrix.mT, rows).reshape(batch, outputs, *x.shape[2:])
    return result[(..., *(slice(axis.before, axis.before + axis.output) for axis in axes))]


class ConvolutionKernels(Visitor[Any]):
    @widened
    def visit_Convolution(
        self, op: ops.Convolution, x: Array, weight: Array, bias: Array | None = None
    ) -> Array:
        x = channels_first(op, x)
        function = deconvolve if isinstance(op, ops.DeConv) else convolve
        result = function(x, weight, window_axes(op, x, weight.shape[2:]), op.groups)
        if bias is not None:
            result += along_axis(bias, 1, x.ndim)
        return in_format_of(op, result)
