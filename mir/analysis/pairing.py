"""Finds, for each tensor of a subject model, the tensor of the reference that it should equal."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from mir import ops
from mir.analysis.agreement import (
    FAR,
    Distance,
    Drift,
    Judge,
    distance,
    is_whole,
    layouts,
    real_numbers,
    stored_as,
)
from mir.analysis.recording import Recording
from mir.core.graph import Graph
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.value import Value

_ANCHORS_KEPT = 6
_NEIGHBOURS_VISITED = 64
_CANDIDATES_READ = 12
_LOOKALIKE_COSINE, _NEAR_MISS_COSINE, _SCALED_COSINE = 0.9, 0.99, 1 - 1e-9
_LAYERS = (ops.Spatial, ops.FullyConnected, ops.TrailingNorm, ops.Resize, ops.Recurrent)
_REARRANGEMENTS = (ops.Transpose, ops.Reshape, ops.Flatten, ops.Squeeze, ops.Unsqueeze)
_ROUNDINGS = (ops.Quantize, ops.DynamicQuantize)


@dataclass(frozen=True)
class Pair:
    subject: Value
    reference: Value
    distance: Distance
    agrees: bool
    by_name: bool
    layout: int | None
    """Which of the reference tensor's `layouts` was compared; None where the shapes cannot be matched."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    """Of the reference tensor and of the subject's."""
    has_ties: bool = False
    """Whether it agrees but for halfway cases, in which the subject then follows the reference."""


class Pairing:
    """Is shown the subject's tensors in execution order.

    A tensor is paired by name, else with a nearby reference tensor that has the same numbers, else with the
    nearest lookalike. Such a guess may only be a step inside a decomposition, which `settled` finds out.
    """

    def __init__(
        self, reference: Graph, recording: Recording, subject: Graph, judge: Judge, inputs: dict[Value, Value]
    ) -> None:
        self._reference, self._recording, self._subject, self._judge = reference, recording, subject, judge
        self._pairs: dict[Value, Pair] = {}
        self._taken: set[Value] = set()  # the reference's tensors that have a sure partner
        self._guessed: set[Value] = set()
        self._inherited: dict[Value, Drift] = {}
        self._passed_on = dict.fromkeys(inputs, Drift())
        # For each subject tensor, the latest reference tensors that are known to lead up to it.
        self._anchors: dict[Value, list[Value]] = {value: [partner] for value, partner in inputs.items()}

    def see(self, value: Value, array: Array) -> Pair | None:
        operands = [x for x in value.producer.inputs if x in self._anchors] if value.producer else []
        anchors = _interleaved(self._anchors[operand] for operand in operands)
        drift = self._inherited[value] = Drift.worst(self._passed_on[operand] for operand in operands)
        if (pair := self._best_pair(value, array, anchors)) is not None:
            self._pairs[value] = pair
            (self._taken if pair.agrees or pair.by_name else self._guessed).add(pair.reference)
            drift = drift.after(pair.distance, is_harmless=pair.agrees and not pair.has_ties)
            anchors = [pair.reference] if pair.agrees else [pair.reference, *anchors]
        self._anchors[value], self._passed_on[value] = anchors[:_ANCHORS_KEPT], drift
        return pair

    def settled(self) -> list[Pair]:
        """The pairs in execution order, without the guesses that later tensors showed to be wrong."""
        sound = self._sound_values()
        standing = [pair for pair in self._pairs.values() if pair.agrees or pair.subject not in sound]
        closest: dict[Value, Pair] = {}
        for pair in sorted(standing, key=lambda pair: (not pair.agrees, not pair.by_name, pair.distance.rms)):
            closest.setdefault(pair.reference, pair)
        return [
            p for p in standing if p.agrees or p.by_name or p.subject.is_output or closest[p.reference] is p
        ]

    def _sound_values(self) -> set[Value]:
        """The tensors that agree, and the steps that lead to nothing else."""
        matched = {pair.reference for pair in self._pairs.values() if pair.agrees}
        sound: set[Value] = set()
        echoing: set[Value] = set()  # the next tensors that agree do so only barely
        for value in reversed(self._inherited):
            pair = self._pairs.get(value)
            if pair is not None and pair.agrees:
                sound.add(value)
                if not pair.has_ties and self._judge.is_echo(pair.distance, self._inherited[value]):
                    echoing.add(value)
                continue
            readers = [result for user, _ in value.uses for result in user.outputs if result in self._anchors]
            if echoing.intersection(readers):
                echoing.add(value)
            is_wrong = pair is not None and (
                value.is_output
                or (pair.reference not in matched and self._is_certain(pair, has_echo=value in echoing))
            )
            if not is_wrong and sound.issuperset(readers):
                sound.add(value)
        return sound

    def _is_certain(self, pair: Pair, *, has_echo: bool) -> bool:
        """Whether the two tensors play the same part, so that a later Softmax or Relu cannot excuse them."""
        if pair.by_name or (has_echo and _NEAR_MISS_COSINE < pair.distance.cosine < _SCALED_COSINE):
            return True
        ours, theirs = pair.subject.producer, pair.reference.producer
        if not isinstance(ours, _LAYERS) or theirs is None or pair.reference not in self._twins(pair.subject):
            return False
        operands = [self._pairs.get(x) for x in ours.inputs if x in self._inherited]
        if len(ours.inputs) != len(theirs.inputs) or not all(each and each.agrees for each in operands):
            return False
        # Weights differ for good reason where a BatchNorm or a scale was folded into them.
        return len(ours.inputs) == 1 or (
            _readers(pair.subject) == _readers(pair.reference) and pair.distance.cosine < _SCALED_COSINE
        )

    def measure_again(self, pair: Pair, array: Array) -> Pair:
        """The same pair, for a result that was computed from the reference's operands."""
        drift = replace(self._inherited[pair.subject], relative=0.0)
        return replace(self._measure(pair.subject, array, pair.reference, drift), by_name=pair.by_name)

    def _measure(self, value: Value, array: Array, partner: Value, drift: Drift | None = None) -> Pair:
        """The two tensors in whichever layout brings them closest."""
        expected, drift = self._recording[partner], drift or self._inherited[value]
        ours, theirs = value.quantization, partner.quantization
        if array.dtype == expected.dtype:  # plain integers beside quantized ones stand for the same
            ours, theirs = ours or theirs, theirs or ours
        is_exact = ours == theirs and is_whole(array.dtype) and is_whole(expected.dtype)
        # Callers read an output in one order, and the order is all that a rearrangement decides.
        keeps_order = expected.shape == array.shape and (
            value.is_output or all(isinstance(x.producer, _REARRANGEMENTS) for x in (value, partner))
        )
        actual = real_numbers(array, ours)
        best, best_layout, agrees = FAR, None, False
        for index, seen in enumerate(layouts(real_numbers(expected, theirs), array.shape)):
            gap = distance(actual, seen)
            if best_layout is None or gap.rms < best.rms:
                best, best_layout = gap, index
                agrees = self._judge.agrees(gap, drift, is_exact=is_exact)
            if keeps_order or (agrees and not self._judge.rounds_differently):
                break
        has_ties = (
            is_exact and best.absolute > 0 and self._may_round_apart(value) and best.is_from_ties(array.size)
        )
        shapes = expected.shape, array.shape
        return Pair(value, partner, best, agrees or has_ties, False, best_layout, shapes, has_ties)

    def _may_round_apart(self, value: Value) -> bool:
        """ONNX leaves the precision before a Quantize open, and the least drift decides a halfway case."""
        is_other_engine = self._subject is self._reference
        return (
            isinstance(value.producer, _ROUNDINGS)
            and value.quantization is None
            and (is_other_engine or self._inherited[value].relative > 0)
        )

    def reference_as_subject(self, pair: Pair) -> Array | None:
        """The reference's tensor, in the layout and the number format of the subject's."""
        value, expected = pair.subject, self._recording[pair.reference]
        if pair.layout is None or value.dtype is None or value.type.containers:
            return None
        is_same_format = expected.dtype == value.dtype and (
            value.quantization in (None, pair.reference.quantization) or pair.reference.quantization is None
        )
        source = expected if is_same_format else real_numbers(expected, pair.reference.quantization)
        seen = next(itertools.islice(layouts(source, pair.shapes[1]), pair.layout, None))
        return seen if is_same_format else stored_as(seen, value.dtype, value.quantization)

    def _best_pair(self, value: Value, array: Array, anchors: list[Value]) -> Pair | None:
        named = self._namesake(value, array)
        if self._subject is self._reference or (named is not None and named.agrees):
            return named
        if value.is_output:
            return named if named and named.reference.is_output else self._best_output(value, array)
        if isinstance(value.producer, _REARRANGEMENTS) and (pair := self._rearranged(value, array, anchors)):
            return pair
        nearby = [each for each in _downstream(anchors) if each in self._recording]
        same_size = (each for each in nearby if math.prod(self._recording.shape(each)) == array.size)
        guesses = []
        for candidate in itertools.islice(same_size, _CANDIDATES_READ):
            guesses.append(self._measure(value, array, candidate))
            if guesses[-1].agrees and not self._judge.rounds_differently:
                return guesses[-1]
        if (closest := _closest(guesses)) is not None and closest.agrees:
            return closest
        # Two files can use one name, such as a number, for unrelated tensors.
        if named is not None and named.reference in nearby:
            return named
        return self._likeliest(value, array, guesses)

    def _namesake(self, value: Value, array: Array) -> Pair | None:
        if not (value.is_named and self._reference.has_name(value.name)):
            return None
        partner = self._reference.value(value.name)
        return (
            replace(self._measure(value, array, partner), by_name=True)
            if partner in self._recording
            else None
        )

    def _rearranged(self, value: Value, array: Array, anchors: list[Value]) -> Pair | None:
        """The reference's own rearrangement into this shape. Any layout would match a wrong Transpose."""
        return _closest(
            self._measure(value, array, each)
            for each in _downstream(anchors[:1], through=_REARRANGEMENTS)
            if each is not anchors[0]
            and each in self._recording
            and self._recording.shape(each) == array.shape
        )

    def _likeliest(self, value: Value, array: Array, guesses: list[Pair]) -> Pair | None:
        """The partner of a tensor that agrees with none: by its place or its looks, else by its op."""
        twins = [each for each in self._twins(value) if each in self._recording and each not in self._taken]
        alike = [self._measure(value, array, twin) for twin in twins]
        alike += [pair for pair in guesses if pair.distance.cosine > _LOOKALIKE_COSINE]
        free = [p for p in guesses if p.reference not in self._taken and p.reference not in self._guessed]
        same_op = [pair for pair in free if type(pair.reference.producer) is type(value.producer)]
        return _closest(alike or same_op[:1] or free)

    def _best_output(self, value: Value, array: Array) -> Pair | None:
        own_names = {output.name for output in self._subject.outputs}
        free = [
            each for each in self._reference.outputs if each in self._recording and each.name not in own_names
        ]
        claimed = {pair.reference for output in self._subject.outputs if (pair := self._pairs.get(output))}
        pairs = [self._measure(value, array, each) for each in free if each not in claimed]
        closest = min(pairs, key=lambda pair: (pair.layout is None, pair.distance.rms), default=None)
        same_count = len(self._reference.outputs) == len(self._subject.outputs)
        return closest if closest is not None and (closest.layout is not None or same_count) else None

    def _twins(self, value: Value) -> Iterator[Value]:
        """The same result of the reference's ops that are of the same type, and read the same tensors."""
        op = value.producer
        assert op is not None
        partners = [self._anchors[operand][0] for operand in op.inputs if self._anchors.get(operand)]
        index = op.outputs.index(value)
        for user, _ in partners[0].uses if partners else ():
            if (
                user.type_name == op.type_name
                and set(partners) <= set(user.inputs)
                and index < len(user.outputs)
            ):
                yield user.outputs[index]


def _closest(pairs: Iterable[Pair]) -> Pair | None:
    return min(pairs, key=lambda pair: pair.distance.rms, default=None)


def _downstream(anchors: list[Value], through: tuple[type[Operation], ...] = (Operation,)) -> list[Value]:
    """The tensors shortly after the anchors, nearest first, and then the anchors themselves."""
    found: dict[Value, None] = {}
    queue = deque(anchors)
    while queue and len(found) < _NEIGHBOURS_VISITED:
        for user, _ in queue.popleft().uses:
            fresh = [result for result in user.outputs if result not in found and isinstance(user, through)]
            found.update(dict.fromkeys(fresh))
            queue.extend(fresh)
    return [*found, *(anchor for anchor in anchors if anchor not in found)]


def _readers(value: Value) -> list[tuple[str, int]]:
    """The type of each op that reads the value, and how many of its operands are constants."""
    return sorted(
        (user.type_name, sum(isinstance(x.producer, ops.Constant) for x in user.inputs))
        for user, _ in value.uses
    )


def _interleaved(lists: Iterable[list[Value]]) -> list[Value]:
    merged = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return list(dict.fromkeys(value for value in merged if value is not None))
