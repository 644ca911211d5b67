#include "rescale.h"
#include "tables.h"
#include "softmax_int8.h"

/* The softmax of each row. */
STEP void softmax_${x}_$y(const struct softmax *layer, const $x *x, $y *y) {
    const int32_t length = layer->length;
    for (int32_t row = 0; row < layer->rows; row++, x += length, y += length) {
        int32_t largest = x[0], headroom = 0;
        uint32_t sum = 0;
        for (int32_t i = 1; i < length; i++) largest = (int32_t)larger(largest, x[i]);
#if $takes_bytes
        const int32_t *exponentials = layer->exponentials; /* a fraction of 2^31 for each distance below the largest */
        for (int32_t i = 0; i < length; i++) {
            sum += ((uint32_t)exponentials[largest - x[i]] + 2048) >> 12;
            if (sum > INT32_MAX) sum = INT32_MAX;
        }
        while (sum << headroom <= INT32_MAX) headroom++;
        const int32_t inverse = one_over_one_plus((sum << headroom) & INT32_MAX), places = 43 - headroom - $bits;
        for (int32_t i = 0; i < length; i++) {
#if $dsp
            /* The inverse can fall just short of the 0.5 that times_fraction needs on these cores. */
            const uint32_t share = (uint32_t)high_product(exponentials[largest - x[i]], inverse);
#else
            const uint32_t share = (uint32_t)times_fraction(exponentials[largest - x[i]], inverse);
#endif
            const int32_t steps = places > 31 ? 0 : (int32_t)(((share >> (places - 1)) + 1) >> 1);
            y[i] = ($y)(smaller(steps, (1 << $bits) - 1) + $lowest);
        }
#else
        for (int32_t i = 0; i < length; i++) {
            const int32_t scaled = wide_rescale(x[i] - largest, layer->multiplier, layer->shift);
            y[i] = (int16_t)interpolate(layer->exponentials, (int32_t)larger(scaled + 65535, 0));
            sum += (uint32_t)y[i];
        }
        while (sum << headroom < 1u << 30) headroom++;
        const int32_t fraction = (int32_t)(((sum << headroom) + (1 << 13)) >> 14) - (1 << 16);
        const int32_t inverse = interpolate(layer->inverses, clamp_int(fraction, 0, 65535));
        for (int32_t i = 0; i < length; i++)
            y[i] = (int16_t)clamp_int((((y[i] * inverse) >> (29 - headroom)) + 1) >> 1, -32768, 32767);
#endif
    }
}
