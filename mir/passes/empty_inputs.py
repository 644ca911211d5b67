"""Inference takes input symbols to be at least 1. Passes must not, so they run on a graph typed from 0."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from mir.base.errors import MirError
from mir.graph.copying import replay
from mir.graph.graph import Graph
from mir.symbolic.dim import Size, substitute, symbol


def allowing_empty_inputs(graph: Graph) -> Graph:
    """A copy that is inferred again, with each input symbol starting at 0."""
    return with_input_sizes(graph, {name: symbol(name, minimum=0) for name in graph.input_symbols()})


def with_input_sizes(graph: Graph, symbols: Mapping[str, Size]) -> Graph:
    """A copy that is inferred again, with these sizes in place of some input symbols."""
    types = [
        dataclasses.replace(x.type, shape=x.shape and tuple(substitute(size, symbols) for size in x.shape))
        for x in graph.inputs
    ]
    return replay(graph, _empty_like(graph), types)


def typed_like(graph: Graph, original: Graph) -> Graph:
    """Undoes `allowing_empty_inputs`, and restores the constraints of `original`."""
    target = _empty_like(graph)
    target.constraint_set = original.constraint_set.copy()
    try:
        return replay(graph, target, [x.type for x in original.inputs])
    except MirError:  # Folding showed that some op can run on empty inputs only.
        return graph


def _empty_like(graph: Graph) -> Graph:
    target = Graph(graph.name)
    target.symbol_sources = graph.symbol_sources  # so that data-dependent sizes keep their names
    return target
