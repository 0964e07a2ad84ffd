/* Plain memory and arrays. Quota is taken before the driver is called, and given back after it. */
#include "driver.h"
#include "pools.h"
#include "quota.h"
#include "records.h"
#include "system.h"

enum { PAGE = 2 << 20, ALIGNMENT = 512, LAYERED = 0x01, CUBEMAP = 0x04, UNBACKED = 0x40 | 0x80 };
enum { U16 = 0x02, U32 = 0x03, I16 = 0x09, I32 = 0x0a, F16 = 0x10, F32 = 0x20 };

typedef struct {
    size_t width, height;
    int format;
    unsigned channels;
} Flat;

typedef struct {
    size_t width, height, depth;
    int format;
    unsigned channels, flags;
} Shape;

static uint64_t times(uint64_t a, uint64_t b) { return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a; }

/* The driver gives whole pages to anything over half of one, and packs the rest. */
static uint64_t rounded(uint64_t bytes) {
    uint64_t unit = bytes > PAGE / 2 ? PAGE : ALIGNMENT;
    return times(bytes / unit + (bytes % unit > 0), unit);
}

static CUresult keep(CUresult result, enum kind kind, const void *key, uint64_t bytes) {
    if (result == SUCCESS)
        bytes = records_put((struct record){kind, *(const uint64_t *)key, 1, bytes, driver_context()});
    quota_give(bytes);
    return result;
}

/* The record goes first, since another thread can be given the address as soon as the driver has freed it. */
#define RELEASE(kind, key, call)                                  \
    struct record record;                                         \
    bool known = records_take(kind, (uint64_t)(key), 1, &record); \
    CUresult result = (call);                                     \
    if (known) quota_give(result == SUCCESS ? record.bytes : records_put(record)); \
    return result

HOOK cuMemAlloc_v2(CUdeviceptr *out, size_t bytes) {
    if (!take_or_trim(rounded(bytes))) return OUT_OF_MEMORY;
    return keep(DRIVER(cuMemAlloc_v2)(out, bytes), BLOCK, out, rounded(bytes));
}

HOOK cuMemAllocManaged(CUdeviceptr *out, size_t bytes, unsigned flags) {
    if (!take_or_trim(rounded(bytes))) return OUT_OF_MEMORY;
    return keep(DRIVER(cuMemAllocManaged)(out, bytes, flags), BLOCK, out, rounded(bytes));
}

HOOK cuMemAllocPitch_v2(CUdeviceptr *out, size_t *pitch, size_t width, size_t height, unsigned element) {
    uint64_t row = times(width / ALIGNMENT + (width % ALIGNMENT > 0), ALIGNMENT);
    uint64_t bytes = rounded(times(row, height));
    if (!take_or_trim(bytes)) return OUT_OF_MEMORY;
    CUresult result = DRIVER(cuMemAllocPitch_v2)(out, pitch, width, height, element);
    if (result == SUCCESS) {
        quota_force(rounded(*pitch * height) - bytes);
        bytes = rounded(*pitch * height);
    }
    return keep(result, BLOCK, out, bytes);
}

HOOK cuMemFree_v2(CUdeviceptr address) { RELEASE(BLOCK, address, DRIVER(cuMemFree_v2)(address)); }

HOOK cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    RELEASE(BLOCK, address, DRIVER(cuMemFreeAsync)(address, stream));
}

HOOK cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    RELEASE(BLOCK, address, DRIVER(cuMemFreeAsync_ptsz)(address, stream));
}

/* Packed and video formats count a byte a channel. What that and padding leave out, the daemon measures. */
static unsigned channel_bytes(int format) {
    if (format == U32 || format == I32 || format == F32) return 4;
    return format == U16 || format == I16 || format == F16 ? 2 : 1;
}

static uint64_t array_bytes(const Shape *shape, unsigned levels) {
    if (!shape || shape->flags & UNBACKED) return 0;
    uint64_t sum = 0;
    for (unsigned level = 0; level < lesser(greater(levels, 1), 64); level++) {
        uint64_t depth = shape->flags & (LAYERED | CUBEMAP) ? shape->depth : shape->depth >> level;
        uint64_t area = times(greater(shape->width >> level, 1), greater(shape->height >> level, 1));
        uint64_t bytes = times(times(area, greater(depth, 1)), times(shape->channels, channel_bytes(shape->format)));
        if (__builtin_add_overflow(sum, bytes, &sum)) return UINT64_MAX;
    }
    return rounded(sum);
}

HOOK cuArrayCreate_v2(CUarray *out, const Flat *flat) {
    uint64_t bytes = flat ? array_bytes(&(Shape){flat->width, flat->height, 0, flat->format, flat->channels}, 1) : 0;
    if (!take_or_trim(bytes)) return OUT_OF_MEMORY;
    return keep(DRIVER(cuArrayCreate_v2)(out, flat), ARRAY, out, bytes);
}

HOOK cuArray3DCreate_v2(CUarray *out, const Shape *shape) {
    uint64_t bytes = array_bytes(shape, 1);
    if (!take_or_trim(bytes)) return OUT_OF_MEMORY;
    return keep(DRIVER(cuArray3DCreate_v2)(out, shape), ARRAY, out, bytes);
}

HOOK cuMipmappedArrayCreate(CUarray *out, const Shape *shape, unsigned levels) {
    uint64_t bytes = array_bytes(shape, levels);
    if (!take_or_trim(bytes)) return OUT_OF_MEMORY;
    return keep(DRIVER(cuMipmappedArrayCreate)(out, shape, levels), ARRAY, out, bytes);
}

HOOK cuArrayDestroy(CUarray array) { RELEASE(ARRAY, array, DRIVER(cuArrayDestroy)(array)); }

HOOK cuMipmappedArrayDestroy(CUarray array) { RELEASE(ARRAY, array, DRIVER(cuMipmappedArrayDestroy)(array)); }
