"""Floor division, minimum and maximum of polynomials, each brought to its simplest form."""

from __future__ import annotations

import contextlib
import math
import operator
import random
from collections.abc import Callable, Iterable
from functools import lru_cache

from mir.base.errors import MirError
from mir.base.limits import MAX_EXPRESSION_WEIGHT
from mir.symbolic import terms as poly
from mir.symbolic.bounds import interval, lower_bound, quotient_interval
from mir.symbolic.terms import Atom, Kind, Terms

_FEWEST_PROBED = 5
_PROBES = 24
_PROBE_OFFSETS = (0, 0, 1, 2, 16, 31, 64, 1000, 1 << 20)


def constant_divisor(atom: Atom) -> int | None:
    """The n of an atom `x // n`, where n is an integer. It is then at least 2."""
    return poly.as_constant(atom.operands[1]) if atom.kind is Kind.QUOTIENT else None


@lru_cache(maxsize=1 << 12)
def floor_divide(dividend: Terms, divisor: Terms) -> Terms:
    if not divisor:
        raise MirError("A size is divided by zero.")
    if divisor[0][1] < 0:
        dividend, divisor = poly.scale(dividend, -1), poly.scale(divisor, -1)
    if (number := poly.as_constant(divisor)) is not None:
        return _divide_by_number(dividend, number)
    reduced_dividend, reduced_divisor = reduce_fraction(dividend, divisor)
    if reduced_divisor != divisor:
        return floor_divide(reduced_dividend, reduced_divisor)
    if lower_bound(dividend) >= 0 and lower_bound(poly.subtract(divisor, dividend)) > 0:
        return ()
    return _quotient_atom(dividend, divisor)


def remainder(dividend: Terms, divisor: Terms) -> Terms:
    return poly.subtract(dividend, poly.multiply(divisor, floor_divide(dividend, divisor)))


def reduce_fraction(dividend: Terms, divisor: Terms) -> tuple[Terms, Terms]:
    """Cancel what the two share. The ratio stays the same wherever the divisor is not zero."""
    if not dividend:
        return (), poly.ONE
    factors, number = poly.common_factors(divisor), poly.content(divisor)
    if (quotient := poly.divide(dividend, poly.cancel(divisor, factors, number))) is not None:
        dividend, divisor = quotient, ((factors, number),)
    factors, number = poly.common_factors(dividend + divisor), poly.content(dividend + divisor)
    return poly.cancel(dividend, factors, number), poly.cancel(divisor, factors, number)


