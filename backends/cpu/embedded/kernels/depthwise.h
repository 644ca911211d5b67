#include "store.h"
#include "taps.h"

/* One pixel of a depthwise convolution. The weights lie in groups of $lanes channels, tap after tap.
 * The last group overlaps the one before it, unless the channels divide evenly. */
KERNEL void $pixel(const struct depthwise *layer, const $x *corner, struct span rows, struct span columns, $y *y) {
    const struct windows window = layer->window;
    const struct scaling scaling = layer->scaling;
    const int32_t taps = window.y.taps * window.x.taps, skipped = (rows.first * window.x.taps + columns.first) * $lanes;
    const $sum *bias = layer->bias;
    for (int32_t group = 0; group < window.channels; group += $lanes) {
        const int32_t channel = (int32_t)smaller(group, window.channels - $lanes);
        const $w *w = (const $w *)layer->weights + group * taps + skipped;
        $sum sums[$lanes];
        taps_${operands}_x$lanes(sums, &window, corner + channel, w, rows.count, columns.count);
#if $lanes == 1
        y[channel] = ($y)rescale_$rescale(sums[0] + bias[channel], &scaling, $per_channel * channel);
#else
        EACH_LANE for (int lane = 0; lane < $lanes; lane += 4) store4_$variant(y, sums + lane, bias, &scaling, channel + lane);
#endif
    }
}

#include "sweep.h"
