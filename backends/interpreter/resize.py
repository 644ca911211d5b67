"""Resize, one axis at a time: each new cell is a weighted sum of a few old ones."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from mir import ops
from mir.core.types import Array, is_float
from mir.runtime.resampling import Stretch, interpolation_taps, nearest_cells, source_coordinates

from .numerics import along_axis, as_float, convert, integers, round_into, widen


def resize(op: ops.Resize, x: Array, target: Array, region: Array | None = None) -> Array:
    dtype, stretches = x.dtype, _stretches(op, x, target)
    is_crop = op.coordinates == "tf_crop_and_resize"
    bounds = [(0.0, 1.0)] * len(stretches) if region is None else as_float(region).reshape(2, -1).T.tolist()
    outside = np.zeros((), bool)
    if op.mode != "nearest":
        x = as_float(x)
    for stretch, (start, end) in zip(stretches, bounds, strict=True):
        if stretch.output == 0:
            x = x.take(np.zeros(0, np.intp), stretch.axis)
            continue
        coordinates = source_coordinates(op, stretch, start, end)
        if stretch.scale == 1 and np.array_equal(coordinates, np.arange(stretch.input)):
            continue
        if is_crop:
            beyond = (coordinates < 0) | (coordinates > stretch.input - 1)
            outside = outside | along_axis(beyond, stretch.axis, x.ndim)
        if op.mode == "nearest":
            x = x.take(nearest_cells(op, stretch, coordinates, widen(target).dtype), stretch.axis)
        else:
            x = _interpolate(op, x, stretch, coordinates)
    if op.mode != "nearest":
        x = round_into(x, dtype)
    return np.where(outside, convert(np.asarray(op.extrapolation), dtype), x) if outside.any() else x


def _stretches(op: ops.Resize, x: Array, target: Array) -> list[Stretch]:
    inputs = [x.shape[axis] for axis in op.axes]
    if target.size != len(inputs) or (target < 0).any():
        op.reject(f"needs {len(inputs)} sizes or scales of 0 or more, but was given {target.tolist()}.")
    if is_float(target.dtype):
        target = widen(target)
        scales = [Fraction(scale) for scale in target.tolist()]
        outputs = integers(np.floor(np.array(inputs, target.dtype) * target))
    else:
        outputs = integers(target)
        scales = [Fraction(output, size or 1) for output, size in zip(outputs, inputs, strict=True)]
        if op.aspect_ratio != "stretch":
            scale = min(scales) if op.aspect_ratio == "not_larger" else max(scales)
            scales = [scale] * len(scales)
            outputs = [math.floor(scale * size + Fraction(1, 2)) for size in inputs]
    return [Stretch(*fields) for fields in zip(op.axes, inputs, outputs, scales, strict=True)]


def _interpolate(op: ops.Resize, x: Array, stretch: Stretch, coordinates: Array) -> Array:
    taps, weights = interpolation_taps(op, stretch, coordinates)
    terms = (
        x.take(cells, stretch.axis) * along_axis(weight, stretch.axis, x.ndim)
        for cells, weight in zip(taps, weights.astype(x.dtype), strict=True)
    )
    result: Array = next(terms)
    for term in terms:
        result += term
    return result
