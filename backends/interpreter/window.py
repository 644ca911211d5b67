"""Sliding windows as strided views. All of these take (batch, channels, *spatial) arrays of any dtype."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mir.base.errors import MirError
from mir.base.limits import MAX_FILL_BYTES, MAX_PADDING_RATIO, MAX_WINDOW_EXCESS
from mir.core.types import Array
from mir.ops.pooling import Pool
from mir.ops.window import Spatial, Window, WindowAxis

from .numerics import slice_last

Axes = Sequence[WindowAxis[int]]


def channels_first(op: Spatial, x: Array) -> Array:
    return x if op.data_format == "NCHW" else np.moveaxis(x, -1, 1)


def in_format_of(op: Spatial, x: Array) -> Array:
    """The inverse of `channels_first`."""
    return x if op.data_format == "NCHW" else np.moveaxis(x, 1, -1)


def window_axes(op: Window, x: Array, window: Sequence[int]) -> Axes:
    axes = op.static_geometry(x.shape[2:], window)
    if any(axis.output < 0 for axis in axes):
        op.reject(f"cannot fit a window of {tuple(window)} into {x.shape[2:]}. Use a larger input.")
    if isinstance(op, Pool) and any(axis.window > axis.input + MAX_WINDOW_EXCESS for axis in axes):
        op.reject(
            f"has a window of {tuple(window)} on an input of {x.shape[2:]}. "
            f"The limit is {MAX_WINDOW_EXCESS:,} more than the input."
        )
    return axes


def output_sizes(axes: Axes) -> tuple[int, ...]:
    return tuple(axis.output for axis in axes)


def taps_before(axis: WindowAxis[int], position: int) -> Array:
    """For each window, how many of its taps lie before a position in the input."""
    starts = np.arange(axis.output) * axis.stride - axis.before
    return np.clip(-((starts - position) // axis.dilation), 0, axis.window)


def tap_slice(axis: WindowAxis[int], tap: int) -> slice:
    """One tap of every window, in the padded input."""
    start = tap * axis.dilation
    return slice(start, start + axis.output * axis.stride, axis.stride)


def padded(x: Array, axes: Axes, fill: Any = 0) -> Array:
    """x with as much `fill` around it as the windows reach."""
    sizes = [max(axis.reach, axis.before + axis.input) for axis in axes]
    if tuple(sizes) == x.shape[2:]:
        return x
    if math.prod((*x.shape[:2], *sizes)) * x.itemsize > MAX_FILL_BYTES + MAX_PADDING_RATIO * x.nbytes:
        raise MirError(
            f"it pads {x.shape[2:]} to {tuple(sizes)}, past the limit. Check its padding and dilations."
        )
    result = np.full_like(x, fill, shape=(*x.shape[:2], *sizes))
    slice_last(result, (slice(axis.before, axis.before + axis.input) for axis in axes))[...] = x
    return result


def taps(x: Array, axes: Axes, fill: Any = 0) -> Iterator[Array]:
    """For each cell of the window in row-major order, what it sees: (batch, channels, *output)."""
    x = padded(x, axes, fill)
    for slices in itertools.product(*([tap_slice(axis, tap) for tap in range(axis.window)] for axis in axes)):
        yield slice_last(x, slices)


def patches(x: Array, axes: Axes, fill: Any = 0) -> Array:
    """Every window, as a read-only view of (batch, channels, *window, *output)."""
    x = padded(x, axes, fill)
    steps = list(zip(x.strides[2:], axes, strict=True))
    return as_strided(
        x,
        (*x.shape[:2], *(axis.window for axis in axes), *output_sizes(axes)),
        (*x.strides[:2], *(step * a.dilation for step, a in steps), *(step * a.stride for step, a in steps)),
        writeable=False,
    )
