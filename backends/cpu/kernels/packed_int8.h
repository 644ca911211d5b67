/* Products of packed integer weights with rows that are first rounded to int8, in groups that share a scale.
 *
 * A rounded row holds its bytes, and then two floats for each group: its scale, and the sum of
 * its rounded elements, by which the weights' zero points are taken out. */
#ifndef MIR_PACKED_INT8_H
#define MIR_PACKED_INT8_H

#include "packed_product.h"

struct round_rows {
    index_t rows, depth, stride, block_rows;
    int group; /* 8, 16 or 32 */
};

/* The largest lane, or the sum of the lanes, in every lane. */
KERNEL vf v_fold_lanes(vf x, int adds) {
    UNROLL for (int distance = LANES / 2; distance > 0; distance /= 2)
        x = adds ? x + v_swap_lanes(x, distance) : v_at_least(x, v_swap_lanes(x, distance));
    return x;
}

/* A group that holds NaN or an infinity gets a NaN sum, which reaches every result of its row. */
KERNEL void round_rows(struct round_rows s, const float *input, float *output, index_t task, struct worker *worker) {
    (void)worker;
    for (index_t row = task * s.block_rows; row < smaller((task + 1) * s.block_rows, s.rows); row++) {
        const float *x = input + row * s.stride;
        float *rounded = output + row * (s.depth / 4 + s.depth / s.group * 2), *factors = rounded + s.depth / 4;
        for (index_t first = 0; first < s.depth; first += s.group, factors += 2) {
            vf largest = v_splat(127 * FLT_MIN), sum = v_zero();
            FOR_VECTORS(at, lanes, s.group, largest = v_at_least(largest, v_abs(v_load_some(x + first + at, lanes))));
            largest = v_fold_lanes(largest, 0);
            const vf scale = largest * (1.0f / 127), inverse = 127.0f / largest;
            FOR_VECTORS(at, lanes, s.group, {
                const vf steps = v_round(v_load_some(x + first + at, lanes) * inverse);
                v_store_bytes((int8_t *)rounded + first + at, lanes, v_truncate(v_select(steps == steps, steps, v_zero())));
                sum += steps;
            });
            sum = v_fold_lanes(sum, 1) * scale;
            factors[0] = LANE(scale, 0), factors[1] = LANE(sum, 0);
        }
    }
}

/* Sums of four products of weights with int8 elements. On x86 the weights are the unsigned operand.
 * Without VNNI, nibbles are summed in 16 bits: a group of 32 reaches 16 * 15 * 127, which fits. */
#if (LANES == 16 && defined(__AVX512VNNI__)) || (LANES == 8 && defined(__AVXVNNI__))
#define BYTE_BIAS 128
KERNEL vi packed_dot(vi sums, vi weights, vi x, int bits) {
    return v_dot_int8(sums, bits == 8 ? weights ^ (INT32_MIN + 0x808080) : weights, x, 1);
}
KERNEL vi packed_sums(vi sums, int bits) { return (void)bits, sums; }
#elif LANES == 8 || (LANES == 16 && defined(__AVX512BW__))
#define BYTE_BIAS 0
KERNEL vi packed_dot(vi sums, vi weights, vi x, int bits) {
    if (bits == 4) return X86(add_epi16, M(sums), M(X86(maddubs_epi16, M(weights), M(x))));
#if LANES == 8 /* x is never -128, so it can take the weights' signs */
    const vi pairs = X86(maddubs_epi16, M(X86(abs_epi8, M(weights))), M(X86(sign_epi8, M(x), M(weights))));
    return sums + X86(madd_epi16, M(pairs), M(v_splat_int(0x10001)));
#else
    return v_dot_int8(sums, x, weights, 0);
#endif
}
KERNEL vi packed_sums(vi sums, int bits) { return bits == 4 ? X86(madd_epi16, M(sums), M(v_splat_int(0x10001))) : sums; }
#else
#define BYTE_BIAS 0
KERNEL vi packed_dot(vi sums, vi weights, vi x, int bits) { return (void)bits, v_dot_int8(sums, x, weights, 0); }
KERNEL vi packed_sums(vi sums, int bits) { return (void)bits, sums; }
#endif

