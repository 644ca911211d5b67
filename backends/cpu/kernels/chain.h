/* A depthwise convolution with the product before it, the one after it, or both, a band of lines at a time.
 * The wide tensors between them exist only as bands in the thread's scratch, which stays in the cache. */
#ifndef MIR_CHAIN_H
#define MIR_CHAIN_H

#include "product.h"
#include "window.h"

struct chain {
    int expands, projects;
    struct product before, after;
    struct window window;
    index_t band;                    /* lines of the window's result in one task */
    index_t input_at, output_at;     /* where in the scratch the two bands lie, in floats */
    index_t input_line, output_line; /* bytes */
};

/* Some rows of a product of one group and one pass, through all its panels. */
KERNEL void product_rows(struct product s, const void *a, const void *b, index_t row, index_t end_row,
                         struct worker *worker, EPILOGUE_PARAMETERS) {
    struct place at = {0, row, 0, 0, (const float *)a, NULL, worker->scratch};
    for (; at.row < end_row; at.row += s.block_rows)
        for (at.column = 0; at.column < s.columns; at.column += s.width) {
            at.b = (const float *)b + at.column * s.segments * s.depth;
            product_panel(s, at, smaller(at.row + s.block_rows, end_row), at.b, EPILOGUE);
        }
}

/* The address that a whole tensor would have, if its byte `offset` were the start of the band. */
KERNEL void *whole_of(void *band, index_t offset) { return (void *)((uintptr_t)band - (uintptr_t)offset); }

/* Tasks count (image, band). The first entries of `p` name the window's input and its result where those are bands, and are
 * set here. A thread that goes on to the next band keeps the lines that both need. */
KERNEL void chain(struct chain s, const void *input, const void *before, const float *taps, const void *after,
                  index_t task, struct worker *worker, epilogue_fn *store_expanded, epilogue_fn *store_filtered,
                  epilogue_fn *store_projected, void **p, const index_t *d) {
    const struct window_axis y = s.window.y;
    const index_t bands = ceil_div(y.output, s.band), image = task / bands;
    const index_t first = task % bands * s.band, end = smaller(first + s.band, y.output);
    const index_t span = (y.taps - 1) * y.dilation + 1, width = s.window.x.output;
    if (s.expands) {
        char *const band = (char *)(worker->scratch + s.input_at);
        const index_t top = first * y.step - y.pad, bottom = smaller((end - 1) * y.step - y.pad + span, y.input);
        const index_t kept = first && worker->held == task - 1 ? larger(span - y.step, 0) : 0;
        if (kept) memmove(band, band + s.band * y.step * s.input_line, (size_t)(kept * s.input_line));
        p[0] = whole_of(band, (image * y.input + top) * s.input_line);
        product_rows(s.before, input, before, (image * y.input + larger(top + kept, 0)) * s.window.x.input,
                     (image * y.input + bottom) * s.window.x.input, worker, store_expanded, p, d);
        input = p[0], worker->held = task;
    }
    const index_t line = image * y.output + first, end_line = image * y.output + end;
    if (s.projects) p[s.expands] = whole_of(worker->scratch + s.output_at, line * s.output_line);
    window_block(s.window, input, taps, line, end_line, 0, width, store_filtered, p, d);
    if (s.projects) product_rows(s.after, p[s.expands], after, line * width, end_line * width, worker, store_projected, p, d);
}

#endif
