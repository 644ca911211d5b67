/* softmax(query @ key.T * scale + mask) @ value, a block of queries at a time, so that the scores
 * never leave the cache. The result's rows count (batch, query, head). */
#ifndef MIR_ATTENTION_H
#define MIR_ATTENTION_H

#include "attention_parts.h"
#include "tile.h"

/* One head of keys or values as floats. If they are narrower, they are written to `room`, and `strides` changes. */
KERNEL const float *float_head(struct attention s, const void *array, struct heads *strides, index_t batch, index_t head,
                               index_t depth, float *room) {
    const index_t first = row_of(*strides, batch, head, 0);
    if (s.precision == FLOAT32) return (const float *)array + first;
    for (index_t row = 0; row < s.keys; row++)
        FOR_VECTORS(at, lanes, depth,
                    v_store_some(room + row * depth + at, lanes, v_reals_at(array, s.precision, first + row * strides->row + at, lanes)));
    strides->row = depth;
    return room;
}

KERNEL void pack_head(struct attention s, struct attention_operands in, index_t batch, index_t head, float *keys,
                      float *values, float *room) {
    const float *key = float_head(s, in.key, &s.key, batch, head, s.depth, room);
    for (index_t at = 0; at < s.keys; at += s.key_width)
        pack_panel(keys + at * s.depth, s.key_width, key + at * s.key.row, s.depth, s.key.column, s.keys - at, s.key.row);
    const float *value = float_head(s, in.value, &s.value, batch, head, s.value_depth, room);
    for (index_t at = 0; at < s.value_depth; at += s.value_width)
        pack_panel(values + at * s.keys, s.value_width, value + at * s.value.column, s.keys, s.value.row,
                   s.value_depth - at, s.value.column);
}

/* Tasks count (batch, head, block of queries). Scratch holds the head's packed keys and values; then for
 * each query of the block its scores with a vector to spare, one tile's width of results, itself, and the
 * sum of its weights; then, for 16-bit keys and values, one head of either as floats. */
KERNEL void attention_block(struct attention s, struct attention_operands in, index_t task, struct worker *worker,
                            EPILOGUE_PARAMETERS) {
    const index_t blocks = ceil_div(s.queries, s.block_rows), first = task % blocks * s.block_rows;
    const index_t head = task / blocks % s.heads, batch = task / blocks / s.heads;
    const index_t count = smaller(s.block_rows, s.queries - first), rows = ceil_div(count, s.tile_rows) * s.tile_rows;
    const index_t key_span = ceil_div(s.keys, s.key_width) * s.key_width, stride = key_span + LANES;
    const index_t value_span = ceil_div(s.value_depth, s.value_width) * s.value_width;
    float *keys = worker->scratch, *values = keys + key_span * s.depth, *scores = values + value_span * s.keys;
    float *results = scores + s.block_rows * stride, *queries = results + s.block_rows * s.value_width;
    float *sums = queries + s.block_rows * s.depth, largest;
    const struct span needed = needed_keys(s, in, batch, first, count);

    if (worker->held != task / blocks / s.shared_heads) {
        worker->held = task / blocks / s.shared_heads;
        pack_head(s, in, batch, head / s.shared_heads, keys, values, sums + s.block_rows);
    }
    for (index_t r = 0; r < rows; r++) /* the last query fills the last tile */
        scaled_query(s, in.query + row_of(s.query, batch, head, first + smaller(r, count - 1)), queries + r * s.depth);
    const index_t end = s.causal ? smaller(first + count, needed.end) : needed.end;
    for (index_t at = needed.first / s.key_width * s.key_width; at < end; at += s.key_width)
        for (index_t r = 0; r < rows; r += s.tile_rows)
            tile_product(s.tile_rows, s.key_width / LANES, queries + r * s.depth, s.depth, keys + at * s.depth,
                         s.depth, scores + r * stride + at, stride, NULL);
    for (index_t r = 0; r < count; r++)
        sums[r] = attention_weights(s, in, batch, head, first + r, needed, scores + r * stride + needed.first, &largest);
    memset(scores + count * stride, 0, (size_t)((rows - count) * stride) * sizeof(float));
    for (index_t at = 0; at < s.value_depth; at += s.value_width) {
        for (index_t r = 0; r < rows; r += s.tile_rows)
            tile_product(s.tile_rows, s.value_width / LANES, scores + r * stride + needed.first, stride,
                         values + at * s.keys + needed.first * s.value_width, needed.end - needed.first,
                         results + r * s.value_width, s.value_width, NULL);
        for (index_t r = 0; r < count; r++)
            if (sums[r] > 0.0f)
                FOR_VECTORS(c, lanes, smaller(s.value_width, s.value_depth - at),
                            epilogue(p, d, (batch * s.queries + first + r) * s.heads + head, at + c, lanes,
                                     v_load(results + r * s.value_width + c) * (1.0f / sums[r])));
    }
    for (index_t r = 0; r < count; r++)
        if (!(sums[r] > 0.0f)) attention_degenerate(s, in, batch, head, first + r, sums[r], EPILOGUE);
}

KERNEL void attention(struct attention s, ATTENTION_PARAMETERS, const float *parts, index_t task, struct worker *worker,
                      EPILOGUE_PARAMETERS) {
    const struct attention_operands in = ATTENTION_OPERANDS;
    if (s.parts) attention_join(s, in, parts, task, worker->scratch, EPILOGUE);
    else attention_block(s, in, task, worker, EPILOGUE);
}

#endif
