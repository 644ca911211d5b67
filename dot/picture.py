"""All that the options decide, before any format is chosen."""

from __future__ import annotations

import difflib
import logging
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mir import ops
from mir.analysis.marks import Mark, MarkKind
from mir.base.errors import MirError, printable
from mir.core.operation import Operation
from mir.graph.graph import Graph

from . import palette
from .boxes import Box, Item
from .flow import Flow, Node, operations_of
from .outline import outline
from .overlays import measure
from .removed import with_removed
from .scopes import correct_scopes
from .structure import MOST_CHILDREN
from .view import WHOLE, Chooser, View, neighbourhood
from .wording import counted, shortened

log = logging.getLogger("mir.dot")

_SMALL_MODEL = 200  # Up to so many nodes, only repeats are folded.
_BUDGET = 64  # The most nodes for a larger one.
_SKETCH = 18
_MOST_NOTE_LINES = 10
_CHANGES = ("added", "removed", "changed")


@dataclass(frozen=True)
class Options:
    depth: int | None = None
    expand: Sequence[str] = ()
    around: str | None = None
    fold: bool = True
    shape_ops: bool = False
    overlay: str | None = None
    columns: int | None = None
    marks: Mapping[Operation, Mark] | None = None
    title: str = ""
    """Lines after the first are in small print."""

    def __post_init__(self) -> None:
        if isinstance(self.expand, str):
            object.__setattr__(self, "expand", (self.expand,))
        for name, least in (("depth", 0), ("columns", 1)):
            number = getattr(self, name)
            if number is not None and (not isinstance(number, int) or number < least):
                raise MirError(f"{name} must be a whole number from {least} up, but it is {number!r}.")
        if self.overlay is not None and self.marks:
            raise MirError("a picture is coloured by an overlay or by marks. Give one of them.")


class Tint(NamedTuple):
    """How a node or a box is coloured, and why in words."""

    colours: palette.Colours
    notes: Sequence[str] = ()
    amount: float = 0
    """Of the overlay. Its colour depends on what else is visible."""
    is_pinned: bool = False


