/* Starting up, the process's place on its card, and contexts. */
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { QUEUE_DEPTH = 1024, LONGEST_SLEEP_NS = 20000000, STACK_DEPTH = 32 };

struct card *card;
__thread int per_thread;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct machine machine;
static int tenant = -1, forked;
static uint64_t queue[QUEUE_DEPTH], launches;
static struct CUctx_st primary;
static __thread CUcontext stack[STACK_DEPTH];
static __thread int depth;

CUresult enter(int per_thread_entry, int needs_init) {
    if (needs_init && (forked || tenant < 0)) return CUDA_ERROR_NOT_INITIALIZED;
    if (needs_init && card->lost) return CUDA_ERROR_UNKNOWN;
    per_thread = per_thread_entry;
    pthread_mutex_lock(&lock);
    return CUDA_SUCCESS;
}

CUresult leave(CUresult result) {
    pthread_mutex_unlock(&lock);
    return result;
}

CUresult misuse(CUresult result) {
    card->tenant[tenant].misuses++;
    return result;
}

CUresult take(int64_t bytes) {
    card_enter(&machine, card, bytes > 0);
    int taken = card_take(card, tenant, bytes);
    card_leave(card);
    return taken ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static uint64_t time_until(uint64_t mark) {
    if (card->tenant[tenant].done >= mark) return 0;
    card_enter(&machine, card, 0);
    uint64_t ns = card_time_until(card, tenant, mark);
    card_leave(card);
    return ns;
}

int reached(uint64_t mark) { return !time_until(mark); }

/* Other threads get the driver meanwhile. A neighbour's death shortens the wait, hence the limit on a sleep.
 */
void wait_for(uint64_t mark) {
    for (uint64_t ns; (ns = time_until(mark));) {
        pthread_mutex_unlock(&lock);
        sleep_ns(ns < LONGEST_SLEEP_NS ? ns : LONGEST_SLEEP_NS);
        pthread_mutex_lock(&lock);
    }
}

void drain(void) { wait_for(card->tenant[tenant].submitted); }

/* Blocks while the launch queue is full. Returns the mark at which the work ends. */
uint64_t queue_work(uint64_t ns) {
    while (!reached(queue[launches % QUEUE_DEPTH])) wait_for(queue[launches % QUEUE_DEPTH]);
    card_enter(&machine, card, 0);
    uint64_t mark = card->tenant[tenant].submitted += ns ? ns : 1;
    card->tenant[tenant].launches++;
    card->working |= 1ull << tenant;
    card_leave(card);
    return queue[launches++ % QUEUE_DEPTH] = mark;
}

static void after_fork(void) {
    forked = 1;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

CUresult sim_cuInit(unsigned flags) {
    struct card *visible[CARDS];
    REQUIRE(!flags);
    if (forked) return CUDA_ERROR_NOT_INITIALIZED;
    if (tenant >= 0) return CUDA_SUCCESS;
    const char *list = getenv("NVIDIA_VISIBLE_DEVICES") ?: getenv("CUDA_VISIBLE_DEVICES");
    if (!machine.file && !machine_open(&machine, getenv("SIMULATED_GPUS"))) return CUDA_ERROR_NO_DEVICE;
    if (!machine_visible(&machine, list, visible) || visible[0]->lost) return CUDA_ERROR_NO_DEVICE;
    card = visible[0];
    card_enter(&machine, card, 1);
    tenant = card_join(&machine, card);
    card_leave(card);
    if (tenant < 0) return CUDA_ERROR_DEVICE_UNAVAILABLE;
    pthread_atfork(NULL, NULL, after_fork);
    return CUDA_SUCCESS;
}

CUresult sim_cuDriverGetVersion(int *version) {
    REQUIRE(version);
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult sim_cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error                           ? "CUDA_ERROR"
                                              : "CUDA_SUCCESS";
    return CUDA_SUCCESS;
}

CUresult sim_cuGetErrorString(CUresult error, const char **text) { return sim_cuGetErrorName(error, text); }

static CUresult known(CUdevice device) { return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS; }

CUresult sim_cuDeviceGetCount(int *count) { return *count = 1, CUDA_SUCCESS; }

CUresult sim_cuDeviceGet(CUdevice *device, int ordinal) { return *device = 0, known(ordinal); }

CUresult sim_cuDeviceGetName(char *name, int size, CUdevice device) {
    snprintf(name, size, "%s", card->name);
    return known(device);
}

CUresult sim_cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    const char *text = card->uuid + strlen("GPU");
    for (int index = 0; index < 16 && *text; index++, text += 2) {
        text += *text == '-';
        sscanf(text, "%2hhx", (unsigned char *)&uuid->bytes[index]);
    }
    return known(device);
}

CUresult sim_cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return sim_cuDeviceGetUuid_v2(uuid, device); }

