"""Resampling."""

from __future__ import annotations

import math

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.importing.pooling import max_roi_pool
from mir.symbolic.condition import at_least

from ..file.codes import RESIZE_MODES, SAMPLING_MODES, SAMPLING_PADDINGS
from .expressions import blob_size, evaluate
from .node import NcnnNode, by_code, lowers


def _scaled(b: Builder, size: Integer, scale: float) -> Integer:
    if not 0 < scale < 2**31:
        raise MirError(f"it cannot scale by {scale}.")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    if scale.is_integer():
        return b.times(size, int(scale))
    return b.cast(b.times(b.cast(size, np.float32), scale), np.int64)


def _applied_scales(b: Builder, node: NcnnNode, mode: str, scales: list[float]) -> list[float]:
    """Where a scale leaves a size as it is, linear mode copies that axis, and nearest a whole such blob."""
    if mode == "cubic":
        return scales
    stays = []
    for size, scale in zip(node.x.dims[2:], scales, strict=True):
        if not isinstance(size, int) and 1 < scale < 2:
            node.require(b, at_least(size, math.ceil(1 / (scale - 1))))
        stays.append(_scaled(b, size, scale) == size if isinstance(size, int) else scale == 1)
    if mode == "nearest" and not all(stays):
        return scales
    return [1 if is_copied else scale for is_copied, scale in zip(stays, scales, strict=True)]


@lowers("Interp", rank=3)
def interp(b: Builder, node: NcnnNode) -> Value:
    """A matrix has only its rows resized, and a vector becomes an image of that many channels."""
    x, mode = node.blob(0, 1, 2, 3), node.choice(0, by_code(RESIZE_MODES))
    scales = [node.real(1, 1), node.real(2, 1)]
    sizes: list[Integer] = [node.integer(3), node.integer(4)]
    takes_reference, aligns_corners = node.integer(5), node.integer(6)
    plane = [1, 1] if x.rank == 2 else [blob_size(b, x, letter) for letter in "hw"]
    uses_scales = not all(sizes)
    if expression := node.text(9):
        width, height, *_ = *evaluate(b, node, expression), plane[0]
        sizes, uses_scales = [height, width], False
    elif takes_reference:
        sizes, uses_scales = [blob_size(b, node[1], letter) for letter in "hw"], False
    elif uses_scales:
        sizes = [_scaled(b, size, scale) for size, scale in zip(plane, scales, strict=True)]
    if x.rank == 2:
        return b.broadcast(b.unsqueeze(x, [2, 3]), sizes)
    count = x.rank - 2
    axes, target = range(2, x.rank), b.ints(sizes[-count:])
    if uses_scales and (mode == "nearest" or not aligns_corners):
        target = b.constant(_applied_scales(b, node, mode, scales[-count:]), np.float32)
    coordinates = "asymmetric" if mode == "nearest" else "align_corners" if aligns_corners else "half_pixel"
    return b.add(ops.Resize(x, target, axes=axes, mode=mode, coordinates=coordinates, nearest="floor"))


@lowers("GridSample", rank=3)
def grid_sample(b: Builder, node: NcnnNode) -> ops.GridSample:
    x, aligns_corners = node.blob(0, 3, 4), bool(node.integer(2))
    mode, padding = node.choice(0, by_code(SAMPLING_MODES), 1), node.choice(1, by_code(SAMPLING_PADDINGS), 1)
    grid = node.blob(1, x.rank - 1)
    grid = b.move_axis(grid, 1, -1) if node.integer(3) else grid
    if mode == "nearest":
        if padding == "reflection":  # It comes before the rounding.
            grid, padding = b.minus(1, b.add(ops.Abs(b.minus(b.add(ops.Abs(b.plus(grid, 1))), 2)))), "border"
        grid = _at_nearest_cells(b, grid, b.cast(b.ints(b.sizes(x)[:1:-1]), np.float32), aligns_corners)
    return ops.GridSample(x, grid, mode=mode, padding=padding, align_corners=aligns_corners)


def _at_nearest_cells(b: Builder, grid: Value, sizes: Value, aligns_corners: bool) -> Value:
    """Moves each point to the centre of its cell. ncnn rounds a tie up, and the op to even."""
    span, margin = (b.minus(sizes, 1), 0) if aligns_corners else (sizes, 0.5)
    cells = b.add(ops.Floor(b.plus(b.times(b.plus(grid, 1), b.times(span, 0.5)), 0.5 - margin)))
    return b.minus(b.divide(b.times(b.plus(cells, margin), 2), b.binary(ops.Max, span, 1)), 1)


def _box(b: Builder, node: NcnnNode) -> Value:
    """The first four numbers of the second bottom, as (1, 4)."""
    if node.x.dims[0] != 1:
        raise UnsupportedError("a batch is not supported")
    return b.slice(b.add(ops.Flatten(node[1], first=1)), 1, 0, 4)


@lowers("ROIPooling", rank=(3, 1))
def roi_pooling(b: Builder, node: NcnnNode) -> Value:
    bins, box = (node.integer(1), node.integer(0)), b.pad(_box(b, node), [0, 1], [0, 0])
    return max_roi_pool(b, node.blob(0, 3), box, bins, node.real(2, 1))


@lowers("ROIAlign", rank=(3, 1))
def roi_align(b: Builder, node: NcnnNode) -> ops.RoiAlign:
    if node.integer(5) != 1:
        raise UnsupportedError("only version 1, which is Detectron2's, is supported")
    return ops.RoiAlign(
        node.blob(0, 3),
        _box(b, node),
        b.ints([0]),
        output_size=(node.integer(1), node.integer(0)),
        spatial_scale=node.real(2, 1),
        sampling_ratio=max(node.integer(3), 0),
        half_pixel=bool(node.integer(4)),
    )
