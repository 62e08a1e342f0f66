/* Programs that leave the GPU idle in known ways. A test finds the line at fault by the word in its comment. */
#include <dlfcn.h>
#include <pthread.h>
#include <ucontext.h>

#include "gpu.h"

static const size_t MIB = 1 << 20;
static Gpu gpu;
static CUfunction busy;

static void begin(void) {
    gpu = start();
    busy = function_named(gpu.module, "busy");
}

#define WORK(stream, micros) CHECK(cuLaunchKernel(busy, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&(unsigned){micros}}, NULL))
#define FOR_SECONDS(seconds) for (const double end = seconds_now() + seconds; seconds_now() < end;)

static CUdeviceptr on_device(size_t bytes) {
    CUdeviceptr address;
    CHECK(cuMemAlloc(&address, bytes));
    return address;
}

static void *pinned(size_t bytes) {
    void *address;
    CHECK(cuMemHostAlloc(&address, bytes, 0));
    return address;
}

/* As when libraries are read from a cold disk: many like gaps, with new kernels all through them. */
static void take_a_slow_first_step(CUstream stream) {
    const char *names[] = {"add", "add_too", "chain", "stateful", "bump", "nothing"};
    for (int gap = 0; gap < 12; gap++) {
        FOR_SECONDS(0.25) {}
        if (gap % 2) launch(function_named(gpu.module, names[gap / 2]), gpu.sum, stream, 1);
        else WORK(stream, 1);
    }
}

SCENARIO(loop) {
    begin();
    CUstream stream = new_stream(), copying = new_stream();
    const CUdeviceptr buffer = on_device(8 * MIB);
    void *input = variant_is("pageable") ? malloc(8 * MIB) : pinned(8 * MIB);
    WORK(stream, 1);
    if (variant_is("slow-start")) FOR_SECONDS(1.5) {}
    if (variant_is("slow-first-step")) take_a_slow_first_step(stream);
    FOR_SECONDS(2) {
        if (variant_is("host")) {
            FOR_SECONDS(0.03) {}
            WORK(stream, 3000); /* host_bound */
        } else if (variant_is("server")) {
            usleep(30000);
            WORK(stream, 3000);
        } else if (variant_is("pageable")) {
            CHECK(cuMemcpyHtoDAsync(buffer, input, 8 * MIB, stream)); /* pageable_copies */
            WORK(stream, 3000);
        } else if (variant_is("allocation")) {
            CUdeviceptr scratch;
            WORK(stream, 3000);
            /* The machine decides which of the two calls takes longer, so they share a line. */
            CHECK(cuMemAlloc(&scratch, 8 * MIB) || cuMemFree(scratch)); /* allocation */
        } else if (variant_is("read-back")) {
            CHECK(cuMemcpyDtoHAsync(input, buffer, 4, stream));
            while (cuStreamQuery(stream)) {}
            FOR_SECONDS(0.00015) {}
            continue;
        } else if (variant_is("pinned")) {
            CHECK(cuMemcpyHtoDAsync(buffer, input, 8 * MIB, copying));
            CHECK(cuMemcpyHtoDAsync(buffer, input, 8 * MIB, copying));
            CHECK(cuMemcpyHtoDAsync(buffer, input, 8 * MIB, copying));
            CHECK(cuStreamSynchronize(copying));
            WORK(stream, 3000);
        } else {
            CHECK(cuMemcpyHtoDAsync(buffer, input, 8 * MIB, copying));
            for (int i = 0; i < 20; i++) WORK(stream, 10000);
        }
        CHECK(cuStreamSynchronize(stream));
    }
}

/* Each kind of copy has a number of bytes of its own. */
SCENARIO(copies) {
    enter_primary(0);
    char pageable[64], *locked = pinned(64);
    const CUdeviceptr device = on_device(64), host = (uintptr_t)pageable;
    begin();
    CUstream stream = new_stream();
    WORK(NULL, 1);
    CHECK(cuMemcpyHtoD(device, pageable, 1) || cuMemcpyHtoDAsync(device, pageable, 2, stream));
    CHECK(cuMemcpyAsync(device, (uintptr_t)locked, 5, CU_STREAM_PER_THREAD));
    CHECK(cuMemcpyDtoH(pageable, device, 7) || cuMemcpyAsync(host, device, 11, NULL));
    CHECK(cuMemcpyDtoHAsync(locked, device, 13, stream));
    CHECK(cuMemcpyDtoDAsync(device, device + 32, 17, stream) || cuMemcpyPeerAsync(device, NULL, device, NULL, 19, stream));
    CHECK(cuMemcpyAsync(host, (uintptr_t)locked, 64, NULL) || cuMemsetD32Async(device, 0, 16, stream));
    const CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST, .srcHost = locked, .srcDevice = device,
                                .dstMemoryType = CU_MEMORYTYPE_ARRAY, .WidthInBytes = 100, .Height = 3};
    const CUDA_MEMCPY3D volume = {.srcMemoryType = CU_MEMORYTYPE_DEVICE, .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                  .dstHost = locked, .dstDevice = host, .WidthInBytes = 100, .Height = 5, .Depth = 2};
    CHECK(cuMemcpy2DAsync(&rows, stream) || cuMemcpy3D(&volume));
    EXPECT(cuMemcpy2DAsync(NULL, stream) == CUDA_ERROR_INVALID_VALUE);

    CUgraph graph;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(cuMemcpyHtoDAsync(device, locked, 64, stream) || cuStreamEndCapture(stream, &graph));
    CHECK(cuCtxSynchronize() || cuMemFree(on_device(64)));
}

