/* `vf`, a vector of LANES floats. Kernels are written once against this file.
 *
 * AVX-512 has 16 lanes and AVX2 has 8. NEON, and whatever else the compiler has vectors for,
 * has 4. With MIR_PORTABLE, without optimisation or without GNU vectors, `vf` is a plain float. */
#ifndef MIR_VECTOR_H
#define MIR_VECTOR_H

#include "base.h"

#ifndef MIR_VECTORS
#define LANES 1
#elif defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define LANES 8
#elif defined(__aarch64__)
#include <arm_neon.h>
#define LANES 4
#else
#define LANES 4
#endif

#if LANES == 1

typedef float vf;
typedef int32_t vi;

KERNEL vf v_load(const float *from) { return *from; }
KERNEL void v_store(float *to, vf x) { *to = x; }
KERNEL vi v_bits(vf x) { vi bits; memcpy(&bits, &x, sizeof x); return bits; }
KERNEL vf v_from_bits(vi bits) { vf x; memcpy(&x, &bits, sizeof x); return x; }
KERNEL vf v_select(vi condition, vf yes, vf no) { return condition ? yes : no; }
KERNEL vf v_splat(float x) { return x; }
#define LANE(vector, lane) (vector)

#else

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef float vf_unaligned __attribute__((vector_size(4 * LANES), aligned(4)));

KERNEL vf v_load(const float *from) { return *(const vf_unaligned *)from; }
KERNEL void v_store(float *to, vf x) { *(vf_unaligned *)to = x; }
KERNEL vi v_bits(vf x) { return (vi)x; }
KERNEL vf v_from_bits(vi bits) { return (vf)bits; }
KERNEL vf v_select(vi condition, vf yes, vf no) {
    return (vf)((condition & (vi)yes) | (~condition & (vi)no));
}
KERNEL vf v_splat(float x) { return x - (vf){0}; } /* subtracting keeps the sign of -0.0 */
#define LANE(vector, lane) (vector)[lane]

#endif

/* Stops an x86 compiler from loading a vector again in each instruction that uses it. */
#if LANES >= 8
#define IN_REGISTER(vector) __asm__("" : "+v"(vector))
#else
#define IN_REGISTER(vector) ((void)0)
#endif

/* Evicts every vector from its register. Without this before a tile, GCC lets the constants of
 * the code after the tile keep registers that the tile's sums need. */
#define EIGHT_REGISTERS(kind, a, b, c, d, e, f, g, h) \
    kind #a, kind #b, kind #c, kind #d, kind #e, kind #f, kind #g, kind #h
#define LOW_REGISTERS(kind) \
    EIGHT_REGISTERS(kind, 0, 1, 2, 3, 4, 5, 6, 7), EIGHT_REGISTERS(kind, 8, 9, 10, 11, 12, 13, 14, 15)
#define HIGH_REGISTERS(kind) \
    EIGHT_REGISTERS(kind, 16, 17, 18, 19, 20, 21, 22, 23), EIGHT_REGISTERS(kind, 24, 25, 26, 27, 28, 29, 30, 31)
#if LANES == 16
#define FREE_REGISTERS() __asm__ volatile("" ::: LOW_REGISTERS("xmm"), HIGH_REGISTERS("xmm"))
#elif LANES > 1 && defined(__x86_64__)
#define FREE_REGISTERS() __asm__ volatile("" ::: LOW_REGISTERS("xmm"))
#elif LANES > 1 && defined(__aarch64__)
#define FREE_REGISTERS() __asm__ volatile("" ::: LOW_REGISTERS("v"), HIGH_REGISTERS("v"))
#else
#define FREE_REGISTERS() ((void)0)
#endif

KERNEL vf v_zero(void) { return v_splat(0.0f); }
KERNEL vf v_rounded(vf x) { RETURN_ROUNDED(vf, x); }

/* How many of `remaining` elements the next vector holds. */
KERNEL int lanes_of(index_t remaining) { return (int)smaller(remaining, LANES); }

