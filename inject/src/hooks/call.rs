//! One call of the program's, and the promise that it reaches the driver exactly once.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::cuda::{Function, Size, Status, Stream};
use crate::monitor::Monitor;
use crate::system::arithmetic;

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
    status: Cell<Option<Status>>,
}

impl Call<'_> {
    /// Makes the call as the program made it, unless that has been done, and says whether it succeeded.
    #[inline]
    pub fn forward(&self) -> bool {
        self.status() == Status::SUCCESS
    }

    /// Says that another call has done this one's work.
    pub fn fulfil(&self) {
        self.status.set(Some(Status::SUCCESS));
    }

    /// As [`Call::forward`], with the driver's answer.
    #[inline]
    pub fn status(&self) -> Status {
        let status = self.status.get().unwrap_or_else(self.original);
        self.status.set(Some(status));
        status
    }
}

/// Makes a launch by the short way, in which nothing can panic or compute with floats. `None` if it needs [`intercept`].
#[inline(always)]
pub fn pass_on(function: Function, size: &Size, stream: Stream, original: impl FnOnce() -> Status) -> Option<Status> {
    let monitor = Monitor::started().filter(|_| !INSIDE.replace(true))?;
    let status = crate::launch::pass_on(monitor, function, size, stream, original);
    INSIDE.set(false);
    status
}

/// Runs `handler`, and then the call if the handler did not, even if it panicked.
#[inline]
pub fn intercept(
    target: usize,
    per_thread: bool,
    original: &dyn Fn() -> Status,
    handler: impl FnOnce(&Call<'_>),
) -> Status {
    let standard = arithmetic::Standard::new();
    let original = &|| standard.aside(original);
    let Some(monitor) = Monitor::get().filter(|_| !INSIDE.replace(true)) else { return original() };
    let call = Call { monitor, target, per_thread, original, status: Cell::new(None) };
    if catch_unwind(AssertUnwindSafe(|| handler(&call))).is_err() {
        monitor.stop();
    }
    let status = call.status();
    INSIDE.set(false);
    status
}
