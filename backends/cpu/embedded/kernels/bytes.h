/* Copies and fills. A small C library moves one byte at a time, so the Cortex-M targets have their own. */
#include "layers.h"

#ifdef MIR_DSP
typedef uint32_t any_word __attribute__((aligned(1), may_alias));
typedef uint16_t any_half __attribute__((aligned(1), may_alias));
#endif

#ifdef MIR_HELIUM
KERNEL void copy_bytes(void *to, const void *from, int32_t count) {
    __asm__ volatile("wlstp.8 lr, %[count], 2f\n"
                     "1: vldrb.8 q0, [%[from]], #16\n"
                     "vstrb.8 q0, [%[to]], #16\n"
                     "letp lr, 1b\n"
                     "2:"
                     : [to] "+r"(to), [from] "+r"(from) : [count] "r"(count) : "lr", "q0", "memory");
}

KERNEL void fill_bytes(void *to, int32_t byte, int32_t count) {
    __asm__ volatile("vdup.8 q0, %[byte]\n"
                     "wlstp.8 lr, %[count], 2f\n"
                     "1: vstrb.8 q0, [%[to]], #16\n"
                     "letp lr, 1b\n"
                     "2:"
                     : [to] "+r"(to) : [byte] "r"(byte), [count] "r"(count) : "lr", "q0", "memory");
}
#elif defined(MIR_DSP)
STEP void copy_bytes(void *target, const void *source, int32_t count) {
    any_word *to = target;
    const any_word *from = source;
    for (; count >= 16; count -= 16, to += 4, from += 4) to[0] = from[0], to[1] = from[1], to[2] = from[2], to[3] = from[3];
    if (count & 8) to[0] = from[0], to[1] = from[1], to += 2, from += 2;
    if (count & 4) *to++ = *from++;
    if (count & 2) *(any_half *)to = *(const any_half *)from;
    if (count & 1) ((uint8_t *)to)[count & 2] = ((const uint8_t *)from)[count & 2];
}

STEP void fill_bytes(void *target, int32_t byte, int32_t count) {
    any_word *to = target;
    const uint32_t word = (uint8_t)byte * 0x01010101u;
    for (; count >= 8; count -= 8, to += 2) to[0] = to[1] = word;
    if (count & 4) *to++ = word;
    if (count & 2) *(any_half *)to = (uint16_t)word;
    if (count & 1) ((uint8_t *)to)[count & 2] = (uint8_t)word;
}
#else
#if $thumb1 && defined(__GNUC__)
typedef uint32_t aligned_word __attribute__((may_alias));

STEP void copy_bytes(void *target, const void *source, int32_t count) {
    uint8_t *to = target;
    const uint8_t *from = source;
    if ((((uintptr_t)to | (uintptr_t)from) & 3) == 0)
        for (; count >= 8; count -= 8, to += 8, from += 8) {
            ((aligned_word *)(void *)to)[0] = ((const aligned_word *)(const void *)from)[0];
            ((aligned_word *)(void *)to)[1] = ((const aligned_word *)(const void *)from)[1];
        }
    while (count-- > 0) to[count] = from[count];
}
#else
KERNEL void copy_bytes(void *to, const void *from, int32_t count) { memcpy(to, from, (size_t)count); }
#endif

KERNEL void fill_bytes(void *to, int32_t byte, int32_t count) { memset(to, byte, (size_t)count); }
#endif
