"""Choosing what a picture shows: which boxes are open, or which neighbourhood."""

from __future__ import annotations

import difflib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from mir.base.errors import MirError

from .boxes import Box, Item, nodes_of
from .flow import Link, Node, users_of

WHOLE = 48
"""A model with no more nodes is drawn as it is."""
_SPARSE = 12
_NEARLY_ALL = 0.95
_MOST_PINNED = 400
_NEIGHBOURS = 21
_HUB_USERS = 4


@dataclass
class View:
    """A repeat that is open but not unrolled shows its first block, for all of them."""

    root: Box
    opened: set[Box] = field(default_factory=set)
    unrolled: set[Box] = field(default_factory=set)
    depth: int | None = None
    """The depth that gives just this view, if one does."""

    def children(self, box: Box) -> Sequence[Item]:
        if not self.shows_once(box):
            return box.children
        block = box.copies[0]
        return block.children if isinstance(block, Box) and block.kind != "repeat" else [block]

    def shows_once(self, box: Box) -> bool:
        return box.kind == "repeat" and box not in self.unrolled

    def is_framed(self, box: Box) -> bool:
        """Whether an open box is worth a frame. One that only served to fold is not, nor one around all."""
        if box.kind == "scope":
            return len(box.nodes) < _NEARLY_ALL * self._op_count
        return box.kind == "body" or self.shows_once(box)

    @cached_property
    def _op_count(self) -> int:
        return sum(node.op is not None for node in self.root.nodes)

    def items(self, box: Box | None = None) -> Iterator[Item]:
        """The nodes and the closed boxes, in an order that could run."""
        for child in self.children(box or self.root):
            if isinstance(child, Box) and child in self.opened:
                yield from self.items(child)
            else:
                yield child

    def frames(self, box: Box | None = None) -> Iterator[Box]:
        """The open boxes that are drawn."""
        for child in self.children(box or self.root):
            if isinstance(child, Box) and child in self.opened:
                yield from [child] * self.is_framed(child)
                yield from self.frames(child)

    def size(self) -> int:
        return sum(1 for _ in self.items())

    def stand_ins(self) -> tuple[dict[Node, Item], dict[tuple[Item, Item], list[Link]]]:
        """What is drawn for each node, and the links that each edge stands for."""
        drawn: dict[Node, Item] = {}
        self._assign(self.root, drawn)
        order = {item: index for index, item in enumerate(self.items())}
        unseen: set[tuple[Node, Node]] = set()  # what the later copies read from within their repeat
        for box in self._repeats_shown_once(self.root):
            inside = set(box.nodes)
            later = box.nodes[len(nodes_of(box.copies[0])) :]
            unseen.update(
                (link.source, node) for node in later for link in node.links if link.source in inside
            )
        edges: dict[tuple[Item, Item], list[Link]] = {}
        for node, target in drawn.items():
            for link in node.links:
                source = drawn.get(link.source)
                if source and order[source] < order[target] and (link.source, node) not in unseen:
                    edges.setdefault((source, target), []).append(link)
        return drawn, edges

    def _assign(self, box: Box, drawn: dict[Node, Item]) -> None:
        for child in self.children(box):
            if isinstance(child, Box) and child in self.opened:
                self._assign(child, drawn)
            else:
                drawn.update(dict.fromkeys(nodes_of(child), child))
        if self.shows_once(box):
            first = [drawn[node] for node in nodes_of(box.copies[0])]
            for copy in box.copies[1:]:
                drawn.update(zip(nodes_of(copy), first, strict=True))

    def _repeats_shown_once(self, box: Box) -> Iterator[Box]:
        if self.shows_once(box):
            yield box
        for child in self.children(box):
            if isinstance(child, Box) and child in self.opened:
                yield from self._repeats_shown_once(child)


