//! The calls that capture, hold up, await and end streams and contexts.

use super::call::Call;
use crate::cuda::{Context, Device, Relaxed, Stream};
use crate::launch::{self, thread_number};
use crate::sampling::{self, Awaited};

pub fn begin_capture(call: &Call<'_>, stream: Stream) {
    let _pass = call.monitor.gate.enter();
    if call.forward() {
        call.monitor.contexts.capture_began(stream.explicit(call.per_thread), thread_number());
    }
}

pub fn end_capture(call: &Call<'_>, stream: Stream) {
    // A capture that was spoiled ends with an error, and one that the wrong thread ends goes on.
    let stream = stream.explicit(call.per_thread);
    if call.forward() || !stream.is_capturing() {
        call.monitor.contexts.capture_ended(stream, thread_number());
    }
}

pub fn destroy(call: &Call<'_>, stream: Stream) {
    let (_pass, _relaxed) = (call.monitor.gate.enter(), Relaxed::new());
    call.monitor.contexts.destroying_stream(stream, thread_number());
}

/// Work that can keep a stream waiting for the host.
pub fn hold_up(call: &Call<'_>, stream: Stream) {
    launch::other_work(call.monitor, stream.explicit(call.per_thread), || call.forward());
}

/// Null is the current context.
pub fn await_context(call: &Call<'_>, context: Context) {
    sampling::synchronize(call.monitor, Awaited::Context(Some(context).filter(|it| it.0 != 0)), || call.status());
}

pub fn await_stream(call: &Call<'_>, stream: Stream) {
    sampling::synchronize(call.monitor, Awaited::Stream(stream.explicit(call.per_thread)), || call.status());
}

pub fn await_other(call: &Call<'_>) {
    sampling::synchronize(call.monitor, Awaited::Other, || call.status());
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
