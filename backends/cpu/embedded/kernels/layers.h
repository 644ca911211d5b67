/* What the integer kernels are told about a layer. Sizes and steps count elements, and channels are last. */
#include "scalar.h"

typedef char mir_needs_a_32_bit_int[sizeof(int) >= 4 ? 1 : -1]; /* else products of bytes would overflow */
typedef char mir_needs_arithmetic_shifts[-2 >> 1 == -1 ? 1 : -1];

#if $dsp
/* On any other core, such as a PC that tests this file, the same kernels run as plain C. */
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED) && \
    !defined(__ARM_BIG_ENDIAN)
#define MIR_DSP
#endif
#endif
#if $helium
#if defined(MIR_DSP) && defined(__ARM_FEATURE_MVE)
#define MIR_HELIUM
#include <arm_mve.h>
#endif
#endif

#ifdef __GNUC__
#define WORD_ALIGNED __attribute__((aligned(4)))
#else
#define WORD_ALIGNED
#endif

#if defined(__clang__)
#define EACH_LANE _Pragma("unroll")
#elif defined(__GNUC__) && __GNUC__ >= 8
#define EACH_LANE _Pragma("GCC unroll 8")
#else
#define EACH_LANE
#endif

/* From a sum of products to a stored integer. The arrays have an entry for each channel, or one for all. */
struct scaling {
    const void *multipliers;
    const int8_t *shifts;
    int32_t zero_point, low, high;
};

/* One axis of a sliding window. Tap t of result i reads cell i * stride + t * dilation - before. */
struct axis {
    int32_t input, output, taps, stride, dilation, before;
    int32_t step; /* from one cell to the next */
};

struct windows {
    struct axis y, x;
    int32_t images, image_step, channels;
    int32_t zero_point; /* of the input, which padding holds */
};

/* A matrix of weights, for inputs of `depth` elements. The bias makes up for the input's zero point. */
struct dense {
    const void *weights, *bias;
    int32_t depth, outputs, weight_zero_point;
    struct scaling scaling;
};

struct conv {
    struct windows window;
    struct dense dense;
    int32_t image_step, row_step, pixel_step; /* of the result */
};

struct depthwise {
    struct windows window;
    const void *weights, *bias;
    struct scaling scaling;
};

/* The taps of a window that meet the input, and where the first of them reads. */
struct span {
    int32_t first, count, offset;
};

KERNEL struct span span_of(const struct axis *axis, int32_t position) {
    int32_t cell = position * axis->stride - axis->before;
    struct span span = {0, axis->taps, 0};
    for (; cell < 0 && span.count > 0; cell += axis->dilation) span.first++, span.count--;
    while (cell + (span.count - 1) * axis->dilation >= axis->input && span.count > 0) span.count--;
    if (span.count > 0) span.offset = cell * axis->step;
    return span;
}
