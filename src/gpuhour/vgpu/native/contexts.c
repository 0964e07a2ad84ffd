/* A context takes its memory and our events with it when it ends. */
#include "driver.h"
#include "flight.h"
#include "quota.h"
#include "records.h"
#include "system.h"

static _Atomic CUcontext primary[64];

static CUresult end(CUresult result, CUcontext ended) {
    flight_resume(result == SUCCESS ? ended : NULL);
    if (result == SUCCESS && ended) quota_give(records_end(ended));
    return result;
}

static CUcontext primary_of(CUdevice device) { return (unsigned)device < COUNT(primary) ? primary[device] : NULL; }

static CUresult released(CUresult result, CUdevice device) {
    unsigned flags;
    int active = 1;
    DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active);
    return end(result, active ? NULL : primary_of(device));
}

HOOK cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    CUresult result = DRIVER(cuDevicePrimaryCtxRetain)(out, device);
    if (result == SUCCESS && (unsigned)device < COUNT(primary)) primary[device] = *out;
    return result;
}

#define DESTROY(symbol)                               \
    HOOK symbol(CUcontext context) {                  \
        flight_pause();                               \
        return end(DRIVER(symbol)(context), context); \
    }
#define RELEASE(symbol)                                  \
    HOOK symbol(CUdevice device) {                       \
        flight_pause();                                  \
        return released(DRIVER(symbol)(device), device); \
    }
#define RESET(symbol)                                           \
    HOOK symbol(CUdevice device) {                              \
        flight_pause();                                         \
        return end(DRIVER(symbol)(device), primary_of(device)); \
    }

DESTROY(cuCtxDestroy)
DESTROY(cuCtxDestroy_v2)
RELEASE(cuDevicePrimaryCtxRelease)
RELEASE(cuDevicePrimaryCtxRelease_v2)
RESET(cuDevicePrimaryCtxReset)
RESET(cuDevicePrimaryCtxReset_v2)
