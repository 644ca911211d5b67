/* Scalar functions that C lacks, or leaves undefined for some operands. They follow the interpreter. */
#ifndef MIR_SCALAR_H
#define MIR_SCALAR_H

#include "base.h"

KERNEL float roundedf(float x) { RETURN_ROUNDED(float, x); }
KERNEL double rounded(double x) { RETURN_ROUNDED(double, x); }

/* The remainder with the divisor's sign. */
KERNEL double floor_mod(double a, double b) {
    const double rest = fmod(a, b);
    return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

/* A zero divisor is caught by an earlier step. The lowest integer over -1 wraps. */
KERNEL int64_t integer_div(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

KERNEL int64_t integer_rest(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

KERNEL int64_t integer_floor_div(int64_t a, int64_t b) {
    return integer_div(a, b) - (integer_rest(a, b) != 0 && (a < 0) != (b < 0));
}

KERNEL int64_t integer_floor_mod(int64_t a, int64_t b) {
    const int64_t rest = integer_rest(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

KERNEL int32_t wrapping_add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }
KERNEL int32_t clamp_int(int32_t x, int32_t low, int32_t high) { return x < low ? low : x > high ? high : x; }

/* The two roundings of TFLite's fixed-point multiplication: a * b / 2^31 with ties upward, where
 * b is not negative, and x / 2^places with ties away from zero. */
KERNEL int32_t high_product(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + ((int64_t)1 << 30)) >> 31); }

KERNEL int32_t shift_right(int32_t x, int32_t places) {
    const int64_t half = ((int64_t)1 << places) >> 1;
    return (int32_t)((x + half - (x < 0 && half > 0)) >> places);
}

/* Both roundings in 64 bits, for operands that could overflow 32. The result is held within 2^30. */
KERNEL int32_t wide_rescale(int32_t x, int32_t mantissa, int32_t shift) {
    const int64_t widened = x * ((int64_t)1 << smaller(larger(shift, 0), 31)), most = UINT32_MAX;
    const int64_t product = (widened < -most ? -most : widened > most ? most : widened) * mantissa; /* cannot wrap */
    const int64_t high = (product + ((int64_t)1 << 30)) >> 31, limit = (int64_t)1 << 30;
    if (shift < 0) return shift_right((int32_t)high, -shift);
    return (int32_t)(high < -limit ? -limit : high > limit ? limit : high);
}

KERNEL int32_t within_30_bits(int64_t x) { return (int32_t)(x < -(1 << 30) ? -(1 << 30) : x > 1 << 30 ? 1 << 30 : x); }

/* The two ways to rescale sums of int16: with one rounding, by a mantissa of 16 bits, or as wide_rescale does. */
KERNEL int32_t rescale_int64_once(int64_t x, int32_t mantissa, int32_t shift) {
    return within_30_bits((int64_t)((uint64_t)x * (uint64_t)mantissa + ((uint64_t)1 << (14 - shift))) >> (15 - shift));
}

KERNEL int32_t rescale_int64_twice(int64_t x, int32_t mantissa, int32_t shift) {
    const int64_t product = (int64_t)(((uint64_t)x << larger(shift, 0)) * (uint64_t)mantissa + (1u << 30)) >> 31;
    const int32_t high = (int32_t)(product > INT32_MAX ? INT32_MAX : product < INT32_MIN ? INT32_MIN : product);
    return within_30_bits(shift < 0 ? shift_right(high, -shift) : high);
}

#endif
