"""A tensor of the subject beside one of the reference, measured through layout and quantization."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass

import numpy as np

from mir import ops
from mir.analysis.distance import FAR, MASKED, Distance, distance
from mir.core.operation import Operation
from mir.core.quantization import Quantization
from mir.core.types import Array, DType, finite_range, is_float, is_integer
from mir.core.value import Value
from mir.debug.compare.record import Recording
from mir.debug.compare.tolerance import Drift, Tolerance, Tolerances, differ_in_ties

_WIDE_MASK = -1e8  # A mask that float16 cannot hold: -1e9, or the lowest float32. No score is as low.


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
    tolerance: Tolerance
    agrees: bool
    layout: int | None
    """Which of the reference tensor's `layouts` was compared; None where the shapes cannot be matched."""
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    """Of the reference tensor and of the subject's."""
    has_ties: bool
    """Whether it agrees but for halfway cases, in which the subject then follows the reference."""
    saturated: int
    """How many elements of a float tensor its quantized partner cannot hold."""
    overflow: str | None
    """A sentence about the elements that one side's dtype cannot hold, if there are any."""
    evidence: Evidence = Evidence.NONE
    equals: Value | None = None
    """For a wrong output, another tensor of the reference that has its numbers."""

    @property
    def is_sure(self) -> bool:
        return self.agrees or self.evidence == Evidence.NAME


@dataclass(frozen=True)
class Reference:
    """The recorded run that the subject's tensors are measured against."""

    recording: Recording
    tolerances: Tolerances

    def measure(
        self, value: Value, array: Array, partner: Value, drift: Drift, matched: Container[Value] = ()
    ) -> Pair:
        """The two tensors in whichever layout brings them closest. `matched` holds those of both sides."""
        expected, tolerance = self.recording[partner], self.tolerances.between(value, partner, matched)
        ours, theirs = value.quantization, partner.quantization
        if _differ_in_sign_only(value, partner):
            array, expected = (_other_sign(array), expected) if theirs else (array, _other_sign(expected))
        if array.dtype == expected.dtype:  # plain integers beside quantized ones stand for the same
            ours, theirs = ours or theirs, theirs or ours
        is_exact = ours == theirs and _is_whole(array.dtype) and _is_whole(expected.dtype)
        # Callers read an output in one order, and the order is all that a rearrangement decides.
        keeps_order = expected.shape == array.shape and (
            value.is_output or all(rearranges(x.producer) for x in (value, partner))
        )
        actual, ours_outside = _as_reals(value, array, ours, partner, tolerance)
        wanted, theirs_outside = _as_reals(partner, expected, theirs, value, tolerance)
        saturated, step = ours_outside + theirs_outside, _step(ours, theirs)
        best, best_layout, agrees, overflow = FAR, None, False, None
        for index, seen in enumerate(layouts(wanted, array.shape)):
            gap = distance(_with_masks_of(seen, actual) if tolerance.is_lossy else actual, seen)
            # A tensor that is plain wrong is about as far in any layout, and then the usual one counts.
            is_usual = index == 1 and array.squeeze().shape != expected.squeeze().shape
            if best_layout is None or gap.rms < best.rms * (2 if is_usual else 0.5):
                best, best_layout = gap, index
                if is_exact and _holds_labels(value):
                    agrees = gap.absolute == 0
                else:
                    agrees = tolerance.accepts(
                        gap, drift, is_exact=is_exact, step=step, is_saturated=bool(saturated)
                    )
                overflow = None if agrees else _overflow(actual, seen) or _overflow(seen, actual)
            if keeps_order or (agrees and not tolerance.is_requantized):
                break
        has_ties = (
            is_exact
            and self._may_break_ties(value, partner, drift)
            and differ_in_ties(best, array.size, 1 if ours is None else min(ours.scale))
        )
        shapes, agrees = (expected.shape, array.shape), bool(agrees or has_ties)
        return Pair(
            value, partner, best, tolerance, agrees, best_layout, shapes, has_ties, saturated, overflow
        )

    def _may_break_ties(self, value: Value, partner: Value, drift: Drift) -> bool:
        """The least drift decides a halfway case, and ONNX leaves engines the precision before a Quantize."""
        if any(_rounds_floats(x.producer) for x in (value, partner)):
            return True
        if partner is not value:
            return _quantizes(value.producer) and drift.relative > 0
        unseen = [x for x in value.producer.inputs if x not in self.recording] if value.producer else []
        return any(
            _quantizes(x.producer) and (x.quantization is None or drift.relative > 0)
            for x in (value, *unseen)
        )

    def expected(self, pair: Pair) -> Array | None:
        """The reference's tensor, in the layout and the number format of the subject's."""
        value, partner, array = pair.subject, pair.reference, self.recording[pair.reference]
        if pair.layout is None or value.dtype is None or value.type.containers:
            return None
        if _differ_in_sign_only(value, partner):
            return in_layout(_other_sign(array), pair.shapes[1], pair.layout)
        keeps_numbers = array.dtype == value.dtype and (
            value.quantization in (None, partner.quantization) or partner.quantization is None
        )
        source = array if keeps_numbers else real_numbers(array, partner.quantization)
        moved = in_layout(source, pair.shapes[1], pair.layout)
        return moved if keeps_numbers else stored_as(moved, value.dtype, value.quantization)


def real_numbers(array: Array, quantization: Quantization | None) -> Array:
    return array if quantization is None else np.asarray(quantization.dequantize(array, np.float32))


