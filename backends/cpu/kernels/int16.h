/* LiteRT's softmax on int16. A task is a row. */
#ifndef MIR_INT16_H
#define MIR_INT16_H

#include "base.h"

struct softmax_int16 {
    index_t columns;
};

/* `exponentials` is indexed by the distance below the row's maximum, and `inverses` holds 1 / (1 + x) over [0, 1). */
KERNEL void softmax_int16(struct softmax_int16 s, const int16_t *x, const int16_t *exponentials, const int16_t *inverses,
                          int16_t *y, index_t task, struct worker *worker) {
    int32_t top = INT16_MIN;
    int64_t total = 0;
    int length = 2;
    x += task * s.columns, y += task * s.columns;
    for (index_t i = 0; i < s.columns; i++) top = x[i] > top ? x[i] : top;
    for (index_t i = 0; i < s.columns; i++) total += exponentials[top - x[i]];
    while (total >> length) length++;
    if (length > 31) {
        worker->failed = 1;
        return;
    }
    const int64_t fraction = (((total << (31 - length)) + (1 << 13)) >> 14) - (1 << 16);
    const int64_t inverse = inverses[smaller(larger((index_t)fraction, 0), 65535)];
    for (index_t i = 0; i < s.columns; i++) {
        const int64_t share = (exponentials[top - x[i]] * inverse + ((int64_t)1 << (length - 2))) >> (length - 1);
        y[i] = (int16_t)(share > INT16_MAX ? INT16_MAX : share);
    }
}

#endif
