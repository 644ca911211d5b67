"""Simplifies conditions and sizes in one symbol by trying the sizes that its constraints allow."""

from __future__ import annotations

from collections.abc import Callable

from mir.symbolic import simplifier
from mir.symbolic import terms as poly
from mir.symbolic.condition import FALSE, TRUE, Condition, Relation
from mir.symbolic.periodic import Enumeration, is_periodic, only_symbol, plan_enumeration, slope_of
from mir.symbolic.terms import Atom, Kind, Terms

Known = Callable[[str], list[Condition]]
"""Gives the recorded conditions that mention a symbol and no other."""


def reduce_by_enumeration(condition: Condition, known: Known) -> Condition:
    """Decide the condition, or drop the alternatives that it does not need."""
    symbol = only_symbol(relation.terms for relation in condition.relations)
    if symbol is None:
        if len(condition.relations) < 2:
            return condition
        options = [reduce_by_enumeration(Condition((each,)), known) for each in condition.relations]
        return TRUE if TRUE in options else Condition(sum((x.relations for x in options), ()))
    enumeration = _allowed_sizes(symbol, known, condition)
    if enumeration is None:
        return condition
    holds = enumeration.all_hold([condition])
    if holds.all() or not holds.any():
        return TRUE if holds.any() else FALSE
    kept = list(condition.relations)
    for relation in reversed(condition.relations):
        others = Condition(tuple(each for each in kept if each != relation))
        if (enumeration.all_hold([others]) == holds).all():
            kept.remove(relation)
    return Condition(tuple(kept))


def simplify_by_enumeration(terms: Terms, known: Known) -> Terms:
    """Resolve minima and maxima that always go one way, nests of them, and sums such as H//2 + (H + 1)//2."""

    def resolve(atom: Atom) -> Terms | None:
        if atom.kind not in (Kind.MINIMUM, Kind.MAXIMUM):
            return None
        for operand in atom.operands:
            if _value_range(poly.subtract(poly.of_atom(atom), operand), known) == (0, 0):
                return simplifier.rewrite(operand, resolve)
        return None

    terms = simplifier.rewrite(terms, resolve)
    if len(poly.variable_part(terms)) > 1 and (single := _as_one_quotient(terms, known)) is not None:
        return min(terms, single, key=lambda each: poly.weight(poly.variable_part(each)))
    if _extremum_count(terms) > 1 and (clamped := _as_clamped_quotient(terms, known)) is not None:
        return clamped
    return terms


def _as_one_quotient(terms: Terms, known: Known) -> Terms | None:
    """The expression as `(p * x + c) // q`, if it equals that."""
    symbol = only_symbol([terms])
    slope = None if symbol is None else slope_of(terms)
    if symbol is None or slope is None:
        return None
    line = poly.scale(poly.of_atom(symbol), slope.numerator)
    offsets = _value_range(poly.subtract(poly.scale(terms, slope.denominator), line), known)
    if offsets is None or offsets[1] - offsets[0] >= slope.denominator:
        return None
    return simplifier.floor_divide(poly.shift(line, offsets[1]), poly.constant(slope.denominator))


def _extremum_count(terms: Terms) -> int:
    return sum(atom.kind in (Kind.MINIMUM, Kind.MAXIMUM) for atom in poly.all_atoms(terms))


def _as_clamped_quotient(terms: Terms, known: Known) -> Terms | None:
    """The expression as `max((p * x + c) // q, k)`, if it equals that. The lengths of most slices do."""
    symbol = only_symbol([terms])
    slope = None if symbol is None else slope_of(terms)
    if symbol is None or slope is None or slope <= 0:
        return None
    line = poly.scale(poly.of_atom(symbol), slope.numerator)
    offsets = poly.subtract(poly.scale(terms, slope.denominator), line)
    if (enumeration := _allowed_sizes(symbol, known, Condition((Relation("==", offsets),)))) is None:
        return None
    offset, least = (
        int(enumeration.values(offsets)[-enumeration.period :].max()),
        int(enumeration.values(terms).min()),
    )
    quotient = simplifier.floor_divide(poly.shift(line, offset), poly.constant(slope.denominator))
    clamped = simplifier.extremum(Kind.MAXIMUM, [quotient, poly.constant(least)])
    return clamped if _value_range(poly.subtract(terms, clamped), known) == (0, 0) else None


def _value_range(terms: Terms, known: Known) -> tuple[int, int] | None:
    """The least and the greatest value of an expression in one symbol that does not grow."""
    symbol = only_symbol([terms])
    if symbol is None or slope_of(terms) != 0:
        return None
    enumeration = _allowed_sizes(symbol, known, Condition((Relation("==", terms),)))
    if enumeration is None:
        return None
    values = enumeration.values(terms)
    return int(values.min()), int(values.max())


def _allowed_sizes(symbol: Atom, known: Known, question: Condition) -> Enumeration | None:
    """The sizes that decide the question, without those that are already ruled out."""
    conditions = list(filter(is_periodic, known(symbol.name)))
    enumeration = plan_enumeration([*conditions, question], symbol.low, symbol.high)
    if enumeration is None:
        return None
    sizes = enumeration.sizes[enumeration.all_hold(conditions)]
    return Enumeration(sizes, enumeration.period, enumeration.high) if len(sizes) else None
