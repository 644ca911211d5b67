/* Matrix products and convolutions, as one kernel.
 *
 * A row of the left operand is one output position. Its elements lie in `segments` runs of
 * `depth` floats, at fixed offsets from the row's address: a run is a tap of the window, or a
 * piece of a long row. The right operand is packed as [group][panel][segment][depth][width].
 * There is no padding here; the lowering pads the input first. */
#ifndef MIR_PRODUCT_H
#define MIR_PRODUCT_H

#include "tile.h"

struct product {
    index_t rows, columns;          /* of one group */
    index_t size_z, size_y, size_x; /* a row's number counts (image, z, y, x) */
    index_t stride_image, stride_z, stride_y, stride_x, stride_group;
    index_t segments, depth;
    const index_t *offsets;
    index_t groups;
    enum element element; /* integers come in fours, and `depth` counts those */
    int flip;
    int stacked; /* groups lie below each other in the result, not side by side */

    int tile_rows, tail_rows, width;
    int ragged;           /* a block may end at any row, and not only where a whole tail does */
    int evenly_spaced;    /* the rows of any one tile lie stride_x apart */
    int single_line;      /* and so do all rows */
    int prefetch;         /* the weights are too large to stay in the cache */
    int prefetch_epilogue;    /* and so is the result */
    int costly_epilogue;      /* too much code to repeat for each register */
    index_t row_blocks;   /* the rows are cut into this many equal blocks */
    index_t block_rows;   /* a task is at most this many rows ... */
    index_t block_panels; /* ... by this many panels, */
    index_t pass_segments; /* summed in passes of this many segments */
};

/* Strides and offsets count the left operand's own elements. */
KERNEL const float *product_element(struct product s, const void *a, index_t count) {
    return (const float *)(const void *)((const char *)a + count * element_bytes(s.element));
}

KERNEL const float *product_row(struct product s, const float *a, index_t row) {
    if (s.single_line) return product_element(s, a, row * s.stride_x);
    index_t line = row / s.size_x, plane = line / s.size_y;
    return product_element(s, a, plane / s.size_z * s.stride_image + plane % s.size_z * s.stride_z +
                                     line % s.size_y * s.stride_y + row % s.size_x * s.stride_x);
}

/* Where a tile is, and which pass over it this is. */
struct place {
    index_t group, row, column, first_segment;
    const float *a, *b;
    float *partial; /* the tile's sums between passes */
};

/* One tile of `rows` rows, of which the first `valid` exist. */
KERNEL void product_tile(struct product s, struct place at, int rows,
                         index_t valid, struct lookahead *ahead, EPILOGUE_PARAMETERS) {
    const int vectors = s.width / LANES, one_pass = s.pass_segments >= s.segments;
    const float *a[TILE_ROWS];
    a[0] = product_row(s, at.a, at.row);
    if (s.evenly_spaced || at.row % s.size_x + rows <= s.size_x) {
        UNROLL for (int r = 1; r < rows; r++) a[r] = product_element(s, a[0], smaller(r, valid - 1) * s.stride_x);
    } else {
        UNROLL for (int r = 1; r < rows; r++) a[r] = product_row(s, at.a, at.row + smaller(r, valid - 1));
    }

    const index_t row = (s.stacked ? at.group * s.rows : 0) + at.row;
    const index_t column = (s.stacked ? 0 : at.group * s.columns) + at.column;
    if (s.prefetch_epilogue && at.first_segment + s.pass_segments >= s.segments) {
        ROLLED for (index_t r = 0; r < valid; r++)
            UNROLL for (int c = 0; c < s.width; c += 16)
                if (s.columns % s.width == 0 || at.column + c < s.columns) epilogue(p, d, row + r, column + c, 0, v_zero());
    }

    tile_t sums;
    FREE_REGISTERS();
    if (one_pass || at.first_segment == 0) {
        FOR_TILE(r, rows, v, vectors) sums[r][v] = v_zero();
    } else {
        FOR_TILE(r, rows, v, vectors) sums[r][v] = v_load(at.partial + r * s.width + v * LANES);
    }
    index_t count = one_pass ? s.segments : smaller(s.pass_segments, s.segments - at.first_segment);
    if (!s.prefetch) ahead = NULL;
    ROLLED for (index_t i = 0; i < count; i++) {
        const index_t offset = s.offsets[at.first_segment + i];
        const float *b = at.b + i * s.depth * s.width;
        if (s.element == ELEMENT_FLOAT) tile_accumulate(sums, rows, vectors, a, offset, b, s.depth, ahead);
        else if (s.element == ELEMENT_INT16) tile_accumulate_int16(sums, rows, vectors, a, offset, b, s.depth, ahead);
        else tile_accumulate_int8(sums, rows, vectors, a, offset, b, s.depth, ahead, s.element, s.flip);
    }

    const int finished = one_pass || at.first_segment + count == s.segments;
    if (!finished || s.costly_epilogue) {
        FOR_TILE(r, rows, v, vectors) v_store(at.partial + r * s.width + v * LANES, sums[r][v]);
    }
    if (!finished) return;

    const index_t columns = s.columns % s.width ? s.columns - at.column : s.width;
    if (s.costly_epilogue) {
        ROLLED for (index_t r = 0; r < valid; r++)
            UNROLL for (int c = 0; c < s.width; c += LANES)
                if (c < columns)
                    epilogue(p, d, row + r, column + c, s.columns % LANES ? lanes_of(columns - c) : LANES,
                         v_load(at.partial + r * s.width + c));
        return;
    }
    FOR_TILE(r, rows, v, vectors)
        if (r < valid && v * LANES < columns)
            epilogue(p, d, row + r, column + v * LANES,
                 s.columns % LANES ? lanes_of(columns - v * LANES) : LANES, sums[r][v]);
}

