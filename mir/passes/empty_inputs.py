"""Input symbols are taken to be at least 1, which must not answer a model that asks whether one is 0."""

from __future__ import annotations

import dataclasses
from collections.abc import Set

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.graph.copying import replay
from mir.graph.graph import Graph
from mir.shapes.emptiness import may_change_when_empty
from mir.symbolic.dim import substitute, symbol, symbols_in


def symbols_tested_for_zero(graph: Graph) -> set[str]:
    pending = [op for op in graph.walk() if _is_answered_by_assuming(op)]
    names, seen = set(), set(pending)
    while pending:
        for x in pending.pop().inputs:
            own = {name for size in x.type.contents or () if size is not None for name in symbols_in(size)}
            names |= own
            is_folded = not own and (x.type.contents or x.type.reals)  # the symbol may lie further back
            if is_folded and x.producer is not None and x.producer not in seen:
                seen.add(x.producer)
                pending.append(x.producer)
    return names & graph.input_symbols().keys()


def _is_answered_by_assuming(op: Operation) -> bool:
    return (
        isinstance(op, ops.Comparison | ops.Cast)
        and op.output.dtype == np.bool_
        and any(isinstance(answer, int) for answer in op.output.type.contents or ())
        and may_change_when_empty(op.output)
    )


def allowing_zero(graph: Graph, names: Set[str]) -> Graph:
    """The graph inferred again with these symbols starting at 0."""
    symbols = {name: symbol(name, minimum=0) for name in names}
    types = [
        dataclasses.replace(x.type, shape=x.shape and tuple(substitute(size, symbols) for size in x.shape))
        for x in graph.inputs
    ]
    return replay(graph, _empty_like(graph), types)


def typed_like(graph: Graph, original: Graph) -> Graph:
    """Undoes `allowing_zero`."""
    target = _empty_like(graph)
    target.constraint_set = original.constraint_set.copy()
    return replay(graph, target, [x.type for x in original.inputs])


def _empty_like(graph: Graph) -> Graph:
    target = Graph(graph.name)
    target.symbol_sources = graph.symbol_sources  # so that data-dependent sizes keep their names
    return target
