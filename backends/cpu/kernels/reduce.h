/* Reduces the middle axis of a dense tensor of (rows, count, columns). */
#ifndef MIR_REDUCE_H
#define MIR_REDUCE_H

#include "vector.h"

#define REDUCE_VECTORS 4
#define REDUCE_RUN 256 /* long sums are taken in runs, which bounds their rounding error */

enum reduce_kind { REDUCE_SUM, REDUCE_PRODUCT, REDUCE_MAX, REDUCE_MIN };

struct reduce {
    enum reduce_kind kind;
    index_t rows, count, columns;
    index_t block_rows, block_columns; /* of a task */
    int last;                          /* for arg_reduce: whether the last of equal extremes wins */
};

KERNEL vf reduce_start(enum reduce_kind kind) {
    return v_splat(kind == REDUCE_SUM ? 0.0f : kind == REDUCE_PRODUCT ? 1.0f : kind == REDUCE_MAX ? -INFINITY : INFINITY);
}

KERNEL vf reduce_pair(enum reduce_kind kind, vf a, vf b) {
    return kind == REDUCE_SUM ? a + b : kind == REDUCE_PRODUCT ? a * b : kind == REDUCE_MAX ? v_max(a, b) : v_min(a, b);
}

/* Reduces `count` groups of `vectors` vectors, `stride` floats apart; the last vector has `lanes`. */
KERNEL void reduce_down(enum reduce_kind kind, vf *totals, int vectors, int lanes, const float *x,
                        index_t count, index_t stride) {
    UNROLL for (int v = 0; v < vectors; v++) totals[v] = reduce_start(kind);
    for (index_t first = 0; first < count; first += REDUCE_RUN) {
        vf run[REDUCE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) run[v] = reduce_start(kind);
        for (index_t i = first; i < smaller(first + REDUCE_RUN, count); i++)
            UNROLL for (int v = 0; v < vectors; v++)
                run[v] = reduce_pair(kind, run[v], v_load_some(x + i * stride + v * LANES, v + 1 < vectors ? LANES : lanes));
        UNROLL for (int v = 0; v < vectors; v++) totals[v] = reduce_pair(kind, totals[v], run[v]);
    }
}

/* The result is in every lane. */
KERNEL vf reduce_along(enum reduce_kind kind, const float *x, index_t count) {
    const index_t group = REDUCE_VECTORS * LANES;
    vf totals[REDUCE_VECTORS];
    reduce_down(kind, totals, REDUCE_VECTORS, LANES, x, count / group, group);
    UNROLL for (int v = 1; v < REDUCE_VECTORS; v++) totals[0] = reduce_pair(kind, totals[0], totals[v]);
    for (index_t at = count / group * group; at < count; at += LANES) {
        const int lanes = lanes_of(count - at);
        totals[0] = reduce_pair(kind, totals[0], v_select(v_first(lanes), v_load_some(x + at, lanes), reduce_start(kind)));
    }
    if (kind == REDUCE_SUM) return v_splat(v_sum_lanes(totals[0]));
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2)
        totals[0] = reduce_pair(kind, totals[0], v_swap_lanes(totals[0], distance));
    return totals[0];
}

KERNEL void reduce(struct reduce s, const float *input, index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    const index_t across = ceil_div(s.columns, s.block_columns);
    const index_t first_row = task / across * s.block_rows, first_column = task % across * s.block_columns;
    const index_t end = smaller(first_column + s.block_columns, s.columns);
    (void)worker;
    for (index_t row = first_row; row < smaller(first_row + s.block_rows, s.rows); row++) {
        const float *x = input + row * s.count * s.columns;
        if (s.columns == 1) {
            epilogue(p, d, row, 0, 1, reduce_along(s.kind, x, s.count));
            continue;
        }
        vf totals[REDUCE_VECTORS];
        index_t at = first_column;
        for (; at + REDUCE_VECTORS * LANES <= end; at += REDUCE_VECTORS * LANES) {
            reduce_down(s.kind, totals, REDUCE_VECTORS, LANES, x + at, s.count, s.columns);
            UNROLL for (int v = 0; v < REDUCE_VECTORS; v++) epilogue(p, d, row, at + v * LANES, LANES, totals[v]);
        }
        FOR_VECTORS(c, lanes, end - at, {
            reduce_down(s.kind, totals, 1, lanes, x + at + c, s.count, s.columns);
            epilogue(p, d, row, at + c, lanes, totals[0]);
        });
    }
}

/* The first or last place of `wanted`, or of a NaN, among a few elements; or -1. */
KERNEL index_t find_in_run(const float *x, index_t count, vf wanted, int last) {
    vf best = v_zero(); /* the rank of a match: from 1 for the least welcome place */
    FOR_VECTORS(at, lanes, count, {
        const vf next = v_load_some(x + at, lanes), place = v_lane_numbers() + (float)at;
        const vi matches = ((next == wanted) | (next != next)) & v_first(lanes);
        best = v_at_least(best, v_select(matches, last ? place + 1.0f : (float)count - place, v_zero()));
    });
    const index_t rank = (index_t)v_largest_lane(best);
    return rank == 0 ? -1 : last ? rank - 1 : count - rank;
}

/* The position of each row's extreme, where columns is 1. A NaN counts as the extreme. */
KERNEL void arg_reduce(struct reduce s, const float *input, int64_t *output, index_t task, struct worker *worker) {
    const index_t runs = ceil_div(s.count, REDUCE_RUN);
    (void)worker;
    for (index_t row = task * s.block_rows; row < smaller((task + 1) * s.block_rows, s.rows); row++) {
        const float *x = input + row * s.count;
        const vf extreme = reduce_along(s.kind, x, s.count);
        index_t first = 0, found = -1;
        for (index_t run = 0; run < runs && found < 0; run++) {
            first = (s.last ? runs - 1 - run : run) * REDUCE_RUN;
            found = find_in_run(x + first, smaller(REDUCE_RUN, s.count - first), extreme, s.last);
        }
        output[row] = first + found;
    }
}

#endif
