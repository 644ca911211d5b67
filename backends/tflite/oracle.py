"""LiteRT's reference kernels as the other side of a comparison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mir import Graph, MirError, Value
from mir.core.feeds import bind_inputs
from mir.core.types import Array


def run(
    graph: Graph, path: Path | None, feeds: Mapping[str, Array], names: Sequence[str]
) -> Iterator[tuple[str, Array]]:
    """The named tensors that the file's main graph has."""
    if path is None or path.suffix.lower() != ".tflite":
        raise MirError("LiteRT runs .tflite files only. Give the path of one.")
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError:
        raise MirError("this needs LiteRT. Install it with `pip install ai-edge-litert`.") from None
    arrays, _ = bind_inputs(graph, feeds)
    try:
        engine = Interpreter(
            str(path),
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        inputs = _indices(graph.inputs, engine.get_input_details())
        for name, index in inputs.items():
            engine.resize_tensor_input(index, arrays[name].shape)
        engine.allocate_tensors()
        for name, index in inputs.items():
            engine.set_tensor(index, arrays[name])
        engine.invoke()
        details = engine.get_tensor_details()
        counts = Counter(tensor["name"] for tensor in details)
        indices = {tensor["name"]: tensor["index"] for tensor in details if counts[tensor["name"]] == 1}
        indices |= _indices(graph.outputs, engine.get_output_details())
        for name in names:
            if name in indices and (graph.value(name).is_named or graph.value(name).is_output):
                yield name, engine.get_tensor(indices[name])
    except (RuntimeError, ValueError) as error:
        raise MirError(f"LiteRT cannot run the model: {error}") from error


def _indices(values: Sequence[Value], details: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """By position, since a signature gives inputs and outputs other names than their tensors."""
    if len(values) != len(details):
        raise MirError("only a file's first graph can be compared with LiteRT. Leave out --signature.")
    return {value.name: tensor["index"] for value, tensor in zip(values, details, strict=True)}
