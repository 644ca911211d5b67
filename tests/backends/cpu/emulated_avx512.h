/* Included first, this makes the kernels take their AVX-512 paths on a CPU with AVX2, by way of SIMDe. */
#include <immintrin.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#define __AVX512F__ 1
#define __AVX512BW__ 1
#define __AVX512VL__ 1
#ifdef EMULATED_VNNI
#define __AVX512VNNI__ 1
#endif

/* No register holds such a vector, so the hints about registers go. */
#define __asm__(...) ((void)0)
#define volatile(...) ("")
#define X86_MULTIPLY_ADD(sums, products, a, b) (products = X86(madd_epi16, M(a), M(b)), sums += products)

#undef _mm512_madd_epi16 /* SIMDe 0.7 gives this alias the wrong parameters */
#define _mm512_madd_epi16 simde_mm512_madd_epi16

/* What SIMDe 0.7 lacks, lane by lane. */
#define LANES_OF(type) __attribute__((vector_size(16 * sizeof(type)))) type
#define FOR_LANES(mask) for (int i_ = 0; i_ < 16; i_++) if ((mask) >> i_ & 1)
#define CONVERTED(from, to, x) __builtin_convertvector((LANES_OF(from))(x), LANES_OF(to))
#define MASKED_LOAD(type, mask, from) ({ LANES_OF(type) x_ = {0}; FOR_LANES(mask) x_[i_] = ((const type *)(from))[i_]; x_; })
#define MASKED_STORE(type, to, mask, x) ({ LANES_OF(type) x_ = (x); FOR_LANES(mask) ((type *)(to))[i_] = x_[i_]; })

#undef _mm512_cvtepi32_epi8
#undef _mm512_cvtps_epi32
#undef _mm512_cvtps_ph
#define _mm512_cvtepi8_epi32(x) CONVERTED(int8_t, int32_t, x)
#define _mm512_cvtepu8_epi32(x) CONVERTED(uint8_t, int32_t, x)
#define _mm512_cvtepi16_epi32(x) CONVERTED(int16_t, int32_t, x)
#define _mm512_cvtepu16_epi32(x) CONVERTED(uint16_t, int32_t, x)
#define _mm512_cvtepi32_epi8(x) ((__m128i)CONVERTED(int32_t, int8_t, x))
#define _mm512_cvtepi32_epi16(x) ((__m256i)CONVERTED(int32_t, int16_t, x))
#define _mm512_cvtps_epi32(x) CONVERTED(float, int32_t, _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT))
#define _mm512_cvtph_ps(x) CONVERTED(_Float16, float, x)
#define _mm512_cvtps_ph(x, rounding) ((__m256i)CONVERTED(float, _Float16, x))
#define _mm512_maskz_loadu_ps(mask, from) MASKED_LOAD(float, mask, from)
#define _mm_maskz_loadu_epi8(mask, from) MASKED_LOAD(int8_t, mask, from)
#define _mm512_mask_storeu_ps(to, mask, x) MASKED_STORE(float, to, mask, x)
#define _mm512_mask_cvtepi32_storeu_epi8(to, mask, x) MASKED_STORE(int8_t, to, mask, CONVERTED(int32_t, int8_t, x))
#define _mm512_mask_cvtepi32_storeu_epi16(to, mask, x) MASKED_STORE(int16_t, to, mask, CONVERTED(int32_t, int16_t, x))
#define _mm512_reduce_add_ps(x) ({ float sum_ = 0; FOR_LANES(0xFFFF) sum_ += (x)[i_]; sum_; })
#define _mm512_reduce_max_ps(x) ({ float most_ = (x)[0]; FOR_LANES(0xFFFF) most_ = fmaxf(most_, (x)[i_]); most_; })