/* The same buffer is pageable for two copies, and pinned for three. */
SCENARIO(pinned_later) {
    begin();
    static char buffer[4096];
    const CUdeviceptr device = on_device(64);
    WORK(NULL, 1);
    for (int copy = 0; copy < 5; copy++) {
        if (copy == 2) CHECK(cuCtxSynchronize() || cuMemHostRegister(buffer, sizeof buffer, 0));
        CHECK(cuMemcpyHtoDAsync(device, buffer, 1, NULL));
    }
    CHECK(cuCtxSynchronize());
}

SCENARIO(replay) {
    begin();
    CUstream stream = new_stream();
    CUgraph graph;
    CUgraphExec exec;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    WORK(stream, 1000); /* captured */
    CHECK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiateWithFlags(&exec, graph, 0));
    for (int i = 0; i < 20; i++) CHECK(cuGraphLaunch(exec, stream));
    CHECK(cuStreamSynchronize(stream));
}

static void *churn(void *) {
    CHECK(cuCtxSetCurrent(gpu.context));
    for (int round = 0; round < 150; round++) {
        CUstream stream;
        CUgraph graph;
        CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
        WORK(stream, 4000);
        usleep(3000);
        if (round % 4 == 0) {
            CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
            usleep(1000);
            CHECK(cuStreamEndCapture(stream, &graph) || cuGraphDestroy(graph));
        }
        CHECK(cuStreamDestroy(stream));
    }
    return NULL;
}

/* Ends streams, contexts and the process, and begins captures, while warpmeter is asking about them. */
SCENARIO(beside_queries) {
    begin();
    if (variant_is("streams")) on_threads(3, churn, NULL);
    for (int round = 0; variant_is("legacy") && round < 100; round++) {
        CUstream blocking;
        CUgraph graph;
        CHECK(cuStreamCreate(&blocking, 0));
        WORK(NULL, 20000);
        usleep(4000);
        CHECK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
        usleep(4000);
        CHECK(cuStreamEndCapture(blocking, &graph) || cuGraphDestroy(graph) || cuStreamDestroy(blocking));
    }
    for (int round = 0; variant_is("contexts") && round < 30; round++) {
        WORK(new_stream(), 100000);
        usleep(20000);
        CHECK(cuDevicePrimaryCtxReset(0));
        begin();
    }
    WORK(new_stream(), 1000000);
    usleep(50000);
}

/* One rank of a job, which makes some steps and then hangs in the way that is named. */
SCENARIO(rank) {
    begin();
    CUstream stream = new_stream();
    for (int step = 0; step < 3; step++) {
        WORK(stream, 100);
        launch(function_named(gpu.module, "ncclDevKernel_Sum"), gpu.sum, stream, !variant_is("resident"));
        CHECK(cuStreamSynchronize(stream));
    }
    if (variant_is("collective") || variant_is("runs-ahead"))
        launch(function_named(gpu.module, "ncclDevKernel_Await"), new_sum(), stream, 1);
    if (variant_is("gpu") || variant_is("resident")) launch(function_named(gpu.module, "await_sum"), new_sum(), stream, 1);
    for (int i = 0; variant_is("native") && i < 20; i++)
        CHECK(cuLaunchKernel(busy, 2, 1, 1, 1, 1, 1, 0, stream, (void *[]){&(unsigned){1}}, NULL)); /* last_launch */
    printf("%d\n", getpid());
    fflush(stdout);
    if (variant_is("collective") || variant_is("gpu")) CHECK(cuStreamSynchronize(stream));
    while (variant_is("runs-ahead")) WORK(stream, 100);
    while (variant_is("steps")) {
        WORK(stream, atoi(arguments[1]));
        launch(function_named(gpu.module, "ncclDevKernel_Sum"), gpu.sum, stream, 1);
        CHECK(cuStreamSynchronize(stream));
    }
    while (variant_is("evaluates")) {
        WORK(stream, 100);
        usleep(10000);
    }
    getchar();
    _exit(0);
}

static void *fill_stream(void *stream) {
    CHECK(cuCtxSetCurrent(gpu.context));
    for (int i = 0; i < 100; i++) WORK(stream, 1);
    return NULL;
}

/* A stream is full, and waits for a thread that first retains and releases the primary context of the given GPU. */
SCENARIO(beside_a_full_stream) {
    begin();
    CUstream stream = new_stream();
    Sum *flag = new_sum();
    WORK(stream, 1);
    CHECK(cuStreamWaitValue32(stream, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
    pthread_t filler;
    pthread_create(&filler, NULL, fill_stream, stream);
    usleep(300000);
    enter_primary(atoi(arguments[0]));
    CHECK(cuDevicePrimaryCtxRelease(atoi(arguments[0])));
    *flag = 1;
    pthread_join(filler, NULL);
    puts("released");
}

static void on_coroutine(void) {
    WORK(NULL, 1);
    exit(0);
}

/* The unwinder would read at the address that ends this stack. */
SCENARIO(coroutine) {
    begin();
    static char stack[1 << 20];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&context, on_coroutine, 0);
    setcontext(&context);
}

SCENARIO(beside_an_impostor) {
    EXPECT(dlopen(built("libpython-impostor.so"), RTLD_NOW | RTLD_GLOBAL));
    begin();
    for (int i = 0; i < 30; i++) {
        WORK(NULL, 100);
        usleep(10000);
    }
}
