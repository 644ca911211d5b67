"""A tensor of the subject beside one of the reference, measured through layout and quantization."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

import numpy as np

from mir import ops
from mir.core.quantization import Quantization
from mir.core.types import Array
from mir.core.value import Value
from mir.debug.compare.agreement import (
    FAR,
    Distance,
    distance,
    in_layout,
    is_whole,
    layouts,
    real_numbers,
    stored_as,
)
from mir.debug.compare.judge import Drift, Judge
from mir.debug.compare.neighbours import REARRANGEMENTS
from mir.debug.compare.recording import Recording

_ROUNDINGS = (ops.Quantize, ops.DynamicQuantize)
_LOOKALIKE_COSINE = 0.9
_SATURATION = 0.05  # Calibration gives up a few outliers on purpose.


class Evidence(enum.IntFlag):
    """Why two tensors should be equal, apart from their numbers. The greater is the better."""

    NONE = 0
    PRODUCER = 1
    """They are made from tensors that are paired, by ops of one type unless their readers are alike too."""
    READERS = 2
    """Ops of the same types read them."""
    NAME = 4
    """They have one name, or are the closest outputs, or an earlier run showed the fault."""


@dataclass(frozen=True)
class Pair:
    subject: Value
    reference: Value
    distance: Distance
    agrees: bool
    layout: int | None
    """Which of the reference tensor's `layouts` was compared; None where the shapes cannot be matched."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    """Of the reference tensor and of the subject's."""
    has_ties: bool
    """Whether it agrees but for halfway cases, in which the subject then follows the reference."""
    saturated: int
    """How many elements of a float tensor its quantized partner cannot hold."""
    evidence: Evidence = Evidence.NONE
    equals: Value | None = None
    """For a wrong output, another tensor of the reference that has its numbers."""

    @property
    def is_sure(self) -> bool:
        return self.agrees or self.evidence == Evidence.NAME

    @property
    def looks_alike(self) -> bool:
        return self.distance.cosine > _LOOKALIKE_COSINE


@dataclass(frozen=True)
class Gauge:
    recording: Recording
    """Of the reference."""
    judge: Judge

    def measure(self, value: Value, array: Array, partner: Value, drift: Drift) -> Pair:
        """The two tensors in whichever layout brings them closest."""
        expected = self.recording[partner]
        ours, theirs = value.quantization, partner.quantization
        if array.dtype == expected.dtype:  # plain integers beside quantized ones stand for the same
            ours, theirs = ours or theirs, theirs or ours
        is_exact = ours == theirs and is_whole(array.dtype) and is_whole(expected.dtype)
        # Callers read an output in one order, and the order is all that a rearrangement decides.
        keeps_order = expected.shape == array.shape and (
            value.is_output or all(isinstance(x.producer, REARRANGEMENTS) for x in (value, partner))
        )
        actual, ours_outside = _as_reals(value, array, ours, partner)
        wanted, theirs_outside = _as_reals(partner, expected, theirs, value)
        if saturated := ours_outside + theirs_outside:
            drift = replace(drift, rms=drift.rms + _SATURATION)
        best, best_layout, agrees = FAR, None, False
        for index, seen in enumerate(layouts(wanted, array.shape)):
            gap = distance(actual, seen)
            # A tensor that is plain wrong is about as far in any layout, and then the usual one counts.
            is_usual = index == 1 and array.squeeze().shape != expected.squeeze().shape
            if best_layout is None or gap.rms < best.rms * (2 if is_usual else 0.5):
                best, best_layout = gap, index
                agrees = self.judge.agrees(value, gap, drift, is_exact=is_exact)
            if keeps_order or (agrees and not self.judge.rounds_differently):
                break
        step = 1 if ours is None else min(ours.scale)
        has_ties = (
            is_exact and self._may_round_apart(value, partner, drift) and best.is_from_ties(array.size, step)
        )
        shapes = expected.shape, array.shape
        return Pair(value, partner, best, bool(agrees or has_ties), best_layout, shapes, has_ties, saturated)

    def _may_round_apart(self, value: Value, partner: Value, drift: Drift) -> bool:
        """The least drift decides a halfway case, and ONNX leaves engines the precision before a Quantize."""
        if partner is not value:
            return isinstance(value.producer, _ROUNDINGS) and drift.relative > 0
        unseen = [x for x in value.producer.inputs if x not in self.recording] if value.producer else []
        return any(
            isinstance(x.producer, _ROUNDINGS) and (x.quantization is None or drift.relative > 0)
            for x in (value, *unseen)
        )

    def expected(self, pair: Pair) -> Array | None:
        """The reference's tensor, in the layout and the number format of the subject's."""
        value, partner, array = pair.subject, pair.reference, self.recording[pair.reference]
        if pair.layout is None or value.dtype is None or value.type.containers:
            return None
        if array.dtype == value.dtype and (
            value.quantization in (None, partner.quantization) or partner.quantization is None
        ):
            return in_layout(array, pair.shapes[1], pair.layout)
        reals = in_layout(real_numbers(array, partner.quantization), pair.shapes[1], pair.layout)
        return stored_as(reals, value.dtype, value.quantization)


def _as_reals(value: Value, array: Array, own: Quantization | None, other: Value) -> tuple[Array, int]:
    """The real numbers, and how many of them lie outside the range of a quantized partner."""
    limits = other.quantization
    if own is not None or limits is None or limits.axis is not None:
        return real_numbers(array, own), 0
    codes = np.iinfo(other.known_dtype)
    clipped = np.clip(array, *real_numbers(np.array([codes.min, codes.max]), limits))
    # Such a range often does the work of the activation that follows.
    is_clipped_next = value.uses and all(isinstance(user, ops.Relu | ops.Clip) for user, _ in value.uses)
    return (clipped, 0) if is_clipped_next else (array, int(np.count_nonzero(clipped != array)))
