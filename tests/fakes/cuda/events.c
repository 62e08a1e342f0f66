/* Events, which take time themselves: a pair reads 2.7 us more than the work between them. */
#include "fake.h"

enum { BIAS_NANOS = 2700 };

typedef struct CUevent_st {
    bool alive;
    Context *context;
    /* `recorded` numbers the calls of cuEventRecord. `reached` and `time` are set when a stream reaches the latest one.
     * */
    uint64_t recorded, reached, time;
    /* The highest recording that any stream has reached. cuStreamWaitEvent waits for the one that was the latest at its
     * call. */
    uint64_t passed;
    /* For an IPC event: a word that is set once the other process has recorded it. */
    const volatile uint32_t *foreign;
    bool destroyed;
} Event;

static POOL(events, Event, 4096);

void end_events(Context *context) {
    EACH(Event, event, events) if (event->context == context) event->alive = false;
}

int live_events(void) {
    int count = 0;
    EACH(Event, event, events) count += !event->destroyed;
    return count;
}

static CUresult state_of(Event *event) {
    if (((Event *)checked(&events, event))->destroyed) misuse(events.stale_handle_message);
    return event->context->fault ?: event->reached == event->recorded ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static bool reach(Work *work, Stream *stream) {
    Event *event = checked(&events, (void *)work->to);
    stream->clock += BIAS_NANOS;
    if (work->value > event->passed) event->passed = work->value;
    if (work->value == event->recorded) event->reached = work->value, event->time = stream->clock;
    return true;
}

CUresult cuEventCreate(CUevent *event, unsigned) {
    ENTER;
    AWAIT_LOCK(current());
    (*event = create(&events))->context = current();
    return CUDA_SUCCESS;
}

/* Streams may still have work that names it, so its handle is not given out again. */
CUresult cuEventDestroy_v2(CUevent event) {
    ENTER;
    AWAIT_LOCK(((Event *)checked(&events, event))->context);
    event->destroyed = true;
    return CUDA_SUCCESS;
}

/* A test's IPC handle starts with the address of the `foreign` word. */
CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle) {
    ENTER;
    (*event = create(&events))->context = current();
    memcpy(&(*event)->foreign, &handle, sizeof(void *));
    return CUDA_SUCCESS;
}

WITH_STREAM(cuEventRecord, _ptsz, (CUevent event, CUstream handle),
    Stream *stream = stream_of(handle, per_thread);
    checked(&events, event);
    if (event->context != stream->context) misuse("the event is of another context");
    return enqueue(stream, (Work){reach, .to = (uintptr_t)event, .value = ++event->recorded, .is_short = true});
)

static bool is_reached(Work *work, Stream *) {
    const Event *event = checked(&events, (void *)work->to);
    return event->foreign ? *event->foreign : event->passed >= work->value;
}

WITH_STREAM(cuStreamWaitEvent, _ptsz, (CUstream handle, CUevent event, unsigned),
    Work work = {is_reached, .to = (uintptr_t)event, .value = ((Event *)checked(&events, event))->recorded};
    work.is_short = !event->foreign;
    return enqueue(stream_of(handle, per_thread), work);
)

CUresult cuEventQuery(CUevent event) {
    ENTER;
    const uint64_t begins = now() + 1000 * atoll(getenv("FAKE_CUDA_EVENT_QUERY_MICROS") ?: "0");
    WAIT_UNTIL(now() >= begins);
    forbid_during_capture();
    return state_of(event);
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER;
    WAIT_UNTIL(state_of(event) != CUDA_ERROR_NOT_READY);
    return state_of(event);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER;
    CUresult status = state_of(start) ?: state_of(end);
    if (!status && !(start->recorded && end->recorded)) return CUDA_ERROR_INVALID_HANDLE;
    *milliseconds = (end->time - start->time) / 1e6;
    return status;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime(milliseconds, start, end);
}
