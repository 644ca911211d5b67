"""Transcendental functions in the fixed-point arithmetic of TFLite's kernels, rounding for rounding.

Numbers are int64 arrays that hold `bits`-wide values. Qn has n integer bits, so in Q0 the largest
value stands for 1. The product of a Qn and a Qm is a Q(n + m).
"""

from __future__ import annotations

import math

import numpy as np

from mir.core.types import Array
from mir.integer.fixed_point import Multiplier, high_product, shift_right


def saturate(x: Array, bits: int) -> Array:
    clipped: Array = np.clip(x, -(1 << (bits - 1)), (1 << (bits - 1)) - 1)
    return clipped


def bit_length(x: Array) -> Array:
    lengths: Array = np.frexp(x)[1].astype(np.int64)
    return lengths


def exp_of_negative(x: Array, integer_bits: int, bits: int = 32) -> Array:
    """exp(x) in Q0 for x <= 0: a series over the last quarter, times exp(-2 ** k) for each higher bit."""
    fraction_bits = bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    last_quarter = (x & (quarter - 1)) - quarter
    result = _exp_near_zero(last_quarter << integer_bits, bits)
    for power in range(-2, min(integer_bits, 5)):
        has_bit = (last_quarter - x) & (1 << (fraction_bits + power))
        factor = _constant(math.exp(-(2.0**power)), 0, bits)
        result = np.where(has_bit, high_product(result, factor, bits), result)
    result = np.where(x < -32 << fraction_bits, 0, result)
    return np.where(x == 0, _one(bits), result)


def logistic(x: Array, integer_bits: int, bits: int) -> Array:
    """1 / (1 + exp(-x)) in Q0."""
    of_positive = _one_over_one_plus(exp_of_negative(-np.abs(x), integer_bits, bits), bits)
    return np.select([x > 0, x < 0], [of_positive, _one(bits) - of_positive], 1 << (bits - 2))


def tanh(x: Array, integer_bits: int, bits: int) -> Array:
    """In Q0, as 2 / (1 + exp(-2x)) - 1."""
    quotient = _two_over_one_plus(exp_of_negative(-np.abs(x), integer_bits + 1, bits), bits)
    signed: Array = np.sign(x) * saturate((quotient - (1 << (bits - 3))) << 2, bits)
    return signed


def reciprocal(x: Array, integer_bits: int) -> tuple[Array, Array]:
    """1 / x for x > 0, as a Q0 and the places that it is yet to be shifted right."""
    headroom = 32 - bit_length(x)
    return _one_over_one_plus((x << headroom) - (1 << 31), 32), integer_bits - headroom


def inverse_sqrt(x: Array) -> Multiplier:
    """1 / sqrt(x) for whole numbers, by five Newton steps in Q3. Zero counts as 1."""
    pairs = (29 - bit_length(np.maximum(x, 1))) >> 1
    normal = np.where(pairs < 0, x >> np.abs(2 * pairs), x << np.abs(2 * pairs))
    half_input = shift_right(normal >> 1, 1)
    root = np.full_like(half_input, _constant(1, 3))
    for _ in range(5):
        cube = saturate(high_product(high_product(root, root), root) << 6, 32)
        root = saturate((high_product(_constant(1.5, 3), root) - high_product(half_input, cube)) << 3, 32)
    mantissa = high_product(root, _constant(math.sqrt(0.5))) << np.maximum(pairs - 11, 0)
    return Multiplier(np.where(x > 1, mantissa, _one(32)), np.where(x > 1, np.minimum(pairs - 11, 0), 0))


def log_of_sum(x: Array) -> Array:
    """log(x) in Q5 for x >= 1 in Q12: the exponent in half steps, and a rational function of the rest."""
    root_half, fourth_root_half, fourth_root_two = _constant(0.5**0.5), _constant(0.5**0.25), 2**0.25
    headroom, other_headroom = 31 - bit_length(x), 31 - bit_length(high_product(x, root_half))
    rest = np.minimum(
        saturate(high_product(x << headroom, root_half) << 1, 32), saturate(x << other_headroom, 32)
    )
    quarter = _constant(0.25, 6)
    exponent = np.maximum(((11 - headroom) << 25) + quarter, ((12 - other_headroom) << 25) - quarter)

    mean, offset = (rest + fourth_root_half + 1) >> 1, 2 * (rest - fourth_root_half)
    square = high_product(offset, offset)
    cubic = high_product(high_product(offset, square), _constant(11 / 240 * fourth_root_two))
    numerator = high_product(offset, rest) + cubic
    inner = _constant(2 / fourth_root_two - fourth_root_two) + offset
    inner += high_product(_constant(fourth_root_two / 20), square)
    denominator = high_product(mean, inner) + high_product(_constant(fourth_root_two / 4), offset)
    log_of_rest = high_product(shift_right(numerator, 6), _one_over_one_plus(denominator, 32))
    return saturate((high_product(exponent, _constant(math.log(2))) + log_of_rest) << 1, 32)


def _one(bits: int) -> int:
    return (1 << (bits - 1)) - 1


def _constant(real: float, integer_bits: int = 0, bits: int = 32) -> int:
    return round(math.ldexp(real, bits - 1 - integer_bits))


def _exp_near_zero(x: Array, bits: int) -> Array:
    """Taylor's series to the fourth power about -1 / 8, for Q0 in [-1 / 4, 0)."""
    x = x + _constant(1 / 8, 0, bits)
    square = high_product(x, x, bits)
    higher = shift_right(high_product(square, square, bits), 2) + high_product(square, x, bits)
    series = x + shift_right(high_product(higher, _constant(1 / 3, 0, bits), bits) + square, 1)
    at_center = _constant(math.exp(-1 / 8), 0, bits)
    return saturate(at_center + high_product(at_center, series, bits), bits)


def _two_over_one_plus(x: Array, bits: int) -> Array:
    """In Q2 for a Q0 in [0, 1], by three Newton steps."""
    half_denominator = (x + _one(bits) + 1) >> 1
    estimate = _constant(48 / 17, 2, bits) + high_product(
        half_denominator, _constant(-32 / 17, 2, bits), bits
    )
    for _ in range(3):
        error = _constant(1, 2, bits) - high_product(half_denominator, estimate, bits)
        estimate = estimate + saturate(high_product(estimate, error, bits) << 2, bits)
    return estimate


def _one_over_one_plus(x: Array, bits: int) -> Array:
    return saturate(_two_over_one_plus(x, bits) << 1, bits)
