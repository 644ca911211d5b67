"""Removes the ops that no output depends on."""

from __future__ import annotations

from mir.core.graph import Graph


def remove_dead_code(graph: Graph) -> bool:
    changed = False
    for op in reversed(graph.operations):
        if any(result.use_count for result in op.outputs):
            for subgraph in op.subgraphs.values():
                changed |= remove_dead_code(subgraph)
        else:
            graph.erase(op)
            changed = True
    return changed
