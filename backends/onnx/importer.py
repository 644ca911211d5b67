"""Adds the nodes of a graph or function. Each is lowered, expanded from its body, or kept as Foreign."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto

from mir import ops
from mir.base.errors import LimitError, MirError, UnknownTypeError, located
from mir.base.limits import MAX_NESTING
from mir.core.operation import Operation, Origin
from mir.core.types import UNKNOWN, TensorType
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.importing.attributes import Attributes, UnsupportedError
from mir.importing.importer import Importer, Lowered, remove_unused
from mir.importing.node import Declared, Output
from mir.symbolic.dim import Size

from . import foreign
from .external import ExternalData
from .file import attributes, schemas
from .file.graphs import Body, FileNode, FunctionKey, opsets_of
from .file.origins import module_path
from .file.signature import stored_type
from .file.tensors import DerivedWeights, dtype_of, read_sparse_tensor, read_tensor
from .ops import RULES
from .ops.folding import ConstantFolder
from .ops.node import Node, expand, rule_name

MAX_DEPTH = 2 * MAX_NESTING
"""Of subgraphs and function calls together."""


@dataclass
class Model:
    """What the importers of all a model's graphs and functions share."""

    files: ExternalData
    functions: Mapping[FunctionKey, Body] = field(default_factory=dict)
    symbols: Mapping[str, Size] = field(default_factory=dict)
    """The inputs' symbols by their names in the file."""
    fold: ConstantFolder = field(default_factory=ConstantFolder)
    derive: DerivedWeights = field(default_factory=DerivedWeights)
    replaced_weights: set[Value] = field(default_factory=set)
    blocked_weights: dict[object, Value] = field(default_factory=dict)
    """The Constants made of a weight and its block scales, so that tied ones stay one."""

    def remove_unused(self, graph: Graph) -> None:
        """A tensor that the file names stays, since users may ask for it, unless it is a spare weight."""

        def keeps(op: Operation) -> bool:
            is_copied_weight = isinstance(op, ops.Constant) and graph.is_subgraph
            is_spare = is_copied_weight or not self.replaced_weights.isdisjoint(op.outputs)
            return not is_spare and any(result.is_named for result in op.outputs)

        remove_unused(graph, keeps)


