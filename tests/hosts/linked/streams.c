/* Streams, threads, and the ways to wait for them. */
#include "gpu.h"

static void *launch_on_own_stream(void *shared) {
    Gpu *gpu = shared;
    CHECK(cuCtxSetCurrent(gpu->context));
    CUstream stream = new_stream();
    for (int round = 0; round < 10; round++) {
        launch(gpu->add, gpu->sum, stream, 20);
        launch(function_named(gpu->module, "add_too"), gpu->sum, NULL, 5);
        CHECK(cuStreamSynchronize(stream));
    }
    CHECK(cuStreamDestroy(stream));
    return NULL;
}

SCENARIO(eight_threads) {
    Gpu gpu = start();
    on_threads(8, launch_on_own_stream, &gpu);
    finish(gpu.sum);
}

/* Each stream is destroyed while it has work, and later ones reuse its handle. */
SCENARIO(short_lived_streams) {
    Gpu gpu = start();
    for (int round = 0; round < 200; round++) {
        CUstream stream = new_stream();
        launch(round < 100 ? gpu.add : function_named(gpu.module, "add_too"), gpu.sum, stream, 1);
        CHECK(cuStreamDestroy(stream));
    }
    finish(gpu.sum);
}

SCENARIO(await_by) {
    Gpu gpu = start();
    CUevent event;
    CHECK(cuEventCreate(&event, 0));
    launch(gpu.add, gpu.sum, NULL, 1);
    CHECK(cuEventRecord(event, NULL));
    if (variant_is("context")) CHECK(cuCtxSynchronize_v2(gpu.context));
    if (variant_is("stream")) CHECK(cuStreamSynchronize(NULL));
    if (variant_is("event")) CHECK(cuEventSynchronize(event));
    if (variant_is("copy")) CHECK(cuMemcpyDtoH(&(Sum){0}, (CUdeviceptr)gpu.sum, sizeof(Sum)));
    while (variant_is("stream-query") && cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY) {}
    while (variant_is("event-query") && cuEventQuery(event) == CUDA_ERROR_NOT_READY) {}
    printf("sum %llu\n", *gpu.sum);
}

SCENARIO(kernel_awaits_a_later_launch) {
    Gpu gpu = start();
    launch(function_named(gpu.module, "await_sum"), gpu.sum, new_stream(), 1);
    launch(gpu.add, gpu.sum, new_stream(), 2);
    finish(gpu.sum);
    launch(gpu.add, gpu.sum, NULL, 1);
    finish(gpu.sum);
}

SCENARIO(stream_awaits_the_host) {
    Gpu gpu = start();
    Sum *flag = new_sum();
    CHECK(cuStreamWaitValue32(NULL, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    launch(gpu.add, gpu.sum, NULL, 2);
    *flag = 1;
    finish(gpu.sum);
    launch(gpu.add, gpu.sum, NULL, 1);
    finish(gpu.sum);
}
