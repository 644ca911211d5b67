"""Non-maximum suppression."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.value import Value
from mir.graph.builder import END, Builder
from mir.graph.loops import scan
from mir.importing.attributes import UnsupportedError
from mir.importing.boxes import halves

from .builder import PaddleBuilder
from .node import PaddleNode, lowers
from .overlap import Suppression, intersection_over_union, suppress


@lowers("nms")
def nms(b: PaddleBuilder, node: PaddleNode, boxes: Value) -> Value:
    """The indices of the boxes kept. An earlier box counts as a better one."""
    scores = b.full([1, 1, b.size(boxes, 0)], 1, boxes.known_dtype)
    threshold = b.constant(node.get("threshold", 1.0), np.float32)
    low, high = halves(b, b.unsqueeze(boxes, [0]))
    boxes = b.concat([low, b.binary(ops.Max, low, high)], -1)  # A box with swapped corners overlaps nothing.
    return b.gather(b.add(ops.NonMaxSuppression(boxes, scores, b.scalar(END), threshold)), 2, 1)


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
    options = Suppression(
        most,
        node.get("nms_threshold", 0.3),
        node.attributes["score_threshold"],
        pixel=0 if node.get("normalized", True) else 1,
    )
    kept = suppress(b, boxes, _candidates(b, node, scores), options)
    kept = _best_of_each_image(b, kept, scores, most)
    images, labels, places = (b.gather(kept, column, 1) for column in range(3))
    columns = [b.cast(labels, scores.known_dtype), b.add(ops.GatherND(scores, kept))]
    rows = b.concat([b.stack(columns, 1), b.add(ops.GatherND(boxes, b.stack([images, places], 1)))], 1)
    indices = b.unsqueeze(b.plus(b.times(images, length), places), [1])
    totals = b.add(ops.ReduceSum(_membership(b, images, batch), axes=(1,)))
    return rows, b.cast(indices, np.int32), b.cast(totals, np.int32)


def _candidates(b: PaddleBuilder, node: PaddleNode, scores: Value) -> Value:
    """The scores, with minus infinity for the background, and for all but the best few of each class."""
    if (count := node.attributes["nms_top_k"]) >= 0:
        best, places = b.add_all(
            ops.TopK(scores, b.binary(ops.Min, b.scalar(b.size(scores, 2)), count), axis=2)
        )
        nothing = b.full(b.shape(scores), -math.inf, scores.known_dtype)
        scores = b.add(ops.ScatterElements(nothing, places, best, axis=2))
    return _without_background(b, node, scores)


def _without_background(b: PaddleBuilder, node: PaddleNode, scores: Value) -> Value:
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


class _MatrixOptions(NamedTuple):
    score_threshold: float
    most_candidates: int
    pixel: int
    """1 where a box's far corner is a pixel of it, else 0."""
    sigma: float | None
    """Of a Gaussian decay. None for a linear one."""


@lowers("matrix_nms")
def matrix_nms(b: PaddleBuilder, node: PaddleNode, boxes: Value, scores: Value) -> tuple[Value, Value, Value]:
    """Rows of (class, decayed score, box) by image and falling score; their boxes' indices; their counts."""
    (batch, classes, length), sigma = b.sizes(scores), node.get("gaussian_sigma", 2.0)
    most_candidates, most_kept = (
        END if node.attributes[name] < 0 else node.attributes[name] for name in ("nms_top_k", "keep_top_k")
    )
    options = _MatrixOptions(
        node.attributes["score_threshold"],
        most_candidates,
        0 if node.get("normalized", True) else 1,
        sigma if node.get("use_gaussian", False) else None,
    )
    # One class at a time, since the overlaps take the square of the number of its candidates.
    rows = b.add(ops.Flatten(_without_background(b, node, scores), last=1))
    owners = b.binary(ops.FloorDiv, b.arange(0, b.size(rows, 0)), classes)
    (decayed,) = scan(
        b, functools.partial(_decayed_scores, options), scanned=[rows, owners], captured=[boxes]
    )
    decayed = b.reshape(decayed, [batch, b.calculate(ops.Mul, classes, length)])

    count = b.calculate(ops.Min, b.size(decayed, 1), most_kept)
    best, places = b.add_all(ops.TopK(decayed, b.scalar(count), axis=1))
    is_kept = b.binary(ops.Greater, best, node.get("post_threshold", 0))
    kept = b.transpose(b.add(ops.NonZero(is_kept)), (1, 0))
    best, places = b.add(ops.GatherND(best, kept)), b.add(ops.GatherND(places, kept))
    labels = b.cast(b.binary(ops.FloorDiv, places, length), scores.known_dtype)
    indices = b.plus(b.times(b.gather(kept, 0, 1), length), b.binary(ops.Mod, places, length))
    found = b.concat([b.stack([labels, best], 1), b.gather(b.add(ops.Flatten(boxes, last=1)), indices, 0)], 1)
    totals = b.add(ops.ReduceSum(b.cast(is_kept, np.int32), axes=(1,)))
    return found, b.cast(b.unsqueeze(indices, [1]), np.int32), totals


def _decayed_scores(
    options: _MatrixOptions, b: Builder, scores: Value, image: Value, boxes: Value
) -> list[Value]:
    """One class's scores, each lowered by its overlaps with better boxes. Minus infinity for no candidate."""
    is_candidate = b.binary(ops.Greater, scores, options.score_threshold)
    count = b.add(ops.ReduceSum(b.cast(is_candidate, np.int64), axes=(0,)))
    count = b.binary(ops.Min, count, options.most_candidates)
    # At least one is taken, so that no reduction is over an empty axis.
    best, places = b.add_all(
        ops.TopK(b.select(is_candidate, scores, -math.inf), b.binary(ops.Max, count, 1), axis=0)
    )
    ranks = b.arange(0, b.size(best, 0))
    is_better = b.add(ops.Less(ranks, b.unsqueeze(ranks, [1])))  # whether a column's box beats a row's

    # Comparisons pass over a NaN, from boxes with no area, as Paddle's do.
    boxes = b.gather(b.gather(boxes, image, 0), places, 0)
    overlaps = intersection_over_union(b, boxes, b.unsqueeze(boxes, [1]), options.pixel)
    counted = b.select(b.binary(ops.And, is_better, b.binary(ops.Greater, overlaps, 0)), overlaps, 0)
    largest = b.add(ops.ReduceMax(counted, axes=(1,)))
    if options.sigma is None:
        decays = b.divide(b.minus(1, overlaps), b.minus(1, largest))
    else:
        gaps = b.minus(b.times(largest, largest), b.times(overlaps, overlaps))
        decays = b.add(ops.Exp(b.times(gaps, options.sigma)))
    decays = b.select(b.binary(ops.And, is_better, b.binary(ops.Less, decays, 1)), decays, 1)
    lowered = b.select(
        b.add(ops.Less(ranks, count)), b.times(best, b.add(ops.ReduceMin(decays, axes=(1,)))), -math.inf
    )
    return [
        b.add(ops.ScatterElements(b.full(b.shape(scores), -math.inf, scores.known_dtype), places, lowered))
    ]
