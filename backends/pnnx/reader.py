"""The entry point: a `.pnnx.param` file, with the `.pnnx.bin` beside it, becomes a graph."""

from __future__ import annotations

from pathlib import Path

from mir.base.errors import MirError
from mir.graph.graph import Graph
from mir.graph.read_options import ReadOptions

from .file import read_operators, recognises
from .importer import OperatorImporter
from .ops.calls import operator_types
from .ops.node import RULES

__all__ = ["read", "recognises", "supported_ops"]


def read(source: Path, options: ReadOptions) -> Graph:
    operators = read_operators(source)
    weights = options.weights_file(source.with_suffix(".BIN" if source.suffix.isupper() else ".bin"))
    graph = Graph(source.stem.removesuffix(".pnnx"))
    OperatorImporter(graph, options, weights, operators).run()
    if not graph.outputs:
        raise MirError("the graph has no pnnx.Output of a tensor. Convert the model again.")
    return graph


def supported_ops() -> list[str]:
    """Of the ATen functions that are read as `F.*`, `torch.*` or `Tensor.*`, those that pnnx writes."""
    others = [name for name in RULES if name.startswith(("pnnx.", "prim::", "aten::"))]
    return sorted({"pnnx.Input", "pnnx.Output", *others, *operator_types()})
