"""How far two tensors are apart, seen through layout and quantization."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mir.core.quantization import Quantization
from mir.core.types import Array, DType, is_float

_MOST_TIES = 0.25  # as many averages of four integers lie halfway
_MASKED, _MASK_ROUNDING = -9e3, 1e-6  # Masks write -1e4, -1e9 or the least float.
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Distance:
    absolute: float
    """The largest error; infinite where shapes, NaNs or infinities do not match."""
    relative: float
    """That, over the largest magnitude of the expected tensor."""
    rms: float
    """The length of the error, over that of the expected tensor. Only finite elements count."""
    cosine: float
    largest: float = 0.0
    """The largest magnitude of the expected tensor."""
    unequal: int = 0
    """How many elements differ at all."""

    def is_from_ties(self, size: int, step: float) -> bool:
        """Whether two roundings to integers differ only as numbers that lie halfway would make them."""
        return 0 < self.absolute < 1.5 * step and self.unequal <= max(_MOST_TIES * size, 1)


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
        if is_float(theirs.dtype) and b.min(initial=0) < _MASKED:
            # Masks that agree would set a scale on which any other error passes.
            shown = (b >= _MASKED) | (gaps > -_MASK_ROUNDING * b)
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


def as_array(content: Any) -> Array:
    """A sequence counts as its elements in a row, and an empty optional as none."""
    if isinstance(content, list):
        return np.concatenate([as_array(item).reshape(-1) for item in content] or [np.zeros(0)])
    return np.zeros(0) if content is None else np.asarray(content)


def _parameters(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    shape = [-1 if axis == quantization.axis else 1 for axis in range(rank)]
    scale, zero_point = np.array([quantization.scale, quantization.zero_point], np.float32)
    return scale.reshape(shape), zero_point.reshape(shape)


def real_numbers(array: Array, quantization: Quantization | None) -> Array:
    if quantization is None:
        return array
    scale, zero_point = _parameters(quantization, array.ndim)
    return np.asarray((array.astype(np.float32) - zero_point) * scale)


def stored_as(reals: Array, dtype: DType, quantization: Quantization | None) -> Array:
    """The inverse of `real_numbers`."""
    if quantization is not None:
        scale, zero_point = _parameters(quantization, reals.ndim)
        reals = np.clip(np.rint(reals / scale) + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(reals).astype(dtype)


def is_whole(dtype: DType) -> bool:
    return not is_float(dtype) and dtype.kind != "c"


def layouts(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The ways to see an array in another shape: a plain reshape, then moving one axis, as to NHWC."""
    if array.size != math.prod(shape):
        return
    yield array.reshape(shape)
    source, target = array.squeeze(), tuple(size for size in shape if size != 1)
    for old, new in itertools.permutations(range(source.ndim), 2):
        if new != old - 1 and (moved := np.moveaxis(source, old, new)).shape == target:
            yield moved.reshape(shape)


def in_layout(array: Array, shape: tuple[int, ...], index: int) -> Array:
    return next(itertools.islice(layouts(array, shape), index, None))
