"""Runs the subject for one step, beside the recorded run of the reference."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mir import ops
from mir.base.errors import MirError, located, shortened
from mir.core.types import Array
from mir.core.value import Value
from mir.debug.compare.inputs import Feeds, SharedInputs, SubjectError
from mir.debug.compare.match import Matcher
from mir.debug.compare.measure import Pair, Reference
from mir.debug.compare.record import as_array, data_values, has_nan, watch
from mir.debug.compare.report import Findings
from mir.debug.compare.tolerance import Drift
from mir.debug.compare.verdict import Note, OutputCheck, drop_false_mismatches

_MOST_RUNS = 6  # Each finds one more fault among unnamed tensors. The last goes on from every guess.


@dataclass
class SubjectState:
    """What the subject carries from one step to the next, by the names of its inputs."""

    followed: Feeds
    """For the runs that go on from the reference's tensors."""
    free: Feeds
    """For the run as a caller would make it."""
    drifts: dict[str, Drift] = field(default_factory=dict)


class SubjectRun:
    def __init__(
        self,
        shared: SharedInputs,
        feeds: Feeds,
        state: SubjectState,
        recorded: Reference,
        titles: tuple[str, str],
    ) -> None:
        """`feeds` are the subject's. `titles` are of the reference and of the subject."""
        self.reference, self.subject = shared.reference.graph, shared.subject.graph
        self.feeds, self.recorded = feeds | state.followed, recorded
        self._shared, self._state, self._titles = shared, state, titles
        self._inputs = shared.inputs | shared.states
        self._results: Feeds = {}  # the outputs of the latest run
        self._followed: Feeds = {}
        self._first_nans: dict[str, str] = {}
        recording = recorded.recording
        if source := next((value for value in recording if has_nan(recording[value])), None):
            self._first_nans[titles[0]] = _source_of(source)

    def findings(self, *, isolate: bool) -> Findings:
        pairs, failure = self._isolate() if isolate else self._pair({}, isolate=False)
        self._followed = self._results
        if not isolate and any(pair.tolerance.is_lossy and not pair.agrees for pair in pairs):
            pairs, self._results = self._without_drift(pairs), self._followed
        outputs, notes = [], list(self._shared.lost_states(self._titles))
        if failure is None:
            notes += self._output_check().notes(self._inputs, pairs)
            is_free = not (isolate or self._shared.has_state or any(pair.has_ties for pair in pairs))
            outputs = (
                [pair for pair in pairs if pair.subject.is_output] if is_free else self._run_freely(pairs)
            )
        elif all(pair.agrees or _is_random(pair.subject) for pair in pairs):
            raise SubjectError(str(failure)) from failure
        else:
            notes.append(Note(f"After that, the run failed: {failure}", counts=True))
        pairs = [pair for pair in pairs if not _is_random(pair.subject)]
        if isolate and (misfit := next((pair.subject for pair in pairs if pair.layout is None), None)):
            notes.append(Note(f"As '{misfit.name}' has another shape, the ops after it are not isolated."))
        self._shared.link_updates([pair for pair in pairs if pair.subject.is_output])
        outputs = [pair for pair in outputs if pair.subject.name not in self._shared.subject.updates.values()]
        notes += _rounding_notes(pairs, outputs, isolate=isolate)
        feeds = {
            x.name: self.recorded.recording[x] for x in self.reference.inputs if x in self.recorded.recording
        }
        return Findings(
            self.reference,
            self.subject,
            (feeds, self.feeds),
            pairs,
            self._titles,
            self._first_nans,
            notes,
            outputs,
            has_state=self._shared.has_state,
        )

    def next_state(self, findings: Findings, *, isolate: bool) -> SubjectState:
        updates, gaps = self._shared.subject.updates, {p.subject.name: p.distance for p in findings.pairs}
        followed, free = (
            old | {name: results[output] for name, output in updates.items() if output in results}
            for old, results in ((self._state.followed, self._followed), (self._state.free, self._results))
        )
        inherited = (
            {} if isolate else {name: gaps[update] for name, update in updates.items() if update in gaps}
        )
        drifts = {name: Drift().after(gap, is_harmless=True) for name, gap in inherited.items()}
        return SubjectState(followed, free, drifts)

    def _run_freely(self, pairs: list[Pair]) -> list[Pair]:
        """The outputs of a run that takes nothing from the reference but its random draws."""
        draws = {pair.subject: pair for pair in pairs if _is_random(pair.subject)}
        self._run(
            self.feeds | self._state.free,
            lambda value, _: self.recorded.expected(draws[value]) if value in draws else None,
        )
        return [
            self.recorded.measure(pair.subject, self._results[pair.subject.name], pair.reference, Drift())
            for pair in pairs
            if pair.subject.is_output and pair.subject.name in self._results
        ]

    def _without_drift(self, pairs: list[Pair]) -> list[Pair]:
        """An op may amplify its operands' rounding errors. Blames the first that is wrong without them."""
        sound = {pair.subject for pair in self._isolate()[0] if pair.agrees}

        def is_drift(pair: Pair) -> bool:
            return pair.agrees or (pair.tolerance.is_lossy and pair.subject in sound)

        excused = [replace(pair, agrees=True) for pair in itertools.takewhile(is_drift, pairs)]
        return excused + pairs[len(excused) :]

    def _output_check(self) -> OutputCheck:
        recording = self.recorded.recording
        has_other_layout = any(
            theirs in recording and recording.shape(theirs) != as_array(self.feeds[ours.name]).shape
            for ours, theirs in self._inputs.items()
        )
        # An engine may keep the state to itself.
        unseen = {self.reference.value(name) for name in self._shared.reference.updates.values()} - set(
            recording
        )
        ignored = self._shared.unpaired_updates() | unseen
        return OutputCheck(self.reference, self.subject, recording, self._titles, has_other_layout, ignored)

    def _isolate(self) -> tuple[list[Pair], MirError | None]:
        """Past a fault, tensors can only be paired by guessing. Each run goes on from the faults found so far
        with the reference's tensors, and so pairs more of them by value."""
        faults: dict[Value, Pair] = {}
        for runs_left in reversed(range(_MOST_RUNS)):
            pairs, failure = self._pair(faults, isolate=True)
            guesses = [pair for pair in pairs if not pair.is_sure]
            if not guesses:
                break
            faults |= {pair.subject: pair for pair in (guesses if runs_left == 1 else guesses[:1])}
        return pairs, failure

    def _pair(self, faults: Mapping[Value, Pair], *, isolate: bool) -> tuple[list[Pair], MirError | None]:
        drifts = {self.subject.value(name): drift for name, drift in self._state.drifts.items()}
        graphs = self.reference, self.subject
        matcher = Matcher(graphs, self._inputs, self.recorded, faults, drifts, isolate=isolate)

        def see(value: Value, array: Array) -> Array | None:
            if (pair := matcher.match(value, array)) is None:
                return None
            follows = (
                pair.has_ties or _is_random(value) or (isolate and pair.is_sure and not _is_unrounded(pair))
            )
            return self.recorded.expected(pair) if follows else None

        failure = self._run(self.feeds, see)
        unpaired = self._shared.unpaired_updates()
        pairs = drop_false_mismatches(matcher.candidates, isolate=isolate)
        return [p for p in pairs if p.agrees or unpaired.isdisjoint((p.subject, p.reference))], failure

    def _run(self, feeds: Feeds, see: Callable[[Value, Array], Array | None]) -> MirError | None:
        """Calls `see` on the subject's results. A failure is returned, as a difference may explain it."""
        data, title = data_values(self.subject), self._titles[1]
        self._results = {}

        def see_data(value: Value, content: Any) -> Array | None:
            if value not in data:
                return None
            array = as_array(content)
            if title not in self._first_nans and has_nan(array):
                self._first_nans[title] = _source_of(value)
            replacement = None if value.producer is None else see(value, array)
            if value.is_output:
                self._results[value.name] = array if replacement is None else replacement
            return replacement

        try:
            with located(title):
                watch(self.subject, feeds, see_data)
        except MirError as error:
            return error
        return None