CUresult sim_cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 132; break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: *value = 1; break;
    default: *value = 0;
    }
    return known(device);
}

CUresult sim_cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    REQUIRE(bytes);
    *bytes = card->total_bytes;
    return known(device);
}

CUresult sim_cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    CUcontext context;
    TRY(current(&context));
    card_enter(&machine, card, 1);
    if (free_bytes) *free_bytes = card->total_bytes - card->bytes;
    if (total) *total = card->total_bytes;
    card_leave(card);
    return CUDA_SUCCESS;
}

CUresult current(CUcontext *context) {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    *context = stack[depth - 1];
    return (*context)->life ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult begin_life(CUcontext context) {
    TRY(take(card->context_bytes));
    context->life = NEW(struct life);
    context->life->legacy = NEW(struct CUstream_st, context, context->life, .blocking = 1);
    return CUDA_SUCCESS;
}

static CUresult end_life(CUcontext context) {
    drain();
    if (!context->life) return CUDA_SUCCESS;
    free_all_of(context->life);
    context->life->over = 1;
    context->life = NULL;
    return take(-card->context_bytes);
}

CUresult sim_cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    TRY(known(device));
    if (!primary.life) TRY(begin_life(&primary));
    primary.retained++;
    *context = &primary;
    return CUDA_SUCCESS;
}

CUresult sim_cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    TRY(known(device));
    if (!primary.retained) return CUDA_ERROR_INVALID_CONTEXT;
    return --primary.retained ? CUDA_SUCCESS : end_life(&primary);
}

CUresult sim_cuDevicePrimaryCtxRelease(CUdevice device) { return sim_cuDevicePrimaryCtxRelease_v2(device); }

CUresult sim_cuDevicePrimaryCtxReset_v2(CUdevice device) { return known(device) ?: end_life(&primary); }

CUresult sim_cuDevicePrimaryCtxReset(CUdevice device) { return sim_cuDevicePrimaryCtxReset_v2(device); }

CUresult sim_cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    REQUIRE(flags && active);
    *flags = 0;
    *active = primary.life != NULL;
    return known(device);
}

CUresult sim_cuCtxPushCurrent_v2(CUcontext context) {
    REQUIRE(context && depth < STACK_DEPTH);
    if (!context->life && context != &primary) return misuse(CUDA_ERROR_INVALID_CONTEXT);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxPopCurrent_v2(CUcontext *context) {
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context) *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxSetCurrent(CUcontext context) {
    if (depth) depth--;
    return context ? sim_cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult sim_cuCtxGetCurrent(CUcontext *context) {
    return *context = depth ? stack[depth - 1] : NULL, CUDA_SUCCESS;
}

CUresult sim_cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    TRY(known(device));
    CUcontext made = NEW(struct CUctx_st);
    TRY(begin_life(made));
    return sim_cuCtxPushCurrent_v2(*context = made);
}

CUresult sim_cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinity, int count, unsigned flags,
                            CUdevice device) {
    return sim_cuCtxCreate_v2(context, flags, device);
}

CUresult sim_cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *params, unsigned flags, CUdevice device) {
    return sim_cuCtxCreate_v2(context, flags, device);
}

CUresult sim_cuCtxDestroy_v2(CUcontext context) {
    if (!context || context == &primary) return CUDA_ERROR_INVALID_CONTEXT;
    if (!context->life) return misuse(CUDA_ERROR_INVALID_CONTEXT);
    if (depth && stack[depth - 1] == context) depth--;
    return end_life(context);
}

/* Simpler than a real one, which shares the primary context's memory. */
CUresult sim_cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc parts, CUdevice device, unsigned flags) {
    *green = (CUgreenCtx)NEW(struct CUctx_st);
    return begin_life((CUcontext)*green);
}

CUresult sim_cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    return *context = (CUcontext)green, CUDA_SUCCESS;
}

CUresult sim_cuGreenCtxDestroy(CUgreenCtx green) { return sim_cuCtxDestroy_v2((CUcontext)green); }

CUresult sim_cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    if (!context) TRY(current(&context));
    *device = 0;
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxGetDevice(CUdevice *device) { return sim_cuCtxGetDevice_v2(device, NULL); }

CUresult sim_cuCtxSynchronize_v2(CUcontext context) {
    if (!context) TRY(current(&context));
    TRY(forbid_captures(context->life));
    drain();
    release_pools();
    return CUDA_SUCCESS;
}

CUresult sim_cuCtxSynchronize(void) { return sim_cuCtxSynchronize_v2(NULL); }
