"""Interval bounds of polynomials. They always hold, and are not always tight."""

from __future__ import annotations

import math
from functools import lru_cache

from mir.base.errors import MirError
from mir.symbolic import terms as poly
from mir.symbolic.terms import Atom, Bound, Kind, Monomial, Terms

Interval = tuple[Bound, Bound]

# Expanding a division costs 1 and splitting into cases costs more, which caps the work.
_EFFORT = 16
_COST_OF_A_CASE = 2
_MAX_SHIFTED_DEGREE = 6
_HUGE = 1 << 512


def interval(terms: Terms) -> Interval:
    return lower_bound(terms), -lower_bound(poly.scale(terms, -1))


def lower_bound(terms: Terms) -> Bound:
    return _lower(terms, _EFFORT)


def quotient_interval(dividend: Terms, divisor: Terms) -> Interval:
    low, high = interval(dividend)
    least, most = interval(divisor)
    if least < 0:
        largest = max(abs(low), abs(high))
        return -largest, largest
    # A division by zero has no value to bound.
    divisors = (max(least, 1), max(most, 1))
    corners = [_floor_divide(value, by) for value in (low, high) for by in divisors]
    return min(corners), max(corners)


def _floor_divide(value: Bound, divisor: Bound) -> Bound:
    if isinstance(value, float):
        return value
    if isinstance(divisor, float):
        return 0 if value >= 0 else -1
    return value // divisor


def _times(left: Interval, right: Interval) -> Interval:
    corners = [a * b if a and b else 0 for a in left for b in right]
    low, high = min(corners), max(corners)
    # Widening keeps the integers small enough to be mixed with infinities.
    return (
        -math.inf if low < -_HUGE else min(low, _HUGE),
        math.inf if high > _HUGE else max(high, -_HUGE),
    )


def _term_interval(monomial: Monomial, coefficient: int) -> Interval:
    result: Interval = (coefficient, coefficient)
    for atom in monomial:
        result = _times(result, (atom.low, atom.high))
    return result


def _lower(terms: Terms, effort: int) -> Bound:
    return _lower_of_variable(poly.variable_part(terms), effort) + poly.constant_part(terms)


@lru_cache(maxsize=1 << 14)
def _lower_of_variable(terms: Terms, effort: int) -> Bound:
    termwise = sum(_term_interval(*term)[0] for term in terms)
    if effort <= 0 or _grows_with_every_atom(terms):
        return termwise
    try:
        together = _lower_with_cancellation(terms, effort) if len(terms) > 1 else termwise
        return max(termwise, together, _lower_by_remainder(terms, effort))
    except MirError:  # An intermediate expression grew past the limit.
        return termwise


def _grows_with_every_atom(terms: Terms) -> bool:
    return all(value > 0 for _, value in terms) and all(a.low >= 0 for a in poly.atoms_of(terms))


def _lower_with_cancellation(terms: Terms, effort: int) -> Bound:
    """A lower bound that allows for terms that share a symbol, and so cancel in part."""
    if factors := poly.common_factors(terms):
        rest = poly.cancel(terms, factors)
        rest_interval = (_lower(rest, effort - 1), -_lower(poly.scale(rest, -1), effort // 2))
        return _times(_term_interval(factors, 1), rest_interval)[0]
    shifted = _lower_by_shifting(terms)
    candidates = [
        (atom, index)
        for index, (monomial, _) in enumerate(terms)
        for atom in monomial
        if _can_expand(atom, monomial)
    ]
    if not candidates:
        return shifted
    atom, index = max(candidates, key=lambda candidate: candidate[0].depth)
    return max(shifted, _lower_by_expanding(terms, atom, index, effort))


def _lower_by_remainder(terms: Terms, effort: int) -> Bound:
    """For a symbolic n too, n * (x // n) lies between x - (n - 1) and x. That bounds a roll's x % n."""
    for atom in dict.fromkeys(poly.atoms_of(terms)):
        if atom.kind is not Kind.QUOTIENT or poly.as_constant(atom.operands[1]) is not None:
            continue
        dividend, divisor = atom.operands
        with_atom = tuple(term for term in terms if atom in term[0])
        factor = poly.as_constant(poly.divide(poly.cancel(with_atom, (atom,)), divisor) or ())
        if factor and lower_bound(divisor) >= 1:
            worst = poly.shift(poly.subtract(dividend, divisor), 1) if factor > 0 else dividend
            return _lower(poly.add(poly.subtract(terms, with_atom), poly.scale(worst, factor)), effort // 2)
    return -math.inf


def _can_expand(atom: Atom, monomial: Monomial) -> bool:
    if atom.kind is Kind.SYMBOL:
        return False
    if atom.kind is Kind.QUOTIENT and poly.as_constant(atom.operands[1]) is None:
        return False
    return all(other.low >= 0 for other in poly.without(monomial, (atom,)) or ())


def _lower_by_expanding(terms: Terms, atom: Atom, index: int, effort: int) -> Bound:
    """A lower bound, found by replacing a quotient, minimum or maximum with its operands."""
    monomial, coefficient = terms[index]
    cofactor: Terms = ((poly.without(monomial, (atom,)) or (), coefficient),)
    rest = terms[:index] + terms[index + 1 :]
    if atom.kind is Kind.QUOTIENT:
        # n * (x // n) lies between x - (n - 1) and x.
        dividend, divisor = atom.operands[0], poly.constant_part(atom.operands[1])
        worst = poly.shift(dividend, 1 - divisor) if coefficient > 0 else dividend
        scaled = poly.add(poly.multiply(cofactor, worst), poly.scale(rest, divisor))
        return -_floor_divide(-_lower(scaled, effort - 1), divisor)
    effort -= _COST_OF_A_CASE * len(atom.operands)
    cases = [_lower(poly.add(poly.multiply(cofactor, x), rest), effort) for x in atom.operands]
    takes_the_least = (atom.kind is Kind.MINIMUM) == (coefficient > 0)
    return min(cases) if takes_the_least else max(cases)


def _lower_by_shifting(terms: Terms) -> Bound:
    """Count each atom from its least value: N * H - H is (1 + n) * (1 + h) - (1 + h) = n + n*h."""
    if not 2 <= len(terms[0][0]) <= _MAX_SHIFTED_DEGREE:
        return -math.inf
    expanded: list[tuple[Monomial, int]] = []
    for monomial, coefficient in terms:
        product = poly.constant(coefficient)
        for atom in monomial:
            if isinstance(atom.low, float):
                return -math.inf
            product = poly.multiply(product, poly.shift(poly.of_atom(atom), atom.low))
        expanded += product
    shifted = poly.collect(expanded)
    if all(coefficient > 0 for _, coefficient in poly.variable_part(shifted)):
        return poly.constant_part(shifted)
    return -math.inf