def _is_unrounded(pair: Pair) -> bool:
    """Whether plain numbers are within a step of a quantized tensor, and so may be any stage before it."""
    is_plain = pair.subject.quantization is None and pair.subject.dtype in (
        "float32",
        "float16",
        "int32",
        "int64",
    )
    is_mixed = (
        is_plain and pair.reference.quantization is not None and pair.reference.dtype != pair.subject.dtype
    )
    return pair.tolerance.is_conversion and pair.agrees and is_mixed


def _rounding_notes(pairs: list[Pair], outputs: list[Pair], *, isolate: bool) -> Iterator[Note]:
    """What the errors of all the ops add up to, in `outputs`."""
    fault, is_coarse = (
        next((x for x in pairs if not x.agrees), None),
        any(x.tolerance.is_coarse for x in pairs),
    )
    if is_coarse:
        yield Note("The sides quantize differently, so small faults pass as rounding.")
    outputs = [x for x in outputs if x.layout is not None and not x.tolerance.is_conversion]
    excessive = [x for x in outputs if x.tolerance.is_lossy and not x.tolerance.accepts_in_total(x.distance)]
    if worst := max(excessive or outputs, key=lambda pair: pair.distance.rms, default=None):
        name, gap = shortened(worst.subject.name), worst.distance
        error = f"largest error {gap.absolute:.3g}, {worst.tolerance.describe(gap)}"
        if excessive and fault is None:
            limit = worst.tolerance.total_limit
            yield Note(
                f"No op is wrong on its own, but their errors add up in '{name}': {error}, over {limit:.2g}.",
                counts=True,
            )
        elif is_coarse or isolate:
            yield Note(
                f"When the model runs{' without --isolate' * isolate}, its worst output is '{name}': {error}."
            )
    if fault is not None and fault.saturated:
        yield Note(
            f"{fault.saturated:,} elements of '{fault.subject.name}' lie outside the quantized range. "
            "If the inputs were made up, give real ones."
        )


def _is_random(value: Value) -> bool:
    """Both sides go on with the reference's draw."""
    return isinstance(value.producer, ops.Random)


def _source_of(value: Value) -> str:
    return f"the input '{value.name}'" if value.producer is None else value.producer.label
