"""How far two tensors are apart, seen through layout and quantization."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mir.core.types import Array, DType, Quantization, is_float

TOLERANCE = 1e-4
"""Of the largest magnitude in the tensor."""
NARROW_FLOAT_TOLERANCE = 2e-2
QUANTIZATION_TOLERANCE = 0.25
"""Of the root mean square, where the two sides round differently at every op."""
_DRIFT_GROWTH, _MOST_DRIFT = 10, 2e-3  # how rounding errors may grow, from op to op and in all
_NOISE = 1e-6  # what engines' fast exp and sigmoid leave, however small the result
_ROUNDING = 1e-5  # what adding in another order leaves
_MOST_TIES = 0.25  # as many averages of four integers lie halfway
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Distance:
    absolute: float
    """The largest error; infinite where shapes, NaNs or infinities do not match."""
    relative: float
    """That, over the largest magnitude of the expected tensor."""
    rms: float
    """The length of the error, over that of the expected tensor."""
    cosine: float
    largest: float = 0.0
    """The largest magnitude of the expected tensor."""
    unequal: int = 0
    """How many elements differ at all."""

    def is_from_ties(self, size: int) -> bool:
        """Whether two roundings to integers differ only as numbers that lie halfway would make them."""
        return self.absolute <= 1 and self.unequal <= max(_MOST_TIES * size, 1)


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
        error, largest = max(error, gaps.max(initial=0)), max(largest, np.abs(b).max(initial=0))
        sums += a @ b, a @ a, b @ b, gaps @ gaps
        unequal += int(np.count_nonzero(gaps))
    product, (length_a, length_b, length_gap) = sums[0], np.sqrt(sums[1:])
    cosine = product / (length_a * length_b) if length_a and length_b else float(error == 0)
    rms = _ratio(length_gap, length_b) if math.isfinite(error) else math.inf
    return Distance(
        float(error), _ratio(error, largest), rms, float(np.clip(cosine, -1, 1)), largest, unequal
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


@dataclass(frozen=True)
class Drift:
    """The harmless error that an op's operands have already."""

    relative: float = 0.0
    noise: float = _NOISE
    """The absolute error that passes. It shrinks with the operands, or tiny tensors would always agree."""

    @staticmethod
    def worst(drifts: Iterable[Drift]) -> Drift:
        each = list(drifts) or [Drift()]
        return Drift(max(drift.relative for drift in each), max(drift.noise for drift in each))

    def after(self, gap: Distance, *, is_harmless: bool) -> Drift:
        """What the readers of a tensor inherit from it."""
        noise = _NOISE * min(gap.largest or 1, 1)
        if not is_harmless:
            return Drift(self.relative, noise)
        return Drift(gap.relative, max(noise, min(_DRIFT_GROWTH * gap.absolute, _NOISE)))


@dataclass(frozen=True)
class Judge:
    """Decides what counts as agreeing."""

    tolerance: float | None = None
    rounds_differently: bool = False
    """Whether one side is quantized in a way that the other is not."""
    has_narrow_floats: bool = False

    def agrees(self, gap: Distance, drift: Drift, *, is_exact: bool) -> bool:
        """`is_exact` is for integers that mean the same on both sides."""
        if self.rounds_differently:
            return gap.rms <= (QUANTIZATION_TOLERANCE if self.tolerance is None else self.tolerance)
        if self.tolerance is not None:
            return gap.relative <= self.tolerance
        if is_exact:
            return gap.absolute == 0
        allowed = NARROW_FLOAT_TOLERANCE if self.has_narrow_floats else TOLERANCE
        grown = min(_DRIFT_GROWTH * drift.relative, _MOST_DRIFT)
        return gap.absolute <= drift.noise or gap.relative <= max(allowed, grown)

    def is_echo(self, gap: Distance, drift: Drift) -> bool:
        """Whether an error that passes is still more than float32 rounding, and so may be a damped fault."""
        is_strict = self == Judge()
        return is_strict and gap.relative > max(_ROUNDING, _DRIFT_GROWTH * drift.relative)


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
