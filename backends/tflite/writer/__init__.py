"""Writes .tflite and .circle files. docs/tflite.md says what they hold."""

from __future__ import annotations

from pathlib import Path

from mir.base.errors import MirError
from mir.base.mapping import map_file
from mir.graph.graph import Graph
from mir.passes.io_layout import with_io_layout
from mir.runtime.sample_sizes import sample_sizes

from .. import metadata, schema
from ..file import Model
from .emit.base import Target
from .prepare import to_subgraph
from .serialize import Signature, write_model


def write(graph: Graph, path: Path, *, io_layout: str | None = None) -> None:
    """`io_layout="NHWC"` lets the images among the inputs and outputs have their channels last."""
    target, signatures = Target(is_circle=path.suffix.lower() == ".circle"), []
    graphs = [graph, *metadata.other_signatures(graph.metadata)]
    graphs = graphs if io_layout is None else [with_io_layout(each, io_layout) for each in graphs]
    for each in graphs:
        key, aliases = metadata.signature_of(each.metadata)
        signatures.append(Signature(key, to_subgraph(each, target), aliases, _example_sizes(each)))
    identifier = schema.CIRCLE if target.is_circle else schema.TFLITE
    entries = metadata.entries_of(graph.metadata) | metadata.dim_names_entry(graphs[0])
    write_model(path, identifier, signatures, entries)
    metadata.append_files(graph.metadata, path)


def as_written(graph: Graph) -> tuple[Graph, str]:
    """A file holds no rounding of its own: its runtime chooses one, and the reader takes LiteRT's."""
    if any(op.arithmetic == "tflite_micro" for op in graph.walk()):
        graph = graph.copy()
        for op in graph.walk():
            if op.arithmetic == "tflite_micro":
                op.arithmetic = "litert"
    return graph, ""


def count_operators(path: Path) -> int:
    return Model(map_file(path)).operator_count


def _example_sizes(graph: Graph) -> dict[str, int]:
    """Sizes that the model accepts, so that the file runs before anyone has resized its inputs."""
    try:
        return sample_sizes(graph)
    except MirError:
        return {}
