/* A context takes hundreds of MiB that no hook sees, and its memory and our events end with it. */
#include "driver.h"
#include "flight.h"
#include "quota.h"
#include "records.h"
#include "share.h"
#include "system.h"

static _Atomic CUcontext primary[64];

static CUresult end(CUresult result, CUcontext ended) {
    flight_resume(result == SUCCESS ? ended : NULL);
    if (result == SUCCESS && ended) {
        quota_give(records_end(ended));
        quota_measure();
    }
    return result;
}

static CUcontext primary_of(CUdevice device) { return (unsigned)device < COUNT(primary) ? primary[device] : NULL; }

static bool is_active(CUdevice device) {
    unsigned flags;
    int active = 1;
    DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active);
    return active;
}

static CUresult released(CUresult result, CUdevice device) {
    return end(result, is_active(device) ? NULL : primary_of(device));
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

/* Its memory is the primary context's and stays, but our events go. */
HOOK cuGreenCtxDestroy(void *green) {
    CUcontext context = NULL;
    DRIVER(cuCtxFromGreenCtx)(&context, green);
    flight_pause();
    CUresult result = DRIVER(cuGreenCtxDestroy)(green);
    flight_resume(result == SUCCESS ? context : NULL);
    return result;
}

/* Its size is known only once it exists. */
static bool fits(void) {
    quota_measure();
    return own && quota_used() <= control->quota;
}

HOOK cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    bool existed = is_active(device);
    CUresult result = DRIVER(cuDevicePrimaryCtxRetain)(out, device);
    if (result != SUCCESS) return result;
    if ((unsigned)device < COUNT(primary)) primary[device] = *out;
    if (existed || fits()) return SUCCESS;
    cuDevicePrimaryCtxRelease_v2(device);
    return OUT_OF_MEMORY;
}

static CUresult created(CUresult result, const CUcontext *context) {
    if (result != SUCCESS || fits()) return result;
    cuCtxDestroy_v2(*context);
    return OUT_OF_MEMORY;
}

HOOK cuCtxCreate_v2(CUcontext *out, unsigned flags, CUdevice device) {
    return created(DRIVER(cuCtxCreate_v2)(out, flags, device), out);
}

HOOK cuCtxCreate_v3(CUcontext *out, void *affinities, int count, unsigned flags, CUdevice device) {
    return created(DRIVER(cuCtxCreate_v3)(out, affinities, count, flags, device), out);
}

HOOK cuCtxCreate_v4(CUcontext *out, void *parameters, unsigned flags, CUdevice device) {
    return created(DRIVER(cuCtxCreate_v4)(out, parameters, flags, device), out);
}
