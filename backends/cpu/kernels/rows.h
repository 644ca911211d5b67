/* Kernels that take a matrix a row at a time: normalisation and softmax. */
#ifndef MIR_ROWS_H
#define MIR_ROWS_H

#include "functions.h"

struct rows {
    index_t rows, columns, stride;
    index_t block_rows; /* rows in a task */
    float epsilon;
    int centred; /* whether normalisation subtracts the mean */
};

#define FOR_ROWS(row, s, task) \
    for (index_t row = (task) * (s).block_rows; row < smaller(((task) + 1) * (s).block_rows, (s).rows); row++)

/* The sum of (x - centre) to the power 1 or 2. Four chains hide the latency of addition. */
KERNEL float row_moment(const float *x, index_t size, float centre, int power) {
    vf sums[4] = {v_zero(), v_zero(), v_zero(), v_zero()};
    index_t at = 0;
    for (; at + 4 * LANES <= size; at += 4 * LANES)
        UNROLL for (int i = 0; i < 4; i++) {
            vf term = v_load(x + at + i * LANES) - centre;
            sums[i] += power == 2 ? term * term : term;
        }
    for (; at < size; at += LANES) {
        const int lanes = lanes_of(size - at);
        vf term = v_select(v_first(lanes), v_load_some(x + at, lanes) - centre, v_zero());
        sums[0] += power == 2 ? term * term : term;
    }
    return v_sum_lanes(sums[0] + sums[1] + (sums[2] + sums[3]));
}

KERNEL void normalize(struct rows s, const float *input, index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    (void)worker;
    FOR_ROWS(row, s, task) {
        const float *x = input + row * s.stride;
        const float mean = s.centred ? row_moment(x, s.columns, 0.0f, 1) / (float)s.columns : 0.0f;
        const float variance = row_moment(x, s.columns, mean, 2) / (float)s.columns;
        const float scale = 1.0f / sqrtf(variance + s.epsilon);
        FOR_VECTORS(at, lanes, s.columns, epilogue(p, d, row, at, lanes, (v_load_some(x + at, lanes) - mean) * scale));
    }
}

/* NaNs are passed over; they show in the sum of exponentials. */
KERNEL float row_largest(const float *x, index_t size) {
    const vf lowest = v_splat(-INFINITY);
    vf largest = lowest;
    FOR_VECTORS(at, lanes, size, {
        vf next = v_load_some(x + at, lanes);
        largest = v_at_least(largest, lanes == LANES ? next : v_select(v_first(lanes), next, lowest));
    });
    return v_largest_lane(largest);
}

/* Writes exp(x - largest), in whole vectors, and returns the sum. Attention does without tiny
 * ones; a softmax keeps them, as its reader may take their logarithm. */
KERNEL float row_exponentials(const float *x, index_t size, float largest, float *to, int keep_tiny) {
    vf sum = v_zero();
    FOR_VECTORS(at, lanes, size, {
        vf below = v_load_some(x + at, lanes) - largest;
        vf power = keep_tiny ? v_exp_or_zero(below) : v_exp_negative(below);
        if (lanes < LANES) power = v_select(v_first(lanes), power, v_zero());
        v_store(to + at, power);
        sum += power;
    });
    return v_sum_lanes(sum);
}

/* Scratch: one row, rounded up to whole vectors. */
KERNEL void softmax(struct rows s, const float *input, index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    float *powers = worker->scratch;
    FOR_ROWS(row, s, task) {
        const float *x = input + row * s.stride;
        const float scale = 1.0f / row_exponentials(x, s.columns, row_largest(x, s.columns), powers, 1);
        FOR_VECTORS(at, lanes, s.columns, epilogue(p, d, row, at, lanes, v_load(powers + at) * scale));
    }
}

KERNEL void log_softmax(struct rows s, const float *input, index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    (void)worker;
    FOR_ROWS(row, s, task) {
        const float *x = input + row * s.stride;
        const float largest = row_largest(x, s.columns);
        vf ties = v_zero(), others = v_zero(); /* apart, so that a small sum is not lost beside 1 */
        FOR_VECTORS(at, lanes, s.columns, {
            vf below = v_select(v_first(lanes), v_load_some(x + at, lanes) - largest, v_splat(-INFINITY));
            ties += v_select(below == 0.0f, v_splat(1.0f), v_zero());
            others += v_select(below == 0.0f, v_zero(), v_exp_or_zero(below));
        });
        const float logarithm = log1pf(v_sum_lanes(others) + (v_sum_lanes(ties) - 1.0f));
        FOR_VECTORS(at, lanes, s.columns, epilogue(p, d, row, at, lanes, v_load_some(x + at, lanes) - largest - logarithm));
    }
}

#endif
