/* Kernels in which the order of the elements matters: running totals, and scattered writes. */
#ifndef MIR_ORDERED_H
#define MIR_ORDERED_H

#include "reduce.h"

KERNEL double scan_reals(enum reduce_kind kind, double a, double b) { return kind == REDUCE_SUM ? a + b : a * b; }

KERNEL int64_t scan_integers(enum reduce_kind kind, int64_t a, int64_t b) {
    if (kind == REDUCE_SUM) return (int64_t)((uint64_t)a + (uint64_t)b);
    if (kind == REDUCE_PRODUCT) return (int64_t)((uint64_t)a * (uint64_t)b);
    return (kind == REDUCE_MAX ? a > b : a < b) ? a : b;
}

/* Running totals along the middle axis of (rows, count, columns). Tasks count blocks of rows. */
#define SCAN(name, type, combine)                                                                         \
    KERNEL void name(struct reduce s, const type *input, type *output, index_t task, struct worker *worker) { \
        const index_t size = s.count * s.columns;                                                         \
        (void)worker;                                                                                     \
        for (index_t row = task * s.block_rows; row < smaller((task + 1) * s.block_rows, s.rows); row++)  \
            for (index_t i = 0, at = row * size; i < size; i++, at++)                                     \
                output[at] = i < s.columns ? input[at] : combine(s.kind, output[at - s.columns], input[at]); \
    }
SCAN(running_reals, double, scan_reals)
SCAN(running_integers, int64_t, scan_integers)

/* Writes `count` runs of `size` elements, each at its offset. Of equal offsets the last wins. */
struct scatter {
    index_t count, size, element_bytes;
    int adds; /* floats are added to what is there */
};

KERNEL void scatter(struct scatter s, const int64_t *offsets, const void *updates, void *output, index_t task,
                    struct worker *worker) {
    const index_t run_bytes = s.size * s.element_bytes;
    (void)task, (void)worker;
    for (index_t i = 0; i < s.count; i++) {
        char *to = (char *)output + offsets[i] * s.element_bytes;
        if (!s.adds) memcpy(to, (const char *)updates + i * run_bytes, (size_t)run_bytes);
        for (index_t at = 0; s.adds && at < s.size; at++)
            ((float *)output)[offsets[i] + at] += ((const float *)updates)[i * s.size + at];
    }
}

#endif
