"""The least and the greatest element that an integer tensor can hold, to tell when int32 will do."""

from __future__ import annotations

import math
from typing import NamedTuple

from mir import ops
from mir.core.operation import Operation
from mir.core.types import finite_range, is_float
from mir.core.value import Value
from mir.core.visitor import Visitor
from mir.symbolic.dim import Size, all_static, bounds

LARGEST_SIZE = 2**30
"""Of one free dim. LiteRT counts a whole tensor's elements in int32, so no usable model comes near it."""


class Range(NamedTuple):
    low: float
    high: float

    @property
    def fits_int32(self) -> bool:
        return self.low >= -(2**31) and self.high < 2**31

    @property
    def reach(self) -> float:
        return max(-self.low, self.high)


_ANY = Range(-math.inf, math.inf)


class Ranges(Visitor[Range]):
    """`visit_X` bounds all the integer results of an op."""

    def __init__(self) -> None:
        self._known: dict[Value, Range] = {}

    def assume(self, value: Value, known: Range) -> None:
        self._known[value] = known

    def of(self, value: Value) -> Range:
        pending = [value]
        while pending:
            last = pending[-1]
            operands = last.producer.inputs if last.producer and _is_integral(last) else ()
            if missing := [x for x in operands if x not in self._known and _is_integral(x)]:
                pending += missing
            elif pending.pop() not in self._known:
                self._known[last] = self._bounded(last)
        return self._known[value]

    def _bounded(self, value: Value) -> Range:
        if not _is_integral(value):
            return _ANY
        if value.type.contents and (numbers := all_static(value.type.contents)) is not None:
            return Range(min(numbers), max(numbers))
        found = _ANY if value.producer is None else self.visit(value.producer)
        lowest, highest = finite_range(value.known_dtype)
        if not lowest <= found.low <= found.high <= highest:  # It may wrap around.
            found = Range(lowest, highest)
        sizes = [size for size in value.type.contents or () if size is not None]
        if sizes and len(sizes) == len(value.type.contents or ()):
            return Range(max(found.low, min(bounds(size)[0] for size in sizes)), found.high)
        return found

    def visit_Operation(self, op: Operation) -> Range:
        if not op.keeps_scale or not op.data_operands:
            return _ANY
        parts = [self.of(x) for x in op.data_operands]
        if isinstance(op, ops.Pad):
            parts.append(Range(0, 0) if op.fill is None else self.of(op.fill))
        return _union(parts)

    def visit_Constant(self, op: ops.Constant) -> Range:
        array = op.constant_result()
        return _ANY if array is None or not array.size else Range(int(array.min()), int(array.max()))

    def visit_Shape(self, op: Operation) -> Range:
        return Range(0, max(map(_largest, op.inputs[0].shape or ()), default=LARGEST_SIZE))

    visit_NonZero = visit_ArgReduce = visit_NonMaxSuppression = visit_Shape

    def visit_TopK(self, op: ops.TopK) -> Range:
        return (
            self.visit_Shape(op) if not _is_integral(op.x) else _union([self.of(op.x), self.visit_Shape(op)])
        )

    def visit_Range(self, op: ops.Range) -> Range:
        if self.of(op.start) == (0, 0) and self.of(op.step) == (1, 1):  # Its length is a size.
            return Range(0, max(min(self.of(op.stop).high, LARGEST_SIZE), 0))
        return _union([self.of(op.start), self.of(op.stop)])

    def visit_Cast(self, op: ops.Cast) -> Range:
        return self.of(op.x)

    def visit_Neg(self, op: ops.Neg) -> Range:
        return Range(-self.of(op.x).high, -self.of(op.x).low)

    def visit_Abs(self, op: ops.Abs) -> Range:
        return Range(0, self.of(op.x).reach)

    def visit_Add(self, op: ops.Add) -> Range:
        a, b = self.of(op.a), self.of(op.b)
        return Range(a.low + b.low, a.high + b.high)

    def visit_Sub(self, op: ops.Sub) -> Range:
        a, b = self.of(op.a), self.of(op.b)
        return Range(a.low - b.high, a.high - b.low)

    def visit_Mul(self, op: ops.Mul) -> Range:
        products = [a * b for a in self.of(op.a) for b in self.of(op.b)]
        return Range(min(products), max(products))

    def visit_Div(self, op: ops.Div | ops.FloorDiv) -> Range:
        a, b = self.of(op.a), self.of(op.b)
        if b.low < 0:
            return Range(-a.reach, a.reach)
        return Range(min(a.low // max(b.low, 1), 0), max(a.high, 0) // max(b.low, 1))

    visit_FloorDiv = visit_Div

    def visit_Mod(self, op: ops.Mod) -> Range:
        b = self.of(op.b)
        is_positive = (b if op.sign == "divisor" else self.of(op.a)).low >= 0
        return Range(0 if is_positive else -b.reach, b.reach)

    def visit_Max(self, op: ops.Max | ops.Min) -> Range:
        pick = max if isinstance(op, ops.Max) else min
        return Range(*map(pick, self.of(op.a), self.of(op.b)))

    visit_Min = visit_Max

    def visit_ReduceSum(self, op: ops.ReduceSum | ops.Cumulative) -> Range:
        if op.x.shape is None or (isinstance(op, ops.Cumulative) and op.function != "sum"):
            return _ANY
        axes = (op.axis,) if isinstance(op, ops.Cumulative) else op.reduced_axes(op.x.rank)
        count, x = math.prod(_largest(op.x.dims[axis]) for axis in axes), self.of(op.x)
        return Range(min(x.low, 0) * count, max(x.high, 0) * count)

    visit_Cumulative = visit_ReduceSum


def _is_integral(value: Value) -> bool:
    return value.dtype is not None and not is_float(value.dtype) and value.quantization is None


def _largest(size: Size) -> int:
    return size if isinstance(size, int) else LARGEST_SIZE


def _union(parts: list[Range]) -> Range:
    return Range(min(part.low for part in parts), max(part.high for part in parts))
