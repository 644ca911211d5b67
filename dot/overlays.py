"""Amounts that colour a picture. That of an If, Loop or Scan includes its bodies."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import mir
from mir import ops
from mir.analysis.cost import OpCost, cost_of
from mir.base.errors import MirError, located
from mir.core.operation import Operation
from mir.core.types import Array
from mir.graph.graph import Graph
from mir.runtime.sample_sizes import sample_sizes
from mir.runtime.samples import random_inputs
from mir.symbolic.dim import Dim, Size

from .wording import counted, scaled

_MOST_RUNS = 5
HEAT_EXPONENT = 0.4
"""Heat is an amount's share of the largest in the view, to this power: ops stay distinct beside blocks."""
_RUN_SECONDS = 3  # No run is started that would end later.


@dataclass(frozen=True)
class Overlay:
    meaning: str
    amounts: Mapping[Operation, float]
    spell: Callable[[float], str]
    combine: Callable[[list[float]], float]
    graph: Graph
    caveats: Sequence[str]

    @cached_property
    def total(self) -> float:
        return self.amount(self.graph.operations)

    @cached_property
    def _owners(self) -> dict[Graph | None, Operation]:
        return {body: op for op in self.graph.walk() for body in op.subgraphs.values()}

    @property
    def legend(self) -> str:
        return "; ".join([f"{self.meaning} {self.spell(self.total)}", *filter(None, self.caveats)])

    def amount(self, operations: Iterable[Operation]) -> float:
        """Of these ops together. The ops of a body are not counted again beside the op that holds it."""
        given = set(operations)
        by_owner: dict[Operation | None, list[float]] = {}
        for op in given:
            if (owner := self._owners.get(op.graph)) not in given:
                by_owner.setdefault(owner, []).append(self.amounts.get(op, 0))
        # Both branches together cost no more than their If, since only one runs.
        parts = (
            min(self.combine(amounts), self.amounts.get(owner, math.inf) if owner else math.inf)
            for owner, amounts in by_owner.items()
        )
        return self.combine([0, *parts])

    def text(self, amount: float) -> str:
        share = amount / (self.total or math.inf)
        return f"{self.spell(amount)} ({share:.1%})" if share >= 0.001 else self.spell(amount)


def measure(graph: Graph, kind: str) -> Overlay:
    overlays = {"flops": _flops, "memory": _memory, "time": _time}
    if kind not in overlays:
        raise MirError(f"there is no overlay '{kind}'. Use one of: {', '.join(overlays)}.")
    with located(f"the {kind} overlay"):
        return overlays[kind](graph)


def _flops(graph: Graph) -> Overlay:
    def spell(count: float) -> str:
        return scaled(count, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"))

    amounts, caveats = _counted(graph, lambda cost: cost.flops)
    return Overlay("Work: in all", amounts, spell, sum, graph, caveats)


def _memory(graph: Graph) -> Overlay:
    def spell(count: float) -> str:
        return scaled(count, ("B", "KiB", "MiB", "GiB", "TiB"), base=1024)

    amounts, caveats = _counted(graph, lambda cost: cost.live_bytes)
    return Overlay("Activations alive while each op runs: at the peak", amounts, spell, max, graph, caveats)


def _counted(
    graph: Graph, figure: Callable[[OpCost], Size | None]
) -> tuple[dict[Operation, float], list[str]]:
    sizes = sample_sizes(graph)
    cost = cost_of(graph, sizes | _data_dependent_sizes(graph))
    figures = {op: figure(each) for op, each in cost.walk()}
    amounts: dict[Operation, float] = {op: each for op, each in figures.items() if isinstance(each, int)}
    unknown = {*cost.uncounted, *(figures.keys() - amounts.keys())}
    return amounts, [_sizes_text(sizes), f"{counted(len(unknown), 'op')} not counted" if unknown else ""]


def _data_dependent_sizes(graph: Graph) -> dict[str, int]:
    """What one run makes of them. Those that it does not reach stay unknown."""
    sizes: dict[str, int] = {}

    def note(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> None:
        for value, array in zip(op.outputs, results, strict=True) if op.fresh_symbols else ():
            for dim, size in zip(value.shape or (), getattr(array, "shape", ()), strict=False):
                if isinstance(dim, Dim) and str(dim) in op.fresh_symbols:
                    sizes[str(dim)] = size

    if graph.symbol_sources:
        with contextlib.suppress(MirError):  # The legend then says how many ops are not counted.
            mir.compile(graph, "interpreter").run(random_inputs(graph), hook=note)
    return sizes


def _time(graph: Graph) -> Overlay:
    feeds, executor = random_inputs(graph), mir.compile(graph, "interpreter")
    best: dict[Operation, float] = {}
    previous = started = time.perf_counter()

    def note(op: Operation, operands: Sequence[Array], results: Sequence[Array]) -> None:
        nonlocal previous
        seconds = time.perf_counter() - previous
        if not isinstance(op, ops.Constant):
            best[op] = min(best.get(op, seconds), seconds)
        previous = time.perf_counter()

    def spell(seconds: float) -> str:
        return scaled(seconds * 1e6, ("µs", "ms", "s"))

    for runs in range(1, _MOST_RUNS + 1):
        previous = time.perf_counter()
        executor.run(feeds, hook=note)
        if (time.perf_counter() - started) * (runs + 1) / runs > _RUN_SECONDS:
            break
    caveats = [f"best of {counted(runs, 'run')}", _sizes_text(sample_sizes(graph))]
    return Overlay("Time in the interpreter: in all", best, spell, sum, graph, caveats)


def _sizes_text(sizes: Mapping[str, int]) -> str:
    return "with " + ", ".join(f"{name} = {size}" for name, size in sizes.items()) if sizes else ""
