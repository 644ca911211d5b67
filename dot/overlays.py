"""Amounts that colour a picture."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from mir.core.errors import MirError
from mir.core.graph import Graph
from mir.core.operation import Operation

from .flow import Node


@dataclass(frozen=True)
class Overlay:
    legend: str
    amounts: Mapping[Operation, float]
    spell: Callable[[float], str]
    total: float

    def amount(self, nodes: Iterable[Node]) -> float:
        return sum(self.amounts.get(node.op, 0) for node in nodes if node.op)

    def text(self, amount: float) -> str:
        return f"{self.spell(amount)} ({amount / self.total:.1%})" if amount else ""


def measure(graph: Graph, kind: str) -> Overlay:
    raise MirError(f"there is no overlay '{kind}'.")
