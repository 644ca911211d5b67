"""`mir.compile` and `mir.run`: a back end by its name."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral

from mir.base import registry
from mir.base.errors import MirError
from mir.base.progress import progress
from mir.core.types import Array
from mir.graph.graph import Graph, expect_graph
from mir.runtime.executor import Executor, Feeds


def compile(graph: Graph, backend: str = "cpu", *, threads: int | None = None) -> Executor:
    """Prepare a graph for many runs. Call the result with the feeds."""
    expect_graph(graph)
    executor_class = registry.find("executors", backend)
    if executor_class is None:
        raise MirError(
            f"there is no back end '{backend}'. Use one of: {', '.join(registry.names('executors'))}."
        )
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise MirError(f"threads must be 1 or more, and whole, but it is {threads!r}.")
    with progress(f"Compiling for {backend}"):
        executor: Executor = executor_class(graph, threads=threads)
    return executor


def run(graph: Graph, feeds: Feeds, outputs: Sequence[str] | None = None) -> dict[str, Array]:
    """Run a graph in the reference interpreter. `outputs` may name any inner tensors."""
    return compile(graph, "interpreter")(feeds, outputs)
