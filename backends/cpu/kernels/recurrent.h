/* The sequential half of an RNN, GRU or LSTM with the usual activations. The products with the
 * inputs do not depend on the state, so an earlier step has made them for all times at once. */
#ifndef MIR_RECURRENT_H
#define MIR_RECURRENT_H

#include "functions.h"
#include "tile.h"

struct recurrent {
    int gates; /* 1 for an RNN, 3 for a GRU, 4 for an LSTM */
    index_t times, directions, batch, hidden;
    index_t reversed; /* which direction runs backward, if any */
    int samples;      /* how many of the batch share each load of the weights */
    int width, linear_before_reset;
    float cell_limit;
};

/* One sample's rows in the scratch, each of whole panels. */
struct sample {
    float *sums, *state, *reset_state;
};

KERNEL index_t recurrent_span(struct recurrent s) { return ceil_div(s.hidden, s.width) * s.width; }

KERNEL struct sample recurrent_sample(struct recurrent s, float *scratch, index_t number) {
    const index_t span = recurrent_span(s);
    float *sums = scratch + number * (s.gates + 2) * span;
    struct sample rows = {sums, sums + s.gates * span, sums + (s.gates + 1) * span};
    return rows;
}

/* sums = state @ weights for one gate of `count` samples. The weights are [panel][hidden][width]. */
KERNEL void recurrent_gate(struct recurrent s, index_t count, const float *state, const float *weights, float *sums) {
    const index_t stride = (s.gates + 2) * recurrent_span(s);
    for (index_t at = 0; at < s.hidden; at += s.width) {
        const float *panel = weights + at * s.hidden;
        if (count == 1) tile_product(1, s.width / LANES, state, 0, panel, s.hidden, sums + at, 0, NULL);
        else tile_product(s.samples, s.width / LANES, state, stride, panel, s.hidden, sums + at, stride, NULL);
    }
}

#define OF_INPUT(gate) v_load_some(x + (gate) * s.hidden + at, lanes)
#define OF_STATE(gate) (v_load(rows.sums + (gate) * recurrent_span(s) + at) + v_load_some(bias + (gate) * s.hidden + at, lanes))
#define GATE(gate) (OF_INPUT(gate) + OF_STATE(gate))

KERNEL void recurrent_reset(struct recurrent s, struct sample rows, const float *x, const float *bias) {
    FOR_VECTORS(at, lanes, s.hidden, v_store(rows.reset_state + at, v_sigmoid(GATE(1)) * v_load(rows.state + at)));
}

KERNEL void recurrent_update(struct recurrent s, struct sample rows, const float *x, const float *bias, float *cell) {
    FOR_VECTORS(at, lanes, s.hidden, {
        vf next;
        if (s.gates == 4) {
            vf kept = v_sigmoid(GATE(2)) * v_load_some(cell + at, lanes);
            vf memory = v_clamp(kept + v_sigmoid(GATE(0)) * v_tanh(GATE(3)), -s.cell_limit, s.cell_limit);
            v_store_some(cell + at, lanes, memory);
            next = v_sigmoid(GATE(1)) * v_tanh(memory);
        } else if (s.gates == 3) {
            vf update = v_sigmoid(GATE(0));
            vf candidate = s.linear_before_reset ? OF_INPUT(2) + v_sigmoid(GATE(1)) * OF_STATE(2) : GATE(2);
            next = (1.0f - update) * v_tanh(candidate) + update * v_load(rows.state + at);
        } else {
            next = v_tanh(GATE(0));
        }
        v_store(rows.state + at, next);
    });
}

#undef OF_INPUT
#undef OF_STATE
#undef GATE

/* Tasks count (direction, block of samples). `inputs` is (time, batch, direction, gate, hidden).
 * `output` is (time, direction, batch, hidden), with the last hidden and cell states as two further
 * times. Scratch: gates + 2 rows for each sample. */
KERNEL void recurrent(struct recurrent s, const float *inputs, const float *weights, const float *bias,
                      const float *first_hidden, const float *first_cell, float *output, index_t task,
                      struct worker *worker) {
    const index_t blocks = ceil_div(s.batch, s.samples), direction = task / blocks, first = task % blocks * s.samples;
    const index_t count = smaller(s.samples, s.batch - first), place = (direction * s.batch + first) * s.hidden;
    const index_t span = recurrent_span(s), time_stride = s.directions * s.batch * s.hidden;
    const index_t input_stride = s.directions * s.gates * s.hidden;
    const size_t state_bytes = (size_t)s.hidden * sizeof(float);
    const struct sample top = recurrent_sample(s, worker->scratch, 0);
    float *cells = output + (s.times + 1) * time_stride + place;
    weights += direction * s.gates * span * s.hidden;
    bias += direction * s.gates * s.hidden;

#define EACH_SAMPLE(i) ROLLED for (index_t i = 0; i < count; i++)
#define ROWS(i) recurrent_sample(s, worker->scratch, i)
    memset(worker->scratch, 0, (size_t)(s.samples * (s.gates + 2) * span) * sizeof(float));
    EACH_SAMPLE(i) memcpy(ROWS(i).state, first_hidden + place + i * s.hidden, state_bytes);
    if (s.gates == 4) memcpy(cells, first_cell + place, (size_t)count * state_bytes);
    for (index_t step = 0; step < s.times; step++) {
        const index_t time = direction == s.reversed ? s.times - 1 - step : step;
        const float *x = inputs + (time * s.batch + first) * input_stride + direction * s.gates * s.hidden;
        ROLLED for (int gate = 0; gate < s.gates; gate++) {
            const int takes_reset_state = s.gates == 3 && gate == 2 && !s.linear_before_reset;
            if (takes_reset_state) {
                EACH_SAMPLE(i) recurrent_reset(s, ROWS(i), x + i * input_stride, bias);
            }
            recurrent_gate(s, count, takes_reset_state ? top.reset_state : top.state,
                           weights + gate * span * s.hidden, top.sums + gate * span);
        }
        EACH_SAMPLE(i) {
            recurrent_update(s, ROWS(i), x + i * input_stride, bias, cells + i * s.hidden);
            memcpy(output + time * time_stride + place + i * s.hidden, ROWS(i).state, state_bytes);
        }
    }
    EACH_SAMPLE(i) memcpy(output + s.times * time_stride + place + i * s.hidden, ROWS(i).state, state_bytes);
#undef EACH_SAMPLE
#undef ROWS
}

#endif
