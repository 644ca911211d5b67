"""The last layers of SSD and YOLO. A detection is (class, score, left, top, right, bottom), best first."""

from __future__ import annotations

import math

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import END, Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.importing.boxes import halves, moved_anchors

from ..file.param import UNSET
from .expressions import blob_size
from .node import NcnnNode, lowers

_MOST_PRIORS_PER_CELL = 1024


def _plane(b: Builder, x: Value) -> Value:
    """(width, height) in floats."""
    return b.cast(b.ints([blob_size(b, x, letter) for letter in "wh"]), np.float32)


def _cells(b: Builder, x: Value) -> Value:
    """The (column, row) of each cell of an image, as (rows, columns, 1, 2)."""
    rows, columns = b.sizes(x)[2:]
    places = b.along_axis(b.arange(0, columns), 1, 3), b.along_axis(b.arange(0, rows), 0, 3)
    return b.cast(b.stack([b.broadcast(each, [rows, columns, 1]) for each in places], 3), np.float32)


def _or_else(b: Builder, given: list[float], computed: Value) -> Value:
    """The given numbers, with the computed one in place of each that is unset."""
    return b.select(b.constant([each == UNSET for each in given]), computed, b.constant(given, np.float32))


def _prior_sizes(node: NcnnNode) -> list[tuple[float, float]]:
    smalls, larges, ratios, flips = node.reals(0), node.reals(1), node.reals(2), node.integer(7, 1)
    if len(smalls) * (len(ratios) + 1) > _MOST_PRIORS_PER_CELL:
        raise MirError(
            f"it has over {_MOST_PRIORS_PER_CELL} sizes and ratios for a cell, which is the limit."
        )
    sizes = []
    for index, small in enumerate(smalls):
        sizes += [(side, side) for side in ([small, math.sqrt(small * larges[index])] if larges else [small])]
        for ratio in ratios:
            size = small * math.sqrt(ratio), small / math.sqrt(ratio)
            sizes += [size, size[::-1]] if flips else [size]
    return sizes


@lowers("PriorBox", rank=3)
def prior_box(b: Builder, node: NcnnNode) -> Value:
    """(2, 4 * boxes): the boxes around each cell of the first bottom, then their variances."""
    x, given = node.blob(0, 3), [float(node.integer(id)) for id in (9, 10)]
    if UNSET in given and not node.has(1):
        raise UnsupportedError("MXNet's form is not supported")
    image = _or_else(b, given, _plane(b, node.optional(1) or x))
    step = b.divide(image, _plane(b, x))
    step = _or_else(
        b, [node.real(id, UNSET) for id in (11, 12)], b.add(ops.Ceil(step)) if node.integer(14) else step
    )
    offset = b.times(b.minus(step, 1) if node.integer(15) else step, node.real(13))
    centers = b.plus(b.times(_cells(b, x), step), offset)
    reach = b.constant(np.divide(_prior_sizes(node), 2), np.float32)
    boxes = b.concat([b.divide(move(centers, reach), image) for move in (b.minus, b.plus)], 3)
    boxes = b.add(ops.Clip(boxes, min=0, max=1)) if node.integer(8) else boxes
    variances = [node.real(id, default) for id, default in enumerate((0.1, 0.1, 0.2, 0.2), 3)]
    spread = b.broadcast(b.constant(variances, np.float32), b.sizes(boxes))
    return b.reshape(b.stack([boxes, spread], 0), [1, 2, -1])


def _best(b: Builder, scores: Value, limit: Integer) -> tuple[Value, ...]:
    """The highest scores along the last axis, in order, and their places."""
    return b.add_all(ops.TopK(scores, b.binary(ops.Min, b.ints([b.size(scores, -1)]), limit), axis=-1))


def _detections(b: Builder, rows: Value, overlap: float, lowest: float, limit: int = END) -> Value:
    """Suppresses overlaps within each group of (groups, candidates, 6). Returns the best as (1, count, 6)."""
    scores, boxes = b.unsqueeze(b.gather(rows, 1, 2), [1]), b.slice(rows, 2, 2)
    limits = b.ints([b.size(rows, 1)]), b.like(overlap, scores), b.like(lowest, scores)
    kept = b.gather(b.add(ops.NonMaxSuppression(boxes, scores, *limits)), b.ints([0, 2]), 1)
    rows = b.add(ops.GatherND(rows, kept))
    return b.unsqueeze(b.gather(rows, _best(b, b.gather(rows, 1, 1), limit)[1], 0), [0])


