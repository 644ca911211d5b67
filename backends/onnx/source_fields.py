"""What an ONNX file says about itself that a graph has no place for: doc strings, version, opset, dim names.

They travel as JSON in one entry of `graph.metadata`, which passes and .mir files keep.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

import onnx

from mir.base.errors import MirError
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions

from .file.graphs import graphs_in, opsets_of
from .file.signature import stored_type

KEY = "mir.onnx_source"
_MODEL_FIELDS = ("doc_string", "domain", "model_version")


def record(model: onnx.ModelProto, graph: Graph, options: ReadOptions) -> None:
    """Stores the fields of `model` in the graph that was read from it."""
    graphs = list(_graphs(model.graph))
    tensors: list[Any] = [x for g in graphs for x in (*g.initializer, *g.value_info, *g.input, *g.output)]
    fields = {
        "model": _usable((name, getattr(model, name)) for name in _MODEL_FIELDS),
        "graph": _usable([("doc_string", model.graph.doc_string)]),
        "opset": opsets_of(model.opset_import).get(""),
        "node_docs": _usable((_label(n), n.doc_string) for g in graphs for n in g.node if n.doc_string),
        "tensor_docs": _usable((tensor.name, tensor.doc_string) for tensor in tensors),
        "dim_names": _dim_names(model.graph, graph, options),
    }
    graph.metadata[KEY] = json.dumps(fields)


def source_opset(graph: Graph) -> int | None:
    """The default domain's version in the ONNX file that the graph came from, if it came from one."""
    opset = _fields(graph).get("opset")
    return opset if isinstance(opset, int) else None


def restore(graph: Graph, model: onnx.ModelProto) -> None:
    """Writes the graph's metadata, and the fields of its ONNX source, into its export."""
    onnx.helper.set_model_props(model, {key: text for key, text in graph.metadata.items() if key != KEY})
    if not (fields := _fields(graph)):
        return
    try:
        model.MergeFrom(onnx.ModelProto(**fields["model"], graph=fields["graph"]))
        for each in _graphs(model.graph):
            for node in each.node:
                if doc := fields["node_docs"].get(node.name):
                    node.doc_string = doc
            tensors: list[Any] = [*each.initializer, *each.input, *each.output]
            for tensor in tensors:
                if doc := fields["tensor_docs"].get(tensor.name):
                    tensor.doc_string = doc
        _restore_dim_names(model.graph, fields["dim_names"])
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _damaged() from None


def _fields(graph: Graph) -> dict[str, Any]:
    try:
        return dict(json.loads(graph.metadata.get(KEY, "{}")))
    except (TypeError, ValueError, RecursionError):
        raise _damaged() from None


def _damaged() -> MirError:
    return MirError(f"the entry '{KEY}' of the graph's metadata is damaged. Delete it.")


def _usable(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Those that are set. Protobuf gives bytes for a string that is not UTF-8, and takes none back."""
    return {key: value for key, value in items if value and bytes not in (type(key), type(value))}


def _label(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            for inner in graphs_in(attribute):
                yield from _graphs(inner)


def _dim_names(proto: onnx.GraphProto, graph: Graph, options: ReadOptions) -> list[tuple[str, int, str, str]]:
    """(tensor, axis, our dim, the file's name) for each named dim of the inputs and outputs."""
    declared = {value.name: value.type for value in (*proto.output, *proto.input)}
    # A name that the user gave wins, and outputs then follow the inputs.
    values = [x for x in graph.inputs if options.input_shape(x.name, None) is None]
    names = []
    for value in values if options.has_shapes else [*values, *graph.outputs]:
        type = declared.get(value.name)
        if type is not None and type.HasField("tensor_type") and value.shape is not None:
            for axis, (ours, theirs) in enumerate(zip(value.shape, stored_type(type).dims or ())):
                if isinstance(theirs, str) and not isinstance(ours, int):
                    names.append((value.name, axis, str(ours), theirs))
    return names


def _restore_dim_names(graph: onnx.GraphProto, names: list[tuple[str, int, str, str]]) -> None:
    """A dim that has since been fixed or renamed stays as it is."""
    by_place = {(tensor, axis, ours): theirs for tensor, axis, ours, theirs in names}
    inputs = {value.name for value in graph.input}
    by_symbol = {ours: theirs for tensor, _, ours, theirs in names if tensor in inputs}
    for value in (*graph.input, *graph.output):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if ours := dim.dim_param:
                dim.dim_param = by_place.get((value.name, axis, ours)) or by_symbol.get(ours, ours)
