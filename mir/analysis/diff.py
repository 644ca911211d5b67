"""How two graphs differ in structure, attributes, shapes and weights, whatever their names."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mir import ops
from mir.analysis.compare import Model
from mir.analysis.describing import attribute_changes, describe, quantization_change, settings, weight_changes
from mir.analysis.marks import Mark
from mir.api import PathLike, save
from mir.core.attributes import hashable
from mir.core.dim import Dim, Size, substitute
from mir.core.graph import Graph
from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.text.literals import harmless

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_SAMPLED_ELEMENTS = 8


@dataclass(frozen=True)
class Change:
    kind: Literal["added", "removed", "changed"]
    before: Operation | None
    after: Operation | None
    """Both are None for a change to the graph's inputs or outputs."""
    details: tuple[str, ...] = ()

    def _title(self) -> str:
        op = self.after or self.before
        if op is None:
            return "inputs and outputs"
        return op.label if self.kind == "changed" else describe(op)


@dataclass
class Diff:
    changes: list[Change]
    _after: Graph
    _places: dict[Operation, Operation]
    """For each removed op, the nearest op of the second graph."""

    def to_json(self) -> dict[str, Any]:
        return {
            "changes": [{"kind": c.kind, "op": c._title(), "details": list(c.details)} for c in self.changes]
        }

    def save_picture(self, path: PathLike) -> None:
        """Draw the second graph, with a removed op noted on its neighbour."""
        marks: dict[Operation, Mark] = {}
        for change in self.changes:
            if change.after is not None:
                is_only_shape = bool(change.details) and all(
                    each.startswith("result") for each in change.details
                )
                marks[change.after] = Mark(change.kind, "\n".join(change.details), pinned=not is_only_shape)
        for removed, place in self._places.items():
            old = marks.get(place, Mark("removed"))
            marks[place] = Mark(old.kind, f"{old.note}\n- {removed.label}".strip())
        save(self._after, path, marks=marks, title=self._summary())

    def _summary(self) -> str:
        counts = {kind: sum(change.kind == kind for change in self.changes) for kind in _SIGNS}
        return ", ".join(f"{count} {kind}" for kind, count in counts.items() if count) or "No difference"

    def __str__(self) -> str:
        lines = []
        for change in self.changes:
            lines += [f"{_SIGNS[change.kind]} {change._title()}", *(f"    {each}" for each in change.details)]
        return "\n".join(map(harmless, [*lines, f"{self._summary()}."]))


def diff(a: Graph | PathLike, b: Graph | PathLike) -> Diff:
    """What turns `a` into `b`. Weights count as part of the op that reads them."""
    before, after = Model.of(a).graph, Model.of(b).graph
    return _Differ(before, after, {}).diff()


class _Differ:
    def __init__(self, before: Graph, after: Graph, symbols: dict[str, Size]) -> None:
        self._before, self._after = before, after
        self._symbols = dict(symbols)  # the first graph's, in the second's terms
        self._twins: dict[Value, Value] = {}
        for old, new in zip(before.inputs, after.inputs, strict=False):
            self._link(old, new)

    def diff(self) -> Diff:
        olds, news = _canonical_order(self._before), _canonical_order(self._after)
        matches = _align(olds, news, _FINGERPRINTS)
        for new, old in matches.items():
            for old_result, new_result in zip(old.outputs, new.outputs, strict=False):
                self._link(old_result, new_result)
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
        places = {old: new or news[-1] for new, group in removed_before.items() for old in group if news}
        return Diff(changes, self._after, places)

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
            for old, new in zip(olds, news, strict=False):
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
            details += [f"{name}: {line}" for line in str(inner).splitlines()[:-1]]
        return tuple(details)

    def _is_rewired(self, old: Value, new: Value) -> bool:
        """Whether the two come from different places, beyond what added and removed ops explain."""
        if old in self._twins and new in self._twins:
            return self._twins[old] is not new
        return _is_weight(old) != _is_weight(new) and (old in self._twins or new in self._twins)


def _is_weight(value: Value) -> bool:
    return isinstance(value.producer, ops.Constant) and not value.is_output


def _canonical_order(graph: Graph) -> list[Operation]:
    """Depth first from the outputs, so that the order in the file does not matter."""
    depths: dict[Operation | None, int] = {None: 0}
    for op in graph.operations:
        depths[op] = 1 + max((depths[operand.producer] for operand in op.inputs), default=0)
    order: dict[Operation, None] = {}
    seen: set[Operation] = set()
    roots = [*(value.producer for value in graph.outputs), *graph.operations]
    stack = [(op, False) for op in reversed(roots)]
    while stack:
        current, is_finished = stack.pop()
        if current is None or (current.outputs and _is_weight(current.output)):
            continue
        if is_finished:
            order[current] = None
        elif current not in seen:
            seen.add(current)
            producers = [operand.producer for operand in current.inputs]
            if current.is_commutative:
                producers.sort(key=lambda each: (-depths[each], each.type_name if each else ""))
            stack += [(current, True), *((each, False) for each in reversed(producers))]
    return list(order)


def _by_weights(op: Operation) -> Hashable:
    arrays = (operand.constant for operand in op.inputs)
    samples = frozenset(hashable(array.flat[:_SAMPLED_ELEMENTS]) for array in arrays if array is not None)
    return _by_attributes(op), samples


def _by_attributes(op: Operation) -> Hashable:
    return (
        op.type_name,
        hashable(settings(op)),
        tuple(value.shape for value in op.inputs if _is_weight(value)),
    )


_FINGERPRINTS: list[Callable[[Operation], Hashable]] = [_by_weights, _by_attributes, lambda op: op.type_name]


def _align(
    olds: Sequence[Operation],
    news: Sequence[Operation],
    fingerprints: Sequence[Callable[[Operation], Hashable]],
) -> dict[Operation, Operation]:
    """Match the runs that agree in the strictest fingerprint, then what lies between by the next."""
    if not (olds and news and fingerprints):
        return {}
    a, b = (list(map(fingerprints[0], side)) for side in (olds, news))
    # Equal ends are matched first: difflib is quadratic in how often a fingerprint repeats.
    head = _common_length(a, b)
    tail = _common_length(a[head:][::-1], b[head:][::-1])
    matches = dict(
        zip([*news[:head], *news[len(b) - tail :]], [*olds[:head], *olds[len(a) - tail :]], strict=True)
    )
    olds, news = olds[head : len(a) - tail], news[head : len(b) - tail]
    matcher = difflib.SequenceMatcher(
        None, a[head : len(a) - tail], b[head : len(b) - tail], autojunk=len(news) > 5000
    )
    for tag, old_start, old_stop, new_start, new_stop in matcher.get_opcodes():
        old_run, new_run = olds[old_start:old_stop], news[new_start:new_stop]
        matches |= (
            dict(zip(new_run, old_run, strict=True))
            if tag == "equal"
            else _align(old_run, new_run, fingerprints[1:])
        )
    return matches


def _common_length(a: Sequence[Hashable], b: Sequence[Hashable]) -> int:
    return next(
        (index for index, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
