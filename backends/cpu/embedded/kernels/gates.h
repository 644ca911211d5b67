/* The parts of an int8 LSTM. Qn is an int16 with n integer bits. Gates lie in the order input, output, forget, cell. */
#include "rare.h"

struct lstm {
    struct dense from_input[4], from_hidden[4], projection;
    int32_t batches, steps, cells, outputs;
    int32_t x_batch, x_step, y_batch, y_step;
    int32_t cell_limit;
    int32_t multipliers[3], shifts[3]; /* of the kept cell state, of its update, and of the hidden state */
    int32_t hidden_zero_point;
    const uint16_t *knots;
    const int16_t *peephole, *gains;
    const int32_t *norm_bias;
    struct scaling from_cell, from_norm;
    int32_t least_variances[4];
};

KERNEL int32_t saturate16(int32_t x) {
#ifdef MIR_DSP
    __asm__("ssat %0, #16, %1" : "=r"(x) : "r"(x) : "cc");
    return x;
#else
    return x == (int16_t)x ? x : (x >> 31) ^ 32767;
#endif
}

/* a * b / 2^15, with ties upward. */
KERNEL int32_t times16(int32_t a, int32_t b) {
#ifdef MIR_DSP
    __asm__("smlabb %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(1 << 14));
    return a >> 15;
#else
    return (a * b + (1 << 14)) >> 15;
#endif
}

/* exp(-2^k) in Q0, from k = -2 up. */
static const int16_t exp_of_powers[] = {25520, 19875, 12055, 4435, 600, 11, 0};

/* 2 / (1 + exp(x)) in Q2, for x < 0 with `bits` integer bits. The exponential is a series over the last quarter,
 * times exp(-2^k) for each higher bit, and the quotient takes three Newton steps. */
KERNEL int32_t two_over_one_plus_exp(int32_t x, int32_t bits) {
    const int32_t quarter = 1 << (13 - bits), last = (x & (quarter - 1)) - quarter;
    const int32_t near = last * (1 << bits) + 4096, square = times16(near, near);
    const int32_t higher = ((times16(square, square) + 2) >> 2) + times16(square, near);
    int32_t power = 28918 + times16(28918, near + ((times16(higher, 10923) + square + 1) >> 1));
    EACH_LANE for (int32_t k = 0; k < 7; k++)
        if (k < bits + 2 && ((last - x) & (quarter << k))) power = times16(power, exp_of_powers[k]);
    if (bits > 5 && x < -128 * quarter) power = 0;
    const int32_t half = (power + 32768) >> 1;
    int32_t estimate = 23130 + times16(half, -15420);
    EACH_LANE for (int step = 0; step < 3; step++) estimate += 4 * times16(estimate, 8192 - times16(half, estimate));
    return estimate;
}

/* From Q3 to Q0. */
KERNEL int32_t series_sigmoid(int32_t x) {
    if (x == 0) return 16384;
    const int32_t of_size = saturate16(2 * two_over_one_plus_exp(x < 0 ? x : -x, 3));
    return x < 0 ? 32767 - of_size : of_size;
}

KERNEL int32_t series_tanh(int32_t x, int32_t bits) {
    if (x == 0) return 0;
    const int32_t of_size = saturate16(4 * (two_over_one_plus_exp(x < 0 ? x : -x, bits + 1) - 8192));
    return x < 0 ? -of_size : of_size;
}

#ifdef MIR_HELIUM
KERNEL int32x4_t times16_x4(int32x4_t a, int32x4_t b) { return vrshrq_n_s32(vmulq_s32(a, b), 15); }
KERNEL int32x4_t times16_by(int32x4_t a, int32_t b) { return vqrdmulhq_n_s32(a, b * 65536); }

/* a where `test` is negative, else b. GCC 12 can crash on Helium's predicates, so this uses none. */
KERNEL int32x4_t where_negative(int32x4_t test, int32x4_t a, int32x4_t b) {
    return veorq_s32(b, vandq_s32(veorq_s32(a, b), vshrq_n_s32(test, 31)));
}

/* As two_over_one_plus_exp. */
KERNEL int32x4_t two_over_one_plus_exp_x4(int32x4_t x, int32_t bits) {
    const int32_t quarter = 1 << (13 - bits);
    const int32x4_t last = vornq_s32(x, vdupq_n_s32(quarter - 1)), rest = vsubq_s32(last, x);
    const int32x4_t near = vaddq_n_s32(vmulq_n_s32(last, 1 << bits), 4096), square = times16_x4(near, near);
    const int32x4_t higher = vaddq_s32(vrshrq_n_s32(times16_x4(square, square), 2), times16_x4(square, near));
    const int32x4_t series = vaddq_s32(near, vrhaddq_s32(times16_by(higher, 10923), square));
    int32x4_t power = vaddq_n_s32(times16_by(series, 28918), 28918);
    EACH_LANE for (int32_t k = 0; k < 7; k++)
        if (k < bits + 2) power = where_negative(vshlq_r_s32(rest, 18 + bits - k), times16_by(power, exp_of_powers[k]), power);
    if (bits > 5) power = where_negative(vaddq_n_s32(x, 128 * quarter), vdupq_n_s32(0), power);
    const int32x4_t half = vhaddq_n_s32(power, 32768);
    int32x4_t estimate = vaddq_n_s32(times16_by(half, -15420), 23130);
    EACH_LANE for (int step = 0; step < 3; step++)
        estimate = vmlaq_n_s32(estimate, times16_x4(estimate, vsubq_s32(vdupq_n_s32(8192), times16_x4(half, estimate))), 4);
    return estimate;
}
#endif

/* Replaces each number by its sigmoid, or with `tanh_bits` of 0 or more by its tanh. */
KERNEL void series_of_each(int32_t *values, int32_t count, const int32_t tanh_bits) {
#ifdef MIR_HELIUM
    for (; count >= 4; count -= 4, values += 4) {
        const int32x4_t x = vldrwq_s32(values), negative = vnegq_s32(vabsq_s32(x)), most = vdupq_n_s32(32767);
        const int32x4_t quotient = two_over_one_plus_exp_x4(negative, tanh_bits < 0 ? 3 : tanh_bits + 1);
        const int32x4_t of_size = vminq_s32(tanh_bits < 0 ? vshlq_n_s32(quotient, 1) : vshlq_n_s32(vsubq_n_s32(quotient, 8192), 2), most);
        const int32x4_t y = where_negative(x, tanh_bits < 0 ? vsubq_s32(most, of_size) : vnegq_s32(of_size), of_size);
        vstrwq_s32(values, where_negative(negative, y, vdupq_n_s32(tanh_bits < 0 ? 16384 : 0)));
    }
#endif
    for (int32_t i = 0; i < count; i++) values[i] = tanh_bits < 0 ? series_sigmoid(values[i]) : series_tanh(values[i], tanh_bits);
}

STEP void sigmoid_of_each(int32_t *values, int32_t count) { series_of_each(values, count, -1); }

/* Layer normalisation of one gate's sums, with ten fraction bits. */
STEP void normalize_gate(const struct lstm *layer, int32_t gate, int32_t *sums) {
    const int32_t count = layer->cells;
    int64_t total = 0, squares = 0;
    for (int32_t i = 0; i < count; i++) total += sums[i], squares += sums[i] * sums[i];
    const int64_t mean = total * 1024 / count, variance = (squares * ((1 << 20) / count) - mean * mean) >> 20;
    int32_t shift;
    const int32_t multiplier = inverse_sqrt(variance < 1 ? layer->least_variances[gate] : variance, &shift);
    for (int32_t i = 0, at = gate * count; i < count; i++, at++) {
        const int64_t normal = wide_rescale((int32_t)(1024 * sums[i] - mean), multiplier, shift);
        const int64_t weighted = normal * layer->gains[at] + layer->norm_bias[at];
        sums[i] = rescale_wide(round_shift_wide(weighted, 10), &layer->from_norm, at);
    }
}
