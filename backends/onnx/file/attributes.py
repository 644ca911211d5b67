"""A node's attributes as Python values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.defs import OpSchema

from mir.base.errors import MirError
from mir.core.weights import MissingArray, loaded

from ..external import ExternalData
from .graphs import Body, FileNode, graphs_in
from .tensors import read_sparse_tensor, read_tensor


def resolve(source: FileNode, arguments: Mapping[str, AttributeProto]) -> dict[str, AttributeProto]:
    """Inside a function, an attribute may stand for one of the caller's, and is absent if that one is."""
    resolved = {}
    for attribute in source.proto.attribute:
        if not attribute.ref_attr_name:
            resolved[attribute.name] = attribute
        elif attribute.ref_attr_name in arguments:
            resolved[attribute.name] = arguments[attribute.ref_attr_name]
    return resolved


def check_kinds(attributes: Mapping[str, AttributeProto], schema: OpSchema) -> None:
    declared: Mapping[str, Any] = schema.attributes if attributes else {}
    for name, attribute in attributes.items():
        if name in declared and attribute.type != declared[name].type.value:
            raise MirError(
                f"its attribute '{name}' is not of type {declared[name].type.name}. Export it again."
            )


def decode(attribute: AttributeProto, source: FileNode, files: ExternalData) -> Any:
    match attribute.type:
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return tuple(item.decode(errors="replace") for item in attribute.strings)
        case AttributeProto.TENSOR:
            return read_tensor(attribute.t, files)
        case AttributeProto.SPARSE_TENSOR:
            return read_sparse_tensor(attribute.sparse_tensor, files)
        case AttributeProto.GRAPH:
            body = next((body for body in source.bodies.values() if body.proto is attribute.g), None)
            if body is None:
                body = Body(attribute.g, 1)  # a function's argument
                body.check_closed()
            return body
    value = helper.get_attribute_value(attribute)
    return tuple(value) if isinstance(value, list) else value


def as_property(
    attribute: AttributeProto, source: FileNode, files: ExternalData, arguments: Mapping[str, AttributeProto]
) -> Any:
    """A plain value where that loses nothing, else the attribute's bytes."""
    match attribute.type:
        case AttributeProto.INT | AttributeProto.FLOAT | AttributeProto.INTS | AttributeProto.FLOATS:
            if (value := decode(attribute, source, files)) != ():
                return value
        case AttributeProto.STRING | AttributeProto.STRINGS:
            if (
                value := decode(attribute, source, files)
            ) != () and "\N{REPLACEMENT CHARACTER}" not in "".join(value):
                return value
        case AttributeProto.TENSOR if attribute.t.data_type != TensorProto.STRING:
            if not isinstance(data := read_tensor(attribute.t, files), MissingArray):
                return loaded(data)
    copy = AttributeProto.FromString(attribute.SerializeToString())
    _make_self_contained(copy, files, arguments)
    return copy.SerializeToString()


def _make_self_contained(
    attribute: AttributeProto, files: ExternalData, arguments: Mapping[str, AttributeProto]
) -> None:
    """Writes external weights, and the arguments of the enclosing function, into a graph attribute."""
    graphs = graphs_in(attribute)
    tensors = [attribute.t, *attribute.tensors, *(each for graph in graphs for each in graph.initializer)]
    for tensor in tensors:
        is_external = tensor.data_location == TensorProto.EXTERNAL
        if is_external and not isinstance(data := read_tensor(tensor, files), MissingArray):
            tensor.CopyFrom(numpy_helper.from_array(loaded(data), tensor.name))
    for node in (node for graph in graphs for node in graph.node):
        for inner in list(node.attribute):
            if not (reference := inner.ref_attr_name):
                _make_self_contained(inner, files, arguments)
            elif reference in arguments:
                name = inner.name
                inner.CopyFrom(arguments[reference])
                inner.name = name
                _make_self_contained(inner, files, {})
            else:
                node.attribute.remove(inner)