/* All the tiles of one panel, in one pass. */
KERNEL void product_panel(struct product s, struct place at, index_t end_row, const float *next_weights,
                          EPILOGUE_PARAMETERS) {
    const index_t whole_tiles = (end_row - at.row) / s.tile_rows;
    const index_t partial_stride = s.pass_segments >= s.segments ? 0 : s.width;
    struct lookahead ahead = look_ahead(next_weights, s.width, ceil_div(end_row - at.row, s.tile_rows));
    for (index_t tile = 0; tile < whole_tiles; tile++, at.row += s.tile_rows) {
        product_tile(s, at, s.tile_rows, s.tile_rows, &ahead, EPILOGUE);
        at.partial += s.tile_rows * partial_stride;
    }
    for (; s.tail_rows && at.row < end_row; at.row += s.tail_rows) {
        index_t valid = !s.ragged && s.rows % s.tile_rows == s.tail_rows ? s.tail_rows : smaller(end_row - at.row, s.tail_rows);
        product_tile(s, at, s.tail_rows, valid, &ahead, EPILOGUE);
        at.partial += s.tail_rows * partial_stride;
    }
}

/* Tasks count (group, block of rows, block of panels). A pass goes through all the block's panels
 * while its part of the rows is in the cache. Scratch: one tile; or with several passes,
 * (block_rows + tile_rows) * width floats for each panel. */
KERNEL void product(struct product s, const void *a, const void *b,
                    index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    const index_t panels = ceil_div(s.columns, s.width);
    const index_t across = ceil_div(panels, s.block_panels), down = s.row_blocks;
    const index_t block_rows = ceil_div(ceil_div(s.rows, down), s.tile_rows) * s.tile_rows;
    const index_t first_panel = task % across * s.block_panels;
    const index_t end_panel = smaller(first_panel + s.block_panels, panels);
    const index_t segment_size = s.depth * s.width, panel_size = s.segments * segment_size;
    const index_t partial_size = s.pass_segments >= s.segments ? 0 : (s.block_rows + s.tile_rows) * s.width;

    struct place at;
    at.group = s.groups == 1 ? 0 : task / across / down;
    at.row = task / across % down * block_rows;
    if (at.row >= s.rows) return;
    at.a = product_element(s, a, at.group * s.stride_group);
    const float *weights = (const float *)b + at.group * panels * panel_size;
    for (at.first_segment = 0; at.first_segment < s.segments; at.first_segment += s.pass_segments) {
        const index_t next_segment = at.first_segment + s.pass_segments;
        const float *after_pass = next_segment < s.segments
                                      ? weights + first_panel * panel_size + next_segment * segment_size
                                      : weights + end_panel * panel_size;
        for (index_t panel = first_panel; panel < end_panel; panel++) {
            at.column = panel * s.width;
            at.b = weights + panel * panel_size + at.first_segment * segment_size;
            at.partial = worker->scratch + (panel - first_panel) * partial_size;
            product_panel(s, at, smaller(at.row + block_rows, s.rows),
                          panel + 1 < end_panel ? at.b + panel_size : after_pass, EPILOGUE);
        }
    }
}

/* Packs a right operand that is only known at run time. Tasks count (group, panel). */
struct packing {
    index_t depth, columns, stride_group, stride_depth, stride_column;
    int width;
};

KERNEL void packing(struct packing s, const float *from, float *to, index_t task,
                    struct worker *worker) {
    (void)worker;
    const index_t panels = ceil_div(s.columns, s.width), column = task % panels * s.width;
    pack_panel(to + task * s.depth * s.width, s.width,
               from + task / panels * s.stride_group + column * s.stride_column, s.depth,
               s.stride_depth, s.columns - column, s.stride_column);
}

#endif
