/* Programs whose GPU is seldom or never idle. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#include "gpu.h"

static Gpu gpu;
/* A call that takes this long was blocked by warpmeter, since its own work is far shorter. */
static const double STALL_SECONDS = 0.4;

/* A copy of the kernels that warpmeter does not preload twins of: another copy is loaded after it, and its kernels are
 * looked up only when they are needed. */
static CUmodule late_module;

static void start_with_late_module(void) {
    late_module = start().module;
    gpu = load();
}

static void serve(CUfunction function, CUstream stream, int requests) {
    for (int i = 0; i < requests; i++) {
        double before = seconds_now();
        launch(function, gpu.sum, stream, 1);
        CHECK(cuStreamSynchronize(stream));
        if (seconds_now() - before > STALL_SECONDS) printf("held up\n");
        usleep(2000);
    }
}

static void launch_busy(CUstream stream, unsigned micros) {
    CHECK(cuLaunchKernel(function_named(gpu.module, "busy"), 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&micros}, NULL));
}

typedef CUresult NewerCall(CUstream, CUdeviceptr);

static NewerCall *find_newer_call(void) {
    void *found = NULL;
    if (variant_is("newer-by-name")) found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamWaitFuture");
    else if (variant_is("newer-in-scope")) found = dlsym(RTLD_DEFAULT, "cuStreamWaitFuture");
    else if (variant_is("newer-linked")) found = dlsym(dlopen(built("libnewer-call.so"), RTLD_NOW), "wait_by_newer_call");
    else CHECK(cuGetProcAddress("cuStreamWaitFuture", &found, 14000, 0, NULL));
    EXPECT(found);
    return found;
}

/* One stream waits for a flag in one of several ways, while another serves requests with a new kernel. */
SCENARIO(serve_beside_a_wait) {
    start_with_late_module();
    CUstream waiting = new_stream(), serving = new_stream();
    Sum *flag = new_sum();
    if (variant_is("other-process")) {
        CUevent event;
        CUipcEventHandle handle = {};
        memcpy(&handle, &flag, sizeof flag);
        CHECK(cuIpcOpenEventHandle(&event, handle) || cuStreamWaitEvent(waiting, event, 0));
    } else if (variant_is("per-thread")) {
        waiting = CU_STREAM_PER_THREAD;
        launch(function_named(gpu.module, "await_sum"), flag, waiting, 1);
    } else if (variant_is("other-gpu")) {
        enter_primary(1);
        CHECK(cuStreamWaitValue32(NULL, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_GEQ));
        CHECK(cuCtxSetCurrent(gpu.context));
    } else {
        CHECK(find_newer_call()(waiting, (CUdeviceptr)flag));
    }
    serve(function_named(late_module, "add_too"), serving, 100);
    *flag = 1;
    CHECK(cuStreamSynchronize(waiting));
    serve(function_named(late_module, "add_too"), serving, atoi(arguments[1]));
    finish(gpu.sum);
}

