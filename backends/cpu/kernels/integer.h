/* Integer arithmetic on `vi`, whose lanes hold int8, uint8, int16 or int32 elements as int32. */
#ifndef MIR_INTEGER_H
#define MIR_INTEGER_H

#include "scalar.h"
#include "vector.h"

#if LANES == 1
KERNEL vi v_splat_int(int32_t x) { return x; }
KERNEL vf v_to_float(vi x) { return (float)x; }
KERNEL vi v_truncate(vf x) { return (int32_t)x; }
KERNEL vi v_wrapping_add(vi a, vi b) { return wrapping_add(a, b); }
#else
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
KERNEL vi v_splat_int(int32_t x) { return x + (vi){0}; }
KERNEL vf v_to_float(vi x) { return __builtin_convertvector(x, vf); }
KERNEL vi v_truncate(vf x) { return __builtin_convertvector(x, vi); }
KERNEL vi v_wrapping_add(vi a, vi b) { return (vi)((vu)a + (vu)b); }
#endif

/* To the nearest integer, ties to even, of a number in range. */
KERNEL vi v_nearest(vf x) {
#if LANES == 16
    return (vi)_mm512_cvtps_epi32(x);
#elif LANES == 8
    return (vi)_mm256_cvtps_epi32(x);
#else
    return v_truncate(v_round(x));
#endif
}

/* The same intrinsic at either x86 width. */
#if LANES == 16
#define X86(name, ...) ((vi)_mm512_##name(__VA_ARGS__))
#define M(vector) ((__m512i)(vector))
#elif LANES == 8
#define X86(name, ...) ((vi)_mm256_##name(__VA_ARGS__))
#define M(vector) ((__m256i)(vector))
#endif

#define READ_LANES(from, stride, lanes)                                                 \
    vi x = v_splat_int(*(from));                                                        \
    for (int lane = 1; (stride) != 0 && lane < (lanes); lane++) LANE(x, lane) = (from)[lane * (stride)]; \
    return x

#if LANES == 16 && defined(__AVX512BW__) && defined(__AVX512VL__)
#define HAS_BYTES(stride, lanes) ((stride) == 1)
#define BYTES(from, lanes) _mm_maskz_loadu_epi8((__mmask16)((1u << (lanes)) - 1), from)
#elif LANES == 8
#define HAS_BYTES(stride, lanes) ((stride) == 1 && (lanes) == LANES)
#define BYTES(from, lanes) _mm_loadl_epi64((const __m128i *)(from))
#endif

KERNEL vi v_read_int8(const int8_t *from, index_t stride, int lanes) {
#ifdef BYTES
    if (HAS_BYTES(stride, lanes)) return X86(cvtepi8_epi32, BYTES(from, lanes));
#endif
    READ_LANES(from, stride, lanes);
}

KERNEL vi v_read_uint8(const uint8_t *from, index_t stride, int lanes) {
#ifdef BYTES
    if (HAS_BYTES(stride, lanes)) return X86(cvtepu8_epi32, BYTES(from, lanes));
#endif
    READ_LANES(from, stride, lanes);
}

KERNEL vi v_read_int16(const int16_t *from, index_t stride, int lanes) {
#if LANES == 16
    if (stride == 1 && lanes == LANES) return X86(cvtepi16_epi32, _mm256_loadu_si256((const __m256i *)from));
#elif LANES == 8
    if (stride == 1 && lanes == LANES) return X86(cvtepi16_epi32, _mm_loadu_si128((const __m128i *)from));
#endif
    READ_LANES(from, stride, lanes);
}

