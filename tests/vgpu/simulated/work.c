/* What takes a card's time. A kernel takes 1 ns for each block of its grid, and a fill or a copy on the
 * device 1 ns for each 1,000 bytes. No data is kept, and copies to and from the host take no time. */
#include <stdio.h>

#include "driver.h"

enum { BYTES_PER_NS = 1000 };

/* A module is text. "unseen N" takes N bytes of the card, as a real module's code and globals do. */
CUresult sim_cuModuleLoadData(CUmodule *module, const void *image) {
    unsigned long long bytes = 0;
    sscanf(image, "unseen %llu", &bytes);
    return allocate(bytes, (CUdeviceptr *)module);
}

CUresult sim_cuModuleUnload(CUmodule module) { return sim_cuMemFree_v2((CUdeviceptr)module); }

CUresult sim_cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    REQUIRE(module && name);
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

static CUresult launch(CUfunction function, uint64_t x, uint64_t y, uint64_t z, CUstream stream) {
    if (!function) return CUDA_ERROR_INVALID_HANDLE;
    REQUIRE(x && y && z);
    return run(stream, x * y * z);
}

CUresult sim_cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                            unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                            void **params, void **extra) {
    return launch(function, x, y, z, stream);
}

CUresult sim_cuLaunchCooperativeKernel(CUfunction function, unsigned x, unsigned y, unsigned z,
                                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                                       CUstream stream, void **params) {
    return launch(function, x, y, z, stream);
}

CUresult sim_cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **params,
                              void **extra) {
    REQUIRE(config);
    return launch(function, config->gridDimX, config->gridDimY, config->gridDimZ, config->hStream);
}

CUresult sim_cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *each, unsigned count, unsigned flags) {
    REQUIRE(each && count == 1);
    return launch(each->function, each->gridDimX, each->gridDimY, each->gridDimZ, each->hStream);
}

CUresult sim_cuLaunch(CUfunction function) { return launch(function, 1, 1, 1, NULL); }

CUresult sim_cuLaunchGrid(CUfunction function, int x, int y) { return launch(function, x, y, 1, NULL); }

CUresult sim_cuLaunchGridAsync(CUfunction function, int x, int y, CUstream stream) {
    return launch(function, x, y, 1, stream);
}

static CUresult move(uint64_t bytes, CUstream stream) { return run(stream, bytes / BYTES_PER_NS); }

CUresult sim_cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) { return move(count, NULL); }

CUresult sim_cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) { return move(4 * count, NULL); }

CUresult sim_cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
    return move(count, stream);
}

CUresult sim_cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return move(4 * count, stream);
}

CUresult sim_cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) { return move(bytes, NULL); }

CUresult sim_cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return move(bytes, stream);
}

CUresult sim_cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    return sim_cuStreamSynchronize(NULL);
}

CUresult sim_cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    return sim_cuStreamSynchronize(NULL);
}
