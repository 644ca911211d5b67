/* Multiplication by a real number in fixed point. A multiplier is a fraction of 2^31, from 0.5 up to 1. */
#include "layers.h"

/* x * multiplier / 2^31, with ties upward. */
KERNEL int32_t times_fraction(int32_t x, int32_t multiplier) {
#ifdef MIR_DSP
    int32_t product; /* doubled, the multiplier wraps to 2 * multiplier - 2^32, which adding x makes good */
    __asm__("smmlar %0, %1, %2, %1" : "=r"(product) : "r"(x), "r"(2 * (uint32_t)multiplier));
    return product;
#elif $thumb1
    const uint32_t x_low = (uint32_t)x & 0xffff, low = (uint32_t)multiplier & 0xffff; /* no 64-bit multiply here */
    const int32_t x_high = x >> 16, high = multiplier >> 16;
    const int32_t first = x_high * (int32_t)low + (int32_t)(x_low * low >> 16);
    const uint32_t second = x_low * (uint32_t)high + ((uint32_t)first & 0xffff) + 0x4000;
    return 2 * (x_high * high + (first >> 16)) + (int32_t)(second >> 15);
#else
    return high_product(x, multiplier);
#endif
}

/* x / 2^places, with ties away from zero, for |x| < 2^30. */
KERNEL int32_t round_shift(int32_t x, int32_t places) {
    return places ? (((x + (x >> 31)) >> (places - 1)) + 1) >> 1 : x;
}

/* x * multiplier * 2^(shift - 31), rounded after the product and again after the shift. */
KERNEL int32_t round_twice(int32_t x, int32_t multiplier, int32_t shift) {
    if (shift > 0) return times_fraction(x * (1 << shift), multiplier);
    return round_shift(times_fraction(x, multiplier), -shift);
}

#ifdef MIR_HELIUM
KERNEL int32x4_t vector_of(const int32_t *lanes) {
    int32x4_t vector;
    __asm__("vmov %q0[2], %q0[0], %1, %3\n vmov %q0[3], %q0[1], %2, %4"
            : "=w"(vector) : "r"(lanes[0]), "r"(lanes[1]), "r"(lanes[2]), "r"(lanes[3]));
    return vector;
}
#endif

KERNEL int32_t stored(int32_t steps, const struct scaling *s) { return clamp_int(steps + s->zero_point, s->low, s->high); }

KERNEL int32_t stored_wide(int64_t steps, const struct scaling *s) {
    return stored(steps < -0x40000 ? -0x40000 : steps > 0x40000 ? 0x40000 : (int32_t)steps, s);
}

KERNEL int32_t multiplier_at(const struct scaling *s, int32_t at) { return ((const int32_t *)s->multipliers)[at]; }

/* round_twice for a factor under 0.5, but for its last halving. `shifts` holds the other places to shift right. */
KERNEL int32_t in_halves(int32_t sum, const struct scaling *s, int32_t at) {
    const int32_t product = times_fraction(sum, multiplier_at(s, at));
    return ((product + (product >> 31)) >> s->shifts[at]) + (2 * s->zero_point + 1);
}

KERNEL int32_t rescale_clamp(int32_t sum, const struct scaling *s, int32_t at) {
    return clamp_int(in_halves(sum, s, at) >> 1, s->low, s->high);
}

/* The same, for a result that may be any int8. */
KERNEL int32_t rescale_saturate(int32_t sum, const struct scaling *s, int32_t at) {
    int32_t result = in_halves(sum, s, at);
#ifdef MIR_DSP
    __asm__("ssat %0, #8, %0, asr #1" : "+r"(result) : : "cc");
#else
    result >>= 1;
    if (result != (int8_t)result) result = (result >> 31) ^ 127;
#endif
    return result;
}

/* The same, for a result that a later step saturates. */
KERNEL int32_t rescale_plain(int32_t sum, const struct scaling *s, int32_t at) {
    const int32_t product = times_fraction(sum, multiplier_at(s, at));
    return (((product + (product >> 31)) >> s->shifts[at]) + 1) >> 1;
}

