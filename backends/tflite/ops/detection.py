"""Non-max suppression, and the custom operator in which SSD and EfficientDet models end."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.quantized import dequantized
from mir.importing.attributes import UnsupportedError
from mir.importing.boxes import halves, moved_anchors

from ..file import damaged
from .node import RULES, Node


@RULES.lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def _non_max_suppression(b: Builder, node: Node) -> list[Value]:
    """The results are padded with zeros to the limit, and the last one counts those that are real."""
    scores, limit = node[1], node.items(2)[0]
    if node.has(5) and ((sigma := node[5].constant) is None or sigma != 0):
        raise UnsupportedError("soft suppression is not supported")
    # TFLite also drops a box whose overlap equals the threshold, so that moves to the float below it.
    overlap = b.times(node[3], 1 - 2**-24)
    operands = b.unsqueeze(node[0], [0]), b.unsqueeze(scores, [0, 1]), b.scalar(limit)
    kept = b.gather(b.add(ops.NonMaxSuppression(*operands, overlap, node[4])), 2, 1)
    count = b.size(kept, 0)
    lists = [kept, b.gather(scores, kept, 0)] if node.has(5) else [kept]
    padded = [b.pad(each, [0], [b.calculate(ops.Sub, limit, count)]) for each in lists]
    return [*padded, b.scalar(count)]


_COUNTS = ("num_classes", "max_detections", "max_classes_per_detection", "detections_per_class")
_SCALES = ("y_scale", "x_scale", "h_scale", "w_scale")
_REALS = (*_SCALES, "nms_score_threshold", "nms_iou_threshold")


@RULES.lowers("custom:TFLite_Detection_PostProcess")
def _detection_postprocess(b: Builder, node: Node) -> list[Value]:
    """Boxes, classes and scores by falling score, padded with zeros to the limit, and their count."""
    settings = _settings(node.option("custom_options") or b"")
    offsets, scores, anchors = (dequantized(b, node[position]) for position in range(3))
    scales = b.constant([settings[name] for name in _SCALES], np.float32)
    offsets = b.divide(b.slice(offsets, 2, 0, 4), scales)
    boxes = moved_anchors(b, offsets, *halves(b, anchors))
    scores = b.slice(b.squeeze(scores, [0]), 1, -settings["num_classes"])  # less the background
    limit = settings["max_detections"]
    if settings["max_classes_per_detection"] != 1:
        raise UnsupportedError("several classes for one detection are not supported")

    def suppress_within(rows: Value, most: int) -> Value:
        """The (row, box) of each score that stays. One that equals the threshold does."""
        lowest = np.nextafter(np.float32(settings["nms_score_threshold"]), np.float32(-np.inf))
        thresholds = (b.constant(each, np.float32) for each in (settings["nms_iou_threshold"], lowest))
        op = ops.NonMaxSuppression(boxes, b.unsqueeze(rows, [0]), b.scalar(most), *thresholds)
        return b.slice(b.add(op), 1, 1)

    if settings["use_regular_nms"]:
        by_class = b.transpose(scores, (1, 0))
        kept = suppress_within(by_class, settings["detections_per_class"])
        most = b.ints([b.calculate(ops.Min, b.size(kept, 0), limit)])
        best, order = b.add_all(ops.TopK(b.add(ops.GatherND(by_class, kept)), most, axis=0))
        classes, places = (b.gather(b.gather(kept, order, 0), column, 1) for column in (0, 1))
    else:  # Each box competes with its best class only.
        highest = b.add(ops.ReduceMax(scores, axes=(1,)))
        places = b.gather(suppress_within(b.unsqueeze(highest, [0]), limit), 1, 1)
        best = b.gather(highest, places, 0)
        classes = b.gather(b.add(ops.ArgMax(scores, axis=1)), places, 0)
    count = b.size(places, 0)
    spare = b.calculate(ops.Sub, limit, count)
    lists = [b.unsqueeze(b.cast(each, np.float32), [0]) for each in (classes, best)]
    return [
        b.pad(b.gather(boxes, places, 1), [0, 0, 0], [0, spare, 0]),
        *(b.pad(each, [0, 0], [0, spare]) for each in lists),
        b.cast(b.ints([count]), np.float32),
    ]


def _settings(stored: bytes) -> dict[str, Any]:
    settings: dict[str, Any] = {"detections_per_class": 100, "use_regular_nms": False}
    try:
        table = flexbuffers.GetRoot(stored).AsMap
        for name in (*_COUNTS, *_REALS, "use_regular_nms"):
            with suppress(KeyError):
                settings[name] = table[name].AsFloat if name in _REALS else table[name].AsInt
        counts = _COUNTS if settings["use_regular_nms"] else _COUNTS[:-1]
        is_sound = all(0 < settings[name] < 2**31 for name in counts) and settings.keys() >= set(_REALS)
    except (struct.error, AssertionError, LookupError, OverflowError, TypeError, ValueError):
        is_sound = False
    if not is_sound:
        damaged("the operator's options are incomplete, or a count in them is not positive")
    return settings
