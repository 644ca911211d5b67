"""Resampling."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from mir import ops
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.graph.builder import Integer
from mir.importing.attributes import UnsupportedError
from mir.importing.pooling import max_roi_pool
from mir.importing.vectors import search_sorted
from mir.symbolic.condition import any_of, at_least, equal

from .builder import IntArray, PaddleBuilder
from .node import PaddleNode, in_float32, lowers
from .window import spatial_axes

_MODES: dict[str, Literal["nearest", "linear", "cubic"]] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
# Whole scales whose float32 reciprocal is not too small, so that no product falls short of a whole number.
_EXACT_SCALES = [scale for scale in range(1, 33) if float(np.float32(1 / scale)) * scale >= 1]


@lowers(*(f"{method}_interp" for method in _MODES), "interp_antialias")
def interpolate(
    b: PaddleBuilder,
    node: PaddleNode,
    x: Value,
    size: Value | None,
    sizes: list[Value] | None,
    scale: Value | None,
) -> Value:
    mode, axes = node.attributes.choice("interp_method", _MODES), spatial_axes(x, node.data_format())
    is_aligned, is_asymmetric = node.get("align_corners", True), node.get("align_mode", 1) == 1
    stored_sizes = [node.get(name, -1) for name in ("out_d", "out_h", "out_w")][-len(axes) :]
    precision = np.dtype(np.float64 if node.version >= (3, 3) else np.float32)
    stored_scales = np.ravel(node.get("scale", ())).astype(precision)
    if scale is None and stored_scales.size and stored_scales.min() > 0:
        scale = b.constant(stored_scales)
    recomputes = node.get("recompute_scale", False) or is_aligned
    if given := sizes or size:
        if scale is not None and not sizes and not recomputes:
            raise UnsupportedError("it has both a size and a scale")
        target = b.vector(given)
    elif scale is None:
        target = b.ints(stored_sizes)
    else:
        target = _scaled_target(b, x, axes, scale, precision, recomputes)
    if node.op_type == "interp_antialias":
        if is_aligned:
            raise UnsupportedError("antialiasing with align_corners is not supported")
        filtering: dict[str, Any] = {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
        return b.add(ops.Resize(x, target, axes=axes, mode=mode, **filtering))
    # A lone pixel is sampled at the start of its axis. Paddle 3.3 does that only in two dimensions.
    is_centred = mode == "cubic" or (node.version >= (3, 3) and len(axes) != 2)
    coordinates: Any = "half_pixel" if is_centred else "pytorch_half_pixel"
    if is_aligned:
        coordinates = "align_corners"
    elif mode == "nearest" or (mode == "linear" and is_asymmetric):
        coordinates = "asymmetric"
    nearest: Any = "round_prefer_ceil" if is_aligned else "floor"
    result = b.add(ops.Resize(x, target, axes=axes, mode=mode, coordinates=coordinates, nearest=nearest))
    for axis in axes if mode == "cubic" and not is_aligned else ():
        if result.dims[axis] == 1 != x.dims[axis]:
            raise UnsupportedError("a bicubic resize to a size of 1 is not supported")
        is_supported = any_of(at_least(result.dims[axis], 2), equal(x.dims[axis], 1))
        b.graph.constraint_set.add(is_supported, f"bicubic resize of '{x.name}'")
    if mode != "nearest" or _has_exact_ratios(x, result, axes, target, is_aligned):
        return result
    for index, axis in enumerate(axes):
        factor = b.gather(target, index, 0) if is_float(target.known_dtype) else None
        x = b.gather(x, _nearest_indices(b, b.size(x, axis), b.size(result, axis), factor, is_aligned), axis)
    return x


def _scaled_target(
    b: PaddleBuilder, x: Value, axes: range, scale: Value, precision: DType, recomputes: bool
) -> Value:
    """The scales themselves, or the sizes that they give where coordinates follow from those."""
    known = scale.constant
    if known is None:
        scale = b.broadcast(b.cast(scale, precision), [len(axes)])
    else:
        is_short = not (known * 256 % 1).any()  # then float32, which every runtime has, gives the same sizes
        known = known.astype(np.float32 if is_short else precision)
        scale = b.constant(np.broadcast_to(known.reshape(-1), len(axes)).copy())
        can_keep_size = known.min() >= 1 and known.max() < 2
        if not (known % 1).any() or not (recomputes or can_keep_size):
            return scale
    sizes = b.ints([b.size(x, axis) for axis in axes])
    scaled = b.cast(b.times(b.cast(sizes, scale.known_dtype), scale), np.int64)
    if recomputes:
        return scaled
    # Where no size changes, Paddle copies its input.
    is_copy = b.add(ops.ReduceMin(b.add(ops.Equal(sizes, scaled)), axes=(0,)))
    decided = b.known_ints(is_copy)
    if decided is None:
        return b.select(is_copy, 1, scale)
    return sizes if decided[0] else scale


def _has_exact_ratios(x: Value, result: Value, axes: range, target: Value, is_aligned: bool) -> bool:
    """Paddle finds the nearest pixel in float32, and so can pick the one before Resize's."""
    scales = target.constant if is_float(target.known_dtype) else None
    if is_aligned or (is_float(target.known_dtype) and scales is None):
        return False
    for index, axis in enumerate(axes):
        old, new = x.dims[axis], result.dims[axis]
        if scales is not None:
            is_exact = math.frexp(scales[index])[0] == 0.5 or scales[index] in _EXACT_SCALES
        else:
            is_exact = any(new == old * each for each in _EXACT_SCALES) or old == new * 2
        if not is_exact:
            return False
    return True


