/* Attention for a few queries, as in a step of a decoder. Keys and values are read once, where they lie.
 *
 * The keys are cut into parts, so that all threads have work however few the heads are. For each
 * (batch, query, head, part) the result holds the weighted sum of the part's values, its largest
 * score, and the sum of its weights. `attention` then joins the parts. */
#ifndef MIR_ATTENTION_PARTS_H
#define MIR_ATTENTION_PARTS_H

#include "attention_base.h"

#define PART_VECTORS 8
#define PART_KEYS 16      /* whose values stay in the first-level cache while each query takes them */
#define PART_LOOKAHEAD 32 /* in keys */

KERNEL index_t part_at(struct attention s, index_t batch, index_t head, index_t query, index_t part) {
    return (((batch * s.queries + query) * s.heads + head) * s.parts + part) * (s.value_depth + 2);
}

/* Lane i gets the sum of the lanes of x[i]. */
KERNEL vf v_sum_each(vf x[LANES]) {
#if LANES == 8
    const vf low = _mm256_hadd_ps(_mm256_hadd_ps(x[0], x[1]), _mm256_hadd_ps(x[2], x[3]));
    const vf high = _mm256_hadd_ps(_mm256_hadd_ps(x[4], x[5]), _mm256_hadd_ps(x[6], x[7]));
    return _mm256_permute2f128_ps(low, high, 0x21) + _mm256_blend_ps(low, high, 0xF0);
#else
    UNROLL for (int half = LANES / 2; half > 0; half /= 2)
        UNROLL for (int i = 0; i < half; i++) {
            vf low, high;
            v_zip(x[i], x[i + half], &low, &high);
            x[i] = low + high;
        }
    return x[0];
#endif
}

/* Memory is asked for evenly through the inner loops: bursts of requests would stall them. */
struct fetcher {
    uintptr_t address;
    index_t step;
};

KERNEL struct fetcher fetcher_at(struct attention s, const void *array, index_t at, index_t elements, index_t turns) {
    const index_t size = precision_bytes(s.precision);
    const struct fetcher fetcher = {(uintptr_t)array + (uintptr_t)(at * size), ceil_div(elements * size, turns)};
    PREFETCH_NEAR(fetcher.address + PAGE_LOOKAHEAD);
    return fetcher;
}

/* `most` bounds the step, and is a constant. */
KERNEL void fetch_on(struct fetcher *fetcher, index_t most) {
    UNROLL for (index_t at = 0; at < most; at += 64) PREFETCH_NEAR(fetcher->address + (uintptr_t)at);
    fetcher->address += (uintptr_t)fetcher->step;
}

/* A query's scores for a vector of keys, of which `count` exist. The first lies at element `at`. */
KERNEL vf part_scores(struct attention s, const float *query, const void *key, index_t at, int count,
                      struct fetcher *ahead) {
    vf sums[LANES];
    UNROLL for (int i = 0; i < LANES; i++) sums[i] = v_zero();
    FOR_VECTORS(c, lanes, s.depth, {
        const vf x = v_load_some(query + c, lanes);
        fetch_on(ahead, LANES * LANES * precision_bytes(s.precision) / s.shared_heads);
        UNROLL for (int i = 0; i < LANES; i++)
            sums[i] += x * v_reals_at(key, s.precision, at + smaller(i, count - 1) * s.key.row + c, lanes);
    });
    return v_sum_each(sums);
}

/* Adds `count` weighted values, from element `at` on, to `columns` totals. */
KERNEL void part_values(struct attention s, const float *weights, const void *value, index_t at, index_t count,
                        index_t columns, float *totals, struct fetcher *ahead) {
    vf sums[PART_VECTORS];
#define FOR_PART_VECTORS(v) UNROLL for (int v = 0; v < PART_VECTORS; v++) if (v * LANES < columns)
    UNROLL for (int v = 0; v < PART_VECTORS; v++) sums[v] = v_zero();
    ROLLED for (index_t i = 0; i < count; i++, at += s.value.row) {
        fetch_on(ahead, columns * precision_bytes(s.precision) / s.shared_heads);
        FOR_PART_VECTORS(v) sums[v] += v_reals_at(value, s.precision, at + v * LANES, lanes_of(columns - v * LANES)) * weights[i];
    }
    FOR_PART_VECTORS(v) {
        const int lanes = lanes_of(columns - v * LANES);
        v_store_some(totals + v * LANES, lanes, v_load_some(totals + v * LANES, lanes) + sums[v]);
    }
}

/* Tasks count (batch, head of keys, part). Scratch holds, for each query of each head that shares
 * them, the query and then its scores with a vector to spare. */
