"""SSD's layers. A box is (left, top, right, bottom), in fractions of the image."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mir import MirError, Value, ops
from mir.graph.builder import END, Builder, Integer
from mir.importing.attributes import Attributes, UnsupportedError
from mir.importing.boxes import halves, moved_anchors

from .node import CaffeNode, lowers

_MOST_PRIORS_PER_CELL = 1024


@lowers("PriorBox")
def prior_box(b: Builder, node: CaffeNode) -> Value:
    """(1, 2, 4 * boxes): the boxes around each cell of the first bottom, then their variances."""
    parameters, (rows, columns) = node.attributes, b.sizes(node.image(0))[2:]
    node.ignore_inputs(1)  # where `img_size` takes its place
    image = _given_pair(parameters, b, "img_size", "img") or _pair(b, b.sizes(node.image(1))[2:])
    step = _given_pair(parameters, b, "step", "step") or b.divide(image, _pair(b, [rows, columns]))
    places = b.along_axis(b.arange(0, columns), 1, 3), b.along_axis(b.arange(0, rows), 0, 3)
    cells = b.cast(b.stack([b.broadcast(each, [rows, columns, 1]) for each in places], 3), np.float32)
    centers = b.times(b.plus(cells, parameters.get("offset", 0.5)), step)
    reach = b.constant(np.divide(_prior_sizes(parameters), 2), np.float32)
    boxes = b.concat([b.divide(move(centers, reach), image) for move in (b.minus, b.plus)], 3)
    if len(variances := parameters.get("variance", (0.1,))) not in (1, 4):
        raise MirError("it needs one variance, or four.")
    spread = b.broadcast(b.constant(variances, np.float32), b.sizes(boxes))
    return b.reshape(b.stack([_clipped(parameters, b, boxes), spread], 0), [1, 2, -1])


def _pair(b: Builder, plane: Sequence[Integer]) -> Value:
    """(width, height), from a height and a width."""
    return b.cast(b.ints(plane[::-1]), np.float32)


def _given_pair(parameters: Attributes, b: Builder, name: str, stem: str) -> Value | None:
    if f"{stem}_w" in parameters or f"{stem}_h" in parameters:
        pair = [parameters[f"{stem}_w"], parameters[f"{stem}_h"]]
    elif name in parameters:
        pair = [parameters[name]] * 2
    else:
        return None
    if min(pair) <= 0:
        raise MirError(f"its {name} must be positive.")
    return b.constant(pair, np.float32)


def _prior_sizes(parameters: Attributes) -> list[tuple[float, float]]:
    """The width and height of each box of a cell. SSD cuts min_size and max_size to whole pixels."""
    smalls, larges = parameters["min_size"], parameters.get("max_size", ())
    given, flips = parameters.get("aspect_ratio", ()), parameters.get("flip", True)
    if not all(0 < number < math.inf for number in (*smalls, *larges, *given)):
        raise MirError("its sizes and aspect ratios must be positive.")
    if larges and len(larges) != len(smalls):
        raise UnsupportedError("it needs a max_size for each min_size, or none")
    if len(smalls) * (len(given) + 1) > _MOST_PRIORS_PER_CELL:
        raise MirError(
            f"it has over {_MOST_PRIORS_PER_CELL} sizes and ratios for a cell, which is the limit."
        )
    ratios: list[float] = []
    for ratio in given:
        if all(abs(ratio - earlier) >= 1e-6 for earlier in (1, *ratios)):
            ratios += [ratio, 1 / ratio] if flips else [ratio]
    sizes = []
    for index, small in enumerate(map(int, smalls)):
        sides = [small, math.sqrt(small * int(larges[index]))] if larges else [small]
        sizes += [(side, side) for side in sides]
        sizes += [(small * math.sqrt(ratio), small / math.sqrt(ratio)) for ratio in ratios]
    return sizes


def _clipped(parameters: Attributes, b: Builder, boxes: Value) -> Value:
    return b.add(ops.Clip(boxes, min=0, max=1)) if parameters.get("clip", False) else boxes


@lowers("DetectionOutput")
def detection_output(b: Builder, node: CaffeNode) -> Value:
    """(1, 1, detections, 7): image, class, score and box, in the order of image, class and falling score."""
    parameters, batch = node.attributes, b.size(node.x, 0)
    if len(node.inputs) > 3:
        raise UnsupportedError("only the form with offsets, scores and priors as its bottoms is supported")
    classes, suppression = parameters["num_classes"], Attributes(parameters.get("nms_param", {}))
    suppression.expect("eta", 1)
    priors = b.reshape(b.gather(node[2], 0, 0), [2, -1, 4])
    count = b.size(priors, 1)

    # From here on the axes are image, class and candidate.
    scores = b.transpose(b.reshape(node[1], [batch, count, classes]), (0, 2, 1))
    offsets = b.reshape(node.x, [batch, count, 1 if parameters.get("share_location", True) else classes, 4])
    boxes = _clipped(parameters, b, _decoded(parameters, b, b.transpose(offsets, (0, 2, 1, 3)), priors))
    scores, places = _best(b, scores, suppression.get("top_k", -1))
    boxes = b.add(ops.Gather(b.broadcast(boxes, [batch, classes, count, 4]), places, axis=2, batch_dims=2))
    images, labels = (b.along_axis(_numbers(b, size), axis, 3) for axis, size in enumerate((batch, classes)))

    is_background = b.binary(ops.Equal, labels, parameters.get("background_label_id", 0))
    overlap, lowest = suppression.get("nms_threshold", 0.3), parameters.get("confidence_threshold", -math.inf)
    kept = _survivors(b, boxes, b.select(is_background, -math.inf, scores), overlap, lowest)
    if (limit := parameters.get("keep_top_k", -1)) >= 0:
        kept = _only_the_best(b, kept, scores, limit)
    columns = b.stack([b.broadcast(each, b.sizes(scores)) for each in (images, labels, scores)], 3)
    rows, kept = b.reshape(b.concat([columns, boxes], 3), [-1, 7]), b.reshape(kept, [-1])

    # Where nothing at all is found, each image gets a row of -1.
    blanks = b.pad(b.squeeze(images, [2]), [0, 0], [0, 6], -1)
    needs_blanks = b.broadcast(b.minus(1, b.add(ops.ReduceMax(kept, axes=(0,)))), [batch])
    chosen = b.add(ops.NonZero(b.concat([kept, needs_blanks], 0)))
    return b.unsqueeze(b.gather(b.concat([rows, blanks], 0), chosen, 0), [0])


def _numbers(b: Builder, count: Integer) -> Value:
    return b.cast(b.arange(0, count), np.float32)


def _decoded(parameters: Attributes, b: Builder, offsets: Value, priors: Value) -> Value:
    code, boxes = parameters.get("code_type", "CORNER"), b.gather(priors, 0, 0)
    if not parameters.get("variance_encoded_in_target", False):
        offsets = b.times(offsets, b.gather(priors, 1, 0))
    if code == "CORNER":
        return b.plus(boxes, offsets)
    low, high = halves(b, boxes)
    size = b.minus(high, low)
    if code == "CORNER_SIZE":
        return b.plus(boxes, b.times(offsets, b.concat([size, size], -1)))
    return moved_anchors(b, offsets, b.times(b.plus(low, high), 0.5), size)


def _best(b: Builder, scores: Value, limit: int) -> tuple[Value, ...]:
    """The highest scores along the last axis, in order, and their places. A negative limit is none."""
    count = b.binary(ops.Min, b.ints([b.size(scores, -1)]), END if limit < 0 else limit)
    return b.add_all(ops.TopK(scores, count, axis=-1))


def _survivors(b: Builder, boxes: Value, scores: Value, overlap: float, lowest: float) -> Value:
    """1 for each score that outlives the suppression within its image and class, else 0."""
    low, high = halves(b, b.add(ops.Flatten(boxes, first=0, last=1)))
    boxes = b.concat([low, b.binary(ops.Max, low, high)], -1)  # A box that is inside out overlaps nothing.
    groups = b.unsqueeze(b.add(ops.Flatten(scores, first=0, last=1)), [1])
    limits = b.ints([b.size(scores, -1)]), b.like(overlap, scores), b.like(lowest, scores)
    kept = b.add(ops.NonMaxSuppression(boxes, groups, *limits))
    zeros, ones = b.full(b.sizes(groups), 0, np.float32), b.full([b.size(kept, 0)], 1, np.float32)
    return b.reshape(b.add(ops.ScatterND(zeros, kept, ones)), b.sizes(scores))


def _only_the_best(b: Builder, kept: Value, scores: Value, limit: int) -> Value:
    """`kept` with at most `limit` ones left for each image, whose classes become one axis."""
    kept, scores = (b.add(ops.Flatten(each, first=1)) for each in (kept, scores))
    places = _best(b, b.select(b.cast(kept, np.bool_), scores, -math.inf), limit)[1]
    zeros = b.full(b.sizes(kept), 0, np.float32)
    return b.add(ops.ScatterElements(zeros, places, b.add(ops.GatherElements(kept, places, axis=1)), axis=1))