/* Stops a compiler from forming all of a tile's products before it sums any, which would spill them. */
#if LANES >= 8
#define SUMMED_IN_TURN(vector) __asm__ volatile("" : "+v"(vector))
#else
#define SUMMED_IN_TURN(vector) ((void)0)
#endif

/* `rows` rounded rows by one panel. A single row's totals stay in registers; a tile's lie in `results`. */
KERNEL void packed_int8_tile(struct packed_product s, int rows, const float *x, const uint8_t *block, float *results) {
    const struct packed w = s.weights;
    const int vectors = w.width / LANES;
    const float bias = w.bits == 8 ? BYTE_BIAS : 0;
    const float *factors = x + w.blocks * w.block / 4;
    vf totals[TILE_VECTORS];
    FREE_REGISTERS();
    FOR_TILE(r, rows, v, vectors) v_store(results + (r * vectors + v) * LANES, totals[v] = v_zero());
    ROLLED for (index_t at = 0; at < w.blocks; at++, block += packed_block_bytes(w))
        ROLLED for (index_t first = 0; first < w.block; first += s.group, x += s.group / 4, factors += 2) {
            const uint8_t *codes = packed_codes(w, block, first);
            vi sums[TILE_ROWS][TILE_VECTORS];
            if (rows == 1) packed_fetch(w, codes, s.group + 8);
            FOR_TILE(r, rows, v, vectors) sums[r][v] = v_splat_int(0);
            UNROLL for (int quad = 0; quad < s.group / 4; quad++) {
                vi weights[TILE_VECTORS];
                UNROLL for (int v = 0; v < vectors; v++) {
                    weights[v] = packed_words(w, codes, w.bits == 4 ? quad / 2 : quad, v);
                    if (w.bits == 4) weights[v] = weights[v] >> (quad % 2 * 4) & 0x0F0F0F0F;
                }
                UNROLL for (int r = 0; r < rows; r++) {
                    int32_t bytes;
                    memcpy(&bytes, x + r * s.stride + quad, sizeof bytes);
                    UNROLL for (int v = 0; v < vectors; v++) {
                        sums[r][v] = packed_dot(sums[r][v], weights[v], v_splat_int(bytes), w.bits);
                        SUMMED_IN_TURN(sums[r][v]);
                    }
                }
            }
            UNROLL for (int v = 0; v < vectors; v++) {
                const vf scales = packed_scales(w, block, v), zero_points = packed_zero_points(w, block, v) + bias;
                UNROLL for (int r = 0; r < rows; r++) {
                    const float *factor = factors + r * s.stride;
                    float *total = results + (r * vectors + v) * LANES;
                    const vf sum = v_to_float(packed_sums(sums[r][v], w.bits)) * factor[0] - v_rounded(zero_points * factor[1]);
                    if (rows == 1) totals[v] += sum * scales;
                    else v_store(total, v_load(total) + sum * scales);
                }
            }
        }
    UNROLL for (int v = 0; rows == 1 && v < vectors; v++) v_store(results + v * LANES, totals[v]);
}

/* Scratch: the task's results. */
KERNEL void packed_int8_product(struct packed_product s, const float *x, const void *weights, index_t task,
                                struct worker *worker, EPILOGUE_PARAMETERS) {
    const struct packed w = s.weights;
    const struct packed_task part = packed_task(s, task);
    const index_t panel_bytes = w.blocks * packed_block_bytes(w);
    float *results = worker->scratch;
    x += part.first_row * s.stride;
    for (index_t panel = part.first_panel; panel < part.end_panel; panel++, results += part.rows * w.width) {
        const uint8_t *blocks = packed_block(w, weights, panel, 0);
        index_t r = 0, fetched = 0;
        for (; s.tile_rows > 1 && r + s.tile_rows <= part.rows; r += s.tile_rows) {
            for (; fetched * part.rows < (r + s.tile_rows) * panel_bytes; fetched += 64) /* each tile's share of the next panel */
                PREFETCH((uintptr_t)blocks + (uintptr_t)(panel_bytes + fetched));
            packed_int8_tile(s, s.tile_rows, x + r * s.stride, blocks, results + r * w.width);
        }
        ROLLED for (; r < part.rows; r++) packed_int8_tile(s, 1, x + r * s.stride, blocks, results + r * w.width);
    }
    packed_results(s, part, worker->scratch, EPILOGUE);
}

#endif
