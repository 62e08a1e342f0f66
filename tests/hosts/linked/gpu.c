#include "gpu.h"

#include <pthread.h>
#include <time.h>

Gpu start(void) {
    enter_primary(0);
    return load();
}

CUcontext enter_primary(CUdevice device) {
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    return context;
}

Gpu load(void) {
    Gpu gpu = {.sum = new_sum()};
    CHECK(cuCtxGetCurrent(&gpu.context));
    CHECK(cuModuleLoad(&gpu.module, built("kernels.cubin")));
    gpu.add = function_named(gpu.module, "add");
    return gpu;
}

Sum *new_sum(void) {
    void *sum;
    CHECK(cuMemHostAlloc(&sum, sizeof(Sum), 0));
    return memset(sum, 0, sizeof(Sum));
}

CUstream new_stream(void) {
    CUstream stream;
    CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUfunction function_named(CUmodule module, const char *name) {
    CUfunction function;
    CHECK(cuModuleGetFunction(&function, module, name));
    return function;
}

void finish(const Sum *sum) {
    CHECK(cuCtxSynchronize());
    printf("sum %llu\n", *sum);
}

double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void on_threads(int count, void *(*work)(void *), void *argument) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++) CHECK(pthread_create(&threads[i], NULL, work, argument));
    for (int i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL));
}
