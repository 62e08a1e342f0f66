//! The calls that make, capture and end streams and contexts.

use super::call::Call;
use crate::cuda::{self, Context, Device, Relaxed, Stream};
use crate::launch::thread_number;
use crate::registry::sole_context;
use crate::sampling;

/// # Safety
/// The argument is that of the call.
pub unsafe fn create(call: &Call<'_>, stream: *mut Stream) {
    if call.forward() {
        // SAFETY: the call succeeded, so it wrote the handle.
        call.monitor.streams.add(unsafe { *stream });
    }
}

pub fn destroy(call: &Call<'_>, stream: Stream) {
    let (_pass, _relaxed) = (call.monitor.gate.enter(), Relaxed::new());
    call.monitor.contexts.forget_stream(stream);
    if !call.monitor.streams.remove(stream, thread_number()) {
        call.monitor.hazards.lose_track("a stream was destroyed whose work warpmeter cannot follow");
    }
}

/// A call that may begin or end a capture. One that was spoiled ends with an error, and one that the wrong thread
/// ends goes on, so the driver is asked afterwards.
pub fn capture(call: &Call<'_>, stream: Stream) {
    let _pass = call.monitor.gate.enter();
    call.monitor.streams.change_capture(stream.explicit(call.per_thread), thread_number(), || _ = call.forward());
}

/// A call that takes a stream, and of which nothing else is known. `first` is its first argument, whatever that means.
pub fn unknown(call: &Call<'_>, first: Stream) {
    let (monitor, _pass) = (call.monitor, call.monitor.gate.enter());
    monitor.hazards.note_external_wait();
    monitor.streams.note_waiting_anywhere();
    if first.is_default() || monitor.streams.contains(first) {
        monitor.streams.change_capture(first.explicit(call.per_thread), thread_number(), || _ = call.forward());
    } else {
        call.forward();
    }
    monitor.streams.note_current_context();
}

/// A whole context is to wait for an event.
pub fn context_wait(call: &Call<'_>) {
    let _pass = call.monitor.gate.enter();
    if call.monitor.hazards.has_shared_events() {
        call.monitor.hazards.lose_track("a whole context may be waiting for another process");
    }
    call.forward();
}

pub fn create_green_context() {
    sole_context::rule_out();
    cuda::expect_green_contexts();
}

pub fn end_context(call: &Call<'_>, context: Context) {
    sampling::finish(call.monitor, |it| it.handle == context);
    call.monitor.contexts.may_end(call.monitor, || call.forward().then_some(context));
}

pub fn end_green_context(call: &Call<'_>, green: usize) {
    end_context(call, Context::of_green(green).unwrap_or_default());
}

/// The context ends only with its last release, or with a reset.
pub fn end_primary_context(call: &Call<'_>, device: Device) {
    sampling::finish(call.monitor, |it| it.gpu.ordinal == device);
    call.monitor.contexts.may_end(call.monitor, || {
        call.forward();
        None
    });
}
