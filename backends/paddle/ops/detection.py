"""From a detector's last layer to its boxes."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END
from mir.importing.boxes import halves

from .builder import PaddleBuilder
from .node import PaddleNode, in_float32, lowers


def _extent(b: PaddleBuilder, image: Value, model: Value) -> Value:
    """(width, height)."""
    return b.cast(b.ints([b.size(image, 3), b.size(image, 2)]), model.known_dtype)


def _cells(b: PaddleBuilder, image: Value) -> Value:
    """The (x, y) of each pixel, as (height, width, 2)."""
    rows, columns = (b.cast(b.arange(0, b.size(image, axis)), image.known_dtype) for axis in (2, 3))
    plane = b.sizes(image)[2:]
    return b.stack([b.broadcast(columns, plane), b.broadcast(b.unsqueeze(rows, [1]), plane)], -1)


def _corners(b: PaddleBuilder, centres: Value, sizes: Value) -> tuple[Value, Value]:
    half = b.times(sizes, 0.5)
    return b.minus(centres, half), b.plus(centres, half)


@lowers("yolo_box")
@in_float32
def yolo_box(b: PaddleBuilder, node: PaddleNode, x: Value, image_sizes: Value) -> tuple[Value, Value]:
    anchors = np.reshape(node.attributes["anchors"], (-1, 1, 1, 2))
    count, classes, stretch = len(anchors), node.attributes["class_num"], node.get("scale_x_y", 1.0)
    is_iou_aware, iou_share = node.get("iou_aware", False), node.get("iou_aware_factor", 0.5)

    # Everything is (batch, anchor, height, width, ...).
    entries = b.slice(x, 1, count) if is_iou_aware else x
    entries = b.move_axis(b.reshape(entries, [b.size(x, 0), count, 5 + classes, *b.sizes(x)[2:]]), 2, -1)
    shifts, growths, *odds = b.add_all(ops.Split(entries, b.ints([2, 2, 1, classes]), axis=-1))
    shifts, confidence, shares = (b.add(ops.Sigmoid(each)) for each in (shifts, *odds))
    if is_iou_aware:
        overlap = b.add(ops.Sigmoid(b.unsqueeze(b.slice(x, 1, 0, count), [-1])))
        confidence = b.times(
            b.binary(ops.Pow, confidence, 1 - iou_share), b.binary(ops.Pow, overlap, iou_share)
        )

    image = b.unsqueeze(b.cast(b.slice(image_sizes, 1, -1, -END, -1), x.known_dtype), [1, 2, 3])
    cell = b.divide(image, _extent(b, x, x))
    centres = b.plus(_cells(b, x), b.minus(b.times(shifts, stretch), (stretch - 1) / 2))
    sizes = b.times(
        b.add(ops.Exp(growths)), b.constant(anchors / node.attributes["downsample_ratio"], x.known_dtype)
    )
    low, high = _corners(b, b.times(centres, cell), b.times(sizes, cell))
    if node.get("clip_bbox", True):
        low, high = b.binary(ops.Max, low, 0), b.binary(ops.Min, high, b.minus(image, 1))

    is_dropped = b.binary(ops.Less, confidence, node.attributes["conf_thresh"])
    boxes, scores = (
        b.add(ops.Flatten(b.select(is_dropped, 0, each), first=1, last=3))
        for each in (b.concat([low, high], -1), b.times(shares, confidence))
    )
    return boxes, scores


def _prior_sizes(node: PaddleNode) -> list[tuple[float, float]]:
    ratios, is_flipped = [1.0], node.get("flip", True)
    for ratio in node.get("aspect_ratios", ()):
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if is_flipped else [ratio]
    largest, is_square_first = node.get("max_sizes", ()), node.get("min_max_aspect_ratios_order", False)
    sizes = []
    for index, side in enumerate(node.attributes["min_sizes"]):
        boxes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if largest:
            between = math.sqrt(side * largest[index])
            boxes.insert(1 if is_square_first else len(boxes), (between, between))
        sizes += boxes
    return sizes


@lowers("prior_box")
@in_float32
def prior_box(b: PaddleBuilder, node: PaddleNode, x: Value, image: Value) -> tuple[Value, Value]:
    steps, extent = [node.get("step_w", 0), node.get("step_h", 0)], _extent(b, image, x)
    cell = b.constant(steps, x.known_dtype) if all(steps) else b.divide(extent, _extent(b, x, x))
    centres = b.unsqueeze(b.times(b.plus(_cells(b, x), node.get("offset", 0.5)), cell), [2])
    corners = _corners(b, centres, b.constant(_prior_sizes(node), x.known_dtype))
    boxes = b.concat([b.divide(corner, extent) for corner in corners], -1)
    if node.get("clip", True):
        boxes = b.add(ops.Clip(boxes, min=0, max=1))
    return boxes, b.broadcast(b.constant(node.attributes["variances"], x.known_dtype), b.shape(boxes))


@lowers("box_coder")
def box_coder(
    b: PaddleBuilder, node: PaddleNode, priors: Value, variances: Value | None, codes: Value
) -> Value:
    node.attributes.choice("code_type", {"decode_center_size": None})  # only training encodes
    stored, pixel = node.get("variance") or (1, 1, 1, 1), 0 if node.get("box_normalized", True) else 1
    across = [1] if node.get("axis", 0) else []
    scales = b.constant(stored, codes.known_dtype) if variances is None else b.unsqueeze(variances, across)
    shifts, growths = halves(b, b.times(codes, scales))
    low, high = halves(b, b.unsqueeze(priors, across))
    sizes = b.plus(b.minus(high, low), pixel)
    centres = b.plus(low, b.times(b.plus(shifts, 0.5), sizes))
    low, high = _corners(b, centres, b.times(b.add(ops.Exp(growths)), sizes))
    return b.concat([low, b.minus(high, pixel)], -1)
