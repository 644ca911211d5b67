"""Lookup tables: a quantized function of one operand has few enough inputs to compute them all."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mir import ops
from mir.core.operation import Operation
from mir.core.types import Array
from mir.core.visitor import Visitor
from mir.integer.fixed_point import (
    Multiplier,
    Scaling,
    high_product,
    round_half_away,
    scaling_of,
    shift_right,
)
from mir.integer.functions import exp_of_negative, inverse_sqrt, logistic, saturate, tanh
from mir.integer.sigmoid import TablePosition, table_sigmoid, table_tanh

Function = Callable[[Array], Array]
_SEGMENTS = 512
_HUGE = 1e30  # in place of infinity, from which a line's error could not be taken


def unary_table(op: Operation) -> Array:
    """The result for each stored input, from the dtype's lowest up.

    Sqrt and Rsqrt of a negative number are errors in TFLite; here they count it as zero.
    """
    x, result = scaling_of(op.inputs[0]), scaling_of(op.output)
    if x.dtype.itemsize > 2:
        op.reject(f"has no kernel for quantized {x.dtype} tensors.")
    with np.errstate(all="ignore"):
        return result.store((_MicroSteps if op.arithmetic == "tflite_micro" else _Steps)(x, result).visit(op))


class SoftmaxTable(NamedTuple):
    """For 8-bit inputs. Each is indexed by how far an input lies below its row's maximum."""

    differences: Array
    """The real difference, in Q5."""
    exponentials: Array
    """Its exponential in Q0, which is 0 past `radius`."""
    radius: int
    multiplier: Multiplier

    @classmethod
    def of(cls, scale: float) -> SoftmaxTable:
        multiplier = Multiplier.of(min(scale * 2**26, 2**31 - 1))
        radius = math.floor(31 * 2.0 ** (26 - int(multiplier.shift)))
        distances = np.arange(256)
        differences = multiplier.apply(-np.minimum(distances, radius))
        return cls(
            differences, np.where(distances > radius, 0, exp_of_negative(differences, 5)), radius, multiplier
        )


def interpolated(function: Function, first: np.floating, last: np.floating, gain: np.floating) -> Array:
    """`function * gain` for each int16 input, by lines through 513 knots from `first` to `last`.

    The arguments' precision is that of the computation. Each knot takes half its line's error.
    """

    def scaled(x: Array) -> Array:
        return np.asarray(np.clip(function(x) * gain, -_HUGE, _HUGE))

    step = (last - first) / _SEGMENTS
    places = first + np.arange(_SEGMENTS + 1, dtype=first.dtype) * step
    exact = scaled(places)
    samples = round_half_away(exact[:-1])
    midpoints = round_half_away(scaled(places[:-1] + step / 2))
    errors = round_half_away((exact[1:] + samples) / 2) - midpoints
    knots = np.append(samples - round_half_away(errors / 2), round_half_away(scaled(np.array(last))))
    knots = saturate(np.nan_to_num(knots, nan=np.inf), 16).astype(np.int64)
    slopes = np.diff(knots).astype(np.int16).astype(np.int64)
    lines = knots[:-1, None] + ((slopes[:, None] * np.arange(128) + 64) >> 7)
    table: Array = lines.reshape(-1).astype(np.int16).astype(np.int64)
    return table


def _in_float32(function: Function) -> Function:
    """Correctly rounded, as the C library's nearly are and numpy's float32 loops are not."""
    return lambda x: np.asarray(function(x.astype(np.float64))).astype(np.float32)


_exp, _expm1, _log, _tanh = map(_in_float32, (np.exp, np.expm1, np.log, np.tanh))
_erfc = _in_float32(np.vectorize(math.erfc))


