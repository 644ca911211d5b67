"""The invariants that every edit must keep, checked from scratch."""

from __future__ import annotations

from mir.base.errors import MirError, located
from mir.core.value import Use, Value
from mir.graph.graph import Graph
from mir.graph.states import states_of


def verify(graph: Graph) -> None:
    _verify_links(graph)
    _verify_types(graph)
    states_of(graph)


def _verify_links(graph: Graph) -> None:
    defined: set[Value] = set()

    def define(value: Value) -> None:
        if value.graph is not graph or graph.value(value.name) is not value:
            raise MirError(f"'{value.name}' is not registered in its graph under that name.")
        for user, slot in value.uses:
            if user.graph is not graph or user._inputs[slot] is not value:
                raise MirError(f"'{value.name}' records a use by {user.label}, which does not read it.")
        defined.add(value)

    for value in graph.inputs:
        define(value)
    for op in graph.operations:
        for slot, operand in enumerate(op.inputs):
            if operand not in defined:
                op.reject(f"reads '{operand.name}' before anything has made it.")
            if Use(op, slot) not in operand._uses:
                op.reject(f"reads '{operand.name}', which does not record that use.")
        for result in op.outputs:
            define(result)
        for subgraph in op.subgraphs.values():
            with located(op.label):
                _verify_links(subgraph)
    for output in graph.outputs:
        if output not in defined:
            raise MirError(f"nothing makes the output '{output.name}'.")


def _verify_types(graph: Graph) -> None:
    scratch = graph.copy()  # inference records constraints
    for op in scratch.operations:
        for result, inferred in zip(op.outputs, scratch._infer(op), strict=True):
            if not scratch.are_compatible(result.type, inferred):
                op.reject(f"gives {inferred}, but '{result.name}' is typed {result.type}.")
