/* Branches and loops. A step that has a place to jump to goes there where another would fail. */
#ifndef MIR_CONTROL_H
#define MIR_CONTROL_H

#include "base.h"

struct control {
    index_t count, bytes;
};

KERNEL void jump_unless(struct control s, const uint8_t *flag, index_t task, struct worker *worker) {
    (void)s, (void)task;
    if (!*flag) worker->failed = 1;
}

/* Fails once the loops that share `iterations` pass their limit. */
KERNEL void count_iteration(struct control s, int64_t *iterations, index_t task, struct worker *worker) {
    (void)task;
    if (++*iterations > s.count) worker->failed = 1;
}

/* These two copy one of the `count` slices of a stack. */
KERNEL void read_slice(struct control s, const int64_t *index, const void *stack, void *slice, index_t task,
                       struct worker *worker) {
    (void)task;
    if (inside(*index, s.count)) memcpy(slice, (const char *)stack + *index * s.bytes, (size_t)s.bytes);
    else worker->failed = 1;
}

KERNEL void write_slice(struct control s, const int64_t *index, const void *slice, void *stack, index_t task,
                        struct worker *worker) {
    (void)task;
    if (inside(*index, s.count)) memcpy((char *)stack + *index * s.bytes, slice, (size_t)s.bytes);
    else worker->failed = 1;
}

#endif
