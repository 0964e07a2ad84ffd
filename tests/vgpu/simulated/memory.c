/* Memory that belongs to a context, and memory that is made and mapped by hand, which belongs to none. */
#include "driver.h"

#define PAGE (2 * MIB)

struct block {
    struct block *next;
    struct life *life;
    CUdeviceptr address;
    uint64_t bytes;
};

struct physical {
    uint64_t bytes;
    int on_card, handles, mappings;
};

struct mapping {
    struct mapping *next;
    CUdeviceptr address;
    struct physical *physical;
};

static struct block *blocks;
static struct mapping *mappings;

uint64_t round_up(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

CUdeviceptr new_address(uint64_t bytes) {
    static CUdeviceptr next = 1ull << 47;
    CUdeviceptr address = next;
    next += round_up(bytes, PAGE) + PAGE;
    return address;
}

CUresult allocate(uint64_t bytes, CUdeviceptr *address) {
    CUcontext context;
    REQUIRE(address);
    TRY(current(&context));
    TRY(unsafe_in_capture());
    if (bytes > card->total_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    bytes = round_up(bytes, bytes > MIB ? PAGE : 512);
    TRY(take(bytes));
    blocks = NEW(struct block, blocks, context->life, *address = new_address(bytes), bytes);
    return CUDA_SUCCESS;
}

static void unlink_block(struct block **link) {
    struct block *block = *link;
    take(-block->bytes);
    *link = block->next;
    free(block);
}

void free_all_of(struct life *life) {
    for (struct block **link = &blocks; *link;)
        if ((*link)->life == life) unlink_block(link);
        else link = &(*link)->next;
}

CUresult sim_cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    REQUIRE(bytes);
    return allocate(bytes, address);
}

/* As if the device had touched all of it. */
CUresult sim_cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    return sim_cuMemAlloc_v2(address, bytes);
}

CUresult sim_cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                                unsigned element) {
    REQUIRE(pitch && (element == 4 || element == 8 || element == 16));
    return sim_cuMemAlloc_v2(address, (*pitch = round_up(width, 512)) * height);
}

CUresult sim_cuMemFree_v2(CUdeviceptr address) {
    if (!address) return CUDA_SUCCESS;
    TRY(unsafe_in_capture());
    if (free_pooled(address)) return release_pools(), CUDA_SUCCESS;
    drain();
    for (struct block **link = &blocks; *link; link = &(*link)->next)
        if ((*link)->address == address) return unlink_block(link), CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_VALUE;
}

static uint64_t extent(uint64_t size, unsigned level) { return size >> level ?: 1; }

static CUresult allocate_array(const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels, void *handle) {
    REQUIRE(shape && shape->Width && levels);
    uint64_t element = 4, elements = 0;
    switch (shape->Format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8: element = 1; break;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF: element = 2; break;
    default: break;
    }
    int layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    for (unsigned level = 0; level < levels && level < 32; level++)
        elements += extent(shape->Width, level) * extent(shape->Height, level) *
                    extent(shape->Depth, layered ? 0 : level);
    int unbacked = shape->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
    return allocate(unbacked ? 0 : elements * element * shape->NumChannels, handle);
}

CUresult sim_cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    REQUIRE(flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels};
    return allocate_array(&shape, 1, array);
}

CUresult sim_cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return allocate_array(shape, 1, array);
}

CUresult sim_cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                    unsigned levels) {
    return allocate_array(shape, levels, array);
}

CUresult sim_cuArrayDestroy(CUarray array) { return sim_cuMemFree_v2((CUdeviceptr)array); }

CUresult sim_cuMipmappedArrayDestroy(CUmipmappedArray array) { return sim_cuMemFree_v2((CUdeviceptr)array); }

CUresult sim_cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                           CUmemAllocationGranularity_flags option) {
    return *bytes = PAGE, CUDA_SUCCESS;
}

CUresult sim_cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr wanted,
                                 unsigned long long flags) {
    return *address = new_address(bytes), CUDA_SUCCESS;
}

CUresult sim_cuMemAddressFree(CUdeviceptr address, size_t bytes) { return CUDA_SUCCESS; }

CUresult sim_cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
    return CUDA_SUCCESS;
}

CUresult sim_cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                         const CUmemAllocationProp *properties, unsigned long long flags) {
    REQUIRE(handle && properties && bytes && bytes % PAGE == 0);
    int on_card = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    if (on_card) TRY(bytes > card->total_bytes ? CUDA_ERROR_OUT_OF_MEMORY : take(bytes));
    *handle = (uintptr_t)NEW(struct physical, bytes, on_card, .handles = 1);
    return CUDA_SUCCESS;
}

static CUresult free_if_unused(struct physical *physical) {
    return physical->on_card && !physical->handles && !physical->mappings ? take(-physical->bytes)
                                                                          : CUDA_SUCCESS;
}

CUresult sim_cuMemRelease(CUmemGenericAllocationHandle handle) {
    struct physical *physical = (struct physical *)handle;
    REQUIRE(physical);
    if (!physical->handles) return misuse(CUDA_ERROR_INVALID_VALUE);
    physical->handles--;
    return free_if_unused(physical);
}

CUresult sim_cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                      unsigned long long flags) {
    struct physical *physical = (struct physical *)handle;
    REQUIRE(physical && physical->handles && !offset && bytes == physical->bytes);
    EACH(other, mappings)
        REQUIRE(address + bytes <= other->address || other->address + other->physical->bytes <= address);
    physical->mappings++;
    mappings = NEW(struct mapping, mappings, address, physical);
    return CUDA_SUCCESS;
}

/* One call may cover several mappings. */
CUresult sim_cuMemUnmap(CUdeviceptr address, size_t bytes) {
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    for (struct mapping **link = &mappings, *mapping; (mapping = *link);) {
        if (mapping->address < address || mapping->address + mapping->physical->bytes > address + bytes) {
            link = &mapping->next;
            continue;
        }
        mapping->physical->mappings--;
        result = free_if_unused(mapping->physical);
        *link = mapping->next;
        free(mapping);
    }
    return result;
}

CUresult sim_cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    EACH(mapping, mappings) {
        if ((CUdeviceptr)address - mapping->address >= mapping->physical->bytes) continue;
        mapping->physical->handles++;
        *handle = (uintptr_t)mapping->physical;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}
