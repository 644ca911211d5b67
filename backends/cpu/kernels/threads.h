/* What the thread pool needs of the system: POSIX threads, or those of Windows. */
#ifndef MIR_THREADS_H
#define MIR_THREADS_H

#include <stdlib.h>

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <windows.h>

typedef SRWLOCK lock_t;
typedef CONDITION_VARIABLE signal_t;
#define THREAD_FUNCTION(name, argument) static DWORD WINAPI name(void *argument)

static void lock_init(lock_t *lock) { InitializeSRWLock(lock); }
static int lock_try(lock_t *lock) { return TryAcquireSRWLockExclusive(lock); }
static void lock_take(lock_t *lock) { AcquireSRWLockExclusive(lock); }
static void lock_release(lock_t *lock) { ReleaseSRWLockExclusive(lock); }
static void signal_init(signal_t *signal) { InitializeConditionVariable(signal); }
static void signal_wait(signal_t *signal, lock_t *lock) { SleepConditionVariableSRW(signal, lock, INFINITE, 0); }
static void signal_all(signal_t *signal) { WakeAllConditionVariable(signal); }
static void yield_core(void) { SwitchToThread(); }
static void *allocate_aligned(size_t alignment, size_t size) { return _aligned_malloc(size, alignment); }

static void start_thread(LPTHREAD_START_ROUTINE function, void *argument) {
    const HANDLE thread = CreateThread(NULL, 0, function, argument, 0, NULL);
    if (thread) CloseHandle(thread);
}

static double now(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

#else

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

typedef pthread_mutex_t lock_t;
typedef pthread_cond_t signal_t;
#define THREAD_FUNCTION(name, argument) static void *name(void *argument)

static void lock_init(lock_t *lock) { pthread_mutex_init(lock, NULL); }
static int lock_try(lock_t *lock) { return pthread_mutex_trylock(lock) == 0; }
static void lock_take(lock_t *lock) { pthread_mutex_lock(lock); }
static void lock_release(lock_t *lock) { pthread_mutex_unlock(lock); }
static void signal_init(signal_t *signal) { pthread_cond_init(signal, NULL); }
static void signal_wait(signal_t *signal, lock_t *lock) { pthread_cond_wait(signal, lock); }
static void signal_all(signal_t *signal) { pthread_cond_broadcast(signal); }
static void yield_core(void) { sched_yield(); }
static void *allocate_aligned(size_t alignment, size_t size) { return aligned_alloc(alignment, size); }

static void start_thread(void *(*function)(void *), void *argument) {
    pthread_t thread;
    sigset_t all, before; /* the process's signals are for the host's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, function, argument) == 0) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

#endif

#endif
