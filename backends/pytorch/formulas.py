"""The formulas that PyTorch stores as text, in sympy's spelling or in Python's. They are never evaluated."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

from mir.symbolic import dim
from mir.symbolic.condition import Condition, any_of, at_least, equal
from mir.symbolic.dim import Size

_LONGEST_TEXT = 20_000
_MOST_CLAUSES = 64

Clauses = list[Condition]
"""Conditions that must all hold."""
LookUp = Callable[[ast.expr], Size | None]
"""The size that a part of a formula names, if it names one."""


class InexpressibleError(Exception):
    """The formula is no expression of whole sizes, or no condition on them."""


class _Ratio(NamedTuple):
    """A float, over a denominator that is positive."""

    above: Size
    below: Size = 1


def parse(text: str) -> ast.expr | None:
    try:
        return ast.parse(text, mode="eval").body if len(text) <= _LONGEST_TEXT else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def size_of(formula: ast.expr, look_up: LookUp) -> Size:
    return _whole(_read(formula, look_up))


def clauses_of(formula: ast.expr, look_up: LookUp) -> Clauses:
    if not isinstance(clauses := _read(formula, look_up), list):
        raise InexpressibleError
    return clauses


def _read(formula: ast.expr, look_up: LookUp) -> object:
    try:
        return _visit(formula, look_up)
    except (RecursionError, ArithmeticError, TypeError, ValueError):
        raise InexpressibleError from None


def _visit(node: ast.expr, look_up: LookUp) -> Any:
    if (size := look_up(node)) is not None:
        return size
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Constant(value=float(real)):
            return _float(real)
        case ast.Call(func=ast.Name(id="Float"), args=[ast.Constant(value=str(digits))]):
            return _float(float(digits))
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=operands):
            pass
        case (
            ast.BinOp(left=left, op=sign, right=right)
            | ast.Compare(left=left, ops=[sign], comparators=[right])
        ):
            function, operands = type(sign).__name__, [left, right]
        case ast.UnaryOp(op=unary, operand=operand):
            function, operands = type(unary).__name__, [operand]
        case ast.BoolOp(op=connective, values=operands):
            function = type(connective).__name__
        case _:
            raise InexpressibleError
    if function in ("Unequality", "NotEq") and _excludes_a_size_of_one(*operands):
        return []
    if function not in _FUNCTIONS:
        raise InexpressibleError
    result = _FUNCTIONS[function](*(_visit(each, look_up) for each in operands))
    if any(isinstance(part, int) and abs(part) > 2**128 for part in _parts(result)):
        raise InexpressibleError
    return result


def _excludes_a_size_of_one(*sides: ast.expr) -> bool:
    """Tracing takes no size to be 1, though the program is right for 1 too. A remainder is no size."""

    def is_remainder(side: ast.expr) -> bool:
        match side:
            case ast.BinOp(op=ast.Mod()) | ast.Call(func=ast.Name(id="Mod" | "PythonMod")):
                return True
        return False

    has_one = any(ast.unparse(side) in ("1", "Integer(1)") for side in sides)
    return has_one and not any(map(is_remainder, sides))


# Numbers


def _float(number: float) -> _Ratio:
    """The fraction that was meant: 0.7 is 7 / 10."""
    meant = Fraction(number).limit_denominator(10_000)
    if not math.isclose(meant, number, rel_tol=1e-12):
        raise InexpressibleError
    return _Ratio(meant.numerator, meant.denominator)


def _parts(value: object) -> tuple[object, ...]:
    return value if isinstance(value, _Ratio) else (value,)


def _ratio(value: object) -> _Ratio:
    return value if isinstance(value, _Ratio) else _Ratio(_whole(value))


def _whole(value: object) -> Size:
    if isinstance(value, _Ratio) and value.below == 1:
        return value.above
    if not isinstance(value, Size):
        raise InexpressibleError
    return value


def _on_wholes(function: Callable[[Size, Size], Size]) -> Callable[..., Size]:
    return lambda *operands: functools.reduce(function, map(_whole, operands))


def _on_ratios(function: Callable[[_Ratio, _Ratio], _Ratio]) -> Callable[..., _Ratio]:
    return lambda *operands: functools.reduce(function, map(_ratio, operands))


def _over_one_denominator(function: Callable[[Size, Size], Size]) -> Callable[..., _Ratio]:
    return _on_ratios(lambda a, b: _Ratio(function(a.above * b.below, b.above * a.below), a.below * b.below))


def _quotient(a: _Ratio, b: _Ratio) -> _Ratio:
    if dim.bounds(b.above)[0] < 0:
        raise InexpressibleError
    return _Ratio(a.above * b.below, a.below * b.above)


def _power(base: Size, exponent: Size) -> Size:
    if not isinstance(exponent, int) or not 0 <= exponent <= 8:
        raise InexpressibleError
    return dim.product([base] * exponent)


def _truncated(above: Size, below: Size) -> Size:
    return dim.maximum(above, 0) // below - dim.maximum(-above, 0) // below


# Conditions


def _comparison(relation: Callable[[Size, Size], Condition]) -> Callable[[object, object], Clauses]:
    def compare(left: object, right: object) -> Clauses:
        a, b = _ratio(left), _ratio(right)
        return [relation(a.above * b.below, b.above * a.below)]

    return compare


def _all(*sides: object) -> Clauses:
    if not all(isinstance(side, list) for side in sides):
        raise InexpressibleError
    return [clause for side in sides if isinstance(side, list) for clause in side]


def _any(*sides: object) -> Clauses:
    options = [_all(side) for side in sides]
    if math.prod(map(len, options)) > _MOST_CLAUSES:
        raise InexpressibleError
    return [any_of(*choice) for choice in itertools.product(*options)]


_SPELLINGS: dict[str, Callable[..., Any]] = {  # sympy's names, then those of Python and its syntax tree
    "Integer": _whole,
    "ToFloat sym_float float": _ratio,
    "TruncToInt trunc": lambda x: _truncated(*_ratio(x)),
    "FloorToInt floor": lambda x: operator.floordiv(*_ratio(x)),
    "CeilToInt ceil": lambda x: dim.ceil_div(*_ratio(x)),
    "USub": lambda x: _Ratio(-_ratio(x).above, _ratio(x).below),
    "Add": _over_one_denominator(operator.add),
    "Sub": _over_one_denominator(operator.sub),
    "Max max sym_max": _over_one_denominator(dim.maximum),
    "Min min sym_min": _over_one_denominator(dim.minimum),
    "Mul Mult": _on_ratios(lambda a, b: _Ratio(a.above * b.above, a.below * b.below)),
    "Rational IntTrueDiv FloatTrueDiv Div": _on_ratios(_quotient),
    "FloorDiv CleanDiv": _on_wholes(operator.floordiv),
    "CeilDiv": _on_wholes(dim.ceil_div),
    "Mod PythonMod": _on_wholes(operator.mod),
    "Pow PowByNatural": _on_wholes(_power),
    "Equality Eq": _comparison(equal),
    "Unequality NotEq": _comparison(lambda a, b: any_of(at_least(a, b + 1), at_least(b, a + 1))),
    "GreaterThan GtE": _comparison(at_least),
    "LessThan LtE": _comparison(lambda a, b: at_least(b, a)),
    "StrictGreaterThan Gt": _comparison(lambda a, b: at_least(a, b + 1)),
    "StrictLessThan Lt": _comparison(lambda a, b: at_least(b, a + 1)),
    "And": _all,
    "Or": _any,
}
_FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}
