"""The .mir file: a safetensors container with the graph's text in its metadata."""

from __future__ import annotations

import re
from pathlib import Path

from mir.base.errors import MirError
from mir.base.limits import MAX_TEXT_BYTES
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.text.container import Container, is_container, write_container
from mir.text.parser import parse, parse_stored
from mir.text.printer import Printer
from mir.text.resizing import resized

VERSION = 1
_VERSION_KEY = "mir.version"
_GRAPH_KEY = "mir.graph"
_METADATA_PREFIX = "model."


def write(graph: Graph, path: Path) -> None:
    printer = Printer(for_storage=True)
    text = printer.print(graph)
    metadata = {_METADATA_PREFIX + key: value for key, value in graph.metadata.items()}
    write_container(path, {_VERSION_KEY: str(VERSION), _GRAPH_KEY: text, **metadata}, printer.weights)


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
    graph = parse_stored(container.metadata[_GRAPH_KEY], container.array)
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
