"""Resource variables and state tensors, as the states of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from mir import ops
from mir.core.value import Value
from mir.graph.builder import Builder

from .file import Model, numbers
from .ops.node import Entry, Handle, add_constant, relabeled
from .tensors import Stored


class States:
    """Each goes by its variable's handle, or by its tensor's index."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._reads: dict[Handle | int, ops.ReadState] = {}

    def read(self, key: Handle | int, name: str, initial: Value) -> Value:
        # The op of a rule that gave up has been taken out of the graph again.
        self._reads = {each: op for each, op in self._reads.items() if op.graph is not None}
        if key not in self._reads:
            while any(op.state == name for op in self._reads.values()):
                name += "_"
            self._reads[key] = ops.ReadState(initial, state=name)
            self._builder.add(self._reads[key])
        return self._reads[key].output

    def value_of(self, key: Handle | int) -> Value | None:
        return self._reads[key].output if key in self._reads else None

    def write_all(self, contents: Mapping[Any, Entry]) -> None:
        """Let each state become what its variable or tensor holds after the last operator."""
        b = self._builder
        for key, op in self._reads.items():
            if op.graph is None:
                continue
            b.origin, read, last = op.origin, op.output, contents.get(key)
            if isinstance(last, Stored):
                last = add_constant(b, last)
            if isinstance(last, Value) and last.dtype == read.dtype:
                last = relabeled(b, last, read.quantization)
            if last is None and isinstance(key, int):
                continue
            if not isinstance(last, Value) or not b.graph.are_compatible(read.type, last.type):
                reason = f"the variable '{op.state}' changes its shape, or an unknown operator writes it"
                types = (read.type,)
                last = b.add(ops.Foreign(read, op_type="ASSIGN_VARIABLE", result_types=types, reason=reason))
            b.add(ops.WriteState(last, state=op.state))


def assigned_variables(model: Model) -> set[Handle] | None:
    """Those that may change after CALL_ONCE has set them; None if any may."""
    operators = [
        [(model.operator_type(op), op) for op in subgraph.operators or ()] for subgraph in model.subgraphs
    ]
    initializers = {
        model.options(operator).get("init_subgraph_index")
        for subgraph in operators
        for op_type, operator in subgraph
        if op_type == "CALL_ONCE"
    }
    assigned: set[Handle] = set()
    for index, subgraph in enumerate(operators):
        handles: dict[int, Handle] = {}
        for op_type, operator in () if index in initializers else subgraph:
            inputs = numbers(operator.inputs)
            if op_type == "VAR_HANDLE":
                handles |= dict.fromkeys(numbers(operator.outputs), Handle.of(model.options(operator)))
            elif op_type == "ASSIGN_VARIABLE" and handles.keys().isdisjoint(inputs):
                return None
            elif op_type != "READ_VARIABLE":
                assigned.update(handles[tensor] for tensor in inputs if tensor in handles)
    return assigned
