"""Which ops give the right result when they take a quantized tensor's stored integers for plain ones."""

from __future__ import annotations

import math

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.quantization import Arithmetic, Quantization
from mir.core.types import finite_range
from mir.core.value import Value
from mir.integer.fixed_point import Scaling
from mir.ops.activation import bounds_of


def works_on_stored_integers(op: Operation) -> bool:
    """Whether the op's kernel for plain integers serves. True too where no tensor is quantized."""
    if op.computes_in_floats:
        return False
    schemes = [value.quantization for value in op.inputs + op.outputs if value.quantization is not None]
    if not schemes or op.ignores_quantization or isinstance(op, ops.Custom):
        return True
    if not op.keeps_scale:
        return False
    if isinstance(op, ops.Pad) and op.fill is None and op.mode == "constant" and schemes[0].common_zero_point:
        return False  # it must fill with the zero point
    if isinstance(op, ops.Concat | ops.Binary) and not all(value.quantization for value in op.inputs):
        return False
    if not all(scheme.is_per_tensor for scheme in schemes):
        if op.only_compares:
            return False
        if not op.quantizations and op.output.quantization is not None:
            return True  # the shape rule has moved the scales along with the elements
    return all(_have_same_numbers(scheme, schemes[0]) for scheme in schemes)


def _have_same_numbers(a: Quantization, b: Quantization) -> bool:
    """An op that moves elements may give its scales another axis."""
    pairs = (a.scales, b.scales), (a.zero_points, b.zero_points)
    return a == b or all(np.array_equal(ours.reshape(-1), theirs.reshape(-1)) for ours, theirs in pairs)


def clip_bounds(
    scheme: Quantization, low: float | None, high: float | None, arithmetic: Arithmetic
) -> tuple[int, int]:
    """The stored integers between which a Relu or Clip keeps a tensor that has one scale."""
    if arithmetic in ("litert", "tflite_micro") and scheme.dtype.kind in "iu":
        return Scaling(scheme.dtype, np.float32(scheme.scale[0]), scheme.zero_point[0]).clip_bounds(low, high)
    reals = np.array([-np.inf if low is None else low, np.inf if high is None else high], scheme.real_dtype)
    first, last = scheme.quantize(reals, reciprocal=arithmetic == "pytorch").astype(np.int64).tolist()
    return first, last


def clip_is_idle(op: ops.Relu | ops.Clip, scheme: Quantization, arithmetic: Arithmetic) -> bool:
    """Whether the range of the stored integers already keeps to the op's bounds."""
    return clip_bounds(scheme, *bounds_of(op), arithmetic) == finite_range(scheme.dtype)


def shifted_operand(value: Value) -> tuple[Value, int] | None:
    """The int16 tensor that a Dequantize and a Quantize only shift to make this one, and the places.

    LiteRT's Add does that to an operand where all its scales are powers of two.
    """
    op = value.producer
    if (
        not isinstance(op, ops.Quantize)
        or not isinstance(op.x.producer, ops.Dequantize)
        or op.rounding != "half_away"
    ):
        return None
    x, exponents = op.x.producer.x, []
    for scheme in (x.quantization, value.quantization):
        if scheme is None or not scheme.is_per_tensor or scheme.dtype != np.int16 or scheme.zero_point[0]:
            return None
        exponents.append(math.log2(scheme.scale[0]))
    places = exponents[1] - exponents[0]
    return (x, int(places)) if all(each.is_integer() for each in exponents) and 0 <= places < 31 else None
