/* 3x3 convolution at stride 1 by Winograd's minimal filtering (Lavin and Gray, 2015).
 *
 * A patch of `edge` x `edge` outputs costs (edge + 2)^2 multiplications, not 9 edge^2. The edge
 * is 2, interpolating at 0, +-1 and infinity, or 4, at 0, +-NEAR, +-FAR and infinity; those
 * points round better than the usual +-1 and +-2. The weights arrive transformed, packed as
 * [panel][point][channel][width].
 *
 * The transforms mix all the pixels of a patch, so a NaN, an infinity or the rounding error of an
 * outlier would reach outputs whose windows do not hold it. Such a patch takes the direct sum.
 * A pixel's energy is the sum of its squares, each times the `gains` of its channel's weights. */
#ifndef MIR_WINOGRAD_H
#define MIR_WINOGRAD_H

#include "tile.h"

#define NEAR 0.625f
#define FAR 1.5f

/* How many times a window's energy its patch may have. One pixel may then be 380 times its
 * neighbours, and its rounding errors stay near 3e-5 of their outputs. */
#define MOST_ENERGY_RATIO 16384.0f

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

/* The pixel at (y, x) of a patch's input, or null in the padding. */
KERNEL const float *winograd_pixel(struct winograd s, const float *input, struct patch at, index_t y, index_t x) {
    y += at.y - s.pad_y, x += at.x - s.pad_x;
    if (!inside(y, s.input_y) || !inside(x, s.input_x)) return NULL;
    return input + at.image * s.stride_image + y * s.stride_y + x * s.stride_x;
}

/* Whether the patch's energy is finite, and no window has much less. */
RARE int winograd_is_even(struct winograd s, const float *input, const float *gains, struct patch at, float energy) {
    float pixels[6][6];
    for (int y = 0; y < s.edge + 2; y++)
        for (int x = 0; x < s.edge + 2; x++) {
            const float *pixel = winograd_pixel(s, input, at, y, x);
            vf sum = v_zero();
            for (index_t c = 0; pixel && c < s.channels; c += LANES) {
                const vf value = v_load_some(pixel + c, lanes_of(s.channels - c));
                sum += value * value * v_load_some(gains + c, lanes_of(s.channels - c));
            }
            pixels[y][x] = v_sum_lanes(sum);
        }
    for (int y = 0; y < smaller(s.edge, s.size_y - at.y); y++)
        for (int x = 0; x < smaller(s.edge, s.size_x - at.x); x++) {
            float window = 0.0f;
            for (int tap = 0; tap < 9; tap++) window += pixels[y + tap / 3][x + tap % 3];
            if (!(energy / MOST_ENERGY_RATIO <= window)) return 0;
        }
    return energy < INFINITY;
}

/* The direct sums of one patch and one panel, stored as the first points of `to`. `filters` is
 * [output][channel][3][3], and `window` has room for one of them. */
RARE void winograd_direct(struct winograd s, const float *input, const float *filters, struct patch at,
                          index_t first_column, float *window, float *to, index_t point_stride) {
    const index_t size = 9 * s.channels;
    for (int y = 0; y < smaller(s.edge, s.size_y - at.y); y++)
        for (int x = 0; x < smaller(s.edge, s.size_x - at.x); x++) {
            for (int tap = 0; tap < 9; tap++) {
                const float *pixel = winograd_pixel(s, input, at, y + tap / 3, x + tap % 3);
                for (index_t c = 0; c < s.channels; c++) window[9 * c + tap] = pixel ? pixel[c] : 0.0f;
            }
            for (index_t column = 0; column < smaller(s.width, s.columns - first_column); column++) {
                const float *filter = filters + (first_column + column) * size;
                vf sum = v_zero();
                FOR_VECTORS(k, lanes, size, sum += v_load_some(window + k, lanes) * v_load_some(filter + k, lanes));
                to[(y * s.edge + x) * point_stride + column] = v_sum_lanes(sum);
            }
        }
}

/* Transforms one patch of the input. Returns whether the transform is accurate for it.
 * Every window holds one of the four central pixels, so their energies nearly always tell. */
