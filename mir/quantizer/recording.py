"""Runs a graph on samples, and hands over its inner tensors one sample at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from mir import ops
from mir.analysis.cost import cost_of
from mir.base.errors import MirError
from mir.base.progress import progress
from mir.core.types import Array
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.quantizer.samples import Samples
from mir.quantizer.tensors import Tensors
from mir.runtime.executor import Executor, Feeds
from mir.runtime.feeds import bind_inputs
from mir.runtime.run import compile

_FLOPS_WORTH_COMPILING = 1e11
"""In one pass. Compiling MobileNetV3 with every tensor as an output takes 7 s, and saves 16 ms a run."""


class Recorder:
    """Computes `values` of the main graph, by default all tensors but the constants.

    A model with state takes the samples as the steps of a stream.
    """

    def __init__(self, graph: Graph, samples: Samples, values: Iterable[Value] | None = None) -> None:
        """`samples` tell how much work is to come, and so whether compiling pays."""
        self.graph = graph
        if values is None:
            made = (op.outputs for op in graph.operations if not isinstance(op, ops.Constant))
            values = [*graph.inputs, *(value for outputs in made for value in outputs)]
        self._values = [value for value in dict.fromkeys(values) if not value.type.containers]
        exposed = graph.copy()
        for value in self._values:
            if value.producer is not None and not value.is_output:
                exposed.output(exposed.value(value.name))
        self._executor = _executor_for(exposed, _is_worth_compiling(graph, samples))

    def record(self, samples: Samples, title: str) -> Iterator[Tensors]:
        """`title` is shown with the progress."""
        run: Callable[[Feeds], dict[str, Array]] = self._executor
        if self._executor.graph.states:
            run = self._executor.stream(state={})
        with progress(title, len(samples)) as task:
            for feeds in samples:
                results = feeds | run(feeds)
                yield {value: results[value.name] for value in self._values}
                task.done += 1


def _executor_for(graph: Graph, compiled: bool) -> Executor:
    if compiled:
        try:
            return compile(graph)
        except MirError:  # There is no compiler. If the graph is at fault, the interpreter says so too.
            pass
    return compile(graph, "interpreter")


def _is_worth_compiling(graph: Graph, samples: Samples) -> bool:
    if not len(samples):
        return False
    flops = cost_of(graph, bind_inputs(graph, next(iter(samples)))[1]).flops
    return not isinstance(flops, int) or flops * len(samples) > _FLOPS_WORTH_COMPILING
