"""Resampling and detection."""

from __future__ import annotations

from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError
from mir.core.value import Value
from mir.graph.builder import Builder

from .node import Lowered, Node, as_scalar, lowers, static_dim, wrap_axis

_MODES = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}


@lowers("Resize", "Upsample")
def resize(b: Builder, node: Node) -> Lowered:
    x, mode = node[0], node.attributes.choice("mode", _MODES, "nearest")
    if node.opset < 11 or node.op_type == "Upsample":
        return _old_resize(b, node, mode)
    region, scales, sizes = (node.optional(index) for index in (1, 2, 3))
    targets = [target for target in (sizes, scales) if target is not None and target.shape != (0,)]
    if len(targets) != 1:
        error = MirError if all(target.shape is not None for target in targets) else UnknownTypeError
        raise error("it needs either scales or sizes. Export the model again.")
    keywords = {
        "mode": mode,
        "coordinates": node.get("coordinate_transformation_mode", "half_pixel"),
        "nearest": node.get("nearest_mode", "round_prefer_floor"),
        "aspect_ratio": node.get("keep_aspect_ratio_policy", "stretch"),
        "cubic_coefficient": node.get("cubic_coeff_a", -0.75),
        "exclude_outside": node.flag("exclude_outside"),
        "antialias": node.flag("antialias"),
        "extrapolation": node.get("extrapolation_value", 0.0),
    }
    axes = [wrap_axis(axis, x.rank) for axis in node.get("axes") or range(x.rank)]
    if targets[0] is scales:
        keywords["aspect_ratio"] = "stretch"
    if keywords["coordinates"] == "tf_crop_and_resize" and region is not None and region.shape != (0,):
        return ops.Resize(x, _folded(b, node, targets[0]), region, axes=axes, **keywords)
    if keywords["coordinates"] == "tf_crop_and_resize":
        keywords["coordinates"] = "align_corners"  # The region is everything.
    return _resize_what_changes(b, node, x, targets[0], axes, **keywords)


def _folded(b: Builder, node: Node, target: Value) -> Value:
    known = None if target.constant is not None else node.known(target)
    return target if known is None else b.constant(known)


def _resize_what_changes(
    b: Builder, node: Node, x: Value, target: Value, axes: list[int], **keywords: Any
) -> Value:
    """Leave out the batch and the channels where they plainly keep their size."""
    known = node.known(target)
    entries = target.type.contents if known is None else known.reshape(-1).tolist()
    if (
        entries is not None
        and len(entries) == len(axes)
        and keywords.get("aspect_ratio", "stretch") == "stretch"
    ):
        is_scale = target.known_dtype.kind != "i"
        changing = [
            place for place, axis in enumerate(axes) if entries[place] != (1 if is_scale else x.dims[axis])
        ]
        changing = changing or [len(axes) - 1]
        start, stop = changing[0], changing[-1] + 1
        if known is not None:
            target = b.constant(known[start:stop])
        elif stop - start < len(axes):
            target = b.slice(target, 0, start, stop)
        axes = axes[start:stop]
    return b.add(ops.Resize(x, target, axes=axes, **keywords))


def _old_resize(b: Builder, node: Node, mode: str) -> Value:
    x = node[0]
    scales = b.constant(node.attributes["scales"], np.float32) if node.opset < 9 else node[1]

    def resized(x: Value, scales: Value, nearest: str) -> Value:
        axes = list(range(x.rank))
        return _resize_what_changes(
            b, node, x, scales, axes, mode=mode, coordinates="asymmetric", nearest=nearest
        )

    if mode == "nearest" and node.op_type == "Resize":
        # The spec is silent on rounding. ONNX Runtime rounds up along the axes that shrink.
        known = node.known(scales)
        if known is None or (known < 1).any():
            x = resized(x, b.binary(ops.Min, scales, 1), "ceil")
            scales = b.binary(ops.Max, scales, 1)
    return resized(x, scales, "floor")


@lowers("GridSample")
def grid_sample(b: Builder, node: Node) -> Lowered:
    return ops.GridSample(
        node[0],
        node[1],
        mode=node.attributes.choice("mode", _MODES, "linear"),
        padding=node.get("padding_mode", "zeros"),
        align_corners=node.flag("align_corners"),
    )


@lowers("AffineGrid")
def affine_grid(b: Builder, node: Node) -> Lowered:
    """The spec's body squeezes every dim of 1, so it has no fixed rank, and fails on a batch of one."""
    theta, rank = node[0], static_dim(node[1], 0) - 2
    dtype, inset = theta.known_dtype, int(node.flag("align_corners"))
    wide = np.float64 if dtype == np.float64 else np.float32
    theta = b.unsqueeze(b.cast(theta, wide), range(1, rank + 1))
    *columns, grid = (b.gather(theta, column, rank + 2) for column in range(rank + 1))
    for column, axis in zip(columns, range(rank, 0, -1)):
        size = b.gather(node[1], axis + 1, 0)
        doubled = b.cast(b.arange(1 - inset, b.times(size, 2), 2), wide)
        positions = b.minus(b.divide(doubled, b.cast(b.binary(ops.Max, b.minus(size, inset), 1), wide)), 1)
        grid = b.plus(grid, b.times(column, b.along_axis(positions, axis, rank + 2)))
    return b.cast(grid, dtype)


@lowers("RoiAlign")
def roi_align(b: Builder, node: Node) -> Lowered:
    offsets = {"half_pixel": True, "output_half_pixel": False}
    default = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    return ops.RoiAlign(
        node[0],
        node[1],
        node[2],
        output_size=(node.get("output_height", 1), node.get("output_width", 1)),
        mode=node.get("mode", "avg"),
        sampling_ratio=node.get("sampling_ratio", 0),
        spatial_scale=node.get("spatial_scale", 1.0),
        half_pixel=node.attributes.choice("coordinate_transformation_mode", offsets, default),
    )


@lowers("NonMaxSuppression")
def non_max_suppression(b: Builder, node: Node) -> Lowered:
    count, overlap, score = (node.optional(index) for index in (2, 3, 4))
    return ops.NonMaxSuppression(
        node[0],
        node[1],
        b.scalar(0) if count is None else as_scalar(b, count),
        b.constant(0, np.float32) if overlap is None else as_scalar(b, overlap),
        *([] if score is None else [as_scalar(b, score)]),
        centered=node.flag("center_point_box"),
    )
