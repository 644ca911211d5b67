"""Gives a finished graph other input shapes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from mir import ops
from mir.base.errors import MirError
from mir.core.types import Shape, TensorType
from mir.graph.copying import replay
from mir.graph.graph import Graph
from mir.symbolic.condition import FALSE, Condition, equal
from mir.symbolic.constraints.constraint_set import Constraint, ConstraintSet
from mir.symbolic.dim import Dim, Size, substitute, symbols_in


def resized(graph: Graph, shapes: Sequence[Shape | None]) -> Graph:
    """The graph for one shape an input. `graph` is used up."""
    changes = [
        (value.name, old, new)
        for value, shape in zip(graph.inputs, shapes, strict=True)
        if shape != value.shape and shape is not None and value.shape is not None
        for old, new in zip(value.shape, shape, strict=True)
    ]
    for name in (name for shape in shapes for size in shape or () for name in symbols_in(size)):
        if name in graph.symbol_sources:
            raise MirError(
                f"'{name}' is the name of a size that {graph.symbol_sources[name]} gives. Use another."
            )
    bindings: dict[str, Size] = {}
    for _, old, new in changes:
        if isinstance(old, Dim) and old.name is not None:
            bindings.setdefault(old.name, new)
    graph.constraint_set.check({name: size for name, size in bindings.items() if isinstance(size, int)})

    target = Graph(graph.name)
    target.symbol_sources = graph.symbol_sources
    for name, old, new in changes:
        if isinstance(old, Dim):  # dims that shared a symbol stay equal: rewrites may have relied on it
            _require(target, equal(old.substitute(bindings), new), f"input '{name}'", f"a dim of {old}")
    outlived = _outlived_constraints(graph)
    _retype_foreign_ops(graph, bindings, any(isinstance(old, int) and old != new for _, old, new in changes))
    types = [
        _substituted(value.type, bindings)
        if shape == value.shape
        else dataclasses.replace(value.type, shape=shape)
        for value, shape in zip(graph.inputs, shapes, strict=True)
    ]
    replay(graph, target, types)
    for part, constraints in zip(_with_subgraphs(target), outlived, strict=True):
        for each in constraints:
            _require(part, each.condition.substitute(bindings), each.op, str(each.condition))
    return target


def _require(graph: Graph, condition: Condition, source: str, need: str) -> None:
    if condition == FALSE:
        raise MirError(f"{source} needs {need}, which the given shapes do not allow.")
    graph.constraint_set.add(condition, source)


def _with_subgraphs(graph: Graph) -> list[Graph]:
    return [graph, *(subgraph for op in graph.walk() for subgraph in op.subgraphs.values())]


def _outlived_constraints(graph: Graph) -> list[list[Constraint]]:
    """For the graph and each subgraph, those that no op would record again: theirs was rewritten away."""
    bare = graph.copy()
    for part in _with_subgraphs(bare):  # or inference would hand a subgraph's on to its copy
        part.constraint_set = ConstraintSet()
    scratch = Graph()
    scratch.symbol_sources = bare.symbol_sources
    replay(bare, scratch, [value.type for value in graph.inputs])
    return [
        [each for each in stored.constraints if not fresh.constraint_set.prove(each.condition)]
        for stored, fresh in zip(_with_subgraphs(graph), _with_subgraphs(scratch), strict=True)
    ]


def _retype_foreign_ops(graph: Graph, bindings: dict[str, Size], are_stale: bool) -> None:
    """Their types cannot be inferred. Once a fixed input dim changes, their shapes are unknown."""
    for op in graph.walk():
        if isinstance(op, ops.Foreign) and op.inputs:
            types = (
                dataclasses.replace(type, shape=None, contents=None)
                if are_stale
                else _substituted(type, bindings)
                for type in op.result_types
            )
            object.__setattr__(op, "result_types", tuple(types))


def _substituted(type: TensorType, bindings: dict[str, Size]) -> TensorType:
    if type.shape is None:
        return type
    shape = tuple(substitute(size, bindings) for size in type.shape)
    return TensorType(type.dtype, shape, type.quantization, type.containers)
