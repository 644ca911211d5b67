"""Elementwise ops and activations."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.core.types import BOOL, DType, Ratio, TensorType
from mir.shapes.arithmetic import compute
from mir.shapes.contents import Element, is_tracked, with_elements
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import at_least
from mir.symbolic.dim import Size

_INDEX_DTYPES = (np.int32, np.int64)


class ElementwiseRules(ShapeRules):
    def visit_Unary(self, op: ops.Unary) -> Types:
        return self._elementwise(op, op.x.dtype)

    def visit_IsNaN(self, op: ops.IsNaN) -> Types:
        return self._elementwise(op, BOOL)

    def visit_Cast(self, op: ops.Cast) -> Types:
        return self._elementwise(op, op.dtype)

    def visit_Binary(self, op: ops.Binary) -> Types:
        return self._elementwise(op, self.same_dtype(op.a, op.b))

    def visit_Pow(self, op: ops.Pow) -> Types:
        return self._elementwise(op, op.a.dtype)

    def visit_Comparison(self, op: ops.Comparison) -> Types:
        self.same_dtype(op.a, op.b)
        return self._elementwise(op, BOOL)

    def visit_Select(self, op: ops.Select) -> Types:
        if op.condition.dtype is not None and op.condition.dtype != BOOL:
            self.refuse("the condition must hold booleans")
        return self._elementwise(op, self.same_dtype(op.if_true, op.if_false))

    def _elementwise(self, op: ops.Elementwise, dtype: DType | None) -> Types:
        if any(operand.shape is None for operand in op.inputs):
            return [TensorType(dtype, None)]
        type = TensorType(dtype, self.broadcast(*map(self.dims, op.inputs)))
        if op.quantization is not None or any(operand.quantization for operand in op.inputs):
            return [type]
        if dtype in _INDEX_DTYPES and (span := self._result_span(op)) is not None:
            type = replace(type, span=span)
        if not is_tracked(type) or not any(v.type.contents or v.type.reals for v in op.inputs):
            return [type]
        operands = [each for each in map(self.elements, op.inputs) if each is not None]
        if len(operands) < len(op.inputs):
            return [type]
        each = np.frompyfunc(partial(self._element, op), len(operands), 1)
        with np.errstate(all="ignore"):
            return [with_elements(type, each(*operands))]

    def _element(self, op: ops.Elementwise, *operands: Element) -> Element:
        try:
            result = compute(op, self.holds, *operands)
        except MirError:  # The expression is too large to follow, which is no fault of the model.
            return None
        if result is not None and not isinstance(result, Ratio):
            self.assume_formulas(*operands)
        return result

    def _result_span(self, op: ops.Elementwise) -> tuple[Size, Size] | None:
        """The least and the greatest result, for indices such as `arange(length) + past`."""
        if not any(operand.type.span for operand in op.inputs):
            return None
        if isinstance(op, ops.Cast):
            return op.x.type.span
        if not isinstance(op, ops.Add | ops.Sub | ops.Mul):
            return None
        a, b = self.span(op.a), self.span(op.b)
        if a is None or b is None:
            return None
        # The bounds are reached only if the operands do not vary along the same axis.
        pairs = zip(reversed(op.a.dims), reversed(op.b.dims), strict=False)
        if a[0] != a[1] and b[0] != b[1] and not all(1 in pair for pair in pairs):
            return None
        if isinstance(op, ops.Mul):
            is_monotone = self.holds(at_least(a[0], 0)) and self.holds(at_least(b[0], 0))
            return (a[0] * b[0], a[1] * b[1]) if is_monotone else None
        return (a[0] + b[0], a[1] + b[1]) if isinstance(op, ops.Add) else (a[0] - b[1], a[1] - b[0])
