/* Normalisations, division and resizing of quantized tensors. Qn is an int32 with n integer bits. */
#include "rescale.h"
#include "softmax_int8.h"

/* The places that a positive x goes left until its highest bit is bit 30. */
KERNEL int32_t headroom_of(int64_t x) {
    int32_t places = 0;
    while (x << places < 1 << 30) places++;
    return places;
}

/* x / 2^places, with ties away from zero. */
KERNEL int64_t round_shift_wide(int64_t x, int32_t places) { return places ? (((x - (x < 0)) >> (places - 1)) + 1) >> 1 : x; }

/* 1 / sqrt(x) as a multiplier and a shift, by five Newton steps. */
KERNEL int32_t inverse_sqrt(int64_t x, int32_t *shift) {
    int32_t pairs = 0;
    *shift = 0;
    if (x <= 1) return INT32_MAX;
    for (; x >= 1 << 29; pairs--) x >>= 2;
    for (; x < 1 << 27; pairs++) x <<= 2;
    const int64_t half = ((x >> 1) + 1) >> 1;
    int64_t root = 1 << 28;
    for (int step = 0; step < 5; step++) {
        const int64_t cube = saturated(wide_product(wide_product(root, root), root) * 64);
        root = saturated((wide_product(3 << 27, root) - wide_product(half, cube)) * 8);
    }
    *shift = (int32_t)smaller(pairs - 11, 0);
    return (int32_t)(wide_product(root, 1518500250) << larger(pairs - 11, 0));
}

struct normalization {
    int32_t rows, length, zero_point, radius;
    const int32_t *exponentials, *differences; /* by the distance below a row's largest element */
};

/* Each row over its length, in steps of 1 / 128. */
STEP void l2_normalize(const struct normalization *layer, const int8_t *x, int8_t *y) {
    for (int32_t row = 0; row < layer->rows; row++, x += layer->length, y += layer->length) {
        int64_t squares = 0;
        int32_t shift;
        for (int32_t i = 0; i < layer->length; i++) squares += (x[i] - layer->zero_point) * (x[i] - layer->zero_point);
        const int32_t multiplier = inverse_sqrt(squares, &shift);
        for (int32_t i = 0; i < layer->length; i++)
            y[i] = (int8_t)clamp_int(wide_rescale(x[i] - layer->zero_point, multiplier, shift + 7), -128, 127);
    }
}

/* log(x) in Q5, for x >= 1 in Q12: the exponent in half steps, and a rational function of the rest. */
KERNEL int64_t log_of_sum(int64_t x) {
    const int64_t root_half = 1518500250, fourth_root_half = 1805811301;
    const int32_t headroom = headroom_of(x), other = headroom_of(wide_product(x, root_half));
    const int64_t rest = smaller(saturated(2 * wide_product(x << headroom, root_half)), saturated(x << other));
    const int64_t exponent = larger((11 - headroom) * (1 << 25) + (1 << 23), (12 - other) * (1 << 25) - (1 << 23));
    const int64_t mean = (rest + fourth_root_half + 1) >> 1, offset = 2 * (rest - fourth_root_half);
    const int64_t square = wide_product(offset, offset);
    const int64_t numerator = wide_product(offset, rest) + wide_product(wide_product(offset, square), 117049297);
    const int64_t inner = 1057819769 + offset + wide_product(127690142, square);
    const int64_t denominator = wide_product(mean, inner) + wide_product(638450708, offset);
    const int64_t log_of_rest = wide_product(round_shift_wide(numerator, 6), one_over_one_plus(denominator));
    return saturated(2 * (wide_product(exponent, 1488522236) + log_of_rest));
}

/* In steps of 1 / 16, up to 0 at 127. */
STEP void log_softmax_int8(const struct normalization *layer, const int8_t *x, int8_t *y) {
    for (int32_t row = 0; row < layer->rows; row++, x += layer->length, y += layer->length) {
        int32_t largest = x[0];
        int64_t sum = 0;
        for (int32_t i = 1; i < layer->length; i++) largest = (int32_t)larger(largest, x[i]);
        for (int32_t i = 0; i < layer->length; i++) sum += round_shift_wide(layer->exponentials[largest - x[i]], 12);
        const int64_t logarithm = log_of_sum(saturated(sum));
        for (int32_t i = 0; i < layer->length; i++) {
            const int32_t distance = largest - x[i], steps = (int32_t)round_shift_wide(layer->differences[distance] - logarithm, 22);
            y[i] = (int8_t)(distance > layer->radius ? -128 : clamp_int(steps + 127, -128, 127));
        }
    }
}

/* a / b * multiplier * 2^(shift - 31). A zero b is caught by an earlier step. */
STEP int32_t rescaled_quotient(int32_t a, int32_t b, int32_t multiplier, int32_t shift) {
    if (a == 0 || b == 0) return 0;
    if (b < 0) a = -a, b = -b;
    const int32_t spare = headroom_of(b), headroom = a == -1 ? 31 : headroom_of(a < 0 ? ~a : a);
    const int64_t inverse = one_over_one_plus(((int64_t)b << (spare + 1)) - ((int64_t)1 << 31));
    const int32_t quotient = (int32_t)wide_product(a * ((int64_t)1 << headroom), inverse);
    return wide_rescale(quotient, multiplier, (int32_t)larger(shift - (30 - spare) - headroom, -62));
}

/* `rows` and `columns` hold for each result the offsets of its two neighbours, and the second's weight of 1024. */
struct bilinear {
    int32_t images, image_step, height, width, channels;
    const int32_t *rows, *columns;
};
