"""The optimiser. docs/optimizing.md describes each pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from mir.core.types import Array
from mir.graph.graph import Graph, expect_graph
from mir.passes.empty_inputs import allowing_empty_inputs, typed_like
from mir.passes.pipeline import run_passes
from mir.rewrite import Rule


def optimize(
    graph: Graph, passes: Iterable[str | Rule] | None = None, *, verify: bool | Mapping[str, Array] = False
) -> Graph:
    """A new graph that computes the same with fewer ops; `graph` is untouched.

    `passes` holds names of passes, and rules of your own. `verify` runs the graph before and after, on
    made-up inputs or on the feeds given, and raises a MirError that names the rule which changed a result.
    """
    expect_graph(graph)
    chosen = None if passes is None else [passes] if isinstance(passes, str) else list(passes)
    optimized = graph.copy()
    if has_symbols := bool(graph.input_symbols()):
        optimized = allowing_empty_inputs(optimized)
    if verify is not False:
        from mir.passes.verification import verify_passes

        verify_passes(optimized, chosen, None if verify is True else verify)
    run_passes(optimized, chosen, lambda change: None)
    return typed_like(optimized, graph) if has_symbols else optimized


def optimize_for_backend(graph: Graph, passes: Iterable[str | Rule]) -> Graph:
    """A new graph after these passes, with inexact rules held back as in a plain `optimize(graph)`.

    Input symbols are taken to be at least 1, so an empty input must run on the original graph.
    """
    optimized = graph.copy()
    run_passes(optimized, passes, lambda change: None, strict=True)
    return optimized
