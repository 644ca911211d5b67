"""The constraints that a graph's ops put on its symbols."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from mir.base.errors import MirError
from mir.symbolic.condition import FALSE, TRUE, Condition, any_of, conjuncts, prove
from mir.symbolic.constraints.enumeration import reduce_by_enumeration, simplify_by_enumeration
from mir.symbolic.constraints.facts import Facts
from mir.symbolic.constraints.sizes import solve
from mir.symbolic.constraints.text import ConstraintSummary, summarize, violation_error
from mir.symbolic.dim import Dim, Size, largest, size_of, terms_of
from mir.symbolic.periodic import only_symbol
from mir.symbolic.rounding import FloatFormula


@dataclass(frozen=True)
class Constraint:
    """A condition on sizes, and the op that needs it, as in "PixelUnshuffle 'down1'"."""

    condition: Condition
    op: str

    def __str__(self) -> str:
        return f"{self.op} needs {self.condition}"


class ConstraintSet:
    """The constraints of one graph, in the order of their ops, without repeats."""

    def __init__(self) -> None:
        self._constraints: dict[Condition, Constraint] = {}
        self._by_symbol: dict[str, list[Constraint]] = {}
        self._facts = Facts()
        self._is_shared = False  # whether a copy may hold the three above
        self._simplified: dict[Dim, Size] = {}
        self._reduced: dict[Condition, Condition] = {}
        self.assumptions: frozenset[FloatFormula] = frozenset()
        """Where one fails, the graph still runs, but its inferred sizes and constraints are void."""

    def __iter__(self) -> Iterator[Constraint]:
        return iter(list(self._constraints.values()))

    def __len__(self) -> int:
        return len(self._constraints)

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "no constraints"

    def copy(self) -> ConstraintSet:
        """In constant time: the two share their tables until one of them learns something."""
        other = ConstraintSet()
        other._constraints, other._by_symbol, other._facts = self._constraints, self._by_symbol, self._facts
        self._is_shared = other._is_shared = True
        other.assumptions = self.assumptions
        return other

    def has_changed_since(self, copy: ConstraintSet) -> bool:
        return self._constraints is not copy._constraints

    def add(self, condition: Condition, op: str) -> None:
        """Record that `op` needs the condition. Raises if it cannot hold."""
        reduced = self._reduce(condition)
        if reduced == TRUE:
            return
        if reduced == FALSE:
            raise self._conflict(condition, op)
        if len(parts := conjuncts(reduced)) > 1:
            for part in parts:
                self.add(part, op)
            return
        if self._is_shared:
            self._unshare_tables()
        for older in self._related(reduced):
            if older.condition.symbols == reduced.symbols and reduced.implies(older.condition):
                del self._constraints[older.condition]
                for name in reduced.symbols:
                    self._by_symbol[name].remove(older)
        constraint = self._constraints[reduced] = Constraint(reduced, op)
        for name in reduced.symbols:
            self._by_symbol.setdefault(name, []).append(constraint)
        if len(reduced.relations) == 1:
            self._facts.learn(reduced.relations[0])
        if (symbol := only_symbol(relation.terms for relation in reduced.relations)) is not None:
            sizes = solve(self._conditions_on(symbol.name), symbol.low)
            if sizes is not None and (limits := sizes.limits()) is not None:
                self._facts.learn_range(symbol, *limits)
        self._simplified.clear()
        self._reduced.clear()

    def assume(self, formula: FloatFormula) -> None:
        if formula not in self.assumptions:
            self.assumptions |= {formula}

    def assumptions_hold(self, bindings: Mapping[str, int]) -> bool:
        """Whether they do at these sizes. Those with a symbol that is not bound yet are passed over."""
        return all(each.holds(bindings) for each in self.assumptions if bindings.keys() >= each.symbols)

    def simplify(self, size: Size) -> Size:
        """A size that is equal wherever the constraints hold, and often simpler."""
        if not isinstance(size, Dim):
            return size
        if size not in self._simplified:
            terms = self._facts.simplify(terms_of(size))
            self._simplified[size] = size_of(simplify_by_enumeration(terms, self._conditions_on))
        return self._simplified[size]

    def largest(self, sizes: Iterable[Size]) -> Size:
        """Their maximum, simplified by the known bounds on the symbols."""
        narrowed = (size_of(self._facts.narrow(terms_of(size))) for size in dict.fromkeys(sizes))
        return size_of(self._facts.widen(terms_of(largest(narrowed))))

    def prove(self, condition: Condition) -> bool | None:
        """Whether the condition holds wherever the constraints do; None if that is not known."""
        return prove(self._reduce(condition))

    def check(
        self,
        bindings: Mapping[str, int],
        sources: Mapping[str, str] | None = None,
        *,
        involving: Iterable[str] | None = None,
    ) -> None:
        """Raise if a constraint is broken, of those whose symbols are all bound.

        `sources` says where a symbol's value came from, as in "input 'x' has shape (1, 33)".
        `involving` narrows the check to the constraints on some symbols.
        """
        chosen = self._constraints.values() if involving is None else self._on_symbols(involving)
        checked = [each for each in chosen if bindings.keys() >= each.condition.symbols]
        if not all(constraint.condition.holds(bindings) for constraint in checked):
            raise violation_error(checked, bindings, sources or {})

    def summaries(self) -> list[ConstraintSummary]:
        """The constraints as a user would say them, such as "H in 29..32, 61..64, ..."."""
        # What each symbol needs on its own may imply an earlier constraint on several.
        reordered = ConstraintSet()
        try:
            for constraint in sorted(self, key=lambda each: len(each.condition.symbols)):
                reordered.add(constraint.condition, constraint.op)
        except MirError:
            return summarize(self)
        return summarize(reordered)

    def _conditions_on(self, name: str) -> list[Condition]:
        conditions = (constraint.condition for constraint in self._by_symbol.get(name, ()))
        return [condition for condition in conditions if len(condition.symbols) == 1]

    def _related(self, condition: Condition) -> list[Constraint]:
        return self._on_symbols(condition.symbols)

    def _on_symbols(self, names: Iterable[str]) -> list[Constraint]:
        return list(dict.fromkeys(c for name in sorted(names) for c in self._by_symbol.get(name, ())))

    def _unshare_tables(self) -> None:
        self._constraints = dict(self._constraints)
        self._by_symbol = {name: list(each) for name, each in self._by_symbol.items()}
        self._facts = self._facts.copy()
        self._is_shared = False

    def _reduce(self, condition: Condition) -> Condition:
        """The condition, simplified under the constraints: TRUE if they imply it."""
        if prove(condition) is not None:
            return condition
        if condition not in self._reduced:
            self._reduced[condition] = self._reduce_uncached(condition)
        return self._reduced[condition]

    def _reduce_uncached(self, condition: Condition) -> Condition:
        if condition in self._constraints:
            return TRUE
        options = []
        for relation in condition.map(self.simplify).relations:
            narrowed = relation.map(lambda size: size_of(self._facts.narrow(terms_of(size))))
            options.append(Condition((relation,)) if prove(narrowed) is None else narrowed)
            if relation.operator == "%":
                remainder = self.simplify(size_of(relation.terms) % relation.modulus)
                if isinstance(remainder, int):
                    options[-1] = FALSE if remainder else TRUE
        reduced = reduce_by_enumeration(any_of(*options), self._conditions_on)
        if any(known.condition.implies(reduced) for known in self._related(reduced)):
            return TRUE
        return reduced

    def _conflict(self, condition: Condition, op: str) -> MirError:
        if condition == FALSE:
            return MirError(f"{op} cannot run at any input size.")
        others = " and ".join(map(str, self._related(condition)[-3:]))
        if not others:
            return MirError(f"{op} needs {condition}, which no input size satisfies.")
        return MirError(f"{op} needs {condition}, but {others}: no input size satisfies them all.")
