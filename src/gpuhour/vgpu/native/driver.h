/* The little that we need of NVIDIA's ABI, so that building takes no CUDA toolkit. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef int CUresult, CUdevice;
typedef uint64_t CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUevent, *CUpool, *CUgraph, *CUgraphExec, *CUgraphNode, *CUarray;

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NOT_FOUND = 500, NOT_READY = 600 };
enum { PER_THREAD = 2, FIRST_HOST = 2, LAST_HOST = 4 };

typedef struct {
    int type, id;
} Location;

/* How the properties of a pool and of a VMM allocation both begin. */
typedef struct {
    int type, handle_types;
    Location location;
} Properties;

static inline bool on_host(Location where) { return where.type >= FIRST_HOST && where.type <= LAST_HOST; }

/* The default stream, named so that the legacy entry points take it to mean the same. */
static inline CUstream stream_of(CUstream given, bool per_thread) {
    return !given && per_thread ? (CUstream)PER_THREAD : given;
}

/* Only their types are used: see DRIVER. */
CUresult cuCtxFromGreenCtx(CUcontext *, void *);
CUresult cuCtxGetCurrent(CUcontext *);
CUresult cuCtxGetDevice(CUdevice *);
CUresult cuCtxSetCurrent(CUcontext);
CUresult cuDeviceGetGraphMemAttribute(CUdevice, int, uint64_t *);
CUresult cuDeviceGetMemPool(CUpool *, CUdevice);
CUresult cuDeviceGraphMemTrim(CUdevice);
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *, int *);
CUresult cuEventCreate(CUevent *, unsigned);
CUresult cuEventDestroy_v2(CUevent);
CUresult cuEventQuery(CUevent);
CUresult cuEventRecord(CUevent, CUstream);
CUresult cuGraphGetNodes(CUgraph, CUgraphNode *, size_t *);
CUresult cuGraphMemAllocNodeGetParams(CUgraphNode, void *);
CUresult cuGraphMemFreeNodeGetParams(CUgraphNode, CUdeviceptr *);
CUresult cuGraphNodeGetType(CUgraphNode, int *);
CUresult cuMemPoolGetAttribute(CUpool, int, uint64_t *);
CUresult cuStreamIsCapturing(CUstream, int *);
CUresult cuStreamSynchronize(CUstream);
CUresult cuThreadExchangeStreamCaptureMode(int *);

/* Called by us, and wrapped too. */
#define HOOK __attribute__((visibility("default"))) CUresult
HOOK cuGraphUpload(CUgraphExec, CUstream);
HOOK cuMemFreeAsync(CUdeviceptr, CUstream);
HOOK cuMemPoolTrimTo(CUpool, size_t);

/* What the driver or NVML exports under that name. If neither does, a function that returns NOT_FOUND. */
void *driver_function(const char *symbol, void *_Atomic *cache);

#define DRIVER(symbol)                                                     \
    __extension__({                                                        \
        static void *_Atomic cache;                                        \
        void *known = cache;                                               \
        (__typeof__(&symbol))(known ? known : driver_function(#symbol, &cache)); \
    })

void driver_prepare(void);
bool driver_capturing(CUstream stream);
CUcontext driver_context(void);
CUdevice driver_device(void);

/* While a graph is captured, most calls from any thread would spoil it, unless that thread is relaxed. */
int driver_relax(void);
void driver_restore(int mode);
