"""Finds, for each tensor of a subject model, the tensors of the reference that it may stand for."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from mir import ops
from mir.core.types import Array
from mir.core.value import Value
from mir.debug.compare.judge import Drift
from mir.debug.compare.neighbours import REARRANGEMENTS, before_rearranging, downstream, readers
from mir.debug.compare.pairs import Evidence, Gauge, Pair
from mir.graph.graph import Graph

_ANCHORS_KEPT = 6
_CANDIDATES_READ = 12
_RELATED_COSINE, _ALL_BUT_EQUAL = 0.5, 0.01
_BOTH = Evidence.PRODUCER | Evidence.READERS


@dataclass(frozen=True)
class Sighting:
    """What is known of one tensor of the subject, from the tensors before it."""

    candidates: list[Pair]
    """One pair that agrees, or else guesses, the likeliest first."""
    drift: Drift
    """Of its operands."""

    @property
    def best(self) -> Pair | None:
        return next(iter(self.candidates), None)


class Pairing:
    """Is shown the subject's tensors in execution order.

    A tensor is paired with its namesake, or with a nearby tensor, if that has the same numbers. Otherwise it
    is wrong, or a step that only the subject spells out. Later tensors tell which.
    """

    def __init__(
        self,
        reference: Graph,
        subject: Graph,
        inputs: Mapping[Value, Value],
        gauge: Gauge,
        faults: Mapping[Value, Pair],
        *,
        isolate: bool,
    ) -> None:
        """With `isolate`, the run goes on from each sure pair with the reference's tensor."""
        self._faults, self._isolate = faults, isolate
        self.sightings: dict[Value, Sighting] = {}
        self._reference, self._subject, self._gauge = reference, subject, gauge
        self._recording = gauge.recording
        self._draws = [value for value in self._recording if _distribution(value)]
        self._matched = set(inputs.values())
        self._drifts = dict.fromkeys(inputs, Drift())
        # For each subject tensor, the latest reference tensors that are thought to lead up to it.
        self._anchors = {value: [partner] for value, partner in inputs.items()}
        # Two files can use one name, such as a number, for unrelated tensors.
        self._trust_in_names = 0

    def see(self, value: Value, array: Array) -> Pair | None:
        operands = self._data_operands(value)
        anchors = _interleaved(self._anchors[operand] for operand in operands)
        drift = Drift.worst(self._drifts[operand] for operand in operands)
        self.sightings[value] = Sighting([], drift)
        self.sightings[value].candidates.extend(self._candidates(value, array, anchors))
        if (pair := self.sightings[value].best) is not None:
            drift = drift.after(pair.distance, is_harmless=pair.agrees and not pair.has_ties)
            is_mended = self._isolate and pair.is_sure
            drift = replace(drift, rms=0.0) if is_mended else drift
            anchors = [pair.reference] if pair.agrees or is_mended else [pair.reference, *anchors]
            if pair.agrees:
                self._matched.add(pair.reference)
        self._anchors[value], self._drifts[value] = anchors[:_ANCHORS_KEPT], drift
        return pair

    def _candidates(self, value: Value, array: Array, anchors: list[Value]) -> list[Pair]:
        if value in self._faults:
            return [self._measure(value, array, self._faults[value].reference, Evidence.NAME)]
        named = self._namesake(value, array)
        if self._subject is self._reference:
            return _listed(named)
        if _distribution(value):
            return _listed(self._same_draw(value, array))
        if value.is_output:
            return _listed(self._output_pair(value, array, anchors, named))
        if named is not None and named.agrees:
            self._trust_in_names += 1
            return [named]
        if rearranged := self._rearranged(value, array, anchors):
            return [rearranged]

        guesses = self._guesses(value, array, anchors)
        if agreeing := _closest(pair for pair in guesses if pair.agrees):
            self._trust_in_names -= named is not None
            return [agreeing]
        guesses = [replace(pair, evidence=self._evidence(pair)) for pair in guesses]
        if named is not None and self._trust_in_names >= 0 and self._is_plausible(named, guesses, anchors):
            return [named]
        plausible = [p for p in guesses if (p.evidence or p.looks_alike) and p.reference not in self._matched]
        # A tensor that is all but equal outweighs one kind of evidence.
        strong = [p for p in plausible if p.distance.rms < _ALL_BUT_EQUAL or p.evidence == _BOTH]
        return sorted(strong or plausible, key=likelihood)

    def _same_draw(self, value: Value, array: Array) -> Pair | None:
        """Random tensors depend on nothing, so they pair up in order."""
        for draw in self._draws:
            is_alike = _distribution(draw) == _distribution(value)
            if is_alike and math.prod(self._recording.shape(draw)) == array.size:
                self._draws.remove(draw)
                return self._measure(value, array, draw, Evidence.NAME)
        return None

    def _output_pair(
        self, value: Value, array: Array, anchors: list[Value], named: Pair | None
    ) -> Pair | None:
        """An output answers to an output, even if an inner tensor has its numbers."""
        output = named if named and named.reference.is_output else self._closest_output(value, array)
        if output is not None and output.agrees:
            return output
        inner = _closest(
            pair for pair in (*_listed(named), *self._guesses(value, array, anchors)) if pair.agrees
        )
        if output is None or inner is None:
            return output or inner
        return replace(output, equals=inner.reference)

    def _is_plausible(self, named: Pair, guesses: list[Pair], anchors: list[Value]) -> bool:
        """Until names have proved themselves, a namesake must be as likely as any other tensor."""
        if self._trust_in_names:
            return named.reference in downstream(anchors)
        return self._evidence(named) >= max((pair.evidence for pair in guesses), default=Evidence.PRODUCER)

    def _guesses(self, value: Value, array: Array, anchors: list[Value]) -> list[Pair]:
        """Nearby tensors, the nearest first. The search ends at one that agrees, if agreeing says much."""
        twins, ours = [each for each in self._twins(value) if each in self._recording], readers(value)
        # An op may just pass a tensor on. But where a fault has silenced a branch, so does the residual sum.
        may_pass_on = len(self._data_operands(value)) == 1 and all(readers(twin) != ours for twin in twins)
        nearby = (
            each
            for each in itertools.chain(anchors[:2], downstream(anchors))
            if each in self._recording
            and math.prod(self._recording.shape(each)) == array.size
            and (may_pass_on or each not in self._matched)
        )
        # Along a residual stream many have the size, so the farther ones must have the readers too.
        likely = (
            each for rank, each in enumerate(nearby) if rank < _CANDIDATES_READ or readers(each) == ours
        )
        guesses: dict[Value, Pair] = {}
        for partner in itertools.chain(twins, likely):
            if partner not in guesses and (partner in twins or array.any()):  # Zeros are like any others.
                guesses[partner] = self._measure(value, array, partner)
                if guesses[partner].agrees and not self._gauge.judge.rounds_differently:
                    break
        return list(guesses.values())

    def _evidence(self, pair: Pair) -> Evidence:
        if math.isinf(pair.distance.absolute) and pair.distance.rms < _ALL_BUT_EQUAL:
            return _BOTH  # They differ in their NaNs alone.
        value, partner = pair.subject, pair.reference
        has_same_readers = readers(value) == readers(partner)
        is_twin = partner in self._twins(value, of_any_type=has_same_readers)
        evidence = Evidence.READERS if has_same_readers else Evidence.NONE
        if is_twin and (pair.looks_alike or self._has_paired_operands(value)):
            evidence |= Evidence.PRODUCER
        return evidence

    def _namesake(self, value: Value, array: Array) -> Pair | None:
        has_own_name = value.is_named or self._subject is self._reference
        if not (has_own_name and self._reference.has_name(value.name)):
            return None
        partner = self._reference.value(value.name)
        return self._measure(value, array, partner, Evidence.NAME) if partner in self._recording else None

    def _rearranged(self, value: Value, array: Array, anchors: list[Value]) -> Pair | None:
        """The reference's own rearrangement into this shape. Any layout would match a wrong Transpose."""
        if not (isinstance(value.producer, REARRANGEMENTS) and self._has_paired_operands(value)):
            return None
        pair = _closest(
            self._measure(value, array, each, Evidence.PRODUCER)
            for each in downstream(anchors[:1], through=REARRANGEMENTS)
            if each in self._recording and self._recording.shape(each) == array.shape
        )
        return pair if pair and (pair.agrees or readers(value) == readers(pair.reference)) else None

    def _closest_output(self, value: Value, array: Array) -> Pair | None:
        names = {output.name for output in self._subject.outputs}
        sightings = (self.sightings.get(output) for output in self._subject.outputs)
        claimed = {each.best.reference for each in sightings if each and each.best}
        pairs = (
            self._measure(value, array, each, Evidence.NAME)
            for each in self._reference.outputs
            if each in self._recording and each.name not in names and each not in claimed
        )
        closest = min(pairs, key=lambda pair: (pair.layout is None, pair.distance.rms), default=None)
        same_count = len(self._reference.outputs) == len(self._subject.outputs)
        return closest if closest is not None and (closest.layout is not None or same_count) else None

    def _twins(self, value: Value, *, of_any_type: bool = False) -> Iterator[Value]:
        """The same result of the reference's ops that are of the same type, and read the same tensors."""
        op = value.producer
        assert op is not None
        partners = [anchor for operand in self._data_operands(value) for anchor in self._anchors[operand][:1]]
        if not partners:
            return
        # Either side may change its layout on the way.
        sees_through = not isinstance(op, REARRANGEMENTS)
        source = before_rearranging if sees_through else lambda x: x
        start, index = source(partners[0]), op.outputs.index(value)
        forms = [start, *downstream([start], through=REARRANGEMENTS)] if sees_through else [start]
        for user in dict.fromkeys(user for form in forms for user, _ in form.uses):
            is_alike = (of_any_type or user.type_name == op.type_name) and index < len(user.outputs)
            sources = {source(operand) for operand in user.inputs if operand in self._recording}
            if is_alike and sources == set(map(source, partners)):
                yield user.outputs[index]

    def _has_paired_operands(self, value: Value) -> bool:
        """After a step that only the subject has, the anchors lie further back than the operands."""
        pairs = (self.sightings[x].best for x in self._data_operands(value) if x in self.sightings)
        return all(
            p and (p.is_sure or p.evidence == _BOTH or p.distance.cosine > _RELATED_COSINE) for p in pairs
        )

    def _data_operands(self, value: Value) -> list[Value]:
        return [x for x in value.producer.inputs if x in self._anchors] if value.producer else []

    def _measure(
        self, value: Value, array: Array, partner: Value, evidence: Evidence = Evidence.NONE
    ) -> Pair:
        pair = self._gauge.measure(value, array, partner, self.sightings[value].drift)
        return replace(pair, evidence=evidence)


def likelihood(pair: Pair) -> tuple[int, float]:
    """Sorts the likeliest guess first. The distance between unrelated tensors means nothing."""
    return -pair.evidence, pair.distance.rms if pair.distance.cosine > _RELATED_COSINE else math.inf


def _distribution(value: Value) -> str | None:
    return value.producer.distribution if isinstance(value.producer, ops.Random) else None


def _listed(pair: Pair | None) -> list[Pair]:
    return [] if pair is None else [pair]


def _closest(pairs: Iterable[Pair]) -> Pair | None:
    return min(pairs, key=lambda pair: pair.distance.rms, default=None)


def _interleaved(lists: Iterable[list[Value]]) -> list[Value]:
    merged = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return list(dict.fromkeys(value for value in merged if value is not None))
