"""Writing a graph as an ONNX model."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import helper

from mir import Graph, MirError, ops
from mir.graph.decompositions import decompose
from mir.integer.products import is_hybrid
from mir.passes import optimize
from mir.passes.dead_code import remove_dead_code
from mir.passes.lower_quantization import lower_quantization

from .. import source_fields
from ..file.schemas import OLDEST_OPSET
from . import states
from .data_file import DataFile, check_companion
from .foreign import pinned_opset, refuse_other_formats
from .graph import OnnxWriter
from .microsoft import operator_for
from .nodes import OnnxGraph
from .old_opsets import BASE_OPSET, check_types
from .quantization import moves_stored_integers
from .serialise import Serialiser
from .unsigned import store_unsigned

__all__ = ["as_written", "check_companion", "count_operators", "write"]

_LARGEST_EMBEDDED_BYTES = 1 << 30  # well short of protobuf's 2 GB


def write(graph: Graph, path: Path, *, opset: int | None = None, external_data: bool | None = None) -> None:
    """Writes the model. By default, large weights go to `path`.data."""
    refuse_other_formats(graph)
    graph, exposed = states.expose(graph)
    # A user's decomposition may read the values of its operands, so it gets the real ones.
    decompose(graph, lambda op: not isinstance(op, ops.Custom))
    is_qdq = not any((operator_for(op) or "").startswith("QLinear") for op in graph.walk())
    lower_quantization(
        graph, keep=lambda op: moves_stored_integers(op, is_qdq) or operator_for(op) is not None
    )
    store_unsigned(graph)
    remove_dead_code(graph)  # which must not call for a newer opset
    model, body = _lower_at_default_opset(graph) if opset is None else _lower(graph, OnnxWriter(opset))
    serialiser = Serialiser(body)
    if external_data is None:
        external_data = serialiser.weight_bytes > _LARGEST_EMBEDDED_BYTES
    elif not external_data and serialiser.weight_bytes > onnx.checker.MAXIMUM_PROTOBUF:
        raise MirError("an ONNX file holds 2 GB at most. Leave `external_data` out, or set it to True.")
    data_file = DataFile(path.with_name(f"{path.name}.data"))
    serialiser.fill(model.graph, graph.name or "main", data_file if external_data else None)
    source_fields.restore(graph, model)
    states.describe(exposed, model)
    data_file.seal(model)
    path.write_bytes(model.SerializeToString())


def as_written(graph: Graph) -> tuple[Graph, str]:
    """ONNX computes hybrid layers in floats. Beside an outlier, that changes more than a fault would."""
    computed = [y for op in graph.walk() if op.inputs and not op.moves_elements for y in op.outputs]
    if any(map(is_hybrid, graph.walk())) and not any(x.quantization for x in (*graph.inputs, *computed)):
        return optimize(graph, ["dequantize"]), "without the activations' rounding, which the file lacks"
    return graph, ""


def count_operators(path: Path) -> int:
    """The nodes in a file that mir wrote, those of branches and loop bodies included."""
    pending, count = [onnx.load(path, "protobuf", load_external_data=False).graph], 0
    for graph in pending:
        count += len(graph.node)
        pending += [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    return count


def _lower_at_default_opset(graph: Graph) -> tuple[onnx.ModelProto, OnnxGraph]:
    """The nearest to an ONNX source's that holds the graph, else the lowest that decomposes no op."""
    source = source_fields.source_opset(graph)
    if source is not None and (lowered := _try_opset(graph, source)) is not None:
        return lowered
    trial = OnnxWriter(onnx.defs.onnx_opset_version(), is_trial=True)
    trial.write_main(graph)
    if source is not None:
        nearest = max(trial.required_opset, min(source, trial.advisable_opset))
        if (lowered := _try_opset(graph, pinned_opset(graph, nearest))) is not None:
            return lowered
    return _lower(graph, OnnxWriter(pinned_opset(graph, trial.default_opset)))


def _try_opset(graph: Graph, opset: int) -> tuple[onnx.ModelProto, OnnxGraph] | None:
    writer = OnnxWriter(opset)
    try:
        lowered = _lower(graph, writer)
    except MirError:
        return None
    return lowered if writer.runs_in_onnxruntime else None


def _lower(graph: Graph, writer: OnnxWriter) -> tuple[onnx.ModelProto, OnnxGraph]:
    """A model that lacks only its graph, and that graph's nodes."""
    opset, newest = writer.opset, onnx.defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        raise MirError(f"mir writes opsets {OLDEST_OPSET} to {newest}, not {opset}.")
    body = writer.write_main(graph)
    imports = [helper.make_opsetid(*entry) for entry in {"": opset, **writer.domains}.items()]
    # Before IR version 4 every weight had to be an input too, and before 8 a model had no functions.
    ir_version = max(
        helper.find_min_ir_version_for(imports, ignore_unknown=True), 8 if writer.functions else 4
    )
    model = onnx.ModelProto(
        producer_name="mir", ir_version=ir_version, opset_import=imports, functions=writer.functions.values()
    )
    if opset < BASE_OPSET:
        check_types(
            onnx.ModelProto(ir_version=ir_version, opset_import=imports, graph=Serialiser(body).outline())
        )
    return model, body
