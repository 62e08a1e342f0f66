/* Device and pinned memory, both of which are the host's, and the copies between them. */
#include "fake.h"

typedef struct {
    bool alive;
    Context *context;
    char *start;
    size_t bytes;
    bool is_pinned;
} Allocation;

static POOL(allocations, Allocation, 1024);

void *allocate(Context *context, size_t bytes) {
    Allocation *allocation = create(&allocations);
    *allocation = (Allocation){true, owner_of(context), malloc(bytes), bytes, false};
    /* New memory is filled with junk, so that nothing can rely on zeroes. */
    return memset(allocation->start, 0xAB, bytes);
}

static Allocation *allocation_of(CUdeviceptr address) {
    EACH(Allocation, it, allocations) if (address - (uintptr_t)it->start < it->bytes) return it;
    return NULL;
}

/* Keeps the calling thread in the driver, and lets others in. */
static void take_micros(uint64_t micros) {
    const uint64_t end = now() + 1000 * micros;
    WAIT_UNTIL(now() >= end);
}

/* The bytes are never freed, so that a stale address cannot become a valid one. */
void release(void *memory) {
    EACH(Allocation, allocation, allocations) if (allocation->start == memory) allocation->alive = false;
}

void end_memory(Context *context) {
    EACH(Allocation, allocation, allocations) if (allocation->context == context) allocation->alive = false;
}

size_t allocated_bytes(void) {
    size_t bytes = 0;
    EACH(Allocation, allocation, allocations) bytes += allocation->bytes;
    return bytes;
}

void *memory_at(CUdeviceptr address, size_t bytes) {
    EACH(Allocation, it, allocations)
        if (address >= (uintptr_t)it->start && address + bytes <= (uintptr_t)it->start + it->bytes)
            return (void *)address;
    misuse("memory that is not allocated");
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    ENTER;
    forbid_during_capture();
    *address = (uintptr_t)allocate(current(), bytes);
    return CUDA_SUCCESS;
}

/* It waits for the GPU, and then takes 2 ms for each whole MiB. */
CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER;
    forbid_during_capture();
    current()->freeing++;
    WAIT_UNTIL(is_idle(current()->device));
    current()->freeing--;
    take_micros((allocation_of(address)->bytes >> 20) * 2000);
    release((void *)address);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **results, CUdeviceptr address) {
    ENTER;
    if (count != 1 || *attributes != CU_POINTER_ATTRIBUTE_MEMORY_TYPE) return CUDA_ERROR_NOT_SUPPORTED;
    const Allocation *allocation = allocation_of(address);
    *(unsigned *)*results = !allocation ? 0 : allocation->is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
    ENTER;
    forbid_during_capture();
    *address = allocate(current(), bytes);
    allocation_of((uintptr_t)*address)->is_pinned = true;
    return flags ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

/* The real call can wait for the GPU, so warpmeter must not make it while there is work. */
CUresult cuMemHostRegister_v2(void *address, size_t bytes, unsigned) {
    ENTER;
    forbid_during_capture();
    if (any_long_work()) misuse("memory is pinned, while a GPU has work");
    *(Allocation *)create(&allocations) = (Allocation){true, owner_of(current()), address, bytes, true};
    return CUDA_SUCCESS;
}

static bool copy(Work *work, Stream *) {
    memmove(memory_at(work->to, work->bytes), memory_at(work->from, work->bytes), work->bytes);
    return true;
}

/* The copy engine serves copies in the order in which their streams reach them. Each whole MiB takes 50 ms. */
static bool copy_by_engine(Work *work, Stream *stream) {
    uint64_t *free_at = &owner_of(stream->context)->copy_engine_free_at, time = now();
    if (!work->value) work->value = *free_at = (*free_at > time ? *free_at : time) + (work->bytes >> 20) * 50000000;
    return time >= work->value && copy(work, stream);
}

static bool fill(Work *work, Stream *) {
    uint32_t *words = memory_at(work->to, work->bytes);
    for (size_t i = 0; i < work->bytes / sizeof *words; i++) words[i] = work->value;
    return true;
}

WITH_STREAM(cuMemsetD32Async, _ptsz, (CUdeviceptr to, unsigned value, size_t words, CUstream stream),
    Work work = {fill, .to = to, .value = value, .bytes = words * 4, .is_short = true};
    return enqueue(stream_of(stream, per_thread), work);
)

WITH_STREAM(cuMemcpyDtoDAsync_v2, _ptsz, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
    return enqueue(stream_of(stream, per_thread), (Work){copy, .to = to, .from = from, .bytes = bytes});
)

/* Only into pinned memory: into any other, the real call waits for the stream. */
WITH_STREAM(cuMemcpyDtoHAsync_v2, _ptsz, (void *to, CUdeviceptr from, size_t bytes, CUstream stream),
    Work work = {copy_by_engine, .to = (uintptr_t)to, .from = from, .bytes = bytes, .starts_at_once = true,
                 .is_short = bytes < 1 << 20};
    WAIT_UNTIL(!stream_of(stream, per_thread)->context->freeing);
    return enqueue(stream_of(stream, per_thread), work);
)

WITH_STREAM(cuMemcpyHtoD_v2, _ptds, (CUdeviceptr to, const void *from, size_t bytes),
    Stream *stream = stream_of(NULL, per_thread);
    WAIT_UNTIL(!stream->first);
    memcpy(memory_at(to, bytes), from, bytes);
    return stream->context->fault;
)

WITH_STREAM(cuMemcpyDtoH_v2, _ptds, (void *to, CUdeviceptr from, size_t bytes),
    Stream *stream = stream_of(NULL, per_thread);
    BLOCK_UNTIL(stream->context, !stream->first);
    memcpy(to, memory_at(from, bytes), bytes);
    return stream->context->fault;
)

static bool move_nothing(Work *, Stream *) { return true; }

/* The calls below move no bytes. Each whole MiB takes 1 ms of the stream's time if all the memory is the driver's, and
 * otherwise 4 ms of the calling thread's, once the stream is idle. */
static CUresult transfer(Stream *stream, CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    if (stream->capture) return CUDA_SUCCESS;
    if (allocation_of(to) && allocation_of(from))
        return enqueue(stream, (Work){move_nothing, .due = (bytes >> 20) * 1000000});
    WAIT_UNTIL(!stream->first);
    take_micros((bytes >> 20) * 4000);
    return CUDA_SUCCESS;
}

WITH_STREAM(cuMemcpyHtoDAsync_v2, _ptsz, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream),
    return transfer(stream_of(stream, per_thread), to, (uintptr_t)from, bytes);
)

WITH_STREAM(cuMemcpyAsync, _ptsz, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
    return transfer(stream_of(stream, per_thread), to, from, bytes);
)

WITH_STREAM(cuMemcpy2DAsync_v2, _ptsz, (const CUDA_MEMCPY2D *copy, CUstream stream),
    return copy ? transfer(stream_of(stream, per_thread), 0, 0, 0) : CUDA_ERROR_INVALID_VALUE;
)

WITH_STREAM(cuMemcpy3D_v2, _ptds, (const CUDA_MEMCPY3D *copy),
    return copy ? transfer(stream_of(NULL, per_thread), 0, 0, 0) : CUDA_ERROR_INVALID_VALUE;
)

WITH_STREAM(cuMemcpyPeerAsync, _ptsz, (CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t bytes, CUstream stream),
    return transfer(stream_of(stream, per_thread), to, from, bytes);
)
