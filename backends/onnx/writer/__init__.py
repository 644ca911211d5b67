"""Writing a graph as an ONNX model."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import helper

from mir import Graph, MirError
from mir.passes.dead_code import remove_dead_code
from mir.passes.dequantize import expand_integer_ops

from .data_file import DataFile, check_companion
from .emitter import OLDEST_OPSET
from .foreign import pinned_opset, refuse_other_formats
from .graph import OnnxWriter
from .serialise import Serialiser

__all__ = ["check_companion", "write"]

_LARGEST_EMBEDDED_BYTES = 1 << 30  # well short of protobuf's 2 GB


def write(graph: Graph, path: Path, *, opset: int | None = None, external_data: bool | None = None) -> None:
    """By default at the lowest opset that needs no op decomposed, and with large weights in `path`.data."""
    refuse_other_formats(graph)
    graph = graph.copy()
    expand_integer_ops(graph)
    remove_dead_code(graph)  # which must not call for a newer opset
    newest = onnx.defs.onnx_opset_version()
    if opset is not None and not OLDEST_OPSET <= opset <= newest:
        raise MirError(f"mir writes opsets {OLDEST_OPSET} to {newest}, not {opset}.")
    if opset is None:
        trial = OnnxWriter(newest, is_trial=True)
        trial.write_main(graph)
        opset = pinned_opset(graph, trial.default_opset)
    writer = OnnxWriter(opset)
    serialiser = Serialiser(writer.write_main(graph))
    imports = [
        helper.make_opsetid(domain, version) for domain, version in {"": opset, **writer.domains}.items()
    ]
    ir_version = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    model = onnx.ModelProto(producer_name="mir", ir_version=ir_version, opset_import=imports)
    helper.set_model_props(model, graph.metadata)
    if external_data is None:
        external_data = serialiser.weight_bytes > _LARGEST_EMBEDDED_BYTES
    elif not external_data and serialiser.weight_bytes > onnx.checker.MAXIMUM_PROTOBUF:
        raise MirError("an ONNX file holds 2 GB at most. Leave `external_data` out, or set it to True.")
    data_file = DataFile(path.with_name(f"{path.name}.data"))
    serialiser.fill(model.graph, graph.name or "main", data_file if external_data else None)
    data_file.seal(model)
    path.write_bytes(model.SerializeToString())
