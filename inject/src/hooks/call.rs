//! One call of the program's, and the promise that it reaches the driver exactly once.
//!
//! The program may cancel a thread that waits in the driver, which unwinds through the hook. So a call that can wait
//! for long is forwarded from frames that own nothing with a destructor, and all else runs with cancellation deferred.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::cuda::Status;
use crate::launch::Launch;
use crate::monitor::Monitor;
use crate::system::{arithmetic, cancellation, stack};

thread_local! {
    /// Set while a hook runs. Another interposer may lead a call back to us, and it counts once.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Lets all calls of this thread go straight through. CUPTI may make some on the library's own.
pub fn bypass() {
    INSIDE.set(true);
}

pub struct Call<'a> {
    pub monitor: &'static Monitor,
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

    /// Says that another call has done this one's work.
    pub fn fulfil(&self) {
        self.status.set(Some(Status::SUCCESS));
    }
}

/// Runs `hook` unless the library is off or has not started, or this is a call within a hook.
///
/// Outside [`guard`], `hook` must not panic, compute with floats or use much stack.
#[inline(always)]
pub fn if_active<T>(hook: impl FnOnce(&'static Monitor) -> Option<T>) -> Option<T> {
    let monitor = Monitor::started()?;
    // Finding a thread-local variable is a call in a shared library, so it is done once.
    // SAFETY: the variable has no destructor, and so lives as long as this thread.
    let inside = unsafe { &*INSIDE.with(std::ptr::from_ref) };
    if inside.replace(true) {
        return None;
    }
    let result = hook(monitor);
    inside.set(false);
    result
}

/// Makes a launch by the fast path. `None` if it needs [`intercept`].
#[inline(always)]
pub fn pass_on(launch: &Launch, original: impl FnOnce() -> Status) -> Option<Status> {
    if_active(|monitor| crate::launch::pass_on(monitor, launch, original))
}

/// Runs the library's code on a thread of the program's, whatever that thread's stack and state. A panic turns it off.
#[inline(never)]
pub fn guard(work: impl FnOnce(&arithmetic::Standard)) {
    let (_deferred, standard, mut work) = (cancellation::Deferred::new(), arithmetic::Standard::new(), Some(work));
    let mut has_finished = false;
    stack::with_room(&mut || {
        if let Some(work) = work.take() {
            has_finished = catch_unwind(AssertUnwindSafe(|| work(&standard))).is_ok();
        }
    });
    if !has_finished && let Some(monitor) = Monitor::started() {
        monitor.stop();
    }
}

/// Runs `handler`, and then the call if the handler did not, even if it panicked.
#[inline]
pub fn intercept(
    target: usize,
    per_thread: bool,
    original: &dyn Fn() -> Status,
    handler: impl FnOnce(&Call<'_>),
) -> Status {
    if Monitor::is_off() || INSIDE.replace(true) {
        return original();
    }
    let status = Cell::new(None);
    guard(|standard| {
        if let Some(monitor) = Monitor::get() {
            handler(&Call { monitor, target, per_thread, original: &|| standard.aside(original), status: &status });
        }
    });
    let status = match status.get() {
        Some(status) => status,
        None => original(),
    };
    INSIDE.set(false);
    status
}

/// A call that is frequent or may wait for long. Its handler forwards it exactly once, and calls [`guard`] if need be.
#[derive(Clone, Copy)]
pub struct Light<F> {
    pub original: F,
    /// Whether a null stream is the thread's own default stream.
    pub per_thread: bool,
}
