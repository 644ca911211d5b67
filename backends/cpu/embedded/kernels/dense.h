#include "store.h"
#if $interleaved
#include "dsp.h"

/* A fully connected layer. Four channels take turns with four weights each, and then with one each.
 * The last channels, if they are fewer than four, have plain rows. */
STEP void dense_$variant(const struct dense *layer, const int8_t *input, $y *y) {
    const struct scaling scaling = layer->scaling;
    const int32_t depth = layer->depth, outputs = layer->outputs;
    const int8_t *w = layer->weights, *end = input + (depth & ~3);
    const int32_t *bias = layer->bias;
    for (int32_t channel = 0; channel < (outputs & ~3); channel += 4) {
        const int8_t *x = input;
        int32_t sums[4] = {bias[channel], bias[channel + 1], bias[channel + 2], bias[channel + 3]};
        if (depth & 4) multiply_1x4(sums, &x, &w);
        while (x != end) multiply_1x4(sums, &x, &w), multiply_1x4(sums, &x, &w);
        for (; x != input + depth; x++, w += 4)
            sums[0] += *x * w[0], sums[1] += *x * w[1], sums[2] += *x * w[2], sums[3] += *x * w[3];
        EACH_LANE for (int32_t lane = 0; lane < 4; lane++)
            y[channel + lane] = ($y)rescale_$rescale(sums[lane], &scaling, $per_channel * (channel + lane));
    }
    for (int32_t channel = outputs & ~3; channel < outputs; channel++) {
        const int8_t *x = input;
        int32_t sum = bias[channel];
        if (depth & 4) multiply_1x1(&sum, &x, &w);
        while (x != end) multiply_1x1(&sum, &x, &w), multiply_1x1(&sum, &x, &w);
        while (x != input + depth) sum += *x++ * *w++;
        y[channel] = ($y)rescale_$rescale(sum, &scaling, $per_channel * channel);
    }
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
        store4_$variant(y, sums, bias, &scaling, channel);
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
