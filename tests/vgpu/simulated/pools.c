/* Stream-ordered memory. A pool takes the card's memory in chunks, and gives back what it does not use only
 * when trimmed, or at a synchronisation if it holds more than its release threshold. Graphs have a pool of
 * their own, which only cuDeviceGraphMemTrim shrinks. */
#include "driver.h"

#define CHUNK (32 * MIB)

struct CUmemPoolHandle_st {
    CUmemoryPool next;
    uint64_t reserved, used, threshold;
    int on_host, destroyed;
};

struct piece {
    struct piece *next;
    CUmemoryPool pool;
    CUdeviceptr address;
    uint64_t bytes;
};

static struct CUmemPoolHandle_st default_pool, graph_pool;
static CUmemoryPool pools = &default_pool, current_pool = &default_pool;
static struct piece *pieces;

static CUresult find_pool(CUmemoryPool pool) {
    REQUIRE(pool);
    return pool->destroyed ? misuse(CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

static CUresult resize(CUmemoryPool pool, uint64_t bytes) {
    if (!pool->on_host) TRY(take(bytes - pool->reserved));
    pool->reserved = bytes;
    return CUDA_SUCCESS;
}

static CUresult make_room(CUmemoryPool pool, uint64_t bytes) {
    if (bytes > card->total_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    return pool->used + bytes > pool->reserved ? resize(pool, round_up(pool->used + bytes, CHUNK))
                                               : CUDA_SUCCESS;
}

static CUresult trim(CUmemoryPool pool, uint64_t keep) {
    if (keep >= pool->reserved) return CUDA_SUCCESS;
    return resize(pool, round_up(keep > pool->used ? keep : pool->used, CHUNK));
}

static void hand_out(CUmemoryPool pool, CUdeviceptr address, uint64_t bytes) {
    pool->used += bytes;
    pieces = NEW(struct piece, pieces, pool, address, bytes);
}

void release_pools(void) {
    EACH(pool, pools) trim(pool, pool->threshold);
}

CUresult reserve_for_graphs(uint64_t bytes) { return make_room(&graph_pool, bytes); }

void allocate_for_graph(CUdeviceptr address, uint64_t bytes) { hand_out(&graph_pool, address, bytes); }

int is_pooled(CUdeviceptr address) {
    EACH(piece, pieces)
        if (piece->address == address) return 1;
    return 0;
}

int free_pooled(CUdeviceptr address) {
    for (struct piece **link = &pieces, *piece; (piece = *link); link = &piece->next) {
        if (piece->address != address) continue;
        piece->pool->used -= piece->bytes;
        if (piece->pool->destroyed && !piece->pool->used) trim(piece->pool, 0);
        *link = piece->next;
        free(piece);
        return 1;
    }
    return 0;
}

CUresult sim_cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    REQUIRE(address && bytes);
    TRY(find_pool(pool));
    TRY(use_stream(&stream));
    if (!stream->capture) TRY(make_room(pool, bytes));
    *address = new_address(bytes);
    struct CUgraphNode_st node = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .bytes = bytes, .address = *address};
    if (stream->capture) add_node(stream->capture->graph, node);
    else hand_out(pool, *address, bytes);
    return CUDA_SUCCESS;
}

CUresult sim_cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return sim_cuMemAllocFromPoolAsync(address, bytes, current_pool, stream);
}

CUresult sim_cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    TRY(use_stream(&stream));
    if (!stream->capture) return free_pooled(address) ? CUDA_SUCCESS : sim_cuMemFree_v2(address);
    add_node(stream->capture->graph,
             (struct CUgraphNode_st){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .address = address});
    return CUDA_SUCCESS;
}

CUresult sim_cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    REQUIRE(pool && properties);
    int on_host = properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
    *pool = pools = NEW(struct CUmemPoolHandle_st, pools, .on_host = on_host);
    return CUDA_SUCCESS;
}

/* What is still allocated from it stays until it is freed. */
CUresult sim_cuMemPoolDestroy(CUmemoryPool pool) {
    TRY(find_pool(pool));
    REQUIRE(pool != &default_pool);
    if (pool == current_pool) current_pool = &default_pool;
    pool->destroyed = 1;
    return trim(pool, 0);
}

CUresult sim_cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    return find_pool(pool) ?: unsafe_in_capture() ?: trim(pool, keep);
}

CUresult sim_cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    return *pool = &default_pool, CUDA_SUCCESS;
}

CUresult sim_cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
    return *pool = current_pool, CUDA_SUCCESS;
}

CUresult sim_cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool) {
    TRY(find_pool(pool));
    current_pool = pool;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    TRY(find_pool(pool));
    if (attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) return CUDA_ERROR_NOT_SUPPORTED;
    pool->threshold = *(uint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult sim_cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    TRY(find_pool(pool));
    switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return *(uint64_t *)value = pool->threshold, CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return *(uint64_t *)value = pool->reserved, CUDA_SUCCESS;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return *(uint64_t *)value = pool->used, CUDA_SUCCESS;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult sim_cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attribute, void *value) {
    switch (attribute) {
    case CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT:
        return *(uint64_t *)value = graph_pool.reserved, CUDA_SUCCESS;
    case CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT: return *(uint64_t *)value = graph_pool.used, CUDA_SUCCESS;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
}

CUresult sim_cuDeviceGraphMemTrim(CUdevice device) { return trim(&graph_pool, 0); }
