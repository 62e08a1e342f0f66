/* Streams, and their capture. A query of the legacy stream covers the blocking streams, but its work does not wait for
 * theirs. */
#include <pthread.h>
#include <unistd.h>

#include "fake.h"

/* No work is done sooner than this after the call that asked for it. */
static const uint64_t LATENCY_NANOS = 200000;

static POOL(streams, Stream, 256);
static _Thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static Stream *add_stream(Stream stream) {
    stream.alive = true;
    stream.clock = now();
    return memcpy(create(&streams), &stream, sizeof stream);
}

Stream *stream_of(CUstream handle, bool per_thread) {
    if (!handle) handle = per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        if (((Stream *)checked(&streams, handle))->destroyed) misuse(streams.stale_handle_message);
        return handle;
    }
    Stream wanted = {.context = current(), .kind = LEGACY};
    if (handle == CU_STREAM_PER_THREAD) wanted = (Stream){.context = current(), .kind = PER_THREAD, .thread = gettid()};
    EACH(Stream, it, streams)
        if (it->context == wanted.context && it->kind == wanted.kind && it->thread == wanted.thread) return it;
    wanted.blocking = true;
    return add_stream(wanted);
}

/* Any use of the legacy stream would join it to a capture on a blocking stream. */
static bool joins_a_capture(const Stream *stream) {
    EACH(Stream, it, streams)
        if (stream->kind == LEGACY && it->context == stream->context && it->capture && it->blocking) return true;
    return false;
}

static Stream *not_capturing(Stream *stream) {
    if (stream->capture || joins_a_capture(stream)) misuse("the stream is being captured");
    return stream;
}

bool any_capture(void) {
    EACH(Stream, it, streams) if (it->capture) return true;
    return false;
}

void forbid_during_capture(void) {
    EACH(Stream, it, streams)
        if (it->capture && it->captures_globally && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
            misuse("it would spoil a capture");
}

CUresult enqueue(Stream *stream, Work work) {
    if (not_capturing(stream)->context->fault) return stream->context->fault;
    /* On entry `work.due` is the work's duration. Adding its start makes it the time at which it ends. */
    uint64_t begins = now() + (work.starts_at_once ? 0 : LATENCY_NANOS);
    work.due += stream->first && stream->last->due > begins ? stream->last->due : begins;
    Work *added = memcpy(malloc(sizeof work), &work, sizeof work);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added;
    if (work.starts_at_once) run_due_work();
    return CUDA_SUCCESS;
}

void run_due_work(void) {
    uint64_t time = now();
    EACH(Stream, stream, streams) {
        for (Work *work; (work = stream->first) && work->due <= time; free(work)) {
            if (!stream->context->fault && !work->run(work, stream)) break;
            stream->first = work->next;
        }
        if (stream->destroyed && !stream->first) stream->alive = false;
    }
}

bool is_idle(CUdevice device) {
    EACH(Stream, stream, streams) if (stream->context->device == device && stream->first) return false;
    return true;
}

bool any_long_work(void) {
    EACH(Stream, stream, streams)
        for (const Work *work = stream->first; work; work = work->next) if (!work->is_short) return true;
    return false;
}

static bool has_work(const Stream *stream) {
    if (getenv("FAKE_CUDA_NARROW_QUERY")) return stream->first;
    EACH(Stream, it, streams)
        if (stream->kind == LEGACY && it->context == stream->context && it->blocking && it->first) return true;
    return stream->first;
}

void end_streams(Context *context) {
    EACH(Stream, stream, streams) if (stream->context == context) stream->alive = false;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER;
    *stream = add_stream((Stream){.context = current(), .blocking = !(flags & CU_STREAM_NON_BLOCKING)});
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned, int) {
    ENTER;
    *stream = add_stream((Stream){.context = (Context *)green});
    return CUDA_SUCCESS;
}

/* Work that is already queued still runs. */
CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER;
    stream_of(stream, false)->destroyed = true;
    return CUDA_SUCCESS;
}

