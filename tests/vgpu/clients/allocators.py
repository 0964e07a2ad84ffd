"""Every way to take a card's memory. Each takes a size in bytes, and returns what gives the memory back."""

from cuda.bindings import driver as cu

from tests.vgpu.clients.calling import captured, filled, ok

ROW = 1 << 16
FLOAT = cu.CUarray_format.CU_AD_FORMAT_FLOAT
PINNED = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
DEVICE = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
HOST = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA


def _undo(function, *arguments):
    return lambda: ok(function(*arguments))


def plain(size):
    return _undo(cu.cuMemFree, ok(cu.cuMemAlloc(size)))


def managed(size):
    return _undo(cu.cuMemFree, ok(cu.cuMemAllocManaged(size, 1)))


def pitched(size):
    """Rows of 4 bytes, each padded to 512."""
    return _undo(cu.cuMemFree, ok(cu.cuMemAllocPitch(4, size // 512, 4))[0])


def array(size):
    shape = filled(
        cu.CUDA_ARRAY_DESCRIPTOR(), Width=ROW // 4, Height=size // ROW, Format=FLOAT, NumChannels=1
    )
    return _undo(cu.cuArrayDestroy, ok(cu.cuArrayCreate(shape)))


def _solid(size):
    sides = {"Width": ROW // 16, "Height": size // ROW // 4, "Depth": 4}
    return filled(cu.CUDA_ARRAY3D_DESCRIPTOR(), **sides, Format=FLOAT, NumChannels=4)


def array_3d(size):
    return _undo(cu.cuArrayDestroy, ok(cu.cuArray3DCreate(_solid(size))))


def mipmapped(size):
    """The second level is an eighth of the first."""
    return _undo(cu.cuMipmappedArrayDestroy, ok(cu.cuMipmappedArrayCreate(_solid(size * 8 // 9), 2)))


def _placed(properties, where):
    properties.location.type = where
    return properties


def create(size, where=DEVICE):
    return ok(cu.cuMemCreate(size, _placed(filled(cu.CUmemAllocationProp(), type=PINNED), where), 0))


def physical(size):
    return _undo(cu.cuMemRelease, create(size))


def physical_on_host(size):
    return _undo(cu.cuMemRelease, create(size, HOST))


def _map(size):
    """Two halves side by side, which only their mappings keep."""
    address = int(ok(cu.cuMemAddressReserve(size, 0, 0, 0)))
    ok(cu.cuMemRelease(create(size)))
    for offset in (0, size // 2):
        handle = create(size // 2)
        ok(cu.cuMemMap(address + offset, size // 2, 0, handle, 0))
        ok(cu.cuMemRelease(handle))
    return address


def mapped(size):
    return _undo(cu.cuMemUnmap, _map(size), size)


def retained(size):
    """Kept only by handles that were asked back from its addresses."""
    address = _map(size)
    handles = [ok(cu.cuMemRetainAllocationHandle(address + offset)) for offset in (0, size // 2)]
    ok(cu.cuMemUnmap(address, size))
    return lambda: [ok(cu.cuMemRelease(handle)) for handle in handles]


def stream_ordered(size):
    return _undo(cu.cuMemFreeAsync, ok(cu.cuMemAllocAsync(size, 0)), 0)


def _pool_properties(where):
    return _placed(filled(cu.CUmemPoolProps(), allocType=PINNED), where)


def hoarding_pool(size, where=DEVICE):
    """A pool of its own, which keeps what is freed."""
    pool = ok(cu.cuMemPoolCreate(_pool_properties(where)))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**64 - 1)))
    return _undo(cu.cuMemFreeAsync, ok(cu.cuMemAllocFromPoolAsync(size, pool, 0)), 0)


def pool_on_host(size):
    return hoarding_pool(size, HOST)


def captured_graph(size, parts=1):
    addresses = []
    graph = captured(
        lambda on: addresses.extend(ok(cu.cuMemAllocAsync(size // parts, on)) for _ in range(parts))
    )
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), 0))
    return lambda: [ok(cu.cuMemFreeAsync(address, 0)) for address in addresses]


def graph_of_parts(size):
    return captured_graph(size, parts=8)


def uploaded_graph(size):
    graph = ok(cu.cuGraphCreate(0))
    node = filled(cu.CUDA_MEM_ALLOC_NODE_PARAMS(), bytesize=size, poolProps=_pool_properties(DEVICE))
    ok(cu.cuGraphAddMemAllocNode(graph, None, 0, node))
    upload = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
    ready = ok(
        cu.cuGraphInstantiateWithParams(graph, filled(cu.CUDA_GRAPH_INSTANTIATE_PARAMS(), flags=upload))
    )
    ok(cu.cuGraphLaunch(ready, 0))
    return _undo(cu.cuMemFreeAsync, node.dptr, 0)


def module(size):
    """Memory that no hook sees."""
    return _undo(cu.cuModuleUnload, ok(cu.cuModuleLoadData(b"unseen %d" % size)))
