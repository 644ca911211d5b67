"""Exact answers about expressions in one symbol.

Without a product of two atoms, such an expression settles into a pattern: from some size on, it
grows by a fixed step in each period. Trying every size up to the end of the first period
therefore decides a condition for all sizes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import NDArray

from mir.symbolic import terms as poly
from mir.symbolic.condition import Condition, Relation
from mir.symbolic.simplifier import constant_divisor
from mir.symbolic.terms import Atom, Bound, Kind, Terms

MAX_SIZES_TRIED = 1 << 18
_MAX_MAGNITUDE = 1 << 40  # Keeps the values within int64.

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class _Growth:
    """From `start` on, `f(x) - slope * x` repeats with `period` and lies in `below..above`."""

    slope: Fraction
    below: Fraction
    above: Fraction
    start: int = 0
    period: int = 1


@dataclass(frozen=True)
class Enumeration:
    """Finitely many sizes that decide a condition: its results on the last `period` repeat up to `high`."""

    sizes: Integers
    period: int
    high: Bound

    def values(self, terms: Terms) -> Integers:
        total = np.full_like(self.sizes, poly.constant_part(terms))
        for (atom,), coefficient in poly.variable_part(terms):
            total += coefficient * self._atom_values(atom)
        return total

    def _atom_values(self, atom: Atom) -> Integers:
        if atom.kind is Kind.SYMBOL:
            return self.sizes
        if atom.kind is Kind.QUOTIENT:
            return self.values(atom.operands[0]) // poly.constant_part(atom.operands[1])
        choose = np.minimum if atom.kind is Kind.MINIMUM else np.maximum
        return reduce(choose, map(self.values, atom.operands))

    def relation_holds(self, relation: Relation) -> Flags:
        values = self.values(relation.terms)
        if relation.operator == ">=":
            return values >= 0
        return ~(values % relation.modulus if relation.operator == "%" else values).astype(bool)

    def all_hold(self, conditions: Iterable[Condition]) -> Flags:
        valid = np.ones(len(self.sizes), bool)
        for condition in conditions:
            options = map(self.relation_holds, condition.relations)
            valid &= reduce(np.logical_or, options, np.zeros_like(valid))
        return valid


def only_symbol(expressions: Iterable[Terms]) -> Atom | None:
    found = {a for terms in expressions for a in poly.all_atoms(terms) if a.kind is Kind.SYMBOL}
    return found.pop() if len(found) == 1 else None


def plan_enumeration(conditions: Iterable[Condition], low: Bound, high: Bound) -> Enumeration | None:
    """The sizes that decide the conditions over `low..high`; None if they are too many, or not periodic."""
    if isinstance(low, float) or abs(low) > _MAX_MAGNITUDE:
        return None
    start, period = low, 1
    for condition in conditions:
        for relation in condition.relations:
            if (pattern := _pattern(relation)) is None:
                return None
            start, period = max(start, pattern[0]), math.lcm(period, pattern[1])
    end = int(min(start + period, high + 1))
    if end - low > MAX_SIZES_TRIED:
        return None
    return Enumeration(np.arange(low, end, dtype=np.int64), period, high)


def is_periodic(condition: Condition) -> bool:
    """Whether enumerating sizes can decide it, given that it has one symbol."""
    patterns = map(_pattern, condition.relations)
    return all(each is not None and sum(each) < MAX_SIZES_TRIED for each in patterns)


def slope_of(terms: Terms) -> Fraction | None:
    growth = _growth(terms)
    return None if growth is None else growth.slope


@lru_cache(maxsize=1 << 10)
def _pattern(relation: Relation) -> tuple[int, int] | None:
    """The size from which the relation's truth repeats, and its period."""
    growth = _growth(relation.terms)
    if growth is None or relation.modulus > _MAX_MAGNITUDE:
        return None
    if relation.operator == "%":
        turn = (growth.slope / relation.modulus).denominator
        return growth.start, math.lcm(growth.period, turn)
    if growth.slope == 0:
        return growth.start, growth.period
    last_zero = max(-growth.below / growth.slope, -growth.above / growth.slope)
    return max(growth.start, math.floor(last_zero) + 1), 1


@lru_cache(maxsize=1 << 10)
def _growth(terms: Terms) -> _Growth | None:
    below = above = Fraction(poly.constant_part(terms))
    slope, start, period = Fraction(0), 0, 1
    for monomial, coefficient in poly.variable_part(terms):
        part = _atom_growth(monomial[0]) if len(monomial) == 1 else None
        if part is None or abs(coefficient) > _MAX_MAGNITUDE:
            return None
        least, most = sorted([coefficient * part.below, coefficient * part.above])
        slope, below, above = slope + coefficient * part.slope, below + least, above + most
        start, period = max(start, part.start), math.lcm(period, part.period)
    if max(abs(slope) * MAX_SIZES_TRIED, -below, above) > _MAX_MAGNITUDE:
        return None
    return _Growth(slope, below, above, start, period)


def _atom_growth(atom: Atom) -> _Growth | None:
    if atom.kind is Kind.SYMBOL:
        return _Growth(Fraction(1), Fraction(0), Fraction(0))
    parts = [part for part in map(_growth, atom.operands) if part is not None]
    if len(parts) < len(atom.operands):
        return None
    if atom.kind is Kind.QUOTIENT:
        if (divisor := constant_divisor(atom)) is None:
            return None
        inner, slope = parts[0], parts[0].slope / divisor
        below, above = (inner.below - divisor + 1) / divisor, inner.above / divisor
        return _Growth(slope, below, above, inner.start, math.lcm(inner.period, slope.denominator))
    slope = (min if atom.kind is Kind.MINIMUM else max)(part.slope for part in parts)
    winners = [part for part in parts if part.slope == slope]
    below, above = min(part.below for part in winners), max(part.above for part in winners)
    start = max(part.start for part in parts)
    for part in parts:
        if part.slope != slope:
            lead = part.above - below if slope > part.slope else above - part.below
            start = max(start, math.ceil(lead / abs(slope - part.slope)))
    return _Growth(slope, below, above, start, math.lcm(*(part.period for part in winners)))
