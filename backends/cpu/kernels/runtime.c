/* Runs the steps of a program in order, sharing each step's tasks among a pool of threads. */
#include <stdatomic.h>

#include "base.h"
#include "threads.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED
#endif

/* How long an idle thread keeps looking for work before it sleeps, between runs. */
#define SPIN_SECONDS 1e-3

/* A long run returns this often, so that Python can handle Ctrl-C. The caller's thread reads the
 * clock after each step, and within a step after every few tasks. */
#define SLICE_SECONDS 0.1
#define TASKS_BETWEEN_CLOCKS 8

enum status { FINISHED, FAILED, PAUSED };

/* Where a run goes on, or where it failed. It starts as zeros, and a run that finishes leaves it so. */
struct cursor {
    uint64_t step;
    uint64_t left[]; /* for each thread, the range of the step's tasks that a pause left undone */
};

/* `buffers` and `sizes` are positions in the tables that mir_run is given. */
struct step {
    step_fn *function;
    index_t buffers, sizes;
    index_t jump;  /* if not 0, a failure of the step is a jump by this many steps */
    index_t tasks; /* negative if the step cannot run at these sizes, and so fails if it is reached */
};

/* A thread's share of the current step: the next task in the low half, the end in the high. The
 * owner takes from the front and the others from the back, so a slow thread holds nobody up. */
struct share {
    _Alignas(128) _Atomic uint64_t range;
    struct pool *pool;
};

struct pool {
    /* The current step. A thread may read this only while it holds one of the step's tasks. */
    step_fn *function;
    void *const *buffers;
    const index_t *sizes;
    float *scratch;
    index_t scratch_size;
    int threads;

    _Alignas(128) _Atomic index_t unfinished;
    atomic_int failed;
    _Alignas(128) _Atomic uint64_t steps_begun;
    atomic_int running, sleepers;
    lock_t in_use, sleep_lock;
    signal_t wake;
    struct share shares[];
};

