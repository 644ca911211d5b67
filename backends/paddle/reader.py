"""The entry point for Paddle's .json, .pdmodel and .pdiparams files, and for a folder of them."""

from __future__ import annotations

from pathlib import Path

from mir.base.errors import MirError, located
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions, check_model_file

from .file import legacy, pir
from .file.legacy_ops import SIGNATURES
from .file.program import Variable, damaged
from .file.weights import read_weights
from .importer import add_program
from .ops import RULES

_GRAPH_SUFFIXES = (".json", ".pdmodel")  # by preference
_PADDLE_1_NAMES = {"__model__": "__params__", "model": "params"}


def read(source: Path, options: ReadOptions) -> Graph:
    path = source if source.is_file() and source.suffix.lower() in _GRAPH_SUFFIXES else _graph_file(source)
    with located(path):
        check_model_file(path)
        program = (pir if path.suffix.lower() == ".json" else legacy).parse(path)
        if not program.output_names:
            raise MirError("the program has no outputs. Export it for inference, with `paddle.jit.save`.")
    beside = source if source != path and source.is_file() else _weights_file(path)
    weights = read_weights(options.weights_file(beside), program.parameters)
    graph = Graph(path.stem)
    for position, variable in enumerate(program.main.arguments):
        name = program.names.get(variable.key, variable.key)
        if variable.dtype is None:
            damaged(f"the input '{name}' is no tensor of numbers")
        graph.input(name, variable.dtype, options.input_shape(name, _declared_shape(variable, position)))
    add_program(program, weights, graph, is_resized=options.has_shapes)
    return graph


def supported_ops() -> list[str]:
    return sorted({*RULES, *SIGNATURES, "if", "while", "conditional_block", "select_input"})


def _graph_file(source: Path) -> Path:
    """The one model in a folder, or the graph beside a weights file."""
    files = sorted(
        file for file in (source if source.is_dir() else source.parent).iterdir() if file.is_file()
    )
    if not source.is_dir():
        files = [file for file in files if file.stem == source.stem]
    graphs = {file.name: file for file in files if file.name in _PADDLE_1_NAMES}
    for suffix in reversed(_GRAPH_SUFFIXES):
        graphs |= {file.stem: file for file in files if file.suffix.lower() == suffix and _is_graph(file)}
    if len(graphs) > 1:
        names = ", ".join(sorted(file.name for file in graphs.values()))
        raise MirError(f"this folder holds several Paddle models: {names}. Give one of those files.")
    if not graphs and source.is_dir():
        raise MirError("this folder holds no Paddle model (.json or .pdmodel). Give the model's file.")
    if not graphs:
        raise MirError(f"it holds only weights. Put {source.stem}.json or {source.stem}.pdmodel beside it.")
    return next(iter(graphs.values()))


def _is_graph(file: Path) -> bool:
    """Model folders hold other JSON too: configurations, vocabularies."""
    if file.suffix.lower() != ".json":
        return True
    with file.open("rb") as stream:
        return b'"base_code"' in stream.read(4096) or _weights_file(file).exists()


def _weights_file(graph_file: Path) -> Path:
    if graph_file.name in _PADDLE_1_NAMES:
        combined = graph_file.with_name(_PADDLE_1_NAMES[graph_file.name])
        return combined if combined.exists() else graph_file.parent
    expected = graph_file.with_suffix(".pdiparams")
    if expected.exists():
        return expected
    siblings = graph_file.parent.iterdir()
    return next((file for file in siblings if file.name.lower() == expected.name.lower()), expected)


def _declared_shape(variable: Variable, position: int) -> list[int | str] | None:
    """Each dynamic dim gets a symbol of its own, since the file cannot say that two are equal."""
    if (dims := variable.dims) is None:
        return None
    names = ["N", *(f"D{axis}" for axis in range(1, len(dims)))]
    if len(dims) == 4:
        names = list("NHWC" if dims[1] < 0 < dims[3] <= 4 else "NCHW")
    suffix = f"_{position}" if position else ""
    return [name + suffix if dim == -1 else dim for name, dim in zip(names, dims)]
