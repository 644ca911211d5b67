/* 3x3 convolution at stride 1 by Winograd's minimal filtering (Lavin and Gray, 2015).
 *
 * A patch of `edge` x `edge` outputs costs (edge + 2)^2 multiplications, not 9 edge^2. The edge
 * is 2, interpolating at 0, +-1 and infinity, or 4, at 0, +-NEAR, +-FAR and infinity; those
 * points round better than the usual +-1 and +-2. The weights arrive transformed, packed as
 * [panel][point][channel][width].
 *
 * The transforms mix neighbouring pixels, so an infinity or a NaN would spread beyond its
 * window. The kernel gives up if it produces one. */
#ifndef MIR_WINOGRAD_H
#define MIR_WINOGRAD_H

#include "tile.h"

#define NEAR 0.625f
#define FAR 1.5f

struct winograd {
    index_t images, input_y, input_x, channels, stride_image, stride_y, stride_x;
    index_t size_y, size_x, columns, pad_y, pad_x;
    int edge, tile_rows, width;
    index_t block_patches; /* a task is this many patches, a multiple of tile_rows, by one panel */
};

KERNEL void winograd_spread(int edge, const vf *x, vf *y) {
    if (edge == 2) {
        y[0] = x[2] - x[0], y[1] = x[2] + x[1], y[2] = x[2] - x[1], y[3] = x[3] - x[1];
        return;
    }
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    vf near_even = x[4] - far2 * x[2], near_odd = x[3] - far2 * x[1];
    vf far_even = x[4] - near2 * x[2], far_odd = x[3] - near2 * x[1];
    y[0] = near2 * far2 * x[0] + (x[4] - (near2 + far2) * x[2]);
    y[1] = near_even + NEAR * near_odd, y[2] = near_even - NEAR * near_odd;
    y[3] = far_even + FAR * far_odd, y[4] = far_even - FAR * far_odd;
    y[5] = near2 * far2 * x[1] + (x[5] - (near2 + far2) * x[3]);
}

KERNEL void winograd_collect(int edge, const vf *x, vf *y) {
    if (edge == 2) {
        y[0] = x[0] + x[1] + x[2], y[1] = x[1] - x[2] + x[3];
        return;
    }
    vf near_even = x[1] + x[2], near_odd = x[1] - x[2];
    vf far_even = x[3] + x[4], far_odd = x[3] - x[4];
    y[0] = x[0] + near_even + far_even;
    y[1] = NEAR * near_odd + FAR * far_odd;
    y[2] = NEAR * NEAR * near_even + FAR * FAR * far_even;
    y[3] = NEAR * NEAR * NEAR * near_odd + (FAR * FAR * FAR * far_odd + x[5]);
}

struct patch {
    index_t image, y, x;
};

KERNEL struct patch winograd_patch(struct winograd s, index_t number) {
    const index_t down = ceil_div(s.size_y, s.edge), across = ceil_div(s.size_x, s.edge);
    struct patch at = {number / across / down, number / across % down * s.edge, number % across * s.edge};
    return at;
}

/* Transforms one patch of the input. */
KERNEL void winograd_input(struct winograd s, const float *input, struct patch at, float *to,
                           index_t point_stride) {
    const int span = s.edge + 2;
    const index_t top = at.y - s.pad_y, left = at.x - s.pad_x;
    const index_t corner = at.image * s.stride_image + top * s.stride_y + left * s.stride_x;
    for (index_t c = 0; c < s.channels; c += LANES) {
        const int lanes = s.channels % LANES ? lanes_of(s.channels - c) : LANES;
        vf half[6][6], line[6], spread[6];
        UNROLL for (int y = 0; y < span; y++) {
            index_t width = inside(top + y, s.input_y) ? s.input_x : 0;
            UNROLL for (int x = 0; x < span; x++)
                line[x] = inside(left + x, width)
                              ? v_load_some(input + (corner + y * s.stride_y + x * s.stride_x + c), lanes)
                              : v_zero();
            winograd_spread(s.edge, line, half[y]);
        }
        UNROLL for (int x = 0; x < span; x++) {
            UNROLL for (int y = 0; y < span; y++) line[y] = half[y][x];
            winograd_spread(s.edge, line, spread);
            UNROLL for (int y = 0; y < span; y++) v_store(to + (y * span + x) * point_stride + c, spread[y]);
        }
    }
}

