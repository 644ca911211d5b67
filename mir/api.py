"""Loading, running and saving: the front door to the back ends."""

from __future__ import annotations

import inspect
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from mir import registry
from mir.core.dim import Size
from mir.core.dim_parser import parse_size
from mir.core.errors import MirError, located
from mir.core.executor import Executor, Feeds
from mir.core.files import atomic_output
from mir.core.graph import Graph, expect_graph
from mir.core.progress import progress
from mir.core.types import Array, ShapeLike
from mir.importing.source import ReadOptions, check_model_file

PathLike = str | os.PathLike[str]


def load(
    source: PathLike | object,
    *,
    shapes: Mapping[str, ShapeLike] | None = None,
    weights: PathLike | None = None,
    signature: str | None = None,
) -> Graph:
    """Read a model from a file, a Paddle folder, an `onnx.ModelProto` or an `ExportedProgram`."""
    shapes = _given_shapes({} if shapes is None else shapes)
    options = ReadOptions(shapes, None if weights is None else _as_path(weights), signature)
    if isinstance(source, str | os.PathLike):
        source = Path(source)
    with located(source if isinstance(source, Path) else type(source).__name__):
        reader = _reader_for(source)
        try:
            with progress(f"Reading {source.name if isinstance(source, Path) else 'the model'}"):
                graph: Graph = reader(source, options)
        except MirError:
            raise
        except OSError as error:
            raise MirError(f"cannot read {error.filename or 'it'}: {error.strerror or error}.") from error
        except MemoryError as error:
            raise MirError(f"there is not enough memory to read it. {error}".strip()) from error
        except Exception as error:
            # Damage can surface anywhere in a format's bindings, as any exception.
            raise MirError(
                f"the model is damaged, or holds something that mir does not expect "
                f"({type(error).__name__}: {error}). Export or download it again."
            ) from error
        options.check_all_used(graph)
    if shapes:
        from mir.shapes.pinning import pinned_symbols

        for sentence in pinned_symbols(graph):
            logging.getLogger("mir").warning("%s", sentence)
    return graph


def save(graph: Graph, path: PathLike, **options: Any) -> None:
    """Write a graph in the format that the suffix names. A failure leaves an existing file whole."""
    expect_graph(graph)
    path = _as_path(path)
    writer = writer_for(path)
    with located(path):
        try:
            inspect.signature(writer).bind(graph, path, **options)
        except TypeError as error:
            raise MirError(f"the {path.suffix} writer {error}.") from None
        with progress(f"Writing {path.name}"), atomic_output(path) as scratch:
            writer(graph, scratch, **options)


def compile(graph: Graph, backend: str = "cpu", *, threads: int | None = None) -> Executor:
    """Prepare a graph for many runs. Call the result with the feeds."""
    expect_graph(graph)
    executor_class = registry.find("executors", backend)
    if executor_class is None:
        raise MirError(
            f"there is no back end '{backend}'. Use one of: {', '.join(registry.names('executors'))}."
        )
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise MirError(f"threads must be 1 or more, and whole, but it is {threads!r}.")
    with progress(f"Compiling for {backend}"):
        executor: Executor = executor_class(graph, threads=threads)
    return executor


def run(graph: Graph, feeds: Feeds, outputs: Sequence[str] | None = None) -> dict[str, Array]:
    """Run a graph in the reference interpreter. `outputs` may name any inner tensors."""
    return compile(graph, "interpreter")(feeds, outputs)


def svg_of(graph: Graph) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.svg")
        save(graph, path)
        return path.read_text(encoding="utf-8")


def writer_for(path: Path) -> Any:
    writer = registry.find("writers", path.suffix.lower())
    if writer is None:
        raise MirError(f"{path}: mir cannot write this kind of file. Use one of: {_suffixes('writers')}.")
    return writer


def given_size(text: str) -> Size:
    """A dim as a user writes it, in `shapes=` and in --shape alike."""
    if text.strip() == "None":  # Other tools mean "any size". As a name it would tie those dims together.
        raise MirError("'None' is not a size. Give each free dim a name of its own, such as N.")
    try:
        return parse_size(text)
    except MirError:
        raise MirError(f"'{text}' is not a size. Use a whole number, a name such as N, or 2*K.") from None


def _given_shapes(shapes: Mapping[str, ShapeLike]) -> dict[str, ShapeLike]:
    if not isinstance(shapes, Mapping):
        raise MirError("shapes is a dict of input name to shape, as in {'x': (1, 3, 'H', 'W')}.")
    parsed = dict(shapes)
    for name, shape in shapes.items():
        if isinstance(shape, Iterable) and not isinstance(shape, str):
            with located(f"the shape given for '{name}'"):
                parsed[name] = [given_size(dim) if isinstance(dim, str) else dim for dim in shape]
    return parsed


def _as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise MirError(f"expected a path, but got a {type(path).__name__}.")
    return Path(path)


def _reader_for(source: object) -> Any:
    if not isinstance(source, Path):
        reader = registry.find("readers", type(source).__name__)
        problem = "this is no model. Give a path, an onnx.ModelProto or a torch.export.ExportedProgram."
    elif os.path.isdir(source):
        reader = registry.find("readers", "folder")
        problem = "this is a folder. Give the model's file."
    else:
        check_model_file(source)
        reader = registry.find("readers", source.suffix.lower())
        problem = (
            f"mir does not know this kind of file. The suffixes that it knows are {_suffixes('readers')}.\n"
            "Of a model in two files, give the one that holds the graph."
        )
    if reader is None:
        raise MirError(problem)
    return reader


def _suffixes(group: registry.Group) -> str:
    return " ".join(name for name in registry.names(group) if name.startswith("."))
