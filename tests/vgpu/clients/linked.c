/* A client that is linked straight to the driver. It takes some of bindings.py's commands, and `time`. */
#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        CUresult failed = (call);                                                                            \
        if (failed) return failed;                                                                           \
    } while (0)

static CUcontext context;
static CUfunction kernel;
static pthread_t worker;
static _Atomic int working;
static unsigned long long kernel_ns;
static char how[32], answer[128];

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static CUresult launch(unsigned ns) { return cuLaunchKernel(kernel, ns, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL); }

static CUresult start(void) {
    CUmodule module;
    TRY(cuInit(0));
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    TRY(cuCtxSetCurrent(context));
    TRY(cuModuleLoadData(&module, "empty"));
    return cuModuleGetFunction(&kernel, module, "kernel");
}

static unsigned length_of(unsigned count) {
    if (!strcmp(how, "mixed")) return count % 50 ? kernel_ns / 100 : kernel_ns;
    if (!strcmp(how, "phases")) return count % 2100 < 2000 ? kernel_ns / 250 : kernel_ns;
    return kernel_ns;
}

static CUresult work(void) {
    int waits = !strcmp(how, "one_by_one");
    TRY(cuCtxSetCurrent(context));
    for (unsigned count = 1; working; count++) {
        TRY(launch(length_of(count)));
        if (waits) TRY(cuStreamSynchronize(NULL));
    }
    return CUDA_SUCCESS;
}

static void *work_or_exit(void *unused) {
    CUresult result = work();
    if (result) exit(fprintf(stderr, "a launch failed with %d\n", result) > 0);
    return NULL;
}

/* For each launch, in ns: the time that passed, and the processor time of this thread and of all. */
static CUresult time_launches(unsigned count) {
    clockid_t clocks[] = {CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME_ID, CLOCK_PROCESS_CPUTIME_ID};
    double ns[3];
    for (int index = 0; index < 3; index++) ns[index] = seconds(clocks[index]);
    for (unsigned done = 0; done < count; done++) TRY(launch(1));
    for (int index = 0; index < 3; index++) ns[index] = (seconds(clocks[index]) - ns[index]) * 1e9 / count;
    sprintf(answer, "[%f, %f, %f]", ns[0], ns[1], ns[2]);
    return CUDA_SUCCESS;
}

static CUresult obey(const char *line) {
    unsigned long long number;
    CUdeviceptr address;
    if (!strcmp(line, "start\n")) return start();
    if (!strcmp(line, "synchronize\n")) return cuCtxSynchronize();
    if (!strcmp(line, "rest\n")) {
        working = 0;
        return pthread_join(worker, NULL) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
    }
    if (sscanf(line, "launch %llu", &number)) return launch(number);
    if (sscanf(line, "time %llu", &number)) return time_launches(number);
    if (sscanf(line, "allocate plain %llu", &number)) return cuMemAlloc(&address, number);
    if (sscanf(line, "allocate async %llu", &number)) return cuMemAllocAsync(&address, number, NULL);
    if (sscanf(line, "fill %llu", &number)) {
        CUresult result;
        for (int count = 1; !(result = cuMemAlloc(&address, number)); count++) sprintf(answer, "%d", count);
        return result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : result;
    }
    if (sscanf(line, "work %31s %llu", how, &kernel_ns) != 2) return CUDA_ERROR_NOT_SUPPORTED;
    sprintf(answer, "%f", seconds(CLOCK_MONOTONIC));
    working = 1;
    return pthread_create(&worker, NULL, work_or_exit, NULL) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

int main(void) {
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        strcpy(answer, "0");
        CUresult result = obey(line);
        printf("[%d, %s]\n", result, answer);
    }
    return 0;
}
