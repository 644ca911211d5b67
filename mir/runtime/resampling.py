"""Which cells Resize reads along one axis, and their weights. Every back end takes them from here."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.types import Array, DType, is_float


class Stretch(NamedTuple):
    """One axis. The scale is exact, so that a coordinate that should lie on a tie does."""

    axis: int
    input: int
    output: int
    scale: Fraction


def source_coordinates(op: ops.Resize, stretch: Stretch, start: float = 0.0, end: float = 1.0) -> Array:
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


def nearest_cells(op: ops.Resize, stretch: Stretch, coordinates: Array, target_dtype: DType) -> Array:
    """The old cell that each new one copies."""
    # A scale such as 0.3 arrives rounded, which must not tip a coordinate over a tie.
    tolerance = float(np.finfo(target_dtype if is_float(target_dtype) else np.float64).eps)
    halves = np.rint(coordinates * 2) / 2
    is_tie = np.abs(coordinates - halves) <= tolerance * (np.abs(coordinates) + 1)
    coordinates = np.where(is_tie, halves, coordinates)
    rounding, shift = {
        "floor": (np.floor, 0.0),
        "ceil": (np.ceil, 0.0),
        "round_prefer_floor": (np.ceil, -0.5),
        "round_prefer_ceil": (np.floor, 0.5),
    }[op.nearest]
    return np.asarray(rounding(coordinates + shift), np.intp).clip(0, stretch.input - 1)


def cubic_weight(distance: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def interpolation_taps(op: ops.Resize, stretch: Stretch, coordinates: Array) -> tuple[Array, Array]:
    """The old cells that each new one sums, and their weights, both as (taps, new cells)."""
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
    return taps.clip(0, stretch.input - 1).astype(np.intp), weights
