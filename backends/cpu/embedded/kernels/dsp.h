/* The inner loops for cores with the DSP extension. */
#include "layers.h"

#ifdef MIR_DSP
/* Repeats a step until x reaches `end`. The loop holds it four times, and is entered where the count asks.
 * `to_sign` is the shift that takes the bit for one step's bytes to the sign. */
#define UNTIL_END(to_sign, step)                                            \
    "subs %[t], %[end], %[x]\n beq 5f\n lsls %[t], %[t], #" #to_sign "\n"   \
    "bcc 0f\n bmi 2f\n b 3f\n 0: bmi 4f\n"                                  \
    "1:\n" step "2:\n" step "3:\n" step "4:\n" step                         \
    "cmp %[x], %[end]\n bne 1b\n 5:"

/* One SXTB16 widens bytes 0 and 2 of a word, or 1 and 3, and one SMLAD multiplies two pairs of int16. */
#define EVEN_BYTES_OF(to, word) "sxtb16 %[" #to "], %[" #word "]\n"
#define ODD_BYTES_OF(word) "sxtb16 %[" #word "], %[" #word "], ror #8\n"
#define MULTIPLY(sum, a, b) "smlad %[" #sum "], %[" #a "], %[" #b "], %[" #sum "]\n"
#define LOAD_TWO(a, b, from) "ldrd %[" #a "], %[" #b "], [%[" #from "]], #8\n"
#define LOAD_INPUTS "ldr %[x1], [%[x]], #4\n" EVEN_BYTES_OF(x0, x1) ODD_BYTES_OF(x1)
#define MULTIPLY_ROW(sum, word) EVEN_BYTES_OF(t, word) ODD_BYTES_OF(word) MULTIPLY(sum, t, x0) MULTIPLY(sum, word, x1)
#define TWO_ROWS(a, b) LOAD_TWO(w0, w1, w) MULTIPLY_ROW(a, w0) MULTIPLY_ROW(b, w1)
#define OTHER_OPERANDS                                                                                             \
    [x] "+&r"(x), [w] "+&r"(*w), [x0] "=&r"(x0), [x1] "=&r"(x1), [w0] "=&r"(w0), [w1] "=&r"(w1), [t] "=&r"(t)      \
        : [end] "r"(end) : "cc", "memory"
#endif

/* Adds the products of two pixels and two channels to the sums, of which the first channel's come first. */
KERNEL void multiply_2x2(int32_t *sums, const int16_t *x, const int16_t *end, const int8_t **w) {
#ifdef MIR_DSP
    int32_t x0, x1, w0, w1, t;
    __asm__(UNTIL_END(27, LOAD_TWO(w0, w1, w) LOAD_TWO(x0, x1, x)
                          EVEN_BYTES_OF(t, w0) MULTIPLY(a, t, x0) MULTIPLY(b, t, x1)
                          EVEN_BYTES_OF(t, w1) MULTIPLY(c, t, x0) MULTIPLY(d, t, x1)
                          LOAD_TWO(x0, x1, x)
                          ODD_BYTES_OF(w0) MULTIPLY(a, w0, x0) MULTIPLY(b, w0, x1)
                          ODD_BYTES_OF(w1) MULTIPLY(c, w1, x0) MULTIPLY(d, w1, x1))
            : [a] "+&r"(sums[0]), [b] "+&r"(sums[1]), [c] "+&r"(sums[2]), [d] "+&r"(sums[3]), OTHER_OPERANDS);
#else
    for (; x != end; x += 8, *w += 8)
        for (int at = 0; at < 4; at++)
            for (int i = 0; i < 4; i++) sums[at] += x[i % 2 * 4 + at % 2 * 2 + i / 2] * (*w)[at / 2 * 4 + i];
#endif
}

/* Lays two pixels out for multiply_2x2. Of every four inputs: 0 and 2 of each pixel, then 1 and 3 of each. */
KERNEL void interleave_int8_t(int16_t *to, const int8_t *x, const int8_t *second, int32_t depth) {
#ifdef MIR_DSP
    int32_t x0, x1, even, t;
    __asm__ volatile(UNTIL_END(29, LOAD_INPUTS "ldr %[t], [%[second]], #4\n" EVEN_BYTES_OF(even, t) ODD_BYTES_OF(t)
                                   "strd %[x0], %[even], [%[to]], #8\n strd %[x1], %[t], [%[to]], #8\n")
                     : [to] "+&r"(to), [x] "+&r"(x), [second] "+&r"(second), [x0] "=&r"(x0), [x1] "=&r"(x1),
                       [even] "=&r"(even), [t] "=&r"(t)
                     : [end] "r"(x + depth) : "cc", "memory");
#else
    for (int32_t at = 0; at < depth; at += 4, to += 8)
        for (int i = 0; i < 4; i++) to[i % 2 * 4 + i / 2] = x[at + i], to[i % 2 * 4 + 2 + i / 2] = second[at + i];
#endif
}

/* Lays two pixels out for multiply_2x2. Of every four inputs: 0 and 2 of each pixel, then 1 and 3 of each. */
KERNEL void interleave_int16_t(int16_t *to, const int16_t *x, const int16_t *second, int32_t depth) {
    for (int32_t at = 0; at < depth; at += 4, to += 8)
        EACH_LANE for (int i = 0; i < 4; i++) to[i % 2 * 4 + i / 2] = x[at + i], to[i % 2 * 4 + 2 + i / 2] = second[at + i];
}

/* Adds the products of x and 1, 2 or 4 channels. These take turns with four weights each, and at last with one. */
KERNEL void dot_rows(int32_t *sums, const int channels, const int8_t *x, const int8_t **w, int32_t depth) {
    const int8_t *end = x + (depth & ~3);
#ifdef MIR_DSP
    int32_t x0, x1, w0, w1, t;
    if (channels == 4)
        __asm__(UNTIL_END(29, LOAD_INPUTS TWO_ROWS(a, b) TWO_ROWS(c, d))
                : [a] "+&r"(sums[0]), [b] "+&r"(sums[1]), [c] "+&r"(sums[2]), [d] "+&r"(sums[3]), OTHER_OPERANDS);
    else if (channels == 2)
        __asm__(UNTIL_END(29, LOAD_INPUTS TWO_ROWS(a, b)) : [a] "+&r"(sums[0]), [b] "+&r"(sums[1]), OTHER_OPERANDS);
    else
        __asm__(UNTIL_END(29, LOAD_INPUTS "ldr %[w0], [%[w]], #4\n" MULTIPLY_ROW(a, w0)) : [a] "+&r"(sums[0]), OTHER_OPERANDS);
#else
    for (; x != end; x += 4, *w += 4 * channels)
        for (int i = 0; i < 4 * channels; i++) sums[i / 4] += x[i % 4] * (*w)[i];
#endif
    for (int32_t left = depth & 3; left > 0; left--, x++)
        EACH_LANE for (int row = 0; row < channels; row++) sums[row] += *x * *(*w)++;
}