/* Finishes one vector of channels of one patch. Returns NaN in lanes that were not finite. */
KERNEL vf winograd_output(struct winograd s, const float *from, index_t point_stride,
                          struct patch at, index_t column, EPILOGUE_PARAMETERS) {
    const int span = s.edge + 2, lanes = s.columns % LANES ? lanes_of(s.columns - column) : LANES;
    vf half[6][4], line[6], result[4], check = v_zero();
    UNROLL for (int x = 0; x < span; x++) {
        UNROLL for (int y = 0; y < span; y++) line[y] = v_load(from + (y * span + x) * point_stride);
        winograd_collect(s.edge, line, half[x]);
    }
    ROLLED for (index_t y = 0; y < smaller(s.edge, s.size_y - at.y); y++) {
        UNROLL for (int x = 0; x < span; x++) line[x] = half[x][y];
        winograd_collect(s.edge, line, result);
        index_t row = (at.image * s.size_y + at.y + y) * s.size_x + at.x;
        vf total = result[0];
        UNROLL for (int x = 0; x < s.edge; x++) {
            if (x > 0) total += result[x];
            if (s.size_x % s.edge == 0 || at.x + x < s.size_x) epilogue(p, d, row + x, column, lanes, result[x]);
        }
        check += total * 0.0f;
    }
    return check;
}

/* Tasks count (block of patches, panel). Scratch holds the block's transformed input, which
 * serves all its panels, then the products: for each point, block_patches * (channels + width)
 * floats, in whole vectors, and 32 more that keep the points out of each other's cache sets. */
KERNEL void winograd(struct winograd s, const float *input, const float *weights, index_t task,
                     struct worker *worker, EPILOGUE_PARAMETERS) {
    const int points = (s.edge + 2) * (s.edge + 2);
    const index_t panels = ceil_div(s.columns, s.width), block = task / panels, panel = task % panels;
    const index_t patches = s.images * ceil_div(s.size_y, s.edge) * ceil_div(s.size_x, s.edge);
    const index_t first = block * s.block_patches, count = smaller(s.block_patches, patches - first);
    const index_t tiles = ceil_div(count, s.tile_rows), span = ceil_div(s.channels, LANES) * LANES;
    const index_t in_stride = s.block_patches * span + 16, out_stride = s.block_patches * s.width + 16;
    float *spread = worker->scratch, *products = spread + points * in_stride;

    if (worker->held != block) {
        worker->held = block;
        for (index_t i = 0; i < tiles * s.tile_rows; i++) /* the last patch fills the last tile */
            winograd_input(s, input, winograd_patch(s, first + smaller(i, count - 1)),
                           spread + i * span, in_stride);
    }
    for (int point = 0; point < points; point++) {
        const float *b = weights + (panel * points + point) * s.channels * s.width;
        struct lookahead ahead = look_ahead(b + s.channels * s.width, s.width, s.block_patches / s.tile_rows);
        for (index_t i = 0; i < tiles * s.tile_rows; i += s.tile_rows)
            tile_product(s.tile_rows, s.width / LANES, spread + point * in_stride + i * span, span,
                         b, s.channels, products + point * out_stride + i * s.width, s.width, &ahead);
    }
    vf check = v_zero();
    for (index_t i = 0; i < count; i++) {
        struct patch at = winograd_patch(s, first + i);
        for (index_t c = 0; c < smaller(s.width, s.columns - panel * s.width); c += LANES)
            check += winograd_output(s, products + i * s.width + c, out_stride, at, panel * s.width + c, EPILOGUE);
    }
    if (isnan(v_sum_lanes(check))) worker->failed = 1;
}

#endif
