"""Runs two models, or one in two engines, and finds the first tensor on which they disagree."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mir import ops
from mir.base import registry
from mir.base.errors import MirError, located
from mir.base.files import PathLike
from mir.base.limits import MAX_NESTING
from mir.base.progress import progress
from mir.core.types import Array
from mir.core.value import Value
from mir.debug.compare.branches import with_taken_branches
from mir.debug.compare.comparison import Comparison, Findings
from mir.debug.compare.judge import Judge
from mir.debug.compare.pairs import Gauge
from mir.debug.compare.recording import Recording, data_values, new_recording, watch
from mir.debug.compare.shared_inputs import shared_feeds
from mir.debug.compare.trial import Trial
from mir.graph.graph import Graph
from mir.importing.load import load
from mir.runtime.run import compile


@dataclass(frozen=True)
class Model:
    graph: Graph
    path: Path | None = None
    """Another engine reads the file itself, so that a fault of our importer shows too."""

    @classmethod
    def of(cls, model: object) -> Model:
        if isinstance(model, Model):
            return model
        if isinstance(model, Graph):
            return cls(model)
        return cls(load(model), Path(model) if isinstance(model, str | os.PathLike) else None)


def compare(
    a: Graph | PathLike,
    b: Graph | PathLike | None = None,
    *,
    against: str | None = None,
    feeds: Mapping[str, Array] | None = None,
    seed: int = 0,
    isolate: bool = False,
    tolerance: float | None = None,
) -> Comparison:
    """Compare `b` with the reference `a`, or our interpreter on `a` with the engine `against`.

    `feeds` are for `a`; inputs that they lack are made up from `seed`. With `isolate`, each op is fed the
    reference's tensors, so that only ops that are wrong themselves diverge.
    """
    second = None if b is None else Model.of(b)
    return Question(Model.of(a), second, against, feeds or {}, seed, tolerance).answer(isolate=isolate)


@dataclass(frozen=True)
class Question:
    """Does the subject compute what the reference does? With an engine, that runs the reference."""

    reference: Model
    subject: Model | None
    engine: str | None
    feeds: Mapping[str, Array]
    seed: int
    tolerance: float | None

    def answer(self, *, isolate: bool) -> Comparison:
        with self.tried(isolate=isolate) as (_, findings):
            return Comparison(findings)

    @contextmanager
    def tried(self, *, isolate: bool) -> Iterator[tuple[Trial, Findings]]:
        """The reference's tensors can be read until the block ends."""
        if (self.subject is None) == (self.engine is None):
            raise MirError("give either a second model, or an engine to compare against.")
        a, b = self.reference.graph, (self.subject or self.reference).graph
        feeds_a, feeds_b = shared_feeds(a, b, self.feeds, self.seed)
        judge = Judge.of(a, b, self.engine, self.tolerance)
        titles = ("A", "B") if self.engine is None else (self.engine, "mir's interpreter")
        for depth in itertools.count():
            with new_recording() as recording:
                with progress("Comparing"):
                    self._record(a, feeds_a, recording)
                    trial = Trial(a, b, feeds_b, Gauge(recording, judge), titles)
                    findings = trial.findings(isolate=isolate)
                choices = [op for side in findings.suspects for op in side if isinstance(op, ops.If)]
                # Engines do not show the inside of a branch.
                if self.engine is not None or not choices or depth == MAX_NESTING:
                    yield trial, findings
                    return
            a, b = with_taken_branches(a, feeds_a), with_taken_branches(b, feeds_b)

    def _record(self, graph: Graph, feeds: Mapping[str, Array], recording: Recording) -> None:
        if self.engine is not None:
            _record_engine(self.engine, self.reference, feeds, recording)
            return
        data = data_values(graph)

        def keep(value: Value, content: Any) -> None:
            if value in data:
                recording[value] = content

        with located(self.reference.path or "A"):
            watch(graph, feeds, keep)


def _record_engine(engine: str, model: Model, feeds: Mapping[str, Array], recording: Recording) -> None:
    graph, data = model.graph, data_values(model.graph)
    names = [value.name for op in graph.operations for value in op.outputs if value in data]
    if (oracle := registry.find("oracles", engine)) is not None:
        results = oracle(graph, model.path, feeds, names)
    elif engine in registry.names("executors"):
        # Asking for inner tensors undoes fusions, so the outputs come from a run as its users make it.
        executor = compile(graph, engine)
        results = (executor(feeds, names) | executor(feeds)).items()
    else:
        known = ", ".join(registry.names("oracles") + registry.names("executors"))
        raise MirError(f"there is no engine '{engine}'. Use one of: {known}.")
    for name, content in results:
        recording[graph.value(name)] = content
