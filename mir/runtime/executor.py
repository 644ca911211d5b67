"""What a back end offers, so that the core can run graphs without naming one."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from mir import ops
from mir.base.errors import MirError
from mir.base.mapping import MappedFile, any_file_is_shared, mapping_of
from mir.core.operation import Operation
from mir.core.types import Array
from mir.graph.graph import Graph
from mir.graph.states import expose_states
from mir.runtime.stream import Stream

Feeds = Mapping[str, Any]

Hook = Callable[[Operation, Sequence[Array], Sequence[Array]], Sequence[Array] | None]
"""Sees each top-level op with its operands and results. What it returns replaces the results."""


class Timing(NamedTuple):
    """One unit of work in a profile: an op, or several that a back end fused."""

    op_types: tuple[str, ...]
    name: str
    seconds: float
    flops: int | None = None
    kernel: str = ""
    fallback: str = ""
    """Why the back end left it to the interpreter, if it did."""


class Executor(ABC):
    """A graph made ready to run. Registered under the entry point group `mir.executors`."""

    def __init__(self, graph: Graph, *, threads: int | None = None) -> None:
        self.graph = graph
        self.threads = threads
        self._shared_files = _shared_files(graph)
        self._exposed: tuple[Executor, dict[str, str]] | None = None

    def __call__(self, feeds: Feeds, outputs: Sequence[str] | None = None) -> dict[str, Array]:
        return self.run(feeds, outputs)

    def check_files(self) -> None:
        """Raise a MirError if a file too large to copy has changed. Call it around a run."""
        for file in self._shared_files:
            file.check()

    @abstractmethod
    def run(
        self,
        feeds: Feeds,
        outputs: Sequence[str] | None = None,
        *,
        seeds: Feeds | None = None,
        hook: Hook | None = None,
    ) -> dict[str, Array]:
        """Compute the named tensors, by default the graph's outputs.

        `seeds` gives inner tensors by name; what only they depend on is neither run nor asked for.
        """

    def stream(self, state: Mapping[str, str] | None = None) -> Stream:
        """A callable that carries the model's state from one call to the next.

        `state` adds inputs, each with the output that feeds it; by default those of an attention cache.
        """
        return Stream(self, state)

    def with_exposed_states(self) -> tuple[Executor, dict[str, str]]:
        """An executor that takes and gives the graph's states too, and their names there."""
        if not self.graph.states:
            return self, {}
        if self._exposed is None:
            graph, pairs = expose_states(self.graph)
            self._exposed = type(self)(graph, threads=self.threads), pairs
        return self._exposed

    def profile(self, feeds: Feeds) -> list[Timing]:
        """Run once, and tell where the time went."""
        timings: list[Timing] = []
        start = time.perf_counter()

        def note(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> None:
            nonlocal start
            if operands:
                timings.append(
                    Timing((op.type_name,), op.name or op.output.name, time.perf_counter() - start)
                )
            start = time.perf_counter()

        self.run(feeds, hook=note)
        return timings

    @classmethod
    def evaluate(cls, op: Operation, operands: Sequence[Array]) -> list[Array]:
        """The results of one op."""
        raise MirError(f"{cls.__name__} runs whole graphs only. Use the interpreter for {op.label}.")


def _shared_files(graph: Graph) -> set[MappedFile]:
    if not any_file_is_shared():
        return set()
    arrays = (op.stored_array for op in graph.walk() if isinstance(op, ops.Constant))
    return {file for file in map(mapping_of, arrays) if file is not None}
