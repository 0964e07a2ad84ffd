/* Launches wait here for the container's turn, and for its queue to shorten. */
#pragma once
#include "driver.h"

/* Returns the number of launches that this one's end is to stand for: 0 if it need not be followed. */
unsigned gate_enter(CUstream stream);

CUresult gate_leave(CUresult result, CUstream stream, unsigned launches);
