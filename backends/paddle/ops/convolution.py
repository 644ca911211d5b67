"""Convolution, its transpose, and the patches that it sees."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END
from mir.importing.attributes import UnsupportedError
from mir.importing.patches import Geometry, deformable_conv, fold, tap_positions
from mir.symbolic.condition import at_least

from .builder import IntArray, PaddleBuilder
from .node import PaddleNode, lowers
from .window import spatial_axes, window_of, with_explicit_padding

_MAX_UNFOLD_TAPS = 4096


def _convolution_of(node: PaddleNode, rank: int) -> dict[str, Any]:
    window, dilations = window_of(node, rank), node.get("dilations", ())
    is_same = "padding" in window  # which makes Paddle drop the dilation
    return window | {"dilations": () if is_same else dilations, "groups": node.get("groups", 1)}


@lowers("conv2d", "depthwise_conv2d", "conv3d")
def conv(b: PaddleBuilder, node: PaddleNode, x: Value, weight: Value) -> Value:
    op_class = ops.Conv3D if node.op_type == "conv3d" else ops.Conv2D
    return b.add(op_class(x, weight, **_convolution_of(node, op_class.spatial_rank)))


@lowers("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
def conv_transpose(
    b: PaddleBuilder, node: PaddleNode, x: Value, weight: Value, size: IntArray | None = None
) -> Value:
    op_class = ops.DeConv3D if node.op_type == "conv3d_transpose" else ops.DeConv2D
    window, extra = _convolution_of(node, op_class.spatial_rank), node.get("output_padding", ())
    if "padding" in window:  # the padding of a convolution over x, so the result is not x times the stride
        window = with_explicit_padding(window, x, weight.dims[2:])
    wanted = b.items(node.get("output_size", ()) if size is None else size)
    if not wanted:
        return b.add(op_class(x, weight, output_padding=extra, **window))
    axes = spatial_axes(x, window["data_format"])
    least = op_class(x, weight, **window).geometry([x.dims[axis] for axis in axes], weight.dims[2:])
    extra = [
        length - axis.output for length, axis in zip(wanted, least, strict=True) if isinstance(length, int)
    ]
    if len(extra) == len(wanted) and all(isinstance(cells, int) for cells in extra):
        return b.add(op_class(x, weight, output_padding=extra, **window))
    largest = b.add(
        op_class(x, weight, output_padding=[stride - 1 for stride in window["strides"]], **window)
    )
    return b.add(
        ops.Slice(largest, b.ints([0] * len(axes)), b.ints(wanted), b.ints([1] * len(axes)), axes=axes)
    )


@lowers("deformable_conv")
def deformable(
    b: PaddleBuilder, node: PaddleNode, x: Value, offsets: Value, weight: Value, mask: Value | None = None
) -> Value:
    node.attributes.ignore("im2col_step")
    geometry = Geometry(
        node.attributes["strides"], node.attributes["dilations"], node.attributes["paddings"] * 2
    )
    groups = {"groups": node.attributes["groups"], "offset_groups": node.attributes["deformable_groups"]}
    precision = np.promote_types(x.known_dtype, np.float32)  # ONNX Runtime cannot sample in float64
    return deformable_conv(b, x, weight, offsets, mask, geometry=geometry, precision=precision, **groups)


@lowers("unfold")
def unfold(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    """(N, C * taps, windows), from one strided slice for each tap."""
    kernel, dilations, (top, left, bottom, right) = (
        node.attributes["kernel_sizes"],
        node.attributes["dilations"],
        node.attributes["paddings"],
    )
    if not 0 < math.prod(kernel) <= _MAX_UNFOLD_TAPS or min(kernel) < 1:
        raise UnsupportedError(f"its kernel must have from 1 to {_MAX_UNFOLD_TAPS} cells")
    padded, strides = b.pad(x, [0, 0, top, left], [0, 0, bottom, right]), b.ints(node.attributes["strides"])
    taps = []
    for tap in itertools.product(*map(range, kernel)):
        starts = [index * dilation for index, dilation in zip(tap, dilations)]
        stops = [
            (index + 1 - size) * dilation or END for index, size, dilation in zip(tap, kernel, dilations)
        ]
        taps.append(b.add(ops.Slice(padded, b.ints(starts), b.ints(stops), strides, axes=(2, 3))))
    return b.add(ops.Flatten(b.add(ops.Flatten(b.stack(taps, 2), first=3)), first=1, last=2))


@lowers("fold")
def fold_(b: PaddleBuilder, node: PaddleNode, columns: Value) -> Value:
    top, left, bottom, right = pads = node.attributes["paddings"]
    if (top, left) != (bottom, right):
        raise UnsupportedError("uneven padding is not supported")
    geometry = Geometry(node.attributes["strides"], node.attributes["dilations"], pads)
    return fold(b, columns, node.attributes["output_sizes"], node.attributes["kernel_sizes"], geometry)


@lowers("frame")
def frame(b: PaddleBuilder, node: PaddleNode, x: Value) -> Value:
    """Overlapping windows: (..., length, frames) of the last axis, or (frames, length, ...) of the first."""
    axis, length = node.attributes.choice("axis", {0: 0, -1: -1}, -1), node.attributes["frame_length"]
    b.graph.constraint_set.add(at_least(x.dims[axis], length), node.label)
    (positions,) = tap_positions(
        b, Geometry([node.attributes["hop_length"]], [1], [0, 0]), [length], [b.size(x, axis)]
    )
    return b.gather(x, positions if axis else b.transpose(positions, (1, 0)), axis)
