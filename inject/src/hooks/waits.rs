//! The calls that wait for the GPU or ask about it, and those by which the program times it.

use std::time::{Duration, Instant};

use super::call::{self, Light};
use crate::cuda::{Event, Status};
use crate::monitor::Monitor;
use crate::sampling::{self, Awaited, stopwatch};

/// A call that returns once the GPU has done something.
#[inline]
pub fn wait(call: Light<impl Fn() -> Status>, awaited: Awaited) -> Status {
    let started = Monitor::started().is_some_and(sampling::has_work_after_waits).then(Instant::now);
    let status = (call.original)();
    stopwatch::note_wait();
    follow(status, awaited, |now| Some(started.map_or(Duration::ZERO, |started| now - started)));
    status
}

/// A call that asks whether the GPU has done something, and must never wait.
#[inline]
pub fn query(call: Light<impl Fn() -> Status>, awaited: Awaited) -> Status {
    let status = (call.original)();
    follow(status, awaited, |_| None);
    status
}

#[inline]
fn follow(status: Status, awaited: Awaited, waited: impl FnOnce(Instant) -> Option<Duration>) {
    call::if_active(|monitor| {
        if status.is_fault() {
            call::guard(|_| sampling::report_fault(monitor, status));
        } else if status == Status::SUCCESS && sampling::has_work_after_waits(monitor) {
            // The GPU may be idle until the program's next call, so the clock is read only once.
            let now = Instant::now();
            let due = sampling::Due::now(monitor, awaited, waited(now), now)?;
            call::guard(|_| due.run(monitor));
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
        stopwatch::note_created(unsafe { *event }, flags);
    }
    status
}

#[inline]
pub fn record_event(call: Light<impl Fn() -> Status>, event: Event) -> Status {
    stopwatch::note_recorded(event);
    (call.original)()
}
