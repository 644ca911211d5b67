/* softmax(query @ key.T * scale + mask) @ value, a block of queries at a time, so that the scores
 * never leave the cache. The result's rows count (batch, query, head). */
#ifndef MIR_ATTENTION_H
#define MIR_ATTENTION_H

#include "rows.h"
#include "tile.h"

/* Strides of a tensor of (batch, heads, length, depth). */
struct heads {
    index_t batch, head, row, column;
};

struct attention {
    index_t heads, shared_heads; /* each head of keys and values serves `shared_heads` of queries */
    index_t queries, keys, depth, value_depth;
    struct heads query, key, value, mask;
    float scale;
    int masked, causal, zero_masked_rows, zero_nan_rows;
    int mask_fills;
    float fill_limit; /* with mask_fills, a mask of this or less replaces its score */
    int tile_rows, key_width, value_width;
    index_t block_rows; /* queries in a task, a multiple of tile_rows */
};

KERNEL const float *head_of(const float *data, struct heads strides, index_t batch, index_t head) {
    return data + batch * strides.batch + head * strides.head;
}

/* Turns one row of scores into exponentials in place. Returns what they must be multiplied by. */
KERNEL float attention_weights(struct attention s, float *scores, const float *mask, index_t query) {
    const index_t seen = s.causal ? smaller(query + 1, s.keys) : s.keys;
    if (s.masked)
        FOR_VECTORS(at, lanes, seen, {
            const vf added = v_read(mask + at * s.mask.column, s.mask.column, lanes);
            const vf sum = v_load(scores + at) + added;
            v_store(scores + at, s.mask_fills ? v_select(added <= v_splat(s.fill_limit), added, sum) : sum);
        });
    float largest = row_largest(scores, seen);
    if (s.zero_masked_rows && largest == -INFINITY) largest = 0.0f;
    const float sum = row_exponentials(scores, seen, largest, scores, 0);
    const int dropped = s.zero_nan_rows && sum != sum;
    for (index_t at = dropped ? 0 : seen; at < s.keys; at++) scores[at] = 0.0f;
    return dropped || (s.zero_masked_rows && sum == 0.0f) ? 0.0f : 1.0f / sum;
}

/* Tasks count (batch, head, block of queries). Scratch holds the head's packed keys and values,
 * then for each query of the block: its scores, one tile's width of results, itself, its factor. */
KERNEL void attention(struct attention s, const float *query, const float *key, const float *value,
                      const float *mask, index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    const index_t blocks = ceil_div(s.queries, s.block_rows), first = task % blocks * s.block_rows;
    const index_t head = task / blocks % s.heads, batch = task / blocks / s.heads;
    const index_t count = smaller(s.block_rows, s.queries - first), rows = ceil_div(count, s.tile_rows) * s.tile_rows;
    const index_t key_span = ceil_div(s.keys, s.key_width) * s.key_width;
    const index_t value_span = ceil_div(s.value_depth, s.value_width) * s.value_width;
    float *keys = worker->scratch, *values = keys + key_span * s.depth, *scores = values + value_span * s.keys;
    float *results = scores + s.block_rows * key_span, *queries = results + s.block_rows * s.value_width;
    float *factors = queries + s.block_rows * s.depth;

    if (worker->held != task / blocks / s.shared_heads) {
        worker->held = task / blocks / s.shared_heads;
        key = head_of(key, s.key, batch, head / s.shared_heads);
        value = head_of(value, s.value, batch, head / s.shared_heads);
        for (index_t at = 0; at < s.keys; at += s.key_width)
            pack_panel(keys + at * s.depth, s.key_width, key + at * s.key.row, s.depth, s.key.column, s.keys - at, s.key.row);
        for (index_t at = 0; at < s.value_depth; at += s.value_width)
            pack_panel(values + at * s.keys, s.value_width, value + at * s.value.column, s.keys, s.value.row,
                       s.value_depth - at, s.value.column);
    }
    for (index_t r = 0; r < rows; r++) { /* the last query fills the last tile */
        const float *from = head_of(query, s.query, batch, head) + (first + smaller(r, count - 1)) * s.query.row;
        FOR_VECTORS(at, lanes, s.depth,
                    v_store_some(queries + r * s.depth + at, lanes,
                                 v_read(from + at * s.query.column, s.query.column, lanes) * s.scale));
    }
    for (index_t at = 0; at < (s.causal ? smaller(first + count, s.keys) : s.keys); at += s.key_width)
        for (index_t r = 0; r < rows; r += s.tile_rows)
            tile_product(s.tile_rows, s.key_width / LANES, queries + r * s.depth, s.depth, keys + at * s.depth,
                         s.depth, scores + r * key_span + at, key_span, NULL);
    for (index_t r = 0; r < count; r++)
        factors[r] = attention_weights(s, scores + r * key_span,
                                       s.masked ? head_of(mask, s.mask, batch, head) + (first + r) * s.mask.row : NULL,
                                       first + r);
    memset(scores + count * key_span, 0, (size_t)((rows - count) * key_span) * sizeof(float));
    for (index_t at = 0; at < s.value_depth; at += s.value_width) {
        for (index_t r = 0; r < rows; r += s.tile_rows)
            tile_product(s.tile_rows, s.value_width / LANES, scores + r * key_span, key_span, values + at * s.keys,
                         s.keys, results + r * s.value_width, s.value_width, NULL);
        for (index_t r = 0; r < count; r++)
            FOR_VECTORS(c, lanes, smaller(s.value_width, s.value_depth - at),
                        epilogue(p, d, (batch * s.queries + first + r) * s.heads + head, at + c, lanes,
                             v_load(results + r * s.value_width + c) * factors[r]));
    }
}

#endif