/* The lanes must be in range. */
KERNEL void v_store_int16(int16_t *to, int lanes, vi x) {
#if LANES == 16
    if (lanes == LANES) _mm256_storeu_si256((__m256i *)to, _mm512_cvtepi32_epi16(M(x)));
    else _mm512_mask_cvtepi32_storeu_epi16(to, (__mmask16)((1u << lanes) - 1), M(x));
#elif LANES == 8
    const __m128i packed = _mm_packs_epi32(_mm256_castsi256_si128(M(x)), _mm256_extracti128_si256(M(x), 1));
    memcpy(to, &packed, (size_t)lanes * sizeof *to);
#else
    UNROLL for (int lane = 0; lane < LANES; lane++)
        if (lane < lanes) to[lane] = (int16_t)LANE(x, lane);
#endif
}

KERNEL vi v_read_int32(const int32_t *from, index_t stride, int lanes) {
    if (stride == 1 && lanes == LANES) {
        vi whole;
        memcpy(&whole, from, sizeof whole);
        return whole;
    }
#if LANES >= 8
    if (stride == 1) return v_bits(v_load_some((const float *)from, lanes));
#endif
    READ_LANES(from, stride, lanes);
}

KERNEL void v_store_int32(int32_t *to, int lanes, vi x) { memcpy(to, &x, (size_t)lanes * sizeof *to); }

/* Stores the low byte of each lane. */
KERNEL void v_store_bytes(void *to, int lanes, vi x) {
#if LANES == 16
    if (lanes == LANES) _mm_storeu_si128((__m128i *)to, _mm512_cvtepi32_epi8(M(x)));
    else _mm512_mask_cvtepi32_storeu_epi8(to, (__mmask16)((1u << lanes) - 1), M(x));
#elif LANES == 8
    const vi halves = X86(shuffle_epi8, M(x), _mm256_set1_epi32(0x0c080400));
    const vi packed = X86(permutevar8x32_epi32, M(halves), _mm256_set1_epi64x((int64_t)4 << 32));
    memcpy(to, &packed, (size_t)lanes);
#else
    UNROLL for (int lane = 0; lane < LANES; lane++)
        if (lane < lanes) ((uint8_t *)to)[lane] = (uint8_t)LANE(x, lane);
#endif
}

KERNEL vi v_clamp_int(vi x, vi low, vi high) {
#ifdef X86
    return X86(min_epi32, M(X86(max_epi32, M(x), M(low))), M(high));
#else
    UNROLL for (int lane = 0; lane < LANES; lane++)
        LANE(x, lane) = clamp_int(LANE(x, lane), LANE(low, lane), LANE(high, lane));
    return x;
#endif
}

/* As high_product and shift_right in scalar.h. */
KERNEL vi v_high_product(vi a, vi b) {
#ifdef X86
    typedef int64_t pairs __attribute__((vector_size(4 * LANES)));
    typedef uint64_t bits __attribute__((vector_size(4 * LANES)));
    const pairs even = (pairs)X86(mul_epi32, M(a), M(b)) + (1 << 30);
    const pairs odd = (pairs)X86(mul_epi32, M((bits)a >> 32), M((bits)b >> 32)) + (1 << 30);
#if LANES == 16
    return X86(mask_blend_epi32, 0xAAAA, M((bits)even >> 31), M((bits)odd << 1));
#else
    return X86(blend_epi32, M((bits)even >> 31), M((bits)odd << 1), 0xAA);
#endif
#elif LANES == 4 && defined(__aarch64__)
    return (vi)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b);
#else
    UNROLL for (int lane = 0; lane < LANES; lane++) LANE(a, lane) = high_product(LANE(a, lane), LANE(b, lane));
    return a;
#endif
}

KERNEL vi v_shift_right(vi x, vi places) {
#if LANES == 1
    return shift_right(x, places);
#else
    const vi mask = (vi)(((vu)v_splat_int(1) << (vu)places) - 1);
    return (x >> places) - ((x & mask) > (mask >> 1) - (x >> 31)); /* true is -1 */
#endif
}

