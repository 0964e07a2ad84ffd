/* Pools and graph memory. They are charged what they reserve, since a free may give the card nothing back. */
#pragma once
#include "driver.h"

/* Like the driver, gives up what our pools do not use before it refuses. */
bool take_or_trim(uint64_t bytes);

/* The driver shrinks pools at synchronisations, which we do not see. False if there are none to look at. */
bool pools_refresh(void);

/* Backs a graph's allocations, which take `least` bytes or more, if the quota allows. */
CUresult pools_admit_graph(CUgraphExec graph, uint64_t least, CUstream stream);
