"""One operator, as its rule sees it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from mir import ops
from mir.core.operation import Operation, Origin
from mir.core.quantization import Quantization
from mir.core.types import DType
from mir.core.value import Value
from mir.graph import quantized
from mir.graph.builder import Builder, Integer, Integers
from mir.graph.quantized import dequantized
from mir.importing.attributes import UnsupportedError
from mir.importing.importer import Rules
from mir.importing.node import Node as BaseNode

from ..file import damaged, numbers
from ..schema import ACTIVATIONS, Table
from ..source import SourceOperator
from ..tensors import Complex, Stored, dtype_of, quantization_of
from ..verbatim import Verbatim

if TYPE_CHECKING:
    from ..importer import SubgraphImporter

_NOT_COPYABLE = re.compile("subgraph|^field_")


@dataclass(frozen=True)
class Handle:
    """Names a resource variable."""

    container: bytes
    name: bytes

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Handle:
        """From the options of a VAR_HANDLE."""
        return cls(options.get("container") or b"", options.get("shared_name") or b"")


Entry = Value | Stored | Complex | Handle


def add_constant(builder: Builder, stored: Stored) -> Value:
    value = builder.constant(stored.array, quantization=stored.quantization)
    return dequantized(builder, value) if stored.is_widened else value


def relabeled(builder: Builder, x: Value, quantization: Quantization | None) -> Value:
    """The same stored integers under another quantization, which must be of their dtype, or under none."""
    if quantization is not None and quantization.dtype != x.known_dtype:
        raise UnsupportedError(f"'{x.name}' is {x.dtype}, where {quantization.dtype} is needed")
    return quantized.relabeled(builder, x, quantization)


class Node(BaseNode):
    """Its inputs are the indices of tensors, which come into the graph as a rule asks for them."""

    def __init__(self, importer: SubgraphImporter, operator: Table) -> None:
        model = importer.context.model
        self.importer = importer
        self.builder = importer.builder
        self.results: list[int] = numbers(operator.outputs)
        self.intermediates: list[int] = numbers(operator.intermediates)
        self.version = model.version(operator)
        self.source = SourceOperator()
        self.new_states: dict[int, Entry] = {}
        op_type, outputs = model.operator_type(operator), [importer.output(index) for index in self.results]
        # An operator goes by its result's name, which after fusion lists all that it replaced.
        name = (outputs[0].name or "").partition(";")[0] if outputs else ""
        origin = Origin(op_type.removeprefix("custom:"), name, tuple(name.split("/")[:-1]), self.source)
        inputs = [index if index >= 0 else None for index in numbers(operator.inputs)]
        super().__init__(op_type, origin, inputs, model.options(operator), outputs)

    def verbatim(self) -> Verbatim | None:
        """The operator as the file has it; None if it calls subgraphs, or is new to the bindings."""
        options = self.attributes.values
        if self.op_type.startswith(("BUILTIN_", "STABLEHLO_")) or any(map(_NOT_COPYABLE.search, options)):
            return None
        omitted = tuple(position for position, index in enumerate(self.inputs) if index is None)
        return Verbatim(self.op_type, options, self.version, omitted, len(self.intermediates))

    # Operands

    def operand(self, given: int) -> Value:
        return self.importer.value(given)

    def index(self, position: int) -> int:
        if not self.has(position):
            damaged(f"the operator lacks its input {position}")
        self.ignore_inputs(position)
        return int(self.inputs[position])

    def entry(self, position: int) -> Entry | None:
        return self.importer.entry(self.index(position))

    def raw(self, position: int) -> Value:
        """For operators that compute on the stored integers, whatever they stand for."""
        return relabeled(self.builder, self[position], None)

    def transposed(self, position: int, permutation: Sequence[int]) -> Value:
        return self.importer.value(self.index(position), tuple(permutation))

    def rank(self, position: int) -> int:
        entry = self.entry(position)
        return entry.array.ndim if isinstance(entry, Stored) else self[position].rank

    def known(self, position: int) -> list[int] | None:
        entry = self.entry(position)
        if isinstance(entry, Stored):
            return [int(number) for number in entry.array.reshape(-1)]
        return self.builder.known_ints(self[position])

    def ints(self, position: int) -> list[int]:
        """An operand that is an attribute in mir."""
        if (known := self.known(position)) is None:
            raise UnsupportedError(f"'{self[position].name}' must be known before the model runs")
        return known

    def axis(self, position: int) -> int:
        if len(axes := self.ints(position)) != 1:
            damaged(f"the operator has {len(axes)} axes in place of one")
        return axes[0]

    def sizes(self, position: int) -> Integers:
        return self.ints(position) if isinstance(self.entry(position), Stored) else self.raw(position)

    def items(self, position: int) -> list[Integer]:
        """Each element of a small tensor, as a number where it is known."""
        if (known := self.known(position)) is not None:
            return list(known)
        vector = self.builder.cast(self.raw(position), np.int64)
        vector = vector if vector.rank == 1 else self.builder.reshape(vector, [-1])
        if not isinstance(count := vector.dims[0], int) or count > 64:
            raise UnsupportedError(f"'{self[position].name}' must be short, and of a fixed length")
        contents = vector.type.contents or (None,) * count
        return [
            number if isinstance(number, int) else self.builder.gather(vector, index, 0)
            for index, number in enumerate(contents)
        ]

    def option(self, name: str) -> Any:
        """Zero where the operator has no options table, as in LiteRT."""
        return self.attributes.get(name, 0)

    # Results

    @property
    def dtype(self) -> DType:
        """What the file declares for the first result; likewise `quantization`."""
        return dtype_of(self._result)

    @property
    def quantization(self) -> Quantization | None:
        return quantization_of(self._result, self.dtype)

    @property
    def _result(self) -> Table:
        if not self.results:
            damaged("the operator has no result")
        return self.importer.tensor(self.results[0])

    def compute(self, op_class: type[Operation], *operands: Value, **attributes: Any) -> Value:
        """Add an op that gives the operator's result, quantized as that is."""
        quantization = self.quantization if any(operand.quantization for operand in operands) else None
        return self.builder.add(op_class(*operands, quantization=quantization, **attributes))

    def activation(self) -> str:
        return self.attributes.choice("fused_activation_function", ACTIVATIONS, 0)

    def activate(self, x: Value, activation: str | None = None) -> Value:
        """Apply the named activation, by default the fused one."""
        match activation or self.activation():
            case "NONE":
                return x
            case "RELU":
                return self.compute(ops.Relu, x)
            case "RELU6":
                return self.compute(ops.Clip, x, min=0, max=6)
            case "RELU_N1_TO_1":
                return self.compute(ops.Clip, x, min=-1, max=1)
            case "RELU_0_TO_1":
                return self.compute(ops.Clip, x, min=0, max=1)
            case "TANH" if activation:
                return self.compute(ops.Tanh, x)
        raise UnsupportedError("a fused TANH is not supported: runtimes differ on whether they apply it")


RULES = Rules[Builder, Node]()
