/* TFLite's softmax of 8-bit tensors, rounding for rounding. Qn is an int32 with n integer bits. */
#ifndef MIR_SOFTMAX_INT8_H
#define MIR_SOFTMAX_INT8_H

#include "scalar.h"

struct softmax_int8 {
    index_t rows, columns, block_rows;
    int flip;   /* 0x80 orders signed bytes as unsigned ones */
    int lowest; /* the result's zero point */
};

KERNEL int64_t wide_product(int64_t a, int64_t b) { return (a * b + ((int64_t)1 << 30)) >> 31; }
KERNEL int32_t saturated(int64_t x) { return x < INT32_MIN ? INT32_MIN : x > INT32_MAX ? INT32_MAX : (int32_t)x; }

/* 1 / (1 + x) for a Q0 in [0, 1), by three Newton steps in Q2 from 48/17 - 32/17 * (1 + x) / 2. */
KERNEL int32_t one_over_one_plus(int64_t x) {
    const int64_t half = (x + INT32_MAX + 1) >> 1;
    int64_t estimate = 1515870810 + wide_product(half, -1010580540);
    for (int step = 0; step < 3; step++)
        estimate += saturated(4 * wide_product(estimate, ((int64_t)1 << 29) - wide_product(half, estimate)));
    return saturated(2 * estimate);
}

/* `exponentials` holds a Q0 for each distance below a row's maximum. */
KERNEL void softmax_int8(struct softmax_int8 s, const void *input, const int32_t *exponentials, void *output,
                          index_t task, struct worker *worker) {
    (void)worker;
    for (index_t row = task * s.block_rows; row < smaller((task + 1) * s.block_rows, s.rows); row++) {
        const uint8_t *x = (const uint8_t *)input + row * s.columns;
        index_t largest = 0;
        for (index_t i = 0; i < s.columns; i++) largest = larger(largest, x[i] ^ s.flip);
        int64_t sum = 0; /* Q12 */
        for (index_t i = 0; i < s.columns; i++) sum += shift_right(exponentials[largest - (x[i] ^ s.flip)], 12);
        sum = saturated(sum);
        int headroom = 1;
        while (sum << headroom <= INT32_MAX) headroom++;
        const int32_t inverse = one_over_one_plus((sum << headroom) - INT32_MAX - 1);
        for (index_t i = 0; i < s.columns; i++) {
            const int32_t share = high_product(inverse, exponentials[largest - (x[i] ^ s.flip)]);
            const int32_t steps = clamp_int(shift_right(share, 12 - headroom + 31 - 8), 0, 255);
            ((uint8_t *)output)[row * s.columns + i] = (uint8_t)(steps + s.lowest);
        }
    }
}

#endif
