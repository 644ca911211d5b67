"""ONNX Runtime as the other side of a comparison."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

import mir
from mir.core.types import Array
from mir.runtime.feeds import bind_inputs

_BYTES_PER_RUN = 1 << 27  # ONNX Runtime holds every requested tensor until its run ends


def run(
    graph: mir.Graph, path: Path | None, steps: Sequence[Mapping[str, Array]], names: Sequence[str]
) -> Iterator[tuple[str, Any]]:
    """The model's named tensors in the last step. A graph that is no ONNX file is exported first."""
    try:
        import onnxruntime
    except ImportError:
        raise mir.MirError("this needs ONNX Runtime. Install it with `pip install onnxruntime`.") from None
    arrays, sizes = bind_inputs(graph, steps[-1])
    with tempfile.TemporaryDirectory() as folder:
        if path is None or path.suffix.lower() != ".onnx":
            graph, path = _with_all_names(graph), Path(folder, "model.onnx")
            mir.save(graph, path)
        names = [name for name in names if graph.value(name).is_named or graph.value(name).is_output]
        model = onnx.load(path, format="protobuf", load_external_data=False)
        made = {name for node in model.graph.node for name in node.output}
        _free_input_dims(model)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(path.parent)
        )
        for batch in _batches(graph, [name for name in names if name in made], sizes):
            del model.graph.output[:]
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in batch)
            onnxruntime.set_seed(0)  # every batch must see the same random draws
            try:
                session = onnxruntime.InferenceSession(
                    model.SerializeToString(), options, ["CPUExecutionProvider"]
                )
                results = session.run(batch, arrays)
            except Exception as error:  # its errors share no base class
                raise mir.MirError(f"ONNX Runtime cannot run the model: {error}") from error
            yield from zip(batch, results, strict=True)


def _with_all_names(graph: mir.Graph) -> mir.Graph:
    """A copy whose export has every tensor under the name that it goes by here."""
    copy = graph.copy()
    for op, twin in zip(graph.operations, copy.operations, strict=True):
        for value, result in zip(op.outputs, twin.outputs, strict=True):
            copy.rename(result, value.name)
    return copy


def _free_input_dims(model: onnx.ModelProto) -> None:
    """The feeds may have sizes that the user freed."""
    del model.graph.value_info[:]
    weights = {initializer.name for initializer in model.graph.initializer}
    for value in model.graph.input:
        if value.name not in weights:
            for dim in value.type.tensor_type.shape.dim:
                dim.Clear()


def _batches(graph: mir.Graph, names: Sequence[str], sizes: Mapping[str, int]) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for name in names:
        dims = graph.value(name).shape or ()
        known = [
            dim if isinstance(dim, int) else dim.evaluate(sizes) if dim.symbols <= sizes.keys() else 1
            for dim in dims
        ]
        total += 4 * math.prod(known)
        batch.append(name)
        if total > _BYTES_PER_RUN:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
