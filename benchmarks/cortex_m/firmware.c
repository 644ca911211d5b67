/* Runs a model on a bare core. It reads inputs from the host's file "in", and appends to "out" the outputs of each
 * step, and then a `struct report`. calls.h says how the model is called. */
#include <stdint.h>

#include "calls.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define SYSTICK_COUNT REGISTER(0xE000E018)
#define CONFIGURATION REGISTER(0xE000ED14)
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)

enum { HOST_OPEN = 1, HOST_WRITE = 5, HOST_READ = 6, HOST_EXIT = 0x18 };
enum { PAINTED_WORDS = 8192, PAINT = 0x5AC3A53C, CALIBRATION_ROUNDS = 100000 };

struct report {
    uint64_t calibration_ticks, ticks; /* of 2 * CALIBRATION_ROUNDS instructions, and of all the steps */
    uint32_t stack_bytes, status;
};

extern uint32_t stack_top;
static volatile uint32_t wraps;

static uintptr_t host(uintptr_t request, const void *argument) {
    register uintptr_t r0 __asm__("r0") = request;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static uintptr_t host3(uintptr_t request, uintptr_t a, uintptr_t b, uintptr_t c) {
    const uintptr_t arguments[] = {a, b, c};
    return host(request, arguments);
}

static void on_fault(void) { host(HOST_EXIT, (const void *)0x20023); }
static void on_wrap(void) { wraps++; }

static uint64_t now(void) {
    uint32_t before, count;
    do before = wraps, count = SYSTICK_COUNT;
    while (before != wraps || count == 0);
    return ((uint64_t)before << 24) + (0xFFFFFF - count);
}

__attribute__((noinline)) static void run_steps(void) {
    const uintptr_t in = host3(HOST_OPEN, (uintptr_t) "in", 1, 2), out = host3(HOST_OPEN, (uintptr_t) "out", 5, 3);
    struct report report = {0, 0, 0, 0};
    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));

    uint32_t rounds = CALIBRATION_ROUNDS;
    uint64_t start = now();
    __asm__ volatile(".syntax unified\n 1: subs %0, #1\n bne 1b" : "+l"(rounds) : : "cc");
    report.calibration_ticks = now() - start;

    report.status = (uint32_t)prepare();
    for (int at = 1; at <= PAINTED_WORDS; at++) stack[-at] = PAINT;
    for (int step = 0; step < STEPS; step++) {
        for (int at = 0; at < INPUTS; at++) host3(HOST_READ, in, (uintptr_t)tensors[at], sizes[at]);
        start = now();
        report.status |= (uint32_t)RUN;
        report.ticks += now() - start;
        for (int at = INPUTS; at < TENSORS; at++) host3(HOST_WRITE, out, (uintptr_t)tensors[at], sizes[at]);
    }
    int deepest = PAINTED_WORDS;
    while (stack[-deepest] == PAINT) deepest--;
    report.stack_bytes = 4 * (uint32_t)deepest;
    host3(HOST_WRITE, out, (uintptr_t)&report, sizeof report);
}

void on_reset(void) {
#if __ARM_ARCH == 6
    CONFIGURATION |= 8; /* QEMU's only Cortex-M0 has too little memory, so an M3 stands in, and traps as it would */
#else
    COPROCESSOR_ACCESS |= 0xF << 20;
    __asm__ volatile("dsb\n isb");
#endif
    SYSTICK_RELOAD = 0xFFFFFF, SYSTICK_COUNT = 0, SYSTICK_CONTROL = 7;
    run_steps();
    host(HOST_EXIT, (const void *)0x20026);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {&stack_top, {on_reset, on_fault, on_fault, on_fault, on_fault, on_fault, on_fault, [14] = on_wrap}};
