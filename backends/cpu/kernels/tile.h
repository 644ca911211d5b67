/* The register tile behind every matrix product and convolution. */
#ifndef MIR_TILE_H
#define MIR_TILE_H

#include "integer.h"

#define TILE_ROWS 14
#define TILE_VECTORS (LANES < 4 ? 16 : 8)

typedef vf tile_t[TILE_ROWS][TILE_VECTORS];

#define FOR_TILE(r, rows, v, vectors) \
    UNROLL for (int r = 0; r < (rows); r++) UNROLL for (int v = 0; v < (vectors); v++)

/* Weights come from main memory on every run. So while one block of them is in use, its tiles
 * share the work of fetching the next: each multiplication step asks for `step` more bytes. */
struct lookahead {
    uintptr_t address;
    index_t step;
};

KERNEL struct lookahead look_ahead(const float *next_block, int width, index_t tiles) {
    struct lookahead ahead = {(uintptr_t)next_block, ceil_div(width * (index_t)sizeof(float), tiles)};
    return ahead;
}

KERNEL void fetch_ahead(struct lookahead *ahead, index_t steps) {
    if (!ahead) return;
    PREFETCH(ahead->address);
    ROLLED for (index_t at = 64; at < steps * ahead->step; at += 64) PREFETCH(ahead->address + (uintptr_t)at);
    ahead->address += (uintptr_t)(steps * ahead->step);
}

/* Runs the statement for each k < depth, fetching between stretches of them. With narrow vectors a
 * step has no instructions to spare; with wide ones a longer stretch would ask for too much at once. */
#define STRETCH (LANES == 16 ? 1 : 8)
#define FOR_DEPTH(k, depth, ahead, ...)                                                    \
    do {                                                                                   \
        const index_t most = (ahead) ? STRETCH : (depth);                                  \
        ROLLED for (index_t first = 0; first < (depth); first += most) {                   \
            const index_t steps = (depth) % most ? smaller(most, (depth) - first) : most;  \
            fetch_ahead(ahead, steps);                                                     \
            ROLLED for (index_t k = first; k < first + steps; k++) __VA_ARGS__             \
        }                                                                                  \
    } while (0)

/* sums[r] += a[r][offset + k] * b[k], over k < depth; b[k] is a row of `vectors` vectors.
 * `ahead` may be null. */
KERNEL void tile_accumulate(tile_t sums, int rows, int vectors, const float *const *a,
                            index_t offset, const float *b, index_t depth,
                            struct lookahead *ahead) {
    FOR_DEPTH(k, depth, ahead, {
        vf weights[TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            weights[v] = v_load(b + (k * vectors + v) * LANES);
            if (rows > 1) IN_REGISTER(weights[v]);
        }
        FOR_TILE(r, rows, v, vectors) sums[r][v] += weights[v] * a[r][offset + k];
    });
}

/* As tile_accumulate, where each k stands for four bytes, and `offset` counts bytes.
 * Those of `a` are read as `element`,
 * after an exclusive or with `flip`. */
KERNEL void tile_accumulate_int8(tile_t sums, int rows, int vectors, const float *const *a, index_t offset,
                                  const float *b, index_t depth, struct lookahead *ahead,
                                  enum element element, int flip) {
    vi totals[TILE_ROWS][TILE_VECTORS];
    FOR_TILE(r, rows, v, vectors) totals[r][v] = v_bits(sums[r][v]);
    FOR_DEPTH(k, depth, ahead, {
        vi weights[TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            memcpy(&weights[v], (const char *)(b + (k * vectors + v) * LANES), sizeof(vi));
            if (rows > 1) IN_REGISTER(weights[v]);
        }
        UNROLL for (int r = 0; r < rows; r++) {
            int32_t bytes;
            memcpy(&bytes, (const char *)a[r] + offset + 4 * k, 4);
            const vi spread = v_splat_int(bytes) ^ (flip ? INT32_MIN + 0x808080 : 0);
            UNROLL for (int v = 0; v < vectors; v++)
                totals[r][v] = v_dot_int8(totals[r][v], spread, weights[v], element == ELEMENT_UINT8);
        }
    });
    FOR_TILE(r, rows, v, vectors) sums[r][v] = v_from_bits(totals[r][v]);
}

/* As tile_accumulate_int8, where `a` has been widened to int16. For each k, `b` has two rows of pairs of bytes. */
KERNEL void tile_accumulate_int16(tile_t sums, int rows, int vectors, const float *const *a, index_t offset,
                                  const float *b, index_t depth, struct lookahead *ahead) {
    vi totals[TILE_ROWS][TILE_VECTORS];
    FOR_TILE(r, rows, v, vectors) totals[r][v] = v_bits(sums[r][v]);
    FOR_DEPTH(k, depth, ahead, {
        UNROLL for (int odd = 0; odd < 2; odd++) {
            vi weights[TILE_VECTORS];
            UNROLL for (int v = 0; v < vectors; v++)
                weights[v] = v_widen_bytes((const int8_t *)b + ((2 * k + odd) * vectors + v) * 2 * LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                int32_t pair;
                memcpy(&pair, (const char *)a[r] + 2 * offset + 8 * k + 4 * odd, 4);
                UNROLL for (int v = 0; v < vectors; v++)
                    totals[r][v] = v_dot_int16(totals[r][v], v_splat_int(pair), weights[v]);
            }
        }
    });
    FOR_TILE(r, rows, v, vectors) sums[r][v] = v_from_bits(totals[r][v]);
}

/* c = a @ b for one tile, where `a` and `c` are plain rows. */
KERNEL void tile_product(int rows, int vectors, const float *a, index_t a_stride, const float *b,
                         index_t depth, float *c, index_t c_stride, struct lookahead *ahead) {
    const float *a_rows[TILE_ROWS];
    tile_t sums;
    FREE_REGISTERS();
    UNROLL for (int r = 0; r < rows; r++) a_rows[r] = a + r * a_stride;
    FOR_TILE(r, rows, v, vectors) sums[r][v] = v_zero();
    tile_accumulate(sums, rows, vectors, a_rows, 0, b, depth, ahead);
    FOR_TILE(r, rows, v, vectors) v_store(c + r * c_stride + v * LANES, sums[r][v]);
}

/* Copies `columns` columns of a strided matrix into a panel of `width`, filling with zeros. */
KERNEL void pack_panel(float *panel, int width, const float *from, index_t depth,
                       index_t depth_stride, index_t columns, index_t column_stride) {
    if (column_stride == 1) {
        for (index_t k = 0; k < depth; k++)
            UNROLL for (int at = 0; at < width; at += LANES) {
                vf x = v_zero();
                if (at < columns) x = v_load_some(from + k * depth_stride + at, lanes_of(columns - at));
                v_store(panel + k * width + at, x);
            }
        return;
    }
    const index_t in_squares = depth_stride == 1 ? depth / LANES * LANES : 0;
    ROLLED for (index_t at = 0; at < width; at += LANES)
        ROLLED for (index_t k = 0; k < in_squares; k += LANES) {
            vf square[LANES];
            UNROLL for (int i = 0; i < LANES; i++)
                square[i] = at + i < columns ? v_load(from + (at + i) * column_stride + k) : v_zero();
            v_transpose(square);
            UNROLL for (int i = 0; i < LANES; i++) v_store(panel + (k + i) * width + at, square[i]);
        }
    for (index_t k = in_squares; k < depth; k++)
        ROLLED for (index_t at = 0; at < width; at++)
            panel[k * width + at] = at < columns ? from[k * depth_stride + at * column_stride] : 0.0f;
}

#endif
