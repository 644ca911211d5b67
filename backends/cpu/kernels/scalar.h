/* Scalar functions that C lacks, or leaves undefined for some operands. They follow numpy. */
#ifndef MIR_SCALAR_H
#define MIR_SCALAR_H

#include "base.h"

/* The remainder with the divisor's sign. */
KERNEL double floor_mod(double a, double b) {
    const double rest = fmod(a, b);
    return rest == 0 ? copysign(0.0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Dividing an integer by zero gives zero, and the lowest by -1 wraps. */
KERNEL int64_t integer_div(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

KERNEL int64_t integer_rest(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }

KERNEL int64_t integer_floor_div(int64_t a, int64_t b) {
    return integer_div(a, b) - (integer_rest(a, b) != 0 && (a < 0) != (b < 0));
}

KERNEL int64_t integer_floor_mod(int64_t a, int64_t b) {
    const int64_t rest = integer_rest(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

#endif