def _divide_by_number(dividend: Terms, divisor: int) -> Terms:
    """Leave an atom whose dividend has coefficients in 1..divisor - 1, and no inner quotient."""
    if divisor == 1:
        return dividend
    leading = next((value for monomial, value in dividend if monomial and value % divisor), 0)
    if leading < 0:
        mirrored = poly.shift(poly.scale(dividend, -1), divisor - 1)
        return poly.scale(_divide_by_number(mirrored, divisor), -1)
    whole = poly.cancel(dividend, divisor=divisor)
    rest = tuple((monomial, value % divisor) for monomial, value in dividend if value % divisor)
    variable = poly.variable_part(rest)
    if not variable:
        return whole
    if (shared := math.gcd(poly.content(variable), divisor)) > 1:
        reduced = poly.cancel(rest, divisor=shared)
        return poly.add(whole, _divide_by_number(reduced, divisor // shared))
    if (atom := poly.as_atom(variable)) and atom.kind in (Kind.MINIMUM, Kind.MAXIMUM):
        # Dividing inside keeps a chain of clamped divisions flat: max(H // 32, 1).
        shifted = (poly.shift(operand, poly.constant_part(rest)) for operand in atom.operands)
        if any(poly.as_constant(operand) is not None for operand in atom.operands):
            parts = [_divide_by_number(operand, divisor) for operand in shifted]
            return poly.add(whole, extremum(atom.kind, parts))
    for index, (monomial, value) in enumerate(variable):
        if value == 1 and len(monomial) == 1 and (inner := constant_divisor(monomial[0])):
            # (x // m + y) // n == (x + m * y) // (m * n)
            others = poly.scale(rest[:index] + rest[index + 1 :], inner)
            merged = poly.add(monomial[0].operands[0], others)
            return poly.add(whole, _divide_by_number(merged, inner * divisor))
    return poly.add(whole, _quotient_atom(rest, poly.constant(divisor)))


def _quotient_atom(dividend: Terms, divisor: Terms) -> Terms:
    low, high = quotient_interval(dividend, divisor)
    if low == high:
        return poly.constant(int(low))
    return poly.of_atom(poly.make_atom(Kind.QUOTIENT, "", (dividend, divisor), low, high))


def extremum(kind: Kind, operands: Iterable[Terms]) -> Terms:
    """The minimum or maximum, without the operands that can never decide it."""
    flat: set[Terms] = set()
    for operand in operands:
        atom = poly.as_atom(poly.variable_part(operand))
        if atom is not None and atom.kind is kind:
            flat.update(poly.shift(inner, poly.constant_part(operand)) for inner in atom.operands)
        else:
            flat.add(operand)
    return _extremum(kind, tuple(sorted(flat, key=poly.sort_key)))


@lru_cache(maxsize=1 << 12)
def _extremum(kind: Kind, operands: tuple[Terms, ...]) -> Terms:
    probes = _probe(operands, 1 if kind is Kind.MAXIMUM else -1)

    def beats(winner: Terms, loser: Terms) -> bool:
        if any(map(operator.lt, probes[winner], probes[loser])):
            return False
        larger, smaller = (winner, loser) if kind is Kind.MAXIMUM else (loser, winner)
        return lower_bound(poly.subtract(larger, smaller)) >= 0

    kept: list[Terms] = []
    for operand in sorted(operands, key=lambda each: -sum(probes[each])):
        if not any(beats(other, operand) for other in kept):
            kept = [other for other in kept if not beats(operand, other)] + [operand]
            if sum(map(poly.weight, kept)) > MAX_EXPRESSION_WEIGHT:
                raise poly.too_large()
    kept.sort(key=poly.sort_key)
    if len(kept) == 1:
        return kept[0]
    choose = max if kind is Kind.MAXIMUM else min
    lows, highs = zip(*map(interval, kept), strict=True)
    if choose(lows) == choose(highs):
        return poly.constant(int(choose(lows)))
    return poly.of_atom(poly.make_atom(kind, "", tuple(kept), choose(lows), choose(highs)))


def _probe(operands: tuple[Terms, ...], sign: int) -> dict[Terms, list[int]]:
    """Each operand at some sample sizes. A counterexample among them saves an attempt at a proof."""
    if len(operands) < _FEWEST_PROBED:
        return {operand: [] for operand in operands}
    atoms = {atom for operand in operands for atom in poly.all_atoms(operand) if not atom.operands}
    values: dict[Terms, list[int]] = {operand: [] for operand in operands}
    rng = random.Random(0)
    for _ in range(_PROBES):
        sizes = {
            atom.name: int(min(max(atom.low, 0) + rng.choice(_PROBE_OFFSETS), atom.high))
            for atom in sorted(atoms, key=lambda atom: atom.key)
        }
        with contextlib.suppress(MirError):  # These sizes make a divisor zero.
            results = [sign * poly.evaluate(operand, sizes) for operand in operands]
            for operand, result in zip(operands, results, strict=True):
                values[operand].append(result)
    return values


def rewrite(terms: Terms, replace: Callable[[Atom], Terms | None]) -> Terms:
    """Replace atoms at any depth, outermost first, and simplify what holds them."""

    def rewrite_atom(atom: Atom) -> Terms:
        if (replacement := replace(atom)) is not None:
            return replacement
        operands = tuple(rewrite(operand, replace) for operand in atom.operands)
        if operands == atom.operands:
            return poly.of_atom(atom)
        if atom.kind is Kind.QUOTIENT:
            return floor_divide(*operands)
        return extremum(atom.kind, operands)

    rewritten = {atom: rewrite_atom(atom) for atom in dict.fromkeys(poly.atoms_of(terms))}
    if all(poly.as_atom(new) is old for old, new in rewritten.items()):
        return terms
    pairs: list[tuple[poly.Monomial, int]] = []
    for monomial, coefficient in terms:
        product = poly.constant(coefficient)
        for atom in monomial:
            product = poly.multiply(product, rewritten[atom])
        pairs += product
    return poly.collect(pairs)


def as_remainder(terms: Terms) -> tuple[Terms, int] | None:
    """The x and n of a polynomial that is `x % n`, which is stored as `x - n * (x // n)`."""
    for index, (monomial, value) in enumerate(terms):
        if value < -1 and len(monomial) == 1 and constant_divisor(monomial[0]):
            dividend = terms[:index] + terms[index + 1 :]
            if floor_divide(dividend, poly.constant(-value)) == poly.of_atom(monomial[0]):
                return dividend, -value
    return None
