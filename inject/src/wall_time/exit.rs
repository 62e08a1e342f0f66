//! Keeps the observer out of the driver once the process exits.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::time::Duration;

use crate::sys::{process, thread};

/// A query takes microseconds. The exit gives up on one that the driver blocks behind another thread's call after the
/// first of these. One that only lacks a processor would go on in a driver that has shut down, so it gets the second.
const TIMEOUT_IF_BLOCKED: Duration = Duration::from_millis(20);
const TIMEOUT_IF_RUNNABLE: Duration = Duration::from_secs(10);

static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// The observer's thread while it is in the driver, and otherwise 0.
static IN_DRIVER: AtomicI32 = AtomicI32::new(0);
/// The process that has the observer. A forked child inherits the handler, but not the thread.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Exit handlers run last to first. So call this again after a library has been loaded, which may end CUDA in its own.
pub fn register() {
    extern "C" fn stop() {
        if OWNER.load(SeqCst) == std::process::id() && !IS_EXITING.swap(true, SeqCst) {
            // A panic must not reach the C library.
            let _ = std::panic::catch_unwind(await_observer);
        }
    }
    OWNER.store(std::process::id(), SeqCst);
    process::at_exit(stop);
}

fn await_observer() {
    for _ in 0..TIMEOUT_IF_RUNNABLE.as_millis() / TIMEOUT_IF_BLOCKED.as_millis() {
        let has_left = process::wait_until(TIMEOUT_IF_BLOCKED, || IN_DRIVER.load(SeqCst) == 0);
        if has_left || !thread::is_runnable(IN_DRIVER.load(SeqCst)) {
            return;
        }
    }
}

pub fn is_observer_in_driver() -> bool {
    IN_DRIVER.load(SeqCst) != 0
}

/// Whether it sleeps in the driver, as opposed to running there or waiting for a processor.
pub fn is_observer_blocked() -> bool {
    let observer = IN_DRIVER.load(SeqCst);
    observer != 0 && !thread::is_runnable(observer)
}

/// Runs the observer's `calls` of the driver. `None` once the exit has begun.
pub fn unless_exiting<T>(calls: impl FnOnce() -> T) -> Option<T> {
    IN_DRIVER.store(thread::id(), SeqCst);
    let result = if IS_EXITING.load(SeqCst) { None } else { Some(calls()) };
    IN_DRIVER.store(0, SeqCst);
    result
}
