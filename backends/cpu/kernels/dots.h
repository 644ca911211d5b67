/* A product of so few columns that they would leave most lanes idle. Vectors run along the depth
 * instead, and their lanes are summed at the end. The weights are packed as
 * [group][segment][vector of the depth][column][lane], filled out with zeros. */
#ifndef MIR_DOTS_H
#define MIR_DOTS_H

#include "product.h"

/* Tasks count (group, block of rows). The last row fills the last tile. */
KERNEL void dots(struct product s, const float *input, const float *weights, index_t task,
                 struct worker *worker, EPILOGUE_PARAMETERS) {
    const int columns = (int)s.columns;
    const index_t down = ceil_div(s.rows, s.block_rows), group = s.groups == 1 ? 0 : task / down;
    const index_t first = task % down * s.block_rows, end = smaller(first + s.block_rows, s.rows);
    const index_t segment_size = ceil_div(s.depth, LANES) * LANES * columns;
    (void)worker;
    for (index_t row = first; row < end; row += s.tile_rows) {
        const float *a[TILE_ROWS];
        tile_t sums;
        UNROLL for (int r = 0; r < s.tile_rows; r++)
            a[r] = product_row(s, input + group * s.stride_group, smaller(row + r, end - 1));
        FOR_TILE(r, s.tile_rows, c, columns) sums[r][c] = v_zero();
        ROLLED for (index_t segment = 0; segment < s.segments; segment++) {
            const float *b = weights + (group * s.segments + segment) * segment_size;
            FOR_VECTORS(k, lanes, s.depth, {
                UNROLL for (int r = 0; r < s.tile_rows; r++) {
                    vf x = v_load_some(a[r] + s.offsets[segment] + k, lanes);
                    IN_REGISTER(x);
                    UNROLL for (int c = 0; c < columns; c++) sums[r][c] += x * v_load(b + k * columns + c * LANES);
                }
            });
        }
        float totals[TILE_ROWS][LANES];
        FOR_TILE(r, s.tile_rows, c, columns) totals[r][c] = v_sum_lanes(sums[r][c]);
        ROLLED for (index_t r = 0; r < smaller(s.tile_rows, end - row); r++)
            epilogue(p, d, (s.stacked ? group * s.rows : 0) + row + r, s.stacked ? 0 : group * columns, columns,
                 v_load_some(totals[r], columns));
    }
}

#endif
