"""The table of rules, and the node that a rule is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from onnx import AttributeProto

from mir.base.errors import UnknownTypeError
from mir.core.operation import Origin
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.importing import node as shared
from mir.importing.importer import Lowered as Lowered
from mir.importing.importer import Rules, SomeRule
from mir.importing.node import Output
from mir.importing.node import wrap_axis as wrap_axis

from ..file.graphs import FileNode
from ..file.schemas import schema_for

if TYPE_CHECKING:
    from ..importer import OnnxImporter

MICROSOFT = "com.microsoft"


class Node(shared.Node):
    """Its `op_type` is without the domain. The importer decodes `attributes` from `protos`."""

    def __init__(
        self, importer: OnnxImporter, source: FileNode, origin: Origin, protos: dict[str, AttributeProto]
    ) -> None:
        self.domain, op_type, _ = source.callee
        inputs = [importer.values.get(name) for name in source.inputs]
        super().__init__(
            op_type, origin, inputs, {}, [Output(name) if name else None for name in source.outputs]
        )
        self.importer = importer
        self.model = importer.model
        self.source = source
        self.protos = protos
        self.opset = importer.opsets.get(self.domain, 1)
        self.schema = schema_for(self.domain, op_type, self.opset)

    def known(self, value: Value) -> Array | None:
        """The array, where it is the same in every run."""
        return self.model.fold(value)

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


Rule = Callable[[Builder, Node], Lowered]

RULES = Rules[Builder, Node]()
"""By `rule_name`. An op that is not here is expanded from its function body."""


def rule_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if domain else op_type


def lowers(*op_types: str, domain: str = "") -> Callable[[SomeRule], SomeRule]:
    return RULES.lowers(*(rule_name(domain, op_type) for op_type in op_types))


def expand(b: Builder, node: Node) -> Lowered:
    """The rule for an op that has no other: inline the function body that the spec defines it by."""
    return node.importer.expand(node)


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
