"""Copies of a graph. They go through flat records, so depth never meets the recursion limit."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

from mir.core.operation import Operation
from mir.core.types import TensorType
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.ops import Constant
from mir.symbolic.constraints.constraint_set import ConstraintSet


class _ValueRecord(NamedTuple):
    name: str
    is_named: bool
    type: TensorType


class _OperationRecord(NamedTuple):
    op_class: type[Operation]
    operands: list[str]
    keywords: dict[str, Any]
    fresh_symbols: tuple[str, ...]
    results: list[_ValueRecord]


class _GraphRecord(NamedTuple):
    name: str
    metadata: dict[str, str]
    is_subgraph: bool
    constraints: ConstraintSet
    symbol_sources: dict[str, str]
    inputs: list[_ValueRecord]
    operations: list[_OperationRecord]
    outputs: list[str]


def flatten(graph: Graph) -> _GraphRecord:
    def record(values: Sequence[Value]) -> list[_ValueRecord]:
        return [_ValueRecord(value.name, value.is_named, value.type) for value in values]

    operations = [
        _OperationRecord(
            type(op),
            [operand.name for operand in op.inputs],
            {"name": op.name, "origin": op.origin, **op.quantization_keywords, **op.attributes},
            op.fresh_symbols,
            record(op.outputs),
        )
        for op in graph.operations
    ]
    return _GraphRecord(
        graph.name,
        graph.metadata.copy(),
        graph.is_subgraph,
        graph.constraint_set.copy(),
        graph.symbol_sources,
        record(graph.inputs),
        operations,
        [output.name for output in graph.outputs],
    )


def restore(record: _GraphRecord) -> Graph:
    graph = Graph(record.name)
    graph.metadata = record.metadata
    graph.is_subgraph = record.is_subgraph
    graph.constraint_set = record.constraints
    graph.symbol_sources = record.symbol_sources
    values: dict[str, Value] = {}

    def define(value: Value, stored: _ValueRecord) -> None:
        graph._names.assign(value, stored.name, chosen=stored.is_named)
        values[stored.name] = value

    for stored in record.inputs:
        define(graph.typed_input(None, stored.type), stored)
    for op_class, operands, keywords, fresh_symbols, results in record.operations:
        inputs = [values[name] for name in operands]
        op = op_class.unchecked(inputs, keywords) if op_class.is_builtin else op_class(*inputs, **keywords)
        if isinstance(op, Constant):
            op.validate()  # unpickling makes an array writable
        op.fresh_symbols = fresh_symbols
        graph.add_typed(op, [result.type for result in results])
        for value, stored in zip(op.outputs, results, strict=True):
            define(value, stored)
    for name in record.outputs:
        graph.output(values[name])
    return graph


def copy_graph(graph: Graph, symbol_sources: dict[str, str] | None = None) -> Graph:
    """An exact copy: types and constraints are taken over, not inferred again."""
    return restore(snapshot(graph, symbol_sources))


def snapshot(graph: Graph, symbol_sources: dict[str, str] | None = None) -> _GraphRecord:
    """A record that no later edit of the graph changes."""
    if symbol_sources is None:
        symbol_sources = copy.copy(graph.symbol_sources)
    record = flatten(graph)._replace(symbol_sources=symbol_sources)
    for op, stored in zip(graph.operations, record.operations, strict=True):
        stored.keywords.update(
            {name: copy_graph(body, symbol_sources) for name, body in op.subgraphs.items()}
        )
    return record


def with_interface(graph: Graph, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
    """An exact copy with these values as inputs and outputs. No op may read an input that is left out."""
    record = flatten(copy_graph(graph))
    stored = {each.name: each for each in record.inputs}
    return restore(
        record._replace(inputs=[stored[x.name] for x in inputs], outputs=[y.name for y in outputs])
    )


def replay(graph: Graph, target: Graph, input_types: Sequence[TensorType]) -> Graph:
    """Build `graph` again inside the empty `target`, inferring everything from other input types."""
    target.metadata = graph.metadata.copy()
    values = {
        old: target.typed_input(old.name, type) for old, type in zip(graph.inputs, input_types, strict=True)
    }
    for op in graph.operations:
        twin = op.copy_with_inputs(values[operand] for operand in op.inputs)
        if target.symbol_sources is graph.symbol_sources:
            twin.fresh_symbols = op.fresh_symbols
        target.add(twin)
        for old, new in zip(op.outputs, twin.outputs, strict=True):
            target._names.assign(new, old.name, chosen=old.is_named)
            values[old] = new
    for output in graph.outputs:
        target.output(values[output])
    return target
