"""Ops that make tensors from no data."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.types import INT64, Ratio, TensorType
from mir.core.weights import LazyArray
from mir.shapes import reals
from mir.shapes.contents import MAX_ELEMENTS, Element, is_tracked, with_elements
from mir.shapes.rules import ShapeRules, Types
from mir.symbolic.condition import at_least
from mir.symbolic.dim import ceil_div, maximum, minimum

_MAX_SCALES = 8
_FLOAT64 = np.dtype(np.float64)


class SourceRules(ShapeRules):
    def visit_Constant(self, op: ops.Constant) -> Types:
        type = TensorType(op.data.dtype, tuple(op.data.shape))
        if op.quantization is not None or not is_tracked(type):
            return [type]
        may_hold_scales = len(op.data.shape) <= 1 and math.prod(op.data.shape) <= _MAX_SCALES
        if isinstance(op.data, LazyArray) and op.data.dtype.kind == "f" and not may_hold_scales:
            return [type]  # Weights stay unread.
        array = op.constant_result()
        return [with_elements(type, None if array is None else array.tolist())]

    def visit_Shape(self, op: ops.Shape) -> Types:
        if op.x.shape is None:
            return [TensorType(INT64, (self.fresh(),))]
        return [TensorType(INT64, (op.x.rank,), contents=self.dims(op.x))]

    def visit_Random(self, op: ops.Random) -> Types:
        shape = [self.require_size(self.or_fresh(size)) for size in self.sizes(op.shape)]
        return [TensorType(op.dtype, tuple(shape))]

    def visit_Range(self, op: ops.Range) -> Types:
        dtype = self.same_dtype(*op.inputs)
        operands: list[Element] = []
        for operand in op.inputs:
            known = operand.type.reals
            operands.append(known[0] if self.scalar(operand) is None and known else self.scalar(operand))
        if operands[2] == 0:
            self.refuse("the step is 0")
        start, stop, step = (reals.as_size(x) if isinstance(x, float | Ratio) else x for x in operands)
        if start is None or stop is None or step is None:
            steps = _step_count(*operands)
            self.assume_formulas(steps)
            length = None if steps is None else reals.rounded(steps, up=True)
            return [TensorType(dtype, (self.fresh() if length is None else maximum(length, 0),))]
        self.assume_formulas(*operands)
        if self.holds(at_least(step, 1)):
            count = self.simplify(maximum(ceil_div(stop - start, step), 0))
        elif self.holds(at_least(-1, step)):
            count = self.simplify(maximum(ceil_div(start - stop, -step), 0))
        else:
            return [TensorType(dtype, (self.fresh(),))]
        if dtype is None or dtype.kind == "f":
            return [TensorType(dtype, (count,))]
        last = start + (count - 1) * step
        type = TensorType(dtype, (count,), span=(minimum(start, last), maximum(start, last)))
        if isinstance(count, int) and count <= MAX_ELEMENTS:
            return [with_elements(type, [start + index * step for index in range(count)])]
        return [type]


def _step_count(start: Element, stop: Element, step: Element) -> reals.Real | None:
    """(stop - start) / step, in float64 whatever the operands' dtype."""
    if not (isinstance(start, reals.Real) and isinstance(stop, reals.Real) and isinstance(step, reals.Real)):
        return None
    if isinstance(start, float) and isinstance(stop, float) and isinstance(step, float):
        return (stop - start) / step
    length = reals.with_formula(reals.add(stop, reals.negate(start)), _FLOAT64, np.subtract, (stop, start))
    if length is None or step == 1:
        return length
    return reals.with_formula(reals.divide(length, step), _FLOAT64, np.divide, (length, step))
