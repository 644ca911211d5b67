"""Ops that combine the elements along axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import INT64, Array, Shape, TensorType
from mir.shapes.contents import with_elements
from mir.shapes.rules import ShapeRules, Types, replaced
from mir.symbolic.condition import at_least
from mir.symbolic.dim import Size, maximum, minimum

_COMBINE: dict[type[Operation], Callable[[Size, Size], Size]] = {
    ops.ReduceSum: operator.add,
    ops.ReduceProd: operator.mul,
    ops.ReduceMax: maximum,
    ops.ReduceMin: minimum,
}


def reduced_shape(dims: Shape, axes: Sequence[int], keep_dims: bool) -> Shape:
    """The one shape rule of all reductions."""
    if keep_dims:
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
    return tuple(dim for axis, dim in enumerate(dims) if axis not in axes)


class ReductionRules(ShapeRules):
    def visit_Reduce(self, op: ops.Reduce) -> Types:
        if op.reduce_all and not op.keep_dims and op.x.shape is None:
            return [TensorType(op.x.dtype, ())]
        axes = op.reduced_axes(op.x.rank)
        result = TensorType(op.x.dtype, reduced_shape(self.check_axes(op.x, *axes), axes, op.keep_dims))
        combine = _COMBINE.get(type(op))
        if combine is None or (op.x.dtype == np.bool_ and isinstance(op, ops.ReduceSum)):
            return [result]
        if isinstance(op, ops.ReduceProd) and op.x.type == TensorType(INT64, (0,)) and axes:
            return [with_elements(result, [1])]  # The count of elements in no dims at all.
        if not op.x.type.contents or (elements := self.elements(op.x)) is None:
            return [result]
        rows = _rows(elements, axes)
        return [with_elements(result, [None if None in r else reduce(combine, r) for r in rows])]

    def visit_ArgReduce(self, op: ops.ArgReduce) -> Types:
        dims = self.check_axes(op.x, op.axis)
        self.require(at_least(dims[op.axis], 1), "an empty axis has no extreme")
        return [TensorType(INT64, reduced_shape(dims, [op.axis], op.keep_dims))]

    def visit_Cumulative(self, op: ops.Cumulative) -> Types:
        dims = self.check_axes(op.x, op.axis)
        result = TensorType(op.x.dtype, dims)
        if op.function == "sum" and op.x.dtype == INT64 and self.span(op.x) == (1, 1):
            first = 0 if op.exclusive else 1  # Positions, counted along a row of ones.
            result = replace(result, span=(first, first + dims[op.axis] - 1))
        if len(dims) != 1 or op.exclusive or op.reverse or op.x.dtype != INT64:
            return [result]
        elements = self.elements(op.x)
        if elements is None or None in elements.tolist():
            return [result]
        return [with_elements(result, elements.cumsum() if op.function == "sum" else elements.cumprod())]

    def visit_TopK(self, op: ops.TopK) -> Types:
        self.require_integers(op.k)
        dims, k = self.check_axes(op.x, op.axis), self.scalar(op.k)
        if k is not None:
            self.require_size(k, "k")
            self.require(at_least(dims[op.axis], k), f"the axis has fewer than {k} elements")
        shape = replaced(dims, op.axis, self.or_fresh(k))
        return [self.moved(op.x, shape), TensorType(INT64, shape)]


def _rows(elements: Array, axes: Sequence[int]) -> list[list[Size]]:
    """For each element of the result, those that go into it."""
    moved = np.moveaxis(elements, axes, range(len(axes)))
    length = int(np.prod(moved.shape[: len(axes)]))
    return list(moved.reshape(length, -1).T.tolist())
