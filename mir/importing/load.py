"""`mir.load`: finds the reader for a model, and turns its failures into one clear error."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mir.base import registry
from mir.base.errors import MirError, located
from mir.base.files import PathLike, as_path
from mir.base.progress import progress
from mir.core.types import ShapeLike
from mir.graph.folded_sizes import check_input_shapes
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions, check_model_file
from mir.shapes.pinning import pinned_symbols
from mir.symbolic.dim import Size
from mir.symbolic.parser import parse_size


def load(
    source: PathLike | object,
    *,
    shapes: Mapping[str, ShapeLike] | None = None,
    weights: PathLike | None = None,
    signature: str | None = None,
    rounding: str | None = None,
) -> Graph:
    """Read a model from a file, a Paddle folder, an `onnx.ModelProto` or an `ExportedProgram`.

    `rounding` is "litert" or "tflite-micro": ops on quantized tensors then give that runtime's integers.
    """
    shapes = _given_shapes({} if shapes is None else shapes)
    graph = _read(source, ReadOptions(shapes, None if weights is None else as_path(weights), signature))
    if rounding is None:
        return graph
    from mir.passes.rounding import rounded_as

    return rounded_as(graph, rounding)


def load_beside(source: PathLike | object, peer: Graph) -> Graph:
    """A model to compare with `peer`, whose inputs stand in for those that the file leaves unsaid."""
    return _read(source, ReadOptions({}, peer=peer))


def _read(source: PathLike | object, options: ReadOptions) -> Graph:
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
        if options.has_shapes:
            check_input_shapes(graph)
    if options.has_shapes:
        for sentence in pinned_symbols(graph):
            logging.getLogger("mir").warning("%s", sentence)
    return graph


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


def _reader_for(source: object) -> Any:
    if not isinstance(source, Path):
        reader = registry.find("readers", type(source).__name__)
        problem = "this is no model. Give a path, an onnx.ModelProto or a torch.export.ExportedProgram."
    elif os.path.isdir(source):
        reader = registry.find("readers", "folder")
        problem = "this is a folder. Give the model's file."
    else:
        check_model_file(source)
        reader = _reader_by_content(source)
        known = registry.suffixes("readers")
        problem = (
            f"mir does not know this kind of file. The suffixes that it knows are {known}.\n"
            "Of a model in two files, give the one that holds the graph."
        )
    if reader is None:
        raise MirError(problem)
    return reader


def _reader_by_content(path: Path) -> Any | None:
    """The first reader named `.SUFFIX.FORMAT` whose module `recognises` the file, else that of `.SUFFIX`."""
    suffix = path.suffix.lower()
    for name in registry.names("readers"):
        if suffix and name.startswith(f"{suffix}."):
            reader = registry.get("readers", name)
            if sys.modules[reader.__module__].recognises(path):
                return reader
    return registry.find("readers", suffix)
