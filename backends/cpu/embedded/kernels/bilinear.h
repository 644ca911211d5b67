#include "rare.h"

STEP void bilinear_$x(const struct bilinear *layer, const $x *x, $x *y) {
    for (int32_t image = 0; image < layer->images; image++, x += layer->image_step)
        for (const int32_t *row = layer->rows; row != layer->rows + 3 * layer->height; row += 3)
            for (const int32_t *column = layer->columns; column != layer->columns + 3 * layer->width; column += 3) {
                const $x *above = x + row[0], *below = x + row[1];
                const int32_t down = row[2], left = column[0], right = column[1], across = column[2];
                for (int32_t channel = 0; channel < layer->channels; channel++, above++, below++) {
                    const $sum upper = above[left] * (1024 - across) + above[right] * across;
                    const $sum lower = below[left] * (1024 - across) + below[right] * across;
                    const $sum total = upper * (1024 - down) + lower * down;
                    *y++ = ($x)((total + (1 << 19) - (total < 0)) >> 20);
                }
            }
}
