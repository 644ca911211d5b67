#include "products.h"

/* The dot product of each row with its own row of weights, as in an SVDF. */
STEP void $function(const struct weighing *layer, const $x *x, int32_t *y) {
    const int32_t length = layer->length;
    for (int32_t batch = 0; batch < layer->batches; batch++) {
        const $w *w = layer->weights;
        for (int32_t row = 0; row < layer->rows; row++) {
            int32_t sum = 0;
            const $x *end = x + length;
            for (; end - x >= 4; x += 4, w += 4)
                EACH_LANE for (int i = 0; i < 4; i++) sum = wrapping_add(sum, x[i] * w[i]);
            while (x != end) sum = wrapping_add(sum, *x++ * *w++);
            *y++ = sum;
        }
    }
}
