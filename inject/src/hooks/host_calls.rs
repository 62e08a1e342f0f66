//! Marks the calls in which the host may keep the GPU waiting, for the observer of wall time.

use warpmeter_proto::Tally;

use super::call::{Light, give_stack};
use crate::driver::Status;
use crate::launch::hook_cost;
use crate::runtime::{self, Runtime};
use crate::wall_time::{HostCall, StackRequest};

/// Makes the program's call. Nothing is counted before the process has its region, or for a call within a hook.
#[inline(always)]
pub fn mark(kind: HostCall, original: impl FnOnce() -> Status) -> Status {
    let is_marked = begin(kind);
    let status = original();
    if is_marked {
        end(kind);
    }
    status
}

/// Says whether the call is counted, and so needs [`end`].
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
pub fn begin(kind: HostCall) -> bool {
    let count = |runtime: &'static Runtime| {
        let counter = &runtime.existing_region()?.counter;
        match kind {
            HostCall::Wait => counter.tally(Tally::Waits, 1),
            HostCall::Allocation => counter.tally(Tally::Allocations, 1),
            HostCall::PinnedCopy | HostCall::PageableCopy => {}
        }
        runtime.host_calls.begin(kind);
        hook_cost::count_other_call();
        Some(())
    };
    runtime::if_active(count).is_some()
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
pub fn end(kind: HostCall) {
    runtime::if_active(|runtime| {
        let wants_stack = runtime.host_calls.end(kind);
        if wants_stack {
            give_stack(runtime, StackRequest::Call(kind));
        }
        Some(())
    });
}

/// A call that allocates, frees, maps or pins memory.
#[inline]
pub fn allocate(call: Light<impl Fn() -> Status>) -> Status {
    mark(HostCall::Allocation, call.original)
}
