"""The .mir file: a safetensors container with the graph's text in its metadata."""

from __future__ import annotations

import functools
import re
from pathlib import Path

import numpy as np

from mir.base.errors import MirError
from mir.base.limits import MAX_TEXT_BYTES
from mir.core.types import Array, DType
from mir.core.weights import LazyArray, PackedArray, as_stored, packed_bits, packed_size
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.text.container import Container, is_container, write_container
from mir.text.parser import parse, parse_stored
from mir.text.printer import Printer
from mir.text.resizing import resized

VERSION = 2
_VERSION_KEY = "mir.version"
_GRAPH_KEY = "mir.graph"
_METADATA_PREFIX = "model."


def write(graph: Graph, path: Path) -> None:
    printer = Printer(for_storage=True)
    text = printer.print(graph)
    metadata = {_METADATA_PREFIX + key: value for key, value in graph.metadata.items()}
    arrays = {key: _as_bytes_if_packed(array) for key, array in printer.weights.items()}
    write_container(path, {_VERSION_KEY: str(VERSION), _GRAPH_KEY: text, **metadata}, arrays)


def _as_bytes_if_packed(array: Array | LazyArray) -> Array | LazyArray:
    stored = as_stored(array)
    return stored.packed if isinstance(stored, PackedArray) else stored


def _find_array(
    container: Container, version: int, key: str, dtype: DType, shape: tuple[int, ...]
) -> Array | LazyArray:
    if packed_bits(dtype) is None:
        return container.array(key, dtype, shape)
    if version == 1:  # which gave each element a byte
        array = container.array(key, dtype, shape)
        return as_stored(LazyArray(dtype, shape, lambda: array))
    return PackedArray(dtype, shape, container.array(key, np.dtype(np.uint8), (packed_size(dtype, shape),)))


def read(source: Path, options: ReadOptions) -> Graph:
    """Also reads a file that holds just the text form."""
    graph = _read_container(source) if is_container(source) else _read_text(source)
    shapes = [options.input_shape(value.name, value.shape) for value in graph.inputs]
    return graph if shapes == [value.shape for value in graph.inputs] else resized(graph, shapes)


def _read_container(path: Path) -> Graph:
    container = Container(path)
    version = container.metadata.get(_VERSION_KEY, "")
    is_versioned = re.fullmatch("[1-9][0-9]{0,8}", version)
    if is_versioned and int(version) > VERSION:
        raise MirError(
            f"the file has format version {version}, and this mir reads up to version {VERSION}. "
            "Upgrade: pip install --upgrade mir-nn"
        )
    if not is_versioned or _GRAPH_KEY not in container.metadata:
        raise MirError("this safetensors file holds no mir graph. Write one with `mir convert`.")
    find_array = functools.partial(_find_array, container, int(version))
    graph = parse_stored(container.metadata[_GRAPH_KEY], find_array, int(version))
    graph.metadata = {
        key.removeprefix(_METADATA_PREFIX): value
        for key, value in sorted(container.metadata.items())
        if key.startswith(_METADATA_PREFIX)
    }
    return graph


def _read_text(path: Path) -> Graph:
    problem = "this is neither a .mir container nor the text form in UTF-8. Check the file and its suffix."
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise MirError(problem)
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise MirError(problem) from None
