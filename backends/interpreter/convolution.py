"""Convolution and its transpose, as matrix products. The functions take channels-first arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Array
from mir.core.visitor import Visitor

from .numerics import along_axis, matmul, slice_axis, slice_last, widened
from .window import Axes, channels_first, in_format_of, output_sizes, patches, window_axes

# How many elements of unfolded windows exist at once: enough for an efficient product within one
# group, and few enough to stay in the cache where groups are small, as in a depthwise convolution.
_GROUP_ELEMENTS = 2**20
_BLOCK_ELEMENTS = 2**17


def _blocks(count: int, item_size: int, budget: int) -> Iterator[slice]:
    step = max(budget // max(item_size, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def convolve(x: Array, weight: Array, axes: Axes, groups: int, fill: Any = 0) -> Array:
    """Cross-correlation: each group's weights times its windows, unfolded into columns.

    Exact on integers of a dtype that holds the sums.
    """
    sizes, inputs, outputs = output_sizes(axes), weight.shape[1], len(weight) // groups
    depth, area, row = math.prod(weight.shape[1:]), math.prod(sizes), math.prod(sizes[1:])
    matrices = weight.reshape(groups, outputs, depth)
    if x.shape[1] != groups * inputs:
        raise MirError(f"the weight takes {groups * inputs} channels, but x has {x.shape[1]}.")
    result = np.empty((len(x), len(weight), *sizes), np.result_type(x, weight))
    if not result.size:
        return result
    for image, target in zip(x, result.reshape(len(x), groups, outputs, area), strict=True):
        for some in _blocks(groups, depth * area, _BLOCK_ELEMENTS):
            windows = patches(image[None, some.start * inputs : some.stop * inputs], axes, fill)
            for rows in _blocks(sizes[0], depth * row, _GROUP_ELEMENTS):
                part = target[some, :, rows.start * row : rows.stop * row]
                columns = slice_axis(windows, 2 + len(axes), rows).reshape(len(part), depth, part.shape[2])
                matmul(matrices[some], columns, out=part)
    return result


def deconvolve(x: Array, weight: Array, axes: Axes, groups: int) -> Array:
    """Each tap's product is added into the cells that it reaches; the padding is cropped last."""
    batch, inputs, outputs = len(x), len(weight) // groups, weight.shape[1] * groups
    rows = x.reshape(batch, groups, inputs, math.prod(x.shape[2:]))
    sizes = [max((axis.input - 1) * axis.stride + axis.span, axis.before + axis.output) for axis in axes]
    result = np.zeros((batch, outputs, *sizes), x.dtype)
    for tap in np.ndindex(weight.shape[2:]):
        matrix = np.ascontiguousarray(weight[(..., *tap)]).reshape(groups, inputs, outputs // groups)
        cells = [
            slice(t * axis.dilation, t * axis.dilation + axis.input * axis.stride, axis.stride)
            for t, axis in zip(tap, axes, strict=True)
        ]
        slice_last(result, cells)[...] += matmul(matrix.mT, rows).reshape(batch, outputs, *x.shape[2:])
    return slice_last(result, (slice(axis.before, axis.before + axis.output) for axis in axes))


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
