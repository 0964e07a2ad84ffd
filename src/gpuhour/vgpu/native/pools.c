#include "pools.h"

#include <pthread.h>
#include <stdlib.h>

#include "flight.h"
#include "quota.h"
#include "share.h"
#include "system.h"

enum { POOL_RESERVED = 5, POOL_USED = 7, GRAPH_RESERVED = 2 };

struct pool {
    CUpool handle; /* null for the memory of graphs */
    CUdevice device;
    bool on_host;
    uint64_t charged;
    struct pool *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct pool *_Atomic pools;

static void forked(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pools = NULL;
}

__attribute__((constructor)) static void loaded(void) { pthread_atfork(NULL, NULL, forked); }

static int enter(void) {
    pthread_mutex_lock(&lock);
    return driver_relax();
}

static void leave(int mode) {
    driver_restore(mode);
    pthread_mutex_unlock(&lock);
}

static struct pool *known(CUpool handle) {
    for (struct pool *pool = pools; pool; pool = pool->next)
        if (pool->handle == handle) return pool;
    struct pool *pool = malloc(sizeof *pool);
    if (!pool) return NULL;
    *pool = (struct pool){handle, driver_device(), .next = pools};
    pools = pool;
    flight_watch();
    return pool;
}

static uint64_t reserved(const struct pool *pool) {
    uint64_t bytes = 0;
    if (pool->on_host) return 0;
    CUresult result = pool->handle ? DRIVER(cuMemPoolGetAttribute)(pool->handle, POOL_RESERVED, &bytes)
                                   : DRIVER(cuDeviceGetGraphMemAttribute)(pool->device, GRAPH_RESERVED, &bytes);
    return result == SUCCESS ? bytes : pool->charged;
}

static void charge(struct pool *pool, uint64_t bytes) {
    quota_force(bytes - pool->charged);
    pool->charged = bytes;
}

static void trim(struct pool *pool) {
    if (pool->on_host) return;
    if (pool->handle)
        DRIVER(cuMemPoolTrimTo)(pool->handle, 0);
    else
        DRIVER(cuDeviceGraphMemTrim)(pool->device);
    charge(pool, reserved(pool));
}

static void trim_all(void) {
    for (struct pool *pool = pools; pool; pool = pool->next) trim(pool);
}

static bool grow_to(struct pool *pool, uint64_t bytes) {
    if (bytes <= pool->charged) return true;
    if (!quota_take(bytes - pool->charged)) return false;
    pool->charged = bytes;
    return true;
}

/* Before the driver is asked: charge the least that the pool can come to. */
static bool make_room(struct pool *pool, uint64_t least) {
    if (grow_to(pool, least)) return true;
    trim_all();
    return grow_to(pool, least);
}

/* And after: it grows in steps, and by more when it is fragmented. */
static bool settle(struct pool *pool) {
    uint64_t bytes = reserved(pool);
    bool fits = grow_to(pool, bytes);
    charge(pool, bytes);
    return fits;
}

/* Gives back what was refused. The stream may wait for another thread, which may need the lock. */
static CUresult refuse(CUstream stream) {
    pthread_mutex_unlock(&lock);
    DRIVER(cuStreamSynchronize)(stream);
    pthread_mutex_lock(&lock);
    trim_all();
    return OUT_OF_MEMORY;
}

bool take_or_trim(uint64_t bytes) {
    if (quota_take(bytes)) return true;
    if (!pools) return false;
    int mode = enter();
    trim_all();
    leave(mode);
    return quota_take(bytes);
}

bool pools_refresh(void) {
    if (!pools) return false;
    if (pthread_mutex_trylock(&lock)) return true;
    int mode = driver_relax();
    for (struct pool *pool = pools; pool; pool = pool->next) charge(pool, reserved(pool));
    leave(mode);
    return true;
}

CUresult pools_admit_graph(CUgraphExec graph, uint64_t least, CUstream stream) {
    int mode = enter();
    struct pool *pool = known(NULL);
    bool fits = pool && make_room(pool, least);
    if (fits) {
        DRIVER(cuGraphUpload)(graph, stream); /* the caller's own call reports any error */
        if (!(fits = settle(pool))) refuse(stream);
    }
    leave(mode);
    return fits ? SUCCESS : OUT_OF_MEMORY;
}

HOOK cuMemAllocAsync(CUdeviceptr *out, size_t bytes, CUstream stream);
HOOK cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUpool handle, CUstream stream);

