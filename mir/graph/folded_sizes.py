"""Remembers the input shapes that a graph was specialised to, so that `shapes=` cannot change them unnoticed.

The record is an entry of `Graph.metadata`, which files keep.
"""

from __future__ import annotations

import json

from mir.base.errors import MirError
from mir.graph.graph import Graph
from mir.symbolic.condition import equal
from mir.symbolic.dim import Dim, Size, substitute, symbols_in
from mir.symbolic.parser import parse_size

METADATA_KEY = "mir.optimized_for_shapes"


def record_input_shapes(graph: Graph) -> None:
    """Notes that the graph is right only for its present input shapes, whatever values their symbols take."""
    shapes = {
        value.name: [str(size) for size in value.shape]
        for value in graph.inputs
        if value.shape and not value.type.containers
    }
    if shapes:
        graph.metadata[METADATA_KEY] = json.dumps(shapes)


def check_input_shapes(graph: Graph) -> None:
    """Raises a MirError unless the inputs have the recorded shapes, with anything in place of each symbol."""
    recorded = _recorded_shapes(graph)
    dims = [
        (value, old, new)
        for value in graph.inputs
        for old, new in zip(recorded.get(value.name, ()), value.shape or (), strict=False)
    ]
    bindings = {old.name: new for _, old, new in reversed(dims) if isinstance(old, Dim) and old.name}
    for value, old, new in dims:
        is_bound = symbols_in(old).keys() <= bindings.keys()
        if is_bound and not graph.constraint_set.prove(equal(substitute(old, bindings), new)):
            raise MirError(
                f"input '{value.name}' cannot take the shape {value.shape}: the model was optimised for "
                f"{tuple(recorded[value.name])}, and holds numbers that were computed from those sizes. "
                "Give the shapes when you load the original model, and optimise that."
            )


def _recorded_shapes(graph: Graph) -> dict[str, list[Size]]:
    try:
        shapes = json.loads(graph.metadata.get(METADATA_KEY, "{}"))
        return {name: [parse_size(size) for size in shape] for name, shape in shapes.items()}
    except (ValueError, TypeError, AttributeError, RecursionError, MirError):
        raise MirError(f"its metadata entry '{METADATA_KEY}' is damaged. Convert the model again.") from None
