/* Copies floats that lie along the rows of a matrix to where they lie along its columns. */
#ifndef MIR_TRANSPOSE_H
#define MIR_TRANSPOSE_H

#include "vector.h"

struct transpose {
    index_t rows, columns;
    index_t from_plane, from_column, to_plane, to_row; /* strides; the other two are 1 */
    index_t block; /* a task is this many rows by as many columns */
};

KERNEL void transpose_square(struct transpose s, const float *from, float *to, int rows, int columns) {
    vf square[LANES];
    UNROLL for (int c = 0; c < LANES; c++) square[c] = c < columns ? v_load_some(from + c * s.from_column, rows) : v_zero();
    v_transpose(square);
    UNROLL for (int r = 0; r < LANES; r++)
        if (r < rows) v_store_some(to + r * s.to_row, columns, square[r]);
}

/* Tasks count (plane, block of rows, block of columns). */
KERNEL void transpose(struct transpose s, const float *input, float *output, index_t task, struct worker *worker) {
    const index_t across = ceil_div(s.columns, s.block), down = ceil_div(s.rows, s.block);
    const index_t plane = task / across / down, top = task / across % down * s.block, left = task % across * s.block;
    (void)worker;
    for (index_t row = top; row < smaller(top + s.block, s.rows); row += LANES)
        for (index_t column = left; column < smaller(left + s.block, s.columns); column += LANES) {
            const float *from = input + plane * s.from_plane + column * s.from_column + row;
            float *to = output + plane * s.to_plane + row * s.to_row + column;
            const int rows = lanes_of(s.rows - row), columns = lanes_of(s.columns - column);
            if (rows == LANES && columns == LANES) transpose_square(s, from, to, LANES, LANES);
            else transpose_square(s, from, to, rows, columns);
        }
}

#endif
