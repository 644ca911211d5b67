"""The overlap of boxes as Paddle measures it, and greedy suppression by that measure."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.importing.boxes import halves


class Suppression(NamedTuple):
    most_per_class: int
    overlap_threshold: float
    score_threshold: float
    pixel: int
    """1 where a box's far corner is a pixel of it, else 0."""


def intersection_over_union(b: Builder, boxes: Value, others: Value, pixel: int) -> Value:
    """The two broadcast. A box with swapped corners has no area. Two without area that touch give NaN."""

    def product(low: Value, high: Value) -> Value:
        sides = b.plus(b.minus(high, low), pixel)
        return b.times(b.gather(sides, 0, -1), b.gather(sides, 1, -1))

    def is_reversed(low: Value, high: Value) -> Value:
        return b.add(ops.Less(b.add(ops.ReduceMin(b.minus(high, low), axes=(-1,))), b.like(0, low)))

    (low, high), (other_low, other_high) = corners = halves(b, boxes), halves(b, others)
    areas = b.plus(*(b.select(is_reversed(*each), 0, product(*each)) for each in corners))
    shared = product(b.binary(ops.Max, low, other_low), b.binary(ops.Min, high, other_high))
    are_apart = b.binary(ops.Or, is_reversed(low, other_high), is_reversed(other_low, high))
    return b.select(are_apart, 0, b.divide(shared, b.minus(areas, shared)))


def suppress(b: Builder, boxes: Value, scores: Value, options: Suppression) -> Value:
    """Rows of (image, class, box) that are kept.

    NonMaxSuppression measures as Paddle does unless a candidate is very thin. Only then a loop runs first,
    and leaves that op nothing to do but to list the boxes.
    """
    low, high = halves(b, boxes)
    is_thin = b.binary(
        ops.LessEqual, b.add(ops.ReduceMin(b.minus(high, low), axes=(2,))), _thin_side(options)
    )
    needs_loop = _has_candidates(b, b.select(b.unsqueeze(is_thin, [1]), scores, -math.inf), options)
    loop = ops.Loop(
        b.binary(ops.Min, b.scalar(b.size(scores, 2)), options.most_per_class),
        needs_loop,
        scores,
        scores,
        boxes,
        body=_keep_the_best(b, scores, boxes, options),
        carried_count=2,
    )
    scores, _ = b.add_all(loop)
    places = b.cast(b.unsqueeze(b.arange(0, b.size(boxes, 1)), [1]), boxes.known_dtype)
    disjoint = b.plus(places, b.constant([0, 0, 1, 1], boxes.known_dtype))
    boxes = b.select(needs_loop, disjoint, b.concat([low, b.plus(high, options.pixel)], -1))
    thresholds = (b.constant(x, np.float32) for x in (options.overlap_threshold, options.score_threshold))
    return b.add(ops.NonMaxSuppression(boxes, scores, b.scalar(options.most_per_class), *thresholds))


def _thin_side(options: Suppression) -> float:
    """Widths v and w, less than a pixel apart, overlap by under 1 / (v + w + 1); for Paddle, by 0."""
    if options.overlap_threshold <= 0:
        return math.inf
    return options.pixel * max(1 / options.overlap_threshold - 1, 0) / 2


def _has_candidates(b: Builder, scores: Value, options: Suppression) -> Value:
    is_candidate = b.cast(b.binary(ops.Greater, scores, options.score_threshold), np.int32)
    return b.binary(ops.Greater, b.add(ops.ReduceSum(is_candidate, axes=(0, 1, 2))), 0)


def _keep_the_best(outer: Builder, scores: Value, boxes: Value, options: Suppression) -> Graph:
    """A loop body: in each class, the best pending box gives those that it overlaps a score of -inf."""
    b = Builder(outer.graph.subgraph("suppress"), origin=outer.origin)
    b.graph.input("iteration", np.int64, ())
    b.graph.input("goes_on", np.bool_, ())
    scores, pending, boxes = (
        b.graph.typed_input(None, TensorType(x.dtype, x.shape)) for x in (scores, scores, boxes)
    )
    best = b.add(ops.ArgMax(pending, axis=2, keep_dims=True))
    best_boxes = b.add(ops.Gather(boxes, best, axis=1, batch_dims=1))
    overlaps = intersection_over_union(b, b.unsqueeze(boxes, [1]), best_boxes, options.pixel)
    is_best = b.binary(ops.Equal, b.arange(0, b.size(pending, 2)), best)
    is_clear = b.binary(ops.LessEqual, overlaps, options.overlap_threshold)  # which a NaN is not
    is_settled = b.binary(ops.Or, is_best, b.binary(ops.LessEqual, pending, options.score_threshold))
    scores = b.select(b.binary(ops.Or, is_settled, is_clear), scores, -math.inf)
    pending = b.select(is_settled, -math.inf, scores)
    for result in (_has_candidates(b, pending, options), scores, pending):
        b.graph.output(result)
    return b.graph
