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
    int width, linear_before_reset;
    float cell_limit;
};

/* sums = state @ weights + bias for one gate, whose weights are [panel][hidden][width]. */
KERNEL void recurrent_gate(struct recurrent s, const float *state, const float *weights, const float *bias, float *sums) {
    for (index_t at = 0; at < s.hidden; at += s.width)
        tile_product(1, s.width / LANES, state, 0, weights + at * s.hidden, s.hidden, sums + at, 0, NULL);
    FOR_VECTORS(at, lanes, s.hidden, v_store(sums + at, v_load(sums + at) + v_load_some(bias + at, lanes)));
}

/* Tasks count (direction, sample). `inputs` is (time, batch, direction, gate, hidden). `output` is
 * (time, direction, batch, hidden), with the last hidden and cell states as two further times.
 * Scratch: a row of whole panels for each gate, and one more. */
KERNEL void recurrent(struct recurrent s, const float *inputs, const float *weights, const float *bias,
                      const float *first_hidden, const float *first_cell, float *output, index_t task,
                      struct worker *worker) {
    const index_t direction = task / s.batch, sample = task % s.batch;
    const index_t span = ceil_div(s.hidden, s.width) * s.width, time_stride = s.directions * s.batch * s.hidden;
    const size_t state_bytes = (size_t)s.hidden * sizeof(float);
    float *sums = worker->scratch, *reset_state = sums + s.gates * span;
    float *state = output + s.times * time_stride + task * s.hidden, *cell = state + time_stride;
    weights += direction * s.gates * span * s.hidden;
    bias += direction * s.gates * s.hidden;
    memcpy(state, first_hidden + task * s.hidden, state_bytes);
    if (s.gates == 4) memcpy(cell, first_cell + task * s.hidden, state_bytes);

#define OF_INPUT(gate) v_load_some(x + (gate) * s.hidden + at, lanes)
#define OF_STATE(gate) v_load(sums + (gate) * span + at)
#define GATE(gate) (OF_INPUT(gate) + OF_STATE(gate))
    for (index_t step = 0; step < s.times; step++) {
        const index_t time = direction == s.reversed ? s.times - 1 - step : step;
        const float *x = inputs + ((time * s.batch + sample) * s.directions + direction) * s.gates * s.hidden;
        ROLLED for (int gate = 0; gate < s.gates; gate++) {
            const int takes_reset_state = s.gates == 3 && gate == 2 && !s.linear_before_reset;
            if (takes_reset_state)
                FOR_VECTORS(at, lanes, s.hidden, v_store(reset_state + at, v_sigmoid(GATE(1)) * v_load_some(state + at, lanes)));
            recurrent_gate(s, takes_reset_state ? reset_state : state, weights + gate * span * s.hidden,
                           bias + gate * s.hidden, sums + gate * span);
        }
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
                next = (1.0f - update) * v_tanh(candidate) + update * v_load_some(state + at, lanes);
            } else {
                next = v_tanh(GATE(0));
            }
            v_store_some(state + at, lanes, next);
        });
        memcpy(output + time * time_stride + task * s.hidden, state, state_bytes);
    }
#undef OF_INPUT
#undef OF_STATE
#undef GATE
}

#endif
