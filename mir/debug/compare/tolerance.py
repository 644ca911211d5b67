"""Which errors are rounding, and which are faults. Each tensor is judged by the ops that made it."""

from __future__ import annotations

import enum
import math
from collections.abc import Container, Iterable
from dataclasses import dataclass

import ml_dtypes

from mir import ops
from mir.analysis.distance import Distance
from mir.core.operation import Operation
from mir.core.types import DType, is_float
from mir.core.value import Value
from mir.graph.graph import Graph
from mir.integer.products import is_hybrid

# Unless said otherwise, a limit is on the largest error, over the largest magnitude in the tensor.

FLOAT32_ROUNDING = 1e-5
"""What summing in another order leaves: 6e-8 an addition, grown by the root of 25,000 terms."""
_FLOAT32_LIMIT = 10 * FLOAT32_ROUNDING
_NOISE = 1e-6
"""The absolute error of the fast exp and sigmoid in runtimes, however small the result."""
_NARROW_ULPS, _MOST_NARROW = 8, 0.25
"""A fused layer rounds once where its decomposition rounds up to eight times. float8 needs the cap."""
_DRIFT_GROWTH, _MOST_DRIFT = 10, 20
"""One op may multiply its operands' error by the first; in all, it may reach the second times an op's limit.
Both were chosen by trial: within them, the real models of the tests agree with ONNX Runtime."""

_QUANTIZED_OP, _QUANTIZED_GROWTH, _MOST_QUANTIZED = 0.1, 2, 0.4
"""Limits on the relative RMS error between a float and an int8 model: what one op adds (20 dB), how it
may multiply its operands' error, and the total. The float and int8 forms of the MLPerf Tiny models pass."""
_SATURATION = 0.05
"""Added to the operands' error where values are clipped: calibration gives up a few outliers on purpose."""
_STEPS = 1.5
"""One op in two integer arithmetics: either may round to the neighbour, onto a grid half a step away."""
_DYNAMIC_ROUNDING = 2e-2
"""An op that rounds its operand to int8 in each run: five times the 1/254 by which an element moves."""
_MOST_TIES = 0.25
"""The share of elements that may lie halfway between two integers, as averages of four do."""
_MOST_VALUES_VISITED = 256


@dataclass(frozen=True)
class Drift:
    """The harmless error that an op's operands have already."""

    relative: float = 0.0
    noise: float = _NOISE
    """The absolute error that passes. It shrinks with the operands, or tiny tensors would always agree."""
    rms: float = 0.0

    @staticmethod
    def worst(drifts: Iterable[Drift]) -> Drift:
        each = list(drifts) or [Drift()]
        return Drift(max(d.relative for d in each), max(d.noise for d in each), max(d.rms for d in each))

    def after(self, gap: Distance, *, is_harmless: bool) -> Drift:
        """The drift that the readers of a tensor inherit from it."""
        noise = _NOISE * min(gap.largest or 1, 1)
        if not is_harmless:
            return Drift(self.relative, noise, self.rms)
        return Drift(gap.relative, max(noise, min(_DRIFT_GROWTH * gap.absolute, _NOISE)), gap.rms)

    def explains(self, relative: float) -> bool:
        """Whether an error is no more than float32 rounding and this drift, and so hides no damped fault."""
        return relative <= max(FLOAT32_ROUNDING, _DRIFT_GROWTH * self.relative)


