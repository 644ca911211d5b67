/* Functions of int16, by lines through the knots in a table. */
#include "layers.h"

/* 513 knots span the int16 range, and `position` counts from its lowest. */
KERNEL int32_t interpolate(const int16_t *knots, int32_t position) {
    const int32_t base = knots[position >> 7], slope = (int16_t)(knots[(position >> 7) + 1] - base);
    return (int16_t)(base + ((slope * (position & 127) + 64) >> 7));
}

/* The sigmoid of |x|, from 256 knots that lie 2^fraction_bits apart. */
KERNEL int32_t sigmoid_line(const uint16_t *knots, int32_t x, int32_t fraction_bits, int32_t limit) {
    const int32_t size = x < 0 ? -x : x, at = size >> fraction_bits;
    if (at >= 255) return limit;
    return (knots[at] << fraction_bits) + (size - (at << fraction_bits)) * (knots[at + 1] - knots[at]);
}

/* Both take x in steps of 1 / (3 * 4096), and give a fraction of 2^15. */
KERNEL int32_t table_sigmoid(const uint16_t *knots, int32_t x) {
    const int32_t rising = sigmoid_line(knots, x, 9, 0x7fff << 10);
    return (x >= 0 ? rising + 512 : (1 << 25) - rising + 511) >> 10;
}

KERNEL int32_t table_tanh(const uint16_t *knots, int32_t x) {
    const int32_t rising = sigmoid_line(knots, x, 8, 0xffff << 8) - (1 << 23);
    return (x >= 0 ? rising + 128 : 127 - rising) >> 8;
}

struct curve {
    const void *knots;
    int32_t count, multiplier, places;
};

STEP void interpolated_int16(const struct curve *curve, const int16_t *x, int16_t *y) {
    for (int32_t i = 0; i < curve->count; i++) y[i] = (int16_t)interpolate(curve->knots, x[i] + 32768);
}

KERNEL int32_t position_on(const struct curve *curve, int32_t x) {
    return (x * curve->multiplier + (1 << curve->places >> 1)) >> curve->places;
}

STEP void sigmoid_int16(const struct curve *curve, const int16_t *x, int16_t *y) {
    for (int32_t i = 0; i < curve->count; i++) y[i] = (int16_t)table_sigmoid(curve->knots, position_on(curve, x[i]));
}

STEP void tanh_int16(const struct curve *curve, const int16_t *x, int16_t *y) {
    for (int32_t i = 0; i < curve->count; i++) y[i] = (int16_t)table_tanh(curve->knots, position_on(curve, x[i]));
}

struct softmax {
    int32_t rows, length;
    const void *exponentials;
    const int16_t *inverses; /* with the multiplier and the shift, for int16 only */
    int32_t multiplier, shift;
};
