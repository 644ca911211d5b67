/* Included first, this gives kernels/amx.h its instructions in plain C, as Intel's manual defines them. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define __AMX_INT8__ 1

static _Thread_local union {
    int8_t bytes[16][64];
    int32_t sums[16][16];
} tiles_[8];
static _Thread_local int configured_;

static inline void dot_(int sums, int a, int b, int is_unsigned) {
    if (!configured_) abort();
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 64; k++) {
            const int x = is_unsigned ? (uint8_t)tiles_[a].bytes[row][k] : tiles_[a].bytes[row][k];
            for (int column = 0; column < 16; column++)
                tiles_[sums].sums[row][column] += x * tiles_[b].bytes[k / 4][4 * column + k % 4];
        }
}

#define AMX_CONFIGURE(settings) ((void)(settings), configured_ = 1, memset(tiles_, 0, sizeof tiles_))
#define AMX_RELEASE() (configured_ = 0)
#define AMX_ZERO(tile) memset(&tiles_[tile], 0, sizeof *tiles_)
#define AMX_LOAD(tile, from, stride) \
    for (int r_ = 0; r_ < 16; r_++) memcpy(tiles_[tile].bytes[r_], (const char *)(from) + r_ * (stride), 64)
#define AMX_STORE(tile, to, stride) \
    for (int r_ = 0; r_ < 16; r_++) memcpy((char *)(to) + r_ * (stride), tiles_[tile].bytes[r_], 64)
#define AMX_DOT(sums, a, b) dot_(sums, a, b, 0)
#define AMX_DOT_UNSIGNED(sums, a, b) dot_(sums, a, b, 1)
