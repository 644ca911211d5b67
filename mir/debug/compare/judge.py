"""Decides which errors are rounding, and which are faults."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from mir import ops
from mir.core.types import is_float
from mir.core.value import Value
from mir.debug.compare.agreement import Distance
from mir.graph.graph import Graph

_TOLERANCE, _NARROW_FLOAT_TOLERANCE = 1e-4, 2e-2  # of the largest magnitude in the tensor
_QUANTIZATION_STEP, _QUANTIZATION_GROWTH, _MOST_QUANTIZATION = 0.1, 2, 0.4  # errors over the tensor's length
_DRIFT_GROWTH, _MOST_DRIFT = 10, 2e-3  # how rounding errors may grow, from op to op and in all
_NOISE = 1e-6  # what engines' fast exp and sigmoid leave, however small the result
_ROUNDING = 1e-5  # what adding in another order leaves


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
        """What the readers of a tensor inherit from it."""
        noise = _NOISE * min(gap.largest or 1, 1)
        if not is_harmless:
            return Drift(self.relative, noise, self.rms)
        return Drift(gap.relative, max(noise, min(_DRIFT_GROWTH * gap.absolute, _NOISE)), gap.rms)


@dataclass(frozen=True)
class Judge:
    tolerance: float | None = None
    rounds_differently: bool = False
    """Whether one side is quantized in a way that the other is not."""
    has_narrow_floats: bool = False

    @classmethod
    def of(cls, reference: Graph, subject: Graph, engine: str | None, tolerance: float | None) -> Judge:
        theirs, ours = _arithmetic(reference), _arithmetic(subject)
        # ONNX has no integer kernels like TFLite's, so an export rounds in its own way.
        rounds_differently = theirs != ours or (engine == "onnxruntime" and ours.startswith("typed"))
        return cls(tolerance, rounds_differently, _has_narrow_floats(reference, subject))

    @property
    def is_lossy(self) -> bool:
        return self.tolerance is None and (self.rounds_differently or self.has_narrow_floats)

    def agrees(self, value: Value, gap: Distance, drift: Drift, *, is_exact: bool) -> bool:
        """`is_exact` is for integers that mean the same on both sides."""
        if is_exact and _holds_labels(value):
            return gap.absolute == 0
        if self.rounds_differently:
            grown = _QUANTIZATION_STEP + _QUANTIZATION_GROWTH * drift.rms
            return self.is_bearable(gap) and (self.tolerance is not None or gap.rms <= grown)
        if self.tolerance is not None:
            return gap.relative <= self.tolerance
        if is_exact:
            return gap.absolute == 0
        allowed = _NARROW_FLOAT_TOLERANCE if self.has_narrow_floats else _TOLERANCE
        grown = min(_DRIFT_GROWTH * drift.relative, _MOST_DRIFT)
        return gap.absolute <= drift.noise or gap.relative <= max(allowed, grown)

    def is_bearable(self, gap: Distance) -> bool:
        """Whether quantization may add up to this error, over many ops."""
        limit = _MOST_QUANTIZATION if self.tolerance is None else self.tolerance
        return math.isfinite(gap.absolute) and gap.rms <= limit

    def is_echo(self, relative: float, drift: Drift) -> bool:
        """Whether an error that passes is still more than float32 rounding, and so may be a damped fault."""
        is_strict = self == Judge()
        return is_strict and relative > max(_ROUNDING, _DRIFT_GROWTH * drift.relative)


def _holds_labels(value: Value) -> bool:
    """Class 900 is no nearer to class 901 than to any other."""
    return value.is_output and value.quantization is None and value.dtype in ("bool", "int32", "int64")


def _has_narrow_floats(a: Graph, b: Graph) -> bool:
    """Weights that both sides only store in a narrow type bring no error."""
    theirs, ours = _narrow_floats(a), _narrow_floats(b)
    is_computed = any(not isinstance(value.producer, ops.Constant) for value in theirs + ours)
    return is_computed or {value.dtype for value in theirs} != {value.dtype for value in ours}


def _narrow_floats(graph: Graph) -> list[Value]:
    results = (value for op in graph.walk() for value in op.outputs)
    return [v for v in results if v.dtype is not None and is_float(v.dtype) and v.dtype.itemsize < 4]


def _arithmetic(graph: Graph) -> str:
    quantized = [op for op in graph.walk() if any(value.quantization is not None for value in op.outputs)]
    if quantized:
        is_hybrid = all(isinstance(op, ops.Constant) for op in quantized)
        return "typed weights" if is_hybrid else "typed activations"
    quantizers = (ops.LinearQuantization, ops.DynamicQuantize)
    return "quantize ops" if any(isinstance(op, quantizers) for op in graph.walk()) else "float"
