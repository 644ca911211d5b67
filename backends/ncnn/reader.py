"""The entry point: a `.param` file, with the `.bin` beside it, becomes a graph."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path

from mir import Graph, MirError
from mir.base.errors import LimitError
from mir.core.types import Shape
from mir.graph.read_options import ReadOptions

from .file.param import Layer, read_layers
from .file.weights import WeightsMismatchError, WeightStream
from .importer import NcnnImporter
from .inputs import Inputs
from .ops import RULES

WEIGHTS_FILES: weakref.WeakKeyDictionary[Graph, Path] = weakref.WeakKeyDictionary()
"""The .bin that each graph was read with, which ncnn must be given too."""


def supported_ops() -> list[str]:
    return sorted([*RULES, "Input"])


def weights_beside(path: Path) -> Path:
    lower, upper = path.with_suffix(".bin"), path.with_suffix(".BIN")
    return upper if upper.exists() and not lower.exists() else lower


def read(path: Path, options: ReadOptions) -> Graph:
    layers = read_layers(path)
    weights = options.weights_file(weights_beside(path), may_be_empty=True)
    name, inputs = path.stem.removesuffix(".ncnn"), Inputs(layers, options)
    failure = None
    for shapes, is_default in inputs.candidates():
        try:
            graph = _import(name, layers, weights, inputs, shapes)
        except (LimitError, WeightsMismatchError):
            raise
        except MirError as error:
            failure = inputs.explained(error, shapes) if is_default else failure
            continue
        # A size that the layers leave no choice about, such as the channels, is better shown as a number.
        simplify = graph.constraint_set.simplify
        pinned = {
            x.name: tuple(n if isinstance(n := simplify(s), int) else s for s in x.dims) for x in graph.inputs
        }
        if pinned != shapes and not options.has_shapes:
            graph = _import(name, layers, weights, inputs, pinned)
        WEIGHTS_FILES[graph] = weights
        return graph
    assert failure is not None
    raise failure


def _import(
    name: str, layers: Sequence[Layer], weights: Path, inputs: Inputs, shapes: Mapping[str, Shape]
) -> Graph:
    def importer() -> NcnnImporter:
        graph = Graph(name)
        for blob, shape in shapes.items():
            graph.input(blob, inputs.dtype(blob), shape)
        return NcnnImporter(graph, WeightStream(weights))

    first = importer()
    try:
        return first.build_graph(layers)
    except WeightsMismatchError:
        if not first.has_foreign_layer:
            raise
    # A layer that mir does not know has weights, so there is no telling where the later ones start.
    return importer().build_graph(layers, trusts_foreign_layers=False)
