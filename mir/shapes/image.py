"""Resampling and detection."""

from __future__ import annotations

import math
from collections.abc import Sequence

from mir import ops
from mir.core.types import INT64, TensorType, is_integer
from mir.shapes import reals
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import any_of, at_least, equal
from mir.symbolic.dim import Size, maximum, minimum


class ImageRules(ShapeRules):
    def visit_Resize(self, op: ops.Resize) -> Types:
        shape = list(self.check_axes(op.x, *op.axes))
        old = [shape[axis] for axis in op.axes]
        self.expect(op.region, 2 * len(old))
        if op.target.dtype is None:
            new: Sequence[Size | None] = [None] * len(old)
        elif is_integer(op.target.dtype):
            new = self._keep_aspect(op, old, self.sizes(op.target, len(old)))
        else:
            new = self._scaled(op, old)
        for axis, before, after in zip(op.axes, old, new, strict=True):
            if after is not None:
                self.require_size(after)
                self.require(any_of(at_least(before, 1), equal(after, 0)), "the input is empty")
            shape[axis] = self.or_fresh(after)
        return [TensorType(op.x.dtype, tuple(shape))]

    def _scaled(self, op: ops.Resize, old: list[Size]) -> list[Size | None]:
        self.expect(op.target, len(old))
        array = op.target.constant
        scales = op.target.type.reals if array is None else array.astype(float).tolist()
        new = []
        for size, scale in zip(old, scales or [None] * len(old), strict=True):
            if isinstance(scale, float) and not 0 < scale < math.inf:
                self.refuse(f"a scale is {scale}")
            scaled = None if scale is None else reals.scaled_size(size, scale, op.target.known_dtype)
            self.assume_formulas(scaled)
            new.append(None if scaled is None else reals.as_size(scaled))
        return new

    def _keep_aspect(
        self, op: ops.Resize, old: list[Size], wanted: list[Size | None]
    ) -> Sequence[Size | None]:
        """One scale for all axes: the least or the greatest that `wanted` implies."""
        if op.aspect_ratio == "stretch":
            return wanted
        for size in old:
            self.require(at_least(size, 1), "the input is empty")
        return [self._rounded_to_aspect(op, size, old, wanted) for size in old]

    def _rounded_to_aspect(
        self, op: ops.Resize, size: Size, old: list[Size], wanted: list[Size | None]
    ) -> Size | None:
        choose = minimum if op.aspect_ratio == "not_larger" else maximum
        result = None
        for before, after in zip(old, wanted, strict=True):
            if after is None:
                return None
            candidate = (2 * size * after + before) // (2 * before)
            result = candidate if result is None else choose(result, candidate)
        return result

    def visit_GridSample(self, op: ops.GridSample) -> Types:
        batch, channels, *plane = self.dims(op.x, least_rank=3)
        grid_batch, *output, coordinates = self.dims(op.grid, len(plane) + 2)
        self.require(equal(coordinates, len(plane)), f"a point needs {len(plane)} coordinates")
        batch = self.same("the batch sizes", batch, grid_batch)
        return [TensorType(op.x.dtype, (batch, channels, *output))]

    def visit_RoiAlign(self, op: ops.RoiAlign) -> Types:
        if len(op.output_size) != 2 or min(op.output_size) < 1:
            self.refuse(f"its output_size is {op.output_size}")
        channels, count = self.dims(op.x, 4)[1], self.dims(op.boxes, 2)[0]
        self.expect(op.boxes, count, 4)
        self.expect(op.batch_indices, count)
        return [TensorType(op.x.dtype, (count, channels, *op.output_size))]

    def visit_NonMaxSuppression(self, op: ops.NonMaxSuppression) -> Types:
        if op.scores.shape is not None:
            batch, _, count = self.dims(op.scores, 3)
            self.expect(op.boxes, batch, count, 4)
        return [TensorType(INT64, (self.fresh(), 3))]
