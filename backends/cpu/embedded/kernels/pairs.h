#include "dsp.h"
#include "rescale.h"

/* Every channel of two pixels. Two channels take turns with four weights each, and zeros fill up both counts. */
STEP void two_pixels_${variant}(const struct dense *layer, const int16_t *pixels, $y *first, $y *second) {
    const struct scaling scaling = layer->scaling;
    const int16_t *end = pixels + 2 * ((layer->depth + 3) & ~3);
    const int8_t *w = layer->weights;
    for (int32_t channel = 0; channel < layer->outputs; channel += 2) {
        const int32_t *bias = (const int32_t *)layer->bias + channel;
        int32_t sums[4] = {bias[0], bias[0], bias[1], bias[1]};
        multiply_2x2(sums, pixels, end, &w);
        EACH_LANE for (int i = 0; i < 4; i++) sums[i] = rescale_$rescale(sums[i], &scaling, $per_channel * (channel + i / 2));
        first[channel] = ($y)sums[0], second[channel] = ($y)sums[1];
        if (channel + 1 == layer->outputs) break;
        first[channel + 1] = ($y)sums[2], second[channel + 1] = ($y)sums[3];
    }
}
