"""Removes the ops that no output depends on."""

from __future__ import annotations

from mir.graph.dead_code import erase_unused
from mir.graph.graph import Graph


def remove_dead_code(graph: Graph) -> bool:
    """In subgraphs too. Returns whether any op was removed."""
    changed = erase_unused(graph)
    for op in graph.operations:
        for subgraph in op.subgraphs.values():
            changed |= remove_dead_code(subgraph)
    return changed
