#include "products.h"
#include "rescale.h"

/* Products of matrices that a run computes. `b` is transposed, so that both have the shared axis last. */
STEP void matmul_$variant(const struct matmul *layer, const $x *a, const $w *b, $y *y) {
    const int32_t depth = layer->depth;
    for (int32_t batch = 0; batch < layer->batches; batch++)
        for (int32_t row = 0; row < layer->rows; row++) {
            const $x *left = a + batch * layer->a_step + row * depth;
            const $w *right = b + batch * layer->b_step;
            for (int32_t column = 0; column < layer->columns; column++, right += depth) {
                $sum sum = 0;
                int32_t i = 0;
#if $bytes && defined(MIR_DSP)
                for (; i < (depth & ~7); i += 8) sum = centred_dot8(sum, left + i, right + i, layer->a_zero_point, layer->b_zero_point);
#endif
                for (; i < depth; i++) sum += ($sum)(left[i] - layer->a_zero_point) * (right[i] - layer->b_zero_point);
                *y++ = ($y)rescale_$rescale(sum, &layer->scaling, 0);
            }
        }
}
