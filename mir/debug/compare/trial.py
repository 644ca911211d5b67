"""Runs a subject model beside the recorded run of a reference."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from mir import ops
from mir.base.errors import MirError, located
from mir.core.types import Array
from mir.core.value import Value
from mir.debug.compare.agreement import as_array
from mir.debug.compare.comparison import Findings
from mir.debug.compare.outputs import OutputCheck, Remark
from mir.debug.compare.pairing import Pairing
from mir.debug.compare.pairs import Gauge, Pair
from mir.debug.compare.recording import data_values, has_nan, watch
from mir.debug.compare.settling import settled
from mir.debug.compare.shared_inputs import pair_inputs
from mir.graph.graph import Graph

_MOST_RUNS = 6  # The last one goes on from every guess.


class Trial:
    def __init__(
        self,
        reference: Graph,
        subject: Graph,
        feeds: Mapping[str, Array],
        gauge: Gauge,
        titles: tuple[str, str],
    ) -> None:
        """`feeds` are the subject's. `titles` are of the reference and of the subject."""
        self.subject, self.feeds, self.gauge = subject, feeds, gauge
        self._reference, self._titles = reference, titles
        self._inputs = pair_inputs(reference, subject)
        self._first_nans: dict[str, str] = {}
        if source := next((value for value in gauge.recording if has_nan(gauge.recording[value])), None):
            self._first_nans[titles[0]] = _source_of(source)

    def findings(self, *, isolate: bool) -> Findings:
        judge = self.gauge.judge
        pairs, failure = self._isolate() if isolate else self._pair({}, isolate=False)
        if judge.rounds_differently and not isolate and not all(pair.agrees for pair in pairs):
            pairs = self._without_drift(pairs)
        if failure is None:
            remarks = list(self._output_check().remarks(self._inputs, pairs))
        elif all(pair.agrees or _is_random(pair.subject) for pair in pairs):
            raise failure
        else:
            remarks = [Remark(f"After that, the run failed: {failure}", counts=True)]
        pairs = [pair for pair in pairs if not _is_random(pair.subject)]
        if isolate and (misfit := next((pair.subject for pair in pairs if pair.layout is None), None)):
            remarks.append(
                Remark(f"As '{misfit.name}' has another shape, the ops after it are not isolated.")
            )
        if judge.rounds_differently:
            remarks += map(Remark, _quantization_notes(pairs))
        return Findings(
            self.subject, pairs, self._titles, self._first_nans, remarks, judge.rounds_differently
        )

    def _without_drift(self, pairs: list[Pair]) -> list[Pair]:
        """An op may magnify its operands' rounding errors. Blame the first one that is wrong without them."""
        sound = {pair.subject for pair in self._isolate()[0] if pair.agrees}

        def is_drift(pair: Pair) -> bool:
            is_bearable = not pair.subject.is_output or self.gauge.judge.is_bearable(pair.distance)
            return pair.agrees or (pair.subject in sound and is_bearable)

        excused = [replace(pair, agrees=True) for pair in itertools.takewhile(is_drift, pairs)]
        return excused + pairs[len(excused) :]

    def _output_check(self) -> OutputCheck:
        recording = self.gauge.recording
        has_other_layout = any(
            theirs in recording and recording.shape(theirs) != as_array(self.feeds[ours.name]).shape
            for ours, theirs in self._inputs.items()
        )
        return OutputCheck(self._reference, self.subject, recording, self._titles, has_other_layout)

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
        pairing = Pairing(self._reference, self.subject, self._inputs, self.gauge, faults, isolate=isolate)

        def see(value: Value, array: Array) -> Array | None:
            pair = pairing.see(value, array)
            follows = pair is not None and (pair.has_ties or _is_random(value) or (isolate and pair.is_sure))
            return self.gauge.expected(pair) if pair and follows else None

        failure = self._run(see)
        return settled(pairing.sightings, self.gauge.judge, isolate=isolate), failure

    def _run(self, see: Callable[[Value, Array], Array | None]) -> MirError | None:
        """Show `see` the subject's results. A failure is returned, as a difference may explain it."""
        data, title = data_values(self.subject), self._titles[1]

        def see_data(value: Value, content: Any) -> Array | None:
            if value not in data:
                return None
            array = as_array(content)
            if title not in self._first_nans and has_nan(array):
                self._first_nans[title] = _source_of(value)
            return None if value.producer is None else see(value, array)

        try:
            with located(title):
                watch(self.subject, self.feeds, see_data)
        except MirError as error:
            return error
        return None


def _quantization_notes(pairs: list[Pair]) -> Iterator[str]:
    yield "The sides quantize differently, so small faults pass as rounding."
    outputs = [pair for pair in pairs if pair.subject.is_output and pair.layout is not None]
    if worst := max(outputs, key=lambda pair: pair.distance.rms, default=None):
        yield f"The worst output, '{worst.subject.name}', is off by {worst.distance.rms:.1%} of its length."
    if (fault := next((pair for pair in pairs if not pair.agrees), None)) and fault.saturated:
        yield (
            f"{fault.saturated:,} elements of '{fault.subject.name}' lie outside the quantized range. "
            "If the inputs were made up, give real ones."
        )


def _is_random(value: Value) -> bool:
    """Both sides go on with the reference's draw."""
    return isinstance(value.producer, ops.Random)


def _source_of(value: Value) -> str:
    return f"the input '{value.name}'" if value.producer is None else value.producer.label
