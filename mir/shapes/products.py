"""Splits an equality of products, such as two areas, into one equality for each symbol."""

from __future__ import annotations

from fractions import Fraction

from mir.symbolic import terms as poly
from mir.symbolic.dim import Size, size_of, terms_of
from mir.symbolic.factors import factorise
from mir.symbolic.periodic import slope_of


def paired_factors(a: Size, b: Size) -> list[tuple[Size, Size]]:
    """Pairs whose left sides multiply to `a` and whose right sides to `b`, times one positive number.

    The two of a pair have the same slope. Where there is no such split, (a, b) is the only pair.
    """
    if isinstance(a, int) or isinstance(b, int) or len(a.symbols) < 2 or a.symbols != b.symbols:
        return [(a, b)]
    (left_number, lefts), (right_number, rights) = factorise(terms_of(a)), factorise(terms_of(b))
    if list(map(poly.symbols_of, lefts)) != list(map(poly.symbols_of, rights)) or left_number < 0:
        return [(a, b)]
    pairs, ratio = [], Fraction(left_number, right_number)
    for left, right in zip(lefts, rights, strict=True):
        slopes = (Fraction(1), Fraction(1)) if left == right else (slope_of(left), slope_of(right))
        if not (slopes[0] and slopes[1]) or (scale := slopes[0] / slopes[1]) < 0:
            return [(a, b)]
        pairs.append((size_of(left) * scale.denominator, size_of(right) * scale.numerator))
        ratio *= scale
    return pairs if ratio == 1 else [(a, b)]
