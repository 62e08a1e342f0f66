/* Events, which take time themselves: a pair reads 2.7 us more than the work between them. */
#include "fake.h"

enum { BIAS_NANOS = 2700 };

typedef struct CUevent_st {
    bool alive;
    Context *context;
    /* Only its latest recording counts. */
    uint64_t recorded, reached, time;
    /* A stream waits for the recording that was the latest then. */
    uint64_t passed;
    /* For another process's: the word that is set once that has recorded it. */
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
    if (((Event *)live(&events, event))->destroyed) misuse(events.dead);
    return event->context->fault ?: event->reached == event->recorded ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static bool reach(Work *work, Stream *stream) {
    Event *event = live(&events, (void *)work->to);
    stream->clock += BIAS_NANOS;
    if (work->value > event->passed) event->passed = work->value;
    if (work->value == event->recorded) event->reached = work->value, event->time = stream->clock;
    return true;
}

CUresult cuEventCreate(CUevent *event, unsigned) {
    ENTER;
    (*event = create(&events))->context = current();
    return CUDA_SUCCESS;
}

/* Streams may still have work that names it, so its handle is not given out again. */
CUresult cuEventDestroy_v2(CUevent event) {
    ENTER;
    ((Event *)live(&events, event))->destroyed = true;
    return CUDA_SUCCESS;
}

/* The handle starts with the address of the word. */
CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle handle) {
    ENTER;
    (*event = create(&events))->context = current();
    memcpy(&(*event)->foreign, &handle, sizeof(void *));
    return CUDA_SUCCESS;
}

WITH_STREAM(cuEventRecord, _ptsz, (CUevent event, CUstream handle),
    Stream *stream = stream_of(handle, per_thread);
    live(&events, event);
    if (event->context != stream->context) misuse("the event is of another context");
    return enqueue(stream, (Work){reach, .to = (uintptr_t)event, .value = ++event->recorded, .is_brief = true});
)

static bool is_reached(Work *work, Stream *) {
    const Event *event = live(&events, (void *)work->to);
    return event->foreign ? *event->foreign : event->passed >= work->value;
}

WITH_STREAM(cuStreamWaitEvent, _ptsz, (CUstream handle, CUevent event, unsigned),
    Work work = {is_reached, .to = (uintptr_t)event, .value = ((Event *)live(&events, event))->recorded};
    work.is_brief = !event->foreign;
    return enqueue(stream_of(handle, per_thread), work);
)

CUresult cuEventQuery(CUevent event) {
    ENTER;
    unsafe_in_capture();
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
