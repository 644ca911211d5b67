"""Non-max suppression. The operator takes one class of one image, and pads what it keeps to a limit."""

from __future__ import annotations

import numpy as np

from mir import ops
from mir.core.types import TensorType
from mir.core.value import Value
from mir.importing.attributes import UnsupportedError

from ..kernels import FLOAT32, INT32
from .base import Legalizer, Replacement


class DetectionRules(Legalizer):
    def visit_NonMaxSuppression(self, op: ops.NonMaxSuppression) -> Replacement:
        b, (images, classes, _) = self.b, op.scores.dims
        if not isinstance(images, int) or not isinstance(classes, int) or not images * classes:
            raise UnsupportedError("the numbers of images and classes must be fixed; give them with --shape")
        threshold = b.reshape(b.cast(op.iou_threshold, FLOAT32), [])
        boxes, (ranks, order) = self._corners(op, threshold), self._ranked(op)
        most = b.binary(ops.Max, b.binary(ops.Min, b.reshape(op.max_per_class, []), b.size(order, 2)), 0)
        # TFLite also drops a box whose overlap equals the threshold, so that moves to the float above it.
        overlap = b.binary(ops.Min, b.plus(b.times(threshold, 1 + 2**-23), float(np.finfo(FLOAT32).tiny)), 1)
        settings = [b.cast(most, INT32), overlap, b.constant(0, FLOAT32)]
        known = most.type.contents
        length = known[0] if known and known[0] is not None else op.output.dims[0]
        types = TensorType(INT32, (length,)), TensorType(INT32, ())
        rows = []
        for image, label in np.ndindex(images, classes):
            scores, sources = (b.gather(b.gather(x, image, 0), label, 0) for x in (ranks, order))
            operands = [b.gather(b.gather(boxes, image, 0), sources, 0), scores, *settings]
            padded, count = self.operator("NON_MAX_SUPPRESSION_V4", operands, *types)
            kept = b.gather(sources, b.binary(ops.Max, b.slice(padded, 0, 0, count), 0), 0)
            rows.append(
                b.plus(b.times(b.unsqueeze(kept, [1]), b.constant([0, 0, 1])), b.constant([image, label, 0]))
            )
        return b.concat(rows, 0)

    def _ranked(self, op: ops.NonMaxSuppression) -> tuple[Value, Value]:
        """Distinct scores, positive where they pass the threshold, for the boxes in the order that follows.

        LiteRT takes equal scores in no fixed order, where the first box should win.
        """
        b, count = self.b, self.b.size(op.scores, 2)
        scores, order = b.add_all(ops.TopK(b.cast(op.scores, FLOAT32), b.ints([count]), axis=2))
        ranks = b.cast(b.minus(count, b.arange(0, count)), FLOAT32)
        if op.score_threshold is None:
            return b.broadcast(ranks, b.shape(scores)), order
        lowest = b.reshape(b.cast(op.score_threshold, FLOAT32), [])
        return b.select(b.binary(ops.Greater, scores, lowest), ranks, 0), order

    def _corners(self, op: ops.NonMaxSuppression, threshold: Value) -> Value:
        """A box that can suppress nothing gives way to one that has an area, and lies apart from all others.

        LiteRT keeps a box again and again unless it overlaps itself, and takes no threshold above 1.
        """
        b, boxes = self.b, self.b.cast(op.boxes, FLOAT32)
        first, second = b.slice(boxes, 2, 0, 2), b.slice(boxes, 2, 2)
        if op.centered:
            first, second = b.minus(first, b.times(second, 0.5)), b.plus(first, b.times(second, 0.5))
            boxes = b.concat([first, second], 2)
        area = b.add(ops.ReduceProd(b.minus(second, first), axes=(2,), keep_dims=True))
        is_active = b.binary(
            ops.And, b.binary(ops.Greater, b.add(ops.Abs(area)), 0), b.binary(ops.Less, threshold, 1)
        )
        beyond = b.plus(b.add(ops.ReduceMax(b.add(ops.Abs(boxes)), reduce_all=True)), 1)
        places = b.unsqueeze(b.cast(b.arange(0, b.size(boxes, 1)), FLOAT32), [1])
        across = b.plus(b.times(places, b.constant([1, 0, 1, 0], FLOAT32)), b.constant([0, 0, 1, 0], FLOAT32))
        return b.select(is_active, boxes, b.plus(across, b.times(beyond, b.constant([0, 2, 0, 4], FLOAT32))))