def _one_image(b: Builder, x: Value) -> Value:
    return b.squeeze(x, [0])


@lowers("DetectionOutput")
def detection_output(b: Builder, node: NcnnNode) -> Value:
    """Class 0 is the background."""
    if (classes := node.integer(0)) == UNSET:
        raise UnsupportedError("MXNet's form is not supported")
    node.attributes.ignore("5", "6", "7", "8")  # the variances of that form
    priors = b.reshape(_one_image(b, node[2]), [2, -1, 4])
    count, (low, high) = b.size(priors, 1), halves(b, b.gather(priors, 0, 0))
    offsets = b.times(b.reshape(node[0], [count, 4]), b.gather(priors, 1, 0))
    boxes = moved_anchors(b, offsets, b.times(b.plus(low, high), 0.5), b.minus(high, low))
    scores = b.slice(b.transpose(b.reshape(node[1], [count, classes]), (1, 0)), 0, 1)
    scores, places = _best(b, scores, node.integer(2, 300))
    labels = b.broadcast(b.unsqueeze(b.cast(b.arange(1, classes), np.float32), [1]), b.sizes(scores))
    rows = b.concat([b.stack([labels, scores], 2), b.gather(boxes, places, 0)], 2)
    return _detections(b, rows, node.real(1, 0.05), node.real(4, 0.5), node.integer(3, 100))


@lowers("YoloDetectionOutput", "Yolov3DetectionOutput")
def yolo_output(b: Builder, node: NcnnNode) -> Value:
    """Each anchor has the channels x, y, width, height, objectness, and one for each class."""
    classes, count, anchors = node.integer(0, 20), node.integer(1, 5), np.reshape(node.reals(4), (-1, 2))
    is_v3, candidates = node.op_type == "Yolov3DetectionOutput", []
    for index in range(len(node.inputs)):
        x = node.blob(index, 3)
        grid = b.transpose(b.reshape(_one_image(b, x), [count, 5 + classes, *b.sizes(x)[2:]]), (2, 3, 0, 1))
        shift, growth, objectness, logits = b.add_all(ops.Split(grid, b.ints([2, 2, 1, classes]), axis=3))
        plane = extent = _plane(b, x)
        chosen = anchors[:count]
        if is_v3:
            chosen = anchors[np.array(node.reals(5)[index * count : (index + 1) * count], np.intp)]
            extent = b.add(ops.Floor(b.times(plane, node.reals(6)[index])))
            best = b.add(ops.ReduceMax(logits, axes=(3,), keep_dims=True))
            # This is how ncnn brackets the product of the two sigmoids.
            odds = [b.add(ops.Exp(b.add(ops.Neg(each)))) for each in (objectness, best)]
            scores = b.divide(1, b.plus(b.times(odds[0], b.plus(odds[1], 1)), 1))
        else:
            best = b.add(ops.ReduceMax(b.add(ops.Softmax(logits)), axes=(3,), keep_dims=True))
            scores = b.times(b.add(ops.Sigmoid(objectness)), best)
        labels = b.plus(b.cast(b.add(ops.ArgMax(logits, axis=3, keep_dims=True)), np.float32), 1)
        centers = b.divide(b.plus(_cells(b, x), b.add(ops.Sigmoid(shift))), plane)
        reach = b.divide(b.times(b.add(ops.Exp(growth)), b.constant(chosen / 2, np.float32)), extent)
        rows = b.concat([labels, scores, b.minus(centers, reach), b.plus(centers, reach)], 3)
        candidates.append(b.reshape(rows, [1, -1, 6]))
    lowest = float(np.nextafter(np.float32(node.real(2, 0.01)), -np.inf))  # A score that equals it passes.
    return _detections(b, b.concat(candidates, 1), node.real(3, 0.45), lowest)
