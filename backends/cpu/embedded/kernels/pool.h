#include "bytes.h"
#include "pooling.h"

/* One pixel of a pool, $lanes channels at a time. The last group may overlap the one before it. */
KERNEL void $pixel(const struct pool *layer, const $x *corner, struct span rows, struct span columns, $y *y) {
    const struct windows *window = &layer->window;
    const int32_t across = window->x.dilation * window->x.step, down = window->y.dilation * window->y.step;
    const int32_t channels = window->channels;
    for (int32_t group = 0; group < channels; group += $lanes) {
        const int32_t channel = (int32_t)smaller(group, channels - $lanes);
        const $x *x = corner + channel;
#if $max_of_bytes && $lanes == 16 && defined(MIR_HELIUM)
        int8x16_t largest = vdupq_n_s8(INT8_MIN);
        for (int32_t r = 0; r < rows.count; r++)
            for (int32_t c = 0; c < columns.count; c++) largest = vmaxq_s8(largest, vldrbq_s8(x + r * down + c * across));
        vstrbq_s8(y + channel, largest);
#elif $max_of_bytes && $lanes == 4 && defined(MIR_DSP)
        uint32_t largest = 0x80808080u;
        for (int32_t r = 0; r < rows.count; r++)
            for (int32_t c = 0; c < columns.count; c++) largest = larger_bytes(largest, *(const any_word *)(x + r * down + c * across));
        *(any_word *)(y + channel) = largest;
#else
        int32_t totals[$lanes];
        EACH_LANE for (int lane = 0; lane < $lanes; lane++) totals[lane] = $start;
        for (int32_t r = 0; r < rows.count; r++)
            for (int32_t c = 0; c < columns.count; c++)
                EACH_LANE for (int lane = 0; lane < $lanes; lane++) {
                    const int32_t total = totals[lane], each = x[r * down + c * across + lane];
                    totals[lane] = $combine;
                }
#if $averages
        EACH_LANE for (int lane = 0; lane < $lanes; lane++) totals[lane] = rounded_mean(totals[lane], rows.count * columns.count);
#endif
        EACH_LANE for (int lane = 0; lane < $lanes; lane++) y[channel + lane] = ($y)totals[lane];
#endif
    }
}

#include "sweep.h"
