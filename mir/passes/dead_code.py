"""Removes the ops that no output depends on."""

from __future__ import annotations

from mir.graph.graph import Graph


def remove_dead_code(graph: Graph) -> bool:
    changed = False
    for op in reversed(graph.operations):
        if op.is_used:
            for subgraph in op.subgraphs.values():
                changed |= remove_dead_code(subgraph)
        else:
            graph.erase(op)
            changed = True
    return changed
