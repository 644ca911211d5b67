"""The sweep behind dead-code removal, which importers and the optimiser share."""

from __future__ import annotations

from collections.abc import Callable

from mir.core.operation import Operation
from mir.graph.graph import Graph


def erase_unused(graph: Graph, keeps: Callable[[Operation], bool] = lambda op: False) -> bool:
    """Erases the ops that no output, effect or kept op depends on. Returns whether there were any."""
    changed = False
    for op in reversed(graph.operations):
        if not (op.is_used or keeps(op)):
            graph.erase(op)
            changed = True
    return changed
