/* What every generated program and the runtime agree on. */
#ifndef MIR_BASE_H
#define MIR_BASE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifndef MIR_INTEGERS_ONLY
#include <float.h>
#include <math.h>

/* The kernels round by adding constants, test for NaN, and pass integers as the bits of floats. */
#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(_M_FP_FAST)
#error "fast-math would give wrong numbers: add -fno-fast-math for this file"
#endif
#if FLT_EVAL_METHOD == 2 || FLT_EVAL_METHOD < 0
#error "x87 arithmetic would give wrong numbers: build with -msse2 -mfpmath=sse"
#endif
typedef char mir_needs_double_constants[sizeof 0.1 == sizeof(double) ? 1 : -1]; /* no -fsingle-precision-constant */
#if defined(__clang__) && __clang_major__ >= 12 /* it has no macros for the parts of fast-math */
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(precise, on)
#pragma clang fp reassociate(off)
#endif
#endif

/* Kernels take their sizes as arguments and are always inlined, so the compiler specialises
 * each use to the sizes that are constants there. */
#ifdef __GNUC__
#define KERNEL static inline __attribute__((always_inline, unused))
#define STEP static __attribute__((noinline, unused))
#define RARE static __attribute__((noinline, unused))
#define PREFETCH(address) __builtin_prefetch((const void *)(address), 0, 2)
#define PREFETCH_NEAR(address) __builtin_prefetch((const void *)(address), 0, 3) /* into the first-level cache */
#else
#define KERNEL static inline
#define STEP static
#define RARE static
#define PREFETCH(address) ((void)(address))
#define PREFETCH_NEAR(address) ((void)(address))
#endif

/* A stream of reads also touches memory this many bytes ahead, so that each page is translated in time. */
#define PAGE_LOOKAHEAD 8192

/* Unrolling keeps tiles in vector registers. Where there are none it would only make code large. */
#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(MIR_PORTABLE) && \
    (defined(__SSE2__) || defined(__ARM_NEON) || defined(__VSX__) || defined(__wasm_simd128__))
#define MIR_VECTORS
#endif

#if !defined(MIR_VECTORS)
#define UNROLL
#define ROLLED
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed" /* a loop of run-time length just stays a loop */
#define UNROLL _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("clang loop unroll(disable)")
#else
#define UNROLL _Pragma("GCC unroll 24")
#define ROLLED _Pragma("GCC unroll 1")
#endif

/* Returns a product as it is rounded, so that no compiler fuses it into a later sum. */
#if defined(__GNUC__) && defined(__SSE2__)
#define RETURN_ROUNDED(type, x) __asm__("" : "+v"(x)); return x
#elif defined(__GNUC__) && defined(__aarch64__)
#define RETURN_ROUNDED(type, x) __asm__("" : "+w"(x)); return x
#else
#define RETURN_ROUNDED(type, x) volatile type stored = x; return stored
#endif

typedef ptrdiff_t index_t;

/* What one thread owns while it works on a step. */
struct worker {
    float *scratch;
    index_t held; /* which block of the step the scratch holds; -1 when the step starts */
    int failed;   /* set on meeting bad data, such as an index out of range */
};

/* One task of one step. `p` lists the step's buffers and `d` its run-time sizes. */
typedef void step_fn(void *const *p, const index_t *d, index_t task, struct worker *worker);

/* Runs a whole step on this thread. Returns whether a kernel failed. */
KERNEL int run_tasks(step_fn *step, void *const *p, const index_t *d, index_t tasks, struct worker *worker) {
    worker->held = -1;
    for (index_t task = 0; task < tasks; task++) step(p, d, task, worker);
    return worker->failed;
}

KERNEL index_t smaller(index_t a, index_t b) { return a < b ? a : b; }
KERNEL index_t larger(index_t a, index_t b) { return a > b ? a : b; }
KERNEL index_t ceil_div(index_t a, index_t b) { return (a + b - 1) / b; }
KERNEL int inside(index_t position, index_t size) { return (size_t)position < (size_t)size; }

#endif
