"""Walks the nodes of a graph or function. Each is lowered, expanded from its body, or kept as Foreign."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto
from onnx.shape_inference import InferenceError

from mir import ops
from mir.base.errors import LimitError, MirError, UnknownTypeError, located
from mir.base.limits import MAX_NESTING
from mir.core.operation import Operation, Origin
from mir.core.types import UNKNOWN, TensorType, as_shape
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.importing.attributes import UnsupportedError
from mir.symbolic.dim import Size

from .. import foreign
from ..external import ExternalData
from ..signature import stored_type
from ..structure import Body, FunctionKey, Step, domain_of, opsets_of
from ..tensors import DerivedWeights, dtype_of, read_sparse_tensor, read_tensor
from . import attributes, schemas
from .folding import Folder
from .node import LOWERINGS, Lowered, Node, expand
from .origins import module_path
from .precision import in_float32

MAX_DEPTH = 2 * MAX_NESTING
"""Of subgraphs and function calls together."""
_BODIES_IN_FLOAT32 = frozenset(
    [
        "CausalConvWithState",
        "GeGLU",
        "GroupedMatMul",
        "LogCumSumExp",
        "Mish",
        "NegativeLogLikelihoodLoss",
        "RotaryEmbedding",
        "SoftmaxCrossEntropyLoss",
        "SwiGLU",
    ]
)
"""The ops whose body in the spec would round a 16-bit float at each of its steps."""


@dataclass
class Model:
    """What all the scopes of one import share."""

    files: ExternalData
    functions: Mapping[FunctionKey, Body] = field(default_factory=dict)
    symbols: Mapping[str, Size] | None = None
    """The inputs' symbols by their names in the file; None where the file's shapes no longer hold."""
    fold: Folder = field(default_factory=Folder)
    derive: DerivedWeights = field(default_factory=DerivedWeights)
    replaced_weights: set[Value] = field(default_factory=set)

    def erase_leftovers(self, graph: Graph) -> None:
        """Erase what lowering made in vain. A tensor that the file names stays: users may ask for it."""
        for op in reversed(graph.operations):
            is_spare = isinstance(op, ops.Constant) and (
                graph.is_subgraph or op.output in self.replaced_weights
            )
            is_needed = any(each.use_count or (each.is_named and not is_spare) for each in op.outputs)
            if not (is_needed or isinstance(op, ops.Foreign)):
                graph.erase(op)


@dataclass
class Scope:
    """One namespace of tensors, and the graph that its nodes go into."""

    model: Model
    builder: Builder
    opsets: Mapping[str, int]
    keeps_names: bool = True
    """False where nodes are inlined, as their names could clash with others."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: Origin | None = None
    is_definition: bool = False
    """Whether this is the spec's body of an op, whose nodes the user never wrote."""
    depth: int = 0
    values: dict[str, Value | None] = field(default_factory=dict)
    stored_types: dict[str, TypeProto] = field(default_factory=dict)

    def inner(self, builder: Builder | None = None) -> Scope:
        """A scope for a subgraph that `builder` builds, or for nodes that are inlined here."""
        if self.depth >= MAX_DEPTH:
            raise LimitError(f"subgraphs and functions nest more than {MAX_DEPTH} deep, which is the limit.")
        return dataclasses.replace(
            self,
            builder=builder or self.builder,
            keeps_names=builder is not None,
            depth=self.depth + 1,
            values={},
            stored_types={},
        )

    def run(self, body: Body, inputs: Mapping[str, Value | None]) -> list[Value]:
        self.add_all(body, inputs)
        return [self.value(name) for name in body.outputs]

    def add_all(self, body: Body, inputs: Mapping[str, Value | None]) -> None:
        outer_origin = self.builder.origin
        self.values.update(inputs)
        if isinstance(body.proto, GraphProto):
            self.stored_types = {
                each.name: each.type for each in (*body.proto.value_info, *body.proto.output)
            }
            self._add_weights(body.proto)
        for step in body.steps:
            self._add(step)
        self.builder.origin = outer_origin

    def value(self, name: str) -> Value:
        if (value := self.values.get(name)) is None:
            raise MirError(f"'{name}' is needed, but was left out. Export the model again.")
        return value

    def lower_now(self, step: Step, inputs: Mapping[str, Value]) -> list[Value]:
        self.values.update(inputs)
        with located(step.label):
            return self._lower(step)

    def expand(self, node: Node) -> Lowered:
        """Inline the spec's definition of the node's op."""
        schema = schemas.schema_for(domain_of(node.step.proto), node.op_type, node.opset)
        if node.step.proto.domain == "com.microsoft.nchwc":
            raise UnsupportedError("its layout is for one kind of CPU; optimise with ORT_ENABLE_EXTENDED")
        if schema is None:
            raise UnsupportedError("mir does not know this op")
        given = attributes.resolve(node.step, self.arguments)
        node.attributes.ignore(*schema.attributes)
        proto = NodeProto(op_type=node.op_type, output=node.step.outputs)
        proto.input.extend(
            "" if value is None else name for name, value in zip(node.step.inputs, node.inputs)
        )
        for name, attribute in given.items():
            proto.attribute.append(attribute)
            proto.attribute[-1].name = name
        function = schemas.function_body(schema, node.opset, proto, node.inputs)
        defaults = {
            name: each.default_value for name, each in schema.attributes.items() if each.default_value.type
        }
        return self._call(Body(function), node, defaults | given, is_definition=True)

    def _call(
        self, function: Body, node: Node, arguments: Mapping[str, AttributeProto], is_definition: bool
    ) -> Lowered:
        assert isinstance(function.proto, FunctionProto)
        scope = self.inner()
        scope.opsets = {**self.opsets, **opsets_of(function.proto.opset_import)}
        scope.arguments = {default.name: default for default in function.proto.attribute_proto} | {
            **arguments
        }
        scope.caller, scope.is_definition = self.builder.origin, is_definition
        scope.values = {name: self.values[name] for name in node.step.captured}
        scope.add_all(function, {name: node.optional(index) for index, name in enumerate(function.inputs)})
        return [scope.values.get(name) for name in function.outputs]

    def _add_weights(self, graph: GraphProto) -> None:
        self.builder.origin = None
        for tensor in graph.initializer:
            with located(f"the weight '{tensor.name}'"):
                if tensor.data_type == TensorProto.STRING:
                    value = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
                    self._add(Step(NodeProto(op_type="Constant", output=[tensor.name], attribute=[value])))
                else:
                    self._define(tensor.name, self.builder.constant(read_tensor(tensor, self.model.files)))
        for sparse in graph.sparse_initializer:
            with located(f"the weight '{sparse.values.name}'"):
                data = read_sparse_tensor(sparse, self.model.files)
                self._define(sparse.values.name, self.builder.constant(data))

    def _define(self, name: str, value: Value) -> None:
        self.values[name] = self.builder.named(value, name) if self.keeps_names else value

    def _add(self, step: Step) -> None:
        origin = self.builder.origin = self._origin(step)
        with located(f"{origin.op_type} '{origin.name}'"):
            try:
                with self.builder.attempt():
                    results = self._lower(step)
            except MirError as error:
                self.builder.origin = origin
                results = self._keep(step, error)
            for name, result in zip(filter(None, step.outputs), results):
                self._define(name, self._with_dtype(result, name))

    def _with_dtype(self, result: Value, name: str) -> Value:
        """After an unknown op, only the file can tell a dtype."""
        if result.dtype is not None or result.type.containers or name not in self.stored_types:
            return result
        element_type = self.stored_types[name].tensor_type.elem_type
        is_numeric = element_type not in (TensorProto.UNDEFINED, TensorProto.STRING)
        return self.builder.cast(result, dtype_of(element_type)) if is_numeric else result

    def _origin(self, step: Step) -> Origin:
        caller = self.caller
        if caller is None:
            return Origin(step.proto.op_type, step.name, module_path(step.proto))
        if self.is_definition:
            return caller
        path = (*caller.scope, caller.name.rpartition("/")[2])
        return Origin(step.proto.op_type, f"{caller.name}/{step.name}", path)

    def _lower(self, step: Step) -> list[Value]:
        """The results that the node names."""
        domain, op_type, _ = key = step.callee
        if not domain and "" not in self.opsets:
            raise MirError("the model names no version of the default opset. Export it again.")
        opset = self.opsets.get(domain, 1)
        given = attributes.resolve(step, self.arguments)
        inputs = [self.values.get(name) for name in step.inputs]
        lowering = LOWERINGS.get((domain, op_type))
        schema = schemas.schema_for(domain, op_type, opset)
        if key in self.model.functions and (domain or lowering is None or schema is None):
            node = Node(self, step, inputs, {}, opset)
            return self._results(node, self._call(self.model.functions[key], node, given, False))
        if lowering is None:
            lowering = in_float32(expand) if not domain and op_type in _BODIES_IN_FLOAT32 else expand
        if schema is not None:
            attributes.check_kinds(given, schema)
        if not domain:
            schemas.check_version(op_type, opset)
        decoded = {name: attributes.decode(each, step, self.model.files) for name, each in given.items()}
        node = Node(self, step, inputs, decoded, opset)
        try:
            lowered = lowering(self.builder, node)
        except (ArithmeticError, LookupError, TypeError, ValueError, InferenceError) as error:
            raise MirError(
                f"its operands and attributes do not fit together ({type(error).__name__}: {error}). "
                "Check the model with onnx.checker."
            ) from error
        return self._results(node, lowered)

    def _results(self, node: Node, lowered: Lowered) -> list[Value]:
        if isinstance(lowered, Operation):
            lowered = self.builder.add_all(lowered)
        results = [lowered] if isinstance(lowered, Value) else lowered
        node.attributes.check_all_read()
        if node.unread:
            raise UnsupportedError(f"its input {min(node.unread)} is not supported")
        named = []
        for index, name in enumerate(node.step.outputs):
            if name:
                if index >= len(results) or (result := results[index]) is None:
                    raise UnsupportedError(f"its output {index} is not supported")
                named.append(result)
        return named

    def _keep(self, step: Step, error: MirError) -> list[Value]:
        """Add a Foreign op for a node that cannot be lowered, or not yet."""
        is_unsupported = isinstance(error, UnsupportedError)
        # A subgraph may hold nodes that fit only other input sizes, and are never reached at these.
        may_be_unreached = self.builder.graph.is_subgraph and any(step.inputs) and not step.bodies
        can_wait = isinstance(error, UnknownTypeError) or (may_be_unreached and not is_unsupported)
        if isinstance(error, LimitError) or not (can_wait or (is_unsupported and not self.is_definition)):
            raise error
        domain, op_type, _ = step.callee
        inputs = [self.values.get(name) for name in step.inputs]
        given = attributes.resolve(step, self.arguments)
        properties = {
            name: attributes.as_property(each, step, self.model.files, self.arguments)
            for name, each in given.items()
        } | foreign.dependencies(step, self.opsets, self.model.functions)
        op = ops.Foreign(
            *(value for value in inputs if value is not None),
            *(self.value(name) for name in step.captured),
            op_type=op_type,
            properties=properties
            | foreign.wiring(step, [value is not None for value in inputs], self.opsets),
            reason=str(error).rstrip("."),
            lowering="onnx" if can_wait else None,
            name=self.builder.origin.name if self.builder.origin else "",
        )
        schema = schemas.schema_for(domain, op_type, self.opsets.get(domain, 1))
        types = []
        for index, name in enumerate(step.outputs):
            if name:
                implied = UNKNOWN if schema is None else schemas.implied_type(schema, inputs, index)
                types.append(self._stored_type(op, name) or implied)
        op.result_types = tuple(types)
        return list(self.builder.add_all(op))

    def _stored_type(self, op: ops.Foreign, name: str) -> TensorType | None:
        """What the file says of a result. Its shape counts only where no run could contradict it."""
        try:
            stored = stored_type(self.stored_types.get(name, TypeProto()))
            type = stored.without_shape()
        except UnsupportedError:
            return None
        if type.dtype is None:
            return None
        if op.lowering or stored.dims is None or type.containers:
            return type
        symbols, dims = self.model.symbols, []
        for dim in stored.dims:
            size = None if symbols is None else symbols.get(dim) if isinstance(dim, str) else dim
            dims.append(self.builder.graph.fresh_symbol(op, len(op.fresh_symbols)) if size is None else size)
        return TensorType(type.dtype, as_shape(dims))
