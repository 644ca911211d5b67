"""Finds, for each tensor of the subject, the tensors of the reference that it may stand for."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value
from mir.debug.compare.measure import Evidence, Pair, Reference, rearranges
from mir.debug.compare.tolerance import Drift
from mir.graph.graph import Graph

# These keep the search linear in time. They were chosen by trial, on the faults that the tests plant.
_ANCHORS_KEPT, _CANDIDATES_READ, _NEIGHBOURS_VISITED = 6, 12, 64
# Unrelated tensors after a Relu have a cosine of about 0.3; a layer with a wrong border has over 0.9.
_RELATED_COSINE, _SIMILAR_COSINE = 0.5, 0.9
_NEARLY_EQUAL_RMS = 0.01
_BOTH = Evidence.PRODUCER | Evidence.READERS


@dataclass(frozen=True)
class Candidates:
    """The tensors of the reference that one tensor of the subject may stand for."""

    pairs: list[Pair]
    """One pair that agrees, or else guesses, the likeliest first."""
    drift: Drift
    """Of the tensor's operands."""

    @property
    def best(self) -> Pair | None:
        return next(iter(self.pairs), None)


class Matcher:
    """Is given the subject's tensors in execution order.

    A tensor is paired with the one of the same name, or with a nearby one, if that has the same numbers.
    Otherwise it is wrong, or an intermediate that the reference has fused away. `verdict` tells which.
    """

    def __init__(
        self,
        graphs: tuple[Graph, Graph],
        inputs: Mapping[Value, Value],
        recorded: Reference,
        faults: Mapping[Value, Pair],
        drifts: Mapping[Value, Drift],
        *,
        isolate: bool,
    ) -> None:
        """`graphs` are the reference and the subject. `faults` are the pairs that earlier runs found wrong.
        `drifts` are those of the subject's states. With `isolate`, the run goes on from each sure pair with
        the reference's tensor."""
        self._faults, self._isolate = faults, isolate
        self.candidates: dict[Value, Candidates] = {}
        (self._reference, self._subject), self._recorded = graphs, recorded
        self._recording = recorded.recording
        self._draws = [value for value in self._recording if _distribution(value)]
        self._matched = {*inputs, *inputs.values()}
        self._drifts = {value: drifts.get(value, Drift()) for value in inputs}
        # For each subject tensor, the latest reference tensors that are thought to lead up to it.
        self._anchors = {value: [partner] for value, partner in inputs.items()}
        # Two files can use one name, such as a number, for unrelated tensors.
        self._trust_in_names = 0

    def match(self, value: Value, array: Array) -> Pair | None:
        operands = self._data_operands(value)
        anchors = _interleaved(self._anchors[operand] for operand in operands)
        drift = Drift.worst(self._drifts[operand] for operand in operands)
        self.candidates[value] = Candidates([], drift)
        self.candidates[value].pairs.extend(self._search(value, array, anchors))
        if (pair := self.candidates[value].best) is not None:
            drift = drift.after(pair.distance, is_harmless=pair.agrees and not pair.has_ties)
            is_replaced = self._isolate and pair.is_sure
            drift = replace(drift, rms=0.0) if is_replaced else drift
            anchors = [pair.reference] if pair.agrees or is_replaced else [pair.reference, *anchors]
            if pair.agrees:
                self._matched |= {value, pair.reference}
        self._anchors[value], self._drifts[value] = anchors[:_ANCHORS_KEPT], drift
        return pair

    def _search(self, value: Value, array: Array, anchors: list[Value]) -> list[Pair]:
        if value in self._faults:
            return [self._measure(value, array, self._faults[value].reference, Evidence.NAME)]
        named = self._by_name(value, array)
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
        guesses = [pair for pair in guesses if not self._is_step_toward(pair)]
        if agreeing := _closest(pair for pair in guesses if pair.agrees):
            self._trust_in_names -= named is not None
            return [agreeing]
        guesses = [replace(pair, evidence=self._evidence(pair)) for pair in guesses]
        if named is not None and self._trust_in_names >= 0 and self._is_plausible(named, guesses, anchors):
            return [named]
        plausible = [
            p for p in guesses if (p.evidence or _looks_alike(p)) and p.reference not in self._matched
        ]
        # A tensor that is nearly equal outweighs one kind of evidence.
        strong = [p for p in plausible if p.distance.rms < _NEARLY_EQUAL_RMS or p.evidence == _BOTH]
        return sorted(strong or plausible, key=likelihood)

    def _is_step_toward(self, pair: Pair) -> bool:
        """Whether a tensor only resembles the reference's, whose namesake in the subject is still to come.

        Beside an outlier, a norm before its bias is within a quantized model's tolerance of the norm itself.
        """
        name = pair.reference.name
        if not (pair.agrees and pair.tolerance.is_lossy and self._trust_in_names > 0):
            return False
        has_namesake = pair.reference.is_named and self._subject.has_name(name)
        return has_namesake and self._subject.value(name) not in self.candidates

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
        """An output is paired with an output, even if an inner tensor has its numbers."""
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
        """Until names have proved reliable, a tensor of the same name must be as likely as any other."""
        if self._trust_in_names:
            return named.reference in _downstream(anchors)
        return self._evidence(named) >= max((pair.evidence for pair in guesses), default=Evidence.PRODUCER)

    def _guesses(self, value: Value, array: Array, anchors: list[Value]) -> list[Pair]:
        """Nearby tensors, the nearest first, up to one that agrees within float rounding."""
        results, ours = (
            [each for each in self._same_op_results(value) if each in self._recording],
            _readers(value),
        )
        # An op may just pass a tensor on. But where a fault has silenced a branch, so does the residual sum.
        may_pass_on = len(self._data_operands(value)) == 1 and all(_readers(each) != ours for each in results)
        nearby = (
            each
            for each in itertools.chain(anchors[:2], _downstream(anchors))
            if each in self._recording
            and math.prod(self._recording.shape(each)) == array.size
            and (may_pass_on or each not in self._matched)
        )
        # Along a residual stream many have the size, so the farther ones must have the readers too.
        likely = (
            each for rank, each in enumerate(nearby) if rank < _CANDIDATES_READ or _readers(each) == ours
        )
        guesses: dict[Value, Pair] = {}
        for partner in itertools.chain(results, likely):
            if partner not in guesses and (partner in results or array.any()):  # Zeros are like any others.
                guesses[partner] = self._measure(value, array, partner)
                if guesses[partner].agrees and not guesses[partner].tolerance.is_requantized:
                    break
        return list(guesses.values())

    def _evidence(self, pair: Pair) -> Evidence:
        if math.isinf(pair.distance.absolute) and pair.distance.rms < _NEARLY_EQUAL_RMS:
            return _BOTH  # They differ in their NaNs alone.
        value, partner = pair.subject, pair.reference
        has_same_readers = _readers(value) == _readers(partner)
        has_same_producer = partner in self._same_op_results(value, of_any_type=has_same_readers)
        evidence = Evidence.READERS if has_same_readers else Evidence.NONE
        if has_same_producer and (_looks_alike(pair) or self._has_paired_operands(value)):
            evidence |= Evidence.PRODUCER
        return evidence

    def _by_name(self, value: Value, array: Array) -> Pair | None:
        has_own_name = value.is_named or self._subject is self._reference
        if not (has_own_name and self._reference.has_name(value.name)):
            return None
        partner = self._reference.value(value.name)
        return self._measure(value, array, partner, Evidence.NAME) if partner in self._recording else None

    def _rearranged(self, value: Value, array: Array, anchors: list[Value]) -> Pair | None:
        """The reference's own rearrangement into this shape. Any layout would match a wrong Transpose."""
        if not (rearranges(value.producer) and self._has_paired_operands(value)):
            return None
        pair = _closest(
            self._measure(value, array, each, Evidence.PRODUCER)
            for each in _downstream(anchors[:1], through=rearranges)
            if each in self._recording and self._recording.shape(each) == array.shape
        )
        return pair if pair and (pair.agrees or _readers(value) == _readers(pair.reference)) else None

    def _closest_output(self, value: Value, array: Array) -> Pair | None:
        names = {output.name for output in self._subject.outputs}
        found = (self.candidates.get(output) for output in self._subject.outputs)
        taken = {each.best.reference for each in found if each and each.best}
        pairs = (
            self._measure(value, array, each, Evidence.NAME)
            for each in self._reference.outputs
            if each in self._recording and each.name not in names and each not in taken
        )
        closest = min(pairs, key=lambda pair: (pair.layout is None, pair.distance.rms), default=None)
        same_count = len(self._reference.outputs) == len(self._subject.outputs)
        return closest if closest is not None and (closest.layout is not None or same_count) else None

    def _same_op_results(self, value: Value, *, of_any_type: bool = False) -> Iterator[Value]:
        """The same result of the reference's ops that are of the same type, and read the same tensors."""
        op = value.producer
        assert op is not None
        partners = [anchor for operand in self._data_operands(value) for anchor in self._anchors[operand][:1]]
        if not partners:
            return
        # Either side may change its layout on the way.
        sees_through = not rearranges(op)
        source = _before_rearranging if sees_through else lambda x: x
        start, index = source(partners[0]), op.outputs.index(value)
        forms = [start, *_downstream([start], through=rearranges)] if sees_through else [start]
        for user in dict.fromkeys(user for form in forms for user, _ in form.uses):
            is_alike = (of_any_type or user.type_name == op.type_name) and index < len(user.outputs)
            sources = {source(operand) for operand in user.inputs if operand in self._recording}
            if is_alike and sources == set(map(source, partners)):
                yield user.outputs[index]

    def _has_paired_operands(self, value: Value) -> bool:
        """After a step that only the subject has, the anchors lie further back than the operands."""
        pairs = (self.candidates[x].best for x in self._data_operands(value) if x in self.candidates)
        return all(
            p and (p.is_sure or p.evidence == _BOTH or p.distance.cosine > _RELATED_COSINE) for p in pairs
        )

    def _data_operands(self, value: Value) -> list[Value]:
        return [x for x in value.producer.inputs if x in self._anchors] if value.producer else []

    def _measure(
        self, value: Value, array: Array, partner: Value, evidence: Evidence = Evidence.NONE
    ) -> Pair:
        pair = self._recorded.measure(value, array, partner, self.candidates[value].drift, self._matched)
        return replace(pair, evidence=evidence)


