"""Imports a parsed model, or a node that had to wait for its operands."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from mir import ops
from mir.base.errors import MirError
from mir.core.value import Value
from mir.graph.builder import Builder
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.shapes.pinning import check_given_shapes

from . import foreign, source_fields
from .external import DIGEST_KEY, ExternalData
from .file.graphs import Body, FileNode, local_functions, opsets_of
from .file.model import parse_model
from .file.schemas import check_opset, ops_with_bodies
from .file.signature import input_types
from .importer import Model, OnnxImporter
from .ops import RULES


def import_model(source: bytes | onnx.ModelProto, files: ExternalData, options: ReadOptions) -> Graph:
    proto = parse_model(source) if isinstance(source, bytes) else source
    if not proto.graph.output:
        raise MirError(
            "this is no whole ONNX model: it has no graph with outputs. Export or download it again."
        )
    check_opset(opsets_of(proto.opset_import))
    body = Body(proto.graph)
    body.check_closed()
    try:
        return _import(proto, body, files, options)
    except MirError:
        if options.has_shapes:
            _explain_given_shapes(proto, body, files, options)
        raise


def _explain_given_shapes(
    proto: onnx.ModelProto, body: Body, files: ExternalData, options: ReadOptions
) -> None:
    """Imports the model with its own shapes, to raise an error that says which sizes it accepts."""
    try:
        graph = _import(proto, body, files, ReadOptions({}))
    except MirError:
        return
    check_given_shapes(graph, {x.name: options.input_shape(x.name, None) or () for x in graph.inputs})


def _import(proto: onnx.ModelProto, body: Body, files: ExternalData, options: ReadOptions) -> Graph:
    graph = Graph(body.name)
    graph.metadata = {
        entry.key: entry.value
        for entry in proto.metadata_props
        if isinstance(entry.key, str) and isinstance(entry.value, str)  # protobuf gives bytes if not UTF-8
    }
    declared = {value.name: value for value in proto.graph.input}
    types, symbols = input_types([declared[name] for name in body.inputs], options)
    files.digest = graph.metadata.pop(DIGEST_KEY, None)
    model = Model(
        files,
        local_functions(proto.functions, body),
        {} if options.has_shapes else symbols,
    )
    inputs = {name: graph.typed_input(name, type) for name, type in zip(body.inputs, types)}
    importer = OnnxImporter(
        model, Builder(graph), opsets_of(proto.opset_import), is_resized=options.has_shapes
    )
    for result in importer.run(body, inputs):
        graph.output(result)
    model.remove_unused(graph)
    source_fields.record(proto, graph, options)
    return graph


def lower(builder: Builder, op: ops.Foreign, operands: Sequence[Value]) -> Sequence[Value]:
    """Lower a Foreign op whose operands are now Constants."""
    captured = op.properties.get(foreign.CAPTURED, ())
    names = [f"{op.name}:operand {index}" for index in range(len(operands) - len(captured))] + [*captured]
    results = [f"{op.name}:result {index}" for index in range(len(op.result_types))]
    node = foreign.node_for(op, names, results)
    functions = local_functions(foreign.functions_for(op), Body(onnx.GraphProto(node=[node])))
    importer = OnnxImporter(Model(ExternalData(None), functions), builder, foreign.opsets_for(op))
    return importer.lower_deferred(FileNode(node), dict(zip(names, operands)))


def supported_ops() -> list[str]:
    return sorted(RULES.keys() | ops_with_bodies())
