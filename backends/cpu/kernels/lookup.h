/* Replaces each byte by its entry in a table of 256. */
#ifndef MIR_LOOKUP_H
#define MIR_LOOKUP_H

#include "integer.h"

struct lookup {
    index_t count, block;
};

#if LANES >= 8 && (LANES == 8 || defined(__AVX512BW__))
#define LOOKUP_BYTES (4 * LANES)
#if LANES == 16
#define TABLE_ROW(table, row) _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(table) + (row)))
#else
#define TABLE_ROW(table, row) _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(table) + (row)))
#endif

/* A shuffle reads a row of 16 entries, and gives 0 where the top bit of its index is set. So row r meets the bytes
 * of its half that are at least 16 r, and `changes` holds each row's exclusive or with the one before it. */
KERNEL void look_up_vector(const uint8_t *changes, const uint8_t *from, uint8_t *to) {
    vi x, halves[2];
    memcpy(&x, from, sizeof x);
    vi index = x & 0x7f7f7f7f;
    halves[0] = halves[1] = v_splat_int(0);
    UNROLL for (int row = 0; row < 8; row++) {
        halves[0] ^= X86(shuffle_epi8, TABLE_ROW(changes, row), M(index));
        halves[1] ^= X86(shuffle_epi8, TABLE_ROW(changes, 8 + row), M(index));
        index = X86(sub_epi8, M(index), M(v_splat_int(0x10101010)));
    }
#if LANES == 16
    x = X86(mask_blend_epi8, _mm512_movepi8_mask(M(x)), M(halves[0]), M(halves[1]));
#else
    x = X86(blendv_epi8, M(halves[0]), M(halves[1]), M(x));
#endif
    memcpy(to, &x, sizeof x);
}
#endif

/* `table` has the entries by the bytes' bits, and then the `changes` above. Tasks count blocks. */
KERNEL void lookup(struct lookup s, const void *input, const uint8_t *table, void *output, index_t task,
                   struct worker *worker) {
    const uint8_t *from = input;
    uint8_t *to = output;
    const index_t end = smaller((task + 1) * s.block, s.count);
    index_t at = task * s.block;
    (void)worker;
#ifdef LOOKUP_BYTES
    for (; at + LOOKUP_BYTES <= end; at += LOOKUP_BYTES) look_up_vector(table + 256, from + at, to + at);
#endif
    for (; at < end; at++) to[at] = table[from[at]];
}

#endif
