"""Statements about sizes: equalities, bounds, divisibility, and an "or" of these."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

from mir.symbolic import simplifier
from mir.symbolic import terms as poly
from mir.symbolic.bounds import interval, lower_bound
from mir.symbolic.dim import Size, size_of, substitute, terms_of
from mir.symbolic.terms import Atom, Kind, Terms
from mir.symbolic.text import format_operand, format_terms


@dataclass(frozen=True, slots=True)
class Relation:
    """`terms == 0`, `terms >= 0` or `terms % modulus == 0`."""

    operator: Literal["==", ">=", "%"]
    terms: Terms
    modulus: int = 0

    def holds(self, values: Mapping[str, int]) -> bool:
        value = poly.evaluate(self.terms, values)
        if self.operator == "%":
            return value % self.modulus == 0
        return value == 0 if self.operator == "==" else value >= 0

    def map(self, function: Callable[[Size], Size]) -> Condition:
        size = function(size_of(self.terms))
        if self.operator == "%":
            return divisible(size, self.modulus)
        return equal(size, 0) if self.operator == "==" else at_least(size, 0)

    def solved(self) -> list[tuple[Atom, Terms]]:
        """Each way to write an equality as `atom == an expression without that atom`."""
        ways = []
        for index, (monomial, value) in enumerate(self.terms if self.operator == "==" else ()):
            rest = self.terms[:index] + self.terms[index + 1 :]
            if len(monomial) == 1 and abs(value) == 1 and monomial[0] not in poly.all_atoms(rest):
                ways.append((monomial[0], poly.scale(rest, -value)))
        return ways

    def implies(self, other: Relation) -> bool:
        """True only if it does; False may also mean that it could not be shown."""
        if self == other:
            return True
        if self.operator == "%":
            same = other.operator == "%" and self.modulus % other.modulus == 0
            difference = poly.subtract(self.terms, other.terms)
            return same and poly.content(difference) % other.modulus == 0
        if other.operator == ">=":
            signs = (1, -1) if self.operator == "==" else (1,)
            differences = (poly.add(other.terms, poly.scale(self.terms, -s)) for s in signs)
            if any(lower_bound(difference) >= 0 for difference in differences):
                return True
        return any(other._follows_from(*way) for way in self.solved())

    def _follows_from(self, atom: Atom, value: Terms) -> bool:
        if not value and any(a.kind is Kind.QUOTIENT for a in poly.all_atoms(self.terms)):
            return False  # The atom may be a divisor.
        terms = simplifier.rewrite(self.terms, {atom: value}.get)
        if self.operator == "%":
            return poly.content(terms) % self.modulus == 0
        return not terms if self.operator == "==" else lower_bound(terms) >= 0

    def __str__(self) -> str:
        variable, offset = poly.variable_part(self.terms), poly.constant_part(self.terms)
        if self.operator == "%":
            return f"{format_operand(variable)} % {self.modulus} == {-offset % self.modulus}"
        left = tuple(term for term in variable if term[1] > 0)
        if not left:
            return f"{format_terms(poly.scale(variable, -1))} <= {offset}"
        right = poly.subtract(left, self.terms)
        return f"{format_terms(left)} {self.operator} {format_terms(right)}"


@dataclass(frozen=True, repr=False)
class Condition:
    """Holds when one of its relations does. Made by `equal`, `at_least`, `divisible`, `any_of`."""

    relations: tuple[Relation, ...]

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*(poly.symbols_of(each.terms) for each in self.relations))

    def holds(self, values: Mapping[str, int]) -> bool:
        return any(relation.holds(values) for relation in self.relations)

    def map(self, function: Callable[[Size], Size]) -> Condition:
        """The condition on what `function` makes of each expression."""
        return any_of(*(relation.map(function) for relation in self.relations))

    def substitute(self, values: Mapping[str, Size]) -> Condition:
        return self.map(lambda size: substitute(size, values))

    def implies(self, other: Condition) -> bool:
        """True only if it does; False may also mean that it could not be shown."""
        return all(any(mine.implies(each) for each in other.relations) for mine in self.relations)

    def __repr__(self) -> str:
        return "True" if self == TRUE else " or ".join(map(str, self.relations)) or "False"


TRUE = Condition((Relation("==", ()),))
FALSE = Condition(())


def prove(condition: Condition) -> bool | None:
    """True if it always holds, False if it never does, and None if neither is known."""
    if not condition.relations:
        return False
    return True if condition == TRUE else None


def equal(a: Size, b: Size) -> Condition:
    if a == b:
        return TRUE
    if isinstance(b, int):
        if isinstance(a, int):
            return FALSE
        if (parts := simplifier.as_remainder(terms_of(a))) and 0 <= b < parts[1]:
            return divisible(size_of(parts[0]) - b, parts[1])
    return _is_zero(terms_of(a - b))


def at_least(a: Size, b: Size) -> Condition:
    """`a >= b`."""
    if isinstance(a, int) and isinstance(b, int):
        return TRUE if a >= b else FALSE
    return _is_not_negative(terms_of(a - b))


def divisible(a: Size, n: Size) -> Condition:
    """`a % n == 0`. A symbolic `n` must not be zero."""
    if n == 0:
        return equal(a, 0)
    dividend, divisor = simplifier.reduce_fraction(terms_of(a), terms_of(n))
    modulus = poly.as_constant(divisor)
    if modulus is None:
        return _is_zero(simplifier.remainder(dividend, divisor))
    return _is_multiple(dividend, abs(modulus))


def any_of(*conditions: Condition) -> Condition:
    if TRUE in conditions:
        return TRUE
    relations = {relation for condition in conditions for relation in condition.relations}
    kept: list[Relation] = []
    for relation in sorted(relations, key=_reading_order):
        if not any(relation.implies(other) for other in kept):
            kept = [other for other in kept if not other.implies(relation)] + [relation]
    bounded = [relation.terms for relation in kept if relation.operator == ">="]
    # With p + q >= -1, the two cannot both be negative.
    if any(lower_bound(poly.add(p, q)) >= -1 for p in bounded for q in bounded if p is not q):
        return TRUE
    return Condition(tuple(kept))


def conjuncts(condition: Condition) -> list[Condition]:
    """Conditions that together say the same: `N * H >= 1` is `N >= 1` and `H >= 1`."""
    if len(condition.relations) != 1 or condition.relations[0].operator != ">=":
        return [condition]
    terms = condition.relations[0].terms
    (factors, coefficient), rest = terms[0], terms[1:]
    if len(factors) > 1 and (coefficient, rest) == (1, poly.constant(-1)):
        are_sizes = all(atom.low >= 0 for atom in factors)
        return (
            [_is_not_negative(poly.shift(poly.of_atom(a), -1)) for a in factors] if are_sizes else [condition]
        )
    for term in terms:
        monomial, sign = term
        if len(monomial) == 1 and monomial[0].kind is (Kind.MINIMUM if sign > 0 else Kind.MAXIMUM):
            others = poly.subtract(terms, (term,))
            return [_is_not_negative(poly.add(poly.scale(x, sign), others)) for x in monomial[0].operands]
    return [condition]


def _reading_order(relation: Relation) -> tuple[object, ...]:
    weight = poly.weight(poly.variable_part(relation.terms))
    return -weight, poly.sort_key(relation.terms), relation.operator, relation.modulus


def _without_positive_factors(terms: Terms) -> Terms:
    """An expression with the same sign."""
    factors = tuple(atom for atom in poly.common_factors(terms) if atom.low > 0)
    return poly.cancel(terms, factors)


def _depth(terms: Terms) -> int:
    return max((atom.depth for atom in poly.atoms_of(terms)), default=0)


def _equality(terms: Terms) -> Condition:
    return Condition((Relation("==", terms if terms[0][1] > 0 else poly.scale(terms, -1)),))


@lru_cache(maxsize=1 << 12)
def _is_zero(terms: Terms) -> Condition:
    terms = _without_positive_factors(terms)
    low, high = interval(terms)
    if low > 0 or high < 0:
        return FALSE
    if low == high:
        return TRUE
    shared = poly.content(poly.variable_part(terms))
    if poly.constant_part(terms) % shared:
        return FALSE
    if shared > 1:
        return _is_zero(poly.cancel(terms, divisor=shared))
    for signed in (terms, poly.scale(terms, -1)):
        if parts := simplifier.as_remainder(signed):
            return _is_multiple(*parts)
    if low == 0 or high == 0:
        # Half of the equality is given. The other half may be simpler: S == min(S, 9) is S <= 9.
        half = _is_not_negative(terms if high == 0 else poly.scale(terms, -1))
        if all(_depth(relation.terms) < max(_depth(terms), 2) for relation in half.relations):
            return half
    return _equality(terms)


@lru_cache(maxsize=1 << 12)
def _is_not_negative(terms: Terms) -> Condition:
    terms = _without_positive_factors(terms)
    low, high = interval(terms)
    if low >= 0:
        return TRUE
    if high < 0:
        return FALSE
    if (shared := poly.content(poly.variable_part(terms))) > 1:
        return _is_not_negative(poly.cancel(terms, divisor=shared))
    if (expanded := _expand_only_atom(terms)) is not None:
        return expanded
    return _equality(terms) if high == 0 else Condition((Relation(">=", terms),))


def _expand_only_atom(terms: Terms) -> Condition | None:
    """`terms >= 0` without its one quotient, minimum or maximum, where that can be said."""
    compound = [term for term in terms if any(atom.operands for atom in term[0])]
    if len(compound) != 1 or len(compound[0][0]) != 1 or abs(compound[0][1]) != 1:
        return None
    (atom,), sign = compound[0]
    rest = poly.subtract(terms, (compound[0],))
    if atom.kind is Kind.QUOTIENT:
        if (divisor := simplifier.constant_divisor(atom)) is None:
            return None
        scaled = poly.add(poly.scale(atom.operands[0], sign), poly.scale(rest, divisor))
        return _is_not_negative(scaled if sign > 0 else poly.shift(scaled, divisor - 1))
    cases = [_is_not_negative(poly.add(poly.scale(each, sign), rest)) for each in atom.operands]
    if (atom.kind is Kind.MAXIMUM) == (sign > 0):
        return any_of(*cases)
    needed = [case for case in cases if case != TRUE]
    if FALSE in needed:
        return FALSE
    return None if len(needed) > 1 else next(iter(needed), TRUE)


def _is_multiple(terms: Terms, modulus: int) -> Condition:
    terms = tuple((monomial, value % modulus) for monomial, value in terms if value % modulus)
    variable = poly.variable_part(terms)
    if not variable:
        return FALSE if terms else TRUE
    shared = math.gcd(poly.content(variable), modulus)
    if poly.constant_part(terms) % shared:
        return FALSE
    if shared > 1:
        return _is_multiple(poly.cancel(terms, divisor=shared), modulus // shared)
    if terms[0][1] != 1 and math.gcd(terms[0][1], modulus) == 1:
        return _is_multiple(poly.scale(terms, pow(terms[0][1], -1, modulus)), modulus)
    return Condition((Relation("%", terms, modulus),))
