//! A call of cuBLAS or cuDNN, from its start to the sum of its work. Like the fast path, it takes no lock and allocates
//! nothing, except for a new kernel or a new commonest size.

use super::thread_state::ThreadState;
use crate::calls::{Accounts, LibraryCall};
use crate::runtime::{self, Runtime};
use crate::sys::arithmetic;

/// Makes the call with `forward`, and gives its status. `read` runs if it has succeeded, and gives `None` if it does not
/// understand the call.
#[inline(always)]
pub fn run<C: LibraryCall>(forward: impl FnOnce() -> i32, read: impl FnOnce() -> Option<C>) -> i32 {
    let is_outermost = runtime::if_active(begin) == Some(true);
    let status = forward();
    if is_outermost {
        runtime::if_active(|runtime| {
            let _standard = arithmetic::Standard::new();
            end(runtime, || if status == 0 { read() } else { None })
        });
    }
    status
}

#[inline(always)]
fn begin(runtime: &'static Runtime) -> Option<bool> {
    ThreadState::if_present(|thread| thread.library_call.begin()).or_else(|| begin_threads_first(runtime))
}

#[cold]
fn begin_threads_first(runtime: &'static Runtime) -> Option<bool> {
    runtime::guard(|_| {
        if let Some(region) = runtime.region() {
            ThreadState::with(region, &runtime.quiesce.gate, |_| ());
        }
    });
    ThreadState::if_present(|thread| thread.library_call.begin())
}

/// It is not inlined, so that none of its arithmetic moves out of the standard floating-point state.
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
fn end<C: LibraryCall>(runtime: &'static Runtime, read: impl FnOnce() -> Option<C>) -> Option<()> {
    let region = runtime.existing_region()?;
    ThreadState::if_present(|ThreadState { library_call: scope, hook_cost, stripe, .. }| {
        let stopwatch = hook_cost.library_calls.count();
        if let Some(call) = read() {
            let guard = |work: &mut dyn FnMut()| runtime::guard(|_| work());
            scope.add_up(&call, Accounts { region, stripe, captured: &runtime.captured_calls, guard });
        }
        scope.end();
        if let Some(stopwatch) = stopwatch {
            hook_cost.library_calls.stop(stopwatch);
        }
    })
}
