"""The library is built without NVIDIA's headers, so what it says of their layouts is checked here."""

import re
import subprocess

from gpuhour.vgpu.library import SOURCES
from tests.vgpu.entry_points import HEADERS

# A line is one of our files, or a static assertion in it. What stands in brackets is worked out under cuda.h.
FACTS = """
driver.c
CAPTURE_RELAXED == [CU_STREAM_CAPTURE_MODE_RELAXED]
OUT_OF_MEMORY == [CUDA_ERROR_OUT_OF_MEMORY] && NOT_INITIALIZED == [CUDA_ERROR_NOT_INITIALIZED]
NOT_FOUND == [CUDA_ERROR_NOT_FOUND] && NOT_READY == [CUDA_ERROR_NOT_READY]
sizeof(Location) == [sizeof(CUmemLocation)] && offsetof(Location, type) == [offsetof(CUmemLocation, type)]
offsetof(Properties, location) == [offsetof(CUmemPoolProps, location)]
offsetof(Properties, location) == [offsetof(CUmemAllocationProp, location)]
PER_THREAD == [CU_STREAM_PER_THREAD]
FIRST_HOST == [CU_MEM_LOCATION_TYPE_HOST] && LAST_HOST == [CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT]
flight.c
NO_TIMING == [CU_EVENT_DISABLE_TIMING]
graphs.c
ALLOCATION_NODE == [CU_GRAPH_NODE_TYPE_MEM_ALLOC] && FREE_NODE == [CU_GRAPH_NODE_TYPE_MEM_FREE]
UPLOAD == [CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD]
sizeof(Allocation) == [sizeof(CUDA_MEM_ALLOC_NODE_PARAMS)]
offsetof(Allocation, bytes) == [offsetof(CUDA_MEM_ALLOC_NODE_PARAMS, bytesize)]
offsetof(Allocation, address) == [offsetof(CUDA_MEM_ALLOC_NODE_PARAMS, dptr)]
offsetof(Instantiation, flags) == [offsetof(CUDA_GRAPH_INSTANTIATE_PARAMS, flags)]
offsetof(Instantiation, upload_stream) == [offsetof(CUDA_GRAPH_INSTANTIATE_PARAMS, hUploadStream)]
launches.c
CONFIG_STREAM * sizeof(word) == [offsetof(CUlaunchConfig, hStream)]
LIST_STREAM * sizeof(word) == [offsetof(CUDA_LAUNCH_PARAMS, hStream)]
memory.c
LAYERED == [CUDA_ARRAY3D_LAYERED] && CUBEMAP == [CUDA_ARRAY3D_CUBEMAP]
UNBACKED == [CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING]
sizeof(Flat) == [sizeof(CUDA_ARRAY_DESCRIPTOR)] && sizeof(Shape) == [sizeof(CUDA_ARRAY3D_DESCRIPTOR)]
offsetof(Flat, format) == [offsetof(CUDA_ARRAY_DESCRIPTOR, Format)]
offsetof(Flat, channels) == [offsetof(CUDA_ARRAY_DESCRIPTOR, NumChannels)]
offsetof(Shape, depth) == [offsetof(CUDA_ARRAY3D_DESCRIPTOR, Depth)]
offsetof(Shape, format) == [offsetof(CUDA_ARRAY3D_DESCRIPTOR, Format)]
offsetof(Shape, channels) == [offsetof(CUDA_ARRAY3D_DESCRIPTOR, NumChannels)]
offsetof(Shape, flags) == [offsetof(CUDA_ARRAY3D_DESCRIPTOR, Flags)]
U16 == [CU_AD_FORMAT_UNSIGNED_INT16] && I16 == [CU_AD_FORMAT_SIGNED_INT16] && F16 == [CU_AD_FORMAT_HALF]
U32 == [CU_AD_FORMAT_UNSIGNED_INT32] && I32 == [CU_AD_FORMAT_SIGNED_INT32] && F32 == [CU_AD_FORMAT_FLOAT]
pools.c
POOL_RESERVED == [CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] && POOL_USED == [CU_MEMPOOL_ATTR_USED_MEM_CURRENT]
GRAPH_RESERVED == [CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT]
resolve.c
LEGACY_STREAM == [CU_GET_PROC_ADDRESS_LEGACY_STREAM]
PER_THREAD_STREAM == [CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM]
"""
THEIRS = re.compile(r"\[(.*?)\]")


def compiled(source, *flags):
    command = ["cc", "-D_GNU_SOURCE", *flags, "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_constants_and_layouts_are_those_of_the_headers(tmp_path):
    shown = "".join(f'printf("%zu ", (size_t)({one}));' for one in THEIRS.findall(FACTS))
    includes = "#include <cuda.h>\n#include <stddef.h>\n#include <stdio.h>\n"
    compiled(f"{includes}int main(void) {{ {shown} }}", f"-I{HEADERS}", "-o", tmp_path / "theirs")
    values = iter(subprocess.check_output([tmp_path / "theirs"], text=True).split())
    _, *parts = re.split(r"^(\w+\.c)\n", THEIRS.sub(lambda _: next(values), FACTS), flags=re.MULTILINE)
    for name, facts in zip(parts[::2], parts[1::2], strict=True):
        asserted = "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts.splitlines())
        compiled(f'#include "{name}"\n{asserted}', f"-I{SOURCES}", "-fsyntax-only")
