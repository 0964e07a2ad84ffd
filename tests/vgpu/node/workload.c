/* A CUDA program that knows nothing of shares. `fill` allocates until it is refused, and `spin` computes. */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

#define MUST(call) \
    if ((result = (call))) return printf("%s: %d\n", #call, result), 1

int main(int count, char **arguments) {
    CUresult result;
    CUcontext context;
    CUdeviceptr memory;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
    if (!strcmp(arguments[1], "fill")) {
        size_t total;
        int gib = 0;
        MUST(cuDeviceTotalMem(&total, 0));
        while (!(result = cuMemAlloc(&memory, 1 << 30))) gib++;
        return printf("total %zu MiB, got %d GiB, then error %d\n", total >> 20, gib, result), 0;
    }
    CUmodule module;
    CUfunction kernel;
    MUST(cuMemAlloc(&memory, 1 << 30));
    MUST(cuModuleLoadData(&module, "simulated"));
    MUST(cuModuleGetFunction(&kernel, module, "work"));
    for (;;) {
        for (int launch = 0; launch < 20; launch++)
            MUST(cuLaunchKernel(kernel, 4000000, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
        MUST(cuStreamSynchronize(NULL));
    }
}
