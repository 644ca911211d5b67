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
#if $bytes && defined(MIR_HELIUM)
    /* The sums need even registers. Left to choose any of these, GCC 12 sometimes finds the constraints impossible. */
    register int32_t s0 __asm__("r4") = 0, s1 __asm__("r6") = 0, s2 __asm__("r8") = 0, s3 __asm__("r10") = 0;
    register const int8_t *input __asm__("r0") = x, *w0 __asm__("r1") = w, *w1 __asm__("r2") = w + depth;
    register const int8_t *w2 __asm__("r3") = w + 2 * depth, *w3 __asm__("r5") = w + 3 * depth;
    register int32_t count __asm__("r12") = depth;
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
            : [s0] "+r"(s0), [s1] "+r"(s1), [s2] "+r"(s2), [s3] "+r"(s3), [x] "+r"(input), [w0] "+r"(w0), [w1] "+r"(w1),
              [w2] "+r"(w2), [w3] "+r"(w3)
            : [depth] "r"(count) : "lr", "q0", "q1", "memory");
#else
    const $w *w1 = w + depth, *w2 = w1 + depth, *w3 = w2 + depth;
    $sum s0 = 0, s1 = 0, s2 = 0, s3 = 0;
    for (int32_t i = 0; i < depth; i++) {
        const $sum each = x[i];
        s0 += each * w[i], s1 += each * w1[i], s2 += each * w2[i], s3 += each * w3[i];
    }
#endif
    sums[0] = s0, sums[1] = s1, sums[2] = s2, sums[3] = s3;
}
