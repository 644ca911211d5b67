"""ONNX has no state, so each one is written as an input and an output."""

from __future__ import annotations

import json
import logging
from typing import Any, NamedTuple

import onnx

from mir import Graph, MirError, Value, ops
from mir.graph.states import expose_states
from mir.passes.constants import computed

KEY = "mir.states"
"""Of the entry in `metadata_props` that lists them."""

_log = logging.getLogger("mir")


class ExposedState(NamedTuple):
    input: str
    output: str
    initial: Any
    """One number for all elements, or nested lists that broadcast to the input's shape."""


def expose(graph: Graph) -> tuple[Graph, list[ExposedState]]:
    """A copy of the graph without state, and what a caller must know to carry that state itself."""
    if not graph.states:
        return graph.copy(), []
    exposed, pairs = expose_states(graph)
    initials = [_initial(state.initial) for state in graph.states]
    return exposed, [ExposedState(*pair, each) for pair, each in zip(pairs.items(), initials, strict=True)]


def describe(states: list[ExposedState], model: onnx.ModelProto) -> None:
    """Says in the file how to feed each state, and warns of those that do not start as zeros."""
    if not states:
        return
    model.metadata_props.add(key=KEY, value=json.dumps([state._asdict() for state in states]))
    inputs = {value.name: value for value in model.graph.input}
    for name, output, initial in states:
        start = (
            f"all {initial}" if not isinstance(initial, list) else f"the values in the metadata entry '{KEY}'"
        )
        inputs[name].doc_string = f"State. Feed it {start} at first, then the last step's '{output}'."
    if nonzero := [state.input for state in states if state.initial != 0]:
        _log.warning(
            "the state inputs %s do not start as zeros. The metadata entry '%s' has their first values.",
            ", ".join(map(repr, nonzero)),
            KEY,
        )


def _initial(value: Value) -> Any:
    if isinstance(value.producer, ops.Broadcast):
        value = value.producer.x
    if (array := computed(value)) is None:
        raise MirError(f"the state that starts as '{value.name}' has no constant first value. Give it one.")
    if not array.size:
        return 0
    return array.flat[0].item() if (array == array.flat[0]).all() else array.tolist()
