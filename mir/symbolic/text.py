"""Polynomials as Python-like text. `parser` reads it back."""

from __future__ import annotations

import json
import re

from mir.symbolic import terms as poly
from mir.symbolic.factors import factorise
from mir.symbolic.simplifier import as_remainder, constant_divisor
from mir.symbolic.terms import Atom, Kind, Monomial, Terms

PLAIN_NAME = r"[^\W\d]\w*"
RESERVED_WORDS = frozenset({"min", "max", "or", "True", "False"})


def format_name(name: str) -> str:
    if re.fullmatch(PLAIN_NAME, name) and name not in RESERVED_WORDS:
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def format_terms(terms: Terms) -> str:
    if not terms:
        return "0"
    if (parts := as_remainder(terms)) is not None:
        return f"{format_operand(parts[0])} % {parts[1]}"
    spellings = (_format_sum(terms), _format_product(terms), _format_quotient(terms))
    return min(filter(None, spellings), key=len)


def _format_product(terms: Terms) -> str | None:
    """`(H - 2) * (W - 2)`."""
    number, factors = factorise(terms) if len(terms) > 1 else (1, ())
    if number < 0 or len(factors) < 2:
        return None
    parts = [format_operand(factor) for factor in sorted(factors, key=poly.weight)]
    return " * ".join([str(number), *parts] if number > 1 else parts)


def _format_quotient(terms: Terms) -> str | None:
    """`(H - 1) // 2`, which is stored as `(H + 1) // 2 - 1`."""
    atom, offset = poly.as_atom(poly.variable_part(terms)), poly.constant_part(terms)
    if atom is None or not offset or (divisor := constant_divisor(atom)) is None:
        return None
    return f"{format_operand(poly.shift(atom.operands[0], offset * divisor))} // {divisor}"


def _format_sum(terms: Terms) -> str:
    # Leading with a positive term gives `5 - H` rather than `-H + 5`.
    first = next((index for index, (_, value) in enumerate(terms) if value > 0), 0)
    monomial, value = terms[first]
    text = ("-" if value < 0 else "") + _format_term(monomial, abs(value), negated=value < 0)
    for monomial, value in terms[:first] + terms[first + 1 :]:
        text += (" - " if value < 0 else " + ") + _format_term(monomial, abs(value))
    return text


def format_operand(terms: Terms) -> str:
    """The text, in parentheses unless it is a single name, number or call."""
    atom = poly.as_atom(terms)
    is_single = atom.kind is not Kind.QUOTIENT if atom else poly.as_constant(terms) is not None
    return format_terms(terms) if is_single else f"({format_terms(terms)})"


def _format_term(monomial: Monomial, magnitude: int, negated: bool = False) -> str:
    if magnitude == 1 and len(monomial) == 1 and not negated:
        return _format_atom(monomial[0])
    factors = [format_operand(poly.of_atom(atom)) for atom in monomial]
    return " * ".join(factors if magnitude == 1 and factors else [str(magnitude), *factors])


def _format_atom(atom: Atom) -> str:
    if atom.kind is Kind.SYMBOL:
        return format_name(atom.name)
    if atom.kind is Kind.QUOTIENT:
        return " // ".join(map(format_operand, atom.operands))
    function = "min" if atom.kind is Kind.MINIMUM else "max"
    return f"{function}({', '.join(map(format_terms, atom.operands))})"
