/* Ordinary things that programs do around CUDA. The first argument names one, and it exits with 0 if it went
 * well. Built with -DPLUGIN, it is a library that launches kernels while it is being loaded. */
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(fact) ((fact) ? (void)0 : exit(fprintf(stderr, "not so: %s\n", #fact) > 0))

static CUcontext context;
static CUfunction kernel;

static void enter(void) {
    CUmodule module;
    CHECK(!cuCtxSetCurrent(context) && !cuModuleLoadData(&module, "empty"));
    CHECK(!cuModuleGetFunction(&kernel, module, "kernel"));
}

static void start(void) {
    CHECK(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0));
    enter();
}

static void launch(unsigned count) {
    while (count--) CHECK(!cuLaunchKernel(kernel, 1000, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
}

#ifdef PLUGIN
__attribute__((constructor)) static void loaded(void) {
    start();
    launch(2000);
}
#else
static void *launch_though_cancelled(void *unused) {
    CHECK(!cuCtxSetCurrent(context) && !pthread_cancel(pthread_self()));
    launch(1);
    return NULL;
}

static void cancel(void) {
    pthread_t thread;
    void *ending;
    start();
    CHECK(!pthread_create(&thread, NULL, launch_though_cancelled, NULL) && !pthread_join(thread, &ending));
    CHECK(ending != PTHREAD_CANCELED);
}

/* As Celery's workers do. The parent has asked NVML about memory, so it has the share open. */
static void close_inherited(const char *path) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *device;
    unsigned long long memory[3];
    int status;
    CHECK(!((int (*)(void))dlsym(nvml, "nvmlInit_v2"))());
    CHECK(!((int (*)(unsigned, void **))dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2"))(0, &device));
    CHECK(!((int (*)(void *, void *))dlsym(nvml, "nvmlDeviceGetMemoryInfo"))(device, memory));
    if (fork()) {
        CHECK(wait(&status) > 0 && !status);
        return;
    }
    for (int file = 3; file < 32; file++) close(file);
    for (int file = 3; file < 32; file++) CHECK(open(path, O_RDWR | O_APPEND) == file);
    start();
    launch(1);
}

static void green(void) {
    CUgreenCtx made;
    CHECK(!cuInit(0) && !cuGreenCtxCreate(&made, NULL, 0, 0) && !cuCtxFromGreenCtx(&context, made));
    enter();
    launch(8);
    CHECK(!cuGreenCtxDestroy(made));
    start();
    launch(8);
}

int main(int count, char **words) {
    if (!strcmp(words[1], "plugin")) CHECK(dlopen(words[2], RTLD_NOW));
    else if (!strcmp(words[1], "cancel")) cancel();
    else if (!strcmp(words[1], "close")) close_inherited(words[2]);
    else green();
    return 0;
}
#endif
