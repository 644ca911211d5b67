#include "layers.h"

/* Adds one tap of $lanes channels to their sums, and moves on to the next. */
KERNEL void tap_${operands}_x$lanes($sum *sums, const $x **x, const $w **w, int32_t step, int32_t zero_point) {
#if $bytes && $lanes == 4 && defined(MIR_DSP)
    int32_t even_x, odd_x, even_w, odd_w;
    __asm__("ldr %[odd_x], [%[x]]\n"
            "ldr %[odd_w], [%[w]], #4\n"
            "sxtab16 %[even_x], %[offsets], %[odd_x]\n"
            "sxtab16 %[odd_x], %[offsets], %[odd_x], ror #8\n"
            "sxtb16 %[even_w], %[odd_w]\n"
            "sxtb16 %[odd_w], %[odd_w], ror #8\n"
            "smlabb %[a], %[even_x], %[even_w], %[a]\n"
            "smlabb %[b], %[odd_x], %[odd_w], %[b]\n"
            "smlatt %[c], %[even_x], %[even_w], %[c]\n"
            "smlatt %[d], %[odd_x], %[odd_w], %[d]"
            : [a] "+r"(sums[0]), [b] "+r"(sums[1]), [c] "+r"(sums[2]), [d] "+r"(sums[3]), [w] "+r"(*w),
              [even_x] "=&r"(even_x), [odd_x] "=&r"(odd_x), [even_w] "=&r"(even_w), [odd_w] "=&r"(odd_w)
            : [x] "r"(*x), [offsets] "r"((uint16_t)-zero_point * 0x10001u) : "memory");
#else
    EACH_LANE for (int lane = 0; lane < $lanes; lane++) sums[lane] += ($sum)((*x)[lane] - zero_point) * (*w)[lane];
    *w += $lanes;
#endif
    *x += step;
}

/* Sets the sums of $lanes channels over the taps of a window that meet the input. */
KERNEL void taps_${operands}_x$lanes($sum *sums, const struct windows *window, const $x *corner, const $w *w, int32_t rows, int32_t columns) {
    const int32_t across = window->x.dilation * window->x.step, down = window->y.dilation * window->y.step;
    const int32_t zero_point = window->zero_point, skipped = (window->x.taps - columns) * $lanes;
#if $bytes && $lanes == 8 && defined(MIR_HELIUM)
    int32x4x2_t both = {{vdupq_n_s32(0), vdupq_n_s32(0)}}; /* the even channels, and the odd ones */
    /* Left to choose these registers, GCC 12 sometimes finds the constraints impossible. */
    register const int8_t *input __asm__("r0") = corner, *weights __asm__("r1") = w;
    register int32_t rows_left __asm__("r2") = rows, width __asm__("r3") = columns, step __asm__("r4") = across;
    register int32_t offset __asm__("r5") = -zero_point, skip __asm__("r6") = skipped;
    register int32_t to_next_row __asm__("r12") = down - columns * across;
    if (rows > 0 && columns > 0)
        __asm__("1: dls lr, %[columns]\n"
                "2: vldrb.s16 q0, [%[x]]\n"
                "vadd.i16 q0, q0, %[offset]\n"
                "vldrb.s16 q1, [%[w]], #8\n"
                "vmullb.s16 q2, q0, q1\n"
                "vadd.i32 %q[even], %q[even], q2\n"
                "vmullt.s16 q2, q0, q1\n"
                "add %[x], %[across]\n"
                "vadd.i32 %q[odd], %q[odd], q2\n"
                "le lr, 2b\n"
                "add %[x], %[to_next_row]\n"
                "add %[w], %[skipped]\n"
                "subs %[rows], #1\n"
                "bne 1b"
                : [even] "+w"(both.val[0]), [odd] "+w"(both.val[1]), [x] "+&l"(input), [w] "+&l"(weights), [rows] "+&r"(rows_left)
                : [columns] "r"(width), [across] "r"(step), [offset] "r"(offset), [skipped] "r"(skip),
                  [to_next_row] "r"(to_next_row)
                : "lr", "q0", "q1", "q2", "cc", "memory");
    vst2q_s32(sums, both);
#else
    EACH_LANE for (int lane = 0; lane < $lanes; lane++) sums[lane] = 0;
    if (columns == 3 && skipped == 0) /* the commonest window has no inner loop */
        for (; rows > 0; rows--, corner += down - 3 * across) {
            EACH_LANE for (int i = 0; i < 3; i++) tap_${operands}_x$lanes(sums, &corner, &w, across, zero_point);
        }
    else
        for (; rows > 0; rows--, corner += down - columns * across, w += skipped)
            for (const $w *end = w + columns * $lanes; w != end;) tap_${operands}_x$lanes(sums, &corner, &w, across, zero_point);
#endif
}
