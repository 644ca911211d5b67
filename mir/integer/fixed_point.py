"""How TFLite's reference kernels turn scales into integer arithmetic.

Every back end takes its multipliers from here, so that all give the same bits. Ratios of scales are
formed in float64. `rescaling` says how each kind of layer applies its `product_scale`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mir.base.errors import MirError
from mir.core.quantization import Quantization
from mir.core.types import Array, DType
from mir.core.value import Value


class Scaling(NamedTuple):
    """The quantization of a tensor that has one scale. Arithmetic on `scale` stays in float32."""

    dtype: DType
    scale: np.float32
    zero_point: int

    @property
    def lowest(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def highest(self) -> int:
        return int(np.iinfo(self.dtype).max)

    def center(self, stored: Array) -> Array:
        """The stored integers as int64 steps from zero."""
        return stored.astype(np.int64) - self.zero_point

    def store(self, steps: Array) -> Array:
        """Steps from zero as stored integers, saturated."""
        return np.asarray(np.clip(steps + self.zero_point, self.lowest, self.highest)).astype(self.dtype)

    def clip_bounds(self, low: float | None, high: float | None) -> tuple[int, int]:
        """The stored integers between which a Relu or Clip keeps a tensor."""
        real = np.array([-np.inf if low is None else low, np.inf if high is None else high], np.float32)
        first, last = self.store(round_half_away(real / self.scale)).tolist()
        return first, last


def scaling_of(value: Value) -> Scaling:
    quantization = value.quantization
    if quantization is None or quantization.scales.size > 1 or quantization.dtype.kind not in "iu":
        raise MirError(f"'{value.name}' must be quantized, with one scale for the whole tensor.")
    return Scaling(quantization.dtype, np.float32(quantization.scale[0]), quantization.zero_point[0])


def round_half_away(real: Array) -> Array:
    """C's round: numpy's sends ties to even, and adding 0.5 can itself round."""
    whole = np.trunc(real)
    rounded: Array = whole + np.copysign(np.abs(np.modf(real)[0]) >= 0.5, real)
    return rounded


def shift_right(x: Array, places: Array | int) -> Array:
    """x / 2 ** places, with ties away from zero."""
    half = (np.int64(1) << places) >> 1
    shifted: Array = (x + half - ((x < 0) & (half > 0))) >> places
    return shifted


def high_product(a: Array | int, b: Array | int, bits: int = 32) -> Array:
    """The rounded product of two fractions of `bits` bits, ties upward."""
    product = (np.multiply(a, b, dtype=np.int64) + (1 << (bits - 2))) >> (bits - 1)
    saturated: Array = np.minimum(product, (1 << (bits - 1)) - 1)
    return saturated


class Multiplier(NamedTuple):
    """Stands for mantissa * 2 ** (shift - 31). Both are int64: scalars, or vectors over the channels."""

    mantissa: Array
    shift: Array

    @classmethod
    def of(cls, real: ArrayLike) -> Multiplier:
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = round_half_away(fraction * 2**31).astype(np.int64)
        carry = mantissa == 2**31
        shift = exponent.astype(np.int64) + carry
        vanishes = shift < -31
        return cls(np.where(vanishes, 0, mantissa >> carry), np.where(vanishes, 0, shift))

    def apply(self, x: Array) -> Array:
        """Double rounding, for 32-bit accumulators: once in the high product, once in the shift."""
        if np.any(self.shift > 0):  # Saturate where the 64-bit product would wrap.
            widened = np.clip(x, -(2**31), 2**31) << np.clip(self.shift, 0, 31)
            x = np.where(self.shift > 0, np.clip(widened, 1 - 2**32, 2**32 - 1), x)
        return shift_right(high_product(x, self.mantissa), np.maximum(-self.shift, 0))

    @property
    def short_mantissa(self) -> Array:
        """The mantissa rounded to 16 bits."""
        rounded: Array = np.minimum((self.mantissa + (1 << 15)) >> 16, 0x7FFF)
        return rounded

    def apply_wide(self, x: Array) -> Array:
        """Single rounding by the short mantissa, ties upward, for 64-bit accumulators."""
        places = 15 - self.shift
        scaled: Array = (x * self.short_mantissa + (np.int64(1) << (places - 1))) >> places
        return scaled


def product_scale(x: Scaling, weight: Quantization, result: Scaling) -> Array:
    """From sums of products to the result, in float64: one for each of the weight's scales."""
    return np.asarray(float(x.scale) * np.array(weight.scale) / float(result.scale))


def requantize_multiplier(x: Scaling, result: Scaling) -> Multiplier:
    return Multiplier.of(float(x.scale) / float(result.scale))


def mul_multiplier(a: Scaling, b: Scaling, result: Scaling) -> Multiplier:
    return Multiplier.of(float(a.scale) * float(b.scale) / float(result.scale))


def div_multiplier(a: Scaling, b: Scaling, result: Scaling) -> Multiplier:
    return Multiplier.of(float(a.scale) / (float(b.scale) * float(result.scale)))


def mean_multiplier(x: Scaling, result: Scaling, count: int) -> Multiplier:
    """From the sum of `count` centered elements to their mean."""
    mantissa, shift = requantize_multiplier(x, result)
    places = min(count.bit_length() - 1, 32, 31 + int(shift))
    return Multiplier((mantissa << places) // count, shift - places)


class CommonScale(NamedTuple):
    """Brings two operands to one fine scale: each is centered, shifted left and multiplied."""

    left_shift: int
    a: Multiplier
    b: Multiplier
    scale: float

    @classmethod
    def of(cls, a: Scaling, b: Scaling, left_shift: int | None = None) -> CommonScale:
        """The default shift is that of Add and Sub."""
        if left_shift is None:
            left_shift = 15 if np.int16 in (a.dtype, b.dtype) else 20
        coarse = 2 * float(max(a.scale, b.scale))
        first, second = (Multiplier.of(float(operand.scale) / coarse) for operand in (a, b))
        return cls(left_shift, first, second, coarse / 2**left_shift)

    def to(self, result: Scaling) -> Multiplier:
        return Multiplier.of(self.scale / float(result.scale))
