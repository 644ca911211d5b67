"""Pooling. Sums and maxima are separable, so windows are reduced one axis at a time."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array, finite_range
from mir.core.visitor import Visitor
from mir.ops.pooling import IndexBase

from .numerics import along_axis, convert, divide, extremes, slice_axis, widen, widened
from .window import Axes, channels_first, in_format_of, padded, tap_slice, taps, taps_before, window_axes

Bins = list[tuple[int, int]]
"""The start and stop of each adaptive window along one axis."""


def reduce_windows(combine: np.ufunc, x: Array, axes: Axes, fill: Any) -> Array:
    x = padded(x, axes, fill)
    for dim, axis in enumerate(axes, start=2):
        x = functools.reduce(combine, (slice_axis(x, dim, tap_slice(axis, t)) for t in range(axis.window)))
    return x


def cell_counts(axes: Axes, *, include_pad: bool = False) -> Array:
    """How many cells of each window lie in the input, or also in its declared padding."""
    counts = []
    for axis in axes:
        start, stop = (-axis.before, axis.input + axis.after) if include_pad else (0, axis.input)
        counts.append(taps_before(axis, stop) - taps_before(axis, start))
    return _outer_product(counts)


def _outer_product(vectors: Iterable[Array]) -> Array:
    return functools.reduce(np.multiply.outer, vectors)


def _summable(x: Array) -> Array:
    return x if x.dtype.kind == "f" else x.astype(np.int64)


def _adaptive_bins(op: ops.AdaptivePool, x: Array) -> list[Bins]:
    bins = []
    for size, wanted in zip(x.shape[2:], op.output_size, strict=True):
        count = wanted or size
        if size == 0:
            op.reject(f"cannot pool an empty plane of {x.shape[2:]}.")
        bins.append([(i * size // count, -(-(i + 1) * size // count)) for i in range(count)])
    return bins


def _reduce_bins(combine: np.ufunc, x: Array, bins: Sequence[Bins]) -> Array:
    for dim, windows in enumerate(bins, start=2):
        x = np.stack([combine.reduce(slice_axis(x, dim, slice(*window)), dim) for window in windows], dim)
    return x


def _bin_taps(x: Array, bins: Sequence[Bins]) -> Iterator[Array]:
    """Like `taps`. A shorter window repeats its last cell, which changes no maximum."""
    choices = []
    for windows in bins:
        starts, stops = np.array(windows).T
        choices.append([np.minimum(starts + tap, stops - 1) for tap in range(max(stops - starts))])
    for rows in itertools.product(*choices):
        yield x[(..., *np.ix_(*rows))]


def _plane_positions(x: Array) -> Array:
    return np.arange(math.prod(x.shape[2:]), dtype=np.int64).reshape(1, 1, *x.shape[2:])


def _locate(maxima: Array, values: Iterable[Array], positions: Iterable[Array]) -> Array:
    """The position of each window's first maximum, or of its last NaN as in PyTorch; -1 if it is empty."""
    found = np.full(maxima.shape, -1, np.int64)
    for value, position in zip(values, positions, strict=True):
        np.copyto(found, position, where=((value == maxima) & (found < 0)) | np.isnan(value))
    return found


def _rebase(op: ops.Pool, base: IndexBase, positions: Array, shape: tuple[int, ...]) -> Array:
    """Positions within a plane, counted as the op asks."""
    if base == "plane":
        return positions
    _, channels, *spatial = shape
    area, cell = math.prod(spatial), np.maximum(positions, 0)
    if base == "tensor_column_major":
        cell = np.asarray(np.ravel_multi_index(np.unravel_index(cell, spatial), spatial, order="F"))
    sample = along_axis(np.arange(shape[0]), 0, len(shape))
    channel = along_axis(np.arange(channels), 1, len(shape))
    offset = channel * area + cell if op.data_format == "NCHW" else cell * channels + channel
    return np.where(positions < 0, -1, sample * channels * area + offset)


class PoolingKernels(Visitor[Any]):
    @widened
    def visit_AvgPool(self, op: ops.AvgPool, x: Array) -> Array:
        x = _summable(channels_first(op, x))
        axes = window_axes(op, x, op.window_size)
        divisor = op.divisor or cell_counts(axes, include_pad=op.include_pad)
        return in_format_of(op, divide(reduce_windows(np.add, x, axes, 0), np.asarray(divisor, x.dtype)))

    def visit_MaxPool(self, op: ops.MaxPool, x: Array) -> Array | tuple[Array, Array]:
        dtype, x = x.dtype, widen(channels_first(op, x))
        axes = window_axes(op, x, op.window_size)
        fill = extremes(x.dtype)[0]
        maxima = reduce_windows(np.maximum, x, axes, fill)
        if not (counts := cell_counts(axes)).all():
            maxima = np.where(counts > 0, maxima, finite_range(dtype)[0])
        result = in_format_of(op, convert(maxima, dtype))
        if op.indices is None:
            return result
        positions = _locate(maxima, taps(x, axes, fill), taps(_plane_positions(x), axes, -1))
        return result, in_format_of(op, _rebase(op, op.indices, positions, x.shape))

    @widened
    def visit_AdaptiveAvgPool(self, op: ops.AdaptiveAvgPool, x: Array) -> Array:
        x = _summable(channels_first(op, x))
        bins = _adaptive_bins(op, x)
        counts = _outer_product(np.array([stop - start for start, stop in windows]) for windows in bins)
        return in_format_of(op, divide(_reduce_bins(np.add, x, bins), counts.astype(x.dtype)))

    @widened
    def visit_AdaptiveMaxPool(self, op: ops.AdaptiveMaxPool, x: Array) -> Array | tuple[Array, Array]:
        x = channels_first(op, x)
        bins = _adaptive_bins(op, x)
        maxima = _reduce_bins(np.maximum, x, bins)
        if op.indices is None:
            return in_format_of(op, maxima)
        positions = _locate(maxima, _bin_taps(x, bins), _bin_taps(_plane_positions(x), bins))
        return in_format_of(op, maxima), in_format_of(op, _rebase(op, op.indices, positions, x.shape))

    @widened
    def visit_GlobalAvgPool(self, op: ops.GlobalAvgPool, x: Array) -> Array:
        *_, spatial = op.split_dims(range(x.ndim))
        total = x.sum(spatial, np.float64 if x.dtype.kind == "f" else np.int64, keepdims=True)
        return divide(total, np.asarray(math.prod(x.shape[axis] for axis in spatial)))

    @widened
    def visit_GlobalMaxPool(self, op: ops.GlobalMaxPool, x: Array) -> Array:
        *_, spatial = op.split_dims(range(x.ndim))
        return np.asarray(x.max(spatial, keepdims=True, initial=extremes(x.dtype)[0]))
