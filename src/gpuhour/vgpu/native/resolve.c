/* Hands out our wrappers to programs that look the driver up with dlsym or cuGetProcAddress. */
#include "resolve.h"

#include <dlfcn.h>
#include <string.h>

#include "driver.h"
#include "system.h"

enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

struct entry {
    const char *symbol, *name;
    int version;
    bool per_thread;
    void (*wrapper)(void);
};

/* The other files define them. Protected visibility makes a forgotten one a link error. */
#define GATED(symbol, name, version, per_thread, ...) HOOKED(symbol, name, version, per_thread)
#define HOOKED(symbol, ...) __attribute__((visibility("protected"))) void at_##symbol(void) __asm__(#symbol);
#include "entry_points.h"
HOOKED(nvmlDeviceGetMemoryInfo)
HOOKED(nvmlDeviceGetMemoryInfo_v2)
#undef HOOKED

#define HOOKED(symbol, name, version, per_thread) {#symbol, #name, version, per_thread, at_##symbol},
static const struct entry entries[] = {
#include "entry_points.h"
    HOOKED(nvmlDeviceGetMemoryInfo, nvml, 0, 0)
    HOOKED(nvmlDeviceGetMemoryInfo_v2, nvml, 0, 0)
};
#define EACH(entry) for (const struct entry *entry = entries; entry < entries + COUNT(entries); entry++)

static const struct entry *exported_entry(const char *symbol) {
    if (strncmp(symbol, "cu", 2) && strncmp(symbol, "nvml", 4)) return NULL;
    EACH(entry) if (!strcmp(entry->symbol, symbol)) return entry;
    return NULL;
}

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_GLIBC "GLIBC_2.17"
#else
#error "Only x86-64 and AArch64 are supported."
#endif

Dlsym real_dlsym(void) {
    static _Atomic Dlsym known;
    if (!known) known = (Dlsym)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
    return known;
}

static void *covered_dlsym(void *handle, const char *symbol) {
    void *wrapper = (void *)exported_entry(symbol)->wrapper, *found = real_dlsym()(handle, symbol);
    /* A search of the whole process finds us even where it should find nothing. */
    if (found == wrapper) {
        void *driver = dlopen(*symbol == 'c' ? "libcuda.so.1" : "libnvidia-ml.so.1", RTLD_LAZY | RTLD_NOLOAD);
        found = real_dlsym()(driver ? driver : RTLD_NEXT, symbol);
    }
    return found ? wrapper : NULL;
}

/* dlsym.S jumps to the result. */
Dlsym dlsym_for(const char *symbol) { return exported_entry(symbol) ? covered_dlsym : real_dlsym(); }

HOOK cuGetProcAddress(const char *name, void **out, int version, uint64_t flags);
HOOK cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status);

static void *resolved(const struct entry *entry) {
    void *found = NULL;
    uint64_t flags = entry->per_thread ? PER_THREAD_STREAM : LEGACY_STREAM;
    CUresult result = DRIVER(cuGetProcAddress_v2)(entry->name, &found, entry->version, flags, NULL);
    if (result == NOT_FOUND) result = DRIVER(cuGetProcAddress)(entry->name, &found, entry->version, flags);
    return result == SUCCESS ? found : NULL;
}

/* A name does not tell the ABI, so the driver's answer is compared with its answer for each variant we know. */
static void *wrapped(const char *name, void *found, int version, uint64_t flags) {
    const struct entry *best = NULL;
    bool covered = false, per_thread = flags & PER_THREAD_STREAM;
    EACH(entry) {
        if (strcmp(entry->name, name)) continue;
        covered |= version >= entry->version;
        if (found == (void *)entry->wrapper) return found;
        if (resolved(entry) != found) continue;
        if (!best || (entry->per_thread == per_thread && best->per_thread != per_thread)) best = entry;
    }
    if (covered && !best) complain("%s of CUDA %d is unknown here, so no limit applies to it", name, version);
    return best ? (void *)best->wrapper : found;
}

HOOK cuGetProcAddress(const char *name, void **out, int version, uint64_t flags) {
    CUresult result = DRIVER(cuGetProcAddress)(name, out, version, flags);
    if (result == SUCCESS && *out) *out = wrapped(name, *out, version, flags);
    return result;
}

HOOK cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *status) {
    CUresult result = DRIVER(cuGetProcAddress_v2)(name, out, version, flags, status);
    if (result == SUCCESS && *out) *out = wrapped(name, *out, version, flags);
    return result;
}
