"""Ops that rescale a tensor by statistics."""

from __future__ import annotations

from mir import ops
from mir.core.types import TensorType
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import divisible


class NormalizationRules(ShapeRules):
    def visit_BatchNorm(self, op: ops.Spatial) -> Types:
        dims = self.dims(op.x, least_rank=2)
        for vector in op.inputs[1:]:
            self.expect(vector, op.split_dims(dims)[1])
        return [TensorType(op.x.dtype, dims)]

    def visit_GroupNorm(self, op: ops.GroupNorm) -> Types:
        _, channels, _ = op.split_dims(self.dims(op.x, least_rank=2))
        if op.groups is not None:
            problem = f"{channels} channels do not divide into {op.groups} groups"
            if op.groups < 1:
                self.refuse(problem)
            self.require(divisible(channels, op.groups), problem)
        return self.visit_BatchNorm(op)

    def visit_LocalResponseNorm(self, op: ops.LocalResponseNorm) -> Types:
        if op.size < 1:
            self.refuse(f"its size is {op.size}")
        return [TensorType(op.x.dtype, self.dims(op.x, least_rank=2))]

    def visit_TrailingNorm(self, op: ops.TrailingNorm) -> Types:
        dims = self.check_axes(op.x, op.axis)
        for operand in op.inputs[1:]:
            self.broadcast_to(operand, dims)
        return [TensorType(op.x.dtype, dims)]

    def visit_Softmax(self, op: ops.Softmax | ops.LogSoftmax) -> Types:
        return [TensorType(op.x.dtype, self.check_axes(op.x, op.axis))]

    visit_LogSoftmax = visit_Softmax
