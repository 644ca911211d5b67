"""Imports the operators of one subgraph, and keeps what each of its tensors has become."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mir import ops
from mir.base.errors import MirError
from mir.base.limits import MAX_NESTING
from mir.core.operation import Operation
from mir.core.types import TensorType, as_shape
from mir.core.value import Value
from mir.graph.builder import Builder, Integer
from mir.importing.attributes import UnsupportedError
from mir.importing.importer import Importer
from mir.importing.node import Declared, Output
from mir.ops.activation import bounds_of
from mir.symbolic.dim import all_static

from .file import Model, damaged, item, numbers, text
from .ops import RULES
from .ops.node import Entry, Handle, Node, add_constant, relabeled
from .schema import DTYPES, Table
from .source import Operand, StateOperand
from .states import States, assigned_variables
from .tensors import Complex, Stored, dims_of, dtype_of, quantization_of, stored_in, unique_names, widening_of
from .verbatim import Verbatim

_MOST_COPIES = 64
_COMMON = (
    *(
        "ADD",
        "SUB",
        "MUL",
        "RELU",
        "RELU6",
        "LOGISTIC",
        "TANH",
        "HARD_SWISH",
        "SOFTMAX",
        "QUANTIZE",
        "DEQUANTIZE",
    ),
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "AVERAGE_POOL_2D", "MAX_POOL_2D", "MEAN"),
    *("CONCATENATION", "PAD", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE"),
)
_CALLERS = ("CALL", "CALL_ONCE", "IF", "WHILE")


@dataclass
class ModelContext:
    """What the subgraphs of one model share."""

    model: Model
    is_resized: bool
    imported_count: int = 0

    def count_operator(self) -> None:
        """Subgraphs are copied into their callers, so a small file could grow without bound."""
        self.imported_count += 1
        if self.imported_count > _MOST_COPIES * self.model.operator_count:
            raise MirError(
                f"its subgraphs expand to over {_MOST_COPIES} times their size, which is the limit."
            )

    def may_assign(self, handle: Handle) -> bool:
        return self._assigned is None or handle in self._assigned

    @functools.cached_property
    def _assigned(self) -> set[Handle] | None:
        return assigned_variables(self.model)


class SubgraphImporter(Importer[Builder, Node]):
    declarations_bind = True

    def __init__(
        self,
        context: ModelContext,
        index: int,
        builder: Builder,
        variables: dict[Handle, Entry],
        callers: tuple[int, ...] = (),
    ) -> None:
        if index in callers or len(callers) > MAX_NESTING:
            raise MirError(f"subgraph {index} calls itself, or lies more than {MAX_NESTING} calls deep.")
        super().__init__(builder, RULES, is_resized=context.is_resized)
        self.context = context
        self.is_main = not callers
        self.variables = variables
        self.states = States(builder)
        self.subgraph = context.model.subgraph(index)
        self.names = unique_names(self.subgraph.tensors or ())
        self.entries: dict[int, Entry] = {}
        self._path = (*callers, index)
        self._constants: dict[tuple[int, tuple[int, ...] | None], Value] = {}

    def callee(self, index: int, builder: Builder, variables: dict[Handle, Entry]) -> SubgraphImporter:
        return SubgraphImporter(self.context, index, builder, variables, self._path)

    def run(self, arguments: Sequence[Entry]) -> list[Value | Handle]:
        """Add the subgraph's operators for these inputs, and give its outputs."""
        inputs = numbers(self.subgraph.inputs)
        if len(inputs) != len(arguments):
            damaged(f"subgraph {self._path[-1]} takes {len(inputs)} inputs, but is given {len(arguments)}")
        for index, argument in zip(inputs, arguments, strict=True):
            self.entries[index] = self.conformed(self.builder, argument, index)
        for operator in self.subgraph.operators or ():
            self.context.count_operator()
            node = Node(self, operator)
            self.entries.update(zip(node.results, self.add(node), strict=True))
        return [
            entry if isinstance(entry := self.entries.get(index), Handle) else self._value_or_foreign(index)
            for index in numbers(self.subgraph.outputs)
        ]

    # Tensors

    def tensor(self, index: int) -> Table:
        return item(self.subgraph.tensors, index, "tensor")

    def declared_dims(self, index: int) -> list[int | None]:
        """None for a dim that is dynamic, or that the user's input shapes may have changed."""
        return [None if self.is_resized else dim for dim in dims_of(self.tensor(index))]

    def output(self, index: int) -> Output:
        """Converters write 1 for a size that they do not know, and 1s alone for a rank."""
        tensor = self.tensor(index)
        dims = dims_of(tensor)
        is_ranked = tensor.hasRank or any(dim != 1 for dim in dims)
        open_dims = [None if dim == 1 else dim for dim in dims] if is_ranked else None
        return Output(self.names[index], Declared(dims=open_dims))

    def entry(self, index: int) -> Entry | None:
        """None for a state that no operator has written yet."""
        if index not in self.entries:
            tensor = self.tensor(index)
            if tensor.isVariable:
                return None
            if (stored := stored_in(self.context.model, tensor)) is None:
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
            entry = self.state(index, numbers(self.tensor(index).shape))
        if not isinstance(entry, Value):
            kind = "complex" if isinstance(entry, Complex) else "resource"
            raise UnsupportedError(f"the {kind} tensor '{self.names[index]}' is not supported here")
        return entry if permutation is None else self.builder.transpose(entry, permutation)

    def state(self, index: int, shape: Sequence[Integer]) -> Value:
        """A state tensor starts as LiteRT resets it: at its zero point if it is int8, else as zero bytes."""
        if not self.is_main:
            raise UnsupportedError(f"the state tensor '{self.names[index]}' lies outside the main subgraph")
        dtype = dtype_of(self.tensor(index))
        quantization = quantization_of(self.tensor(index), dtype)
        zero = 0 if quantization is None or dtype != np.int8 else quantization.zero_point[0]
        zeros = self.builder.broadcast(self.builder.constant(zero, dtype, quantization=quantization), shape)
        return self.states.read(index, self.names[index], zeros)

    def _constant(self, index: int, stored: Stored, permutation: tuple[int, ...] | None) -> Value:
        value = self._constants.get((index, permutation))
        if value is None or value.producer is None or value.producer.graph is None:  # or was rolled back
            if permutation is not None and len(permutation) != stored.array.ndim:
                damaged(f"'{self.names[index]}' must have rank {len(permutation)}")
            value = add_constant(self.builder, stored.transposed(permutation) if permutation else stored)
            value = self.named(value, Output(self.names[index] + ("/transposed" if permutation else "")))
            self._constants[index, permutation] = value
        return value

    # Operators

    def lower(self, node: Node) -> list[Entry]:
        if node.op_type.startswith("custom:") and node.op_type not in RULES:
            raise UnsupportedError("it is a custom operator that mir does not know")
        lowered = super().lower(node)
        results = [lowered] if isinstance(lowered, Entry) else list(lowered)
        if len(results) != len(node.results):
            damaged(f"the operator makes {len(results)} tensors, but lists {len(node.results)}")
        return [self.conformed(self.builder, *pair) for pair in zip(results, node.results, strict=True)]

    def results_of(self, node: Node) -> list[Any]:
        count = len(self.builder.added)
        results = super().results_of(node)
        if not _is_written_as_read(node.op_type, self.builder.added[count:], results):
            with suppress(UnsupportedError):
                self._record(node, results)
        self.entries.update(node.new_states)
        return results

    def _record(self, node: Node, results: Sequence[Entry]) -> None:
        operands: list[Operand] = []
        for index in (index for index in node.inputs if index is not None):
            entry = self.entry(index) or self.states.value_of(index)
            if isinstance(entry, Value) and isinstance(after := node.new_states.get(index), Value):
                if self.is_resized and all_static(entry.dims) is None:
                    return  # LiteRT does not resize a state tensor along with the inputs.
                type = self._stored_type(index)
                type = replace(type, shape=entry.dims) if self.is_resized else type
                operands.append(StateOperand(type, entry, after))
            elif (
                isinstance(entry, Value) and (known := entry.constant) is not None and not entry.quantization
            ):
                operands.append(Stored(known))
            elif isinstance(entry, Value | Stored | Complex):
                operands.append(entry)
            else:
                return
        values = [result for result in results if isinstance(result, Value | Complex)]
        if (operator := node.verbatim()) is not None and len(values) == len(results) > 0:
            node.source.record(operator, [*operands, *map(self._stored_type, node.intermediates)], values)

    def _stored_type(self, index: int) -> TensorType:
        tensor, dtype = self.tensor(index), dtype_of(self.tensor(index))
        return TensorType(dtype, as_shape(numbers(tensor.shape)), quantization_of(tensor, dtype))

    def conformed(self, builder: Builder, result: Entry, index: int) -> Entry:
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

    def foreign(self, node: Node, reason: str) -> ops.Foreign:
        has_handle = any(isinstance(self.entries.get(index), Handle) for index in node.inputs)
        if has_handle or node.op_type in _CALLERS:
            self.variables.clear()  # It may assign to them, so later reads would be stale.
        operands = [self._foreign_operand(index) for index in node.inputs if index is not None]
        operator = node.verbatim()
        if operator is not None:
            operands += map(self._bare_tensor, node.intermediates)
        properties = dict(node.attributes.values) if operator is None else operator.properties
        return ops.Foreign(*operands, op_type=node.origin.op_type, properties=properties, reason=reason)

    def _foreign_operand(self, index: int) -> Value:
        """A state tensor stays one: only the unknown operator can tell what becomes of it."""
        if self.tensor(index).isVariable and index not in self.entries:
            self.entries[index] = self._bare_tensor(index)
        return self._value_or_foreign(index)

    def _bare_tensor(self, index: int) -> Value:
        marks = Verbatim("TENSOR", {"is_variable": self.tensor(index).isVariable}).properties
        op = ops.Foreign(
            op_type="TENSOR", properties=marks, reason="it belongs to an operator that mir cannot run"
        )
        output = self._as_stored(index)
        return self.named(self.add_foreign(op, [output])[0], output)

    def keep(self, node: Node, error: MirError) -> list[Any]:
        node.outputs = [self._as_stored(index) for index in node.results]
        return super().keep(node, error)

    def _value_or_foreign(self, index: int) -> Value:
        try:
            return self.value(index)
        except UnsupportedError as reason:
            entry = self.entries.get(index)
            parts = (entry.real, entry.imaginary) if isinstance(entry, Complex) else ()
            op = ops.Foreign(*parts, op_type="COMPLEX" if parts else "TENSOR", reason=str(reason))
            output = self._as_stored(index)
            return self.named(self.add_foreign(op, [output])[0], output)

    def _as_stored(self, index: int) -> Output:
        """With the very type in the file, which is all that is known of a Foreign op's result."""
        tensor = self.tensor(index)
        try:
            dtype, dims = dtype_of(tensor), dims_of(tensor)
            declared = Declared(
                dtype, dims if dims or tensor.hasRank else None, quantization_of(tensor, dtype)
            )
        except UnsupportedError:
            declared = Declared()
        return Output(self.names[index], declared)


def _is_written_as_read(op_type: str, added: Sequence[Operation], results: Sequence[Entry]) -> bool:
    """Whether the writer makes that one operator of its ops again, so that passes may see through them."""
    if op_type not in _COMMON or not all(isinstance(y, Value) and y.shape is not None for y in results):
        return False
    # Only a fused activation clips int16 at -1.
    rest = [op for op in added if not isinstance(op, ops.Relu | ops.Clip) or bounds_of(op)[0]]
    rest = [
        op for op in rest if not isinstance(op, ops.Constant | ops.View) and widening_of(op.output) is None
    ]
    return len(rest) <= 1 and not any(isinstance(op, ops.Bitcast) for op in rest)
