/* The inner loops for cores with the DSP extension. One SMLAD multiplies two pairs of int16, and one SXTB16 widens
 * bytes 0 and 2 of a word, or 1 and 3. So inputs are taken four at a time, in the order 0 2 1 3. */
#include "layers.h"

/* Adds four inputs of two pixels, times four weights of two channels, to the sums: the first channel's come first. */
KERNEL void multiply_2x2(int32_t *sums, const int16_t **x, const int8_t **w) {
#ifdef MIR_DSP
    int32_t x0, x1, w0, w1, pair;
    __asm__("ldrd %[w0], %[w1], [%[w]], #8\n"
            "ldrd %[x0], %[x1], [%[x]], #8\n"
            "sxtb16 %[pair], %[w0]\n"
            "smlad %[a], %[pair], %[x0], %[a]\n"
            "smlad %[b], %[pair], %[x1], %[b]\n"
            "sxtb16 %[pair], %[w1]\n"
            "smlad %[c], %[pair], %[x0], %[c]\n"
            "smlad %[d], %[pair], %[x1], %[d]\n"
            "ldrd %[x0], %[x1], [%[x]], #8\n"
            "sxtb16 %[w0], %[w0], ror #8\n"
            "sxtb16 %[w1], %[w1], ror #8\n"
            "smlad %[a], %[w0], %[x0], %[a]\n"
            "smlad %[b], %[w0], %[x1], %[b]\n"
            "smlad %[c], %[w1], %[x0], %[c]\n"
            "smlad %[d], %[w1], %[x1], %[d]"
            : [a] "+r"(sums[0]), [b] "+r"(sums[1]), [c] "+r"(sums[2]), [d] "+r"(sums[3]), [x] "+r"(*x), [w] "+r"(*w),
              [x0] "=&r"(x0), [x1] "=&r"(x1), [w0] "=&r"(w0), [w1] "=&r"(w1), [pair] "=&r"(pair)
            : : "memory");
#else
    for (int at = 0; at < 4; at++)
        for (int i = 0; i < 4; i++) sums[at] += (*x)[i % 2 * 4 + at % 2 * 2 + i / 2] * (*w)[at / 2 * 4 + i];
    *x += 8, *w += 8;
#endif
}

/* Lays out four inputs of two pixels for multiply_2x2. */
KERNEL void interleave_int8_t(int16_t *to, const int8_t *first, const int8_t *second) {
#ifdef MIR_DSP
    int32_t a, b, even_a, even_b;
    __asm__ volatile("ldr %[a], %[first]\n"
                     "ldr %[b], %[second]\n"
                     "sxtb16 %[even_a], %[a]\n"
                     "sxtb16 %[even_b], %[b]\n"
                     "sxtb16 %[a], %[a], ror #8\n"
                     "sxtb16 %[b], %[b], ror #8\n"
                     "strd %[even_a], %[even_b], [%[to]]\n"
                     "strd %[a], %[b], [%[to], #8]"
                     : [a] "=&r"(a), [b] "=&r"(b), [even_a] "=&r"(even_a), [even_b] "=&r"(even_b)
                     : [to] "r"(to), [first] "m"(*first), [second] "m"(*second) : "memory");
#else
    for (int i = 0; i < 4; i++) to[i % 2 * 4 + i / 2] = first[i], to[i % 2 * 4 + 2 + i / 2] = second[i];
#endif
}

/* Lays out four inputs of two pixels for multiply_2x2. */
KERNEL void interleave_int16_t(int16_t *to, const int16_t *first, const int16_t *second) {
    EACH_LANE for (int i = 0; i < 4; i++) to[i % 2 * 4 + i / 2] = first[i], to[i % 2 * 4 + 2 + i / 2] = second[i];
}

#ifdef MIR_DSP
#define MULTIPLY_ROW(sum, word)                   \
    "sxtb16 %[pair], %[" word "]\n"               \
    "sxtb16 %[" word "], %[" word "], ror #8\n"   \
    "smlad %[" sum "], %[pair], %[even], %[" sum "]\n" \
    "smlad %[" sum "], %[" word "], %[odd], %[" sum "]\n"
#define WIDEN_INPUTS "ldr %[odd], [%[x]], #4\n sxtb16 %[even], %[odd]\n sxtb16 %[odd], %[odd], ror #8\n"
#endif

/* Adds four inputs, times four weights of each of four channels, to the sums. */
KERNEL void multiply_1x4(int32_t *sums, const int8_t **x, const int8_t **w) {
#ifdef MIR_DSP
    int32_t even, odd, w0, w1, pair;
    __asm__(WIDEN_INPUTS
            "ldrd %[w0], %[w1], [%[w]], #8\n" MULTIPLY_ROW("a", "w0") MULTIPLY_ROW("b", "w1")
            "ldrd %[w0], %[w1], [%[w]], #8\n" MULTIPLY_ROW("c", "w0") MULTIPLY_ROW("d", "w1")
            : [a] "+r"(sums[0]), [b] "+r"(sums[1]), [c] "+r"(sums[2]), [d] "+r"(sums[3]), [x] "+r"(*x), [w] "+r"(*w),
              [even] "=&r"(even), [odd] "=&r"(odd), [w0] "=&r"(w0), [w1] "=&r"(w1), [pair] "=&r"(pair)
            : : "memory");
#else
    for (int i = 0; i < 16; i++) sums[i / 4] += (*x)[i % 4] * (*w)[i];
    *x += 4, *w += 16;
#endif
}

/* The same for one channel. */
KERNEL void multiply_1x1(int32_t *sum, const int8_t **x, const int8_t **w) {
#ifdef MIR_DSP
    int32_t even, odd, word, pair;
    __asm__(WIDEN_INPUTS "ldr %[word], [%[w]], #4\n" MULTIPLY_ROW("sum", "word")
            : [sum] "+r"(*sum), [x] "+r"(*x), [w] "+r"(*w), [even] "=&r"(even), [odd] "=&r"(odd), [word] "=&r"(word),
              [pair] "=&r"(pair)
            : : "memory");
#else
    for (int i = 0; i < 4; i++) *sum += *(*x)++ * *(*w)++;
#endif
}
