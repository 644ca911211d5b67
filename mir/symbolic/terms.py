"""The representation behind `Dim`: polynomials with integer coefficients over atoms.

An atom is a variable of the polynomial: a symbol, a floor division, a minimum or a
maximum. Polynomials are sorted tuples, so equal ones compare equal and hash alike.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import Any, TypeAlias

from mir.base.errors import LimitError, MirError
from mir.base.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_WEIGHT

Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "tuple[tuple[Monomial, int], ...]"
"""Pairs of monomial and coefficient, highest degree first. The constant's monomial is empty."""

Bound: TypeAlias = int | float
"""An integer, or an infinity."""

MAX_COEFFICIENT = 1 << 256

ONE: Terms = (((), 1),)


class Kind(IntEnum):
    SYMBOL = 0
    QUOTIENT = 1
    MINIMUM = 2
    MAXIMUM = 3


class Atom:
    """A factor of a monomial. Atoms are interned, so they compare and hash by identity."""

    __slots__ = (
        "__weakref__",
        "depth",
        "high",
        "key",
        "kind",
        "low",
        "name",
        "operands",
        "symbols",
        "weight",
    )

    def __init__(self, kind: Kind, name: str, operands: tuple[Terms, ...], low: Bound, high: Bound) -> None:
        self.kind = kind
        self.name = name
        self.operands = operands
        self.low = low
        self.high = high
        inner = [atom for operand in operands for atom in atoms_of(operand)]
        self.depth: int = 1 + max((atom.depth for atom in inner), default=0)
        self.weight: int = 1 + sum(map(weight, operands))
        if self.depth > MAX_EXPRESSION_DEPTH or self.weight > MAX_EXPRESSION_WEIGHT:
            raise too_large()
        self.symbols: frozenset[str]
        self.key: tuple[Any, ...]
        if kind is Kind.SYMBOL:
            self.symbols = frozenset([name])
            self.key = (kind.value, name, low, high)
        else:
            self.symbols = frozenset().union(*(atom.symbols for atom in inner))
            self.key = (kind.value, *map(sort_key, operands))

    def __reduce__(self) -> tuple[Any, ...]:
        return make_atom, (self.kind, self.name, self.operands, self.low, self.high)


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Atom] = weakref.WeakValueDictionary()
_interning = threading.Lock()


def make_atom(kind: Kind, name: str, operands: tuple[Terms, ...], low: Bound, high: Bound) -> Atom:
    identity = (name, low, high) if kind is Kind.SYMBOL else (kind, operands)
    with _interning:
        atom = _interned.get(identity)
        if atom is None:
            atom = _interned[identity] = Atom(kind, name, operands, low, high)
        return atom


def too_large() -> LimitError:
    return LimitError(
        "A symbolic size has grown too large to work with. "
        "With shapes= or --shape, give one name to the input dims that are always equal "
        "(--shape ids=N,T --shape mask=N,T), or give some of them fixed sizes."
    )


def constant(value: int) -> Terms:
    return (((), value),) if value else ()


def of_atom(atom: Atom) -> Terms:
    return (((atom,), 1),)


def constant_part(terms: Terms) -> int:
    return terms[-1][1] if terms and not terms[-1][0] else 0


def variable_part(terms: Terms) -> Terms:
    return terms[:-1] if terms and not terms[-1][0] else terms


def as_constant(terms: Terms) -> int | None:
    if not terms:
        return 0
    return None if terms[0][0] else terms[0][1]


def as_atom(terms: Terms) -> Atom | None:
    if len(terms) == 1 and terms[0][1] == 1 and len(terms[0][0]) == 1:
        return terms[0][0][0]
    return None


def atoms_of(terms: Terms) -> Iterator[Atom]:
    """The outermost atoms, with repeats."""
    return (atom for monomial, _ in terms for atom in monomial)


def all_atoms(terms: Terms) -> Iterator[Atom]:
    """The atoms at every depth, with repeats."""
    for atom in atoms_of(terms):
        yield atom
        for operand in atom.operands:
            yield from all_atoms(operand)


def symbols_of(terms: Terms) -> frozenset[str]:
    return frozenset().union(*(atom.symbols for atom in atoms_of(terms)))


def weight(terms: Terms) -> int:
    """A measure of how long the expression is when written out."""
    return len(terms) + sum(atom.weight for monomial, _ in terms for atom in monomial)


