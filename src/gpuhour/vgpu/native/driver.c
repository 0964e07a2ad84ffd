/* Reaching the real driver. */
#include "driver.h"

#include <dlfcn.h>
#include <string.h>

#include "resolve.h"

enum { CAPTURE_RELAXED = 2 };

static CUresult missing(void) { return NOT_FOUND; }

void *driver_function(const char *symbol, void *_Atomic *cache) {
    const char *file = strncmp(symbol, "nvml", 4) ? "libcuda.so.1" : "libnvidia-ml.so.1";
    void *library = dlopen(file, RTLD_LAZY); /* never closed, so the pointer stays good */
    void *function = library ? real_dlsym()(library, symbol) : NULL;
    if (!function) return (void *)missing;
    return *cache = function;
}

bool driver_capturing(CUstream stream) {
    int status = 0;
    return DRIVER(cuStreamIsCapturing)(stream, &status) != SUCCESS || status;
}

CUcontext driver_context(void) {
    CUcontext context = NULL;
    return DRIVER(cuCtxGetCurrent)(&context) == SUCCESS ? context : NULL;
}

CUdevice driver_device(void) {
    CUdevice device = 0;
    return DRIVER(cuCtxGetDevice)(&device) == SUCCESS ? device : 0;
}

int driver_relax(void) {
    int mode = CAPTURE_RELAXED;
    DRIVER(cuThreadExchangeStreamCaptureMode)(&mode);
    return mode;
}

void driver_restore(int mode) { DRIVER(cuThreadExchangeStreamCaptureMode)(&mode); }
