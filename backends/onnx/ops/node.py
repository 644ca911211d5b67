"""What a lowering is, and what it is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from mir.base.errors import MirError, UnknownTypeError
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing.attributes import Attributes

from ..structure import Step

if TYPE_CHECKING:
    from .scope import Scope

Lowered = Operation | Value | Sequence[Value | None]
"""An op that is yet to be added, or the node's results; None for one that the node leaves out."""
Lowering = Callable[[Builder, "Node"], Lowered]
SomeLowering = TypeVar("SomeLowering", bound=Lowering)

MICROSOFT = "com.microsoft"

LOWERINGS: dict[tuple[str, str], Lowering] = {}
"""By domain and op type. An op that is not here is expanded from its function body."""


def lowers(*op_types: str, domain: str = "") -> Callable[[SomeLowering], SomeLowering]:
    def record(lowering: SomeLowering) -> SomeLowering:
        LOWERINGS.update({(domain, op_type): lowering for op_type in op_types})
        return lowering

    return record


class Node:
    """A node with its operands at hand. An operand or attribute that nobody read stops its import."""

    def __init__(
        self, scope: Scope, step: Step, inputs: list[Value | None], attributes: dict[str, Any], opset: int
    ) -> None:
        self.scope = scope
        self.step = step
        self.op_type = step.proto.op_type
        self.opset = opset
        self.attributes = Attributes(attributes)
        self.inputs = inputs
        self.unread = {index for index, value in enumerate(inputs) if value is not None}

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise MirError(f"its input {index} is missing. Export the model again.")
        return value

    def optional(self, index: int) -> Value | None:
        self.unread.discard(index)
        return self.inputs[index] if index < len(self.inputs) else None

    def operands(self, start: int = 0) -> list[Value]:
        """The inputs from `start` on, up to the last that is given."""
        stop = max((index + 1 for index, value in enumerate(self.inputs) if value is not None), default=0)
        return [self[index] for index in range(start, stop)]

    def wants(self, index: int) -> bool:
        """Whether the node has that output."""
        return index < len(self.step.outputs) and bool(self.step.outputs[index])

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.get(name, default))

    def known(self, value: Value) -> Array | None:
        """The array, where it is the same in every run."""
        return self.scope.model.fold(value)

    def array(self, index: int) -> Array:
        """An operand that is really an attribute. Where it is not known yet, the node has to wait."""
        array = self.known(self[index])
        if array is None:
            raise UnknownTypeError(f"the value of '{self[index].name}' is not known before the model runs.")
        return array

    def axes(self, index: int, since: int) -> list[int] | None:
        """The axes, which were an attribute until they became an operand in opset `since`."""
        if self.opset < since:
            return None if "axes" not in self.attributes else list(self.get("axes"))
        if (axes := self.optional(index)) is None:
            return None
        return [] if axes.shape == (0,) else [int(axis) for axis in self.array(index).reshape(-1)]


def expand(b: Builder, node: Node) -> Lowered:
    """The rule for an op that has no other: inline the function body that the spec defines it by."""
    return node.scope.expand(node)


def wrap_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MirError(f"it names axis {axis} of a tensor of rank {rank}.")
    return axis % rank


def static_dim(x: Value, axis: int) -> int:
    dim = x.dims[wrap_axis(axis, x.rank)]
    if not isinstance(dim, int):
        raise UnknownTypeError(f"dim {axis} of '{x.name}' is not known before the model runs.")
    return dim


def as_scalar(b: Builder, x: Value) -> Value:
    """Exporters write one number as a scalar or as a vector, whatever the spec says."""
    if x.shape == ():
        return x
    array = x.constant
    return b.constant(array.reshape(())) if array is not None and array.size == 1 else b.reshape(x, [])
