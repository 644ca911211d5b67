"""The patches that a window sees, spelled out for the ops that mir has no kernel for."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import all_static


class Geometry(NamedTuple):
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[int]
    """Before each axis, then after each."""


def tap_positions(
    b: Builder, geometry: Geometry, window: Sequence[Integer], sizes: Sequence[Integer]
) -> list[Value]:
    """For each axis, where taps lie in the padded image. They broadcast to (*window, *window positions)."""
    rank, (strides, dilations, pads) = len(sizes), geometry
    positions = []
    for axis in range(rank):
        taps = b.times(b.arange(0, window[axis]), dilations[axis])
        reach = b.times(b.minus(b.scalar(window[axis]), 1), dilations[axis])
        padded = b.plus(b.scalar(sizes[axis]), pads[axis] + pads[axis + rank])
        starts = b.arange(0, b.minus(padded, reach), strides[axis])
        positions.append(
            b.plus(b.along_axis(taps, axis, 2 * rank), b.along_axis(starts, rank + axis, 2 * rank))
        )
    return positions


def fold(
    b: Builder, columns: Value, sizes: Sequence[Integer], window: Sequence[Integer], geometry: Geometry
) -> Value:
    """(..., C, *sizes) from patches of (..., C * taps, positions). Where patches overlap they are summed."""
    rank, pads = len(sizes), geometry.pads
    padded = [b.calculate(ops.Add, size, pads[axis] + pads[axis + rank]) for axis, size in enumerate(sizes)]
    cells = b.scalar(0)
    for positions, size in zip(tap_positions(b, geometry, window, sizes), padded, strict=True):
        cells = b.plus(b.times(cells, size), positions)
    area, taps = (
        functools.reduce(functools.partial(b.calculate, ops.Mul), each) for each in (padded, window)
    )
    *batch, rows, count = b.sizes(columns)
    planes = [*batch, b.calculate(ops.FloorDiv, rows, taps)]
    updates = b.reshape(columns, [*planes, b.calculate(ops.Mul, taps, count)])
    indices = b.broadcast(b.reshape(cells, [-1]), b.shape(updates))
    zeros = b.full([*planes, area], 0, columns.known_dtype)
    sums = b.add(ops.ScatterElements(zeros, indices, updates, axis=-1, combine="add"))
    image = b.reshape(sums, [*planes, *padded])
    before, after = ([0] * len(planes) + [-pad for pad in side] for side in (pads[:rank], pads[rank:]))
    return b.pad(image, before, after) if any(pads) else image


def deformable_conv(
    b: Builder,
    x: Value,
    weight: Value,
    offsets: Value,
    mask: Value | None,
    *,
    geometry: Geometry,
    groups: int,
    offset_groups: int,
    precision: DTypeLike = np.float64,
) -> Value:
    """Samples every shifted tap with GridSample in `precision`, then multiplies by the weights."""
    if (fixed := all_static(weight.dims)) is None:
        raise UnsupportedError("the size of its weight is not fixed")
    outputs, group_inputs, *window = fixed
    rank, (batch, _, *sizes) = x.rank - 2, b.sizes(x)
    taps, positions = math.prod(window), b.sizes(offsets)[2:]
    planes = b.times(b.scalar(batch), offset_groups)

    places = [b.broadcast(each, [*window, *positions]) for each in tap_positions(b, geometry, window, sizes)]
    regular = b.minus(b.reshape(b.stack(places, 2 * rank), [taps, -1, rank]), b.ints(geometry.pads[:rank]))
    shifts = b.transpose(b.reshape(offsets, [planes, taps, rank, -1]), (0, 1, 3, 2))
    pixels = b.plus(b.cast(regular, precision), b.cast(shifts, precision))
    grid = b.minus(b.divide(b.plus(b.times(pixels, 2), 1), b.cast(b.ints(sizes), precision)), 1)
    leading = [taps, *[1] * (rank - 2)] if rank > 1 else []  # a grid has as many axes as its image
    grid = b.reshape(b.reverse(grid, 3), [planes, *leading, -1, rank])

    images = b.reshape(x, [planes, group_inputs * groups // offset_groups, *sizes])
    samples = b.cast(b.add(ops.GridSample(b.cast(images, precision), grid)), x.known_dtype)
    samples = b.reshape(samples, [planes, b.size(images, 1), taps, -1])
    if mask is not None:
        samples = b.times(samples, b.reshape(mask, [planes, 1, taps, -1]))
    columns = b.reshape(samples, [batch, groups, group_inputs * taps, -1])
    products = b.add(ops.MatMul(b.reshape(weight, [groups, outputs // groups, -1]), columns))
    return b.reshape(products, [batch, outputs, *positions])