static void *query_until_stopped(void *stop) {
    CUevent event;
    CHECK(cuCtxSetCurrent(gpu.context) || cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    while (!*(volatile Sum *)stop) {
        double before = seconds_now();
        for (int i = 0; i < 50; i++) CHECK(cuEventQuery(event));
        if (seconds_now() - before > STALL_SECONDS) printf("held up\n");
        usleep(100);
    }
    return NULL;
}

/* The resident kernel ends with the program, whose last wait is short and follows many that found it running. */
SCENARIO(resident_until_the_end) {
    const Gpu gpu = start();
    CUstream resident = new_stream(), serving = new_stream();
    Sum *stop = new_sum();
    launch(function_named(gpu.module, "await_sum"), stop, resident, 1);
    for (int request = 0; request < 1000; request++, usleep(500)) {
        launch(gpu.add, gpu.sum, serving, 1);
        CHECK(cuStreamSynchronize(serving));
    }
    *stop = 1;
    usleep(3000);
    CHECK(cuCtxSynchronize());
}

/* A resident kernel, a watchdog that queries without pause, and requests. Some more come once the kernel has ended. */
SCENARIO(serve_beside_a_resident_kernel) {
    start_with_late_module();
    CUstream resident = new_stream(), serving = new_stream();
    Sum *stop = new_sum();
    pthread_t watchdog;
    launch(function_named(gpu.module, "await_sum"), stop, resident, 1);
    CHECK(pthread_create(&watchdog, NULL, query_until_stopped, stop));
    serve(gpu.add, serving, 600);
    serve(function_named(late_module, "add_too"), serving, 600);
    *stop = 1;
    CHECK(pthread_join(watchdog, NULL) || cuStreamSynchronize(resident));
    serve(function_named(late_module, "add_too"), serving, atoi(arguments[0]));
    finish(gpu.sum);
}

/* The copy takes 1.5 s, and the requests must not wait for it. */
SCENARIO(serve_beside_a_copy) {
    enum { BYTES = 30 << 20 };
    CUdeviceptr device;
    void *host;
    gpu = start();
    CUstream copying = new_stream(), serving = new_stream();
    CHECK(cuMemAlloc(&device, BYTES) || cuMemHostAlloc(&host, BYTES, 0));
    serve(gpu.add, serving, 1);
    CHECK(cuMemcpyDtoHAsync(host, device, BYTES, copying));
    serve(gpu.add, serving, 30);
    finish(gpu.sum);
}

/* A loop that always has kernels of 5 ms queued. After the first few, each step also has a new kernel, and:
 *   polling   a kernel that polls, but finds its flag set
 *   waiting   one that polls for a flag which is set only after the next step's launches
 *   streams   a request in a second stream */
SCENARIO(run_ahead) {
    enum { AHEAD = 4, STEPS = 700 };
    start_with_late_module();
    CUstream stream = new_stream(), second = new_stream();
    CUevent done[AHEAD];
    Sum *flags;
    CHECK(cuMemHostAlloc((void **)&flags, STEPS * sizeof *flags, 0));
    for (int i = 0; i < STEPS; i++) flags[i] = !variant_is("waiting");
    for (int i = 0; i < AHEAD; i++) CHECK(cuEventCreate(&done[i], CU_EVENT_DISABLE_TIMING));
    launch_busy(stream, 5000);
    CHECK(cuStreamSynchronize(stream));
    /* This backlog keeps the GPU busy even if the host thread is descheduled for a while. */
    for (int i = 0; i < 40; i++) launch_busy(stream, 5000);
    for (int step = 0; step < STEPS; step++) {
        double before = seconds_now();
        launch_busy(stream, 5000);
        launch(function_named(late_module, "add_too"), gpu.sum, stream, 1);
        if (variant_is("polling") || variant_is("waiting"))
            launch(function_named(gpu.module, "await_sum"), flags + step, stream, 1);
        if (variant_is("streams")) launch(gpu.add, gpu.sum, second, 1);
        if (seconds_now() - before > 1) printf("held up\n");
        if (step > 0) flags[step - 1] = 1;
        CHECK(cuEventSynchronize(done[step % AHEAD]) || cuEventRecord(done[step % AHEAD], stream));
    }
    flags[STEPS - 1] = 1;
    finish(gpu.sum);
}

/* With lazy loading, the new kernel's first launch waits for the long one, and the GPU is never idle afterwards. */
SCENARIO(first_launch_behind_a_long_kernel) {
    start_with_late_module();
    CUstream stream = new_stream();
    launch_busy(stream, 100000);
    launch(function_named(late_module, "add_too"), gpu.sum, stream, 1);
    finish(gpu.sum);
}

static void *keep_two_queued(void *) {
    CUevent done[2];
    CHECK(cuCtxSetCurrent(gpu.context));
    CUstream stream = new_stream();
    CUfunction busy = function_named(gpu.module, "busy");
    for (int i = 0; i < 2; i++) CHECK(cuEventCreate(&done[i], CU_EVENT_DISABLE_TIMING));
    for (int turn = 0; turn < 9; turn++) {
        CHECK(cuEventSynchronize(done[turn % 2]));
        CHECK(cuLaunchKernel(busy, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&(unsigned){300000}}, NULL));
        CHECK(cuEventRecord(done[turn % 2], stream));
    }
    return NULL;
}

/* Another thread always has long kernels queued, and each request is the only launch of a kernel that is loaded lazily. */
SCENARIO(first_launches_beside_long_kernels) {
    const char *const names[] = {"add_too", "chain", "bump"};
    pthread_t other;
    start_with_late_module();
    CUstream serving = new_stream();
    serve(gpu.add, serving, 1);
    CHECK(pthread_create(&other, NULL, keep_two_queued, NULL));
    for (int i = 0; i < 3; i++) {
        usleep(100000);
        launch(function_named(late_module, names[i]), new_sum(), serving, 1);
        CHECK(cuStreamSynchronize(serving));
    }
    CHECK(pthread_join(other, NULL));
    finish(gpu.sum);
}

static atomic_bool is_loading;

/* Its third launch comes just after the other thread has begun to load a kernel. */
static void *launch_during_a_load(void *stream) {
    CHECK(cuCtxSetCurrent(gpu.context));
    launch_busy(stream, 100000), launch_busy(stream, 100000);
    is_loading = true;
    usleep(200);
    launch_busy(stream, 100000);
    return NULL;
}

SCENARIO(launch_as_a_load_begins) {
    pthread_t other;
    start_with_late_module();
    CUstream serving = new_stream();
    CUfunction late = function_named(late_module, "add_too");
    serve(gpu.add, serving, 1);
    CHECK(pthread_create(&other, NULL, launch_during_a_load, new_stream()));
    while (!is_loading) {}
    launch(late, gpu.sum, serving, 1);
    CHECK(pthread_join(other, NULL));
    finish(gpu.sum);
}

static void do_nothing(void *) {}

/* A host function has run and finished in another stream, so the long kernel cannot be waiting for it. */
SCENARIO(new_kernel_behind_a_long_one) {
    start_with_late_module();
    CUstream stream = new_stream();
    launch_busy(stream, 1000);
    CHECK(cuLaunchHostFunc(new_stream(), do_nothing, NULL));
    launch_busy(stream, 300000);
    launch(function_named(late_module, "add_too"), gpu.sum, stream, 1);
    finish(gpu.sum);
}