/* `lanes` elements that lie `stride` apart. The other lanes are zero. */
KERNEL vf v_gather(const float *from, index_t stride, int lanes) {
    vf x = v_zero();
    for (int lane = 0; lane < lanes; lane++) LANE(x, lane) = from[lane * stride];
    return x;
}

KERNEL void v_scatter(float *to, index_t stride, int lanes, vf x) {
    for (int lane = 0; lane < lanes; lane++) to[lane * stride] = LANE(x, lane);
}

KERNEL vf v_lane_numbers(void) {
    static const float numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return v_load(numbers);
}

/* All ones in the first `lanes` lanes. */
KERNEL vi v_first(int lanes) { return v_lane_numbers() < (float)lanes; }

/* The first `lanes` elements; memory beyond them is not touched. */
KERNEL vf v_load_some(const float *from, int lanes) {
    if (lanes == LANES) return v_load(from);
#if LANES == 16
    return _mm512_maskz_loadu_ps((__mmask16)((1u << lanes) - 1), from);
#elif LANES == 8
    return _mm256_maskload_ps(from, (__m256i)v_first(lanes));
#else
    return v_gather(from, 1, lanes);
#endif
}

KERNEL void v_store_some(float *to, int lanes, vf x) {
    if (lanes == LANES) {
        v_store(to, x);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(to, (__mmask16)((1u << lanes) - 1), x);
#elif LANES == 8
    _mm256_maskstore_ps(to, (__m256i)v_first(lanes), x);
#else
    v_scatter(to, 1, lanes, x);
#endif
}

/* Elements that lie `stride` apart, where the stride is nearly always 0 or 1. */
KERNEL vf v_read(const float *from, index_t stride, int lanes) {
    return stride == 1 ? v_load_some(from, lanes) : stride == 0 ? v_splat(*from) : v_gather(from, stride, lanes);
}

KERNEL vi v_read_flags(const uint8_t *from, index_t stride, int lanes) {
    vf x = v_splat(*from);
    for (int lane = 1; stride != 0 && lane < lanes; lane++) LANE(x, lane) = from[lane * stride];
    return x != 0.0f;
}

/* One-sided clamps. A NaN in `x` stays; `bound` must not be NaN. */
KERNEL vf v_at_least(vf x, vf bound) {
#if LANES == 16
    return _mm512_max_ps(bound, x);
#elif LANES == 8
    return _mm256_max_ps(bound, x);
#elif LANES == 4 && defined(__aarch64__)
    return vmaxq_f32(bound, x);
#else
    return v_select(x < bound, bound, x);
#endif
}

KERNEL vf v_at_most(vf x, vf bound) {
#if LANES == 16
    return _mm512_min_ps(bound, x);
#elif LANES == 8
    return _mm256_min_ps(bound, x);
#elif LANES == 4 && defined(__aarch64__)
    return vminq_f32(bound, x);
#else
    return v_select(x > bound, bound, x);
#endif
}

KERNEL vf v_clamp(vf x, float low, float high) {
    return v_at_most(v_at_least(x, v_splat(low)), v_splat(high));
}

/* As in numpy, a NaN on either side gives NaN. */
KERNEL vf v_max(vf a, vf b) { return v_select(b != b, b, v_at_least(a, b)); }
KERNEL vf v_min(vf a, vf b) { return v_select(b != b, b, v_at_most(a, b)); }
KERNEL vf v_abs(vf x) { return v_from_bits(v_bits(x) & INT32_MAX); }

/* Any function of libm, lane by lane. */
KERNEL vf v_each(float (*function)(float), vf x) {
    for (int lane = 0; lane < LANES; lane++) LANE(x, lane) = function(LANE(x, lane));
    return x;
}

KERNEL vf v_each_pair(float (*function)(float, float), vf x, vf y) {
    for (int lane = 0; lane < LANES; lane++) LANE(x, lane) = function(LANE(x, lane), LANE(y, lane));
    return x;
}

KERNEL vf v_sqrt(vf x) {
#if LANES == 16
    return _mm512_sqrt_ps(x);
#elif LANES == 8
    return _mm256_sqrt_ps(x);
#elif LANES == 4 && defined(__aarch64__)
    return vsqrtq_f32(x);
#else
    return v_each(sqrtf, x);
#endif
}

/* To the nearest integer, ties to even. */
KERNEL vf v_round(vf x) {
#if LANES == 16
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif LANES == 8
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif LANES == 4 && defined(__aarch64__)
    return vrndnq_f32(x);
#else
    return v_each(rintf, x);
#endif
}

KERNEL float v_sum_lanes(vf x) {
#if LANES == 16
    return _mm512_reduce_add_ps(x);
#else
    UNROLL for (int half = LANES / 2; half > 0; half /= 2)
        UNROLL for (int lane = 0; lane < half; lane++) LANE(x, lane) += LANE(x, lane + half);
    return LANE(x, 0);
#endif
}

/* The largest lane. Whether a NaN wins is unspecified. */
KERNEL float v_largest_lane(vf x) {
#if LANES == 16
    return _mm512_reduce_max_ps(x);
#else
    float largest = LANE(x, 0);
    UNROLL for (int lane = 1; lane < LANES; lane++)
        largest = LANE(x, lane) > largest ? LANE(x, lane) : largest;
    return largest;
#endif
}

/* Each lane gets the one whose number is its own exclusive-or `distance`. */
KERNEL vf v_swap_lanes(vf x, int distance) {
#if LANES == 16
    return _mm512_permutexvar_ps((__m512i)((vi){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} ^ distance), x);
#elif LANES == 8
    return _mm256_permutevar8x32_ps(x, (__m256i)((vi){0, 1, 2, 3, 4, 5, 6, 7} ^ distance));
#else
    vf swapped = x;
    (void)distance;
    UNROLL for (int lane = 0; lane < LANES; lane++) LANE(swapped, lane) = LANE(x, lane ^ distance);
    return swapped;
#endif
}

/* Interleaves the lanes of two vectors. */
KERNEL void v_zip(vf a, vf b, vf *low, vf *high) {
#if LANES == 16
    const vi order = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    *low = _mm512_permutex2var_ps(a, (__m512i)order, b);
    *high = _mm512_permutex2var_ps(a, (__m512i)(order + 8), b);
#elif LANES == 8
    *low = _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
    *high = _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
#elif LANES == 4
    *low = (vf){a[0], b[0], a[1], b[1]};
    *high = (vf){a[2], b[2], a[3], b[3]};
#else
    *low = a, *high = b;
#endif
}

KERNEL void v_transpose(vf square[LANES]) {
    UNROLL for (int round = 1; round < LANES; round *= 2) {
        vf zipped[LANES + 1];
        UNROLL for (int i = 0; i < LANES / 2; i++) v_zip(square[i], square[i + LANES / 2], &zipped[2 * i], &zipped[2 * i + 1]);
        UNROLL for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}

/* Kernels see their result as a matrix and hand it, `lanes` columns of one row at a time, to a
 * generated function. That applies whatever elementwise ops were fused in, and stores.
 * Called with no lanes, it only prefetches what it would touch. */
typedef void epilogue_fn(void *const *p, const index_t *d, index_t row, index_t column, int lanes,
                     vf value);
#define EPILOGUE_PARAMETERS epilogue_fn *epilogue, void *const *p, const index_t *d
#define EPILOGUE epilogue, p, d

/* Runs the statement for each vector of `size` elements, with `at` and `lanes` defined.
 * Whole vectors get their own copy of it, in which `lanes` is a constant. */
#define FOR_VECTORS(at, lanes, size, ...)                   \
    do {                                                    \
        const index_t at##_whole = (size) / LANES * LANES;  \
        for (index_t at = 0; at < at##_whole; at += LANES) { \
            const int lanes = LANES;                        \
            __VA_ARGS__;                                    \
        }                                                   \
        if (at##_whole < (size)) {                          \
            const index_t at = at##_whole;                  \
            const int lanes = (int)((size) - at);           \
            __VA_ARGS__;                                    \
        }                                                   \
    } while (0)

#endif