KERNEL int32_t rescale_twice(int32_t sum, const struct scaling *s, int32_t at) {
    return stored(round_twice(sum, multiplier_at(s, at), s->shifts[at]), s);
}

/* The same, for sums that 32 bits do not hold. */
STEP int32_t rescale_wide(int64_t sum, const struct scaling *s, int32_t at) {
    const int32_t shift = s->shifts[at];
    const int64_t multiplier = multiplier_at(s, at), limit = (int64_t)1 << 20;
    if (shift > 0) sum = (sum < -limit ? -limit : sum > limit ? limit : sum) * ((int64_t)1 << smaller(shift, 20));
    const int64_t product = (sum >> 31) * multiplier + (((sum & INT32_MAX) * multiplier + (1 << 30)) >> 31);
    return stored_wide(shift < 0 ? (((product - (product < 0)) >> (-shift - 1)) + 1) >> 1 : product, s);
}

/* For int16 layers: one rounding, with ties upward, by a multiplier of 16 bits. */
KERNEL int32_t rescale_once(int64_t sum, const struct scaling *s, int32_t at) {
    return stored_wide((((sum * multiplier_at(s, at)) >> s->shifts[at]) + 1) >> 1, s);
}

/* What round((double)x * factor) gives, for x > 0, but at most 2^18. The factor's two words hold its 53 bits,
 * and in the lowest byte 32 less its exponent. */
STEP int32_t round_as_double(uint64_t x, const uint32_t *factor) {
    int32_t places = (int32_t)(factor[1] & 0xff) + 22;
    for (int32_t half = 32; half > 0; half /= 2)
        if (x >> (64 - half) == 0) x <<= half, places += half;
    const uint64_t high = x >> 32, low = x & UINT32_MAX, rest = factor[1] & ~0xffu;
    const uint64_t first = low * factor[0] + (low * rest >> 32), second = high * rest + (first & UINT32_MAX);
    const uint64_t product = high * factor[0] + (first >> 32) + (second >> 32);
    const uint64_t rounded_to_53_bits = product >> 63 ? ((product >> 10) + 1) >> 1 << 1 : ((product >> 9) + 1) >> 1;
    places -= 64;
    if (places > 54) return 0;
    return places < 36 ? 0x40000 : (int32_t)(((rounded_to_53_bits >> (places - 1)) + 1) >> 1);
}

/* LiteRT rescales a fully connected layer in doubles. This gives the same integers without them. */
STEP int32_t rescale_exact(int64_t sum, const struct scaling *s, int32_t at) {
    const uint32_t *factor = (const uint32_t *)s->multipliers + 2 * at;
    return stored(sum < 0 ? -round_as_double((uint64_t)-sum, factor) : sum ? round_as_double((uint64_t)sum, factor) : 0, s);
}

/* The same for int8 results. A product with 21 fraction bits settles all that are not next to a tie. */
KERNEL int32_t rescale_nearest(int32_t sum, const struct scaling *s, int32_t at) {
    const uint32_t *factor = (const uint32_t *)s->multipliers + 2 * at;
    const int32_t places = 53 - (int32_t)(factor[1] & 0xff), widened = (int32_t)((uint32_t)sum << places);
    if (widened >> places != sum) return sum < 0 ? s->low : s->high;
    const int32_t fine = (times_fraction(widened, (int32_t)(factor[0] >> 1)) >> 1) + (1 << 19) + 2;
    return (fine & 0xffffc) == 0 ? rescale_exact(sum, s, at) : stored(fine >> 20, s);
}

/* As ONNX Runtime rescales: in floats, with ties to even. */
KERNEL int32_t rescale_float(int64_t sum, const struct scaling *s, int32_t at) {
    const float real = (float)sum * ((const float *)s->multipliers)[at];
    return stored((int32_t)rintf(real < -1e6f ? -1e6f : real > 1e6f ? 1e6f : real), s);
}
