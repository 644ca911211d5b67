"""Finds, for each tensor of a subject model, the tensor of the reference that it should equal."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from mir import ops
from mir.analysis.agreement import FAR, Distance, Judge, distance, is_whole, layouts, real_numbers, stored_as
from mir.analysis.recording import Recording
from mir.core.graph import Graph
from mir.core.types import Array
from mir.core.value import Value

_ANCHORS_KEPT = 6
_NEIGHBOURS_VISITED = 64
_CANDIDATES_READ = 12
_LOOKALIKE_COSINE = 0.9
_LAYERS = (ops.Spatial, ops.FullyConnected, ops.TrailingNorm, ops.Resize, ops.Recurrent)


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
        self._taken: set[Value] = set()
        self._drift: dict[Value, float] = {}
        # For each subject tensor, the latest reference tensors that are known to lead up to it.
        self._anchors: dict[Value, list[Value]] = {value: [partner] for value, partner in inputs.items()}

    def see(self, value: Value, array: Array) -> Pair | None:
        operands = () if value.producer is None else value.producer.inputs
        anchors = _interleaved(self._anchors.get(operand, []) for operand in operands)
        self._drift[value] = max((self._drift.get(operand, 0.0) for operand in operands), default=0.0)
        pair = self._best_pair(value, array, anchors)
        if pair is not None and pair.agrees:
            self._drift[value] = pair.distance.relative
        if pair is not None:
            self._pairs[value] = pair
            if pair.agrees or pair.by_name:
                self._taken.add(pair.reference)
            anchors = [pair.reference] if pair.agrees else [pair.reference, *anchors]
        self._anchors[value] = anchors[:_ANCHORS_KEPT]
        return pair

    def settled(self) -> list[Pair]:
        """The pairs in execution order, without the guesses that later tensors showed to be wrong."""
        sound: set[Value] = set()
        for value in reversed(self._anchors):
            pair = self._pairs.get(value)
            readers = [result for user, _ in value.uses for result in user.outputs if result in self._anchors]
            is_certain = pair is not None and (value.is_output or pair.by_name or self._is_same_op(pair))
            if (pair is not None and pair.agrees) or (not is_certain and all(r in sound for r in readers)):
                sound.add(value)
        standing = [pair for pair in self._pairs.values() if pair.agrees or pair.subject not in sound]
        closest: dict[Value, Pair] = {}
        for pair in sorted(standing, key=lambda pair: (not pair.agrees, not pair.by_name, pair.distance.rms)):
            closest.setdefault(pair.reference, pair)
        return [
            p for p in standing if p.agrees or p.by_name or p.subject.is_output or closest[p.reference] is p
        ]

    def _is_same_op(self, pair: Pair) -> bool:
        """Whether the two ops play the same part, so that a later Softmax or Relu cannot excuse them."""
        ours, theirs = pair.subject.producer, pair.reference.producer
        if not isinstance(ours, _LAYERS) or theirs is None or pair.reference not in self._twins(pair.subject):
            return False
        operands = [self._pairs.get(x) for x in ours.inputs if x in self._anchors and x.producer is not None]
        if len(ours.inputs) != len(theirs.inputs) or not all(each and each.agrees for each in operands):
            return False
        # Weights differ for good reason where a BatchNorm or a scale was folded into them.
        is_only_scaled = pair.distance.cosine > 1 - 1e-9
        return len(ours.inputs) == 1 or (
            _readers(pair.subject) == _readers(pair.reference) and not is_only_scaled
        )

    def measure(
        self, value: Value, array: Array, partner: Value, *, by_name: bool = False, is_isolated: bool = False
    ) -> Pair:
        """The two tensors in whichever layout brings them closest."""
        expected = self._recording[partner]
        ours, theirs = value.quantization, partner.quantization
        if array.dtype == expected.dtype:  # plain integers beside quantized ones stand for the same
            ours, theirs = ours or theirs, theirs or ours
        is_exact = ours == theirs and is_whole(array.dtype) and is_whole(expected.dtype)
        drift = 0.0 if is_isolated else self._drift[value]
        actual = real_numbers(array, ours)
        best, best_layout = FAR, None
        for index, (seen, is_reordered) in enumerate(layouts(real_numbers(expected, theirs), array.shape)):
            if is_reordered and value.is_output and expected.shape == array.shape:
                break  # callers would read this output in the other order
            gap = distance(actual, seen)
            if best_layout is None or gap.rms < best.rms:
                best, best_layout = gap, index
            if self._judge.agrees(gap, is_exact=is_exact, drift=drift) and not self._judge.rounds_differently:
                break
        agrees = self._judge.agrees(best, is_exact=is_exact, drift=drift)
        return Pair(value, partner, best, agrees, by_name, best_layout, (expected.shape, array.shape))

    def reference_as_subject(self, pair: Pair) -> Array | None:
        """The reference's tensor, in the layout and the number format of the subject's."""
        value, expected = pair.subject, self._recording[pair.reference]
        if pair.layout is None or value.dtype is None or value.type.containers:
            return None
        is_same_format = expected.dtype == value.dtype and (
            value.quantization in (None, pair.reference.quantization) or pair.reference.quantization is None
        )
        source = expected if is_same_format else real_numbers(expected, pair.reference.quantization)
        seen, _ = next(itertools.islice(layouts(source, pair.shapes[1]), pair.layout, None))
        return seen if is_same_format else stored_as(seen, value.dtype, value.quantization)

    def _best_pair(self, value: Value, array: Array, anchors: list[Value]) -> Pair | None:
        named = None
        if value.is_named and self._reference.has_name(value.name):
            partner = self._reference.value(value.name)
            if partner in self._recording:
                named = self.measure(value, array, partner, by_name=True)
                if named.agrees or (value.is_output and partner.is_output):
                    return named
        if self._subject is self._reference:
            return named
        if value.is_output:
            return self._best_output(value, array)
        nearby = [each for each in self._downstream(anchors) if each in self._recording]
        same_size = (each for each in nearby if self._recording.size(each) == array.size)
        guesses = []
        for candidate in itertools.islice(same_size, _CANDIDATES_READ):
            guesses.append(self.measure(value, array, candidate))
            if guesses[-1].agrees and not self._judge.rounds_differently:
                return guesses[-1]
        closest = min(guesses, key=lambda pair: pair.distance.rms, default=None)
        if closest is not None and closest.agrees:
            return closest
        twins = [each for each in self._twins(value) if each in self._recording and each not in self._taken]
        # Two files can use one name, such as a number, for unrelated tensors.
        if named is not None and named.reference in nearby:
            return named
        alike = [self.measure(value, array, twin) for twin in twins]
        if closest is not None and (closest.distance.cosine > _LOOKALIKE_COSINE or not alike):
            alike.append(closest)
        return min(alike, key=lambda pair: pair.distance.rms, default=None)

    def _best_output(self, value: Value, array: Array) -> Pair | None:
        own_names = {output.name for output in self._subject.outputs}
        free = [
            each for each in self._reference.outputs if each in self._recording and each.name not in own_names
        ]
        claimed = {pair.reference for output in self._subject.outputs if (pair := self._pairs.get(output))}
        pairs = [self.measure(value, array, each) for each in free if each not in claimed]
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

    def _downstream(self, anchors: list[Value]) -> list[Value]:
        """The tensors shortly after the anchors, nearest first, and then the anchors themselves."""
        found: dict[Value, None] = {}
        queue = deque(anchors)
        while queue and len(found) < _NEIGHBOURS_VISITED:
            for user, _ in queue.popleft().uses:
                fresh = [result for result in user.outputs if result not in found]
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
