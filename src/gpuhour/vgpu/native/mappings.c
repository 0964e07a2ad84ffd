/* Virtual memory management. Memory lasts until its last release and its last unmap. */
#include <pthread.h>

#include "driver.h"
#include "pools.h"
#include "quota.h"
#include "records.h"

/* Held across the driver's calls, so that a handle is not reused while we still count it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forked(void) { lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

__attribute__((constructor)) static void loaded(void) { pthread_atfork(NULL, NULL, forked); }

/* An imported handle has no record: its exporter pays for it. */
static bool refer(uint64_t handle, int change) {
    struct record record;
    if (!records_take(HANDLE, handle, 1, &record)) return false;
    record.references += change;
    quota_give(record.references ? records_put(record) : record.bytes);
    return true;
}

HOOK cuMemCreate(uint64_t *out, size_t size, const Properties *properties, uint64_t flags) {
    uint64_t bytes = properties && !on_host(properties->location) ? size : 0;
    if (!take_or_trim(bytes)) return OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    CUresult result = DRIVER(cuMemCreate)(out, size, properties, flags);
    quota_give(result == SUCCESS ? records_put((struct record){HANDLE, *out, 1, bytes, .references = 1}) : bytes);
    pthread_mutex_unlock(&lock);
    return result;
}

HOOK cuMemRetainAllocationHandle(uint64_t *out, void *address) {
    pthread_mutex_lock(&lock);
    CUresult result = DRIVER(cuMemRetainAllocationHandle)(out, address);
    if (result == SUCCESS) refer(*out, 1);
    pthread_mutex_unlock(&lock);
    return result;
}

HOOK cuMemRelease(uint64_t handle) {
    pthread_mutex_lock(&lock);
    CUresult result = DRIVER(cuMemRelease)(handle);
    if (result == SUCCESS) refer(handle, -1);
    pthread_mutex_unlock(&lock);
    return result;
}

HOOK cuMemMap(CUdeviceptr address, size_t size, size_t offset, uint64_t handle, uint64_t flags) {
    pthread_mutex_lock(&lock);
    CUresult result = DRIVER(cuMemMap)(address, size, offset, handle, flags);
    if (result == SUCCESS && refer(handle, 1)) records_put((struct record){MAPPING, address, size, .handle = handle});
    pthread_mutex_unlock(&lock);
    return result;
}

HOOK cuMemUnmap(CUdeviceptr address, size_t size) {
    struct record mapping;
    pthread_mutex_lock(&lock);
    CUresult result = DRIVER(cuMemUnmap)(address, size);
    while (result == SUCCESS && records_take(MAPPING, address, size, &mapping)) refer(mapping.handle, -1);
    pthread_mutex_unlock(&lock);
    return result;
}
