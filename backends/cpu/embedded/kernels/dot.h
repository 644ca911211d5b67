/* Dot products with rows of weights. */
#include "layers.h"

KERNEL $sum dot_$operands(const $x *x, const $w *w, int32_t depth) {
    $sum sum = 0;
#if $bytes && defined(MIR_HELIUM)
    __asm__("dlstp.8 lr, %[depth]\n"
            "1: vldrb.8 q0, [%[x]], #16\n"
            "vldrb.8 q1, [%[w]], #16\n"
            "vmladava.s8 %[sum], q0, q1\n"
            "letp lr, 1b"
            : [sum] "+Te"(sum), [x] "+r"(x), [w] "+r"(w) : [depth] "r"(depth) : "lr", "q0", "q1", "memory");
#else
    for (int32_t i = 0; i < depth; i++) sum += ($sum)x[i] * w[i];
#endif
    return sum;
}

/* With four rows that follow each other. */
KERNEL void dot4_$operands($sum *sums, const $x *x, const $w *w, int32_t depth) {
    const $w *w1 = w + depth, *w2 = w1 + depth, *w3 = w2 + depth;
    $sum s0 = 0, s1 = 0, s2 = 0, s3 = 0;
#if $bytes && defined(MIR_HELIUM)
    __asm__("dlstp.8 lr, %[depth]\n"
            "1: vldrb.8 q0, [%[x]], #16\n"
            "vldrb.8 q1, [%[w0]], #16\n"
            "vmladava.s8 %[s0], q0, q1\n"
            "vldrb.8 q1, [%[w1]], #16\n"
            "vmladava.s8 %[s1], q0, q1\n"
            "vldrb.8 q1, [%[w2]], #16\n"
            "vmladava.s8 %[s2], q0, q1\n"
            "vldrb.8 q1, [%[w3]], #16\n"
            "vmladava.s8 %[s3], q0, q1\n"
            "letp lr, 1b"
            : [s0] "+Te"(s0), [s1] "+Te"(s1), [s2] "+Te"(s2), [s3] "+Te"(s3), [x] "+r"(x), [w0] "+r"(w), [w1] "+r"(w1),
              [w2] "+r"(w2), [w3] "+r"(w3)
            : [depth] "r"(depth) : "lr", "q0", "q1", "memory");
#else
    for (int32_t i = 0; i < depth; i++) {
        const $sum each = x[i];
        s0 += each * w[i], s1 += each * w1[i], s2 += each * w2[i], s3 += each * w3[i];
    }
#endif
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}