/* One turn of a wait loop. Yielding matters when threads outnumber the free cores. */
static void relax(unsigned turn) {
    if (turn % 256 == 255) yield_core();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static index_t length(uint64_t range) { return (index_t)((range >> 32) - (range & UINT32_MAX)); }

static index_t take(struct share *share, int from_front) {
    uint64_t range = atomic_load(&share->range);
    for (;;) {
        const uint64_t next = range & UINT32_MAX, end = range >> 32;
        if (next >= end) return -1;
        const uint64_t rest = from_front ? range + 1 : range - ((uint64_t)1 << 32);
        if (atomic_compare_exchange_weak(&share->range, &range, rest))
            return (index_t)(from_front ? next : end - 1);
    }
}

/* Takes back the tasks that no thread has begun, and returns their number. */
static index_t withdraw(struct pool *pool, uint64_t *left) {
    index_t count = 0;
    for (int i = 0; i < pool->threads; i++) {
        left[i] = atomic_exchange(&pool->shares[i].range, 0);
        count += length(left[i]);
    }
    return count;
}

/* Tasks are reported only at the end, so the step cannot change while `worker` is in use.
 * The caller's thread passes `left`, and pauses the step at the deadline. */
static void work(struct pool *pool, int self, uint64_t *left, double deadline) {
    struct worker worker = {NULL, -1, 0};
    index_t done = 0, task;
    for (int i = 0; i < pool->threads; i++)
        while ((task = take(&pool->shares[(self + i) % pool->threads], i == 0)) >= 0) {
            worker.scratch = pool->scratch + self * pool->scratch_size;
            pool->function(pool->buffers, pool->sizes, task, &worker);
            if (++done % TASKS_BETWEEN_CLOCKS == 0 && left && now() > deadline) done += withdraw(pool, left);
        }
    if (worker.failed) atomic_store(&pool->failed, 1);
    if (done) atomic_fetch_sub(&pool->unfinished, done);
}

static void await_step(struct pool *pool, uint64_t seen) {
    double deadline = now() + SPIN_SECONDS;
    for (unsigned turn = 1; turn % 64 || now() < deadline; turn++) {
        if (atomic_load(&pool->steps_begun) != seen) return;
        if (turn % 64 == 0 && atomic_load(&pool->running)) deadline = now() + SPIN_SECONDS;
        relax(turn);
    }
    lock_take(&pool->sleep_lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (atomic_load(&pool->steps_begun) == seen) signal_wait(&pool->wake, &pool->sleep_lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    lock_release(&pool->sleep_lock);
}

THREAD_FUNCTION(serve, argument) {
    struct share *share = argument;
    struct pool *pool = share->pool;
    for (;;) {
        const uint64_t seen = atomic_load(&pool->steps_begun);
        work(pool, (int)(share - pool->shares), NULL, 0);
        await_step(pool, seen);
    }
    return 0;
}

/* A pool lasts as long as the process. The caller of mir_run is its first thread. If a thread
 * cannot be started, the others take its share. */
EXPORTED struct pool *mir_pool(int threads) {
    const size_t size = sizeof(struct pool) + (size_t)threads * sizeof(struct share);
    struct pool *pool = allocate_aligned(_Alignof(struct pool), size);
    if (!pool) return NULL;
    memset(pool, 0, size);
    pool->threads = threads;
    lock_init(&pool->in_use);
    lock_init(&pool->sleep_lock);
    signal_init(&pool->wake);
    for (int i = 1; i < threads; i++) {
        pool->shares[i].pool = pool;
        start_thread(serve, &pool->shares[i]);
    }
    return pool;
}

static index_t total_length(const uint64_t *ranges, int threads) {
    index_t count = 0;
    for (int i = 0; i < threads; i++) count += length(ranges[i]);
    return count;
}

static int run_shared(struct pool *pool, uint64_t *left, double deadline) {
    atomic_store(&pool->unfinished, total_length(left, pool->threads));
    for (int i = 0; i < pool->threads; i++) {
        atomic_store(&pool->shares[i].range, left[i]);
        left[i] = 0;
    }
    atomic_fetch_add(&pool->steps_begun, 1);
    if (atomic_load(&pool->sleepers)) {
        lock_take(&pool->sleep_lock);
        signal_all(&pool->wake);
        lock_release(&pool->sleep_lock);
    }
    work(pool, 0, left, deadline);
    for (unsigned turn = 0; atomic_load(&pool->unfinished); turn++) relax(turn);
    return atomic_exchange(&pool->failed, 0);
}

static int run_alone(step_fn *function, void *const *buffers, const index_t *sizes, float *scratch,
                     uint64_t *left, int threads, double deadline) {
    struct worker worker = {scratch, -1, 0};
    for (int i = 0; i < threads; i++)
        while (length(left[i])) {
            function(buffers, sizes, (index_t)(left[i]++ & UINT32_MAX), &worker);
            if (left[i] % TASKS_BETWEEN_CLOCKS == 0 && now() > deadline) return worker.failed;
        }
    return worker.failed;
}

/* Runs the steps from the cursor on. `scratch` has `scratch_size` floats for each thread of the
 * pool. `pool` and `seconds` may be null. A caller that finds the pool busy works alone. */
EXPORTED enum status mir_run(struct pool *pool, const struct step *steps, index_t count, void *const *buffers,
                    const index_t *sizes, float *scratch, index_t scratch_size, double *seconds,
                    struct cursor *at) {
    const int threads = pool ? pool->threads : 1;
    if (pool && !lock_try(&pool->in_use)) pool = NULL;
    if (pool) atomic_store(&pool->running, 1);
    double time = now();
    const double deadline = time + SLICE_SECONDS;
    int failed = 0;
    while (at->step < (uint64_t)count && !failed && time < deadline) {
        const struct step step = steps[at->step];
        if (step.tasks <= 0) {
            failed = step.tasks < 0;
            at->step += !failed;
            continue;
        }
        if (!total_length(at->left, threads))
            for (int i = 0; i < threads; i++)
                at->left[i] = (uint64_t)ceil_div(step.tasks * (i + 1), threads) << 32 |
                              (uint64_t)ceil_div(step.tasks * i, threads);
        if (pool && step.tasks > 1) {
            pool->function = step.function;
            pool->buffers = buffers + step.buffers;
            pool->sizes = sizes + step.sizes;
            pool->scratch = scratch;
            pool->scratch_size = scratch_size;
            failed = run_shared(pool, at->left, deadline);
        } else {
            failed = run_alone(step.function, buffers + step.buffers, sizes + step.sizes, scratch, at->left,
                               threads, deadline);
        }
        const double start = time;
        time = now();
        if (seconds) seconds[at->step] += time - start;
        if (failed && step.jump) failed = 0, at->step += (uint64_t)step.jump;
        else if (!failed && !total_length(at->left, threads)) at->step++;
    }
    if (pool) {
        atomic_store(&pool->running, 0);
        lock_release(&pool->in_use);
    }
    if (failed || at->step < (uint64_t)count) return failed ? FAILED : PAUSED;
    at->step = 0;
    return FINISHED;
}
