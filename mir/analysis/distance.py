"""How far two arrays are apart."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mir.core.types import Array, is_float

MASKED = -9e3
"""Attention masks add -1e4, -1e9 or the lowest float to scores that are far smaller than 1e3."""
_MASK_ROUNDING = 1e-6  # 8 ULP of float32
_CHUNK = 1 << 16  # Elements are widened to float64 a chunk at a time, to save memory.


@dataclass(frozen=True)
class Distance:
    absolute: float
    """The largest error; infinite where shapes, NaNs or infinities do not match."""
    relative: float
    """That, over the largest magnitude of the expected tensor."""
    rms: float
    """The RMS of the error, over that of the expected tensor. Only finite elements count."""
    cosine: float
    largest: float = 0.0
    """The largest magnitude of the expected tensor."""
    unequal: int = 0
    """How many elements differ at all."""


FAR = Distance(math.inf, math.inf, math.inf, 0.0)


def distance(actual: Array, expected: Array) -> Distance:
    if actual.shape != expected.shape:
        return FAR
    error = largest = 0.0
    sums, unequal = np.zeros(4), 0
    for ours, theirs in zip(_chunks(actual), _chunks(expected), strict=True):
        a, b = _as_float64(ours), _as_float64(theirs)
        if not (finite := np.isfinite(a) & np.isfinite(b)).all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                error = math.inf
            a, b = a[finite], b[finite]
        gaps = np.abs(a - b)
        if ours.dtype == theirs.dtype and ours.dtype.kind in "iu":
            gaps = np.maximum(gaps, ours != theirs)  # float64 cannot tell large integers apart
        unequal += int(np.count_nonzero(gaps))
        if is_float(theirs.dtype) and b.min(initial=0) < MASKED:
            # Masks that agree would set a scale on which any other error passes.
            shown = (b >= MASKED) | (gaps > -_MASK_ROUNDING * b)
            a, b, gaps = a[shown], b[shown], gaps[shown]
        error, largest = max(error, gaps.max(initial=0)), max(largest, np.abs(b).max(initial=0))
        sums += a @ b, a @ a, b @ b, gaps @ gaps
    product, (length_a, length_b, length_gap) = sums[0], np.sqrt(sums[1:])
    cosine = product / (length_a * length_b) if length_a and length_b else float(error == 0)
    rms = _ratio(length_gap, length_b) if length_b or math.isfinite(error) else math.inf
    return Distance(
        float(error), _ratio(error, largest), rms, float(np.clip(cosine, -1, 1)), float(largest), unequal
    )


def _chunks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    return (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))


def _as_float64(array: Array) -> Array:
    return (
        array.astype(np.complex128).view(np.float64) if array.dtype.kind == "c" else array.astype(np.float64)
    )


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.inf if part else 0.0
