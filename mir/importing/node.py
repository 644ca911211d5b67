"""One op of a source file, as its import rule sees it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mir.base.errors import MirError
from mir.core.operation import Origin
from mir.core.quantization import Quantization
from mir.core.types import DType
from mir.core.value import Value
from mir.importing.attributes import Attributes, UnsupportedError
from mir.symbolic.dim import Size


class Declared(NamedTuple):
    """What a file says of a tensor. None stands for whatever it leaves open."""

    dtype: DType | None = None
    dims: Sequence[Size | None] | None = None
    quantization: Quantization | None = None

    def __str__(self) -> str:
        dims = "*" if self.dims is None else ", ".join("?" if dim is None else str(dim) for dim in self.dims)
        return f"{'?' if self.dtype is None else self.dtype.name}[{dims}]"


class Output(NamedTuple):
    """One result that a file lists for an op."""

    name: str | None = None
    """What the tensor is to be called in the graph."""
    declared: Declared = Declared()
    is_needed: bool = True
    """Whether a rule must give it."""


class Node:
    """`node[i]` is input i. An input or an attribute that no rule read stops the op's import.

    A format subclasses it for the ways in which its files spell axes, weights and the like.
    """

    def __init__(
        self,
        op_type: str,
        origin: Origin,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        outputs: Sequence[Output | None],
    ) -> None:
        self.op_type = op_type
        """Its key in the table of rules."""
        self.origin = origin
        self.inputs = inputs
        """Values, or whatever the format's `operand` makes one of; None for one that is left out."""
        self.attributes = Attributes(attributes)
        self.outputs = outputs
        self.unread = {index for index, given in enumerate(inputs) if given is not None}

    @property
    def label(self) -> str:
        return f"{self.origin.op_type} '{self.origin.name}'"

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise MirError(f"its input {index} is missing. Export the model again.")
        return value

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def optional(self, index: int) -> Value | None:
        self.unread.discard(index)
        return self.operand(self.inputs[index]) if self.has(index) else None

    def operand(self, given: Any) -> Value:
        """The Value of an entry of `inputs`. A format may add its weights to the graph here."""
        value: Value = given
        return value

    def operands(self, start: int = 0) -> list[Value]:
        """The inputs from `start` on, up to the last that is given."""
        stop = max((index + 1 for index in range(len(self.inputs)) if self.has(index)), default=0)
        return [self[index] for index in range(start, stop)]

    def ignore_inputs(self, *indices: int) -> None:
        """For inputs that cannot change the result."""
        self.unread.difference_update(indices)

    def wants(self, index: int) -> bool:
        """Whether a rule must give that output."""
        return index < len(self.outputs) and (output := self.outputs[index]) is not None and output.is_needed

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.get(name, default))

    def check_all_read(self) -> None:
        self.attributes.check_all_read()
        if self.unread:
            raise UnsupportedError(f"its input {min(self.unread)} is not supported")


def wrap_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MirError(f"it names axis {axis} of a tensor of rank {rank}. Export the model again.")
    return axis % rank
