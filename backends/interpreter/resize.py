"""Resize, one axis at a time: each new cell is a weighted sum of a few old ones."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.types import Array, is_float

from .numerics import along_axis, as_float, convert, integers, round_into, widen


class Stretch(NamedTuple):
    """One axis. The scale is exact, so that a coordinate that should lie on a tie does."""

    axis: int
    input: int
    output: int
    scale: Fraction


def resize(op: ops.Resize, x: Array, target: Array, region: Array | None = None) -> Array:
    dtype, stretches = x.dtype, _stretches(op, x, target)
    is_crop = op.coordinates == "tf_crop_and_resize"
    bounds = [(0.0, 1.0)] * len(stretches) if region is None else as_float(region).reshape(2, -1).T.tolist()
    # A scale such as 0.3 arrives rounded, which must not tip a coordinate over a tie.
    tolerance = float(np.finfo(widen(target).dtype if is_float(target.dtype) else np.float64).eps)
    outside = np.zeros((), bool)
    if op.mode != "nearest":
        x = as_float(x)
    for stretch, (start, end) in zip(stretches, bounds, strict=True):
        if stretch.output == 0:
            x = x.take(np.zeros(0, np.intp), stretch.axis)
            continue
        coordinates = _coordinates(op, stretch, start, end)
        if stretch.scale == 1 and np.array_equal(coordinates, np.arange(stretch.input)):
            continue
        if is_crop:
            beyond = (coordinates < 0) | (coordinates > stretch.input - 1)
            outside = outside | along_axis(beyond, stretch.axis, x.ndim)
        if op.mode == "nearest":
            x = x.take(_nearest(op, coordinates, tolerance).clip(0, stretch.input - 1), stretch.axis)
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


def _coordinates(op: ops.Resize, stretch: Stretch, start: float, end: float) -> Array:
    """Where each new cell lies among the old ones."""
    cells, last = np.arange(stretch.output, dtype=np.float64), stretch.input - 1

    def unscaled(positions: Array) -> Array:
        return positions * float(stretch.scale.denominator) / float(stretch.scale.numerator)

    match op.coordinates:
        case "asymmetric":
            return unscaled(cells)
        case "tf_half_pixel_for_nn":
            return unscaled(cells + 0.5)
        case "half_pixel_symmetric":
            lost = float(stretch.input - stretch.output / stretch.scale)  # by rounding the size down
            return unscaled(cells + 0.5) - 0.5 + lost / 2
        case "pytorch_half_pixel" | "align_corners" if stretch.output == 1:
            return cells
        case "align_corners":
            return cells * last / (stretch.output - 1)
        case "tf_crop_and_resize" if stretch.output == 1:
            return cells + (start + end) * last / 2
        case "tf_crop_and_resize":
            return start * last + cells * (end - start) * last / (stretch.output - 1)
    return unscaled(cells + 0.5) - 0.5


def _nearest(op: ops.Resize, coordinates: Array, tolerance: float) -> Array:
    halves = np.rint(coordinates * 2) / 2
    is_tie = np.abs(coordinates - halves) <= tolerance * (np.abs(coordinates) + 1)
    coordinates = np.where(is_tie, halves, coordinates)
    rounding, shift = {
        "floor": (np.floor, 0.0),
        "ceil": (np.ceil, 0.0),
        "round_prefer_floor": (np.ceil, -0.5),
        "round_prefer_ceil": (np.floor, 0.5),
    }[op.nearest]
    return np.asarray(rounding(coordinates + shift), np.intp)


def cubic_weight(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _interpolate(op: ops.Resize, x: Array, stretch: Stretch, coordinates: Array) -> Array:
    sharpness = min(float(stretch.scale), 1.0) if op.antialias else 1.0
    reach = math.ceil((1 if op.mode == "linear" else 2) / sharpness)
    taps = np.floor(coordinates) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.abs(taps - coordinates) * sharpness
    weights = (
        np.maximum(1 - distance, 0) if op.mode == "linear" else cubic_weight(distance, op.cubic_coefficient)
    )
    if op.exclude_outside:
        weights *= (taps >= 0) & (taps < stretch.input)
    weights /= weights.sum(axis=0)
    terms = (
        x.take(cells, stretch.axis) * along_axis(weight, stretch.axis, x.ndim)
        for cells, weight in zip(
            taps.clip(0, stretch.input - 1).astype(np.intp), weights.astype(x.dtype), strict=True
        )
    )
    result: Array = next(terms)
    for term in terms:
        result += term
    return result
