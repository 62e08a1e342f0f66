/* Several contexts and devices, and the ways in which contexts end. */
#include "gpu.h"

static Gpu create(CUdevice device) {
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuCtxCreate(&context, NULL, 0, device));
    return load();
}

/* Device n gets n + 1 launches of one library's kernel. */
SCENARIO(every_device) {
    int count;
    CUlibrary library;
    CUkernel kernel;
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&count));
    CHECK(cuLibraryLoadFromFile(&library, built("zstd.fatbin"), NULL, NULL, 0, NULL, NULL, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, "add"));
    for (CUdevice device = 0; device < count; device++) {
        enter_primary(device);
        Sum *sum = new_sum();
        launch((CUfunction)kernel, sum, NULL, device + 1);
        finish(sum);
    }
}

SCENARIO(two_contexts) {
    Gpu first = create(0);
    CUstream stream = new_stream();
    Gpu second = create(0);
    for (int round = 0; round < 5; round++) {
        CUcontext context;
        launch(first.add, first.sum, stream, 1);
        launch(second.add, second.sum, NULL, 2);
        CHECK(cuCtxGetCurrent(&context));
        EXPECT(context == second.context);
    }
    finish(second.sum);
    CHECK(cuCtxPopCurrent(NULL));
    finish(first.sum);
}

/* Each context ends with unfinished work, and the next one reuses its handles for other objects. */
SCENARIO(contexts_end) {
    for (int round = 0; round < 4; round++) {
        Gpu gpu = variant_is("destroy") ? create(0) : start();
        launch(round % 2 ? function_named(gpu.module, "add_too") : gpu.add, gpu.sum, NULL, 1);
        finish(gpu.sum);
        launch(gpu.add, gpu.sum, new_stream(), 2);
        if (variant_is("destroy")) CHECK(cuCtxDestroy(gpu.context));
        if (variant_is("reset")) CHECK(cuDevicePrimaryCtxReset(0));
        if (variant_is("release")) CHECK(cuDevicePrimaryCtxRelease(0));
    }
}

SCENARIO(context_outlives_a_release) {
    Gpu gpu = start();
    for (int round = 0; round < 3; round++) {
        enter_primary(0);
        launch(gpu.add, gpu.sum, NULL, 2);
        CHECK(cuDevicePrimaryCtxRelease(0));
    }
    finish(gpu.sum);
}

/* The program ends its context, or exits, while twins of PTX are queued, being compiled, or ready. */
SCENARIO(leave_during_compilation) {
    for (int round = 0; round < (variant_is("destroy") ? 6 : 1); round++) {
        Gpu gpu = create(0);
        for (int copy = 0; copy < 4; copy++) {
            CHECK(cuModuleLoad(&gpu.module, built("kernels.ptx")));
            launch(function_named(gpu.module, "add"), gpu.sum, NULL, 3);
        }
        finish(gpu.sum);
        usleep(10000);
        if (variant_is("destroy")) CHECK(cuCtxDestroy(gpu.context));
    }
    if (variant_is("destroy")) usleep(200000);
}
