/* The calls that launch kernels, and the log of what they launched. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "fake.h"

/* A line is the role, the GPU's UUID byte, the symbol, and then all else that a twin must keep. */
static void log_launch(const Stream *stream, const Launch *it) {
    static const char *const ROLES[] = {"original", "counting", "timing", "partial", "combined"};
    static const char *const STREAMS[] = {"created", "legacy", "per-thread"};
    const char *path = getenv("FAKE_CUDA_LOG");
    const int programs_errno = errno;
    /* Opened each time, since programs close descriptors that are not theirs. */
    int file = path ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (file < 0) return;
    const Code *code = it->function->code;
    const int *attributes = it->function->attributes;
    /* Not dprintf, whose buffer a child that is forked meanwhile would write out again at its exit. */
    char line[1024];
    int bytes = snprintf(
        line, sizeof line, "%s %d %s %s grid=%u,%u,%u block=%u,%u,%u shared=%u/%d carveout=%d cluster=%u/%d cooperative=%d cache=%d\n",
        ROLES[code->role], gpu_number(stream->context->device), code->name, STREAMS[stream->kind], it->grid[0],
        it->grid[1], it->grid[2], it->block[0], it->block[1], it->block[2], it->shared_bytes,
        attributes[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES],
        attributes[CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT], it->cluster,
        attributes[CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED], it->cooperative, it->function->cache);
    if (bytes >= (int)sizeof line || write(file, line, bytes) != bytes) misuse("a launch could not be logged");
    close(file);
    errno = programs_errno;
}

CUresult take_arguments(Launch *launch, void **parameters, void **extra) {
    const Code *code = launch->function->code;
    if (!extra) {
        if (!parameters && code->parameter_count) return CUDA_ERROR_INVALID_VALUE;
        for (int i = 0; i < code->parameter_count; i++)
            memcpy(launch->arguments + code->parameters[i].offset, parameters[i], code->parameters[i].size);
        return CUDA_SUCCESS;
    }
    const void *buffer = NULL;
    size_t bytes = 0;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
        if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) bytes = *(size_t *)extra[1];
    }
    if (parameters || !buffer || bytes < (size_t)code->argument_bytes) return CUDA_ERROR_INVALID_VALUE;
    memcpy(launch->arguments, buffer, code->argument_bytes);
    return CUDA_SUCCESS;
}

static bool run(Work *work, Stream *stream) { return run_kernel(&work->launch, &stream->clock); }

static bool is_full(const Stream *stream) {
    const char *limit = getenv("FAKE_CUDA_QUEUE");
    int length = 0;
    for (const Work *work = limit ? stream->first : NULL; work; work = work->next) length++;
    return limit && length >= atoi(limit);
}

CUresult submit(Stream *stream, const Launch *launch) {
    stream->blocked_launches++;
    BLOCK_UNTIL(stream->context, !is_full(stream));
    stream->blocked_launches--;
    CUresult status = enqueue(stream, (Work){run, .launch = *launch, .due = wall_nanos_of(launch)});
    if (status) return status;
    log_launch(stream, launch);
    count_in_window(launch, stream->context);
    if (getenv("CUDA_LAUNCH_BLOCKING")) WAIT_UNTIL(!stream->first);
    return stream->context->fault;
}

static CUresult launch_on(Stream *stream, CUfunction handle, Launch launch, void **parameters, void **extra) {
    const Function *function = launch.function = resolve(handle, stream->context);
    bool is_twin = function->code->role != ORIGINAL;
    if (is_twin && stream->capture) misuse("a twin is being captured");
    if (is_twin && twins_have_defect("unlaunchable")) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (function->module->context != owner_of(stream->context)) return CUDA_ERROR_INVALID_HANDLE;
    if (!launch.grid[0] || !launch.grid[1] || !launch.grid[2]) return CUDA_ERROR_INVALID_VALUE;
    if (!blocks_per_sm(function, launch.block[0] * launch.block[1] * launch.block[2], launch.shared_bytes))
        return CUDA_ERROR_INVALID_VALUE;
    if (function->code->cluster) launch.block[0] = function->code->block, launch.grid[0] *= function->code->cluster;
    CUresult status = take_arguments(&launch, parameters, extra);
    if (status) return status;
    load_function(launch.function);
    WAIT_UNTIL(!function->module->context->loaders);
    if (!stream->capture) return submit(stream, &launch);
    add_launch(stream->capture, &launch);
    return CUDA_SUCCESS;
}

#define SIZES unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared

WITH_STREAM(cuLaunchKernel, _ptsz, (CUfunction function, SIZES, CUstream stream, void **parameters, void **extra),
    Launch launch = {.grid = {gx, gy, gz}, {bx, by, bz}, shared};
    return launch_on(stream_of(stream, per_thread), function, launch, parameters, extra);
)

WITH_STREAM(cuLaunchCooperativeKernel, _ptsz, (CUfunction function, SIZES, CUstream stream, void **parameters),
    Launch launch = {.grid = {gx, gy, gz}, {bx, by, bz}, shared, .cooperative = true};
    return launch_on(stream_of(stream, per_thread), function, launch, parameters, NULL);
)

WITH_STREAM(cuLaunchKernelEx, _ptsz, (const CUlaunchConfig *it, CUfunction function, void **parameters, void **extra),
    if (!it) return CUDA_ERROR_INVALID_VALUE;
    Launch launch = {.grid = {it->gridDimX, it->gridDimY, it->gridDimZ}, {it->blockDimX, it->blockDimY, it->blockDimZ},
                     it->sharedMemBytes};
    for (const CUlaunchAttribute *attribute = it->attrs; attribute < it->attrs + it->numAttrs; attribute++) {
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch.cooperative = attribute->value.cooperative;
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) launch.cluster = attribute->value.clusterDim.x;
    }
    return launch_on(stream_of(it->hStream, per_thread), function, launch, parameters, extra);
)
