"""`mir.compare`: records the reference and runs the subject beside it, step after step."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mir import ops
from mir.base.errors import MirError, located
from mir.base.files import PathLike
from mir.base.limits import MAX_NESTING
from mir.base.progress import progress
from mir.core.types import Array
from mir.debug.compare.inputs import Feeds, SharedInputs
from mir.debug.compare.measure import Reference
from mir.debug.compare.record import Oracle, find_oracle, new_recording, record_engine, record_interpreter
from mir.debug.compare.report import Comparison, Findings
from mir.debug.compare.subject import SubjectRun, SubjectState
from mir.debug.compare.tolerance import Tolerances
from mir.debug.compare.verdict import Note
from mir.graph.graph import Graph
from mir.importing.load import load, load_beside
from mir.passes.constants import inline_known_branch
from mir.rewrite import apply_rules
from mir.runtime.run import run


@dataclass(frozen=True)
class Model:
    graph: Graph
    path: Path | None = None
    """Another engine reads the file itself, so that a fault of our importer shows too."""

    @property
    def name(self) -> str:
        return self.graph.name if self.path is None else str(self.path)

    @classmethod
    def of(cls, model: object, peer: Model | None = None) -> Model:
        if isinstance(model, Model):
            return model
        if isinstance(model, Graph):
            return cls(model)
        graph = load(model) if peer is None else load_beside(model, peer.graph)
        return cls(graph, Path(model) if isinstance(model, str | os.PathLike) else None)


def compare(
    a: Graph | PathLike,
    b: Graph | PathLike | None = None,
    *,
    against: str | None = None,
    feeds: Mapping[str, Array] | None = None,
    seed: int = 0,
    isolate: bool = False,
    tolerance: float | None = None,
    steps: int | None = None,
) -> Comparison:
    """Compare `b` with the reference `a`, or our interpreter on `a` with the engine `against`.

    `feeds` are for `a`; inputs that they lack are made up from `seed`. With `isolate`, each op is fed the
    reference's tensors, so that only ops that are wrong themselves diverge. A model with state runs for
    `steps` steps: by default 8, or as many as the feeds hold frames along an extra first axis.
    """
    first = Model.of(a)
    second = None if b is None else Model.of(b, first)
    return Request(first, second, against, feeds or {}, seed, tolerance, steps).compare(isolate=isolate)


@dataclass(frozen=True)
class Request:
    """What to compare. With an engine, that runs the reference, and the interpreter is the subject."""

    reference: Model
    subject: Model | None
    engine: str | None = None
    feeds: Mapping[str, Array] = field(default_factory=dict)
    seed: int = 0
    tolerance: float | None = None
    steps: int | None = None
    titles: tuple[str, str] = ("A", "B")
    is_conversion: bool = False
    """Whether both have the same weights and ranges, so that quantized tensors must agree to a step."""
    oracle: Oracle | None = None
    """The engine, if it is not a registered one."""
    enters_branches: bool = True

    def compare(self, *, isolate: bool) -> Comparison:
        with self.first_difference(isolate=isolate) as (_, findings):
            return Comparison(findings)

    @contextmanager
    def first_difference(self, *, isolate: bool) -> Iterator[tuple[SubjectRun, Findings]]:
        """The first step in which a tensor diverges, or the last. Its recording lasts for the block."""
        with closing(self.each_step(isolate=isolate)) as steps:
            notes: dict[Note, None] = {}
            for subject_run, findings in steps:
                # An output that is all NaN in one step, say, still counts in the last.
                notes |= dict.fromkeys(note for note in findings.notes if note.counts)
                if findings.fault is not None or findings.step == findings.steps:
                    files = self.reference.name, (self.subject or self.reference).name
                    all_notes = list(notes | dict.fromkeys(findings.notes))
                    yield subject_run, replace(findings, files=files, notes=all_notes)
                    return

    def each_step(self, *, isolate: bool) -> Generator[tuple[SubjectRun, Findings], None, None]:
        """A step's recording lasts until the next one is asked for."""
        if (self.subject is None) == (self.engine is None):
            raise MirError("give either a second model, or an engine to compare against.")
        if self.steps is not None and self.steps < 1:
            raise MirError(f"steps must be 1 or more, but it is {self.steps}.")
        shared = SharedInputs(self.reference.graph, (self.subject or self.reference).graph)
        a, b = shared.reference.graph, shared.subject.graph
        oracle = None if self.engine is None else self.oracle or find_oracle(self.engine)
        titles = self.titles if self.engine is None else (self.engine, "mir's interpreter")
        tolerances = Tolerances(a, b, self.tolerance, engine=self.engine, is_conversion=self.is_conversion)
        steps = shared.steps(self.feeds, self.seed, self.steps)
        with located(self.reference.path or titles[0]):
            their_state, initial = shared.initial_states(*steps[0])
        state, history = SubjectState(initial, initial), []
        for number, (theirs, ours) in enumerate(steps, 1):
            history.append(theirs | their_state)
            with new_recording() as recording:
                with progress("Comparing"):
                    if oracle is not None:
                        record_engine(oracle, a, self.reference.path, history, recording)
                    else:
                        with located(self.reference.path or titles[0]):
                            record_interpreter(a, history[-1], recording)
                    subject_run = SubjectRun(shared, ours, state, Reference(recording, tolerances), titles)
                    findings = replace(subject_run.findings(isolate=isolate), step=number, steps=len(steps))
                state = subject_run.next_state(findings, isolate=isolate)
                for name, output in shared.reference.updates.items():
                    is_recorded = a.value(output) in recording
                    their_state[name] = recording[a.value(output)] if is_recorded else state.followed[name]
                # Engines do not show the inside of a branch.
                blames_if = any(isinstance(op, ops.If) for side in findings.suspects for op in side)
                if blames_if and oracle is None and self.enters_branches:
                    inlined = self._with_taken_branches(subject_run, history[-1])
                    with inlined.first_difference(isolate=isolate) as (inner_run, inner):
                        yield (
                            inner_run,
                            replace(inner, step=number, steps=len(steps), has_state=shared.has_state),
                        )
                else:
                    yield subject_run, findings

    def _with_taken_branches(self, subject_run: SubjectRun, feeds: Feeds) -> Request:
        """The same step, with each If replaced by the ops that it runs, so that those are compared."""
        a, b = _inlined(subject_run.reference, feeds), _inlined(subject_run.subject, subject_run.feeds)
        return replace(
            self,
            reference=Model(a, self.reference.path),
            subject=Model(b),
            feeds=feeds,
            steps=None,
            enters_branches=False,
        )


def _inlined(graph: Graph, feeds: Feeds) -> Graph:
    flat = graph.copy()
    for _ in range(MAX_NESTING):
        if not (choices := [op for op in flat.operations if isinstance(op, ops.If)]):
            break
        conditions = run(flat, feeds, list({op.condition.name for op in choices}))
        for op in choices:
            condition = ops.Constant(data=np.asarray(conditions[op.condition.name]))
            flat.replace_input(op, 0, flat.add(condition, before=op))
        apply_rules(flat, [inline_known_branch])
    return flat
