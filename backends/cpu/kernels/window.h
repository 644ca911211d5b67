/* Windows that keep channels apart, or mix a few within one vector: depthwise convolution,
 * convolution in small groups, and pooling. Channels are last. */
#ifndef MIR_WINDOW_H
#define MIR_WINDOW_H

#include "integer.h"

#define WINDOW_PIXELS 8

enum window_kind { WINDOW_WEIGHTED, WINDOW_MAX, WINDOW_SUM, WINDOW_MEAN };

struct window_axis {
    index_t input, output, stride; /* sizes, and floats between neighbouring inputs */
    index_t taps, step, dilation, pad;
    index_t count_from, count_to; /* the input positions that a mean's divisor counts */
};

struct window {
    enum window_kind kind;
    enum element element; /* bytes are taken as floats, less the zero point; their sums stay exact */
    int zero_point;
    float scale; /* of the bytes, for pool_int8 alone */
    int group; /* how many channels mix: a power of two. Each gets the others by swapping lanes. */
    index_t lines, channels, stride_image; /* a line is one row of one output image */
    struct window_axis y, x;
    int pixels;          /* neighbours along x that are computed together, sharing loads */
    index_t block_lines; /* a task is this many lines ... */
    index_t block_x;     /* ... by this many pixels */
};

KERNEL index_t window_count(struct window_axis axis, index_t position) {
    index_t count = 0, start = position * axis.step - axis.pad - axis.count_from;
    for (index_t tap = 0; tap < axis.taps; tap++)
        count += inside(start + tap * axis.dilation, axis.count_to - axis.count_from);
    return count;
}

KERNEL vf window_load(struct window s, const void *input, index_t at, int lanes, index_t turn) {
    if (s.group > 1) return v_swap_lanes(v_load_some((const float *)input + at, lanes), (int)(turn % s.group));
    if (s.element == ELEMENT_FLOAT) return v_load_some((const float *)input + at, lanes);
    if (s.element == ELEMENT_INT16) return v_to_float(v_read_int16((const int16_t *)input + at, 1, lanes));
    const vi stored = s.element == ELEMENT_INT8 ? v_read_int8((const int8_t *)input + at, 1, lanes)
                                                : v_read_uint8((const uint8_t *)input + at, 1, lanes);
    return v_to_float(stored - s.zero_point);
}

KERNEL vf window_combine(enum window_kind kind, vf total, vf x, vf weight) {
    return kind == WINDOW_WEIGHTED ? total + x * weight : kind == WINDOW_MAX ? v_max(total, x) : total + x;
}

/* One vector of channels of s.pixels neighbours. `interior` promises that all of them exist,
 * and that their windows do not reach past the left or right edge. */
KERNEL void window_tile(struct window s, const void *input, const float *weights, index_t line,
                        index_t x, index_t channel, int lanes, int interior, EPILOGUE_PARAMETERS) {
    const vf outside = v_splat(s.kind == WINDOW_MAX ? -INFINITY : 0.0f);
    const index_t y = line % s.y.output, left = x * s.x.step - s.x.pad;
    vf totals[WINDOW_PIXELS];
    UNROLL for (int i = 0; i < s.pixels; i++) totals[i] = outside;

    ROLLED for (index_t turn = 0; turn < s.y.taps * s.group; turn++) {
        const index_t tap_y = turn / s.group;
        const index_t source_y = y * s.y.step - s.y.pad + tap_y * s.y.dilation;
        if (!inside(source_y, s.y.input)) continue;
        const index_t from = line / s.y.output * s.stride_image + source_y * s.y.stride + channel;
        vf weight[7];
#define WEIGHT(tap) \
    (s.kind == WINDOW_WEIGHTED ? v_load_some(weights + (turn * s.x.taps + (tap)) * s.channels + channel, lanes) : outside)
#define SOURCE(at) \
    (interior || inside(left + (at), s.x.input) ? window_load(s, input, from + (left + (at)) * s.x.stride, lanes, turn) : outside)
        if (s.x.taps <= 7 && s.x.dilation == 1 && s.x.step <= 2) {
            /* Windows overlap: load each input once, for all the pixels that see it. */
            UNROLL for (int tap = 0; tap < s.x.taps; tap++) weight[tap] = WEIGHT(tap);
            UNROLL for (int at = 0; at < (s.pixels - 1) * s.x.step + s.x.taps; at++) {
                vf source = SOURCE(at);
                IN_REGISTER(source);
                UNROLL for (int i = 0; i < s.pixels; i++)
                    if (inside(at - i * s.x.step, s.x.taps))
                        totals[i] = window_combine(s.kind, totals[i], source, weight[at - i * s.x.step]);
            }
        } else {
            for (index_t tap = 0; tap < s.x.taps; tap++) {
                weight[0] = WEIGHT(tap);
                UNROLL for (int i = 0; i < s.pixels; i++)
                    totals[i] = window_combine(s.kind, totals[i], SOURCE(i * s.x.step + tap * s.x.dilation), weight[0]);
            }
        }
#undef WEIGHT
#undef SOURCE
    }
    UNROLL for (int i = 0; i < s.pixels; i++) {
        if (!interior && x + i >= s.x.output) break;
        if (s.kind == WINDOW_MEAN) totals[i] /= (float)(window_count(s.y, y) * window_count(s.x, x + i));
        epilogue(p, d, line * s.x.output + x + i, channel, lanes, totals[i]);
    }
}

/* Weights are [tap y][swap][tap x][channel]. */
KERNEL void window_block(struct window s, const void *input, const float *weights, index_t first_line, index_t end_line,
                         index_t first_x, index_t end_x, EPILOGUE_PARAMETERS) {
    const index_t reach = (s.pixels - 1) * s.x.step + (s.x.taps - 1) * s.x.dilation;
    for (index_t line = first_line; line < end_line; line++)
        for (index_t x = first_x; x < end_x; x += s.pixels) {
            const index_t left = x * s.x.step - s.x.pad;
            index_t channel = 0;
            if (left >= 0 && left + reach < s.x.input && x + s.pixels <= s.x.output)
                for (; channel + LANES <= s.channels; channel += LANES)
                    window_tile(s, input, weights, line, x, channel, LANES, 1, EPILOGUE);
            for (; channel < s.channels; channel += LANES)
                window_tile(s, input, weights, line, x, channel,
                            s.channels % LANES ? lanes_of(s.channels - channel) : LANES, 0, EPILOGUE);
        }
}

/* Tasks count (block of lines, block along x). */
KERNEL void window(struct window s, const void *input, const float *weights, index_t task,
                   struct worker *worker, EPILOGUE_PARAMETERS) {
    const index_t across = ceil_div(s.x.output, s.block_x);
    const index_t line = task / across * s.block_lines, x = task % across * s.block_x;
    (void)worker;
    window_block(s, input, weights, line, smaller(line + s.block_lines, s.lines), x, smaller(x + s.block_x, s.x.output),
                 EPILOGUE);
}

#endif