def _nearest_indices(
    b: PaddleBuilder, old: Integer, new: Integer, scale: Value | None, is_aligned: bool
) -> Value:
    length, count = (b.cast(b.scalar(size), np.float32) for size in (old, new))
    if is_aligned:
        ratio = b.divide(b.minus(length, 1), b.binary(ops.Max, b.minus(count, 1), 1))
    else:
        ratio = b.divide(length, count) if scale is None else b.cast(b.divide(1, scale), np.float32)
    positions = b.times(b.cast(b.arange(0, new), np.float32), ratio)
    indices = b.cast(b.plus(positions, 0.5) if is_aligned else positions, np.int64)
    return b.binary(ops.Min, indices, b.minus(b.scalar(old), 1))


@lowers("grid_sample")
def grid_sample(b: PaddleBuilder, node: PaddleNode, x: Value, grid: Value) -> Value:
    mode, padding = node.attributes.choice("mode", _MODES, "bilinear"), node.get("padding_mode", "zeros")
    return b.add(
        ops.GridSample(x, grid, mode=mode, padding=padding, align_corners=node.get("align_corners", True))
    )


@lowers("affine_grid")
@in_float32
def affine_grid(b: PaddleBuilder, node: PaddleNode, theta: Value, shape: IntArray) -> Value:
    batch, _, *plane = b.items(shape)
    dtype, is_aligned = theta.known_dtype, node.get("align_corners", True)
    coordinates = [b.full(plane, 1, dtype)]
    for axis, size in enumerate(plane):
        count, places = b.typed(size, dtype), b.cast(b.arange(0, size), dtype)
        gaps = b.minus(count, 1)
        line = b.divide(b.minus(b.times(places, 2), gaps), gaps if is_aligned else count)
        coordinates.insert(0, b.broadcast(b.along_axis(line, axis, len(plane)), plane))
    points = b.add(ops.Flatten(b.stack(coordinates, -1), last=-2))
    return b.reshape(b.add(ops.MatMul(points, b.move_axis(theta, 1, 2))), [batch, *plane, len(plane)])


def _image_of_each_box(b: PaddleBuilder, boxes: Value, counts: Value | None) -> Value:
    if counts is None:
        raise UnsupportedError("it takes the number of boxes in each image from sequence offsets")
    ends = b.add(ops.Cumulative(b.cast(counts, np.int64), axis=0))
    return search_sorted(b, ends, b.arange(0, b.size(boxes, 0)), is_right=True, dtype=np.int64)


@lowers("roi_pool")
def roi_pool(
    b: PaddleBuilder, node: PaddleNode, x: Value, boxes: Value, counts: Value | None = None
) -> Value:
    images = b.cast(b.unsqueeze(_image_of_each_box(b, boxes, counts), [1]), boxes.known_dtype)
    bins = node.attributes["pooled_height"], node.attributes["pooled_width"]
    return max_roi_pool(b, x, b.concat([images, boxes], 1), bins, node.get("spatial_scale", 1.0))


@lowers("roi_align")
def roi_align(
    b: PaddleBuilder, node: PaddleNode, x: Value, boxes: Value, counts: Value | None = None
) -> Value:
    return b.add(
        ops.RoiAlign(
            x,
            boxes,
            _image_of_each_box(b, boxes, counts),
            output_size=(node.attributes["pooled_height"], node.attributes["pooled_width"]),
            sampling_ratio=max(node.get("sampling_ratio", -1), 0),
            spatial_scale=node.get("spatial_scale", 1.0),
            half_pixel=node.get("aligned", False),
        )
    )
