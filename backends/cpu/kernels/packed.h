/* Weights that stay as narrow as the model has them: 4-bit or 8-bit integers, float16 or bfloat16.
 *
 * A matrix lies as [panel of `width` columns][block of the depth]. A block of integers holds a
 * scale for each column, maybe a zero point for each as bfloat16, and then the codes. Those lie as
 * [word][column], where a 32-bit word has 4 or 8 neighbours along the depth. Bytes are signed.
 * Nibbles are not: byte i has element i in its low half and element i + 4 in its high half.
 * 16-bit floats are one block, with no scales, as [depth][column]. */
#ifndef MIR_PACKED_H
#define MIR_PACKED_H

#include "half.h"

struct packed {
    int bits;                 /* of a weight: 4, 8 or 16 */
    enum precision precision; /* of the scales, or of 16-bit weights */
    int has_zero_points;
    float zero_point; /* the one that serves all, if there are no others */
    int width;
    index_t block, blocks; /* a block is a multiple of 8 deep */
};

/* How far ahead of their use weights are fetched from main memory, in bytes. */
#define PACKED_LOOKAHEAD 2048

KERNEL index_t packed_scale_bytes(struct packed w) { return w.bits == 16 ? 0 : w.width * precision_bytes(w.precision); }
KERNEL index_t packed_header_bytes(struct packed w) { return packed_scale_bytes(w) + w.has_zero_points * 2 * w.width; }
KERNEL index_t packed_block_bytes(struct packed w) { return packed_header_bytes(w) + w.block / 8 * w.bits * w.width; }

KERNEL const uint8_t *packed_block(struct packed w, const void *weights, index_t panel, index_t block) {
    return (const uint8_t *)weights + (panel * w.blocks + block) * packed_block_bytes(w);
}

/* The codes of a block from depth `k` on, which is a multiple of 8. */
KERNEL const uint8_t *packed_codes(struct packed w, const uint8_t *block, index_t k) {
    return block + packed_header_bytes(w) + k / 8 * w.bits * w.width;
}

/* Asks for as many bytes as `depth` codes take, some way ahead. */
KERNEL void packed_fetch(struct packed w, const uint8_t *codes, index_t depth) {
    UNROLL for (index_t at = 0; at < depth / 8 * w.bits * w.width; at += 64)
        PREFETCH_NEAR((uintptr_t)codes + PACKED_LOOKAHEAD + (uintptr_t)at);
}

/* These give vector `v` of a panel's columns. */
KERNEL vf packed_scales(struct packed w, const uint8_t *block, int v) {
    return w.bits == 16 ? v_splat(1.0f) : v_reals_at(block, w.precision, v * LANES, LANES);
}

KERNEL vf packed_zero_points(struct packed w, const uint8_t *block, int v) {
    if (!w.has_zero_points) return v_splat(w.zero_point);
    return v_reals_at(block + packed_scale_bytes(w), BFLOAT16, v * LANES, LANES);
}

KERNEL vi packed_words(struct packed w, const uint8_t *codes, int word, int v) {
    vi words;
    memcpy(&words, codes + 4 * (word * w.width + v * LANES), sizeof words);
    return words;
}

/* The field of `bits` bits at `place`, read as signed. */
KERNEL vi v_signed_field(vi words, int place, int bits) {
#if LANES == 1
    return (int32_t)((uint32_t)words << (32 - bits - place)) >> (32 - bits);
#else
    return (vi)((vu)words << (32 - bits - place)) >> (32 - bits);
#endif
}

/* The weights at depth `k` < 8 of `codes`, less their zero points but not yet scaled. */
KERNEL vf packed_steps(struct packed w, const uint8_t *codes, int k, int v, vf zero_points) {
    if (w.bits == 16) return v_reals_at(codes, w.precision, k * w.width + v * LANES, LANES);
    if (w.bits == 8) return v_to_float(v_signed_field(packed_words(w, codes, k / 4, v), k % 4 * 8, 8)) - zero_points;
    const vi words = packed_words(w, codes, 0, v);
    const int place = k % 4 * 8 + k / 4 * 4;
    if (!w.has_zero_points && w.zero_point == 8) /* flipping a nibble's top bit subtracts 8 */
        return v_to_float(v_signed_field(words ^ (INT32_MIN + 0x08888888), place, 4));
    return v_to_float(words >> place & 15) - zero_points;
}

/* Rows of an embedding table, which are the columns of its packed form. A task is one index. */
struct packed_gather {
    struct packed weights;
    index_t columns, depth;
};

KERNEL void packed_gather(struct packed_gather s, const void *weights, const int64_t *indices, float *to,
                          index_t task, struct worker *worker) {
    const struct packed w = s.weights;
    const index_t column = (index_t)indices[task] + (indices[task] < 0 ? s.columns : 0);
    if (indices[task] < -s.columns || indices[task] >= s.columns) {
        worker->failed = 1;
        return;
    }
    const index_t lane = column % w.width;
    for (index_t first = 0; first < s.depth; first += w.block) {
        const uint8_t *block = packed_block(w, weights, column / w.width, first / w.block);
        const uint8_t *codes = packed_codes(w, block, 0) + 4 * lane;
        const float scale = real_at(block, w.precision, lane);
        const float zero = w.has_zero_points ? real_at(block + packed_scale_bytes(w), BFLOAT16, lane) : w.zero_point;
        for (index_t k = 0; k < smaller(w.block, s.depth - first); k++) {
            const uint8_t byte = codes[k / (32 / w.bits) * 4 * w.width + k % 4];
            const int code = w.bits == 8 ? (int8_t)byte : byte >> (k & 4) & 15;
            to[task * s.depth + first + k] = ((float)code - zero) * scale;
        }
    }
}

#endif
