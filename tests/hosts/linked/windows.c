/* Jobs that make it hard to open or close a window of hardware counters. Each runs until its input ends. */
#include <poll.h>
#include <stdatomic.h>

#include "gpu.h"

static bool input_ends_within(int millis) { return poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, millis) != 0; }

static void *capture_or_launch(void *shared) {
    static atomic_int threads;
    Gpu *gpu = shared;
    CHECK(cuCtxSetCurrent(gpu->context));
    int number = threads++;
    CUstream stream = number == 1 ? CU_STREAM_PER_THREAD : new_stream();
    while (!input_ends_within(number == 0 ? 10 : 1)) {
        CUgraph graph;
        if (number == 0) CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        launch(gpu->add, gpu->sum, stream, 5);
        if (number == 0) CHECK(usleep(3000) || cuStreamEndCapture(stream, &graph) || cuGraphDestroy(graph));
        if (number == 2) CHECK(cuStreamSynchronize(stream));
    }
    return NULL;
}

/* One thread captures, one never waits for its own default stream, and one is plain. */
SCENARIO(captures_beside_launches) {
    Gpu gpu = start();
    printf("%d\n", getpid());
    on_threads(3, capture_or_launch, &gpu);
}

/* Bursts of launches. Its argument is the milliseconds of idleness after each. */
SCENARIO(bursts) {
    Gpu gpu = start();
    printf("%d\n", getpid());
    do {
        launch(gpu.add, gpu.sum, NULL, 2000);
        CHECK(cuStreamSynchronize(NULL));
    } while (!input_ends_within(atoi(arguments[0])));
}

/* Waits for the first window, which creates the lock file. A kernel then spins for 6 s, waiting for a later launch, so
 * the window cannot close on time. */
SCENARIO(stall_in_a_window) {
    Gpu gpu = start();
    printf("%d\n", getpid());
    while (access(getenv("FAKE_CUPTI_LOCK"), F_OK)) {
        launch(gpu.add, gpu.sum, NULL, 20);
        CHECK(usleep(1000) || cuStreamSynchronize(NULL));
    }
    Sum *flag = new_sum();
    launch(function_named(gpu.module, "await_sum"), flag, new_stream(), 1);
    sleep(6);
    launch(gpu.add, flag, new_stream(), 1);
    CHECK(cuCtxSynchronize());
    input_ends_within(-1);
}

SCENARIO(contexts_in_a_row) {
    Gpu gpu = start();
    printf("%d\n", getpid());
    for (; !input_ends_within(20); gpu = start()) {
        launch(gpu.add, gpu.sum, NULL, 200);
        CHECK(cuStreamSynchronize(NULL));
        CHECK(cuDevicePrimaryCtxReset(0));
    }
}
