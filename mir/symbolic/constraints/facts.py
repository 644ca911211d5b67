"""What recorded constraints say about symbols, in forms that simplify later expressions."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from mir.symbolic import simplifier
from mir.symbolic import terms as poly
from mir.symbolic.condition import Relation
from mir.symbolic.terms import Atom, Bound, Kind, Monomial, Terms

_MAX_ROUNDS = 8


@dataclass
class Facts:
    replacements: dict[Atom, Terms] = field(default_factory=dict)
    """Atoms that equal something simpler."""

    narrowed: dict[Atom, Atom] = field(default_factory=dict)
    """For a bounded symbol, a copy that carries the bounds, so that arithmetic can use them."""

    originals: dict[Atom, Atom] = field(default_factory=dict)
    """The inverse of `narrowed`."""

    exact: dict[Atom, tuple[Terms, int]] = field(default_factory=dict)
    """Quotients `x // n` that leave no remainder, with their x and n."""

    exact_by_dividend: dict[Terms, tuple[Atom, ...]] = field(default_factory=dict)
    """Those quotients, by the variable part of what they divide."""

    def copy(self) -> Facts:
        return Facts(**{name: dict(table) for name, table in vars(self).items()})

    def learn(self, relation: Relation) -> None:
        if relation.operator == "==":
            self._learn_equality(relation)
        elif relation.operator == ">=":
            self._learn_bound(relation.terms)
        else:
            self._learn_multiple(relation.terms, relation.modulus)

    def _learn_equality(self, relation: Relation) -> None:
        def is_simpler(atom: Atom, value: Terms) -> bool:
            if atom.kind is not Kind.SYMBOL:
                return poly.weight(poly.variable_part(value)) <= atom.weight + 1
            # An input's size is known from the start, so it is never replaced by a data-dependent one.
            others = [each for each in poly.all_atoms(value) if each.kind is Kind.SYMBOL]
            return atom.low < 1 or all(other.low >= 1 for other in others)

        ways = [way for way in relation.solved() if is_simpler(*way)]
        if ways:
            atom, value = max(ways, key=lambda way: (way[0].weight, way[0].low < 1, way[0].key))
            self.replacements[atom] = value
            known = self.narrowed.get(atom, atom)
            if isinstance(known.low, int):
                self._learn_bound(poly.shift(value, -known.low))
            if isinstance(known.high, int):
                self._learn_bound(poly.shift(poly.scale(value, -1), known.high))

    def _learn_bound(self, terms: Terms) -> None:
        variable, offset = poly.variable_part(terms), poly.constant_part(terms)
        if len(variable) != 1 or len(variable[0][0]) != 1:
            return
        (atom,), coefficient = variable[0]
        if atom.kind is not Kind.SYMBOL:
            return
        if coefficient > 0:
            self.learn_range(atom, -(offset // coefficient), math.inf)
        else:
            self.learn_range(atom, -math.inf, offset // -coefficient)

    def learn_range(self, atom: Atom, low: Bound, high: Bound) -> None:
        known = self.narrowed.get(atom, atom)
        low, high = max(low, known.low), min(high, known.high)
        if low == high:
            self.replacements[atom] = poly.constant(int(low))
        elif low < high and (low, high) != (known.low, known.high):
            self.originals.pop(known, None)
            bounded = self.narrowed[atom] = poly.make_atom(Kind.SYMBOL, atom.name, (), low, high)
            self.originals[bounded] = atom

    def _learn_multiple(self, terms: Terms, modulus: int) -> None:
        quotient = simplifier.floor_divide(terms, poly.constant(modulus))
        if (atom := poly.as_atom(quotient)) is not None and simplifier.constant_divisor(atom):
            if atom not in self.exact:
                variable = poly.variable_part(atom.operands[0])
                self.exact_by_dividend[variable] = (*self.exact_by_dividend.get(variable, ()), atom)
            self.exact[atom] = (terms, modulus)

    def simplify(self, terms: Terms) -> Terms:
        for _ in range(_MAX_ROUNDS):
            before = terms
            if self.replacements:
                terms = simplifier.rewrite(terms, self.replacements.get)
            if self.exact:
                terms = self._cancel_exact(simplifier.rewrite(terms, self._drop_rounding))
            if self.narrowed:
                terms = self.widen(self.narrow(terms))
            if terms == before:
                break
        return terms

    def narrow(self, terms: Terms) -> Terms:
        """The expression with each symbol replaced by its bounded copy."""
        return _rename(terms, self.narrowed)

    def widen(self, terms: Terms) -> Terms:
        return _rename(terms, self.originals)

    def _drop_rounding(self, atom: Atom) -> Terms | None:
        """Where n divides x, `(x + 1) // n` is `x // n`."""
        divisor = simplifier.constant_divisor(atom)
        if divisor is None or atom in self.exact:
            return None
        dividend = atom.operands[0]
        step, residue = self._known_residue(poly.variable_part(dividend))
        step = math.gcd(step, divisor)
        excess = min(
            (residue + poly.constant_part(dividend)) % step,
            poly.constant_part(dividend),
        )
        if not excess:
            return None
        return simplifier.floor_divide(poly.shift(dividend, -excess), atom.operands[1])

    def _known_residue(self, variable: Terms) -> tuple[int, int]:
        """An n and r for which `variable % n == r`."""
        step, residue = 1, 0
        for atom in self.exact_by_dividend.get(variable, ()):
            multiple, modulus = self.exact[atom]
            dividend, divisor = atom.operands[0], poly.constant_part(atom.operands[1])
            if divisor % modulus:
                continue
            # The fact is `(dividend // inner) % modulus == 0`. It fixes the residue only if the
            # inner division is exact, too.
            inner, offset = divisor // modulus, poly.constant_part(dividend)
            if simplifier.floor_divide(dividend, poly.constant(inner)) != multiple:
                continue
            if divisor % step == 0 and step % inner == 0 and (residue + offset) % inner == 0:
                step, residue = divisor, -offset % divisor
        return step, residue

    def _as_exact(self, atom: Atom) -> tuple[Terms, int] | None:
        """The x and n of a quotient that leaves no remainder. If `x // 4` leaves none, nor does `x // 2`."""
        if atom in self.exact or (divisor := simplifier.constant_divisor(atom)) is None:
            return self.exact.get(atom)
        dividend = atom.operands[0]
        step, residue = self._known_residue(poly.variable_part(dividend))
        is_exact = step % divisor == 0 and (residue + poly.constant_part(dividend)) % divisor == 0
        return (dividend, divisor) if is_exact else None

    def _cancel_exact(self, terms: Terms) -> Terms:
        """Where 4 divides x, `4 * (x // 4)` is `x` and `2 * (x // 4)` is `x // 2`."""
        pairs: list[tuple[Monomial, int]] = []
        for monomial, coefficient in terms:
            product = poly.ONE
            for atom in monomial:
                factor = poly.of_atom(atom)
                if (exact := self._as_exact(atom)) is not None:
                    dividend, modulus = exact
                    shared = math.gcd(coefficient, modulus)
                    coefficient //= shared
                    factor = simplifier.floor_divide(dividend, poly.constant(modulus // shared))
                elif atom.kind is Kind.QUOTIENT and simplifier.constant_divisor(atom) is None:
                    factor = simplifier.floor_divide(*map(self._cancel_exact, atom.operands))
                product = poly.multiply(product, factor)
            pairs += poly.scale(product, coefficient)
        return poly.collect(pairs)


def _rename(terms: Terms, renamed: dict[Atom, Atom]) -> Terms:
    return simplifier.rewrite(terms, lambda a: poly.of_atom(renamed[a]) if a in renamed else None)
