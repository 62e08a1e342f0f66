//! The calls that wait for the GPU or ask about it, and those by which the program times it.

use std::time::Duration;

use super::call::{self, Light};
use super::host_calls;
use crate::driver::{Event, Status, Stream};
use crate::launch;
use crate::measure::autotuning;
use crate::runtime::{self, Runtime};
use crate::sys::clock::CoarseTime;
use crate::wall_time::HostCall;

/// What a call of the program's waits for, or asks about.
#[derive(Clone, Copy)]
pub enum Awaited {
    Context,
    Stream(Stream),
    Other,
}

impl Awaited {
    /// Whether it is known to include a sampled launch.
    #[inline]
    fn covers_a_sample(self) -> bool {
        match self {
            Self::Context => launch::has_pending_samples(None),
            Self::Stream(stream) => launch::has_pending_samples(Some(stream)),
            Self::Other => false,
        }
    }
}

/// A call that does nothing but wait for the GPU.
#[inline]
pub fn synchronize(call: Light<impl Fn() -> Status>, awaited: Awaited) -> Status {
    wait(Light { original: || host_calls::mark(HostCall::Wait, &call.original), per_thread: call.per_thread }, awaited)
}

/// Freeing device memory also waits for the GPU.
#[inline]
pub fn free(call: Light<impl Fn() -> Status>) -> Status {
    let original = || host_calls::mark(HostCall::Allocation, &call.original);
    wait(Light { original, per_thread: call.per_thread }, Awaited::Other)
}

/// A call that returns once the GPU has done something.
#[inline(always)]
pub fn wait(call: Light<impl Fn() -> Status>, awaited: Awaited) -> Status {
    let started = if has_work_after_waits() { Some(CoarseTime::now()) } else { None };
    let status = (call.original)();
    autotuning::note_wait();
    if needs_follow_up(status) {
        follow_up(status, awaited, Kind::Wait { started });
    }
    status
}

/// A call that asks whether the GPU has done something, and must never wait.
#[inline(always)]
pub fn query(call: Light<impl Fn() -> Status>, awaited: Awaited) -> Status {
    let status = (call.original)();
    if needs_follow_up(status) {
        follow_up(status, awaited, Kind::Query);
    }
    status
}

#[derive(Clone, Copy)]
enum Kind {
    /// The clock is read before it only if there was work to do afterwards.
    Wait {
        started: Option<CoarseTime>,
    },
    Query,
}

#[inline(always)]
fn has_work_after_waits() -> bool {
    Runtime::active().is_some_and(Runtime::has_work_after_waits)
}

#[inline(always)]
fn needs_follow_up(status: Status) -> bool {
    if status == Status::SUCCESS { has_work_after_waits() } else { status.is_fault() }
}

#[cold]
#[inline(never)]
fn follow_up(status: Status, awaited: Awaited, kind: Kind) {
    runtime::if_active(|runtime| {
        if status.is_fault() {
            runtime::guard(|_| runtime.report_fault(status));
        } else {
            // The GPU may be idle until the program's next call, so the clock is read only once.
            let now = CoarseTime::now();
            let waited = match kind {
                Kind::Wait { started } => Some(started.map_or(Duration::ZERO, |started| now.at_least_since(started))),
                Kind::Query => None,
            };
            let due = runtime.due_after_wait(waited, now, || awaited.covers_a_sample())?;
            runtime::guard(|_| runtime.after_wait(due));
        }
        Some(())
    });
}

/// # Safety
/// The arguments are those of the call.
#[inline]
pub unsafe fn create_event(call: Light<impl Fn() -> Status>, event: *mut Event, flags: u32) -> Status {
    let status = (call.original)();
    if status == Status::SUCCESS {
        // SAFETY: the call succeeded, so it wrote the handle.
        autotuning::note_created(unsafe { *event }, flags);
    }
    status
}

/// It passes the gate since it blocks in a full stream, as a launch does.
#[inline]
pub fn record_event(call: Light<impl Fn() -> Status>, event: Event) -> Status {
    autotuning::note_recorded(event);
    call::inside_gate(call.original)
}
