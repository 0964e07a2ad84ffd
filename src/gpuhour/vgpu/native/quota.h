/* The container's memory quota, over all its processes. It takes no lock, so a frozen one blocks nobody. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

bool quota_take(uint64_t bytes);
void quota_force(uint64_t bytes); /* for memory that is already in use */
void quota_give(uint64_t bytes);
uint64_t quota_used(void);

/* Waits, briefly, until the daemon has asked NVML what this process holds that no hook saw. */
void quota_measure(void);
