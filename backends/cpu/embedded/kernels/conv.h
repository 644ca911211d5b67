#include "patch.h"
#include "dense.h"

/* A convolution, as a fully connected layer on each window. */
STEP void conv_${variant}_$patch(const struct conv *layer, const $x *x, $x *patch, $y *y) {
    const struct windows *window = &layer->window;
    for (int32_t image = 0; image < window->images; image++)
        for (int32_t row = 0; row < window->y.output; row++) {
            $y *line = y + image * layer->image_step + row * layer->row_step;
            for (int32_t column = 0; column < window->x.output; column++)
                dense_$variant(&layer->dense, ${patch}_$x(window, x + image * window->image_step, row, column, patch),
                               line + column * layer->pixel_step);
        }
}
