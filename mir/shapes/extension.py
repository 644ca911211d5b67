"""Ops from outside the op set, which state their own types."""

from __future__ import annotations

from mir import ops
from mir.core.types import tensor_type
from mir.shapes.rules import ShapeRules, Types


class ExtensionRules(ShapeRules):
    def visit_Foreign(self, op: ops.Foreign) -> Types:
        return op.result_types

    def visit_Custom(self, op: ops.Custom) -> Types:
        """A dim given as None depends on the data."""
        return [
            tensor_type(dtype, None if shape is None else map(self.or_fresh, shape))
            for dtype, shape in op.infer()
        ]
