/* Reaching the real driver. */
#include "driver.h"

#include <dlfcn.h>
#include <string.h>

#include "resolve.h"
#include "system.h"

enum { CAPTURE_RELAXED = 2 };

static CUresult missing(void) { return NOT_FOUND; }

/* Looked up before the watcher starts. A look-up takes the loader's lock, and a library's constructor holds
 * that while it launches kernels and waits for the watcher. */
static struct {
    const char *symbol;
    void *_Atomic function;
} early[] = {
    {"cuCtxSetCurrent"}, {"cuDeviceGetGraphMemAttribute"}, {"cuEventQuery"}, {"cuMemPoolGetAttribute"},
    {"cuThreadExchangeStreamCaptureMode"},
};

void driver_prepare(void) {
    for (unsigned index = 0; index < COUNT(early); index++)
        driver_function(early[index].symbol, &early[index].function);
}

void *driver_function(const char *symbol, void *_Atomic *cache) {
    for (unsigned index = 0; index < COUNT(early); index++)
        if (early[index].function && !strcmp(early[index].symbol, symbol)) return *cache = early[index].function;
    const char *file = strncmp(symbol, "nvml", 4) ? "libcuda.so.1" : "libnvidia-ml.so.1";
    void *library = dlopen(file, RTLD_LAZY); /* never closed, so the pointer stays good */
    void *function = library ? real_dlsym()(library, symbol) : NULL;
    if (function) return *cache = function;
    dlerror(); /* or the program would take our error for its own */
    return (void *)missing;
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
