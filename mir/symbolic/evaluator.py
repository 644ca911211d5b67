"""Evaluates many sizes at once, some ten times as fast as one by one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from mir.symbolic.dim import Size, terms_of
from mir.symbolic.terms import Atom, Kind, Terms

Evaluator = Callable[[Mapping[str, int]], list[int]]


def evaluator_of(sizes: Iterable[Size]) -> Evaluator:
    """A function from the symbols' values to those of the sizes. It raises ZeroDivisionError as Python does.

    Its text holds only numbers and names made here. The symbols' own names are looked up in a list.
    """
    names: list[str] = []
    lines: list[str] = []
    variables: dict[Atom, str] = {}

    def variable(atom: Atom) -> str:
        if atom not in variables:
            operands = list(map(expression, atom.operands))
            if atom.kind is Kind.SYMBOL:
                value = f"values[names[{len(names)}]]"
                names.append(atom.name)
            elif atom.kind is Kind.QUOTIENT:
                value = " // ".join(operands)
            else:
                value = f"{'min' if atom.kind is Kind.MINIMUM else 'max'}({', '.join(operands)})"
            variables[atom] = f"v{len(variables)}"
            lines.append(f"{variables[atom]} = {value}")
        return variables[atom]

    def expression(terms: Terms) -> str:
        products = (" * ".join([f"{factor:d}", *map(variable, monomial)]) for monomial, factor in terms)
        return f"({' + '.join(products) or 0})"

    results = [expression(terms_of(size)) for size in sizes]
    scope: dict[str, Any] = {"names": names}
    exec("\n    ".join(["def evaluate(values):", *lines, f"return [{', '.join(results)}]"]), scope)
    evaluate: Evaluator = scope["evaluate"]
    return evaluate
