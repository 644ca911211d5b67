/* exp, log, sin, erf and tanh on vectors, to a few units in the last place, and what is built on them.
 * The coefficients are minimax fits. NaN and the infinities give what libm gives. */
#ifndef MIR_FUNCTIONS_H
#define MIR_FUNCTIONS_H

#include "vector.h"

/* Adding this rounds a small float to an integer, which then sits in the low bits. */
#define ROUNDER 12582912.0f

/* 2 to the power of an integer in [-126, 127], given as that integer plus ROUNDER. */
KERNEL vf v_power_of_two(vf rounded) {
    return v_from_bits(((v_bits(rounded) + 127) & 255) << 23);
}

/* exp(x - n ln 2), where n is the integer nearest to x / ln 2. */
KERNEL vf v_exp_remainder(vf x, vf n) {
    vf r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts; the first is exact */
    vf series = r * 1.39466301e-3f + 8.36915337e-3f;
    series = series * r + 4.16662619e-2f;
    series = series * r + 1.66665167e-1f;
    series = series * r + 0.5f;
    series = series * r + 1.0f;
    return series * r + 1.0f;
}

KERNEL vf v_exp(vf x) {
    x = v_clamp(x, -104.0f, 89.0f);
    vf n = (x * 1.44269504f + ROUNDER) - ROUNDER;
#if LANES == 16
    return _mm512_scalef_ps(v_exp_remainder(x, n), n);
#else
    vf half = n * 0.5f + ROUNDER; /* two factors, as 2^n alone may be out of range */
    vf rest = n - (half - ROUNDER) + ROUNDER;
    return v_exp_remainder(x, n) * v_power_of_two(half) * v_power_of_two(rest);
#endif
}

/* As v_exp, but a masked score does not pay for an underflow, which is slow on some CPUs. */
KERNEL vf v_exp_or_zero(vf x) {
    return v_select(x < -104.0f, v_zero(), v_exp(v_select(x < -104.0f, v_zero(), x)));
}

/* exp(x) for x <= 0. Results under 1e-35 become zero: subnormals are slow to multiply. */
KERNEL vf v_exp_negative(vf x) {
    vf bounded = v_at_least(x, v_splat(-80.0f));
    vf rounded = bounded * 1.44269504f + ROUNDER;
    vf result = v_exp_remainder(bounded, rounded - ROUNDER) * v_power_of_two(rounded);
    return v_select(x < -80.0f, v_zero(), result);
}

/* log(1 + e) = 2 atanh(e / (2 + e)), for e in [-0.5, 1]. */
KERNEL vf v_log_near_one(vf e) {
    vf z = e / (2.0f + e), s = z * z;
    vf series = v_splat(1.0f / 13);
    UNROLL for (int odd = 11; odd > 0; odd -= 2) series = series * s + 1.0f / (float)odd;
    return 2.0f * z * series;
}

/* x is a power of two times a number in [0.75, 1.5). Subnormals are first made normal. */
KERNEL vf v_log(vf x) {
    const vi is_tiny = x < 1e-30f;
    const vi bits = v_bits(v_abs(v_select(is_tiny, x * 0x1p32f, x)));
    const vi exponent = (bits - 0x3f400000) >> 23;
    const vf power = v_from_bits(exponent + v_bits(v_splat(ROUNDER))) - ROUNDER - v_select(is_tiny, v_splat(32.0f), v_zero());
    const vf rest = v_log_near_one(v_from_bits(bits - exponent * (1 << 23)) - 1.0f) - power * 2.12194440e-4f;
    const vf result = power * 0.693359375f + rest; /* ln 2 in two parts, so a power of two rounds correctly */
    return v_select(x > 0.0f, v_select(x < INFINITY, result, x), v_select(x == 0.0f, v_splat(-INFINITY), v_splat(NAN)));
}

/* sin(x + turn * pi), as +-sin of what is left after a multiple of pi. The multiple of each part of pi
 * is exact only while it is small, so large arguments go to `libm`. */
