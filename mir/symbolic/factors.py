"""Factorises polynomials into factors that share no symbol: H*W - 2*H is H * (W - 2)."""

from __future__ import annotations

from functools import lru_cache

from mir.symbolic import terms as poly
from mir.symbolic.terms import Monomial, Terms

_MAX_TERMS = 32


@lru_cache(maxsize=1 << 10)
def factorise(terms: Terms) -> tuple[int, tuple[Terms, ...]]:
    """A number and the factors, each with a positive first term. Those in a single symbol come first."""
    if not terms:
        return 0, ()
    number = poly.content(terms) * (1 if terms[0][1] > 0 else -1)
    rest, factors = poly.cancel(terms, divisor=number), []
    for name in sorted(poly.symbols_of(terms)) if len(terms) <= _MAX_TERMS else ():
        factor = _factor_in(rest, name)
        quotient = poly.divide(rest, factor) if factor != poly.ONE else None
        if quotient is not None and name not in poly.symbols_of(quotient):
            rest = quotient
            factors.append(factor)
    return number, (*factors, rest) if rest != poly.ONE else tuple(factors)


def _factor_in(terms: Terms, name: str) -> Terms:
    """The only polynomial in that symbol alone that could be a factor."""
    by_others: dict[Monomial, list[tuple[Monomial, int]]] = {}
    for monomial, coefficient in terms:
        own = tuple(atom for atom in monomial if atom.symbols == {name})
        by_others.setdefault(poly.without(monomial, own) or (), []).append((own, coefficient))
    factor = poly.collect(next(iter(by_others.values())))
    return poly.cancel(factor, divisor=poly.content(factor))
