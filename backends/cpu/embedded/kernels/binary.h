/* Sums and products of int8 tensors. Their counts are multiples of 4. */
#include "rescale.h"

struct term {
    int32_t zero_point, multiplier, shift;
};

struct binary {
    struct term a, b, result;
    int32_t count, period, low, high; /* b repeats after `period` elements */
};

#ifdef MIR_HELIUM
/* round_twice, for a shift of at most 0. */
KERNEL int32x4_t round_vector(int32x4_t x, struct term term) {
    const int32x4_t product = vqrdmulhq_n_s32(x, term.multiplier), shift = vdupq_n_s32(term.shift);
    return vrshlq_s32(vaddq_s32(product, vshrq_n_s32(vandq_s32(product, shift), 31)), shift);
}

KERNEL void store_result(int8_t *y, int32x4_t x, const struct binary *s) {
    const int32x4_t result = vaddq_n_s32(round_vector(x, s->result), s->result.zero_point);
    vstrbq_s32(y, vminq_s32(vmaxq_s32(result, vdupq_n_s32(s->low)), vdupq_n_s32(s->high)));
}

KERNEL int32x4_t on_common_scale(const int8_t *x, struct term term) {
    return round_vector(vshlq_n_s32(vsubq_n_s32(vldrbq_s32(x), term.zero_point), 20), term);
}
#endif

/* Each operand is brought to a fine common scale first. `a` has the coarser scale, and b does not repeat. */
STEP void add_int8(const struct binary *layer, const int8_t *a, const int8_t *b, int8_t *y) {
    const struct binary s = *layer;
#ifdef MIR_HELIUM
    for (const int8_t *end = a + s.count; a != end; a += 4, b += 4, y += 4) {
        const int32x4_t sum = vmlaq_n_s32(on_common_scale(b, s.b), vsubq_n_s32(vldrbq_s32(a), s.a.zero_point), 1 << 19);
        store_result(y, sum, &s);
    }
#else
    for (int32_t i = 0; i < s.count; i++) {
        const int32_t sum = (a[i] - s.a.zero_point) * (1 << 19) + round_twice((b[i] - s.b.zero_point) * (1 << 20), s.b.multiplier, s.b.shift);
        y[i] = (int8_t)clamp_int(round_twice(sum, s.result.multiplier, s.result.shift) + s.result.zero_point, s.low, s.high);
    }
#endif
}

STEP void mul_int8(const struct binary *layer, const int8_t *a, const int8_t *b, int8_t *y) {
    const struct binary s = *layer;
    for (const int8_t *end = a + s.count; a != end; b -= s.period)
#ifdef MIR_HELIUM
        for (const int8_t *last = b + s.period; b != last; a += 4, b += 4, y += 4)
            store_result(y, vmulq_s32(vsubq_n_s32(vldrbq_s32(a), s.a.zero_point), vsubq_n_s32(vldrbq_s32(b), s.b.zero_point)), &s);
#else
        for (int32_t i = 0; i < s.period; i++) {
            const int32_t steps = round_twice((*a++ - s.a.zero_point) * (*b++ - s.b.zero_point), s.result.multiplier, s.result.shift);
            *y++ = (int8_t)clamp_int(steps + s.result.zero_point, s.low, s.high);
        }
#endif
}
