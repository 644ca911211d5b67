/* float16 and bfloat16, which are stored as uint16_t and computed as float. Rounding is to nearest, ties to even. */
#ifndef MIR_HALF_H
#define MIR_HALF_H

#include "integer.h"

enum precision { FLOAT32, FLOAT16, BFLOAT16 };

KERNEL index_t precision_bytes(enum precision precision) { return precision == FLOAT32 ? 4 : 2; }

KERNEL uint32_t bits_of_float(float x) { uint32_t bits; memcpy(&bits, &x, sizeof x); return bits; }
KERNEL float float_of_bits(uint32_t bits) { float x; memcpy(&x, &bits, sizeof x); return x; }

KERNEL float from_bfloat16(uint32_t bits) { return float_of_bits(bits << 16); }

KERNEL uint16_t to_bfloat16(float x) {
    const uint32_t bits = bits_of_float(x);
    return (uint16_t)(x != x ? bits >> 16 | 0x40 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

KERNEL float from_float16(uint32_t bits) {
    const uint32_t magnitude = bits & 0x7FFF, sign = (bits & 0x8000) << 16;
    if (magnitude < 0x400) return float_of_bits(sign | bits_of_float((float)magnitude * 0x1p-24f));
    return float_of_bits(sign | ((magnitude << 13) + ((magnitude >= 0x7C00 ? 224u : 112u) << 23)));
}

KERNEL uint16_t to_float16(float x) {
    const uint32_t magnitude = bits_of_float(x) & 0x7FFFFFFF, sign = bits_of_float(x) >> 16 & 0x8000;
    if (x != x) return (uint16_t)(sign | 0x7E00);
    if (fabsf(x) >= 65520.0f) return (uint16_t)(sign | 0x7C00);
    if (fabsf(x) < 0x1p-14f) return (uint16_t)(sign | (uint32_t)rintf(fabsf(x) * 0x1p24f));
    return (uint16_t)(sign | (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13);
}

/* In a `vi`, each lane holds one element's 16 bits. */
KERNEL vi v_read_uint16(const uint16_t *from, index_t stride, int lanes) {
#if LANES == 16
    if (stride == 1 && lanes == LANES) return X86(cvtepu16_epi32, _mm256_loadu_si256((const __m256i *)from));
#elif LANES == 8
    if (stride == 1 && lanes == LANES) return X86(cvtepu16_epi32, _mm_loadu_si128((const __m128i *)from));
#elif LANES == 4 && defined(__aarch64__)
    if (stride == 1 && lanes == LANES) return (vi)vmovl_u16(vld1_u16(from));
#endif
    READ_LANES(from, stride, lanes);
}

#if LANES == 16
#define NARROWED(bits) _mm512_cvtepi32_epi16(M(bits))
#elif LANES == 8
#define NARROWED(bits) _mm_packus_epi32(_mm256_castsi256_si128(M(bits)), _mm256_extracti128_si256(M(bits), 1))
#endif

KERNEL void v_store_uint16(uint16_t *to, int lanes, vi bits) {
#ifdef NARROWED
    const __typeof__(NARROWED(bits)) narrow = NARROWED(bits);
    memcpy(to, &narrow, (size_t)lanes * sizeof *to);
#else
    for (int lane = 0; lane < lanes; lane++) to[lane] = (uint16_t)LANE(bits, lane);
#endif
}

KERNEL vf v_from_bfloat16(vi bits) {
#if LANES == 1
    return from_bfloat16((uint32_t)bits);
#else
    return (vf)((vu)bits << 16);
#endif
}

KERNEL vi v_to_bfloat16(vf x) {
#if LANES == 1
    return to_bfloat16(x);
#else
    const vu bits = (vu)x;
    return (vi)v_select(x != x, (vf)(bits >> 16 | 0x40), (vf)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
#endif
}

KERNEL vf v_from_float16(vi bits) {
#if LANES == 16
    return _mm512_cvtph_ps(NARROWED(bits));
#elif LANES == 8 && defined(__F16C__)
    return _mm256_cvtph_ps(NARROWED(bits));
#elif LANES == 4 && defined(__aarch64__)
    return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)bits)));
#else
    vf x = v_zero();
    for (int lane = 0; lane < LANES; lane++) LANE(x, lane) = from_float16((uint32_t)LANE(bits, lane));
    return x;
#endif
}

KERNEL vi v_to_float16(vf x) {
#if LANES == 16
    return X86(cvtepu16_epi32, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif LANES == 8 && defined(__F16C__)
    return X86(cvtepu16_epi32, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif LANES == 4 && defined(__aarch64__)
    return (vi)vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32(x)));
#else
    vi bits = v_splat_int(0);
    for (int lane = 0; lane < LANES; lane++) LANE(bits, lane) = to_float16(LANE(x, lane));
    return bits;
#endif
}

/* Element `at` of an array of any precision. */
KERNEL float real_at(const void *array, enum precision precision, index_t at) {
    if (precision == FLOAT32) return ((const float *)array)[at];
    const uint16_t bits = ((const uint16_t *)array)[at];
    return precision == FLOAT16 ? from_float16(bits) : from_bfloat16(bits);
}

/* `lanes` neighbours, from element `at` on. The other lanes are zero. */
KERNEL vf v_reals_at(const void *array, enum precision precision, index_t at, int lanes) {
    if (precision == FLOAT32) return v_load_some((const float *)array + at, lanes);
    const uint16_t *from = (const uint16_t *)array + at;
#if LANES == 16
    if (precision == FLOAT16 && lanes == LANES) return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)from));
#elif LANES == 8 && defined(__F16C__)
    if (precision == FLOAT16 && lanes == LANES) return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)from));
#endif
    const vi bits = v_read_uint16(from, 1, lanes);
    const vf x = precision == FLOAT16 ? v_from_float16(bits) : v_from_bfloat16(bits);
    return lanes == LANES ? x : v_select(v_first(lanes), x, v_zero());
}

#endif