class Picture:
    def __init__(self, graph: Graph, options: Options, *, most_children: int = MOST_CHILDREN) -> None:
        self.graph = graph
        self.options = options
        self.marks = options.marks or {}
        known = set(graph.walk()) if self.marks else set()
        removed = {op: mark for op, mark in self.marks.items() if op not in known}
        if stranger := next((op for op, mark in removed.items() if mark.kind != "removed"), None):
            raise MirError(f"{stranger.label} has a mark, but is not in the graph that is drawn.")
        pinned = [op for op, mark in self.marks.items() if mark.pinned]
        pinned.sort(key=lambda op: _visiting_order(self.marks[op]))

        focus = [] if options.around is None else _named(graph, options.around)
        keep = {*pinned, *(each for each in focus if isinstance(each, Operation))}
        self.flow = Flow(graph, shape_ops=options.shape_ops, keep=keep)
        correct_scopes(self.flow.nodes)
        if removed:
            self.flow.nodes = with_removed(self.flow.nodes, removed)
        self.centres = [node for node in self.flow.nodes if node.subject in focus and node.kind != "output"]
        self.root: Box = outline(self.flow.nodes, most_children)

        self._chooser = Chooser(self.root)
        for name in options.expand:
            self._chooser.expand(name)
        nodes = {node.subject: node for node in self.flow.nodes}
        self.pinned = [nodes[op] for op in pinned]
        self._left_out = self._chooser.pin([*self.centres, *self.pinned])
        self.overlay = None if options.overlay is None else measure(graph, options.overlay)

    def view(self) -> View:
        """What was asked for; by default, the deepest level that fits."""
        if self.centres:
            return neighbourhood(self.flow.nodes, self.centres, self.options.depth)
        return self.folded(_SMALL_MODEL if len(self.flow.nodes) <= _SMALL_MODEL else _BUDGET)

    def folded(self, budget: int) -> View:
        if not self.options.fold:
            return self._chooser.whole()
        if self.options.depth is not None:
            return self._chooser.at_depth(self.options.depth)
        return self._chooser.fitting(budget)

    def first_view(self) -> View:
        """What the viewer opens with."""
        if self.options.depth is not None or not self.options.fold:
            return self.folded(_BUDGET)
        if len(self.flow.nodes) <= _SMALL_MODEL and not any(node.scope for node in self.flow.nodes):
            return self._chooser.whole()
        return self._chooser.whole() if len(self.flow.nodes) <= WHOLE else self._chooser.sketch(_SKETCH)

    def overview(self, budget: int) -> View:
        """A view of this size, whatever was asked for."""
        if self.centres:
            return neighbourhood(self.flow.nodes, self.centres, None)
        return Chooser(self.root).fitting(budget)

    def tint(self, item: Item, nodes: Sequence[Node], family: str) -> Tint:
        """`item` stands for `nodes`. With an overlay or marks, colour stands for nothing else."""
        if family == "port" or not (self.overlay or self.marks):
            return Tint(palette.family_colours(family))
        operations = operations_of(nodes) if isinstance(item, Box) else [n.op for n in nodes if n.op]
        if self.overlay and (amount := self.overlay.amount(operations)):
            return Tint(palette.heat_colours(0.5), [self.overlay.text(amount)], amount)
        marks = [self.marks[node.op] for node in nodes if node.op and node.op in self.marks]
        if not marks:
            return Tint(palette.UNMARKED)
        mark = min(marks, key=urgency)
        notes = [shortened(line, 72) for line in mark.note.split("\n")[:_MOST_NOTE_LINES] if line]
        if len(nodes) > 1 and mark.kind in _CHANGES:
            kinds = [each.kind for each in marks]
            notes = [", ".join(f"{kinds.count(kind):,} {kind}" for kind in _CHANGES if kind in kinds)]
        elif len(nodes) > 1:
            notes = [f"worst: {line}" for line in notes[:1] if mark.kind != "fine"]
        return Tint(palette.mark_colours(mark), notes, is_pinned=mark.pinned)

    def legend(self) -> list[tuple[list[palette.Colours], str]]:
        """The colours of the marks, each with its meaning. Heat has a range of them."""
        meanings = {mark.kind: mark for mark in sorted(self.marks.values(), key=urgency)}
        return [
            (
                palette.HEAT_SAMPLES if kind == "heat" else [palette.mark_colours(mark)],
                printable(mark.legend or kind),
            )
            for kind, mark in meanings.items()
        ]

    def describe(self, view: View) -> str:
        """What this view leaves out, or nothing."""
        total = sum(not isinstance(op, ops.Constant) for op in self.graph.walk())
        shown = sum(isinstance(item, Node) and item.kind == "op" for item in view.items())
        parts = []
        if self.centres:
            parts.append(f"{shown:,} of {counted(total, 'op')}, around '{self.options.around}'")
        elif shown < sum(node.kind == "op" for node in self.flow.nodes):
            level = "" if view.depth is None else f" at depth {view.depth}"
            parts.append(f"{counted(total, 'op')} folded into {counted(view.size(), 'node')}{level}")
        if self.flow.hidden_shape_ops:
            parts.append(f"{counted(self.flow.hidden_shape_ops, 'op')} of shape arithmetic hidden")
        if self._left_out:
            parts.append(f"{counted(self._left_out, 'marked op')} shown only by the colour of a box")
        return "; ".join(parts)


def urgency(mark: Mark) -> tuple[int, float]:
    """Sorts the most urgent first."""
    return typing.get_args(MarkKind).index(mark.kind), -mark.heat


def _visiting_order(mark: Mark) -> tuple[int, float]:
    """As `urgency`, but changes of all kinds keep the order that they were given in."""
    return urgency(Mark("changed") if mark.kind in _CHANGES else mark)


def _named(graph: Graph, name: str) -> list[object]:
    """The input, or the op, that has this name or makes the tensor of this name."""
    tensors: dict[str, object] = {}
    operations: dict[str, object] = {}
    for op in reversed(list(graph.walk())):
        tensors.update((value.name, op) for value in op.outputs)
        operations[op.name] = op
    names = operations | tensors | {value.name: value for value in graph.inputs}
    if not name or name not in names:
        close = difflib.get_close_matches(name, list(names)[-20_000:], n=3)
        hint = f"Did you mean {' or '.join(map(repr, close))}?" if close else "`mir show` lists them."
        raise MirError(f"there is no op or tensor named '{name}'. {hint}")
    return [names[name]]
