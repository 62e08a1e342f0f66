//! The calls that make, capture and end streams and contexts.

use super::call::{Call, Light};
use crate::driver::{Context, Device, RelaxedCapture, Status, Stream};
use crate::registry::current_context;

/// # Safety
/// The argument is that of the call.
pub unsafe fn create(call: &Call<'_>, stream: *mut Stream) {
    if call.forward() {
        // SAFETY: the call succeeded, so it wrote the handle.
        call.runtime.quiesce.streams.add(unsafe { *stream });
    }
}

pub fn destroy(call: &Call<'_>, stream: Stream) {
    let quiesce = &call.runtime.quiesce;
    let (_inside, _relaxed) = (quiesce.gate.enter(), RelaxedCapture::new());
    call.runtime.contexts.forget_stream(stream);
    let is_followed = quiesce.streams.remove(stream);
    if !is_followed {
        quiesce.hazards.lose_track("a stream was destroyed whose work warpmeter cannot follow");
    }
}

/// A call that may begin or end a capture. One that was invalidated ends with an error, and one that the wrong thread
/// ends goes on, so the driver is asked afterwards.
pub fn capture(call: &Call<'_>, stream: Stream) {
    let _inside = call.runtime.quiesce.gate.enter();
    change_capture(call, stream.explicit(call.per_thread));
}

fn change_capture(call: &Call<'_>, stream: Stream) {
    let streams = &call.runtime.quiesce.streams;
    streams.change_capture(stream, || {
        call.runtime.contexts.active_streams.await_queries(stream, streams);
        call.forward();
    });
}

/// A call that takes a stream, and of which nothing else is known. `first` is its first argument, whatever that means.
pub fn unknown(call: &Call<'_>, first: Stream) {
    let quiesce = &call.runtime.quiesce;
    let _inside = quiesce.gate.enter();
    quiesce.note_unknown_work();
    if first.is_default() || quiesce.streams.contains(first) {
        change_capture(call, first.explicit(call.per_thread));
    } else {
        call.forward();
    }
    quiesce.streams.note_current_context();
}

/// A whole context is to wait for an event.
pub fn context_wait(call: &Call<'_>) {
    let quiesce = &call.runtime.quiesce;
    let _inside = quiesce.gate.enter();
    if quiesce.hazards.has_shared_events() {
        quiesce.hazards.lose_track("a whole context may be waiting for another process");
    }
    call.forward();
}

/// A call that can give the thread another current context.
#[inline]
pub fn change_context(call: Light<impl Fn() -> Status>) -> Status {
    let status = (call.original)();
    current_context::forget();
    status
}

pub fn end_context(call: &Call<'_>, context: Context) {
    call.runtime.end_contexts(|it| it.handle == context, || if call.forward() { Some(context) } else { None });
    // If it was this thread's, the one below it on the thread's stack is current now.
    current_context::forget();
}

pub fn end_green_context(call: &Call<'_>, green: usize) {
    end_context(call, Context::of_green(green).unwrap_or_default());
}

/// The context ends only with its last release, or with a reset.
pub fn end_primary_context(call: &Call<'_>, device: Device) {
    let release = || {
        call.forward();
        None
    };
    call.runtime.end_contexts(|it| it.gpu.ordinal == device, release);
}
