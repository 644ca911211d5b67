"""Which cells TFLite's bilinear resizing of integers reads along one axis, and their weights."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import Array

FRACTION_BITS = 10
"""Of a weight, for signed integers."""


def is_plain_bilinear(op: ops.Resize) -> bool:
    """Whether TFLite has this kind of resizing."""
    is_plain = op.mode == "linear" and not op.antialias and op.aspect_ratio == "stretch"
    is_known = op.coordinates in ("asymmetric", "half_pixel", "align_corners")
    return is_plain and is_known and len(op.axes) == 2 and op.target.known_dtype.kind == "i"


def bilinear_taps(coordinates: str, in_floats: bool, old: int, new: int) -> list[tuple[Array, Array]]:
    """Each new cell's lower and upper neighbour, with its weight. uint8 is resized in floats."""
    span, steps = (old - 1, new - 1) if coordinates == "align_corners" and new > 1 else (old, max(new, 1))
    places: Array
    if in_floats:
        one, offset = 1, 0.5 if coordinates == "half_pixel" else 0
        places = (np.arange(new, dtype=np.float32) + offset) * (np.float32(span) / np.float32(steps)) - offset
        low, high = np.maximum(np.floor(places), 0), np.ceil(places)
    else:
        one = 1 << FRACTION_BITS
        step = (one * span + steps // 2) // steps
        places = np.arange(new) * step + (step // 2 - one // 2 if coordinates == "half_pixel" else 0)
        low, high = places // one, -(-places // one)
    weight = places - low * one
    return [
        (cells.astype(np.intp).clip(0, old - 1), share)
        for cells, share in ((low, one - weight), (high, weight))
    ]
