"""Arithmetic, logic and comparison."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mir import ops
from mir.core.types import Array
from mir.core.visitor import Visitor

from . import special
from .numerics import as_float, convert, divide, in_floats, widen, widened

_TRIGONOMETRIC: dict[str, np.ufunc] = {
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}


def _exact(function: Callable[..., Any]) -> Callable[..., Array]:
    """A kernel under which integers stay integers."""
    return widened(lambda self, op, *operands: function(*operands))


def _real(function: Callable[..., Any]) -> Callable[..., Array]:
    return in_floats(lambda self, op, *operands: function(*operands))


def _rounding(function: np.ufunc) -> Callable[..., Array]:
    return _exact(lambda x: function(x) if x.dtype.kind == "f" else x)


def _predicate(function: np.ufunc) -> Callable[..., Array]:
    return lambda self, op, *operands: function(*map(widen, operands))


def _check_divisor(op: ops.Binary, a: Array, b: Array) -> None:
    if b.dtype.kind in "iu" and a.size and not b.all():
        op.reject("divides an integer by zero.")


def _integer_power(base: Array, exponent: Array) -> Array:
    """A negative exponent gives 1 / base ** -exponent, truncated."""
    power = np.power(base.astype(np.int64), np.abs(exponent.astype(np.int64)))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, power)


class ElementwiseKernels(Visitor[Any]):
    visit_Abs = _exact(np.abs)
    visit_Neg = _exact(np.negative)
    visit_Sign = _exact(np.sign)
    visit_Not = _exact(np.invert)
    visit_Add = _exact(np.add)
    visit_Sub = _exact(np.subtract)
    visit_Mul = _exact(np.multiply)
    visit_Max = _exact(np.maximum)
    visit_Min = _exact(np.minimum)
    visit_And = _exact(np.bitwise_and)
    visit_Or = _exact(np.bitwise_or)
    visit_Xor = _exact(np.bitwise_xor)

    visit_Sqrt = _real(np.sqrt)
    visit_Rsqrt = _real(lambda x: 1 / np.sqrt(x))
    visit_Reciprocal = _real(np.reciprocal)
    visit_Exp = _real(np.exp)
    visit_Expm1 = _real(np.expm1)
    visit_Log = _real(np.log)
    visit_Log1p = _real(np.log1p)
    visit_Log2 = _real(special.in_float64(np.log2))
    visit_Log10 = _real(special.in_float64(np.log10))
    visit_Erf = _real(special.erf)
    visit_Erfc = _real(special.from_scipy("erfc"))
    visit_Erfinv = _real(special.from_scipy("erfinv"))
    visit_Lgamma = _real(special.lgamma)
    visit_Atan2 = _real(np.arctan2)

    visit_Floor = _rounding(np.floor)
    visit_Ceil = _rounding(np.ceil)
    visit_Round = _rounding(np.rint)

    visit_IsNaN = _predicate(np.isnan)
    visit_Equal = _predicate(np.equal)
    visit_Less = _predicate(np.less)
    visit_LessEqual = _predicate(np.less_equal)
    visit_Greater = _predicate(np.greater)
    visit_GreaterEqual = _predicate(np.greater_equal)

    @in_floats
    def visit_Trigonometric(self, op: ops.Trigonometric, x: Array) -> Array:
        return np.asarray(_TRIGONOMETRIC[op.function](x))

    def visit_Cast(self, op: ops.Cast, x: Array) -> Array:
        return convert(x, op.dtype, saturate=op.saturate)

    @widened
    def visit_Div(self, op: ops.Div, a: Array, b: Array) -> Array:
        _check_divisor(op, a, b)
        return divide(a, b)

    @widened
    def visit_FloorDiv(self, op: ops.FloorDiv, a: Array, b: Array) -> Array:
        _check_divisor(op, a, b)
        return a // b

    @widened
    def visit_Mod(self, op: ops.Mod, a: Array, b: Array) -> Array:
        _check_divisor(op, a, b)
        return np.mod(a, b) if op.sign == "divisor" else np.fmod(a, b)

    @widened
    def visit_Pow(self, op: ops.Pow, base: Array, exponent: Array) -> Array:
        if base.dtype.kind in "iu" and exponent.dtype.kind in "iu":
            return _integer_power(base, exponent)
        base = as_float(base)
        if exponent.size == 1 and exponent.ndim <= base.ndim and exponent.item() in (2, 3):
            return base * base if exponent.item() == 2 else base * base * base  # many times faster
        return np.power(base, exponent)

    @widened
    def visit_Shift(self, op: ops.Shift, a: Array, b: Array) -> Array:
        return a << b if op.direction == "left" else a >> b

    def visit_Select(self, op: ops.Select, condition: Array, if_true: Array, if_false: Array) -> Array:
        return np.where(condition, if_true, if_false)
