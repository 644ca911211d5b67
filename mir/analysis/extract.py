"""Cuts out the part of a graph between named tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set

from mir import ops
from mir.base.errors import MirError
from mir.core.operation import Operation
from mir.core.types import Array, TensorType
from mir.core.value import Value
from mir.graph.folded_sizes import METADATA_KEY, record_input_shapes
from mir.graph.graph import Graph, expect_graph
from mir.graph.states import State
from mir.symbolic.dim import Dim, Size, symbol


def extract(graph: Graph, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> Graph:
    """A new graph that computes `outputs`, by default the graph's own, from `inputs`.

    Inputs of the graph that the outputs still need are added after those named. A state that they read
    stays a state, with the ops that update it.
    """
    expect_graph(graph)
    if isinstance(inputs, str) or isinstance(outputs, str):
        raise MirError("inputs and outputs are lists of names.")
    starts = [graph.value(name) for name in dict.fromkeys(inputs)]
    ends = [graph.value(name) for name in dict.fromkeys(outputs)] or list(graph.outputs)
    states = needed_states(graph, ends, set(starts))
    needed = ancestors([*ends, *(state.update for state in states)], stop_at=set(starts))
    for value in starts:
        if value not in needed:
            raise MirError(
                f"none of the outputs depends on '{value.name}'. Leave it out, or name a later output."
            )
    starts += [value for value in graph.inputs if value in needed and value not in starts]
    names = {state.name for state in states}
    writes = [op for op in graph.operations if isinstance(op, ops.WriteState) and op.state in names]
    part = cut(graph, _free_types(graph, starts), ends, {}, writes)
    if METADATA_KEY in graph.metadata:  # What was folded may rest on a constraint of an op that is left out.
        for constraint in graph.constraints:
            if constraint.condition.symbols <= part.input_symbols().keys():
                part.constraint_set.add(constraint.condition, constraint.op)
    return part


def needed_states(graph: Graph, values: Iterable[Value], stop_at: Set[Value] = frozenset()) -> list[State]:
    """The states that the values depend on, in this step or through earlier ones."""
    unseen, pending = list(graph.states), list(values)
    seen = set(stop_at)
    while pending and unseen:
        reached = ancestors(pending, seen) - seen
        seen |= reached
        pending = [state.update for state in unseen if state.read in reached]
        unseen = [state for state in unseen if state.read not in reached]
    return [state for state in graph.states if state not in unseen]


def ancestors(values: Iterable[Value], stop_at: Set[Value]) -> set[Value]:
    """The values, and all that they are computed from."""
    found: set[Value] = set()
    pending = list(values)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            if value not in stop_at and value.producer is not None:
                pending += value.producer.inputs
    return found


def cut(
    graph: Graph,
    inputs: Mapping[Value, TensorType],
    outputs: Sequence[Value],
    constants: Mapping[Value, Array],
    writes: Sequence[Operation] = (),
) -> Graph:
    """The ops between the inputs and the outputs, inferred afresh from the given types.

    `writes` are the WriteState ops to keep. One whose state is not read in the part passes its operand on.
    """
    part = Graph(graph.name)
    twins = {value: part.typed_input(value.name, type) for value, type in inputs.items()}
    twins |= {value: part.constant(array) for value, array in constants.items()}
    ends = [*outputs, *(op.inputs[0] for op in writes)]
    needed = {value.producer for value in ancestors(ends, set(twins)) - set(twins)} | set(writes)
    read = {op.state for op in needed if isinstance(op, ops.ReadState)}
    for op in graph.operations:
        if op in needed:
            twin = op.copy_with_inputs(twins[operand] for operand in op.inputs)
            if isinstance(twin, ops.WriteState) and twin.state not in read:
                twin = ops.Identity(twin.x)
            part.add(twin)
            for old, new in zip(op.outputs, twin.outputs, strict=True):
                if twins.setdefault(old, new) is new and old.is_named:
                    part.rename(new, old.name)
    for value in outputs:
        part.output(twins[value], value.name)
    if METADATA_KEY in graph.metadata:  # The part may hold numbers that were folded from sizes.
        record_input_shapes(part)
    return part


def _free_types(graph: Graph, values: Sequence[Value]) -> dict[Value, TensorType]:
    """The values' types, with a new symbol for each dim that the rest of the graph computed."""
    symbols: dict[Dim, Dim] = {}
    taken = {name for v in values for size in v.shape or () if isinstance(size, Dim) for name in size.symbols}

    def freed(size: Size) -> Size:
        if isinstance(size, int) or (size.name is not None and size.name not in graph.symbol_sources):
            return size
        if size not in symbols:
            stem = min(size.symbols)
            name = next(
                name for number in range(1, len(taken) + 2) if (name := f"{stem}_{number}") not in taken
            )
            taken.add(name)
            symbols[size] = symbol(name)
        return symbols[size]

    def free_type(type: TensorType) -> TensorType:
        shape = None if type.shape is None else tuple(map(freed, type.shape))
        return TensorType(type.dtype, shape, type.quantization, type.containers)

    return {value: free_type(value.type) for value in values}
