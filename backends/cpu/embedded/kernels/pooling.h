#include "layers.h"

struct pool {
    struct windows window;
};

/* The quotient of a mean, with ties away from zero. A window that lies wholly in the padding gives 0. */
KERNEL int32_t rounded_mean(int32_t sum, int32_t count) {
    return count ? (sum + (sum < 0 ? -(count / 2) : count / 2)) / count : 0;
}

#ifdef MIR_DSP
/* The larger of each of four signed bytes. */
KERNEL uint32_t larger_bytes(uint32_t a, uint32_t b) {
    uint32_t result;
    __asm__("ssub8 %0, %1, %2\n sel %0, %1, %2" : "=&r"(result) : "r"(a), "r"(b) : "cc");
    return result;
}
#endif

struct matrix {
    int32_t rows, columns;
};
