"""Lowers the operators of one subgraph, and keeps what each of its tensors has become."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mir import ops
from mir.base.errors import MirError, UnknownTypeError, located
from mir.base.limits import MAX_NESTING
from mir.core.operation import Origin
from mir.core.types import UNKNOWN, TensorType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.attributes import UnsupportedError

from .file import Model, damaged, item, numbers, text
from .node import Complex, Entry, Handle, Lowering, Node, add_constant, relabeled
from .schema import DTYPES, Table
from .tensors import Stored, dims_of, dtype_of, quantization_of, stored_in

_MOST_COPIES = 64
_CALLERS = ("CALL", "CALL_ONCE", "IF", "WHILE")


@dataclass
class Program:
    """What the scopes of one model share."""

    model: Model
    lowerings: Mapping[str, Lowering]
    trusts_shapes: bool
    """False once the user has set an input's shape: those stored for inner tensors are then stale."""
    lowered_count: int = 0

    def count_operator(self) -> None:
        """Subgraphs are copied into their callers, so a small file could grow without bound."""
        self.lowered_count += 1
        if self.lowered_count > _MOST_COPIES * self.model.operator_count:
            raise MirError(
                f"its subgraphs expand to over {_MOST_COPIES} times their size, which is the limit."
            )


class Scope:
    def __init__(
        self,
        program: Program,
        index: int,
        builder: Builder,
        variables: dict[Handle, Entry],
        callers: tuple[int, ...] = (),
    ) -> None:
        if index in callers or len(callers) > MAX_NESTING:
            raise MirError(f"subgraph {index} calls itself, or lies more than {MAX_NESTING} calls deep.")
        self.program = program
        self.builder = builder
        self.variables = variables
        self.subgraph = program.model.subgraph(index)
        self.names = _unique_names(self.subgraph.tensors or ())
        self.entries: dict[int, Entry] = {}
        self._path = (*callers, index)
        self._constants: dict[tuple[int, tuple[int, ...] | None], Value] = {}

    def callee(self, index: int, builder: Builder, variables: dict[Handle, Entry]) -> Scope:
        return Scope(self.program, index, builder, variables, self._path)

    def run(self, arguments: Sequence[Entry]) -> list[Value | Handle]:
        """Add the subgraph's operators for these inputs, and give its outputs."""
        inputs, caller = numbers(self.subgraph.inputs), self.builder.origin
        if len(inputs) != len(arguments):
            damaged(f"subgraph {self._path[-1]} takes {len(inputs)} inputs, but is given {len(arguments)}")
        for index, argument in zip(inputs, arguments, strict=True):
            self.entries[index] = self.as_declared(self.builder, argument, index)
        for operator in self.subgraph.operators or ():
            self._lower(operator)
        self.builder.origin = caller
        return [
            entry if isinstance(entry := self.entries.get(index), Handle) else self._value_or_foreign(index)
            for index in numbers(self.subgraph.outputs)
        ]

    # Tensors

    def tensor(self, index: int) -> Table:
        return item(self.subgraph.tensors, index, "tensor")

    def declared_dims(self, index: int) -> list[int | None]:
        """None for a dim that is dynamic, or that the user's input shapes may have changed."""
        return [dim if self.program.trusts_shapes else None for dim in dims_of(self.tensor(index))]

    def entry(self, index: int) -> Entry | None:
        """None for a state that no operator has written yet."""
        if index not in self.entries:
            tensor = self.tensor(index)
            if tensor.isVariable:
                return None
            if (stored := stored_in(self.program.model, tensor)) is None:
                if any(index in numbers(each.outputs) for each in self.subgraph.operators or ()):
                    damaged(f"'{self.names[index]}' is read before it is made")
                raise UnsupportedError(f"'{self.names[index]}' is scratch memory: no operator writes it")
            self.entries[index] = stored
        return self.entries[index]

    def value(self, index: int, permutation: tuple[int, ...] | None = None) -> Value:
        """The tensor in the graph. A constant is transposed as a view, at no cost."""
        entry = self.entry(index)
        if isinstance(entry, Stored):
            return self._constant(index, entry, permutation)
        if entry is None:
            entry = self.zeros(index, numbers(self.tensor(index).shape))
        if not isinstance(entry, Value):
            kind = "complex" if isinstance(entry, Complex) else "resource"
            raise UnsupportedError(f"the {kind} tensor '{self.names[index]}' is not supported here")
        return entry if permutation is None else self.builder.transpose(entry, permutation)

    def zeros(self, index: int, shape: Sequence[int | Value]) -> Value:
        """A state tensor as LiteRT resets it: to its zero point if it is int8, else to zero bytes."""
        dtype = dtype_of(self.tensor(index))
        quantization = quantization_of(self.tensor(index), dtype)
        zero = 0 if quantization is None or dtype != np.int8 else quantization.zero_point[0]
        return self.builder.broadcast(self.builder.constant(zero, dtype, quantization=quantization), shape)

    def _constant(self, index: int, stored: Stored, permutation: tuple[int, ...] | None) -> Value:
        value = self._constants.get((index, permutation))
        if value is None or value.producer is None or value.producer.graph is None:  # or was rolled back
            if permutation is not None and len(permutation) != stored.array.ndim:
                damaged(f"'{self.names[index]}' must have rank {len(permutation)}")
            value = add_constant(self.builder, stored.transposed(permutation) if permutation else stored)
            value = self._named(value, self.names[index] + ("/transposed" if permutation else ""))
            self._constants[index, permutation] = value
        return value

    def _named(self, value: Value, name: str) -> Value:
        """A subgraph that is inlined twice keeps its names the first time only."""
        return value if self.builder.graph.has_name(name) else self.builder.named(value, name)

    # Operators

    def _lower(self, operator: Table) -> None:
        self.program.count_operator()
        op_type, outputs = self.program.model.operator_type(operator), numbers(operator.outputs)
        # An operator goes by its result's name, which after fusion lists all that it replaced.
        name = item(self.names, outputs[0], "tensor").partition(";")[0] if outputs else ""
        origin = Origin(op_type.removeprefix("custom:"), name, tuple(name.split("/")[:-1]))
        self.builder.origin = origin
        node = Node(self, operator)
        with located(f"{origin.op_type} '{name}'"):
            try:
                with self.builder.attempt():
                    results = self._results(node, op_type)
            except (UnsupportedError, UnknownTypeError) as reason:
                self.builder.origin = origin
                results = list(self._add_foreign(node, origin.op_type, str(reason)))
            else:
                self.entries.update(node.new_states)
            for index, result in zip(outputs, results, strict=True):
                name = item(self.names, index, "tensor")
                self.entries[index] = self._named(result, name) if isinstance(result, Value) else result

    def _results(self, node: Node, op_type: str) -> list[Entry]:
        if op_type not in self.program.lowerings:
            kind = "a custom operator" if op_type.startswith("custom:") else "an operator"
            raise UnsupportedError(f"it is {kind} that mir does not know")
        lowered = self.program.lowerings[op_type](node)
        node.options.check_all_read()
        results = [lowered] if isinstance(lowered, Entry) else list(lowered)
        if len(results) != len(node.outputs):
            damaged(f"the operator makes {len(results)} tensors, but lists {len(node.outputs)}")
        return [
            self.as_declared(self.builder, result, index)
            for result, index in zip(results, node.outputs, strict=True)
        ]

    def as_declared(self, builder: Builder, result: Entry, index: int) -> Entry:
        """Positions may be int32, and an operator that copies bytes may give them another scale."""
        tensor = self.tensor(index)
        if isinstance(result, Stored) and not result.is_widened and tensor.type in DTYPES:
            if result.array.dtype != dtype_of(tensor):
                raise UnsupportedError(f"'{text(tensor.name)}' is given a tensor of {result.array.dtype}")
            return replace(result, quantization=quantization_of(tensor, result.array.dtype))
        if not isinstance(result, Value) or result.dtype is None:
            return result
        dtype = dtype_of(tensor)
        if result.dtype == np.int64 and dtype.kind == "i":
            result = builder.cast(result, dtype)
        if result.dtype != dtype:
            raise UnsupportedError(f"a result of {dtype} from these operands is not supported")
        return relabeled(builder, result, quantization_of(tensor, dtype))

    # What cannot be lowered

    def _add_foreign(self, node: Node, op_type: str, reason: str) -> tuple[Value, ...]:
        has_handle = any(isinstance(self.entries.get(index), Handle) for index in node.inputs)
        if has_handle or op_type in _CALLERS:  # It may assign to variables, so later reads would be stale.
            self.variables.clear()
        operands = [self._value_or_foreign(index) for index in node.inputs if index >= 0]
        op = ops.Foreign(*operands, op_type=op_type, properties=dict(node.options.values), reason=reason)
        return self._add_typed(op, node.outputs)

    def _value_or_foreign(self, index: int) -> Value:
        try:
            return self.value(index)
        except UnsupportedError as reason:
            entry = self.entries.get(index)
            parts = (entry.real, entry.imaginary) if isinstance(entry, Complex) else ()
            op = ops.Foreign(*parts, op_type="COMPLEX" if parts else "TENSOR", reason=str(reason))
            return self._named(self._add_typed(op, [index])[0], self.names[index])

    def _add_typed(self, op: ops.Foreign, outputs: Sequence[int]) -> tuple[Value, ...]:
        op.name = "" if self.builder.origin is None else self.builder.origin.name
        op.result_types = tuple(self._stored_type(op, self.tensor(index)) for index in outputs)
        return self.builder.add_all(op)

    def _stored_type(self, op: ops.Foreign, tensor: Table) -> TensorType:
        with suppress(UnsupportedError):
            dtype = dtype_of(tensor)
            shape = tuple(
                self.builder.graph.fresh_symbol(op, len(op.fresh_symbols))
                if dim is None or not self.program.trusts_shapes
                else dim
                for dim in dims_of(tensor)
            )
            return TensorType(
                dtype, shape if shape or tensor.hasRank else None, quantization_of(tensor, dtype)
            )
        return UNKNOWN


def _unique_names(tensors: Sequence[Table]) -> list[str]:
    """Names are optional in the file, and may repeat. The first holder keeps each."""
    stored = [text(tensor.name) for tensor in tensors]
    reserved, names = set(stored), dict[str, None]()
    for index, name in enumerate(stored):
        if not name or name in names:
            name = f"{name or 'tensor'}_{index}"
            while name in reserved:
                name += "_"
        reserved.add(name)
        names[name] = None
    return list(names)
