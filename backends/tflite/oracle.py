"""LiteRT's reference kernels as the other side of a comparison."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mir import Graph, MirError
from mir.base.mapping import map_file
from mir.core.types import Array
from mir.runtime.feeds import bind_inputs

from .file import Model, numbers, text


def run(
    graph: Graph, path: Path | None, steps: Sequence[Mapping[str, Array]], names: Sequence[str]
) -> Iterator[tuple[str, Array]]:
    """The file's named tensors in the last step. LiteRT keeps the states, which come last in `graph`."""
    if path is None or path.suffix.lower() != ".tflite":
        raise MirError("LiteRT runs .tflite files only. Write one with `mir convert`, and give its path.")
    try:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType
    except ImportError:
        raise MirError("this needs LiteRT. Install it with `pip install ai-edge-litert`.") from None
    history = [bind_inputs(graph, feeds)[0] for feeds in steps]
    model = Model(map_file(path))
    try:
        engine = Interpreter(
            str(path),
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        signature = _signature_of(graph, model, list(engine.get_signature_list()))
        entry = model.entry_point(signature)
        subgraph = model.subgraph(entry)
        for arrays in history:
            _invoke(engine, signature, dict(zip(numbers(subgraph.inputs), arrays.values(), strict=False)))
        stored = [text(tensor.name) for tensor in subgraph.tensors]
        counts = Counter(stored)
        indices = {name: index for index, name in enumerate(stored) if counts[name] == 1}
        # Outputs go by position, since a file may give two tensors one name, or none.
        indices |= zip((value.name for value in graph.outputs), numbers(subgraph.outputs), strict=False)
        shapes = {tensor["index"]: tensor["shape"] for tensor in engine.get_tensor_details(entry)}
        for value in map(graph.value, names):
            # LiteRT does not write the results of a loop that nothing reads.
            is_written = value.is_output or (value.is_named and value.uses)
            if is_written and value.dtype is not None and (index := indices.get(value.name)) is not None:
                is_empty = 0 in shapes.get(index, ())  # It refuses to hand out such a tensor.
                array = np.zeros(shapes[index], value.dtype) if is_empty else engine.get_tensor(index, entry)
                yield value.name, array
    except (RuntimeError, ValueError) as error:
        raise MirError(f"LiteRT cannot run the model: {error}") from error


def _signature_of(graph: Graph, model: Model, signatures: list[str]) -> str | None:
    """The one that the graph was read from, where the file has a choice."""
    if len(signatures) <= 1 and model.entry_point(None) == 0:
        return None
    found = [key for key in signatures if text(model.subgraph(model.entry_point(key)).name) == graph.name]
    if len(set(map(model.entry_point, found))) != 1:
        raise MirError("the file's subgraphs share a name, so LiteRT cannot be told which to run.")
    return found[0]


def _invoke(engine: Any, signature: str | None, arrays: Mapping[int, Array]) -> None:
    """`arrays` are by the index of their tensor."""
    if signature is not None:
        runner = engine.get_signature_runner(signature)
        runner(**{name: arrays[tensor["index"]] for name, tensor in runner.get_input_details().items()})
        return
    shapes = {tensor["index"]: tuple(tensor["shape"]) for tensor in engine.get_input_details()}
    for index, array in arrays.items():
        if array.shape != shapes[index]:  # Resizing would reset the state.
            engine.resize_tensor_input(index, array.shape)
    engine.allocate_tensors()
    for index, array in arrays.items():
        engine.set_tensor(index, array)
    engine.invoke()