class OnnxImporter(Importer[Builder, Node]):
    """Imports one namespace of tensors: a graph, a subgraph, or one call of a function."""

    def __init__(
        self, model: Model, builder: Builder, opsets: Mapping[str, int], *, is_resized: bool = False
    ) -> None:
        super().__init__(builder, RULES, is_resized=is_resized)
        self.model = model
        self.opsets = opsets
        self.values: dict[str, Value | None] = {}
        self.depth = 0
        self._stored_types: dict[str, TypeProto] = {}
        self._is_inlined = False  # then its names could clash with others, and are dropped
        self._arguments: Mapping[str, AttributeProto] = {}  # of the function that this is the body of
        self._caller: Origin | None = None
        self._is_spec_body = False  # the spec's definition of an op, whose nodes the user never wrote

    def inner(self, builder: Builder | None = None) -> OnnxImporter:
        """An importer for a subgraph that `builder` builds, or for nodes that are inlined here."""
        if self.depth >= MAX_DEPTH:
            raise LimitError(f"subgraphs and functions nest more than {MAX_DEPTH} deep, which is the limit.")
        inner = copy.copy(self)
        inner.builder, inner._is_inlined = builder or self.builder, builder is None
        inner.depth, inner.values, inner._stored_types = self.depth + 1, {}, {}
        return inner

    def run(self, body: Body, inputs: Mapping[str, Value | None]) -> list[Value]:
        """Adds a graph's weights and nodes, and returns its outputs."""
        self._add_body(body, inputs)
        return [self._value(name) for name in body.outputs]

    def lower_deferred(self, source: FileNode, inputs: Mapping[str, Value]) -> list[Value]:
        """The results of a node that was kept until its operands were known."""
        self.values.update(inputs)
        with located(source.label):
            return [result for result in self.results_of(self._node(source)) if result is not None]

    def expand(self, node: Node) -> Lowered:
        """Inlines the function body by which the spec defines the node's op."""
        if node.domain == "com.microsoft.nchwc":
            raise UnsupportedError("its layout is for one kind of CPU; optimise with ORT_ENABLE_EXTENDED")
        if (schema := node.schema) is None:
            raise UnsupportedError("mir does not know this op")
        node.attributes.ignore(*schema.attributes)
        function = schemas.function_body(schema, node.opset, node.source, node.protos, node.inputs)
        defaults = {
            name: each.default_value for name, each in schema.attributes.items() if each.default_value.type
        }
        return self._call(Body(function), node, defaults | node.protos, is_spec_body=True)

    # The steps of the shared loop

    def lower(self, node: Node) -> Lowered:
        if not node.domain and "" not in self.opsets:
            raise MirError("the model names no version of the default opset. Export it again.")
        rule = self.rules.get(rule_name(node.domain, node.op_type))
        function = self.model.functions.get(node.source.callee)
        if function is not None and (node.domain or rule is None or node.schema is None):
            return self._call(function, node, node.protos, is_spec_body=False)
        if node.schema is not None:
            attributes.check_kinds(node.protos, node.schema)
        if not node.domain:
            schemas.check_version(node.op_type, node.opset)
        node.attributes = Attributes(
            {
                name: attributes.decode(each, node.source, self.model.files)
                for name, each in node.protos.items()
            }
        )
        return (rule or expand)(self.builder, node)

    def as_declared(self, result: Value, output: Output) -> Value:
        """After an unknown op, only the file can tell a dtype."""
        if result.dtype is not None or result.type.containers or output.name not in self._stored_types:
            return result
        element_type = self._stored_types[output.name].tensor_type.elem_type
        is_numeric = element_type not in (TensorProto.UNDEFINED, TensorProto.STRING)
        return self.builder.cast(result, dtype_of(element_type)) if is_numeric else result

    def keep(self, node: Node, error: MirError) -> list[Any]:
        """Also keeps a node that cannot be lowered yet, which then is in each run."""
        source, is_unsupported = node.source, isinstance(error, UnsupportedError)
        # A subgraph may hold nodes that fit only other input sizes, and are never reached at these.
        may_be_unreached = self.builder.graph.is_subgraph and any(source.inputs) and not source.bodies
        is_deferred = isinstance(error, UnknownTypeError) or (may_be_unreached and not is_unsupported)
        if isinstance(error, LimitError) or not (is_deferred or (is_unsupported and not self._is_spec_body)):
            raise error
        inputs = [self.values.get(name) for name in source.inputs]  # as they were before the rule ran
        properties = {
            name: attributes.as_property(each, source, self.model.files, self._arguments)
            for name, each in node.protos.items()
        }
        properties |= foreign.dependencies(source, self.opsets, self.model.functions)
        properties |= foreign.connections(source, [value is not None for value in inputs], self.opsets)
        op = ops.Foreign(
            *(value for value in inputs if value is not None),
            *(self._value(name) for name in source.captured),
            op_type=node.op_type,
            properties=properties,
            reason=str(error).rstrip("."),
            lowering="onnx" if is_deferred else None,
            name=node.origin.name,
        )
        op.result_types = tuple(
            self._stored_type(op, name)
            or (schemas.implied_type(node.schema, inputs, index) if node.schema else UNKNOWN)
            for index, name in enumerate(source.outputs)
            if name
        )
        results = iter(self.builder.add_all(op))
        return [output and next(results) for output in node.outputs]

    def named(self, result: Value, output: Output) -> Value:
        return result if self._is_inlined or not output.name else self.builder.named(result, output.name)

    # Internals

    def _add_body(self, body: Body, inputs: Mapping[str, Value | None]) -> None:
        self.values.update(inputs)
        if isinstance(proto := body.proto, GraphProto):
            self._stored_types = {each.name: each.type for each in (*proto.value_info, *proto.output)}
            outer, self.builder.origin = self.builder.origin, None
            self._add_weights(proto)
            self.builder.origin = outer
        for source in body.nodes:
            self._add_node(source)

    def _add_node(self, source: FileNode) -> None:
        results = self.add(self._node(source))
        self.values.update((name, result) for name, result in zip(source.outputs, results) if name)

    def _add_weights(self, graph: GraphProto) -> None:
        def define(name: str, data: Any) -> None:
            self.values[name] = self.named(self.builder.constant(data), Output(name))

        for tensor in graph.initializer:
            with located(f"the weight '{tensor.name}'"):
                if tensor.data_type == TensorProto.STRING:
                    value = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
                    self._add_node(
                        FileNode(NodeProto(op_type="Constant", output=[tensor.name], attribute=[value]))
                    )
                else:
                    define(tensor.name, read_tensor(tensor, self.model.files))
        for sparse in graph.sparse_initializer:
            with located(f"the weight '{sparse.values.name}'"):
                define(sparse.values.name, read_sparse_tensor(sparse, self.model.files))

    def _node(self, source: FileNode) -> Node:
        return Node(self, source, self._origin(source), attributes.resolve(source, self._arguments))

    def _origin(self, source: FileNode) -> Origin:
        if (caller := self._caller) is None:
            return Origin(source.proto.op_type, source.name, module_path(source.proto))
        if self._is_spec_body:
            return caller
        path = (*caller.scope, caller.name.rpartition("/")[2])
        return Origin(source.proto.op_type, f"{caller.name}/{source.name}", path)

    def _value(self, name: str) -> Value:
        if (value := self.values.get(name)) is None:
            raise MirError(f"'{name}' is needed, but was left out. Export the model again.")
        return value

    def _call(
        self, function: Body, node: Node, arguments: Mapping[str, AttributeProto], *, is_spec_body: bool
    ) -> Lowered:
        assert isinstance(function.proto, FunctionProto)
        inner = self.inner()
        inner.opsets = {**self.opsets, **opsets_of(function.proto.opset_import)}
        inner._arguments = {**{each.name: each for each in function.proto.attribute_proto}, **arguments}
        inner._caller, inner._is_spec_body = self.builder.origin, is_spec_body
        inner.values = {name: self.values[name] for name in node.source.captured}
        inner._add_body(function, {name: node.optional(index) for index, name in enumerate(function.inputs)})
        return [inner.values.get(name) for name in function.outputs]

    def _stored_type(self, op: ops.Foreign, name: str) -> TensorType | None:
        """What the file says of a result. Its shape counts only where no run could contradict it."""
        try:
            stored = stored_type(self._stored_types.get(name, TypeProto()))
            type = stored.without_shape()
        except UnsupportedError:
            return None
        if type.dtype is None:
            return None
        if op.lowering or stored.dims is None or type.containers:
            return type
        dims = [self.model.symbols.get(dim) if isinstance(dim, str) else dim for dim in stored.dims]
        return self.foreign_type(op, Output(name, Declared(type.dtype, dims)))
