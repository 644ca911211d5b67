#include "patch.h"
#include "pairs.h"

/* A convolution, two pixels at a time. `pixels` takes their windows as int16, and then any copies of them. */
STEP void conv_pairs_${variant}_$patch(const struct conv *layer, const $x *x, int16_t *pixels, $y *y) {
    const struct windows *window = &layer->window;
    const int32_t depth = (layer->dense.depth + 3) & ~3;
    $x *patches = ($x *)(pixels + 2 * depth);
    for (int32_t image = 0; image < window->images; image++) {
        const $x *input = x + image * window->image_step;
        for (int32_t row = 0, column = 0; row < window->y.output;) {
            const $x *a = ${patch}_$x(window, input, row, column, patches), *b = a;
            $y *first = y + image * layer->image_step + row * layer->row_step + column * layer->pixel_step, *second = first;
            if (++column == window->x.output) column = 0, row++;
            if (row < window->y.output) { /* else the last pixel is computed twice */
                b = ${patch}_$x(window, input, row, column, patches + depth);
                second = y + image * layer->image_step + row * layer->row_step + column * layer->pixel_step;
                if (++column == window->x.output) column = 0, row++;
            }
            interleave_$x(pixels, a, b, depth);
            two_pixels_${variant}(&layer->dense, pixels, first, second);
        }
    }
}
