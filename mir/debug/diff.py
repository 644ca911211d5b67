"""How two graphs differ in structure, attributes, shapes and weights, whatever their names."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from mir import ops
from mir.analysis.marks import Mark
from mir.base.errors import printable
from mir.base.files import PathLike
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.core.weights import MissingArray
from mir.debug.alignment import align, canonical_order, is_weight
from mir.debug.compare.run import Model
from mir.debug.describing import (
    attribute_changes,
    describe,
    located_label,
    quantization_change,
    weight_changes,
)
from mir.graph.graph import Graph
from mir.graph.save import save
from mir.symbolic.dim import Dim, Size, substitute

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_LEGEND = {"added": "added: only in B", "removed": "removed: only in A", "changed": "changed from A to B"}
_RESHAPED_OPS_SHOWN = 3


@dataclass(frozen=True)
class Change:
    kind: Literal["added", "removed", "changed"]
    before: Operation | None
    after: Operation | None
    """Both are None for a change to the graph's inputs or outputs."""
    details: tuple[str, ...] = ()

    @property
    def _is_only_shape(self) -> bool:
        return bool(self.details) and all(each.startswith("result") for each in self.details)

    def _title(self) -> str:
        op = self.after or self.before
        if op is None:
            return "inputs and outputs"
        return located_label(op) if self.kind == "changed" else describe(op)

    def _lines(self) -> list[str]:
        return [f"{_SIGNS[self.kind]} {self._title()}", *(f"    {each}" for each in self.details)]


@dataclass(repr=False)
class Diff:
    changes: list[Change]
    _after: Graph
    _counterparts: dict[Any, Any]
    """The second graph's tensors and ops, by the first one's."""
    _notes: list[str]
    _names: tuple[str, str] = ("", "")

    def to_json(self) -> dict[str, Any]:
        return {
            "changes": [{"kind": c.kind, "op": c._title(), "details": list(c.details)} for c in self.changes],
            "notes": self._notes,
        }

    def save_picture(self, path: PathLike) -> None:
        """Draw the second graph, with the removed ops where they were."""
        marks: dict[Operation, Mark] = {}
        lines = [self._summary(), *(f"{side}: {name}" for side, name in zip("AB", self._names) if name)]
        has_cause = any(not change._is_only_shape for change in self.changes if change.after or change.before)
        for change in self.changes:
            if (op := change.after or change.before) is None:
                lines += change.details[:_RESHAPED_OPS_SHOWN]
                continue
            marks[op] = Mark(
                change.kind,
                "\n".join(change.details) or change.kind,
                pinned=not change._is_only_shape or not (has_cause or marks),
                legend=_LEGEND[change.kind],
                counterparts=self._counterparts,
            )
        save(self._after, path, marks=marks, title="\n".join(map(printable, lines)))

    def _summary(self) -> str:
        counts = {kind: sum(change.kind == kind for change in self.changes) for kind in _SIGNS}
        return ", ".join(f"{count} {kind}" for kind, count in counts.items() if count) or "No difference"

    def __repr__(self) -> str:
        return f"<Diff: {self._summary()}>"

    def __str__(self) -> str:
        lines, reshaped = [], 0
        for change in self.changes:
            reshaped += change._is_only_shape
            if not change._is_only_shape or reshaped <= _RESHAPED_OPS_SHOWN:
                lines += change._lines()
        if reshaped > _RESHAPED_OPS_SHOWN:
            lines.append(f"~ {reshaped - _RESHAPED_OPS_SHOWN} more, in the types of their results alone")
        return "\n".join(map(printable, [*lines, f"{self._summary()}.", *self._notes]))


def diff(a: Graph | PathLike | Model, b: Graph | PathLike | Model) -> Diff:
    """What turns `a` into `b`. Weights count as part of the op that reads them."""
    before, after = Model.of(a), Model.of(b)
    return replace(_Differ(before.graph, after.graph, {}).diff(), _names=(before.name, after.name))


