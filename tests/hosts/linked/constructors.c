/* Threads that use the GPU while another is in `dlopen`, which holds the loader's lock through all constructors. */
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

#include "gpu.h"

static Gpu gpu;
static pthread_t thread;

static void in_a_constructor(void (*work)(void)) {
    char address[32];
    snprintf(address, sizeof address, "%lx", (unsigned long)work);
    CHECK(setenv("CONSTRUCTOR_CALLS", address, true));
    EXPECT(dlopen(built("libcalling-constructor.so"), RTLD_NOW));
}

/* The process has made none of these calls before, except perhaps the launch. */
static void *use_the_gpu(void *) {
    CHECK(cuCtxSetCurrent(gpu.context));
    if (!gpu.module) gpu = load();
    CUstream stream = new_stream();
    CUgraph graph;
    CUgraphExec executable;
    launch(function_named(gpu.module, "add_too"), gpu.sum, stream, 3);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    CHECK(cuGraphLaunch(executable, stream));
    CHECK(cuMemcpyDtoHAsync(new_sum(), (CUdeviceptr)gpu.sum, sizeof(Sum), stream));
    CHECK(cuStreamSynchronize(stream));
    return NULL;
}

static void wait_for_a_new_thread(void) {
    CHECK(pthread_create(&thread, NULL, use_the_gpu, NULL));
    CHECK(pthread_timedjoin_np(thread, NULL, &(struct timespec){.tv_sec = time(NULL) + 20}));
}

/* The thread's launch is the process's `first`, or a `later` one. If the kernels are `unloaded`, it loads them too. */
SCENARIO(constructor_waits_for_a_thread) {
    gpu.context = enter_primary(0);
    if (!variant_is("unloaded")) gpu = load();
    if (variant_is("later")) launch(function_named(gpu.module, "add_too"), gpu.sum, NULL, 1);
    in_a_constructor(wait_for_a_new_thread);
    finish(gpu.sum);
}

static void load_and_launch(void) {
    CUmodule module;
    CHECK(cuModuleLoad(&module, built("kernels.cubin")));
    launch(function_named(module, "add"), gpu.sum, NULL, 1);
    CHECK(cuCtxSynchronize());
}

static void *load_and_launch_on_a_thread(void *) {
    CHECK(cuCtxSetCurrent(gpu.context));
    return load_and_launch(), NULL;
}

static void start_a_thread_and_launch(void) {
    CHECK(pthread_create(&thread, NULL, load_and_launch_on_a_thread, NULL));
    usleep(100000);
    load_and_launch();
}

SCENARIO(constructor_and_thread_load_the_first_modules) {
    CUmodule module;
    gpu.context = enter_primary(0);
    gpu.sum = new_sum();
    /* A call that fails gives the library nothing to ask the driver about. */
    if (variant_is("after_a_failure")) EXPECT(cuModuleLoad(&module, "no such file"));
    in_a_constructor(start_a_thread_and_launch);
    CHECK(pthread_join(thread, NULL));
}