KERNEL vf v_wave(vf x, float turn, float (*libm)(float)) {
    if (v_sum_lanes(v_select(v_abs(x) < 8192.0f, v_zero(), v_splat(1.0f))) != 0.0f) return v_each(libm, x);
    const vf rounded = x * 0.318309886f + turn + ROUNDER, n = rounded - ROUNDER - turn;
    const vf r = x - n * 3.140625f - n * 9.67502594e-4f - n * 1.50995799e-7f, s = r * r;
    vf series = v_splat(1.0f);
    UNROLL for (int odd = 13; odd > 1; odd -= 2) series = 1.0f - series * (s * (1.0f / (float)(odd * (odd - 1))));
    return v_select((v_bits(rounded) & 1) != 0, -r * series, r * series);
}

KERNEL vf v_sin(vf x) { return v_wave(x, 0.0f, sinf); }
KERNEL vf v_cos(vf x) { return v_wave(x, 0.5f, cosf); }

KERNEL vf v_floor(vf x) {
    const vf nearest = v_round(x);
    return v_select(nearest > x, nearest - 1.0f, nearest);
}

KERNEL vf v_ceil(vf x) { return -v_floor(-x); }

/* To the nearest integer, ties away from zero. */
KERNEL vf v_round_away(vf x) {
    const vf nearest = v_round(x);
    return v_select(v_abs(x - nearest) == 0.5f, x + v_select(x < 0.0f, v_splat(-0.5f), v_splat(0.5f)), nearest);
}

/* Exactly -1 or 1 once |x| reaches `limit`, and `near_zero` before. */
KERNEL vf v_saturate(vf x, float limit, vf near_zero) {
    return v_clamp(v_select(v_abs(x) >= limit, x, near_zero), -1.0f, 1.0f);
}

KERNEL vf v_erf(vf x) {
    vf s = x * x;
    vf above = s * 2.05008746e-6f + 2.84883194e-4f;
    above = above * s + 3.76562984e-3f;
    above = above * s + 5.27487621e-2f;
    above = above * s + 1.90406740e-1f;
    above = above * s + 1.12837911f;
    vf below = s * 3.80917409e-5f + 1.16253889e-3f;
    below = below * s + 1.49692418e-2f;
    below = below * s + 1.14109226e-1f;
    below = below * s + 5.02076328e-1f;
    below = below * s + 1.0f;
    return v_saturate(x, 3.92f, x * above / below);
}

KERNEL vf v_tanh(vf x) {
    vf s = x * x;
    vf above = s * 1.33547156e-8f + 2.06091263e-5f;
    above = above * s + 3.49559099e-3f;
    above = above * s + 1.33810282e-1f;
    above = above * s + 1.0f;
    vf below = s * 7.77658158e-7f + 3.28563940e-4f;
    below = below * s + 2.58769933e-2f;
    below = below * s + 4.67143446e-1f;
    below = below * s + 1.0f;
    return v_saturate(x, 9.0f, x * above / below);
}

/* 1 / (1 + exp(-x)). The remainder's exp is Pade's ratio of two cubics, whose division joins that one:
 * this has half the latency of a series, and latency is what bounds an epilogue. 2^128 gives a zero. */
KERNEL vf v_sigmoid(vf x) {
    x = v_clamp(x, -89.0f, 30.0f);
    const vf rounded = ROUNDER - x * 1.44269504f, n = rounded - ROUNDER;
    const vf r = x + n * 0.693359375f - n * 2.12194440e-4f, square = r * r;
    const vf even = square * 0.1f + 1.0f, odd = square * (1.0f / 120) + 0.5f;
    const vf below = even + r * odd, above = even - r * odd;
    return below / (above * v_power_of_two(rounded) + below);
}

KERNEL vf v_gelu(vf x) { return 0.5f * x * (1.0f + v_erf(x * 0.707106781f)); }

/* exp(x) - 1, by its series where the subtraction would cancel. */
KERNEL vf v_expm1(vf x) {
    vf series = x * (1.0f / 720) + 1.0f / 120;
    series = series * x + 1.0f / 24;
    series = series * x + 1.0f / 6;
    series = series * x + 0.5f;
    return v_select(v_abs(x) < 0.25f, series * x * x + x, v_exp(x) - 1.0f);
}

/* log(1 + exp(x)) = max(x, 0) + log(1 + exp(-|x|)). */
KERNEL vf v_softplus(vf x) { return v_at_least(x, v_zero()) + v_log_near_one(v_exp(-v_abs(x))); }

#endif