class _Differ:
    def __init__(self, before: Graph, after: Graph, symbols: dict[str, Size]) -> None:
        self._before, self._after = before, after
        self._symbols = dict(symbols)  # the first graph's, in the second's terms
        self._twins: dict[Value, Value] = {}
        for old, new in zip(before.inputs, after.inputs, strict=False):
            self._link(old, new)

    def diff(self) -> Diff:
        olds, news = canonical_order(self._before), canonical_order(self._after)
        matches = align(olds, news)
        for new, old in matches.items():
            self._link_results(old, new)
        self._match_by_wiring(matches, olds, news)
        counterparts = {old: new for new, old in matches.items()}
        removed_before: dict[Operation | None, list[Operation]] = {}
        following = None
        for old in reversed(olds):
            following = counterparts.get(old, following)
            if old not in counterparts:
                removed_before.setdefault(following, []).insert(0, old)

        changes = [Change("changed", None, None, details)] if (details := self._interface_changes()) else []
        for op in (*news, None):
            changes += [Change("removed", old, None) for old in removed_before.get(op, ())]
            if op is not None and op not in matches:
                changes.append(Change("added", None, op))
            elif op is not None and (details := self._changes(matches[op], op)):
                changes.append(Change("changed", matches[op], op, details))
        return Diff(changes, self._after, {**self._twins, **counterparts}, self._notes())

    def _match_by_wiring(
        self, matches: dict[Operation, Operation], olds: list[Operation], news: list[Operation]
    ) -> None:
        """Swapped operands reorder the ops before them, which still read what they did."""
        taken = set(matches.values())
        left: dict[tuple[object, ...], Operation] = {
            (old.type_name, *(x for x in old.inputs if not is_weight(x))): old
            for old in olds
            if old not in taken
        }
        for new in (op for op in news if op not in matches):
            wiring = (new.type_name, *(self._twins.get(x) for x in new.inputs if not is_weight(x)))
            if (old := left.pop(wiring, None)) is not None:
                matches[new] = old
                self._link_results(old, new)

    def _link_results(self, old: Operation, new: Operation) -> None:
        for old_result, new_result in zip(old.outputs, new.outputs, strict=False):
            self._link(old_result, new_result)

    def _notes(self) -> list[str]:
        return [
            f"Weights of {title} are absent, so only their shapes were compared."
            for title, graph in (("A", self._before), ("B", self._after))
            if any(isinstance(op, ops.Constant) and isinstance(op.data, MissingArray) for op in graph.walk())
        ]

    def _link(self, old: Value, new: Value) -> None:
        self._twins[old], self._twins[new] = new, old
        for a, b in zip(old.shape or (), new.shape or (), strict=False):
            if isinstance(a, Dim) and isinstance(b, Dim) and a.name is not None and b.name is not None:
                self._symbols.setdefault(a.name, b)

    def _type_change(self, what: str, old: Value, new: Value) -> list[str]:
        shape = None if old.shape is None else tuple(substitute(size, self._symbols) for size in old.shape)
        is_same = TensorType(old.dtype, shape) == TensorType(new.dtype, new.shape)
        return [] if is_same else [f"{what}: {old.type} -> {new.type}"]

    def _interface_changes(self) -> tuple[str, ...]:
        details = []
        sides = {
            "input": (self._before.inputs, self._after.inputs),
            "output": (self._before.outputs, self._after.outputs),
        }
        for role, (olds, news) in sides.items():
            details += [f"{role} '{value.name}' removed" for value in olds[len(news) :]]
            details += [f"{role} '{value.name}' added" for value in news[len(olds) :]]
            places = {value.name: index for index, value in enumerate(olds) if value.is_named}
            for index, (old, new) in enumerate(zip(olds, news, strict=False)):
                if new.is_named and new.name != old.name and new.name in places:
                    details.append(f"{role} '{new.name}' moved from place {places[new.name]} to {index}")
                details += self._type_change(f"{role} '{new.name}'", old, new)
                details += quantization_change(f"quantization of {role} '{new.name}'", old, new)
                if self._is_rewired(old, new):
                    details.append(f"{role} '{new.name}' is another tensor")
        return tuple(details)

    def _changes(self, old: Operation, new: Operation) -> tuple[str, ...]:
        details = attribute_changes(old, new) + weight_changes(old, new)
        if (len(old.inputs), len(old.outputs)) != (len(new.inputs), len(new.outputs)):
            before, after = (f"{len(op.inputs)} in, {len(op.outputs)} out" for op in (old, new))
            details.append(f"tensors: {before} -> {after}")
        orders = [new.inputs, new.inputs[::-1]] if new.is_commutative else [new.inputs]
        rewired = min(
            (
                [(a, b) for a, b in zip(old.inputs, order, strict=False) if self._is_rewired(a, b)]
                for order in orders
            ),
            key=len,
        )
        details += [f"reads '{b.name}' in place of '{a.name}'" for a, b in rewired]
        for a, b in zip(old.outputs, new.outputs, strict=False):
            details += self._type_change("result", a, b)
        for name, body in new.subgraphs.items():
            inner = _Differ(old.subgraphs[name], body, self._symbols).diff()
            details += [f"{name}: {line}" for change in inner.changes for line in change._lines()]
        return tuple(details)

    def _is_rewired(self, old: Value, new: Value) -> bool:
        """Whether the two come from different places, beyond what added and removed ops explain."""
        if old in self._twins and new in self._twins:
            return self._twins[old] is not new
        return is_weight(old) != is_weight(new) and (old in self._twins or new in self._twins)
