"""Symbolic evaluation of elementwise ops, one element at a time. A boolean is a size that is 0 or 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import DType, Ratio
from mir.core.visitor import Visitor
from mir.shapes import reals
from mir.shapes.contents import Element
from mir.shapes.reals import Real
from mir.symbolic.condition import Condition, any_of, at_least, equal
from mir.symbolic.dim import Size, maximum, minimum

_MAX_EXPONENT = 64

_FLOAT_FUNCTIONS: dict[type[Operation], Callable[..., Any]] = {
    ops.Add: np.add,
    ops.Sub: np.subtract,
    ops.Mul: np.multiply,
    ops.Div: np.divide,
    ops.Neg: np.negative,
    ops.Abs: np.abs,
    ops.Sqrt: np.sqrt,
    ops.Reciprocal: np.reciprocal,
    ops.Floor: np.floor,
    ops.Ceil: np.ceil,
    ops.Round: np.rint,
    ops.Max: np.maximum,
    ops.Min: np.minimum,
}
"""Those that IEEE 754 rounds correctly, so that every back end gets the same float."""


class IntegerArithmetic(Visitor[Size | None]):
    """Each method takes the op and its operands' elements, and gives None where it cannot tell."""

    def __init__(self, holds: Callable[[Condition], bool | None], dtype: DType | None) -> None:
        self._holds = holds
        self._is_boolean = dtype == np.bool_

    def is_at_least(self, a: Size, b: Size) -> Size:
        known = self._holds(at_least(a, b))
        return minimum(maximum(a - b + 1, 0), 1) if known is None else int(known)

    def is_equal(self, a: Size, b: Size) -> Size:
        known = self._holds(equal(a, b))
        return 1 - minimum(maximum(a - b, b - a), 1) if known is None else int(known)

    def _is_nonzero(self, size: Size) -> bool:
        return bool(self._holds(any_of(at_least(size, 1), at_least(-1, size))))

    def visit_Operation(self, op: Operation, *operands: Size) -> None:
        return None

    def visit_Neg(self, op: ops.Neg, x: Size) -> Size:
        return -x

    def visit_Abs(self, op: ops.Abs, x: Size) -> Size:
        return maximum(x, -x)

    def visit_Sign(self, op: ops.Sign, x: Size) -> Size:
        return minimum(maximum(x, -1), 1)

    def visit_Relu(self, op: ops.Relu, x: Size) -> Size:
        return maximum(x, 0)

    def visit_Clip(self, op: ops.Clip, x: Size) -> Size | None:
        for limit, choose in ((op.min, maximum), (op.max, minimum)):
            if limit is not None:
                if not float(limit).is_integer():
                    return None
                x = choose(x, int(limit))
        return x

    def visit_Add(self, op: ops.Add, a: Size, b: Size) -> Size | None:
        return None if self._is_boolean else a + b

    def visit_Sub(self, op: ops.Sub, a: Size, b: Size) -> Size | None:
        return None if self._is_boolean else a - b

    def visit_Mul(self, op: ops.Mul, a: Size, b: Size) -> Size:
        return a * b

    def visit_FloorDiv(self, op: ops.FloorDiv, a: Size, b: Size) -> Size | None:
        return a // b if self._is_nonzero(b) else None

    def visit_Div(self, op: Operation, a: Size, b: Size) -> Size | None:
        if not self._holds(at_least(b, 1)):
            return self.visit_Div(op, -a, -b) if self._holds(at_least(-1, b)) else None
        if self._holds(at_least(a, 0)):
            return a // b
        return maximum(a, 0) // b - maximum(-a, 0) // b

    def visit_Mod(self, op: ops.Mod, a: Size, b: Size) -> Size | None:
        if op.sign == "divisor":
            return a % b if self._is_nonzero(b) else None
        quotient = self.visit_Div(op, a, b)
        return None if quotient is None else a - b * quotient

    def visit_Pow(self, op: ops.Pow, a: Size, b: Size) -> Size | None:
        if not isinstance(b, int) or not 0 <= b <= (_MAX_EXPONENT if isinstance(a, int) else 4):
            return None
        power: Size = 1
        for _ in range(b):
            power = power * a
        # Kernels may go through doubles, which hold no more.
        return None if isinstance(power, int) and abs(power) > 1 << 53 else power

    def visit_Max(self, op: ops.Max, a: Size, b: Size) -> Size:
        return maximum(a, b)

    def visit_Min(self, op: ops.Min, a: Size, b: Size) -> Size:
        return minimum(a, b)

    def visit_Not(self, op: ops.Not, x: Size) -> Size:
        return 1 - x if self._is_boolean else -x - 1

    def visit_And(self, op: ops.And, a: Size, b: Size) -> Size | None:
        if isinstance(a, int) and isinstance(b, int):
            return a & b
        return minimum(a, b) if self._is_boolean else None

    def visit_Or(self, op: ops.Or, a: Size, b: Size) -> Size | None:
        if isinstance(a, int) and isinstance(b, int):
            return a | b
        return maximum(a, b) if self._is_boolean else None

    def visit_Xor(self, op: ops.Xor, a: Size, b: Size) -> Size | None:
        if isinstance(a, int) and isinstance(b, int):
            return a ^ b
        return maximum(a - b, b - a) if self._is_boolean else None

    def visit_Equal(self, op: ops.Equal, a: Size, b: Size) -> Size:
        return self.is_equal(a, b)

    def visit_Less(self, op: ops.Less, a: Size, b: Size) -> Size:
        return self.is_at_least(b, a + 1)

    def visit_LessEqual(self, op: ops.LessEqual, a: Size, b: Size) -> Size:
        return self.is_at_least(b, a)

    def visit_Greater(self, op: ops.Greater, a: Size, b: Size) -> Size:
        return self.is_at_least(a, b + 1)

    def visit_GreaterEqual(self, op: ops.GreaterEqual, a: Size, b: Size) -> Size:
        return self.is_at_least(a, b)


