/* What the kernels of attention share. */
#ifndef MIR_ATTENTION_BASE_H
#define MIR_ATTENTION_BASE_H

#include "half.h"
#include "rows.h"

/* Strides of a tensor of (batch, heads, length, depth). */
struct heads {
    index_t batch, head, row, column;
};

/* What a query that sees no key gives. */
enum masked_rows { MASKED_NAN, MASKED_ZEROS, MASKED_MEAN };

struct attention {
    index_t heads, shared_heads; /* each head of keys and values serves `shared_heads` of queries */
    index_t queries, keys, depth, value_depth;
    struct heads query, key, value, mask, starts, stops;
    enum precision precision; /* of keys and values */
    float scale;
    int masked, causal, banded, zero_nan_rows;
    enum masked_rows masked_rows;
    int mask_fills;
    float fill_limit; /* with mask_fills, a mask of this or less replaces its score */
    int tile_rows, key_width, value_width;
    index_t block_rows; /* queries in a task, a multiple of tile_rows */
    index_t parts;      /* into how many the keys are cut for a few queries; 0 for many queries */
};

/* `starts` and `stops` are null unless the attention is banded, and `mask` unless it is masked. */
struct attention_operands {
    const float *query;
    const void *key, *value;
    const float *mask;
    const int64_t *starts, *stops;
};
#define ATTENTION_PARAMETERS                                                                          \
    const float *query, const void *key, const void *value, const float *mask, const int64_t *starts, \
        const int64_t *stops
#define ATTENTION_OPERANDS {query, key, value, mask, starts, stops}

KERNEL index_t row_of(struct heads strides, index_t batch, index_t head, index_t row) {
    return batch * strides.batch + head * strides.head + row * strides.row;
}

struct span {
    index_t first, end;
};

KERNEL index_t key_within(int64_t position, index_t low, index_t high) {
    return position < low ? low : position > high ? high : (index_t)position;
}

/* The keys of `among` that a query's band holds. */
KERNEL struct span visible_keys(struct attention s, struct attention_operands in, index_t batch, index_t query,
                                struct span among) {
    if (s.banded) {
        among.first = key_within(in.starts[row_of(s.starts, batch, 0, query)], among.first, among.end);
        among.end = key_within(in.stops[row_of(s.stops, batch, 0, query)], among.first, among.end);
    }
    if (s.causal) among.end = key_within(query + 1, among.first, among.end);
    return among;
}

/* The keys that must be read for `count` queries. Only a band lets the others go unread. */
KERNEL struct span needed_keys(struct attention s, struct attention_operands in, index_t batch, index_t first,
                               index_t count) {
    const struct span all = {0, s.keys};
    struct span needed = {s.keys, 0};
    if (!s.banded) return all;
    for (index_t query = first; query < first + count; query++) {
        const struct span own = visible_keys(s, in, batch, query, all);
        if (own.first < own.end) needed.first = smaller(needed.first, own.first), needed.end = larger(needed.end, own.end);
    }
    needed.first = smaller(needed.first, needed.end);
    return needed;
}

/* Writes a query, times the scale, as a dense row. */
KERNEL void scaled_query(struct attention s, const float *from, float *to) {
    FOR_VECTORS(at, lanes, s.depth, v_store_some(to + at, lanes, v_read(from + at * s.query.column, s.query.column, lanes) * s.scale));
}

/* Turns a query's scores for the keys `among` into exp(score - *largest) in place, with zeros for hidden
 * keys, and returns their sum. `scores` starts at the first of those keys, and has a vector to spare. */
KERNEL float attention_weights(struct attention s, struct attention_operands in, index_t batch, index_t head,
                               index_t query, struct span among, float *scores, float *largest) {
    const struct span seen = visible_keys(s, in, batch, query, among);
    const index_t count = seen.end - seen.first;
    float *own = scores + (seen.first - among.first);
    if (s.masked) {
        const float *mask = in.mask + row_of(s.mask, batch, head, query) + seen.first * s.mask.column;
        FOR_VECTORS(at, lanes, count, {
            const vf added = v_read(mask + at * s.mask.column, s.mask.column, lanes);
            const vf sum = v_load(own + at) + added;
            v_store(own + at, s.mask_fills ? v_select(added <= v_splat(s.fill_limit), added, sum) : sum);
        });
    }
    *largest = row_largest(own, count);
    const float sum = row_exponentials(own, count, *largest == -INFINITY ? 0.0f : *largest, own, 0);
    memset(scores, 0, (size_t)(seen.first - among.first) * sizeof *scores);
    memset(own + count, 0, (size_t)(among.end - seen.end) * sizeof *scores);
    return sum;
}

/* The result of a query whose weights sum to 0, as it sees no key, or to NaN. Every value gets one weight. */
KERNEL void attention_degenerate(struct attention s, struct attention_operands in, index_t batch, index_t head,
                                 index_t query, float sum, EPILOGUE_PARAMETERS) {
    float weight = s.zero_nan_rows ? 0.0f : NAN;
    if (sum == 0.0f && s.masked_rows != MASKED_NAN) weight = s.masked_rows == MASKED_MEAN ? 1.0f / (float)s.keys : 0.0f;
    const index_t values = row_of(s.value, batch, head / s.shared_heads, 0);
    const index_t keys = s.banded && sum == 0.0f && weight == 0.0f ? 0 : s.keys;
    ROLLED for (index_t c = 0; c < s.value_depth; c += LANES) {
        const int lanes = lanes_of(s.value_depth - c);
        vf total = v_zero();
        ROLLED for (index_t at = values + c * s.value.column, key = 0; key < keys; key++, at += s.value.row) {
            vf x = v_reals_at(in.value, s.precision, at, s.value.column == 1 ? lanes : 1);
            for (int lane = 1; s.value.column != 1 && lane < lanes; lane++)
                LANE(x, lane) = real_at(in.value, s.precision, at + lane * s.value.column);
            total += x * weight;
        }
        epilogue(p, d, (batch * s.queries + query) * s.heads + head, c, lanes, total);
    }
}

#endif