/* The signed byte, or int16, of each lane that a left shift brings to its top. */
#if LANES == 1
#define TOP_AT(x, shift, bits) ((int32_t)((uint32_t)(x) << (shift)) >> (32 - (bits)))
#else
#define TOP_AT(x, shift, bits) ((vi)((vu)(x) << (shift)) >> (32 - (bits)))
#endif
#define BYTE_AT(x, shift) TOP_AT(x, shift, 8)

/* Two bytes for each lane, as two int16. */
KERNEL vi v_widen_bytes(const int8_t *from) {
#if LANES == 16 && defined(__AVX512BW__)
    return X86(cvtepi8_epi16, _mm256_loadu_si256((const __m256i *)from));
#elif LANES == 8
    return X86(cvtepi8_epi16, _mm_loadu_si128((const __m128i *)from));
#else
    return (v_read_int8(from, 2, LANES) & 0xFFFF) | v_read_int8(from + 1, 2, LANES) * 65536;
#endif
}

/* As one statement: a compiler would form all of a tile's products before it summed any, and spill them.
 * An emulator of the intrinsics defines its own. */
#ifndef X86_MULTIPLY_ADD
#define X86_MULTIPLY_ADD(sums, products, a, b) \
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b))
#endif

/* Each lane of `sums` gains the dot product of two int16 of `a` with two of `b`. */
KERNEL vi v_dot_int16(vi sums, vi a, vi b) {
#if LANES == 8 || (LANES == 16 && defined(__AVX512BW__))
    vi products;
    X86_MULTIPLY_ADD(sums, products, a, b);
    return sums;
#else
    return sums + TOP_AT(a, 16, 16) * TOP_AT(b, 16, 16) + TOP_AT(a, 0, 16) * TOP_AT(b, 0, 16);
#endif
}

/* Each lane of `sums` gains the dot product of four bytes of `a` with four signed bytes of `b`.
 * Those of `a` are signed too, unless `a_is_unsigned`, which is only for x86 with VNNI. */
KERNEL vi v_dot_int8(vi sums, vi a, vi b, int a_is_unsigned) {
    (void)a_is_unsigned;
#if LANES == 16 && defined(__AVX512VNNI__)
    if (a_is_unsigned) return X86(dpbusd_epi32, M(sums), M(a), M(b));
#elif LANES == 8 && defined(__AVXVNNI__)
    if (a_is_unsigned) return X86(dpbusd_avx_epi32, M(sums), M(a), M(b));
#endif
#if LANES == 8 || (LANES == 16 && defined(__AVX512BW__))
#define EVEN_BYTES(x) X86(srai_epi16, M(X86(slli_epi16, M(x), 8)), 8)
#define ODD_BYTES(x) X86(srai_epi16, M(x), 8)
    return v_dot_int16(v_dot_int16(sums, EVEN_BYTES(a), EVEN_BYTES(b)), ODD_BYTES(a), ODD_BYTES(b));
#elif LANES == 4 && defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
    return (vi)vdotq_s32((int32x4_t)sums, (int8x16_t)a, (int8x16_t)b);
#elif LANES == 4 && defined(__aarch64__)
    const int16x8_t low = vmull_s8(vget_low_s8((int8x16_t)a), vget_low_s8((int8x16_t)b));
    return sums + (vi)vpaddq_s32(vpaddlq_s16(low), vpaddlq_s16(vmull_high_s8((int8x16_t)a, (int8x16_t)b)));
#else
#define TERM(shift) (BYTE_AT(a, shift) * BYTE_AT(b, shift))
    return sums + TERM(0) + TERM(8) + TERM(16) + TERM(24);
#endif
}

/* What the elements of an operand are. Sums of integers travel as the bits of a `vf`. */
enum element { ELEMENT_FLOAT, ELEMENT_INT8, ELEMENT_UINT8, ELEMENT_INT16 };

KERNEL index_t element_bytes(enum element element) { return element == ELEMENT_FLOAT ? 4 : element == ELEMENT_INT16 ? 2 : 1; }

#endif
