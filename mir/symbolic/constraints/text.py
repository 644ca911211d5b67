"""Summaries of constraints for users, and the error for a run that violates one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from mir.base.errors import MirError
from mir.symbolic import terms as poly
from mir.symbolic.condition import Condition
from mir.symbolic.constraints.sizes import solve
from mir.symbolic.terms import Bound
from mir.symbolic.text import format_name

if TYPE_CHECKING:
    from mir.symbolic.constraints.constraint_set import Constraint

_SEARCH_RADIUS = 1024
_MAX_REPORTED = 4


@dataclass(frozen=True)
class ConstraintSummary:
    """One statement such as "H in 29..32, 61..64, ...", and the constraints that it sums up."""

    text: str
    constraints: tuple[Constraint, ...]

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(constraint.op for constraint in self.constraints))

    def __str__(self) -> str:
        return f"{self.text}  ({', '.join(self.ops)})"


def summarize(constraints: Iterable[Constraint]) -> list[ConstraintSummary]:
    """One statement for each symbol's own constraints, and one for each of the others."""
    groups: dict[object, list[Constraint]] = {}
    for constraint in constraints:
        names = constraint.condition.symbols
        groups.setdefault(names if len(names) == 1 else constraint, []).append(constraint)
    statements = []
    for group in groups.values():
        name, *others = group[0].condition.symbols
        conditions = [constraint.condition for constraint in group]
        sizes = None if others else solve(conditions, _lower_bound(conditions[0], name))
        if sizes is None:
            statements += [ConstraintSummary(str(each.condition), (each,)) for each in group]
        else:
            statements.append(ConstraintSummary(sizes.describe(name), tuple(group)))
    return statements


def violation_error(
    checked: list[Constraint], bindings: Mapping[str, int], sources: Mapping[str, str]
) -> MirError:
    """An error that names the violated constraints, the sizes given, and the nearest valid ones."""
    lines = []
    reported: set[str] = set()
    for constraint in checked:
        names = constraint.condition.symbols
        if names & reported or len(reported) >= _MAX_REPORTED:
            continue
        if _holds(constraint.condition, bindings):
            continue
        reported |= names
        values = ", ".join(f"{format_name(name)} = {bindings[name]}" for name in sorted(names))
        causes = dict.fromkeys(sources[name] for name in sorted(names) if name in sources)
        cause = f"{' and '.join(causes)}, so " if causes else ""
        lines.append(f"{constraint}, but {cause}{values}.")
        remedies = [
            f"{format_name(name)} = {' or '.join(map(str, sizes))}"
            for name in sorted(names)
            if _lower_bound(constraint.condition, name) >= 1  # The user cannot choose the others.
            and (sizes := nearest_valid(checked, bindings, name))
        ]
        if remedies:
            lines.append(f"Nearest valid: {'; or '.join(remedies)}.")
    return MirError("\n".join(lines))


def nearest_valid(checked: list[Constraint], bindings: Mapping[str, int], name: str) -> list[int]:
    """The closest valid sizes below and above, if the other symbols stay as they are."""
    conditions = [each.condition for each in checked if name in each.condition.symbols]
    low, size = _lower_bound(conditions[0], name), bindings[name]
    others = {other: value for other, value in bindings.items() if other != name}
    try:
        sizes = solve([condition.substitute(others) for condition in conditions], low)
    except MirError:  # The others make a divisor zero.
        return []
    if sizes is not None:
        return sizes.nearest(size)

    def is_valid(candidate: int) -> bool:
        trial = {**others, name: candidate}
        return candidate >= low and all(_holds(condition, trial) for condition in conditions)

    sides = (range(size + step, size + step * _SEARCH_RADIUS, step) for step in (-1, 1))
    return [found for side in sides for found in islice(filter(is_valid, side), 1)]


def _holds(condition: Condition, bindings: Mapping[str, int]) -> bool:
    try:
        return condition.holds(bindings)
    except MirError:  # It divides by a size that an earlier, broken constraint keeps from zero.
        return False


def _lower_bound(condition: Condition, name: str) -> Bound:
    atoms = (atom for relation in condition.relations for atom in poly.all_atoms(relation.terms))
    return next(atom.low for atom in atoms if not atom.operands and atom.name == name)
