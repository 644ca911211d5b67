"""The entry points: reading a model, and lowering a node that had to wait for its operands."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.shapes.pinning import check_given_shapes

from . import foreign, source_fields
from .external import DIGEST_KEY, ExternalData
from .ops import LOWERINGS
from .ops.schemas import check_opset, ops_with_bodies
from .ops.scope import Model, Scope
from .signature import input_types
from .structure import Body, Step, local_functions, opsets_of


def read(source: Path | onnx.ModelProto, options: ReadOptions) -> Graph:
    path, proto = (source, _parse(source)) if isinstance(source, Path) else (None, source)
    if not proto.graph.output:
        raise MirError(
            "this is no whole ONNX model: it has no graph with outputs. Export or download it again."
        )
    check_opset(opsets_of(proto.opset_import))
    body = Body(proto.graph)
    body.check_closed()
    try:
        return _import(proto, body, path, options)
    except MirError:
        if options.has_shapes:
            _check_against_own_shapes(proto, body, path, options)
        raise


def _check_against_own_shapes(
    proto: onnx.ModelProto, body: Body, path: Path | None, options: ReadOptions
) -> None:
    """With its sizes left open, the model can tell which would do in place of the user's."""
    try:
        graph = _import(proto, body, path, ReadOptions({}))
    except MirError:
        return
    check_given_shapes(graph, {x.name: options.input_shape(x.name, None) or () for x in graph.inputs})


def _import(proto: onnx.ModelProto, body: Body, path: Path | None, options: ReadOptions) -> Graph:
    graph = Graph(body.name)
    graph.metadata = {
        entry.key: entry.value
        for entry in proto.metadata_props
        if isinstance(entry.key, str) and isinstance(entry.value, str)  # protobuf gives bytes if not UTF-8
    }
    declared = {value.name: value for value in proto.graph.input}
    types, symbols = input_types([declared[name] for name in body.inputs], options)
    model = Model(
        ExternalData(path, graph.metadata.pop(DIGEST_KEY, None)),
        local_functions(proto.functions, body),
        None if options.has_shapes else symbols,
    )
    inputs = {name: graph.typed_input(name, type) for name, type in zip(body.inputs, types)}
    for result in Scope(model, Builder(graph), opsets_of(proto.opset_import)).run(body, inputs):
        graph.output(result)
    model.erase_leftovers(graph)
    source_fields.record(proto, graph, options)
    return graph


def lower(builder: Builder, op: ops.Foreign, operands: Sequence[Value]) -> Sequence[Value]:
    """Lower a Foreign op whose operands are now Constants."""
    captured = op.properties.get(foreign.CAPTURED, ())
    names = [f"{op.name}:operand {index}" for index in range(len(operands) - len(captured))] + [*captured]
    results = [f"{op.name}:result {index}" for index in range(len(op.result_types))]
    node = foreign.node_for(op, names, results)
    functions = local_functions(foreign.functions_for(op), Body(onnx.GraphProto(node=[node])))
    scope = Scope(Model(ExternalData(None), functions), builder, foreign.opsets_for(op), keeps_names=False)
    return scope.lower_now(Step(node), dict(zip(names, operands)))


def supported_ops() -> list[str]:
    lowered = {f"{domain}.{op_type}" if domain else op_type for domain, op_type in LOWERINGS}
    return sorted(lowered | ops_with_bodies())


def _parse(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise MirError("an ONNX file cannot be larger than 2 GB. Export it with external data.")
    try:
        return onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise MirError(
            "this is no ONNX model, or it is cut short, damaged or nested too deep. "
            "Export or download it again."
        ) from None
