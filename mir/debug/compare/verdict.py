"""Decides, once the run is over, which mismatches are real, and checks the outputs as a caller sees them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.value import Value
from mir.debug.compare.match import Candidates, likelihood
from mir.debug.compare.measure import Evidence, Pair
from mir.debug.compare.record import Recording, has_nan
from mir.graph.graph import Graph

# A few wrong weights leave a tensor this close; two steps of a decomposition are seldom as close.
_NEAR_MISS_COSINE, _NEAR_MISS_RMS = 0.99, 0.05
_SCALED_COSINE = 1 - 1e-9  # Above this, one tensor is a multiple of the other, up to float32 rounding.


def drop_false_mismatches(found: Mapping[Value, Candidates], *, isolate: bool) -> list[Pair]:
    """The final pairs, in execution order, without the intermediates that the reference has fused away.

    A tensor that matches nothing counts as such an intermediate if all that is computed from it agrees.
    """
    pairs = _assign(found, isolate=isolate)
    sound: set[Value] = set()  # the tensors that agree, and those that lead only to such tensors
    next_errors: dict[Value, float] = {}  # the largest error among the next tensors that agree
    for value, candidates in reversed(list(found.items())):
        pair = pairs.get(value)
        if pair is not None and pair.agrees:
            sound.add(value)
            next_errors[value] = 0 if pair.has_ties else pair.distance.relative
            continue
        readers = [result for result in _results_from(value) if result in found]
        next_errors[value] = max(map(next_errors.__getitem__, readers), default=0)
        is_wrong = pair is not None and value.is_output
        # Fewer bits may ruin a tensor that hardly matters, such as a mean that is zero in theory.
        if pair is not None and not is_wrong and (isolate or not pair.tolerance.is_lossy):
            operands = [x for x in value.producer.inputs if x in found] if value.producer else []
            is_first = all(x in pairs and pairs[x].agrees for x in operands)
            is_strict = pair.tolerance.given is None and not pair.tolerance.is_lossy
            spreads = is_strict and not candidates.drift.explains(next_errors[value])
            is_wrong = _plays_same_part(pair, is_first=is_first, spreads=spreads)
        if not is_wrong and sound.issuperset(readers):
            sound.add(value)
    return [pairs[value] for value in found if value in pairs and (pairs[value].agrees or value not in sound)]


def _assign(found: Mapping[Value, Candidates], *, isolate: bool) -> dict[Value, Pair]:
    """Gives each unmatched tensor of the reference to the likeliest tensor that has it as a candidate."""
    candidates = [pair for each in found.values() for pair in each.pairs]
    pairs = {pair.subject: pair for pair in candidates if pair.agrees}
    taken = {pair.reference for pair in pairs.values()}
    # Similar numbers are no evidence: a step may look much like the end of its decomposition.
    guesses = (pair for pair in candidates if pair.evidence or pair.distance.rms < _NEAR_MISS_RMS)
    for pair in sorted(guesses, key=likelihood):
        # Once a wrong tensor was replaced, a Transpose after it agrees with the same reference.
        must_stand = pair.subject.is_output or (isolate and pair.is_sure)
        if pair.subject not in pairs and (pair.reference not in taken or must_stand):
            pairs[pair.subject] = pair
            taken.add(pair.reference)
    return {value: pair for value, pair in pairs.items() if pair.agrees or not _is_overtaken(pair, pairs)}


def _is_overtaken(guess: Pair, pairs: Mapping[Value, Pair]) -> bool:
    """Whether better evidence pairs the next tensor of the subject with the previous one of the reference."""
    previous = guess.reference.producer.inputs if guess.reference.producer else ()
    following = (pairs.get(result) for result in _results_from(guess.subject))
    return any(each and each.reference in previous and each.evidence > guess.evidence for each in following)


def _results_from(value: Value) -> list[Value]:
    return [result for user, _ in value.uses for result in user.outputs]


def _plays_same_part(pair: Pair, *, is_first: bool, spreads: bool) -> bool:
    """Whether the two tensors must be equal, even if a later Softmax or Relu hides that they are not.

    `is_first` says that the operands agree, and `spreads` that the next tensors carry a trace of the error.
    """
    if pair.evidence == Evidence.NAME:
        return True
    ours, theirs, cosine = pair.subject.producer, pair.reference.producer, pair.distance.cosine
    may_be_cropped = math.prod(pair.shapes[1]) > math.prod(pair.shapes[0])
    if pair.tolerance.is_requantized or may_be_cropped or ours is None or theirs is None:
        return False
    if spreads and Evidence.READERS in pair.evidence and _NEAR_MISS_COSINE < cosine < _SCALED_COSINE:
        return True
    if not (
        is_first and _is_layer(ours) and type(ours) is type(theirs) and Evidence.PRODUCER in pair.evidence
    ):
        return False
    # Weights differ for good reason where a BatchNorm or a scale was folded into them.
    is_unfolded = Evidence.READERS in pair.evidence and cosine < _SCALED_COSINE
    return len(ours.inputs) == len(theirs.inputs) and (len(ours.inputs) == 1 or is_unfolded)


def _is_layer(op: Operation) -> bool:
    """Unlike an Add or a Mul, such an op is never a mere step in the decomposition of one of its kind."""
    has_window = isinstance(op, ops.Spatial | ops.Resize)
    return has_window or bool(op.operands_in("weight"))


class Note(NamedTuple):
    text: str
    counts: bool = False
    """Whether it keeps the models from agreeing."""
    blames_inputs: bool = False


@dataclass(frozen=True)
class OutputCheck:
    """Finds what a caller would notice in two models' outputs, beyond their numbers."""

    reference: Graph
    subject: Graph
    recording: Recording
    titles: tuple[str, str]
    has_other_layout: bool
    """Whether the inputs are laid out differently, so that a caller expects the same of the outputs."""
    ignored: set[Value]
    """Outputs that need no counterpart."""

    def notes(self, inputs: Mapping[Value, Value], pairs: Sequence[Pair]) -> Iterator[Note]:
        a, b = self.titles
        partners = {**inputs, **{pair.subject: pair.reference for pair in pairs}}
        returned = [partners.get(value) for value in self.subject.outputs]
        for value in self.reference.outputs:
            if value in self.ignored:
                continue
            if value not in partners.values():
                yield Note(f"Nothing matches the output '{value.name}' ({value.type}) of {a}.", counts=True)
            elif value not in returned:
                yield Note(f"{b} computes '{value.name}', but does not return it.", counts=True)
        for value in self.subject.outputs:
            if value not in partners and value not in self.ignored:
                yield Note(f"Nothing matches the output '{value.name}' ({value.type}) of {b}.")
        if not pairs and (not returned or returned != list(self.reference.outputs)):
            yield Note("No tensor was compared.", counts=True)
        for pair in pairs:
            if pair.agrees and pair.subject.is_output and pair.reference.is_output:
                yield from (*self._contents(pair), *self._place(pair), *self._type(pair))

    def _contents(self, pair: Pair) -> Iterator[Note]:
        array, name = self.recording[pair.reference], pair.subject.name
        if has_nan(array) and np.isnan(array).all():
            yield Note(
                f"The output '{name}' is all NaN on both sides. Give valid inputs.",
                counts=True,
                blames_inputs=True,
            )
        elif not array.size:
            yield Note(f"The output '{name}' is empty on both sides. Real inputs would show more.")

    def _place(self, pair: Pair) -> Iterator[Note]:
        outputs, (a, b) = self.subject.outputs, self.titles
        ours, theirs = outputs.index(pair.subject), self.reference.outputs.index(pair.reference)
        if ours != theirs:
            # Names or shapes would tell a caller which is which.
            is_ambiguous = theirs < len(outputs) and outputs[theirs].type == pair.subject.type
            yield Note(
                f"Output {theirs} of {a}, '{pair.reference.name}', "
                f"is output {ours} of {b}, '{pair.subject.name}'.",
                counts=is_ambiguous and pair.subject.name != pair.reference.name,
            )

    def _type(self, pair: Pair) -> Iterator[Note]:
        if pair.shapes[0] == pair.shapes[1] and pair.reference.dtype == pair.subject.dtype:
            return
        theirs, ours = ([size for size in shape if size != 1] for shape in pair.shapes)
        is_reshaped_for_transposed = len(theirs) == len(ours) and theirs != ours
        yield Note(
            f"The output '{pair.subject.name}' is {pair.reference.dtype}{list(pair.shapes[0])} in "
            f"{self.titles[0]}, and {pair.subject.dtype}{list(pair.shapes[1])} in {self.titles[1]}.",
            counts=not self.has_other_layout if pair.layout else is_reshaped_for_transposed,
        )
