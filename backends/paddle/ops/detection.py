"""From a detector's last layer to its boxes."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END
from mir.importing.attributes import UnsupportedError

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


def _halves(b: PaddleBuilder, boxes: Value) -> tuple[Value, ...]:
    return b.add_all(ops.Split(boxes, b.ints([2, 2]), axis=-1))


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
    shifts, growths = _halves(b, b.times(codes, scales))
    low, high = _halves(b, b.unsqueeze(priors, across))
    sizes = b.plus(b.minus(high, low), pixel)
    centres = b.plus(low, b.times(b.plus(shifts, 0.5), sizes))
    low, high = _corners(b, centres, b.times(b.add(ops.Exp(growths)), sizes))
    return b.concat([low, b.minus(high, pixel)], -1)


@lowers("nms")
def nms(b: PaddleBuilder, node: PaddleNode, boxes: Value) -> Value:
    """The indices of the boxes kept. An earlier box counts as a better one."""
    scores = b.full([1, 1, b.size(boxes, 0)], 1, boxes.known_dtype)
    threshold = b.constant(node.get("threshold", 1.0), np.float32)
    return b.gather(
        b.add(ops.NonMaxSuppression(b.unsqueeze(boxes, [0]), scores, b.scalar(END), threshold)), 2, 1
    )


@lowers("multiclass_nms3")
def multiclass_nms(
    b: PaddleBuilder, node: PaddleNode, boxes: Value, scores: Value, counts: Value | None = None
) -> tuple[Value, Value, Value]:
    """Rows of (class, score, box) by image, class and falling score; their boxes' indices; their counts."""
    node.attributes.expect("nms_eta", 1)
    if scores.rank != 3 or boxes.dims[-1] != 4:
        raise UnsupportedError("it needs boxes of four numbers, which all classes share")
    batch, _, length = b.sizes(scores)
    most = node.attributes["keep_top_k"] if node.attributes["keep_top_k"] >= 0 else END
    kept = b.add(
        ops.NonMaxSuppression(
            _for_suppression(b, boxes, node.get("normalized", True)),
            _candidates(b, node, scores),
            b.scalar(most),
            b.constant(node.get("nms_threshold", 0.3), np.float32),
            b.constant(node.attributes["score_threshold"], np.float32),
        )
    )
    kept = _best_of_each_image(b, kept, scores, most)
    images, labels, places = (b.gather(kept, column, 1) for column in range(3))
    columns = [b.cast(labels, scores.known_dtype), b.add(ops.GatherND(scores, kept))]
    rows = b.concat([b.stack(columns, 1), b.add(ops.GatherND(boxes, b.stack([images, places], 1)))], 1)
    indices = b.unsqueeze(b.plus(b.times(images, length), places), [1])
    totals = b.add(ops.ReduceSum(_membership(b, images, batch), axes=(1,)))
    return rows, b.cast(indices, np.int32), b.cast(totals, np.int32)


def _for_suppression(b: PaddleBuilder, boxes: Value, is_normalized: bool) -> Value:
    """Boxes that NonMaxSuppression measures as Paddle does: one with swapped corners overlaps nothing."""
    low, high = _halves(b, boxes)
    far = high if is_normalized else b.plus(high, 1)  # the far corner is a pixel of the box
    return b.concat([low, b.select(b.binary(ops.Less, high, low), low, far)], -1)


def _candidates(b: PaddleBuilder, node: PaddleNode, scores: Value) -> Value:
    """The scores, with minus infinity for the background, and for all but the best few of each class."""
    if (count := node.attributes["nms_top_k"]) >= 0:
        best, places = b.add_all(
            ops.TopK(scores, b.binary(ops.Min, b.scalar(b.size(scores, 2)), count), axis=2)
        )
        nothing = b.full(b.shape(scores), -math.inf, scores.known_dtype)
        scores = b.add(ops.ScatterElements(nothing, places, best, axis=2))
    if (background := node.get("background_label", 0)) >= 0:
        labels = b.unsqueeze(b.arange(0, b.size(scores, 1)), [1])
        scores = b.select(b.binary(ops.Equal, labels, background), -math.inf, scores)
    return scores


def _membership(b: PaddleBuilder, images: Value, batch: int | Value) -> Value:
    """(batch, rows): 1 where a row belongs to an image."""
    return b.cast(b.add(ops.Equal(b.unsqueeze(b.arange(0, batch), [1]), images)), np.int64)


def _best_of_each_image(b: PaddleBuilder, kept: Value, scores: Value, most: int) -> Value:
    """The rows of `kept` that are among their image's `most` best, in the order that they have."""
    _, order = b.add_all(ops.TopK(b.add(ops.GatherND(scores, kept)), b.scalar(b.size(kept, 0)), axis=0))
    members = _membership(b, b.gather(b.gather(kept, 0, 1), order, 0), b.size(scores, 0))
    ranks = b.add(ops.ReduceSum(b.times(members, b.add(ops.Cumulative(members, axis=1))), axes=(0,)))
    ranks = b.add(ops.ScatterElements(ranks, order, ranks))
    return b.gather(kept, b.squeeze(b.add(ops.NonZero(b.binary(ops.LessEqual, ranks, most))), [0]), 0)
