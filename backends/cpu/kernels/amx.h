/* int8 matrix products and convolutions on Intel's AMX, which multiplies 16 x 64 bytes by 64 x 16 at once.
 *
 * It takes the operands of product.h, with panels 32 wide whose depth is filled out with zeros to whole chunks.
 * A task first gathers its rows into scratch, since AMX loads only rows that are evenly spaced. */
#ifndef MIR_AMX_H
#define MIR_AMX_H

#include "product.h"

#define AMX_EDGE 32  /* a tile of sums is 2 x 2 registers */
#define AMX_CHUNK 64 /* bytes of a row that one instruction takes */

/* Not the intrinsics, which GCC 12 moves across the stores that they depend on. An emulator defines its own. */
#ifndef AMX_LOAD
#define AMX_CONFIGURE(settings) __asm__ volatile("ldtilecfg (%0)" ::"r"(settings) : "memory")
#define AMX_RELEASE() __asm__ volatile("tilerelease")
#define AMX_ZERO(tile) __asm__ volatile("tilezero %tmm" #tile)
#define AMX_LOAD(tile, from, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(from), "r"((index_t)(stride)) : "memory")
#define AMX_STORE(tile, to, stride) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"((index_t)(stride)) : "memory")
#define AMX_DOT(sums, a, b) __asm__ volatile("tdpbssd %tmm" #b ", %tmm" #a ", %tmm" #sums)
#define AMX_DOT_UNSIGNED(sums, a, b) __asm__ volatile("tdpbusd %tmm" #b ", %tmm" #a ", %tmm" #sums)
#endif

KERNEL void amx_configure(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } settings = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    AMX_CONFIGURE(&settings);
}

KERNEL index_t amx_chunks(struct product s) { return ceil_div(4 * s.segments * s.depth, AMX_CHUNK); }

/* An odd number of cache lines, so that the rows fall in different sets. */
KERNEL index_t amx_row_bytes(struct product s) { return (amx_chunks(s) | 1) * AMX_CHUNK; }

/* The bytes past a row's end, and the rows past the last, stay unset: they meet zero weights, or are never stored. */
KERNEL void amx_gather(struct product s, const float *a, index_t first_row, index_t rows, uint8_t *to) {
    for (index_t r = 0; r < rows; r++) {
        const uint8_t *row = (const uint8_t *)product_row(s, a, first_row + r);
        uint8_t *run = to + r * amx_row_bytes(s);
        ROLLED for (index_t segment = 0; segment < s.segments; segment++, run += 4 * s.depth)
            FOR_VECTORS(at, lanes, s.depth, {
                vi words = v_splat_int(0);
                memcpy(&words, row + s.offsets[segment] + 4 * at, 4 * (size_t)lanes);
                words ^= s.flip ? INT32_MIN + 0x808080 : 0;
                memcpy(run + 4 * at, &words, 4 * (size_t)lanes);
            });
    }
}

/* Adds one chunk of the depth to the sums in registers 0 to 3. */
KERNEL void amx_accumulate(struct product s, const uint8_t *a, const uint8_t *b) {
    AMX_LOAD(4, a, amx_row_bytes(s));
    AMX_LOAD(6, b, 4 * AMX_EDGE);
    AMX_LOAD(7, b + 64, 4 * AMX_EDGE);
    AMX_LOAD(5, a + 16 * amx_row_bytes(s), amx_row_bytes(s));
    if (s.element == ELEMENT_UINT8) {
        AMX_DOT_UNSIGNED(0, 4, 6); AMX_DOT_UNSIGNED(1, 4, 7); AMX_DOT_UNSIGNED(2, 5, 6); AMX_DOT_UNSIGNED(3, 5, 7);
    } else {
        AMX_DOT(0, 4, 6); AMX_DOT(1, 4, 7); AMX_DOT(2, 5, 6); AMX_DOT(3, 5, 7);
    }
}

/* Moves the sums from the registers to a row-major tile, and starts them again at zero. */
KERNEL void amx_take_sums(float *sums) {
    AMX_STORE(0, sums, 4 * AMX_EDGE);
    AMX_STORE(1, sums + 16, 4 * AMX_EDGE);
    AMX_STORE(2, sums + 16 * AMX_EDGE, 4 * AMX_EDGE);
    AMX_STORE(3, sums + 16 * AMX_EDGE + 16, 4 * AMX_EDGE);
    AMX_ZERO(0); AMX_ZERO(1); AMX_ZERO(2); AMX_ZERO(3);
}

/* Tasks count (group, block of rows, block of panels). Each tile's epilogue runs between the chunks of the next
 * tile, so that the vector unit and AMX work at once. Scratch: a tile of sums, and block_rows gathered rows. */
KERNEL void amx_product(struct product s, const void *a, const void *b, index_t task, struct worker *worker,
                        EPILOGUE_PARAMETERS) {
    const index_t panels = ceil_div(s.columns, AMX_EDGE), across = ceil_div(panels, s.block_panels);
    const index_t group = s.groups == 1 ? 0 : task / across / s.row_blocks;
    const index_t first_row = task / across % s.row_blocks * s.block_rows, rows = smaller(s.block_rows, s.rows - first_row);
    const index_t first_panel = task % across * s.block_panels, chunks = amx_chunks(s);
    const index_t down = ceil_div(rows, AMX_EDGE), tiles = down * smaller(s.block_panels, panels - first_panel);
    const index_t chunk_bytes = AMX_CHUNK * AMX_EDGE;
    float *const sums = worker->scratch;
    uint8_t *const gathered = (uint8_t *)(sums + AMX_EDGE * AMX_EDGE);
    if (worker->held != task / across) amx_gather(s, product_element(s, a, group * s.stride_group), first_row, rows, gathered);
    worker->held = task / across;

    amx_configure(); /* also zeroes the registers */
    index_t row = 0, column = first_panel * AMX_EDGE, done_row = 0, done_column = 0, done_rows = 0;
    for (index_t tile = 0; tile <= tiles; tile++) {
        const uint8_t *weights = (const uint8_t *)b + (group * panels + column / AMX_EDGE) * chunks * chunk_bytes;
        const index_t columns = s.columns % AMX_EDGE ? s.columns - done_column : AMX_EDGE;
        index_t r = 0;
        ROLLED for (index_t chunk = 0; chunk < chunks; chunk++, weights += chunk_bytes) {
            if (tile < tiles) amx_accumulate(s, gathered + row * amx_row_bytes(s) + chunk * AMX_CHUNK, weights);
            if (s.prefetch) /* each tile's share of the next panel */
                ROLLED for (index_t at = row / AMX_EDGE * 64; at < chunk_bytes; at += down * 64)
                    PREFETCH((uintptr_t)weights + (uintptr_t)(chunks * chunk_bytes + at));
            ROLLED for (; r * chunks < (chunk + 1) * done_rows; r++)
                UNROLL for (int c = 0; c < AMX_EDGE; c += LANES)
                    if (c < columns)
                        epilogue(p, d, first_row + done_row + r, group * s.columns + done_column + c,
                                 s.columns % LANES ? lanes_of(columns - c) : LANES, v_load(sums + r * AMX_EDGE + c));
        }
        if (tile < tiles) amx_take_sums(sums);
        done_row = row, done_column = column, done_rows = smaller(AMX_EDGE, rows - row);
        if ((row += AMX_EDGE) >= rows) row = 0, column += AMX_EDGE;
    }
    AMX_RELEASE();
}

#endif
