#include "dense.h"
#include "gates.h"
#include "tables.h"

#if $knots
KERNEL void ${function}_sigmoid(const struct lstm *layer, int32_t *values) {
    for (int32_t i = 0; i < layer->cells; i++) values[i] = table_sigmoid(layer->knots, 3 * values[i]);
}

KERNEL void ${function}_tanh(const struct lstm *layer, int32_t *values, int32_t bits) {
    for (int32_t i = 0; i < layer->cells; i++)
        values[i] = table_tanh(layer->knots, bits >= 3 ? values[i] * (3 << bits >> 3) : (3 * values[i] + (4 >> bits)) >> (3 - bits));
}
#else
KERNEL void ${function}_sigmoid(const struct lstm *layer, int32_t *values) { sigmoid_of_each(values, layer->cells); }
KERNEL void ${function}_tanh(const struct lstm *layer, int32_t *values, int32_t bits) { series_of_each(values, layer->cells, bits); }
#endif

/* The Q3 that go into one gate. It uses `cells` more numbers after `sums`. */
STEP void ${function}_gate(const struct lstm *layer, int32_t gate, const int8_t *x, const int8_t *hidden, const int16_t *cell, int32_t *sums) {
    const int32_t cells = layer->cells;
    (void)cell;
    dense_$variant(&layer->from_input[gate], x, sums);
    dense_$variant(&layer->from_hidden[gate], hidden, sums + cells);
    for (int32_t *sum = sums, *end = sums + cells; sum != end; sum++)
#if $knots
        *sum = saturate16(saturate16(*sum) + saturate16(sum[cells]));
#else
        *sum = saturate16(saturate16(*sum) + sum[cells]);
#endif
#if $peephole
    for (int32_t i = 0, at = gate * cells; gate < 3 && i < cells; i++, at++)
        sums[i] = saturate16(sums[i] + rescale_wide(layer->peephole[at] * cell[i], &layer->from_cell, at));
#endif
#if $norm
    normalize_gate(layer, gate, sums);
#endif
}

/* One time step. `scratch` holds 4 * cells numbers. */
KERNEL void ${function}_step(const struct lstm *layer, const int8_t *x, const int8_t *hidden, int16_t *cell, int32_t *scratch, int8_t *y) {
    const int32_t cells = layer->cells;
    int32_t *forget = scratch, *candidate = forget + cells, *input = candidate + cells;
    int32_t *squashed = candidate, *output = input;
    ${function}_gate(layer, 2, x, hidden, cell, forget);
    ${function}_sigmoid(layer, forget);
    ${function}_gate(layer, 3, x, hidden, cell, candidate);
    ${function}_tanh(layer, candidate, 3);
#if $coupled
    for (int32_t i = 0; i < cells; i++) input[i] = 32767 - forget[i];
#else
    ${function}_gate(layer, 0, x, hidden, cell, input);
    ${function}_sigmoid(layer, input);
#endif
    for (int32_t i = 0; i < cells; i++) {
        const int32_t keep = forget[i], update = input[i] * candidate[i];
#if $knots
        const int32_t next = saturate16(round_twice(keep * cell[i], layer->multipliers[0], layer->shifts[0])) +
                             saturate16(round_twice(update, layer->multipliers[1], layer->shifts[1]));
#else
        const int32_t next = round_shift(keep * cell[i], 15) + round_shift(update, 15 + $cell_bits);
#endif
        squashed[i] = cell[i] = (int16_t)clamp_int(saturate16(next), -layer->cell_limit, layer->cell_limit);
    }
    ${function}_gate(layer, 1, x, hidden, cell, output);
    ${function}_sigmoid(layer, output);
    ${function}_tanh(layer, squashed, $cell_bits);
#if $projection
    int8_t *shown = (int8_t *)forget;
#else
    int8_t *shown = y;
#endif
    for (int32_t i = 0; i < cells; i++) {
        const int32_t product = output[i] * squashed[i];
        shown[i] = (int8_t)clamp_int(round_twice(product, layer->multipliers[2], layer->shifts[2]) + layer->hidden_zero_point, -128, 127);
    }
#if $projection
    dense_$variant(&layer->projection, shown, input);
    for (int32_t i = 0; i < layer->outputs; i++) y[i] = (int8_t)input[i];
#endif
}

/* An LSTM over a sequence. `cell` holds the first cell state, and is left with the last. */
STEP void $function(const struct lstm *layer, const int8_t *x, const int8_t *first_hidden, int16_t *cell, int32_t *scratch, int8_t *y) {
    for (int32_t batch = 0; batch < layer->batches; batch++) {
        const int8_t *hidden = first_hidden + batch * layer->outputs;
        for (int32_t step = 0; step < layer->steps; step++) {
            int8_t *next = y + batch * layer->y_batch + step * layer->y_step;
            ${function}_step(layer, x + batch * layer->x_batch + step * layer->x_step, hidden, cell + batch * layer->cells, scratch, next);
            hidden = next;
        }
    }
}