static CUresult ask(CUdeviceptr *out, size_t bytes, const CUpool *named, CUstream stream) {
    return named ? DRIVER(cuMemAllocFromPoolAsync)(out, bytes, *named, stream)
                 : DRIVER(cuMemAllocAsync)(out, bytes, stream);
}

static CUresult allocate_in(struct pool *pool, CUdeviceptr *out, size_t bytes, const CUpool *named, CUstream stream) {
    uint64_t used = 0;
    if (pool->on_host) return ask(out, bytes, named, stream);
    if (bytes > control->quota) return OUT_OF_MEMORY;
    DRIVER(cuMemPoolGetAttribute)(pool->handle, POOL_USED, &used);
    if (!make_room(pool, used + bytes)) return OUT_OF_MEMORY;
    CUresult result = ask(out, bytes, named, stream);
    if (settle(pool) || result != SUCCESS) return result;
    DRIVER(cuMemFreeAsync)(*out, stream);
    *out = 0;
    return refuse(stream);
}

static CUresult allocate(CUdeviceptr *out, size_t bytes, const CUpool *named, CUstream stream) {
    if (!share_join()) return NOT_INITIALIZED;
    if (!bytes || driver_capturing(stream)) return ask(out, bytes, named, stream); /* charged at the launch */
    CUpool handle = named ? *named : NULL;
    int mode = enter();
    if (!named) DRIVER(cuDeviceGetMemPool)(&handle, driver_device());
    struct pool *pool = handle ? known(handle) : NULL;
    CUresult result = pool ? allocate_in(pool, out, bytes, named, stream) : ask(out, bytes, named, stream);
    leave(mode);
    return result;
}

HOOK cuMemAllocAsync(CUdeviceptr *out, size_t bytes, CUstream stream) { return allocate(out, bytes, NULL, stream); }

HOOK cuMemAllocAsync_ptsz(CUdeviceptr *out, size_t bytes, CUstream stream) {
    return allocate(out, bytes, NULL, stream_of(stream, true));
}

HOOK cuMemAllocFromPoolAsync(CUdeviceptr *out, size_t bytes, CUpool handle, CUstream stream) {
    return allocate(out, bytes, &handle, stream);
}

HOOK cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *out, size_t bytes, CUpool handle, CUstream stream) {
    return allocate(out, bytes, &handle, stream_of(stream, true));
}

static CUresult note_place(CUresult result, const CUpool *handle, const Location *where) {
    if (result != SUCCESS || !on_host(*where)) return result;
    int mode = enter();
    struct pool *pool = known(*handle);
    if (pool) pool->on_host = true;
    leave(mode);
    return result;
}

HOOK cuMemPoolCreate(CUpool *out, const Properties *properties) {
    return note_place(DRIVER(cuMemPoolCreate)(out, properties), out, &properties->location);
}

HOOK cuMemGetDefaultMemPool(CUpool *out, Location *where, int type) {
    return note_place(DRIVER(cuMemGetDefaultMemPool)(out, where, type), out, where);
}

HOOK cuMemGetMemPool(CUpool *out, Location *where, int type) {
    return note_place(DRIVER(cuMemGetMemPool)(out, where, type), out, where);
}

HOOK cuMemPoolTrimTo(CUpool handle, size_t keep) {
    CUresult result = DRIVER(cuMemPoolTrimTo)(handle, keep);
    pools_refresh();
    return result;
}

/* If allocations outlive their pool, the daemon's measure finds them. */
HOOK cuMemPoolDestroy(CUpool handle) {
    int mode = enter();
    CUresult result = DRIVER(cuMemPoolDestroy)(handle);
    for (struct pool *before = NULL, *pool = pools; result == SUCCESS && pool; before = pool, pool = pool->next) {
        if (pool->handle != handle) continue;
        if (before)
            before->next = pool->next;
        else
            pools = pool->next;
        charge(pool, 0);
        free(pool);
        break;
    }
    leave(mode);
    return result;
}
