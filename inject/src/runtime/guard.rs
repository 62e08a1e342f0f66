//! Runs the library's code on a thread of the program's, without harm to that thread.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Runtime;
use crate::sys::hint::unlikely;
use crate::sys::{arithmetic, cancellation, errno, stack};

thread_local! {
    /// Set while a hook runs. Another interposer may lead a call back to us, and it must count only once.
    static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) };
}

/// False if the thread is in a hook already. Until [`leave_hook`], all its calls go straight through.
#[inline]
pub fn enter_hook() -> bool {
    !IS_IN_HOOK.replace(true)
}

#[inline]
pub fn leave_hook() {
    IS_IN_HOOK.set(false);
}

/// Runs `hook` unless the library is off or has not started, or this is a call within a hook.
///
/// Outside [`guard`], `hook` must not panic, compute with floats or use much stack.
#[inline(always)]
pub fn if_active<T>(hook: impl FnOnce(&'static Runtime) -> Option<T>) -> Option<T> {
    let runtime = Runtime::active()?;
    // Finding a thread-local variable is a call in a shared library, so it is done once.
    // SAFETY: the variable has no destructor, and so lives as long as this thread.
    let is_in_hook = unsafe { &*IS_IN_HOOK.with(std::ptr::from_ref) };
    if unlikely(is_in_hook.get()) {
        return None;
    }
    is_in_hook.set(true);
    let result = hook(runtime);
    is_in_hook.set(false);
    result
}

/// Runs `work` with enough stack, the standard floating-point state and cancellation deferred. It keeps `errno`,
/// and a panic turns the library off.
#[inline(always)]
pub fn guard(work: impl FnOnce(&arithmetic::Standard)) {
    let mut work = Some(work);
    guard_any(&mut |standard| {
        if let Some(work) = work.take() {
            work(standard);
        }
    });
}

/// All callers share this one copy, so that it stays in the processor's caches.
#[inline(never)]
fn guard_any(work: &mut dyn FnMut(&arithmetic::Standard)) {
    let (_deferred, standard) = (cancellation::Deferred::new(), arithmetic::Standard::new());
    let (mut has_finished, programs_errno) = (false, errno::get());
    stack::with_room(&mut || has_finished = catch_unwind(AssertUnwindSafe(|| work(&standard))).is_ok());
    if !has_finished && let Some(runtime) = Runtime::active() {
        runtime.switch.turn_off();
    }
    errno::set(programs_errno);
}
