"""Tells, after the run, the subject's wrong tensors from steps that the reference does not spell out."""

from __future__ import annotations

from collections.abc import Mapping

from mir import ops
from mir.core.value import Value
from mir.debug.compare.judge import Judge
from mir.debug.compare.pairing import Sighting, likelihood
from mir.debug.compare.pairs import Evidence, Pair

_NEAR_MISS_COSINE, _SCALED_COSINE = 0.99, 1 - 1e-9
_NEAR_MISS_RMS = 0.05
_LAYERS = (ops.Spatial, ops.FullyConnected, ops.TrailingNorm, ops.Resize, ops.Recurrent, ops.PRelu)


def settled(sightings: Mapping[Value, Sighting], judge: Judge, *, isolate: bool) -> list[Pair]:
    """The pairs that stand, in execution order."""
    pairs = _assigned(sightings)
    # Fewer bits may ruin a tensor that hardly matters, such as a mask or a mean that is zero in theory.
    forgives = judge.is_lossy and not isolate
    sound: set[Value] = set()  # the tensors that agree, and the steps that lead to nothing else
    echoes: dict[Value, float] = {}  # the largest error among the next tensors that agree
    for value, sighting in reversed(list(sightings.items())):
        pair = pairs.get(value)
        if pair is not None and pair.agrees:
            sound.add(value)
            echoes[value] = 0 if pair.has_ties else pair.distance.relative
            continue
        readers = [result for result in _results_from(value) if result in sightings]
        echoes[value] = max(map(echoes.__getitem__, readers), default=0)
        is_wrong = pair is not None and value.is_output
        if pair is not None and not (is_wrong or forgives):
            operands = [x for x in value.producer.inputs if x in sightings] if value.producer else []
            is_first = all(x in pairs and pairs[x].agrees for x in operands)
            has_echo = judge.is_echo(echoes[value], sighting.drift)
            is_wrong = _is_certain(pair, judge, is_first=is_first, has_echo=has_echo)
        if not is_wrong and sound.issuperset(readers):
            sound.add(value)
    return [
        pairs[value] for value in sightings if value in pairs and (pairs[value].agrees or value not in sound)
    ]


def _assigned(sightings: Mapping[Value, Sighting]) -> dict[Value, Pair]:
    """Each tensor of the reference that agrees with none goes to its likeliest claimant."""
    candidates = [pair for sighting in sightings.values() for pair in sighting.candidates]
    pairs = {pair.subject: pair for pair in candidates if pair.agrees}
    taken = {pair.reference for pair in pairs.values()}
    # Looks alone keep the search on track, but a step may look much like the end of its decomposition.
    guesses = (pair for pair in candidates if pair.evidence or pair.distance.rms < _NEAR_MISS_RMS)
    for pair in sorted(guesses, key=likelihood):
        if pair.subject not in pairs and (pair.reference not in taken or pair.subject.is_output):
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


def _is_certain(pair: Pair, judge: Judge, *, is_first: bool, has_echo: bool) -> bool:
    """Whether the two tensors play the same part, so that a later Softmax or Relu cannot excuse them."""
    if pair.evidence == Evidence.NAME:
        return True
    ours, theirs, cosine = pair.subject.producer, pair.reference.producer, pair.distance.cosine
    if judge.rounds_differently or theirs is None:
        return False
    if has_echo and Evidence.READERS in pair.evidence and _NEAR_MISS_COSINE < cosine < _SCALED_COSINE:
        return True
    if not (
        is_first
        and isinstance(ours, _LAYERS)
        and type(ours) is type(theirs)
        and Evidence.PRODUCER in pair.evidence
    ):
        return False
    # Weights differ for good reason where a BatchNorm or a scale was folded into them.
    is_unfolded = Evidence.READERS in pair.evidence and cosine < _SCALED_COSINE
    return len(ours.inputs) == len(theirs.inputs) and (len(ours.inputs) == 1 or is_unfolded)
