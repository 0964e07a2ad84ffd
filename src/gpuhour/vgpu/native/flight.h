/* Work that has been launched and has not ended, and the thread that watches for its end. */
#pragma once
#include "driver.h"

extern _Atomic uint32_t flight_landings; /* a futex, changed when work ends while a thread waits */
extern _Atomic uint32_t flight_stride;   /* on a lent card, one launch in this many is followed */

bool flight_full(CUstream stream);

/* Call one before a launch, and the other after it from the same thread. */
void flight_begin(CUstream stream, unsigned launches);
void flight_follow(bool launched, CUstream stream, unsigned launches);

/* Starts the watcher, which also keeps the charges of pools up to date. */
void flight_watch(void);

/* Keeps the watcher out of the driver while a context may end. `ended` is that context, or null. */
void flight_pause(void);
void flight_resume(CUcontext ended);
