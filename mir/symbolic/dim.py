"""Symbolic dims: integer expressions over named sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

from mir.symbolic import simplifier
from mir.symbolic import terms as poly
from mir.symbolic.bounds import Interval, interval
from mir.symbolic.terms import Atom, Kind, Terms
from mir.symbolic.text import format_terms


def _operator(
    function: Callable[[Terms, Terms], Terms], reflected: bool = False
) -> Callable[[Dim, Size], Size]:
    def method(self: Dim, other: Size) -> Size:
        if not isinstance(other, (int, Dim, Integral)):
            return NotImplemented
        left, right = self._terms, terms_of(other)
        return size_of(function(right, left) if reflected else function(left, right))

    return method


class Dim:
    """A size that is not a constant: a sum of products of symbols, quotients, minima and maxima.

    Arithmetic follows Python's integers, and gives an `int` where the result is a constant.
    `==` compares the simplified forms, so two dims that differ may still have equal values.
    """

    __slots__ = ("_terms",)

    def __init__(self, terms: Terms) -> None:
        self._terms = terms

    @property
    def symbols(self) -> frozenset[str]:
        """The names of the symbols that it depends on."""
        return poly.symbols_of(self._terms)

    @property
    def name(self) -> str | None:
        """The symbol's name, if this is a lone symbol."""
        atom = poly.as_atom(self._terms)
        return atom.name if atom is not None and atom.kind is Kind.SYMBOL else None

    def evaluate(self, values: Mapping[str, int]) -> int:
        """Its value, given a value for each of its symbols."""
        return poly.evaluate(self._terms, values)

    def substitute(self, values: Mapping[str, Size]) -> Size:
        """The size that results when some symbols are replaced, all at once."""

        def replace(atom: Atom) -> Terms | None:
            if atom.kind is Kind.SYMBOL and atom.name in values:
                return terms_of(values[atom.name])
            return None

        return size_of(simplifier.rewrite(self._terms, replace))

    __add__ = __radd__ = _operator(poly.add)
    __mul__ = __rmul__ = _operator(poly.multiply)
    __sub__ = _operator(poly.subtract)
    __rsub__ = _operator(poly.subtract, reflected=True)
    __floordiv__ = _operator(simplifier.floor_divide)
    __rfloordiv__ = _operator(simplifier.floor_divide, reflected=True)
    __mod__ = _operator(simplifier.remainder)
    __rmod__ = _operator(simplifier.remainder, reflected=True)

    def __neg__(self) -> Dim:
        return Dim(poly.scale(self._terms, -1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(self._terms)

    def __repr__(self) -> str:
        return format_terms(self._terms)

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim, (self._terms,)


Size: TypeAlias = int | Dim


def terms_of(size: Size) -> Terms:
    return size._terms if isinstance(size, Dim) else poly.constant(operator.index(size))


def size_of(terms: Terms) -> Size:
    value = poly.as_constant(terms)
    return Dim(terms) if value is None else value


def symbol(name: str, minimum: int | None = 1) -> Dim:
    """A named size that is at least `minimum`; None allows any integer."""
    low = -math.inf if minimum is None else minimum
    return Dim(poly.of_atom(poly.make_atom(Kind.SYMBOL, name, (), low, math.inf)))


def symbols_in(size: Size) -> dict[str, Dim]:
    """The symbols of a size, by name."""
    atoms = poly.all_atoms(terms_of(size))
    return {atom.name: Dim(poly.of_atom(atom)) for atom in atoms if atom.kind is Kind.SYMBOL}


def minimum(a: Size, b: Size) -> Size:
    return _extremum(Kind.MINIMUM, [a, b])


def maximum(a: Size, b: Size) -> Size:
    return _extremum(Kind.MAXIMUM, [a, b])


def extremum_operands(size: Size) -> list[Size]:
    """The operands of the size's outermost minima and maxima, each once."""
    atoms = (a for a in poly.atoms_of(terms_of(size)) if a.kind in (Kind.MINIMUM, Kind.MAXIMUM))
    return list(dict.fromkeys(size_of(operand) for atom in atoms for operand in atom.operands))


def expression_weight(size: Size) -> int:
    """The count of its terms and factors, at every depth."""
    return poly.weight(terms_of(size))


def has_quotient(size: Size) -> bool:
    return any(atom.kind is Kind.QUOTIENT for atom in poly.atoms_of(terms_of(size)))


def ceil_div(a: Size, b: Size) -> Size:
    """`a / b`, rounded up."""
    if isinstance(b, Dim) and bounds(b)[0] >= 0:
        return (a + b - 1) // b if exact_div(a, b) is None else a // b
    return -(-a // b)


def exact_div(a: Size, b: Size) -> Size | None:
    """`a / b` if that leaves no remainder whatever the symbols are, else None."""
    quotient = poly.divide(terms_of(a), terms_of(b))
    return None if quotient is None else size_of(quotient)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def total(sizes: Iterable[Size]) -> Size:
    """Their sum, in one step."""
    return size_of(poly.collect(term for size in sizes for term in terms_of(size)))


def largest(sizes: Iterable[Size]) -> Size:
    """Their maximum, in one step."""
    return _extremum(Kind.MAXIMUM, list(sizes))


def smallest(sizes: Iterable[Size]) -> Size:
    """Their minimum, in one step."""
    return _extremum(Kind.MINIMUM, list(sizes))


def _extremum(kind: Kind, sizes: list[Size]) -> Size:
    if (numbers := all_static(sizes)) is not None:
        return max(numbers) if kind is Kind.MAXIMUM else min(numbers)
    return size_of(simplifier.extremum(kind, map(terms_of, sizes)))


def all_static(sizes: Sequence[object]) -> list[int] | None:
    """The sizes, if each is a plain number."""
    numbers = [size for size in sizes if isinstance(size, int)]
    return numbers if len(numbers) == len(sizes) else None


def bounds(size: Size) -> Interval:
    """A least and a greatest value, which are infinite floats where there is no limit."""
    return interval(size._terms) if isinstance(size, Dim) else (size, size)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    return size.evaluate(values) if isinstance(size, Dim) else size


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    return size.substitute(values) if isinstance(size, Dim) else size
