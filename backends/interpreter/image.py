"""Sampling and detection."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor
from mir.runtime.resampling import cubic_weight

from .numerics import as_float, convert, in_floats, widen
from .resize import resize

Tap = tuple[Array, Array]
"""Cells along one axis, and their weights."""


def _fold_inside(op: ops.GridSample, coordinates: Array, size: int) -> Array:
    if op.padding == "zeros":
        return coordinates
    if op.padding == "reflection":
        edge, span = (0, size - 1) if op.align_corners else (-0.5, size)
        coordinates = edge + span - np.abs(np.abs(coordinates - edge) % (2 * span or 1) - span)
    return coordinates.clip(0, size - 1)


def _grid_taps(op: ops.GridSample, points: Array, size: int) -> list[Tap]:
    coordinates = (points + 1) / 2 * (size - 1) if op.align_corners else ((points + 1) * size - 1) / 2
    if op.mode != "cubic":
        coordinates = _fold_inside(op, coordinates, size)
    low = np.floor(coordinates)
    if op.mode == "nearest":
        taps = [(np.rint(coordinates), np.ones_like(coordinates))]
    elif op.mode == "linear":
        taps = [(low, low + 1 - coordinates), (low + 1, coordinates - low)]
    else:
        taps = [
            (_fold_inside(op, low + step, size), cubic_weight(np.abs(low + step - coordinates), -0.75))
            for step in (-1, 0, 1, 2)
        ]
    # Cell `size` is the zero that the kernel appends to each axis.
    return [(np.where((at >= 0) & (at < size), at, size).astype(np.intp), weight) for at, weight in taps]


def _roi_taps(op: ops.RoiAlign, start: Any, stop: Any, bins: int, size: int) -> list[Tap]:
    """The two neighbours of each sample along one side of a box, as (bins, samples)."""
    length = stop - start if op.half_pixel else max(stop - start, 1)
    samples = op.sampling_ratio or max(math.ceil(length / bins), 0)
    points = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * (length / bins)
    is_near = (points >= -1) & (points <= size)
    points = points.clip(0, size - 1)
    low = points.astype(np.intp)
    return [(low, (low + 1 - points) * is_near), (np.minimum(low + 1, size - 1), (points - low) * is_near)]


def _pool_box(op: ops.RoiAlign, image: Array, box: Array) -> Array:
    left, top, right, bottom = box * op.spatial_scale - (0.5 if op.half_pixel else 0)
    corners = [
        image[:, rows[:, :, None, None], columns] * np.multiply.outer(row_weights, column_weights)
        for rows, row_weights in _roi_taps(op, top, bottom, op.output_size[0], image.shape[1])
        for columns, column_weights in _roi_taps(op, left, right, op.output_size[1], image.shape[2])
    ]
    if not corners[0].size:
        return np.zeros((len(image), *op.output_size))
    # ONNX takes the maximum over the weighted corners, not over the interpolated samples.
    return np.asarray(np.max(corners, (0, 3, 5)) if op.mode == "max" else np.sum(corners, 0).mean((2, 4)))


def _suppress(low: Array, high: Array, candidates: Array, limit: int, threshold: Array) -> list[int]:
    """Keeps the best candidate, drops those that overlap it, and repeats."""
    areas = (high - low).prod(axis=1)
    kept: list[int] = []
    while candidates.size and len(kept) < limit:
        best, rest = candidates[0], candidates[1:]
        kept.append(best)
        overlap = (np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])).clip(0).prod(axis=1)
        candidates = rest[~(overlap / (areas[best] + areas[rest] - overlap) > threshold)]
    return kept


class ImageKernels(Visitor[Any]):
    def visit_Resize(self, op: ops.Resize, x: Array, target: Array, region: Array | None = None) -> Array:
        return resize(op, x, target, region)

    def visit_GridSample(self, op: ops.GridSample, x: Array, grid: Array) -> Array:
        spatial, grid = x.shape[2:], as_float(grid)
        pixels = np.pad(np.moveaxis(as_float(x), 1, -1), [(0, 0), *[(0, 1)] * len(spatial), (0, 0)])
        sample = np.arange(len(x)).reshape(-1, *[1] * (grid.ndim - 2))
        result = np.zeros((*grid.shape[:-1], x.shape[1]), pixels.dtype)
        axes = [_grid_taps(op, grid[..., -1 - axis], size) for axis, size in enumerate(spatial)]
        for corner in itertools.product(*axes):
            cells, weights = zip(*corner, strict=True)
            result += pixels[(sample, *cells)] * np.prod(weights, axis=0)[..., None]
        return convert(np.moveaxis(result, -1, 1), x.dtype)

    @in_floats
    def visit_RoiAlign(self, op: ops.RoiAlign, x: Array, boxes: Array, batch_indices: Array) -> Array:
        result = np.empty((len(boxes), x.shape[1], *op.output_size), x.dtype)
        for index, (box, sample) in enumerate(zip(boxes, batch_indices, strict=True)):
            result[index] = _pool_box(op, x[int(sample)], box)
        return result

    def visit_NonMaxSuppression(
        self,
        op: ops.NonMaxSuppression,
        boxes: Array,
        scores: Array,
        max_per_class: Array,
        iou_threshold: Array,
        score_threshold: Array | None = None,
    ) -> Array:
        first, second = np.split(widen(boxes), 2, axis=-1)
        if op.centered:
            first, second = first - second / 2, first + second / 2
        low, high, scores = np.minimum(first, second), np.maximum(first, second), widen(scores)
        rows = []
        for sample, label in np.ndindex(scores.shape[:2]):
            order = np.argsort(-scores[sample, label], stable=True)
            if score_threshold is not None:
                order = order[scores[sample, label, order] > score_threshold.item()]
            kept = _suppress(low[sample], high[sample], order, max_per_class.item(), iou_threshold.item())
            rows += [(sample, label, box) for box in kept]
        return np.array(rows, np.int64).reshape(-1, 3)