class Chooser:
    """Makes views of one outline. What was expanded or pinned is open in all of them."""

    def __init__(self, root: Box) -> None:
        self.root = root
        self._boxes = [item for item in root.walk() if isinstance(item, Box)]
        self._parents = {child: box for box in self._boxes for child in box.children}
        self._forced: set[Box] = set()

    def expand(self, name: str) -> None:
        """Open the boxes of this path, or those whose path ends so. `.` and `/` are alike."""
        wanted = _dotted(name)
        paths = {box: _dotted(box.path) for box in self._boxes[1:]}
        found = (
            [box for box, path in paths.items() if path == wanted or box.name == name]
            or [box for box, path in paths.items() if path.endswith("." + wanted)]
            or self._outermost_below(wanted, paths)
        )
        if not found:
            known = list(dict.fromkeys(box.path for box in paths))
            close = difflib.get_close_matches(name, known[:5000], n=3) or known[:3]
            hint = f"Try {' or '.join(map(repr, close))}." if close else "This model has no boxes."
            raise MirError(f"there is no box named '{name}' to expand. {hint}")
        for box in found:
            self._forced.update([box, *self._closed_around(box)])

    def _outermost_below(self, wanted: str, paths: dict[Box, str]) -> list[Box]:
        """A scope that holds just one other has no box of its own."""
        below = [box for box, path in paths.items() if f".{wanted}." in f".{path}"]
        shortest = min((len(paths[box].split(".")) for box in below), default=0)
        return [box for box in below if len(paths[box].split(".")) == shortest]

    def pin(self, nodes: Iterable[Node]) -> int:
        """Keep these nodes visible, as far as a picture can hold them. Gives the number left out."""
        added = left_out = 0
        for node in nodes:
            closed = self._closed_around(node)
            if closed and added > _MOST_PINNED:
                left_out += 1
            else:
                added += sum(len(box.children) - 1 for box in closed)
                self._forced.update(closed)
        return left_out

    def _closed_around(self, item: Item) -> list[Box]:
        boxes = []
        while (item := self._parents[item]) is not self.root and item not in self._forced:
            boxes.append(item)
        return boxes

    def whole(self) -> View:
        return View(self.root, set(self._boxes), set(self._boxes))

    def at_depth(self, depth: int) -> View:
        view = View(self.root, set(self._forced), set(self._forced), depth)
        pending = [(self.root, depth)]
        while pending:
            box, levels = pending.pop()
            # Of an unrolled repeat, only the blocks that were asked for are open.
            is_unrolled = box.kind == "repeat" and box in view.unrolled
            for child in view.children(box):
                if not isinstance(child, Box):
                    continue
                if child in self._forced:
                    pending.append((child, levels if child.kind == "repeat" else levels - 1))
                elif levels > 0 and not is_unrolled and _has_inside(child):
                    view.opened.add(child)
                    pending.append((child, levels - 1))
        return view

    def fitting(self, budget: int) -> View:
        """The deepest level with no more than `budget` nodes."""
        if len(self.root.nodes) <= min(WHOLE, budget):
            return self.whole()
        view, depth = self.at_depth(0), 0
        while (deeper := self.at_depth(depth + 1)).opened != view.opened and deeper.size() <= budget:
            view, depth = deeper, depth + 1
        if view.size() < _SPARSE:
            self._open_largest(view, budget // 2)
        return view

    def sketch(self, budget: int) -> View:
        """The bulk of the model opened, and its small boxes closed."""
        view = self.at_depth(0)
        self._open_largest(view, budget)
        return view

    def _open_largest(self, view: View, budget: int) -> None:
        size = view.size()
        closed = [item for item in view.items() if isinstance(item, Box)]
        while closed:
            closed.remove(box := max(closed, key=lambda box: len(box.nodes)))
            children = view.children(box)
            if _has_inside(box) and size + len(children) - 1 <= budget:
                view.opened.add(box)
                view.depth, size = None, size + len(children) - 1
                closed += [child for child in children if isinstance(child, Box)]


def neighbourhood(nodes: Sequence[Node], centres: Sequence[Node], steps: int | None) -> View:
    """The nodes within `steps` edges of the centres; by default, the nearest few."""
    users = users_of(nodes)
    distance = dict.fromkeys(centres, 0)
    pending = deque(centres)
    while pending:
        node = pending.popleft()
        # A mask that every layer reads does not make them all neighbours.
        is_hub = steps is None and distance[node] > 0 and len(users[node]) > _HUB_USERS
        for other in [*(link.source for link in node.links), *(() if is_hub else users[node])]:
            is_near = len(distance) < _NEIGHBOURS if steps is None else distance[node] < steps
            if is_near and other not in distance:
                distance[other] = distance[node] + 1
                pending.append(other)
    for node in distance:
        node.frame = None  # No frames are drawn, so each node says its own scope.
    return View(Box("scope", [node for node in nodes if node in distance]))


def _has_inside(box: Box) -> bool:
    """Opening a repeat of one op would show nothing new, and opening ports only makes the picture wide."""
    return box.kind != "ports" and not (box.copies and isinstance(box.copies[0], Node))


def _dotted(path: str) -> str:
    return path.strip("/").replace("/", ".")