KERNEL void attention_parts(struct attention s, ATTENTION_PARAMETERS, float *parts, index_t task, struct worker *worker) {
    const struct attention_operands in = ATTENTION_OPERANDS;
    const index_t key_heads = s.heads / s.shared_heads, count = larger(s.parts, 1);
    const index_t part = task % count, key_head = task / count % key_heads, batch = task / count / key_heads;
    const struct span needed = needed_keys(s, in, batch, 0, s.queries);
    const index_t most = ceil_div(ceil_div(needed.end - needed.first, count), LANES) * LANES;
    const struct span own = {smaller(needed.first + part * most, needed.end), smaller(needed.first + (part + 1) * most, needed.end)};
    const index_t size = own.end - own.first, stride = s.depth + most + LANES, rows = s.queries * s.shared_heads;
    const index_t keys = row_of(s.key, batch, key_head, own.first), values = row_of(s.value, batch, key_head, own.first);
    float *queries = worker->scratch, *scores = queries + s.depth;
#define FOR_PART_ROWS(...)                                                                              \
    ROLLED for (index_t r = 0; r < rows; r++) {                                                         \
        const index_t position = r / s.shared_heads, head = key_head * s.shared_heads + r % s.shared_heads; \
        float *totals = parts + part_at(s, batch, head, position, part);                                \
        __VA_ARGS__;                                                                                    \
    }

    FOR_PART_ROWS({
        scaled_query(s, query + row_of(s.query, batch, head, position), queries + r * stride);
        memset(totals, 0, (size_t)s.value_depth * sizeof *totals);
    })
    FOR_VECTORS(at, lanes, size, {
        const index_t next = at + PART_LOOKAHEAD, turns = rows * ceil_div(s.depth, LANES);
        struct fetcher ahead = next < size ? fetcher_at(s, key, keys + next * s.key.row, LANES * s.depth, turns)
                                           : fetcher_at(s, value, values + (next - size) * s.value.row, LANES * s.depth, turns);
        ROLLED for (index_t r = 0; r < rows; r++)
            v_store(scores + r * stride + at, part_scores(s, queries + r * stride, key, keys + at * s.key.row, lanes, &ahead));
    });
    FOR_PART_ROWS(totals[s.value_depth + 1] =
                      attention_weights(s, in, batch, head, position, own, scores + r * stride, totals + s.value_depth))
    const index_t whole = s.value_depth / (PART_VECTORS * LANES) * (PART_VECTORS * LANES);
    for (index_t at = 0; at < size; at += PART_KEYS) {
        const index_t taken = smaller(PART_KEYS, size - at), first = values + at * s.value.row;
        const index_t next = at + PART_LOOKAHEAD, turns = rows * ceil_div(s.value_depth, PART_VECTORS * LANES);
        /* At the end it goes on to the keys of the next part. */
        struct fetcher ahead = next < size ? fetcher_at(s, value, values + next * s.value.row, s.value_depth, turns)
                                           : fetcher_at(s, key, keys + next * s.key.row, s.value_depth, turns);
        FOR_PART_ROWS({
            const float *weights = scores + r * stride + at;
            for (index_t c = 0; c < whole; c += PART_VECTORS * LANES)
                part_values(s, weights, value, first + c, taken, PART_VECTORS * LANES, totals + c, &ahead);
            if (whole < s.value_depth)
                part_values(s, weights, value, first + whole, taken, s.value_depth - whole, totals + whole, &ahead);
        })
    }
}

/* A task is one sample. Scratch: a factor for each part, and a vector to spare. */
KERNEL void attention_join(struct attention s, struct attention_operands in, const float *parts, index_t batch,
                           float *factors, EPILOGUE_PARAMETERS) {
    const index_t stride = s.value_depth + 2;
    for (index_t query = 0; query < s.queries; query++)
        for (index_t head = 0; head < s.heads; head++) {
            const float *own = parts + part_at(s, batch, head, query, 0);
            float sum = 0.0f;
            for (index_t part = 0; part < s.parts; part++) factors[part] = own[part * stride + s.value_depth];
            const float largest = row_largest(factors, s.parts);
            row_exponentials(factors, s.parts, largest == -INFINITY ? 0.0f : largest, factors, 0);
            for (index_t part = 0; part < s.parts; part++) sum += factors[part] * own[part * stride + s.value_depth + 1];
            if (!(sum > 0.0f)) {
                attention_degenerate(s, in, batch, head, query, sum, EPILOGUE);
                continue;
            }
            FOR_VECTORS(c, lanes, s.value_depth, {
                vf total = v_zero();
                for (index_t part = 0; part < s.parts; part++) total += v_load_some(own + part * stride + c, lanes) * factors[part];
                epilogue(p, d, (batch * s.queries + query) * s.heads + head, c, lanes, total * (1.0f / sum));
            });
        }
}

#endif