@dataclass(frozen=True)
class Tolerance:
    """The limits for one pair of tensors."""

    given: float | None = None
    """The user's limit, which replaces the others."""
    own: float = _FLOAT32_LIMIT
    """What the ops since the last matched tensors may add."""
    upstream: float = _FLOAT32_LIMIT
    """The widest such limit of any op before the tensors."""
    is_requantized: bool = False
    """Whether one tensor comes from quantized ops, and the other from float ops or another arithmetic."""
    is_conversion: bool = False

    @property
    def is_coarse(self) -> bool:
        """Whether errors as large as those of quantization pass."""
        return self.is_requantized and not self.is_conversion

    @property
    def is_lossy(self) -> bool:
        return self.given is None and (self.is_requantized or self.upstream > _FLOAT32_LIMIT)

    def accepts(
        self, gap: Distance, drift: Drift, *, is_exact: bool, step: float | None, is_saturated: bool
    ) -> bool:
        """`is_exact` is for integers that mean the same on both sides. `step` is a quantized pair's."""
        if self.is_coarse:
            grown = _QUANTIZED_OP + _QUANTIZED_GROWTH * (drift.rms + _SATURATION * is_saturated)
            return self.accepts_in_total(gap) and (self.given is not None or gap.rms <= grown)
        if self.given is not None:
            return gap.relative <= self.given
        if self.is_requantized and step is not None:
            return gap.absolute <= _STEPS * step
        if is_exact:
            return gap.absolute == 0
        grown = min(_DRIFT_GROWTH * drift.relative, self._most_drift)
        return gap.absolute <= drift.noise or gap.relative <= max(self.own, grown)

    def accepts_in_total(self, gap: Distance) -> bool:
        """Whether the rounding of many ops may add up to this error."""
        if self.is_requantized:
            return math.isfinite(gap.absolute) and gap.rms <= self.total_limit
        return gap.relative <= self.total_limit

    @property
    def total_limit(self) -> float:
        default = _MOST_QUANTIZED if self.is_requantized else self._most_drift
        return default if self.given is None else self.given

    @property
    def _most_drift(self) -> float:
        return min(_MOST_DRIFT * self.upstream, _MOST_NARROW)

    def describe(self, gap: Distance) -> str:
        """The metric that decides, and its value."""
        if self.is_coarse:
            return f"relative RMS error {gap.rms:.3g}"
        return f"relative {gap.relative:.3g}"


def differ_in_ties(gap: Distance, size: int, step: float) -> bool:
    """Whether two roundings to integers differ only as numbers that lie halfway would make them."""
    return 0 < gap.absolute < _STEPS * step and gap.unequal <= max(_MOST_TIES * size, 1)


class _Integers(enum.IntEnum):
    """How ops use quantization. Of several ops, the greatest counts."""

    NONE = 0
    WEIGHTS = 1
    HYBRID = 2
    """Float operands are rounded in each run, as in LiteRT."""
    ROUNDED_FLOATS = 3
    """Results are computed in floats and then rounded, as in ONNX."""
    FIXED_POINT = 4
    """As in LiteRT."""


@dataclass(frozen=True)
class _Arithmetic:
    """The number formats that some ops compute in."""

    narrow_results: frozenset[DType] = frozenset()
    narrow_weights: frozenset[DType] = frozenset()
    integers: _Integers = _Integers.NONE
    rounds_operands: bool = False

    def __or__(self, other: _Arithmetic) -> _Arithmetic:
        return _Arithmetic(
            self.narrow_results | other.narrow_results,
            self.narrow_weights | other.narrow_weights,
            max(self.integers, other.integers),
            self.rounds_operands or other.rounds_operands,
        )

    def float_limit(self, other: _Arithmetic) -> float:
        """Weights that both sides store in the same narrow type bring no error."""
        dtypes = self.narrow_results | other.narrow_results | (self.narrow_weights ^ other.narrow_weights)
        limits = (min(_NARROW_ULPS * float(ml_dtypes.finfo(dtype).eps), _MOST_NARROW) for dtype in dtypes)
        return max(limits, default=_FLOAT32_LIMIT)


_FLOAT32 = _Arithmetic()


