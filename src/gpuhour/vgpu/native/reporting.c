/* The card's memory as the container sees it: its quota, and what it has used of that. */
#include "driver.h"
#include "pools.h"
#include "quota.h"
#include "share.h"
#include "system.h"

typedef struct {
    uint64_t total, free, used;
} Memory;

typedef struct {
    unsigned version;
    uint64_t total, reserved, free, used;
} Memory2;

static Memory seen(uint64_t total, uint64_t free) {
    pools_refresh();
    total = lesser(total, control->quota);
    uint64_t used = lesser(quota_used(), total);
    return (Memory){total, lesser(free, total - used), used};
}

HOOK cuMemGetInfo_v2(size_t *free, size_t *total) {
    size_t real_free = 0, real_total = 0;
    CUresult result = DRIVER(cuMemGetInfo_v2)(&real_free, &real_total);
    if (result != SUCCESS) return result;
    if (!share_join()) return NOT_INITIALIZED;
    Memory memory = seen(real_total, real_free);
    if (free) *free = memory.free;
    if (total) *total = memory.total;
    return SUCCESS;
}

HOOK cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    CUresult result = DRIVER(cuDeviceTotalMem_v2)(total, device);
    if (result == SUCCESS && share_open()) *total = lesser(*total, control->quota);
    return result;
}

HOOK nvmlDeviceGetMemoryInfo(void *device, Memory *out) {
    int result = DRIVER(nvmlDeviceGetMemoryInfo)(device, out);
    if (result == SUCCESS && share_open()) *out = seen(out->total, out->free);
    return result;
}

HOOK nvmlDeviceGetMemoryInfo_v2(void *device, Memory2 *out) {
    int result = DRIVER(nvmlDeviceGetMemoryInfo_v2)(device, out);
    if (result != SUCCESS || !share_open()) return result;
    Memory memory = seen(out->total, out->free);
    *out = (Memory2){out->version, memory.total, 0, memory.free, memory.used};
    return SUCCESS;
}
