/* 3 x 3 convolution of bytes by Winograd's F(2, 3), for CPUs that multiply them as int16 anyway. It is exact:
 * the weights' transform is doubled along each axis to keep it whole, and the sums are divided by four. */
#ifndef MIR_WINOGRAD_INT8_H
#define MIR_WINOGRAD_INT8_H

#include "tile.h"

typedef int16_t pairs_t __attribute__((vector_size(4 * LANES), aligned(2), may_alias));

/* The input is padded to whole patches, and its channels are whole vectors of pairs. */
struct winograd_int8 {
    index_t images, size_y, size_x, channels, columns;
    index_t stride_image, stride_y;
    int tile_rows, width;
    index_t block_patches;
};

KERNEL void spread_patch(struct winograd_int8 s, const int16_t *from, int16_t *to, index_t point_stride) {
    for (index_t c = 0; c < s.channels; c += 2 * LANES) {
        pairs_t half[4][4];
#define AT(y, x) (*(const pairs_t *)(from + (y) * s.stride_y + (x) * s.channels + c))
        UNROLL for (int y = 0; y < 4; y++) {
            half[y][0] = AT(y, 0) - AT(y, 2), half[y][1] = AT(y, 1) + AT(y, 2);
            half[y][2] = AT(y, 2) - AT(y, 1), half[y][3] = AT(y, 1) - AT(y, 3);
        }
#undef AT
#define POINT(y, x) (*(pairs_t *)(to + (4 * (y) + (x)) * point_stride + c))
        UNROLL for (int x = 0; x < 4; x++) {
            POINT(0, x) = half[0][x] - half[2][x], POINT(1, x) = half[1][x] + half[2][x];
            POINT(2, x) = half[2][x] - half[1][x], POINT(3, x) = half[1][x] - half[3][x];
        }
#undef POINT
    }
}

KERNEL void multiply_pairs(struct winograd_int8 s, const int16_t *a, const int32_t *b, int32_t *c, struct lookahead *ahead) {
    const int vectors = s.width / LANES;
    vi totals[TILE_ROWS][TILE_VECTORS];
    FREE_REGISTERS();
    FOR_TILE(r, s.tile_rows, v, vectors) totals[r][v] = v_splat_int(0);
    FOR_DEPTH(k, s.channels / 2, ahead, {
        vi weights[TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) weights[v] = v_read_int32(b + k * s.width + v * LANES, 1, LANES);
        UNROLL for (int r = 0; r < s.tile_rows; r++) {
            int32_t pair;
            memcpy(&pair, a + r * s.channels + 2 * k, 4);
            UNROLL for (int v = 0; v < vectors; v++) totals[r][v] = v_dot_int16(totals[r][v], v_splat_int(pair), weights[v]);
        }
    });
    FOR_TILE(r, s.tile_rows, v, vectors) v_store_int32(c + r * s.width + v * LANES, LANES, totals[r][v]);
}

/* Finishes one vector of channels of the patch at (y, x) of a stack of images. */
KERNEL void collect_patch(struct winograd_int8 s, const int32_t *from, index_t point_stride, index_t image, index_t y,
                          index_t x, index_t column, EPILOGUE_PARAMETERS) {
    const int lanes = s.columns % LANES ? lanes_of(s.columns - column) : LANES;
    vi half[2][4], point[4];
    UNROLL for (int i = 0; i < 4; i++) {
        UNROLL for (int j = 0; j < 4; j++) point[j] = v_read_int32(from + (4 * j + i) * point_stride, 1, LANES);
        half[0][i] = point[0] + point[1] + point[2], half[1][i] = point[1] - point[2] - point[3];
    }
    UNROLL for (int i = 0; i < 2; i++) {
        const index_t row = (image * s.size_y + y + i) * s.size_x + x;
        if (y + i >= s.size_y) break;
        epilogue(p, d, row, column, lanes, v_from_bits((half[i][0] + half[i][1] + half[i][2]) >> 2));
        if (x + 1 < s.size_x) epilogue(p, d, row + 1, column, lanes, v_from_bits((half[i][1] - half[i][2] - half[i][3]) >> 2));
    }
}

/* Tasks count (block of patches, panel). Weights are [panel][point][pair of channels][width]. Scratch holds the
 * block's transformed input, which serves all its panels, and then the products: for each of the 16 points,
 * block_patches * (channels / 2 + width) + 32 floats. */
KERNEL void winograd_int8(struct winograd_int8 s, const int16_t *input, const int32_t *weights, index_t task,
                          struct worker *worker, EPILOGUE_PARAMETERS) {
    const index_t panels = ceil_div(s.columns, s.width), block = task / panels, panel = task % panels;
    const index_t down = ceil_div(s.size_y, 2), across = ceil_div(s.size_x, 2), first = block * s.block_patches;
    const index_t count = smaller(s.block_patches, s.images * down * across - first);
    const index_t rows = ceil_div(count, s.tile_rows) * s.tile_rows, point_size = s.channels / 2 * s.width;
    const index_t in_stride = s.block_patches * s.channels + 32, out_stride = s.block_patches * s.width + 16;
    int16_t *spread = (int16_t *)(void *)worker->scratch;
    int32_t *products = (int32_t *)(void *)(spread + 16 * in_stride);

    for (index_t i = 0; worker->held != block && i < rows; i++) {
        const index_t at = first + smaller(i, count - 1); /* the last patch fills the last tile */
        const index_t corner = at / across / down * s.stride_image + at / across % down * 2 * s.stride_y + at % across * 2 * s.channels;
        spread_patch(s, input + corner, spread + i * s.channels, in_stride);
    }
    worker->held = block;
    for (int point = 0; point < 16; point++) {
        const int32_t *b = weights + (panel * 16 + point) * point_size;
        struct lookahead ahead = look_ahead((const float *)(const void *)(b + point_size), s.width, s.block_patches / s.tile_rows);
        for (index_t i = 0; i < rows; i += s.tile_rows)
            multiply_pairs(s, spread + point * in_stride + i * s.channels, b, products + point * out_stride + i * s.width, &ahead);
    }
    for (index_t i = 0, at = first; i < count; i++, at++)
        for (index_t c = 0; c < smaller(s.width, s.columns - panel * s.width); c += LANES)
            collect_patch(s, products + i * s.width + c, out_stride, at / across / down, at / across % down * 2,
                          at % across * 2, panel * s.width + c, EPILOGUE);
}

#endif
