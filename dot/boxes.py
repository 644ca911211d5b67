"""Boxes: nested groups of nodes. Each is a run of one topological order, so folding never makes a cycle."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .flow import Node


@dataclass(eq=False)
class Box:
    kind: Literal["scope", "body", "part", "repeat", "ports"]
    """A `part` was found in the structure, and `ports` are inputs or outputs."""
    children: list[Item]
    name: str = ""
    copies: Sequence[Item] = ()
    """The blocks of a repeat. They have the same ops, attributes, shapes and wiring, but other weights."""
    path: str = ""
    """What `expand` calls it."""
    nodes: list[Node] = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = nodes_in(self.children)

    def walk(self) -> Iterator[Item]:
        """This box and all that it holds, each box before its children."""
        pending: list[Item] = [self]
        while pending:
            item = pending.pop()
            yield item
            if isinstance(item, Box):
                pending += reversed(item.children)


Item = Box | Node


def nodes_of(item: Item) -> list[Node]:
    return item.nodes if isinstance(item, Box) else [item]


def nodes_in(items: Iterable[Item]) -> list[Node]:
    return [node for item in items for node in nodes_of(item)]
