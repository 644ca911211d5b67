"""Convolution and its transpose."""

from __future__ import annotations

from collections.abc import Sequence

from mir import ops
from mir.core.types import TensorType
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import at_least, divisible, equal
from mir.symbolic.dim import Size


class ConvolutionRules(ShapeRules):
    def visit_Conv(self, op: ops.Conv) -> Types:
        outputs, inputs, *window = self.dims(op.weight, op.spatial_rank + 2)
        self._require_groups(op, outputs)
        return self._convolved(op, inputs * op.groups, outputs, window)

    def visit_DeConv(self, op: ops.DeConv) -> Types:
        inputs, outputs, *window = self.dims(op.weight, op.spatial_rank + 2)
        self._require_groups(op, inputs)
        return self._convolved(op, inputs, outputs * op.groups, window)

    def _require_groups(self, op: ops.Convolution, channels: Size) -> None:
        problem = f"{channels} channels do not divide into {op.groups} groups"
        self.require(divisible(channels, op.groups), problem)

    def _convolved(self, op: ops.Convolution, inputs: Size, outputs: Size, window: Sequence[Size]) -> Types:
        dtype = self.same_dtype(op.x, op.weight, op.bias)
        self.expect(op.bias, outputs)
        if op.x.shape is None:
            shape = op.join_dims(self.fresh(), outputs, [self.fresh() for _ in window])
            return [TensorType(dtype, shape)]
        batch, channels, plane = op.split_dims(self.dims(op.x, op.spatial_rank + 2))
        self.require(equal(channels, inputs), f"the weight is for {inputs} input channels")
        axes = op.geometry(plane, window)
        for axis in axes:
            self.require(at_least(axis.window, 1), "the window is empty")
            self.require(at_least(axis.output, 1), f"a window of {axis.window} does not fit")
        return [TensorType(dtype, op.join_dims(batch, outputs, [axis.output for axis in axes]))]
