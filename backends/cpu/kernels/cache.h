/* UpdateCache. Sizes and strides count bytes along the depth, and rows along the length. */
#ifndef MIR_CACHE_H
#define MIR_CACHE_H

#include "base.h"

struct cache_strides {
    index_t batch, head, row;
};

struct update_cache {
    index_t heads, block_heads, row_bytes;
    index_t past, added, length;
    struct cache_strides from, entries, to;
    int in_place; /* `cache` and `result` are the same memory */
};

/* Tasks count (batch, block of heads). In place it only appends, so that a step which fails later loses nothing. */
KERNEL void update_cache(struct update_cache s, const void *cache, const void *entries, const int64_t *offsets,
                         void *result, index_t task, struct worker *worker) {
    const index_t blocks = s.heads / s.block_heads, batch = task / blocks, first = task % blocks * s.block_heads;
    if (offsets[batch] < (s.in_place ? s.past : 0) || offsets[batch] > s.length - s.added) {
        worker->failed = 1;
        return;
    }
    const index_t offset = (index_t)offsets[batch], kept = smaller(offset, s.past);
    for (index_t head = first; head < first + s.block_heads; head++) {
        const char *old = (const char *)cache + batch * s.from.batch + head * s.from.head;
        const char *added = (const char *)entries + batch * s.entries.batch + head * s.entries.head;
        char *to = (char *)result + batch * s.to.batch + head * s.to.head;
        for (index_t row = s.in_place ? kept : 0; row < s.length; row++) {
            if (row < kept) memcpy(to + row * s.to.row, old + row * s.from.row, (size_t)s.row_bytes);
            else if (inside(row - offset, s.added)) memcpy(to + row * s.to.row, added + (row - offset) * s.entries.row, (size_t)s.row_bytes);
            else memset(to + row * s.to.row, 0, (size_t)s.row_bytes);
        }
    }
}

#endif
