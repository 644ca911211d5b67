"""A graph's states, and the same graph with each of them as an input and an output."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from mir import ops
from mir.core.value import Value

if TYPE_CHECKING:
    from mir.graph.graph import Graph


class State(NamedTuple):
    name: str
    initial: Value
    """What the first step reads. It is a constant, unless its shape depends on the inputs' sizes."""
    read: Value
    update: Value
    """What the next step reads."""


def states_of(graph: Graph) -> tuple[State, ...]:
    """In the order of their ReadState ops. Raises a MirError unless they are well formed."""
    reads: dict[str, ops.ReadState] = {}
    writes: dict[str, ops.WriteState] = {}
    for op in graph.operations:
        if isinstance(op, ops.ReadState):
            if reads.setdefault(op.state, op) is not op:
                op.reject(f"reads the state '{op.state}' again. Use the first read's result.")
        elif isinstance(op, ops.WriteState):
            if op.state not in reads:
                op.reject(f"writes the state '{op.state}', which no ReadState before it declares.")
            if writes.setdefault(op.state, op) is not op:
                op.reject(f"writes the state '{op.state}' again. Write only its last value.")
            if not graph.are_compatible(held := reads[op.state].output.type, op.x.type):
                op.reject(
                    f"writes {op.x.type} to the state '{op.state}', whose type or scale differs: {held}."
                )
    return tuple(
        State(name, op.initial, op.output, writes[name].x if name in writes else op.output)
        for name, op in reads.items()
    )


def expose_states(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """A copy without state, and for each state in turn the names of its new input and output.

    Those come after the graph's own. The input has the state's name, and the output adds `.next`.
    """
    exposed = graph.copy()
    states = exposed.states
    accesses = [op for op in exposed.operations if isinstance(op, ops.StateAccess)]
    # A file names its tensors and its states apart, so a tensor may have a state's name.
    taken = {value.name for value in exposed.inputs + exposed.outputs}
    pairs = {}
    for state in states:
        name = state.name
        while not taken.isdisjoint((name, f"{name}.next")):
            name += "_"
        pairs[name] = f"{name}.next"
        taken.update((name, pairs[name]))
    for value in (result for op in exposed.operations for result in op.outputs):
        if value.name in taken and not value.is_output:
            value.is_named = False
    # The updates become outputs first, since one may be another state's read.
    for state, output_name in zip(states, pairs.values(), strict=True):
        update = state.update
        if update.is_named or isinstance(update.producer, ops.StateAccess):
            update = exposed.add(ops.Identity(update))
        exposed.output(update, output_name)
    inputs = {
        state.name: exposed.typed_input(name, state.read.type)
        for state, name in zip(states, pairs, strict=True)
    }
    for op in accesses:
        exposed.replace_all_uses(op.output, op.x if isinstance(op, ops.WriteState) else inputs[op.state])
        (operand,) = op.inputs
        exposed.erase(op)
        exposed.erase_if_unused(operand)
    return exposed, pairs
