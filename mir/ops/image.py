"""Resampling and detection."""

from __future__ import annotations

from typing import Literal

from mir.core.attributes import Axis
from mir.core.operands import Operand, OptionalOperand
from mir.core.operation import Operation


class Resize(Operation):
    """Resamples `axes`. The modes mean what they do in ONNX.

    An integer `target` holds the new sizes. A float one holds scales: each size is then
    floor(input * scale) in the target's precision, and coordinates use the scale as given.
    `region` holds the starts, then the ends, for `tf_crop_and_resize`.
    """

    averages = True
    takes_any_axis_order = True

    x = Operand()
    target = Operand("size")
    region = OptionalOperand("index")

    axes: tuple[Axis, ...]
    mode: Literal["nearest", "linear", "cubic"] = "nearest"
    coordinates: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel"
    nearest: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor"
    aspect_ratio: Literal["stretch", "not_larger", "not_smaller"] = "stretch"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    extrapolation: float = 0.0


class GridSample(Operation):
    """Samples (N, C, *spatial) at a grid of (N, *output, rank) points in [-1, 1], last axis first."""

    x = Operand()
    grid = Operand("index")

    mode: Literal["nearest", "linear", "cubic"] = "linear"
    padding: Literal["zeros", "border", "reflection"] = "zeros"
    align_corners: bool = False


class RoiAlign(Operation):
    """Pools each box (x1, y1, x2, y2) of an NCHW image to a fixed size, as in ONNX."""

    x = Operand()
    boxes = Operand("index")
    batch_indices = Operand("index")

    output_size: tuple[int, ...]
    mode: Literal["avg", "max"] = "avg"
    sampling_ratio: int = 0
    """Samples along each side of a bin; 0 takes one a pixel."""
    spatial_scale: float = 1.0
    half_pixel: bool = True


class NonMaxSuppression(Operation):
    """Of boxes (batch, count, 4) with scores (batch, classes, count), the int64 (batch, class, box) kept."""

    is_discontinuous = True

    boxes = Operand()
    scores = Operand()
    max_per_class = Operand("size")
    iou_threshold = Operand()
    score_threshold = OptionalOperand()

    centered: bool = False
    """Whether a box is (x, y, width, height) about its centre, not two corners."""
