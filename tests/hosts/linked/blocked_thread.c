/* One thread is blocked in the driver, with a lock held, behind work that waits for the main thread. The main thread
 * makes only calls that the driver lets pass meanwhile. */
#include <pthread.h>

#include "gpu.h"

static Gpu gpu;
static Sum *release;
static CUdeviceptr scratch;

static void *block(void *stream) {
    CHECK(cuCtxSetCurrent(gpu.context));
    CHECK(cuStreamWaitValue32(stream, (CUdeviceptr)release, 1, CU_STREAM_WAIT_VALUE_GEQ));
    if (variant_is("copy")) CHECK(cuMemcpyDtoH(&(Sum){0}, scratch, sizeof(Sum)));
    else launch(gpu.add, gpu.sum, stream, 100);
    return NULL;
}

static CUgraph capture(CUstream stream, Sum *sum) {
    CUgraph graph;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    launch(gpu.add, sum, stream, 2);
    CHECK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static void serve(CUfunction function, Sum *sum, CUstream stream, CUgraphExec executable, int requests) {
    for (int request = 0; request < requests; request++) {
        launch(function, sum, stream, 10);
        CHECK(cuGraphLaunch(executable, stream) || cuStreamSynchronize(stream));
        usleep(2000);
    }
}

static void prepare(void) {
    gpu = start();
    release = new_sum();
    CHECK(cuMemAlloc(&scratch, sizeof(Sum)));
}

/* The twins are loaded before the other thread blocks. Then a graph is updated, and both an old and a new kernel run. */
SCENARIO(beside_a_blocked_call) {
    prepare();
    CUstream stream = new_stream();
    CUfunction later = function_named(gpu.module, "add_too");
    Sum *sum = new_sum();
    CUgraph first = capture(stream, sum), second = capture(stream, sum);
    CUgraphExec executable;
    CHECK(cuGraphInstantiate(&executable, first, 0));
    serve(gpu.add, sum, stream, executable, 150);
    CHECK(cuFuncSetCacheConfig(gpu.add, CU_FUNC_CACHE_PREFER_L1));

    pthread_t blocked;
    CHECK(pthread_create(&blocked, NULL, block, variant_is("copy") ? NULL : new_stream()));
    usleep(200000);
    CHECK(cuGraphExecUpdate(executable, second, &(CUgraphExecUpdateResultInfo){}));
    serve(gpu.add, sum, stream, executable, 100);
    serve(later, sum, stream, executable, 100);
    *release = 1;
    CHECK(pthread_join(blocked, NULL));
    finish(sum);
}

/* The other thread fills the legacy stream. The captured stream is `non_blocking`, or a blocking one on an `other_gpu`. */
SCENARIO(capture_beside_a_blocked_launch) {
    prepare();
    CUstream stream;
    CUgraph graph;
    pthread_t blocked;
    if (variant_is("other_gpu")) enter_primary(1);
    CHECK(cuStreamCreate(&stream, variant_is("other_gpu") ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING));
    CHECK(pthread_create(&blocked, NULL, block, NULL));
    usleep(300000);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) || cuStreamEndCapture(stream, &graph));
    *release = 1;
    CHECK(pthread_join(blocked, NULL) || cuCtxSetCurrent(gpu.context));
    finish(gpu.sum);
}

static void *free_scratch(void *) {
    CHECK(cuCtxSetCurrent(gpu.context) || cuMemFree(scratch));
    return NULL;
}

/* The first launch runs a twin, which ends only when the other thread has begun to free memory. */
SCENARIO(beside_a_free) {
    prepare();
    CUstream stream = new_stream();
    launch(gpu.add, gpu.sum, stream, 1);
    CHECK(cuStreamWaitValue32(new_stream(), (CUdeviceptr)release, 1, CU_STREAM_WAIT_VALUE_GEQ));
    pthread_t freeing;
    CHECK(pthread_create(&freeing, NULL, free_scratch, NULL));
    usleep(200000);
    CHECK(cuStreamQuery(stream) || cuStreamSynchronize(stream));
    *release = 1;
    CHECK(pthread_join(freeing, NULL));
    finish(gpu.sum);
}
