/* Elementwise loops. The generated function computes and stores the elements at one position. */
#ifndef MIR_LOOP_H
#define MIR_LOOP_H

#include "base.h"

#if defined(__GNUC__) && !defined(__clang__)
#define INDEPENDENT _Pragma("GCC ivdep")
#else
#define INDEPENDENT
#endif

/* A task is a box of the three block sizes. */
struct loop {
    index_t planes, rows, columns;
    index_t block_planes, block_rows, block_columns;
};

typedef void element_fn(void *const *p, const index_t *d, index_t plane, index_t row, index_t column,
                        int lanes);

/* `step` is how many columns `element` takes at once: 1, or the lanes of a vector. */
KERNEL void loop(struct loop s, index_t task, int step, element_fn *element, void *const *p,
                 const index_t *d) {
    const index_t across = ceil_div(s.columns, s.block_columns), down = ceil_div(s.rows, s.block_rows);
    const index_t first_plane = task / across / down * s.block_planes;
    const index_t first_row = task / across % down * s.block_rows;
    const index_t first_column = task % across * s.block_columns;
    const index_t end_column = smaller(first_column + s.block_columns, s.columns);
    const index_t end_whole = smaller(end_column, s.columns / step * step);
    for (index_t plane = first_plane; plane < smaller(first_plane + s.block_planes, s.planes); plane++)
        for (index_t row = first_row; row < smaller(first_row + s.block_rows, s.rows); row++) {
            INDEPENDENT for (index_t column = first_column; column < end_whole; column += step)
                element(p, d, plane, row, column, step);
            if (s.columns % step && end_column == s.columns)
                element(p, d, plane, row, end_whole, (int)(s.columns % step));
        }
}

/* Fails unless every index is in [-size, size), before a later step reads through them. */
struct check_indices {
    index_t count, size;
};

KERNEL void check_indices(struct check_indices s, const int64_t *indices, index_t task, struct worker *worker) {
    (void)task;
    for (index_t i = 0; i < s.count; i++)
        if (indices[i] < -s.size || indices[i] >= s.size) worker->failed = 1;
}

#endif
