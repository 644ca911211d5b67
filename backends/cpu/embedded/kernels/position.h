#include "pooling.h"

/* The position of the extreme of each row. */
STEP void $function(const struct matrix *x_shape, const $x *x, int64_t *y) {
    for (int32_t row = 0; row < x_shape->rows; row++, x += x_shape->columns) {
        int32_t best = 0;
        for (int32_t i = 1; i < x_shape->columns; i++)
            if (x[i] $beats x[best]) best = i;
        y[row] = best;
    }
}
