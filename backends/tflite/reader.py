"""The entry point for .tflite and .circle files. A cached start does not import the rules or the schema."""

from __future__ import annotations

from pathlib import Path

from mir.base.mapping import map_file
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions
from mir.importing.cached import OneFile, cached_import


def read(source: Path, options: ReadOptions) -> Graph:
    file = map_file(source)

    def run() -> Graph:
        from .model_import import import_model

        return import_model(file, options)

    options.signature()  # it has been used, whether or not the graph is cached
    return cached_import(b"tflite %d %s" % (len(file), file[:4096]), OneFile(file), options, run, _fits_cache)


def _fits_cache(graph: Graph) -> bool:
    """A cached graph would lack what the writer needs to put operators and other signatures back."""
    from .metadata import OTHER_SIGNATURES

    is_taken_apart = any(getattr(origin.source, "operator", None) for origin in graph.source_ops)
    return not is_taken_apart and OTHER_SIGNATURES not in graph.metadata


def supported_ops() -> list[str]:
    from . import model_import

    return model_import.supported_ops()