class _Steps(Visitor[Array]):
    """Gives each input's result in steps from the result's zero point, not yet saturated."""

    def __init__(self, x: Scaling, result: Scaling) -> None:
        self.x = x
        self.result = result
        self.steps = x.center(np.arange(x.lowest, x.highest + 1))
        self.reals = self.steps.astype(np.float32) * x.scale
        self.is_wide = x.dtype == np.int16

    def visit_Operation(self, op: Operation, *arguments: object) -> Array:
        op.reject("has no kernel for quantized tensors. Run the `dequantize` pass to compute it in floats.")

    def visit_Relu(self, op: ops.Relu) -> Array:
        return self._clipped(op, 0, None)

    def visit_Clip(self, op: ops.Clip) -> Array:
        return self._clipped(op, op.min, op.max)

    def visit_Abs(self, op: ops.Abs) -> Array:
        return slope_multiplier(op).apply(np.abs(self.steps))

    def visit_LeakyRelu(self, op: ops.LeakyRelu) -> Array:
        below = slope_multiplier(op, abs(op.alpha)).apply(self.steps) * (-1 if op.alpha < 0 else 1)
        return np.where(self.steps < 0, below, slope_multiplier(op).apply(self.steps))

    def visit_HardSwish(self, op: ops.HardSwish) -> Array:
        if self.is_wide:
            return self.visit_Operation(op)
        fine, fine_scale = self.steps << 7, self.x.scale / 128
        to_result = Multiplier.of(fine_scale / self.result.scale)
        to_gate = Multiplier.of(fine_scale / np.float32(3 / 32768))
        shift = int(to_gate.shift)
        gate = high_product(saturate(fine << max(shift - 1, 0), 16), to_gate.short_mantissa, 16)
        gate = saturate(gate << 1, 16) if shift > 0 else shift_right(gate, -shift)
        product = ((gate + (1 << 15)) >> 1) * high_product(fine, to_result.short_mantissa, 16)
        truncated = np.sign(product) * (np.abs(product) >> 15)
        return shift_right(truncated << max(int(to_result.shift), 0), max(-int(to_result.shift), 0))

    def visit_Sigmoid(self, op: ops.Sigmoid) -> Array:
        if not self.is_wide:
            return self._sampled(lambda x: 1 / (1 + _exp(-x)))
        return table_sigmoid(TablePosition.of(op).apply(self.steps))

    def visit_Tanh(self, op: ops.Tanh) -> Array:
        return table_tanh(TablePosition.of(op).apply(self.steps)) if self.is_wide else self._sampled(_tanh)

    def visit_Elu(self, op: ops.Elu) -> Array:
        return self._sampled(lambda x: np.where(x < 0, op.alpha * _expm1(x), x))

    def visit_Gelu(self, op: ops.Gelu) -> Array:
        if op.approximate:
            slope = math.sqrt(2 / math.pi)
            return self._sampled(lambda x: 0.5 * x * (1 + _tanh(slope * (x + 0.044715 * x * x * x))))
        return self._sampled(lambda x: 0.5 * x * _erfc(x * -math.sqrt(0.5)))

    def visit_Exp(self, op: ops.Exp) -> Array:
        return self._sampled(_exp)

    def visit_Log(self, op: ops.Log) -> Array:
        lowest = (self.result.lowest - self.result.zero_point) * self.result.scale
        return self._sampled(lambda x: np.where(x > 0, _log(x), lowest))

    def visit_Sqrt(self, op: ops.Sqrt) -> Array:
        return np.asarray(np.trunc(np.sqrt(np.maximum(self.reals, 0)) / self.result.scale))

    def visit_Rsqrt(self, op: ops.Rsqrt) -> Array:
        if self.is_wide:
            return self._sampled(lambda x: np.where(x > 0, 1 / np.sqrt(x), 32767 * self.result.scale))
        root = inverse_sqrt(self.steps)
        fine = Multiplier(root.mantissa, root.shift + 20).apply(np.ones_like(self.steps))
        to_result = Multiplier.of(1 / float(np.sqrt(self.x.scale) * self.result.scale))
        return np.where(self.steps > 0, Multiplier(to_result.mantissa, to_result.shift - 20).apply(fine), 255)

    def _clipped(self, op: Operation, low: float | None, high: float | None) -> Array:
        first, last = self.result.center(np.array(self.result.clip_bounds(low, high)))
        return np.asarray(np.clip(slope_multiplier(op).apply(self.steps), first, last))

    def _sampled(self, function: Function) -> Array:
        if not self.is_wide:
            return round_half_away(function(self.reals) * (1 / self.result.scale))
        span = 32767 * self.result.scale - -32768 * self.result.scale
        return interpolated(function, self.reals[0], self.reals[-1], 65536 / span)


class _MicroSteps(_Steps):
    """Where TFLite Micro's kernels differ."""

    def visit_Clip(self, op: ops.Clip) -> Array:
        if (op.min, op.max) != (0, 6):
            return super().visit_Clip(op)
        # Its Relu6 takes no notice of the result's quantization.
        return self.result.center(np.clip(self.steps + self.x.zero_point, *self.x.clip_bounds(0, 6)))

    def visit_Sigmoid(self, op: ops.Sigmoid) -> Array:
        if self.x.dtype != np.int8 or (float(self.result.scale), self.result.zero_point) != (2**-8, -128):
            return super().visit_Sigmoid(op)
        return self._in_fixed_point(logistic, 23)

    def visit_Tanh(self, op: ops.Tanh) -> Array:
        if self.x.dtype != np.int8 or (float(self.result.scale), self.result.zero_point) != (2**-7, 0):
            return super().visit_Tanh(op)
        return self._in_fixed_point(tanh, 24)

    def visit_Rsqrt(self, op: ops.Rsqrt) -> Array:
        if self.is_wide:
            op.reject("has no int16 kernel in TFLite Micro's rounding. Use LiteRT's.")
        return super().visit_Rsqrt(op)

    def _in_fixed_point(self, function: Callable[[Array, int, int], Array], places: int) -> Array:
        to_q4 = Multiplier.of(float(self.x.scale) * 2**27)
        radius = math.floor(15 * 2.0 ** (27 - int(to_q4.shift)))
        steps = shift_right(function(to_q4.apply(self.steps.clip(-radius, radius)), 4, 32), places)
        return np.select([self.steps <= -radius, self.steps >= radius], [-256, 256], steps)


def slope_multiplier(op: Operation, slope: float = 1) -> Multiplier:
    """From steps of the operand, times a slope, to steps of the result, for a Relu, a LeakyRelu or an Abs."""
    x, result = scaling_of(op.inputs[0]), scaling_of(op.output)
    return Multiplier.of(float(x.scale) * slope / float(result.scale))


@functools.cache
def wide_softmax_tables(is_micro: bool) -> tuple[Array, Array]:
    """exp over [-10, 0] and 1 / (1 + x) over [0, 1], both in Q0. TFLite Micro makes them in float32."""
    real = np.float32 if is_micro else np.float64
    return (
        interpolated(_exp if is_micro else np.exp, real(-10), real(0), real(32768)),
        interpolated(lambda x: 1 / (1 + x), real(0), real(1), real(32768)),
    )


def knots_of(table: Array) -> Array | None:
    """The 513 knots whose lines give a table for int16 inputs, if there are such."""
    fractions, knots = np.arange(128), table[::128].astype(np.int64)
    guess = int(table[-1] - knots[-1]) * 128 // 127
    for slope in range(guess - 2, guess + 3):
        all_knots = np.append(knots, knots[-1] + slope).astype(np.int16)
        lines = knots[:, None] + ((np.diff(all_knots)[:, None] * fractions + 64) >> 7)
        if np.array_equal(lines.reshape(-1).astype(np.int16), table):
            return all_knots
    return None
