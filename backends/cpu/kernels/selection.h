/* Kernels that pick elements: the top k, the boxes that survive suppression, and the nonzero ones. */
#ifndef MIR_SELECTION_H
#define MIR_SELECTION_H

#include "scalar.h"

/* An entry of a heap, which gives the greatest key first, and of equal ones the first. Four floats long. */
struct ranked {
    int64_t key, position;
};

/* Ordered as the floats are, with both zeros equal and NaN above all. */
KERNEL int64_t order_of(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof x);
    return x != x ? INT32_MAX : bits < 0 ? -(bits & INT32_MAX) : bits;
}

KERNEL int outranks(struct ranked a, struct ranked b) {
    return a.key > b.key || (a.key == b.key && a.position < b.position);
}

RARE void sift_down(struct ranked *heap, index_t size, index_t at) {
    const struct ranked moved = heap[at];
    for (index_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && outranks(heap[child + 1], heap[child]);
        if (!outranks(heap[child], moved)) break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

KERNEL void make_heap(struct ranked *heap, index_t size) {
    for (index_t at = size / 2; at-- > 0;) sift_down(heap, size, at);
}

/* Removes the best of `size` entries, and returns its position. */
KERNEL index_t pop_best(struct ranked *heap, index_t size) {
    const index_t position = (index_t)heap[0].position;
    heap[0] = heap[size - 1];
    sift_down(heap, size - 1, 0);
    return position;
}

/* The positions of the extremes in each row of float32 or int64. Scratch: a heap of `columns`. */
struct top_k {
    index_t rows, columns, k, block_rows;
    int largest, is_float;
};

KERNEL void top_k(struct top_k s, const void *input, int64_t *positions, index_t task, struct worker *worker) {
    struct ranked *heap = (struct ranked *)(void *)worker->scratch;
    if (s.k > s.columns) {
        worker->failed = 1;
        return;
    }
    for (index_t row = task * s.block_rows; row < smaller((task + 1) * s.block_rows, s.rows); row++) {
        for (index_t i = 0, at = row * s.columns; i < s.columns; i++, at++) {
            const int64_t key = s.is_float ? order_of(((const float *)input)[at]) : ((const int64_t *)input)[at];
            heap[i].key = s.largest ? key : ~key, heap[i].position = i;
        }
        make_heap(heap, s.columns);
        for (index_t i = 0; i < s.k; i++) positions[row * s.k + i] = pop_best(heap, s.columns - i);
    }
}

/* `low` and `high` are the corners, as (images, boxes, 2). A list has room for its length and `most` boxes. */
struct suppress {
    index_t lists, classes, boxes, most;
};

KERNEL float box_area(const float *low, const float *high) { return roundedf((high[0] - low[0]) * (high[1] - low[1])); }

KERNEL float overlap_ratio(const float *low, const float *high, index_t a, index_t b) {
    float sides[2];
    for (int axis = 0; axis < 2; axis++) {
        const index_t i = 2 * a + axis, j = 2 * b + axis;
        const float side = (high[i] < high[j] ? high[i] : high[j]) - (low[i] > low[j] ? low[i] : low[j]);
        sides[axis] = side < 0 ? 0 : side;
    }
    const float shared = roundedf(sides[0] * sides[1]);
    return shared / (box_area(low + 2 * a, high + 2 * a) + box_area(low + 2 * b, high + 2 * b) - shared);
}

/* A task lists the boxes kept for one class of one image. `least_score` may be null. Scratch: a heap of `boxes`. */
KERNEL void suppress(struct suppress s, const float *low, const float *high, const float *scores, const int64_t *limit,
                     const float *most_overlap, const float *least_score, int64_t *lists, index_t task,
                     struct worker *worker) {
    struct ranked *heap = (struct ranked *)(void *)worker->scratch;
    const index_t first = task / s.classes * s.boxes;
    int64_t *kept = lists + task * (s.most + 1) + 1;
    index_t size = 0, count = 0;
    for (index_t box = 0; box < s.boxes; box++) {
        const float score = scores[task * s.boxes + box];
        if (!least_score || score > *least_score) heap[size].key = -order_of(-score), heap[size++].position = box;
    }
    make_heap(heap, size);
    for (; size > 0 && count < *limit && count < s.most; size--) {
        const index_t box = pop_best(heap, size);
        index_t at = 0;
        while (at < count && !(overlap_ratio(low, high, first + (index_t)kept[at], first + box) > *most_overlap)) at++;
        if (at == count) kept[count++] = box;
    }
    kept[-1] = count;
}

/* Writes how many boxes were kept, and then (image, class, box) for each. */
KERNEL void list_kept(struct suppress s, const int64_t *lists, int64_t *output, index_t task, struct worker *worker) {
    int64_t *row = output + 1;
    (void)task, (void)worker;
    for (index_t list = 0; list < s.lists; list++, lists += s.most + 1)
        for (index_t at = 1; at <= lists[0]; at++, row += 3)
            row[0] = list / larger(s.classes, 1), row[1] = list % larger(s.classes, 1), row[2] = lists[at];
    output[0] = (row - output) / 3;
}

/* Writes how many flags are set, and then the coordinates of each. */
struct nonzero {
    index_t size, rank;
    const index_t *shape;
};

KERNEL void nonzero(struct nonzero s, const uint8_t *flags, int64_t *output, index_t task, struct worker *worker) {
    index_t count = 0;
    (void)task, (void)worker;
    for (index_t at = 0; at < s.size; at++) {
        if (!flags[at]) continue;
        for (index_t axis = s.rank, rest = at; axis-- > 0; rest /= larger(s.shape[axis], 1))
            output[1 + count * s.rank + axis] = rest % larger(s.shape[axis], 1);
        count++;
    }
    output[0] = count;
}

#endif