KERNEL int winograd_input(struct winograd s, const float *input, const float *gains, struct patch at, float *to,
                          index_t point_stride) {
    vf energy = v_zero(), central[4] = {v_zero(), v_zero(), v_zero(), v_zero()};
    const int span = s.edge + 2;
    const index_t top = at.y - s.pad_y, left = at.x - s.pad_x;
    const index_t corner = at.image * s.stride_image + top * s.stride_y + left * s.stride_x;
    for (index_t c = 0; c < s.channels; c += LANES) {
        const int lanes = s.channels % LANES ? lanes_of(s.channels - c) : LANES;
        const vf gain = v_load_some(gains + c, lanes);
        vf half[6][6], line[6], spread[6];
        UNROLL for (int y = 0; y < span; y++) {
            index_t width = inside(top + y, s.input_y) ? s.input_x : 0;
            UNROLL for (int x = 0; x < span; x++)
                line[x] = inside(left + x, width)
                              ? v_load_some(input + (corner + y * s.stride_y + x * s.stride_x + c), lanes)
                              : v_zero();
            vf squares = line[0] * line[0];
            UNROLL for (int x = 1; x < span; x++) squares += line[x] * line[x];
            energy += squares * gain;
            UNROLL for (int i = 0; i < 4; i++)
                if (y == s.edge / 2 + i / 2) central[i] += line[s.edge / 2 + i % 2] * line[s.edge / 2 + i % 2] * gain;
            winograd_spread(s.edge, line, half[y]);
        }
        UNROLL for (int x = 0; x < span; x++) {
            UNROLL for (int y = 0; y < span; y++) line[y] = half[y][x];
            winograd_spread(s.edge, line, spread);
            UNROLL for (int y = 0; y < span; y++) v_store(to + (y * span + x) * point_stride + c, spread[y]);
        }
    }
    const float total = v_sum_lanes(energy), least = total / MOST_ENERGY_RATIO;
    int is_even = total < INFINITY;
    UNROLL for (int i = 0; i < 4; i++) is_even &= v_sum_lanes(central[i]) >= least;
    return is_even || winograd_is_even(s, input, gains, at, total);
}

/* Finishes one vector of channels of one patch. */
KERNEL void winograd_output(struct winograd s, const float *from, index_t point_stride, int is_direct,
                            struct patch at, index_t column, EPILOGUE_PARAMETERS) {
    const int span = s.edge + 2, lanes = s.columns % LANES ? lanes_of(s.columns - column) : LANES;
    vf half[6][4], line[6], result[4];
    UNROLL for (int x = 0; x < span; x++) {
        UNROLL for (int y = 0; y < span; y++) line[y] = v_load(from + (y * span + x) * point_stride);
        winograd_collect(s.edge, line, half[x]);
    }
    ROLLED for (index_t y = 0; y < smaller(s.edge, s.size_y - at.y); y++) {
        UNROLL for (int x = 0; x < span; x++) line[x] = half[x][y];
        winograd_collect(s.edge, line, result);
        index_t row = (at.image * s.size_y + at.y + y) * s.size_x + at.x;
        UNROLL for (int x = 0; x < s.edge; x++) {
            if (is_direct) result[x] = v_load(from + (y * s.edge + x) * point_stride);
            if (s.size_x % s.edge == 0 || at.x + x < s.size_x) epilogue(p, d, row + x, column, lanes, result[x]);
        }
    }
}

/* Tasks count (block of patches, panel). Scratch holds the block's transformed input, which
 * serves all its panels, then the products: for each point, block_patches * (channels + width)
 * floats, in whole vectors, and 32 more that keep the points out of each other's cache sets.
 * Last come a flag for each patch that takes the direct sum, and room for one window. */
KERNEL void winograd(struct winograd s, const float *input, const float *weights, const float *gains,
                     const float *filters, index_t task, struct worker *worker, EPILOGUE_PARAMETERS) {
    const int points = (s.edge + 2) * (s.edge + 2);
    const index_t panels = ceil_div(s.columns, s.width), block = task / panels, panel = task % panels;
    const index_t patches = s.images * ceil_div(s.size_y, s.edge) * ceil_div(s.size_x, s.edge);
    const index_t first = block * s.block_patches, count = smaller(s.block_patches, patches - first);
    const index_t tiles = ceil_div(count, s.tile_rows), span = ceil_div(s.channels, LANES) * LANES;
    const index_t in_stride = s.block_patches * span + 16, out_stride = s.block_patches * s.width + 16;
    float *spread = worker->scratch, *products = spread + points * in_stride;
    float *is_direct = products + points * out_stride, *window = is_direct + s.block_patches;

    if (worker->held != block) {
        worker->held = block;
        for (index_t i = 0; i < tiles * s.tile_rows; i++) /* the last patch fills the last tile */
            is_direct[i] = !winograd_input(s, input, gains, winograd_patch(s, first + smaller(i, count - 1)),
                                           spread + i * span, in_stride);
    }
    for (int point = 0; point < points; point++) {
        const float *b = weights + (panel * points + point) * s.channels * s.width;
        struct lookahead ahead = look_ahead(b + s.channels * s.width, s.width, s.block_patches / s.tile_rows);
        for (index_t i = 0; i < tiles * s.tile_rows; i += s.tile_rows)
            tile_product(s.tile_rows, s.width / LANES, spread + point * in_stride + i * span, span,
                         b, s.channels, products + point * out_stride + i * s.width, s.width, &ahead);
    }
    for (index_t i = 0; i < count; i++) {
        struct patch at = winograd_patch(s, first + i);
        const int direct = is_direct[i] != 0.0f;
        if (direct) winograd_direct(s, input, filters, at, panel * s.width, window, products + i * s.width, out_stride);
        for (index_t c = 0; c < smaller(s.width, s.columns - panel * s.width); c += LANES)
            winograd_output(s, products + i * s.width + c, out_stride, direct, at, panel * s.width + c, EPILOGUE);
    }
}

#endif
