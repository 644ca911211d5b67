#include "bytes.h"

KERNEL void pad_$x($x *to, int32_t zero_point, int32_t count) {
    if (sizeof *to == 1) fill_bytes(to, zero_point, count);
    for (int32_t i = 0; sizeof *to > 1 && i < count; i++) to[i] = ($x)zero_point;
}

/* Copies what one window sees to `patch`, with the zero point for its padding. */
STEP const $x *gather_$x(const struct windows *window, const $x *image, int32_t row, int32_t column, $x *patch) {
    const struct span rows = span_of(&window->y, row), columns = span_of(&window->x, column);
    const int32_t channels = window->channels, width = window->x.taps * channels, size = (int32_t)sizeof *patch;
    const int32_t across = window->x.dilation * window->x.step, down = window->y.dilation * window->y.step;
    const $x *from = image + rows.offset + columns.offset;
    $x *to = patch + rows.first * width + columns.first * channels;
    if (rows.count < window->y.taps || columns.count < window->x.taps) pad_$x(patch, window->zero_point, window->y.taps * width);
    if (across == channels)
        for (int32_t r = 0; r < rows.count; r++) copy_bytes(to + r * width, from + r * down, columns.count * channels * size);
    else
        for (int32_t r = 0; r < rows.count; r++)
            for (int32_t c = 0; c < columns.count; c++)
                copy_bytes(to + r * width + c * channels, from + r * down + c * across, channels * size);
    return patch;
}

/* For a layer whose every window lies in one piece in the input. */
KERNEL const $x *direct_$x(const struct windows *window, const $x *image, int32_t row, int32_t column, $x *patch) {
    (void)patch;
    return image + row * window->y.stride * window->y.step + column * window->x.stride * window->x.step;
}
