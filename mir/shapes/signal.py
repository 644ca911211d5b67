"""Spectra."""

from __future__ import annotations

from mir import ops
from mir.core.types import TensorType
from mir.shapes.rules import ShapeRules, Types, replaced
from mir.symbolic.condition import at_least


class SignalRules(ShapeRules):
    def visit_DFT(self, op: ops.DFT) -> Types:
        *dims, parts = self.check_axes(op.x, op.axis + 1)
        for condition in (at_least(parts, 1), at_least(2, parts)):
            self.require(condition, "the last axis must have size 1 (real) or 2 (complex)")
        gives_real = op.inverse and op.one_sided
        if op.length is not None:
            length = self.scalar(op.length)
        else:
            length = 2 * (dims[op.axis] - 1) if gives_real else dims[op.axis]
        if length is not None:
            self.require(at_least(length, 1), f"the transform has length {length}")
            if op.one_sided and not op.inverse:
                length = length // 2 + 1
        shape = replaced(tuple(dims), op.axis, self.or_fresh(length))
        return [TensorType(op.x.dtype, (*shape, 1 if gives_real else 2))]
