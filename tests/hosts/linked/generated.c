/* A program that a seed generates: threads that use streams, events, copies, host functions, captures, graph updates
 * and forks on any of the GPUs, for a while beside work that waits until they are done.
 *
 * It prints results that show the order of each thread's kernels, and names each call that was held up. It also runs
 * on a real GPU, so every wait in it has a limit.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#include "gpu.h"

enum { MAX_THREADS = 3, STREAMS = 2, MODULES = 4, PHASES = 3, BLOCKED_PHASE = 1, COPY_BYTES = 4096 };
static const int STEPS[PHASES] = {30, 250, 60};
/* No call has anything of its own to wait for that takes nearly this long. */
static const double HELD_UP_SECONDS = 0.4;
static const double BLOCK_SECONDS = 6;

typedef enum { RESIDENT_KERNEL, WAIT_FOR_VALUE, HOST_FUNCTION, EVENT_CHAIN, DESTROYED_STREAM, PER_THREAD, BLOCKERS } Blocker;

typedef struct {
    unsigned long long random;
    CUcontext context;
    /* Each module's kernels get twins of their own. Each phase brings another into use. */
    CUfunction chain[MODULES], add[MODULES];
    CUstream streams[STREAMS];
    int current, phase, host_calls;
    CUevent event;
    CUgraphExec executable;
    Sum *chained, *added;
    CUdeviceptr device;
    void *host;
} Worker;

static pthread_barrier_t barrier;
static Blocker blocker;
static volatile Sum *release;

static unsigned draw(unsigned long long *state, unsigned below) {
    *state = *state * 6364136223846793005ull + 1442695040888963407ull;
    return (*state >> 33) % below;
}

#define PROMPT(call) \
    do { \
        double before = seconds_now(); \
        CHECK(call); \
        if (seconds_now() - before > HELD_UP_SECONDS) printf("held up: %s\n", #call); \
    } while (0)

static CUstream stream_of(Worker *it) { return it->streams[it->current]; }

static void launch_chain(Worker *it) {
    unsigned amount = draw(&it->random, 1000);
    CUfunction function = it->chain[draw(&it->random, it->phase + 2)];
    PROMPT(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream_of(it), (void *[]){&it->chained, &amount}, NULL));
}

static void launch_add(Worker *it) {
    unsigned amount = 1, blocks = 1 << draw(&it->random, 4);
    CUfunction function = it->add[draw(&it->random, it->phase + 2)];
    PROMPT(cuLaunchKernel(function, blocks, 1, 1, 64, 1, 1, 0, stream_of(it), (void *[]){&it->added, &amount}, NULL));
}

static void change_stream(Worker *it) {
    PROMPT(cuEventRecord(it->event, stream_of(it)));
    it->current = (it->current + 1) % STREAMS;
    PROMPT(cuStreamWaitEvent(stream_of(it), it->event, 0));
}

/* The real driver gives a destroyed stream's hardware queue to the next new one, though that queue is still blocked. */
static void replace_stream(Worker *it) {
    if (it->phase == BLOCKED_PHASE && (blocker == EVENT_CHAIN || blocker == DESTROYED_STREAM)) return;
    CUstream *old = &it->streams[it->current];
    change_stream(it);
    PROMPT(cuStreamDestroy(*old));
    PROMPT(cuStreamCreate(old, CU_STREAM_NON_BLOCKING));
}

static void copy(Worker *it) {
    PROMPT(cuMemsetD32Async(it->device, draw(&it->random, 1000), COPY_BYTES / 4, stream_of(it)));
    PROMPT(cuMemcpyDtoHAsync(it->host, it->device, COPY_BYTES, stream_of(it)));
}

static void count_call(void *worker) { ((Worker *)worker)->host_calls++; }

/* The real driver runs all host functions on one thread. */
static void call_host(Worker *it) {
    if (blocker != HOST_FUNCTION) PROMPT(cuLaunchHostFunc(stream_of(it), count_call, it));
}

