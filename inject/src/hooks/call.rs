//! One call of the program's, and the promise that it reaches the driver exactly once.
//!
//! The program may cancel a thread that waits in the driver, which unwinds through the hook. So a call that can wait
//! for long is forwarded from frames that own nothing with a destructor, and all else runs with cancellation deferred.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::libraries::patch_imports;
use super::stream_calls::is_unknown_call_linked;
use crate::driver::{Launch, Status};
use crate::launch::{self, other_calls};
use crate::runtime::{self, Runtime};
use crate::sys::errno;
use crate::wall_time::StackRequest;

/// A call whose handler runs under [`runtime::guard`].
pub struct Call<'a> {
    pub runtime: &'static Runtime,
    /// The address of the function that the program meant.
    pub target: usize,
    /// Whether a null stream is the thread's own default stream.
    pub per_thread: bool,
    original: &'a dyn Fn() -> Status,
    status: &'a Cell<Option<Status>>,
}

impl Call<'_> {
    /// Makes the call as the program made it, unless that has been done, and says whether it succeeded.
    #[inline]
    pub fn forward(&self) -> bool {
        let status = self.status.get().unwrap_or_else(self.original);
        self.status.set(Some(status));
        status == Status::SUCCESS
    }

    /// Says that another call has done this one's work, so that it succeeds without reaching the driver.
    pub fn fulfil(&self) {
        self.status.set(Some(Status::SUCCESS));
    }
}

/// A call that is frequent or may wait for long. Its handler forwards it exactly once, and calls [`runtime::guard`] only
/// if need be.
#[derive(Clone, Copy)]
pub struct Light<F> {
    pub original: F,
    /// Whether a null stream is the thread's own default stream.
    pub per_thread: bool,
}

/// The runtime, which is started if it has not been. Call it under [`runtime::guard`].
pub fn start_runtime() -> Option<&'static Runtime> {
    Runtime::start(is_unknown_call_linked, patch_imports)
}

/// Makes a launch by the fast path. `None` if it needs [`intercept`].
#[inline(always)]
pub fn fast_path(call: Light<impl FnOnce() -> Status>, launch: Launch) -> Option<Status> {
    runtime::if_active(|runtime| {
        let (launch, give_stack) =
            (launch.with_explicit_stream(call.per_thread), || give_stack(runtime, StackRequest::Submission));
        launch::fast_path(&runtime.quiesce, &runtime.budget, &launch, call.original, give_stack)
    })
}

/// Makes a call that gives a stream work, or may block in a full one, inside the gate.
#[inline(always)]
pub fn inside_gate(call: impl FnOnce() -> Status) -> Status {
    around_in_gate(|_| (), call, |_, _, ()| ())
}

/// The same with steps `before` and `after` it, also inside the gate. They are left out where [`runtime::if_active`]
/// would not run.
#[inline(always)]
pub fn around_in_gate<T>(
    before: impl FnOnce(&'static Runtime) -> T,
    call: impl FnOnce() -> Status,
    after: impl FnOnce(&'static Runtime, Status, T),
) -> Status {
    let entered = match Runtime::active() {
        Some(runtime) if runtime::enter_hook() => {
            // SAFETY: this is the outermost hook, so the thread is not inside. No destructor would run if it were
            // cancelled in the call, so the guard is then leaked.
            let inside = ManuallyDrop::new(unsafe { other_calls::enter_gate(&runtime.quiesce.gate) });
            Some((runtime, inside, ManuallyDrop::new(before(runtime))))
        }
        _ => None,
    };
    let status = call();
    if let Some((runtime, inside, state)) = entered {
        after(runtime, status, ManuallyDrop::into_inner(state));
        drop(ManuallyDrop::into_inner(inside));
        runtime::leave_hook();
    }
    status
}

/// Takes this thread's stack, for which the observer of wall time has asked.
#[cold]
#[inline(never)]
pub fn give_stack(runtime: &Runtime, request: StackRequest) {
    runtime::guard(|_| runtime.give_requested_stack(request));
}

/// Runs `handler`, and then the call if the handler did not, even if it panicked.
#[inline]
pub fn intercept(
    target: usize,
    per_thread: bool,
    original: &dyn Fn() -> Status,
    handler: impl FnOnce(&Call<'_>),
) -> Status {
    if Runtime::is_off() {
        return original();
    }
    let is_outermost = runtime::enter_hook();
    if !is_outermost {
        return original();
    }
    let (status, errno_of_failure) = (Cell::new(None), Cell::new(None));
    runtime::guard(|standard| {
        if let Some(runtime) = start_runtime() {
            runtime.look_up_symbols();
            let original = &|| {
                let status = standard.in_programs_state(original);
                errno_of_failure.set((status != Status::SUCCESS).then(errno::get));
                status
            };
            handler(&Call { runtime, target, per_thread, original, status: &status });
        }
    });
    if let Some(value) = errno_of_failure.get() {
        errno::set(value);
    }
    let status = match status.get() {
        Some(status) => status,
        None => original(),
    };
    runtime::leave_hook();
    status
}
