#include "store.h"
#if $interleaved
#include "dsp.h"

KERNEL void rows_$variant(const int channels, const int8_t *x, const int8_t **w, int32_t depth, const int32_t *bias,
                          const struct scaling *s, int32_t channel, $y *y) {
    int32_t sums[4];
    EACH_LANE for (int row = 0; row < channels; row++) sums[row] = bias[channel + row];
    dot_rows(sums, channels, x, w, depth);
    EACH_LANE for (int row = 0; row < channels; row++) y[channel + row] = ($y)rescale_$rescale(sums[row], s, $per_channel * (channel + row));
}

/* A fully connected layer: four channels at a time, and then two, and one. */
STEP void dense_$variant(const struct dense *layer, const int8_t *x, $y *y) {
    const struct scaling scaling = layer->scaling;
    const int32_t depth = layer->depth, outputs = layer->outputs, *bias = layer->bias;
    const int8_t *w = layer->weights;
    for (int32_t channel = 0; channel < (outputs & ~3); channel += 4) rows_$variant(4, x, &w, depth, bias, &scaling, channel, y);
    if (outputs & 2) rows_$variant(2, x, &w, depth, bias, &scaling, outputs & ~3, y);
    if (outputs & 1) rows_$variant(1, x, &w, depth, bias, &scaling, outputs - 1, y);
}
#else
#include "dot.h"

/* A fully connected layer, with a row of weights for each channel. */
STEP void dense_$variant(const struct dense *layer, const $x *x, $y *y) {
    const struct scaling scaling = layer->scaling;
    const int32_t depth = layer->depth, outputs = layer->outputs;
    const $w *w = layer->weights;
    const $sum *bias = layer->bias;
#if $weight_offset
    $sum offset = 0;
    for (int32_t i = 0; i < depth; i++) offset -= ($sum)x[i] * layer->weight_zero_point;
#endif
    for (int32_t channel = 0; channel < (outputs & ~3); channel += 4, w += 4 * depth) {
        $sum sums[4];
        dot4_$operands(sums, x, w, depth);
#if $weight_offset
        EACH_LANE for (int lane = 0; lane < 4; lane++) sums[lane] += offset;
#endif
#if $vector_store && defined(MIR_HELIUM)
        store_vector_$variant(y, vector_of(sums), bias, &scaling, channel);
#else
        store4_$variant(y, sums, bias, &scaling, channel);
#endif
    }
    for (int32_t channel = outputs & ~3; channel < outputs; channel++, w += depth) {
        $sum sum = dot_$operands(x, w, depth);
#if $weight_offset
        sum += offset;
#endif
        y[channel] = ($y)rescale_$rescale(sum + bias[channel], &scaling, $per_channel * channel);
    }
}
#endif
