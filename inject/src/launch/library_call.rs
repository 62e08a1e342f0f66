//! A call of cuBLAS or cuDNN, from its start to the sum of its work. Like the fast path, it takes no lock and allocates
//! nothing, except for a new kernel or a new commonest size.

use super::thread_state::ThreadState;
use crate::calls::{Accounts, LibraryCall, SizeClass, Work};
use crate::runtime::{self, Runtime};
use crate::sys::arithmetic;
use crate::sys::hint::unlikely;

/// A call with its work, or `None` if it is not understood.
type Understood<C> = Option<(C, Work)>;

/// Makes the call with `forward`, and gives its status.
///
/// `read` runs first, since the call's size is part of the shape of its launches. So it must cope with arguments that the
/// library will refuse. It gives `None` if it does not understand the call.
#[inline(always)]
pub fn run<C: LibraryCall + Copy>(forward: impl FnOnce() -> i32, read: impl FnOnce() -> Option<C>) -> i32 {
    let outermost = runtime::if_active(|runtime| {
        let _standard = arithmetic::Standard::new();
        begin(runtime, read)
    });
    let status = forward();
    if let Some(call) = &outermost {
        runtime::if_active(|runtime| {
            let _standard = arithmetic::Standard::new();
            end(runtime, if status == 0 { call.as_ref() } else { None })
        });
    }
    status
}

/// `None` within another call: one library may call another, and the work counts only once.
///
/// This and [`end`] are not inlined, so that none of their arithmetic moves out of the standard floating-point state.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn begin<C: LibraryCall>(runtime: &'static Runtime, read: impl FnOnce() -> Option<C>) -> Option<Understood<C>> {
    if unlikely(!ThreadState::exists()) {
        make_thread_state(runtime);
    }
    ThreadState::if_present(|ThreadState { library_call: scope, hook_cost, .. }| {
        if scope.is_open() {
            return None;
        }
        let stopwatch = hook_cost.library_call_starts.count();
        let call = read().and_then(|call| call.work().map(|work| (call, work)));
        scope.begin(call.as_ref().map_or_else(SizeClass::default, |(_, work)| SizeClass::of(work)));
        if let Some(stopwatch) = stopwatch {
            hook_cost.library_call_starts.stop(stopwatch);
        }
        Some(call)
    })?
}

#[cold]
fn make_thread_state(runtime: &'static Runtime) {
    runtime::guard(|_| {
        if let Some(region) = runtime.region() {
            ThreadState::with(region, &runtime.quiesce.gate, |_| ());
        }
    });
}

#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn end<C: LibraryCall>(runtime: &'static Runtime, succeeded: Option<&(C, Work)>) -> Option<()> {
    let region = runtime.existing_region()?;
    ThreadState::if_present(|ThreadState { library_call: scope, hook_cost, stripe, .. }| {
        let stopwatch = hook_cost.library_call_ends.count();
        if let Some((call, work)) = succeeded {
            let guard = |work: &mut dyn FnMut()| runtime::guard(|_| work());
            let accounts = Accounts { region, stripe, captured: &runtime.captured_calls, guard };
            scope.add_up(call, call.work_done(*work), accounts);
        }
        scope.end();
        if let Some(stopwatch) = stopwatch {
            hook_cost.library_call_ends.stop(stopwatch);
        }
    })
}
