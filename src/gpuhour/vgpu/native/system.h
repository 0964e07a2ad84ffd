/* Clocks, futexes and messages. */
#pragma once
#include <limits.h>
#include <linux/futex.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define US 1000ULL
#define MS (1000 * US)
#define SECOND (1000 * MS)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define complain(format, ...) dprintf(STDERR_FILENO, "xgpu: " format ".\n", ##__VA_ARGS__)

static inline uint64_t lesser(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t greater(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t excess(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

static inline uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* Bare system calls, here and for the bell: a thread that was cancelled in one would leave its counts behind. */
static inline void sleep_ns(uint64_t ns) {
    syscall(SYS_nanosleep, &(struct timespec){ns / SECOND, ns % SECOND}, NULL);
}

/* Returns when woken, after `ns`, or at once if the word no longer holds `seen`. */
static inline void wait_on(const _Atomic uint32_t *word, uint32_t seen, uint64_t ns) {
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &(struct timespec){ns / SECOND, ns % SECOND}, NULL, 0);
}

static inline void wake_on(_Atomic uint32_t *word) {
    ++*word;
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