def stored_as(reals: Array, dtype: DType, quantization: Quantization | None) -> Array:
    """The inverse of `real_numbers`. A finite mask stays finite in a narrower float."""
    if quantization is not None:
        return quantization.quantize(np.asarray(reals))
    if is_float(dtype) and is_float(reals.dtype) and dtype.itemsize < reals.dtype.itemsize:
        is_mask = np.isfinite(reals) & (reals <= _WIDE_MASK)
        reals = np.where(is_mask, np.maximum(reals, finite_range(dtype)[0]), reals)
    with np.errstate(over="ignore"):
        return np.asarray(reals).astype(dtype)


def rearranges(op: Operation | None) -> bool:
    """Whether its result has each element of its operand once, in another shape or order."""
    return isinstance(op, ops.View | ops.Transpose)


def _differ_in_sign_only(a: Value, b: Value) -> bool:
    """Whether one is a quantized int8 or uint8 tensor, and the other its QDQ form in the other dtype."""
    typed, plain = (a, b) if a.quantization else (b, a)
    is_qdq = typed.quantization is not None and plain.quantization is None and _quantizes(plain.producer)
    return is_qdq and {str(a.dtype), str(b.dtype)} == {"int8", "uint8"}


def _other_sign(stored: Array) -> Array:
    """int8 as uint8, 128 higher, or the reverse."""
    return np.asarray(stored.view(np.uint8) ^ 128).view(np.uint8 if stored.dtype == np.int8 else np.int8)


def _rounds_floats(op: Operation | None) -> bool:
    """Whether it computes in floats and rounds the result, as a Dequantize, an op and a Quantize do."""
    if isinstance(op, ops.Resize) and op.mode != "nearest" and op.x.quantization is None:
        return op.x.dtype is not None and is_integer(op.x.dtype)
    return op is not None and op.computes_in_floats and op.output.quantization is not None


def _quantizes(op: Operation | None) -> bool:
    return isinstance(op, ops.Quantize | ops.DynamicQuantize)


def _is_whole(dtype: DType) -> bool:
    return not is_float(dtype) and dtype.kind != "c"


def _holds_labels(value: Value) -> bool:
    """Class 900 is no nearer to class 901 than to any other."""
    return value.is_output and value.quantization is None and value.dtype in ("bool", "int32", "int64")


def _step(*quantizations: Quantization | None) -> float | None:
    """The larger step. 16-bit ops interpolate in tables of 512 entries, so theirs counts as a 9-bit one."""
    steps = (
        float(abs(q.scales).max()) * (2**7 if q.dtype.itemsize == 2 else 1)
        for q in quantizations
        if q is not None
    )
    return max(steps, default=None)


def layouts(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The ways to see an array in another shape: a plain reshape, then moving one axis, as to NHWC."""
    if array.size != math.prod(shape):
        return
    yield array.reshape(shape)
    source, target = array.squeeze(), tuple(size for size in shape if size != 1)
    for old, new in itertools.permutations(range(source.ndim), 2):
        if new != old - 1 and (moved := np.moveaxis(source, old, new)).shape == target:
            yield moved.reshape(shape)


def in_layout(array: Array, shape: tuple[int, ...], index: int) -> Array:
    return next(itertools.islice(layouts(array, shape), index, None))


def _as_reals(
    value: Value, array: Array, own: Quantization | None, other: Value, tolerance: Tolerance
) -> tuple[Array, int]:
    """The real numbers, and how many of them lie outside the range of a quantized partner."""
    limits = other.quantization
    if own is not None or limits is None or limits.axis is not None:
        return real_numbers(array, own), 0
    clipped = np.clip(array, *real_numbers(np.array(finite_range(other.known_dtype)), limits))
    # Such a range often does the work of the activation that follows.
    is_clipped_next = value.uses and all(isinstance(user, ops.Relu | ops.Clip) for user, _ in value.uses)
    if is_clipped_next or tolerance.is_conversion:
        return clipped, 0
    return array, int(np.count_nonzero(clipped != array))


def _with_masks_of(expected: Array, actual: Array) -> Array:
    """`actual`, with the expected value wherever both are masked: each float type has its own lowest."""
    if not (is_float(actual.dtype) and is_float(expected.dtype)):
        return actual
    a, b = (each.astype(np.promote_types(each.dtype, np.float32), copy=False) for each in (actual, expected))
    low, high = np.minimum(a, b), np.maximum(a, b)
    # A number that overflows to -inf beside an ordinary one is no mask.
    is_mask = (high < MASKED) & ((high <= _WIDE_MASK) | ((low <= _WIDE_MASK) & np.isfinite(low)))
    return np.where(is_mask, b, a) if is_mask.any() else actual


def _overflow(narrow: Array, wide: Array) -> str | None:
    """Says which elements of `wide` lie outside the range of the other's dtype."""
    kinds = (narrow.dtype, wide.dtype)
    if narrow.dtype == wide.dtype or not (all(map(is_float, kinds)) or all(map(is_integer, kinds))):
        return None
    least, greatest = finite_range(narrow.dtype)
    numbers = wide.astype(np.float64)
    outside = numbers[np.isfinite(numbers) & ((numbers > greatest) | (numbers < least))]
    outside = outside[outside > _WIDE_MASK] if is_float(wide.dtype) else outside
    if not outside.size:
        return None
    extreme = outside[np.abs(outside).argmax()]
    return (
        f"{narrow.dtype.name} overflows: {outside.size:,} of {wide.size:,} elements lie outside its range, "
        f"which ends at {greatest if extreme > 0 else least:.6g}, and reach {extreme:.3g}. "
        f"Compute this op in {wide.dtype.name}."
    )
