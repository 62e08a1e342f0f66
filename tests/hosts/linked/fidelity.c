/* Programs that would notice if a twin behaved unlike its original, or if warpmeter kept an object alive too long. */
#include "gpu.h"

void fake_leftovers(size_t *bytes, size_t *module_count, size_t *event_count);

static void launch_one_thread(CUfunction function, CUstream stream, void *argument) {
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&argument}, NULL));
}

/* The preference changes after twins have run. */
SCENARIO(cache_preference) {
    Gpu gpu = start();
    CUlibrary library;
    CUkernel kernel;
    CHECK(cuLibraryLoadFromFile(&library, built("kernels.cubin"), NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, "add"));
    CUfunction function = variant_is("kernel") ? (CUfunction)kernel : gpu.add;
    for (CUfunc_cache preference = CU_FUNC_CACHE_PREFER_L1;; preference--) {
        if (variant_is("kernel")) CHECK(cuKernelSetCacheConfig(kernel, preference, 0));
        else CHECK(cuFuncSetCacheConfig(function, preference));
        CHECK(cuLaunchKernel(function, 4, 1, 1, 64, 1, 1, 16 << 10, NULL, (void *[]){&gpu.sum, &(unsigned){1}}, NULL));
        if (preference == CU_FUNC_CACHE_PREFER_NONE) break;
    }
    finish(gpu.sum);
}

SCENARIO(launch_carveout) {
    Gpu gpu = start();
    CUlaunchAttribute carveout = {CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, .value.sharedMemCarveout = 25};
    CUlaunchConfig config = {4, 1, 1, 64, 1, 1, 16 << 10, NULL, &carveout, 1};
    CHECK(cuLaunchKernelEx(&config, gpu.add, (void *[]){&gpu.sum, &(unsigned){1}}, NULL));
    finish(gpu.sum);
}

/* One node reads `factor`. The variant says whether the node before has `written` it, the reader is the `first` node,
 * or its address is `unknown` to the program. */