def likelihood(pair: Pair) -> tuple[int, float]:
    """Sorts the likeliest guess first. The distance between unrelated tensors means nothing."""
    return -pair.evidence, pair.distance.rms if pair.distance.cosine > _RELATED_COSINE else math.inf


def _looks_alike(pair: Pair) -> bool:
    return pair.distance.cosine > _SIMILAR_COSINE


def _distribution(value: Value) -> str | None:
    return value.producer.distribution if isinstance(value.producer, ops.Random) else None


def _listed(pair: Pair | None) -> list[Pair]:
    return [] if pair is None else [pair]


def _closest(pairs: Iterable[Pair]) -> Pair | None:
    return min(pairs, key=lambda pair: pair.distance.rms, default=None)


def _interleaved(lists: Iterable[list[Value]]) -> list[Value]:
    merged = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return list(dict.fromkeys(value for value in merged if value is not None))


def _downstream(
    anchors: list[Value], through: Callable[[Operation], bool] = lambda op: True
) -> Iterator[Value]:
    """The tensors shortly after the anchors, nearest first."""
    found: set[Value] = set()
    queue = deque(anchors)
    while queue and len(found) < _NEIGHBOURS_VISITED:
        for user, _ in queue.popleft().uses:
            if through(user) and not isinstance(user, ops.Shape):
                fresh = [result for result in user.outputs if result not in found]
                found.update(fresh)
                queue.extend(fresh)
                yield from fresh


def _before_rearranging(value: Value) -> Value:
    while value.producer is not None and rearranges(value.producer):
        value = value.producer.inputs[0]
    return value


def _readers(value: Value) -> set[Hashable]:
    """The kinds of op that read the elements, in whatever layout."""
    users = (user for form in (value, *_downstream([value], rearranges)) for user, _ in form.uses)
    return {_kind(op) for op in users if not (isinstance(op, ops.Shape) or rearranges(op))}


def _kind(op: Operation) -> Hashable:
    """A layer goes by the size of its weight, however it is spelled. A bias is told from a residual."""
    shapes = [x.producer.data.shape for x in op.inputs if isinstance(x.producer, ops.Constant)]
    weights = [math.prod(shape) for shape in shapes if sum(size > 1 for size in shape) > 1]
    return max(weights) if weights else (op.type_name, isinstance(op, ops.Binary) and bool(shapes))
