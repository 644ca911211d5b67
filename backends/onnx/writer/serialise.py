"""From nodes to a ModelProto: unique names, initializers, and the file of external data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from mir.core.types import TensorType

from ..file.graphs import graphs_in
from .data_file import DataFile
from .emitter import element_type
from .nodes import OnnxGraph, OnnxNode, Tensor

_INLINE_BYTES = 1024  # shape inference reads small tensors, so they stay in the model


def type_proto(type: TensorType) -> onnx.TypeProto:
    if type.dtype is None:
        return onnx.TypeProto()
    shape = (
        None if type.shape is None else [size if isinstance(size, int) else str(size) for size in type.shape]
    )
    proto = helper.make_tensor_type_proto(element_type(type.dtype), shape)
    for container in reversed(type.containers):
        wrap = helper.make_sequence_type_proto if container == "sequence" else helper.make_optional_type_proto
        proto = wrap(proto)
    return proto


class _Namer:
    """ONNX wants names unique across all subgraphs. The first to ask for a name gets it."""

    def __init__(self) -> None:
        self._next_number: dict[str, int] = {}

    def unique(self, wish: str) -> str:
        name = wish
        while name in self._next_number:
            self._next_number[wish] += 1
            name = f"{wish}_{self._next_number[wish]}"
        self._next_number[name] = 0
        return name


class Serialiser:
    def __init__(self, main: OnnxGraph) -> None:
        self._main = main
        needed: dict[Tensor, None] = {}
        main.prune(needed)
        self._tensor_names, self._node_names = _Namer(), _Namer()
        self._names: dict[Tensor, str] = {}
        for tensor in [tensor for tensor, _ in main.inputs + main.outputs] + [t for t in needed if t.name]:
            self._name(tensor)
        self._initializers = {tensor: tensor.array for tensor in reversed(needed) if tensor.array is not None}

    @property
    def weight_bytes(self) -> int:
        return sum(array.nbytes for array in self._initializers.values())

    def fill(self, graph: onnx.GraphProto, name: str, data_file: DataFile | None) -> None:
        self._fill_body(graph, self._main, name)
        for tensor, array in self._initializers.items():
            proto = numpy_helper.from_array(array, self._name(tensor))
            if data_file is not None and array.nbytes > _INLINE_BYTES:
                proto = data_file.move_out(proto)
            graph.initializer.append(proto)

    def outline(self) -> onnx.GraphProto:
        """The graph with an input in place of each weight, for checks that need only types."""
        graph = self._fill_body(onnx.GraphProto(), self._main, "outline")
        graph.input.extend(
            helper.make_tensor_value_info(self._name(tensor), element_type(array.dtype), array.shape)
            for tensor, array in self._initializers.items()
        )
        return graph

    def _name(self, tensor: Tensor | None) -> str:
        if tensor is None:
            return ""
        if tensor not in self._names:
            self._names[tensor] = self._tensor_names.unique(tensor.name or "t")
        return self._names[tensor]

    def _fill_body(self, graph: onnx.GraphProto, body: OnnxGraph, name: str) -> onnx.GraphProto:
        graph.name = name
        for protos, values in ((graph.input, body.inputs), (graph.output, body.outputs)):
            protos.extend(
                helper.make_value_info(self._name(tensor), type_proto(type)) for tensor, type in values
            )
        graph.node.extend(self._node(node) for node in body.nodes)
        return graph

    def _node(self, node: OnnxNode) -> onnx.NodeProto:
        inputs = [self._name(tensor) for tensor in node.inputs]
        while inputs and not inputs[-1]:
            inputs.pop()
        proto = onnx.NodeProto(
            op_type=node.op_type,
            domain=node.domain or None,
            name=self._node_names.unique(node.name or node.op_type),
            input=inputs,
            output=[self._name(tensor) for tensor in node.outputs],
        )
        proto.attribute.extend(self._attribute(name, value) for name, value in node.attributes.items())
        if not node.bodies():
            self._rename_inside(proto.attribute, {name: self._name(x) for name, x in node.captured.items()})
        return proto

    def _rename_inside(self, attributes: Iterable[onnx.AttributeProto], outer: Mapping[str, str]) -> None:
        """Let a Foreign op's subgraphs read the outer tensors' new names, and clash with none."""
        for graph in (graph for attribute in attributes for graph in graphs_in(attribute)):
            given: list[Any] = [
                *graph.input,
                *graph.initializer,
                *(s.values for s in graph.sparse_initializer),
            ]
            own = [each.name for each in given]
            own += [name for node in graph.node for name in node.output if name]
            names = {**outer, **{name: self._tensor_names.unique(name) for name in dict.fromkeys(own)}}
            for each in (*given, *graph.output, *graph.value_info):
                each.name = names.get(each.name, each.name)
            for node in graph.node:
                for tensors in (node.input, node.output):
                    tensors[:] = [names.get(name, name) for name in tensors]
                self._rename_inside(node.attribute, names)

    def _attribute(self, name: str, value: Any) -> onnx.AttributeProto:
        if isinstance(value, onnx.AttributeProto):
            return value
        if isinstance(value, OnnxGraph):
            value = self._fill_body(onnx.GraphProto(), value, name)
        elif isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        elif isinstance(value, tuple | list) and not value:
            return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS)
        return helper.make_attribute(name, int(value) if isinstance(value, bool) else value)
