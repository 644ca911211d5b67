/* Products of float rows with packed weights. Nothing is rounded but the sums. */
#ifndef MIR_PACKED_PRODUCT_H
#define MIR_PACKED_PRODUCT_H

#include "packed.h"
#include "tile.h"

struct packed_product {
    struct packed weights;
    index_t rows, columns, stride;
    int tile_rows;
    index_t block_rows, block_panels; /* of one task */
    index_t pass_depth;               /* for float rows: how much of a panel is widened at once */
    int group;                        /* for int8 rows: how many elements share a scale */
};

/* The part of the result that a task makes. Tasks count (block of rows, block of panels). */
struct packed_task {
    index_t first_row, rows, first_panel, end_panel;
};

KERNEL struct packed_task packed_task(struct packed_product s, index_t task) {
    const index_t panels = ceil_div(s.columns, s.weights.width), across = ceil_div(panels, s.block_panels);
    const index_t row = task / across * s.block_rows, panel = task % across * s.block_panels;
    const struct packed_task part = {row, smaller(s.block_rows, s.rows - row), panel, smaller(panel + s.block_panels, panels)};
    return part;
}

/* Hands a task's results, which lie as [panel][row][width], to the epilogue. It goes a row at a time,
 * since the rows of a wide result lie far apart, and often in one set of the cache. */
KERNEL void packed_results(struct packed_product s, struct packed_task part, const float *results, EPILOGUE_PARAMETERS) {
    const int width = s.weights.width;
    const index_t first = part.first_panel * width, columns = smaller(part.end_panel * width, s.columns) - first;
    ROLLED for (index_t r = 0; r < part.rows; r++)
        ROLLED for (size_t c = 0; c < (size_t)columns; c += LANES)
            epilogue(p, d, part.first_row + r, first + (index_t)c, s.columns % LANES ? lanes_of(columns - (index_t)c) : LANES,
                     v_load(results + ((index_t)(c / width) * part.rows + r) * width + c % width));
}

/* One row by one panel. Several chains hide the latency of addition. */
#define PACKED_CHAINS (LANES == 1 ? 1 : 4)
KERNEL void packed_row(struct packed w, const float *x, const uint8_t *block, float *results) {
    const int vectors = w.width / LANES;
    vf totals[TILE_VECTORS], zero_points[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = v_zero();
    ROLLED for (index_t at = 0; at < w.blocks; at++, block += packed_block_bytes(w), x += w.block) {
        vf sums[PACKED_CHAINS][TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) zero_points[v] = packed_zero_points(w, block, v);
        FOR_TILE(chain, PACKED_CHAINS, v, vectors) sums[chain][v] = v_zero();
        ROLLED for (index_t first = 0; first < w.block; first += 8) {
            const uint8_t *codes = packed_codes(w, block, first);
            packed_fetch(w, codes, 8);
            FOR_TILE(k, 8, v, vectors)
                sums[k % PACKED_CHAINS][v] += packed_steps(w, codes, k, v, zero_points[v]) * x[first + k];
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            UNROLL for (int chain = 1; chain < PACKED_CHAINS; chain++) sums[0][v] += sums[chain][v];
            totals[v] += sums[0][v] * packed_scales(w, block, v);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) v_store(results + v * LANES, totals[v]);
}

/* Writes `depth` rows of a panel, from `first` on, as floats. */
KERNEL void packed_widen(struct packed w, const uint8_t *panel, index_t first, index_t depth, float *to) {
    ROLLED for (index_t at = first; at < first + depth; at += 8, to += 8 * w.width) {
        const uint8_t *block = panel + at / w.block * packed_block_bytes(w);
        const uint8_t *codes = packed_codes(w, block, at % w.block);
        packed_fetch(w, codes, 8);
        UNROLL for (int v = 0; v < w.width / LANES; v++) {
            const vf scales = packed_scales(w, block, v), zero_points = packed_zero_points(w, block, v);
            UNROLL for (int k = 0; k < 8; k++)
                v_store(to + k * w.width + v * LANES, packed_steps(w, codes, k, v, zero_points) * scales);
        }
    }
}

/* Adds the product of `rows` rows with widened weights to their results. */
KERNEL void packed_float_tile(struct packed_product s, int rows, const float *x, const float *widened, index_t depth,
                              float *results) {
    const int vectors = s.weights.width / LANES;
    const float *a[TILE_ROWS];
    tile_t sums;
    FREE_REGISTERS();
    UNROLL for (int r = 0; r < rows; r++) a[r] = x + r * s.stride;
    FOR_TILE(r, rows, v, vectors) sums[r][v] = v_load(results + (r * vectors + v) * LANES);
    tile_accumulate(sums, rows, vectors, a, 0, widened, depth, NULL);
    FOR_TILE(r, rows, v, vectors) v_store(results + (r * vectors + v) * LANES, sums[r][v]);
}

/* A few rows each read the weights as they lie. More rows share the work of widening them.
 * Scratch: pass_depth rows of a panel, and the task's results. */
KERNEL void packed_product(struct packed_product s, const float *x, const void *weights, index_t task,
                           struct worker *worker, EPILOGUE_PARAMETERS) {
    const struct packed w = s.weights;
    const struct packed_task part = packed_task(s, task);
    const index_t depth = w.blocks * w.block;
    float *widened = worker->scratch, *results = widened + s.pass_depth * w.width;
    x += part.first_row * s.stride;
    for (index_t panel = part.first_panel; panel < part.end_panel; panel++, results += part.rows * w.width) {
        const uint8_t *blocks = packed_block(w, weights, panel, 0);
        if (s.tile_rows == 1 || part.rows < 3) {
            ROLLED for (index_t r = 0; r < part.rows; r++) packed_row(w, x + r * s.stride, blocks, results + r * w.width);
        } else {
            memset(results, 0, (size_t)(part.rows * w.width) * sizeof *results);
            for (index_t k = 0; k < depth; k += s.pass_depth) {
                const index_t count = smaller(s.pass_depth, depth - k);
                index_t r = 0;
                packed_widen(w, blocks, k, count, widened);
#define FLOAT_TILES(height)                         \
    ROLLED for (; r + (height) <= part.rows; r += (height)) \
        packed_float_tile(s, height, x + r * s.stride + k, widened, count, results + r * w.width)
                FLOAT_TILES(s.tile_rows);
                FLOAT_TILES(2);
                FLOAT_TILES(1);
            }
        }
    }
    packed_results(s, part, widened + s.pass_depth * w.width, EPILOGUE);
}

#endif
