"""A tensor in a graph: made once, used any number of times."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from mir.base.errors import UnknownTypeError
from mir.core.quantization import Quantization
from mir.core.types import Array, DType, Shape, TensorType

if TYPE_CHECKING:
    from mir.core.operation import Operation
    from mir.graph.graph import Graph


class Use(NamedTuple):
    operation: Operation
    slot: int


class Value:
    """A graph input or an operation's result. Only a Graph makes and changes these."""

    __slots__ = ("_name", "_output_slots", "_uses", "graph", "is_named", "producer", "type")

    def __init__(self, graph: Graph, type: TensorType, producer: Operation | None) -> None:
        self.graph = graph
        self.type = type
        self.producer = producer
        self.is_named = False  # True once a file or a person chose the name
        self._name = ""
        self._uses: dict[Use, None] = {}  # an ordered set
        self._output_slots: tuple[int, ...] = ()  # where it stands among the graph's outputs

    @property
    def name(self) -> str:
        return self._name

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype

    @property
    def shape(self) -> Shape | None:
        return self.type.shape

    @property
    def quantization(self) -> Quantization | None:
        return self.type.quantization

    @property
    def known_dtype(self) -> DType:
        """The dtype, for code that cannot go on without it."""
        if self.type.dtype is None:
            raise UnknownTypeError(f"the dtype of '{self.name}' is not known before the model runs.")
        return self.type.dtype

    @property
    def dims(self) -> Shape:
        """The shape, for code that cannot go on without it."""
        if self.type.shape is None:
            raise UnknownTypeError(f"the rank of '{self.name}' is not known before the model runs.")
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def constant(self) -> Array | None:
        """The array, where a Constant makes this value and its weights are at hand."""
        return None if self.producer is None else self.producer.constant_result()

    @property
    def uses(self) -> tuple[Use, ...]:
        """The operand slots that read this value, oldest first. Being a graph output is not one."""
        return tuple(self._uses)

    @property
    def is_output(self) -> bool:
        return bool(self._output_slots)

    @property
    def use_count(self) -> int:
        """Operand slots and graph outputs together, in constant time."""
        return len(self._uses) + len(self._output_slots)

    def __repr__(self) -> str:
        return f"<Value {self.name!r}: {self.type}>"