def compute(op: Operation, holds: Callable[[Condition], bool | None], *operands: Any) -> Element:
    """One element of an elementwise op's result."""
    if isinstance(op, ops.Select):
        return _select(*operands)
    if any(operand is None for operand in operands):
        return None
    result = _compute_known(op, holds, *operands)
    if not isinstance(result, Ratio):
        return result
    if isinstance(op, ops.Cast):
        return reals.with_formula(result, op.dtype, None if result.is_exact else np.positive, operands)
    function = None if result.is_exact else _FLOAT_FUNCTIONS[type(op)]
    return reals.with_formula(result, op.inputs[0].known_dtype, function, operands)


def _compute_known(op: Operation, holds: Callable[[Condition], bool | None], *operands: Any) -> Element:
    dtype = op.inputs[0].known_dtype
    integers = IntegerArithmetic(holds, dtype)
    if isinstance(op, ops.Cast):
        return _cast(operands[0], op.dtype, integers)
    sizes = [reals.as_size(x) if isinstance(x, float | Ratio) else x for x in operands]
    if dtype.kind != "f" or isinstance(op, ops.Comparison):
        return None if None in sizes else integers.visit(op, *sizes)
    if isinstance(op, ops.Pow):
        return _exact_power(sizes[0], operands[1], dtype)
    if all(isinstance(operand, float) for operand in operands):
        if type(op) not in _FLOAT_FUNCTIONS:
            return None
        with np.errstate(all="ignore"):
            return float(_FLOAT_FUNCTIONS[type(op)](*map(dtype.type, operands)))
    if None not in sizes and not isinstance(op, ops.Div):
        size = integers.visit(op, *sizes)
        if size is not None:
            return reals.from_size(size, dtype)
    return _compute_ratio(op, dtype, *operands)


def _exact_power(base: Size | None, exponent: Element, dtype: DType) -> Real | None:
    """Squares and whole square roots, as in the side of a square grid of patches."""
    if base is not None and exponent in (1, 2):
        return reals.from_size(base if exponent == 1 else base * base, dtype)
    if isinstance(base, int) and base >= 0 and exponent == 0.5 and math.isqrt(base) ** 2 == base:
        return reals.from_size(math.isqrt(base), dtype)
    return None


def _compute_ratio(op: Operation, dtype: DType, a: Real, b: Real = 0.0) -> Real | None:
    match op:
        case ops.Add():
            return reals.add(a, b)
        case ops.Sub():
            return reals.add(a, reals.negate(b))
        case ops.Neg():
            return reals.negate(a)
        case ops.Mul():
            return reals.multiply(a, b, dtype)
        case ops.Div():
            return reals.divide(a, b)
        case ops.Floor() | ops.Ceil():
            size = reals.rounded(a, up=isinstance(op, ops.Ceil))
            return None if size is None else reals.from_size(size, dtype)
    return None


def _select(condition: Size | None, if_true: Element, if_false: Element) -> Element:
    if isinstance(condition, int):
        return if_true if condition else if_false
    if if_true == if_false and not isinstance(if_true, float | Ratio):  # equal ones may differ as floats
        return if_true
    if condition is not None and isinstance(if_true, Size) and isinstance(if_false, Size):
        return if_false + condition * (if_true - if_false)
    return None


def _cast(element: Size | Real, dtype: DType, integers: IntegerArithmetic) -> Element:
    if isinstance(element, float | Ratio):
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                return float(dtype.type(element)) if isinstance(element, float) else element
        down, up = reals.rounded(element, up=False), reals.rounded(element, up=True)
        if down is None or up is None:
            return None
        if dtype.kind == "b":
            return 1 - integers.is_equal(down, 0) * integers.is_equal(up, 0)
        truncated = down if down == up else maximum(down, 0) + minimum(up, 0)
        limits = np.iinfo(dtype)
        overflows = isinstance(truncated, int) and not limits.min <= truncated <= limits.max
        return None if overflows else truncated
    if dtype.kind == "f":
        return reals.from_size(element, dtype)
    return 1 - integers.is_equal(element, 0) if dtype.kind == "b" else element