class Tolerances:
    """Gives the tolerance for any tensor of the subject beside any tensor of the reference."""

    def __init__(
        self,
        reference: Graph,
        subject: Graph,
        given: float | None,
        *,
        engine: str | None,
        is_conversion: bool,
    ) -> None:
        """`is_conversion` says that both are the same model, with the same weights and ranges."""
        self._given, self._engine, self._is_conversion = given, engine, is_conversion
        self._own: dict[Value, _Arithmetic] = {}
        self._upstream: dict[Value, _Arithmetic] = {}
        for graph in dict.fromkeys((reference, subject)):
            for value in (*graph.inputs, *(result for op in graph.operations for result in op.outputs)):
                total = self._own[value] = _arithmetic_of(value)
                for operand in value.producer.inputs if value.producer else ():
                    if self._upstream[operand] != _FLOAT32:
                        total |= self._upstream[operand]
                self._upstream[value] = total

    def between(self, value: Value, partner: Value, matched: Container[Value]) -> Tolerance:
        ours, theirs = self._upstream[value], self._upstream[partner]
        if ours == theirs == _FLOAT32:
            return Tolerance(self._given, is_conversion=self._is_conversion)
        # ONNX has no integer kernels like TFLite's, so an export rounds in its own way.
        is_exported = self._engine == "onnxruntime" and ours.integers in (
            _Integers.HYBRID,
            _Integers.FIXED_POINT,
        )
        may_round_apart = self._is_conversion and (
            ours.integers == _Integers.ROUNDED_FLOATS or _integer_kernel(value) != _integer_kernel(partner)
        )
        is_requantized = ours.integers != theirs.integers or is_exported or may_round_apart
        near_ours, near_theirs = self._since(value, matched), self._since(partner, matched)
        own = near_ours.float_limit(near_theirs)
        if self._is_conversion and (near_ours.rounds_operands or near_theirs.rounds_operands):
            # A format without such ops computes them in floats, which leaves out the whole rounding error.
            both_round = near_ours.rounds_operands and near_theirs.rounds_operands
            own = max(own, _DYNAMIC_ROUNDING if both_round else _QUANTIZED_OP)
        upstream = max(ours.float_limit(theirs), own)
        return Tolerance(self._given, own, upstream, is_requantized, self._is_conversion)

    def _since(self, value: Value, matched: Container[Value]) -> _Arithmetic:
        """The arithmetic from the nearest matched tensors to `value`."""
        total, pending, seen = self._own[value], [value], {value}
        while pending and len(seen) < _MOST_VALUES_VISITED:
            producer = pending.pop().producer
            for operand in producer.inputs if producer else ():
                if operand in matched:
                    total |= _Arithmetic(_narrow(operand))
                elif operand not in seen and self._upstream[operand] != _FLOAT32:
                    seen.add(operand)
                    pending.append(operand)
                    total |= self._own[operand]
        return total


def is_full_precision(graph: Graph) -> bool:
    """Whether it has no quantized tensor, and no float narrower than float32."""
    return all(_arithmetic_of(result) == _FLOAT32 for op in graph.operations for result in op.outputs)


def _integer_kernel(value: Value) -> tuple[type[Operation], bool] | None:
    """The op that last rounded a quantized tensor: its class, and whether it did so from floats.

    Where a format lacks an op's kernel, the ops that stand in for it round in their own way.
    """
    while (op := value.producer) is not None and value.quantization is not None:
        only_picks = op.keeps_scale or isinstance(op, ops.Relu | ops.Clip)
        if not only_picks or op.data_operands[0].quantization != value.quantization:
            return type(op), op.computes_in_floats
        value = op.data_operands[0]
    return None


def _narrow(value: Value) -> frozenset[DType]:
    dtype = value.dtype
    return frozenset([dtype] if dtype is not None and is_float(dtype) and dtype.itemsize < 4 else [])


def _arithmetic_of(value: Value) -> _Arithmetic:
    """The arithmetic of the op that makes the value, its bodies included."""
    op, is_quantized = value.producer, value.quantization is not None
    if isinstance(op, ops.Constant):
        return _Arithmetic(frozenset(), _narrow(value), _Integers.WEIGHTS if is_quantized else _Integers.NONE)
    rounds = op is not None and is_hybrid(op)
    computes = op is not None and not (op.ignores_quantization or op.moves_elements)
    if rounds:
        integers = _Integers.HYBRID
    elif is_quantized and computes and op is not None and not op.computes_in_floats:
        integers = _Integers.FIXED_POINT
    elif isinstance(op, ops.Quantize | ops.DynamicQuantize) or (is_quantized and (computes or op is None)):
        integers = _Integers.ROUNDED_FLOATS
    else:
        integers = _Integers.WEIGHTS if isinstance(op, ops.Dequantize) else _Integers.NONE
    total = _Arithmetic(_narrow(value), frozenset(), integers, rounds or isinstance(op, ops.DynamicQuantize))
    for body in op.subgraphs.values() if op else ():
        for inner in body.operations:
            for result in inner.outputs:
                total |= _arithmetic_of(result)
    return total
