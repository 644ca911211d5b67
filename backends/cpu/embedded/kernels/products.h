#include "layers.h"

struct matmul {
    int32_t batches, rows, columns, depth, a_step, b_step, a_zero_point, b_zero_point;
    struct scaling scaling;
};

#ifdef MIR_DSP
/* Adds the products of eight pairs of bytes, each less its zero point. */
KERNEL int32_t centred_dot8(int32_t sum, const int8_t *a, const int8_t *b, int32_t a_zero_point, int32_t b_zero_point) {
    EACH_LANE for (int i = 0; i < 8; i += 4) {
        int32_t odd_a, odd_b, even_a, even_b;
        __asm__("ldr %[odd_a], %[a]\n"
                "ldr %[odd_b], %[b]\n"
                "sxtab16 %[even_a], %[a_offsets], %[odd_a]\n"
                "sxtab16 %[even_b], %[b_offsets], %[odd_b]\n"
                "sxtab16 %[odd_a], %[a_offsets], %[odd_a], ror #8\n"
                "sxtab16 %[odd_b], %[b_offsets], %[odd_b], ror #8\n"
                "smlad %[sum], %[even_a], %[even_b], %[sum]\n"
                "smlad %[sum], %[odd_a], %[odd_b], %[sum]"
                : [sum] "+r"(sum), [odd_a] "=&r"(odd_a), [odd_b] "=&r"(odd_b), [even_a] "=&r"(even_a), [even_b] "=&r"(even_b)
                : [a] "m"(*(const int8_t(*)[4])(a + i)), [b] "m"(*(const int8_t(*)[4])(b + i)),
                  [a_offsets] "r"((uint16_t)-a_zero_point * 0x10001u), [b_offsets] "r"((uint16_t)-b_zero_point * 0x10001u));
    }
    return sum;
}
#endif

struct weighing {
    int32_t batches, rows, length;
    const void *weights;
};

struct check {
    int32_t count, limit;
};