def sort_key(terms: Terms) -> tuple[Any, ...]:
    return tuple((_term_order(term), term[1]) for term in terms)


def _atom_order(atom: Atom) -> tuple[Any, ...]:
    return atom.key


def _term_order(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    """Graded lexicographic order, which multiplication preserves: `divide` relies on that."""
    return -len(term[0]), tuple([atom.key for atom in term[0]])


def collect(pairs: Iterable[tuple[Monomial, int]]) -> Terms:
    """The canonical form of a sum of terms."""
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in pairs:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    terms = tuple(sorted([term for term in sums.items() if term[1]], key=_term_order))
    if weight(terms) > MAX_EXPRESSION_WEIGHT or any(abs(value) > MAX_COEFFICIENT for _, value in terms):
        raise too_large()
    return terms


def shift(terms: Terms, offset: int) -> Terms:
    return variable_part(terms) + constant(constant_part(terms) + offset)


def scale(terms: Terms, factor: int) -> Terms:
    if factor == 1:
        return terms
    if factor == 0:
        return ()
    scaled = tuple([(monomial, coefficient * factor) for monomial, coefficient in terms])
    if any(abs(coefficient) > MAX_COEFFICIENT for _, coefficient in scaled):
        raise too_large()
    return scaled


def add(left: Terms, right: Terms) -> Terms:
    if (offset := as_constant(right)) is not None:
        return shift(left, offset)
    if (offset := as_constant(left)) is not None:
        return shift(right, offset)
    return collect(left + right)


def subtract(left: Terms, right: Terms) -> Terms:
    return () if left == right else add(left, scale(right, -1))


def multiply(left: Terms, right: Terms) -> Terms:
    if (factor := as_constant(right)) is not None:
        return scale(left, factor)
    if (factor := as_constant(left)) is not None:
        return scale(right, factor)
    if len(left) * len(right) > 10 * MAX_EXPRESSION_WEIGHT:
        raise too_large()
    return collect(
        (tuple(sorted(first + second, key=_atom_order)), a * b) for first, a in left for second, b in right
    )


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """The monomial divided by the factors, or None if it lacks one of them."""
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def divide(dividend: Terms, divisor: Terms) -> Terms | None:
    """The polynomial that gives `dividend` when multiplied by `divisor`, if there is one."""
    if not divisor:
        return None
    leading, leading_coefficient = divisor[0]
    quotient: list[tuple[Monomial, int]] = []
    while dividend:
        monomial = without(dividend[0][0], leading)
        coefficient, remainder = divmod(dividend[0][1], leading_coefficient)
        if monomial is None or remainder or len(quotient) > MAX_EXPRESSION_WEIGHT:
            return None
        quotient.append((monomial, coefficient))
        dividend = subtract(dividend, multiply(divisor, (quotient[-1],)))
    return tuple(quotient)


def content(terms: Terms) -> int:
    """The greatest common divisor of the coefficients."""
    return math.gcd(*(coefficient for _, coefficient in terms))


def common_factors(terms: Terms) -> Monomial:
    """The atoms that every term has."""
    common: list[Atom] = []
    for atom in terms[0][0] if terms else ():
        if all(monomial.count(atom) > common.count(atom) for monomial, _ in terms):
            common.append(atom)
    return tuple(common)


def cancel(terms: Terms, factors: Monomial = (), divisor: int = 1) -> Terms:
    """Divide by atoms that every term has, and round each coefficient down after dividing it."""
    pairs = ((without(monomial, factors) or (), value // divisor) for monomial, value in terms)
    return tuple(pair for pair in pairs if pair[1])


def evaluate(terms: Terms, values: Mapping[str, int]) -> int:
    total = 0
    for monomial, value in terms:
        for atom in monomial:
            value *= _evaluate_atom(atom, values)
        total += value
    return total


def _evaluate_atom(atom: Atom, values: Mapping[str, int]) -> int:
    if atom.kind is Kind.SYMBOL:
        if atom.name not in values:
            raise MirError(f"The symbol {atom.name!r} has no value.")
        return int(values[atom.name])
    operands = [evaluate(operand, values) for operand in atom.operands]
    if atom.kind is Kind.QUOTIENT:
        if operands[1] == 0:
            raise MirError("A size is divided by zero.")
        return operands[0] // operands[1]
    return min(operands) if atom.kind is Kind.MINIMUM else max(operands)