SCENARIO(constant_in_a_graph) {
    Gpu gpu = start();
    CUstream stream = new_stream();
    CUdeviceptr word = (CUdeviceptr)new_sum();
    CUgraph graph;
    CUgraphExec executable;
    if (!variant_is("unknown")) CHECK(cuModuleGetGlobal(&word, NULL, gpu.module, "factor"));
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    if (!variant_is("first")) launch_one_thread(function_named(gpu.module, "bump"), stream, (void *)word);
    launch_one_thread(function_named(gpu.module, "stateful"), stream, gpu.sum);
    if (variant_is("first")) launch_one_thread(function_named(gpu.module, "bump"), stream, (void *)word);
    CHECK(cuStreamEndCapture(stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < 10; i++) CHECK(cuGraphLaunch(executable, stream));
    finish(gpu.sum);
}

static void say_destroyed(void *name) { printf("%s is destroyed\n", (char *)name); }

static CUgraph graph_holding(Gpu gpu, const char *name) {
    CUstream stream = new_stream();
    CUgraph graph;
    CUuserObject object;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch(gpu.add, gpu.sum, stream, 1);
    CHECK(cuStreamEndCapture(stream, &graph));
    if (!name) return graph;
    CHECK(cuUserObjectCreate(&object, (void *)name, say_destroyed, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    CHECK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    return graph;
}

#define STEP(call) (puts(#call), CHECK(call), CHECK(cuCtxSynchronize()))

/* The source graph is destroyed `before` or `after` the update. With `late`, it gets its user object only after its
 * instantiation. */
SCENARIO(user_objects) {
    Gpu gpu = start();
    CUgraph source = graph_holding(gpu, variant_is("late") ? NULL : "the first");
    CUgraphExec executable;
    CUuserObject object;
    STEP(cuGraphInstantiate(&executable, source, 0));
    if (variant_is("late")) {
        CHECK(cuUserObjectCreate(&object, "the late one", say_destroyed, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
        CHECK(cuGraphRetainUserObject(source, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    }
    if (!variant_is("after")) STEP(cuGraphDestroy(source));
    STEP(cuGraphLaunch(executable, NULL));
    CUgraph model = graph_holding(gpu, "the second");
    STEP(cuGraphExecUpdate(executable, model, &(CUgraphExecUpdateResultInfo){}));
    STEP(cuGraphLaunch(executable, NULL));
    if (variant_is("after")) STEP(cuGraphDestroy(source));
    STEP(cuGraphDestroy(model));
    STEP(cuGraphLaunch(executable, NULL));
    STEP(cuGraphExecDestroy(executable));
    finish(gpu.sum);
}

SCENARIO(green_contexts) {
    Gpu gpu = start();
    struct { size_t bytes, modules, events; } early, late;
    for (int round = 0; round < 24; round++) {
        CUgreenCtx green;
        CUstream stream;
        CHECK(cuGreenCtxCreate(&green, NULL, 0, CU_GREEN_CTX_DEFAULT_STREAM));
        CHECK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
        launch(gpu.add, gpu.sum, stream, 2);
        CHECK(cuStreamSynchronize(stream) || cuStreamDestroy(stream) || cuGreenCtxDestroy(green));
        if (round == 3) fake_leftovers(&early.bytes, &early.modules, &early.events);
    }
    fake_leftovers(&late.bytes, &late.modules, &late.events);
    /* A twin of the other kind may still have been loaded. */
    EXPECT(late.bytes < early.bytes + 4096 && late.modules <= early.modules + 1 && late.events <= early.events);
    finish(gpu.sum);
}

extern _Thread_local long fake_context_queries;

/* Each candidate is warmed up once, and then timed over a few launches. It prints what the events say. Real events
 * would also include the host's time, so it prints how often the driver was asked for the context meanwhile, which the
 * library's slow path does. */
SCENARIO(autotune) {
    Gpu gpu = start();
    CUevent start, end;
    CHECK(cuEventCreate(&start, 0) || cuEventCreate(&end, 0));
    for (int candidate = 0; candidate < 3; candidate++) {
        CUfunction function = function_named(gpu.module, (const char *[]){"add", "add_too", "ampere_sgemm_32x32_nn"}[candidate]);
        launch(function, gpu.sum, NULL, 1);
        for (int trial = 0; trial < 4; trial++) {
            float millis;
            CHECK(cuCtxSynchronize() || cuEventRecord(start, NULL));
            long queries = fake_context_queries;
            launch(function, gpu.sum, NULL, 3);
            queries = fake_context_queries - queries;
            CHECK(cuEventRecord(end, NULL) || cuEventSynchronize(end) || cuEventElapsedTime(&millis, start, end));
            printf("%.1f us, %ld queries\n", millis * 1e3, queries);
        }
    }
}

/* More launches are rejected than there are slots for twins' results. */
SCENARIO(many_rejected) {
    Gpu gpu = start();
    for (int i = 0; i < 200; i++) {
        launch(gpu.add, gpu.sum, NULL, 1);
        EXPECT(cuLaunchKernel(gpu.add, 4, 1, 1, 64, 1, 1, 0, NULL, NULL, NULL) == CUDA_ERROR_INVALID_VALUE);
    }
    finish(gpu.sum);
}

SCENARIO(declared_block_size) {
    Gpu gpu = start();
    CUmodule module;
    CHECK(cuModuleLoad(&module, built("declared.cubin")));
    CUfunction function = function_named(module, "declared");
    for (unsigned amount = 1; amount <= 3; amount++)
        CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&gpu.sum, &amount}, NULL));
    finish(gpu.sum);
}

extern _Atomic long fake_occupancy_queries;

/* It has more shapes than a region holds, and then launches the last one again and again. */
SCENARIO(too_many_shapes) {
    Gpu gpu = start();
    void *parameters[] = {&gpu.sum, &(unsigned){1}};
    for (unsigned threads = 1; threads <= 1024; threads++) {
        for (unsigned size = 0; size < 36; size++)
            CHECK(cuLaunchKernel(gpu.add, 1 + size % 6, 1, 1, threads, 1, 1, size / 6, NULL, parameters, NULL));
    }
    long before = fake_occupancy_queries;
    for (int i = 0; i < 100; i++) CHECK(cuLaunchKernel(gpu.add, 6, 1, 1, 1024, 1, 1, 5, NULL, parameters, NULL));
    EXPECT(fake_occupancy_queries == before);
    finish(gpu.sum);
}

/* A library outlives a reset, and the function that was taken from it does not. */
SCENARIO(preloaded_before_a_reset) {
    CUlibrary library;
    CUkernel unused, used;
    CUfunction function;
    enter_primary(0);
    CHECK(cuLibraryLoadFromFile(&library, built("kernels.cubin"), NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&used, library, "add") || cuKernelGetFunction(&function, used));
    launch(function, new_sum(), NULL, 1);
    CHECK(cuLibraryGetKernel(&unused, library, "add_too") || cuKernelGetFunction(&function, unused));
    CHECK(cuDevicePrimaryCtxReset(0));
    enter_primary(0);
    Sum *sum = new_sum();
    launch((CUfunction)used, sum, NULL, 1);
    finish(sum);
}
