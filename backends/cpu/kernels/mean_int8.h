/* Means of the real numbers that 8-bit tensors stand for, as ONNX takes them. Such a mean often lies
 * on a tie of its result's rounding, so these kernels round exactly as the interpreter does. */
#ifndef MIR_MEAN_INT8_H
#define MIR_MEAN_INT8_H

#include "window.h"

#define MEAN_COLUMNS 64

/* Over the middle axis of a dense tensor of (rows, count, columns). */
struct mean_int8 {
    enum element element;
    int zero_point;
    float scale;
    index_t rows, count, columns, block_rows;
};

/* Tasks count (block of rows, block of columns). Sums of up to 2^21 such floats are exact in a double. */
KERNEL void mean_int8(struct mean_int8 s, const void *input, float *output, index_t task, struct worker *worker) {
    const index_t across = ceil_div(s.columns, MEAN_COLUMNS), first_row = task / across * s.block_rows;
    const index_t first = task % across * MEAN_COLUMNS, columns = smaller(MEAN_COLUMNS, s.columns - first);
    (void)worker;
    for (index_t row = first_row; row < smaller(first_row + s.block_rows, s.rows); row++) {
        double sums[MEAN_COLUMNS];
        for (index_t c = 0; c < columns; c++) sums[c] = 0;
        for (index_t i = 0, at = row * s.count * s.columns + first; i < s.count; i++, at += s.columns)
            for (index_t c = 0; c < columns; c++) {
                const int stored = s.element == ELEMENT_INT8 ? ((const int8_t *)input)[at + c] : ((const uint8_t *)input)[at + c];
                sums[c] += (double)((float)(stored - s.zero_point) * s.scale);
            }
        for (index_t c = 0; c < columns; c++) output[row * s.columns + first + c] = (float)(sums[c] / (double)s.count);
    }
}

/* Average pooling: each column of a window is summed, and then the columns. Tasks count as in `window`. */
KERNEL void pool_int8(struct window s, const void *input, index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    const index_t across = ceil_div(s.x.output, s.block_x);
    const index_t first_line = task / across * s.block_lines, first_x = task % across * s.block_x;
    (void)worker;
    for (index_t line = first_line; line < smaller(first_line + s.block_lines, s.lines); line++)
        for (index_t x = first_x; x < smaller(first_x + s.block_x, s.x.output); x++) {
            const index_t y = line % s.y.output, top = y * s.y.step - s.y.pad, left = x * s.x.step - s.x.pad;
            const float count = (float)(window_count(s.y, y) * window_count(s.x, x));
            FOR_VECTORS(channel, lanes, s.channels, {
                const index_t image = line / s.y.output * s.stride_image + channel;
                vf total = v_zero();
                for (index_t j = 0, at_x = left; j < s.x.taps; j++, at_x += s.x.dilation) {
                    vf column = v_zero();
                    for (index_t i = 0, at_y = top; i < s.y.taps; i++, at_y += s.y.dilation)
                        if (inside(at_y, s.y.input) && inside(at_x, s.x.input))
                            column += v_rounded(window_load(s, input, image + at_y * s.y.stride + at_x * s.x.stride, lanes, 0) * s.scale);
                    total += column;
                }
                epilogue(p, d, line * s.x.output + x, channel, lanes, total / count);
            });
        }
}

#endif