WITH_STREAM(cuStreamGetCtx, _ptsz, (CUstream stream, CUcontext *context),
    *context = stream_of(stream, per_thread)->context;
    /* As before CUDA 13. */
    return (*context)->parent ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
)

WITH_STREAM(cuStreamGetCtx_v2, _ptsz, (CUstream stream, CUcontext *context, CUgreenCtx *green),
    Context *own = stream_of(stream, per_thread)->context;
    *context = owner_of(own);
    *green = own->parent ? (CUgreenCtx)own : NULL;
    return CUDA_SUCCESS;
)

WITH_STREAM(cuStreamGetFlags, _ptsz, (CUstream stream, unsigned *flags),
    *flags = stream_of(stream, per_thread)->blocking ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
)

WITH_STREAM(cuStreamQuery, _ptsz, (CUstream handle),
    const uint64_t begins = now() + 1000 * atoll(getenv("FAKE_CUDA_QUERY_MICROS") ?: "0");
    WAIT_UNTIL(now() >= begins);
    Stream *stream = not_capturing(stream_of(handle, per_thread));
    forbid_during_capture();
    WAIT_UNTIL(!stream->blocked_launches);
    return stream->context->fault ?: has_work(stream) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
)

WITH_STREAM(cuStreamSynchronize, _ptsz, (CUstream handle),
    Stream *stream = not_capturing(stream_of(handle, per_thread));
    WAIT_UNTIL(!stream->first);
    return stream->context->fault;
)

static bool has_reached(Work *work, Stream *) { return *(uint32_t *)memory_at(work->from, 4) >= work->value; }

WITH_STREAM(cuStreamWaitValue32_v2, _ptsz, (CUstream stream, CUdeviceptr address, cuuint32_t value, unsigned flags),
    if (flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_NOT_SUPPORTED;
    return enqueue(stream_of(stream, per_thread), (Work){has_reached, .from = address, .value = value});
)

/* A call that no CUDA version has, and so warpmeter does not know. It also waits for a value. */
CUresult cuStreamWaitFuture(CUstream, CUdeviceptr), cuStreamWaitFuture_ptsz(CUstream, CUdeviceptr);
WITH_STREAM(cuStreamWaitFuture, _ptsz, (CUstream stream, CUdeviceptr address),
    return enqueue(stream_of(stream, per_thread), (Work){has_reached, .from = address, .value = 1});
)

enum { NOT_CALLED, CALLED, RETURNED };

static void *call_on_thread(void *argument) {
    Work *work = argument;
    ((CUhostFn)work->to)((void *)work->from);
    __atomic_store_n(&work->value, RETURNED, __ATOMIC_RELEASE);
    return NULL;
}

static bool call_host(Work *work, Stream *) {
    pthread_t thread;
    if (__atomic_load_n(&work->value, __ATOMIC_ACQUIRE) == NOT_CALLED) {
        work->value = CALLED;
        if (pthread_create(&thread, NULL, call_on_thread, work) || pthread_detach(thread)) misuse("no thread");
    }
    return __atomic_load_n(&work->value, __ATOMIC_ACQUIRE) == RETURNED;
}

WITH_STREAM(cuLaunchHostFunc, _ptsz, (CUstream stream, CUhostFn function, void *data),
    return enqueue(stream_of(stream, per_thread), (Work){call_host, .to = (uintptr_t)function, .from = (uintptr_t)data});
)

WITH_STREAM(cuStreamBeginCapture_v2, _ptsz, (CUstream handle, CUstreamCaptureMode mode),
    Stream *stream = not_capturing(stream_of(handle, per_thread));
    if (stream->kind == LEGACY) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    stream->capture = new_graph();
    stream->captures_globally = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    return CUDA_SUCCESS;
)

WITH_STREAM(cuStreamEndCapture, _ptsz, (CUstream handle, CUgraph *graph),
    Stream *stream = stream_of(handle, per_thread);
    *graph = stream->capture;
    stream->capture = NULL;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
)

WITH_STREAM(cuStreamIsCapturing, _ptsz, (CUstream handle, CUstreamCaptureStatus *status),
    Stream *stream = stream_of(handle, per_thread);
    if (joins_a_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
)

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER;
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
