"""Runs a subject model beside the recorded run of a reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from mir import ops
from mir.analysis.agreement import as_array
from mir.analysis.comparison import Findings
from mir.analysis.outputs import check_outputs
from mir.analysis.pairing import Pairing
from mir.analysis.pairs import Gauge, Pair
from mir.analysis.recording import data_values, has_nan, watch
from mir.analysis.settling import settled
from mir.analysis.shared_inputs import pair_inputs
from mir.core.errors import MirError, located
from mir.core.graph import Graph
from mir.core.types import Array
from mir.core.value import Value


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
        self._pairing = Pairing(reference, subject, self._inputs, gauge)
        self._first_nans: dict[str, str] = {}
        if source := next((value for value in gauge.recording if has_nan(gauge.recording[value])), None):
            self._first_nans[titles[0]] = _source_of(source)

    def findings(self, *, isolate: bool) -> Findings:
        failure = self._run(self._pair)
        pairs = settled(self._pairing.sightings, self.gauge.judge)
        if isolate:
            pairs, failure = self._isolate(pairs)
        if failure is None:
            problems, notes = check_outputs(
                self._reference, self.subject, self._inputs, pairs, self.gauge.recording, self._titles
            )
        elif all(pair.agrees or _is_random(pair.subject) for pair in pairs):
            raise failure
        else:
            problems, notes = [f"After that, the run failed: {failure}"], []
        pairs = [pair for pair in pairs if not _is_random(pair.subject)]
        if is_coarse := self.gauge.judge.rounds_differently:
            notes += self._quantization_notes(pairs)
        return Findings(self.subject, pairs, self._titles, self._first_nans, problems, notes, is_coarse)

    def _quantization_notes(self, pairs: list[Pair]) -> list[str]:
        notes = [
            f"The error of the output '{pair.subject.name}' is {pair.distance.rms:.1%} of its length."
            for pair in pairs
            if pair.subject.is_output and pair.layout is not None
        ]
        if (fault := next((pair for pair in pairs if not pair.agrees), None)) and fault.saturated:
            notes.append(
                f"{fault.saturated:,} elements of '{fault.subject.name}' lie outside the quantized range. "
                "If the inputs were made up, give real ones."
            )
        return ["The sides quantize differently, so small faults pass as rounding.", *notes]

    def _pair(self, value: Value, array: Array) -> Array | None:
        pair = self._pairing.see(value, array)
        return self.gauge.expected(pair) if pair and (pair.has_ties or _is_random(value)) else None

    def _isolate(self, pairs: list[Pair]) -> tuple[list[Pair], MirError | None]:
        """Run again, going on from each pair with the reference's tensor."""
        earlier = {pair.subject: pair for pair in pairs}
        isolated: list[Pair] = []

        def measure_and_replace(value: Value, array: Array) -> Array | None:
            if (pair := earlier.get(value)) is None:
                return None
            drift = replace(self._pairing.sightings[value].drift, rms=0.0)
            isolated.append(
                replace(self.gauge.measure(value, array, pair.reference, drift), evidence=pair.evidence)
            )
            return self.gauge.expected(isolated[-1])

        return isolated, self._run(measure_and_replace)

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


def _is_random(value: Value) -> bool:
    """Both sides go on with the reference's draw."""
    return isinstance(value.producer, ops.Random)


def _source_of(value: Value) -> str:
    return f"the input '{value.name}'" if value.producer is None else value.producer.label
