"""The optimiser. docs/optimizing.md describes each pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mir.core.graph import Graph
from mir.core.types import Array
from mir.passes.pipeline import STANDARD, run_passes
from mir.rewrite import Rule


def optimize(
    graph: Graph, passes: Iterable[str | Rule] | None = None, *, verify: bool | Mapping[str, Array] = False
) -> Graph:
    """A new graph that computes the same with fewer ops; `graph` is untouched.

    `passes` holds names of passes, and rules of your own. `verify` runs the graph before and after, on
    made-up inputs or on the feeds given, and raises a MirError that names the rule which changed a result.
    """
    chosen = list(STANDARD if passes is None else [passes] if isinstance(passes, str) else passes)
    if verify is not False:
        from mir.passes.verification import verify_passes

        verify_passes(graph, chosen, None if verify is True else verify)
    optimized = graph.copy()
    run_passes(optimized, chosen, lambda change: None)
    return optimized