static CUgraph capture(Worker *it) {
    CUgraph graph;
    PROMPT(cuStreamBeginCapture(stream_of(it), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    launch_chain(it), launch_add(it), launch_chain(it);
    usleep(draw(&it->random, 2000));
    PROMPT(cuStreamEndCapture(stream_of(it), &graph));
    return graph;
}

/* The driver's own instantiation may wait for the GPU, so there is none in the blocked phase. */
static void instantiate(Worker *it) {
    if (it->phase == BLOCKED_PHASE) return;
    CUgraph graph = capture(it);
    if (it->executable) PROMPT(cuGraphExecDestroy(it->executable));
    PROMPT(cuGraphInstantiate(&it->executable, graph, 0));
    PROMPT(cuGraphDestroy(graph));
    PROMPT(cuGraphLaunch(it->executable, stream_of(it)));
}

static void update(Worker *it) {
    CUgraph graph = capture(it);
    PROMPT(cuGraphExecUpdate(it->executable, graph, &(CUgraphExecUpdateResultInfo){}));
    PROMPT(cuGraphDestroy(graph));
}

static void replay(Worker *it) { PROMPT(cuGraphLaunch(it->executable, stream_of(it))); }

static void await_stream(Worker *it) { PROMPT(cuStreamSynchronize(stream_of(it))); }

static bool fails(CUresult query) { return query != CUDA_SUCCESS && query != CUDA_ERROR_NOT_READY; }

static void query(Worker *it) {
    PROMPT(fails(cuEventQuery(it->event)));
    PROMPT(fails(cuStreamQuery(stream_of(it))));
}

static void fork_a_child(Worker *it) {
    int status;
    if (draw(&it->random, 8)) return;
    pid_t child = fork();
    if (child == 0) alarm(20), _exit(!dlopen("libm.so.6", RTLD_NOW));
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}

static void (*const ACTIONS[])(Worker *) = {
    launch_chain, launch_chain, launch_chain, launch_add, launch_add, change_stream, replace_stream, copy,  call_host,
    instantiate,  update,       replay,       replay,     replay,     await_stream,  await_stream,   query, fork_a_child,
};

static void *work(void *worker) {
    Worker *it = worker;
    CHECK(cuCtxSetCurrent(it->context));
    instantiate(it);
    for (; it->phase < PHASES; it->phase++) {
        pthread_barrier_wait(&barrier);
        for (int step = 0; step < STEPS[it->phase]; step++) {
            ACTIONS[draw(&it->random, sizeof ACTIONS / sizeof *ACTIONS)](it);
            if (draw(&it->random, 2)) usleep(draw(&it->random, 12000));
        }
        await_stream(it);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

static void prepare(Worker *it, CUdevice device) {
    it->context = enter_primary(device);
    for (int i = 0; i < MODULES; i++) {
        Gpu gpu = load();
        it->add[i] = gpu.add, it->chain[i] = function_named(gpu.module, "chain");
        CHECK(cuFuncLoad(it->add[i]) || cuFuncLoad(it->chain[i]));
    }
    for (int i = 0; i < STREAMS; i++) it->streams[i] = new_stream();
    it->chained = new_sum(), it->added = new_sum();
    CHECK(cuEventCreate(&it->event, CU_EVENT_DISABLE_TIMING));
    CHECK(cuMemAlloc(&it->device, COPY_BYTES) || cuMemHostAlloc(&it->host, COPY_BYTES, 0));
    copy(it);
}

static void await_release(void *) {
    for (double start = seconds_now(); !*release && seconds_now() - start < BLOCK_SECONDS;) usleep(1000);
}

static void *release_in_time(void *) {
    await_release(NULL);
    if (!*release) printf("held up: the whole phase\n");
    *release = 1;
    return NULL;
}

/* Gives the current context work that ends only on release. */
static void block(CUfunction resident, CUstream first, CUstream second, CUevent event) {
    void *parameters[] = {&release};
    CUstream stream = blocker == PER_THREAD ? CU_STREAM_PER_THREAD : first;
    if (blocker == HOST_FUNCTION) CHECK(cuLaunchHostFunc(stream, await_release, NULL));
    else if (blocker == RESIDENT_KERNEL || blocker == PER_THREAD)
        CHECK(cuLaunchKernel(resident, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL));
    else CHECK(cuStreamWaitValue32(stream, (CUdeviceptr)release, 1, CU_STREAM_WAIT_VALUE_GEQ));
    if (blocker == EVENT_CHAIN) CHECK(cuEventRecord(event, first) || cuStreamWaitEvent(second, event, 0));
    if (blocker == EVENT_CHAIN || blocker == DESTROYED_STREAM) CHECK(cuStreamDestroy(first));
}

SCENARIO(generated) {
    unsigned long long seed = atoll(arguments[0]), random = seed;
    int devices, threads = 1 + draw(&random, MAX_THREADS);
    Worker workers[MAX_THREADS] = {};
    pthread_t running[MAX_THREADS], watchdog;
    CUevent event;
    blocker = seed % BLOCKERS;
    CHECK(cuInit(0) || cuDeviceGetCount(&devices) || pthread_barrier_init(&barrier, NULL, threads + 1));
    for (int i = 0; i < threads; i++) {
        workers[i].random = seed * MAX_THREADS + i + 1000;
        prepare(&workers[i], draw(&random, devices));
    }
    enter_primary(draw(&random, devices));
    CUfunction resident = function_named(load().module, "await_briefly");
    CUstream first = new_stream(), second = new_stream();
    CHECK(cuFuncLoad(resident) || cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    release = new_sum();

    for (int i = 0; i < threads; i++) CHECK(pthread_create(&running[i], NULL, work, &workers[i]));
    for (int phase = 0; phase < PHASES; phase++) {
        if (phase == BLOCKED_PHASE) {
            block(resident, first, second, event);
            CHECK(pthread_create(&watchdog, NULL, release_in_time, NULL));
        }
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        if (phase == BLOCKED_PHASE) *release = 1;
    }
    CHECK(pthread_join(watchdog, NULL));
    for (Worker *it = workers; it < workers + threads; it++) {
        CHECK(pthread_join(running[it - workers], NULL));
        printf("chained %llu, added %llu, copied %u, host calls %d\n", *it->chained, *it->added, *(unsigned *)it->host,
               it->host_calls);
    }
    CHECK(cuCtxSynchronize());
}
