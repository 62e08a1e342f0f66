//! Keeps the program's exit handlers from tearing down one of NVIDIA's libraries under a call of ours.
//!
//! The exit waits for a call that [`delay`] guards. One that [`interruptible`] runs, which may take minutes, is
//! suspended for good instead.

mod suspend;

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use super::loader;
use super::process::{self, wait_until};

/// How long the exit waits for calls that [`delay`] guards. Only hardware counters make those.
const DELAY_TIMEOUT: Duration = Duration::from_secs(60);
/// How long it waits for an interruptible call to return, and then for its thread to be suspended. With the last
/// offer to the aggregators, that stays under 100 ms.
const RETURN_TIMEOUT: Duration = Duration::from_millis(10);
const SUSPEND_TIMEOUT: Duration = Duration::from_millis(25);

static EXITING: AtomicBool = AtomicBool::new(false);
static WORKING: AtomicUsize = AtomicUsize::new(0);
/// The process that asked for the wait. A forked child inherits the handler and the counts, but not the threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// While it lives, the exit goes no further than the latest [`register_wait`].
pub struct Delay(());

/// Registers the wait as an exit handler. Those run last to first, so it comes before all that are registered by now.
pub fn register_wait() {
    OWNER.store(std::process::id(), SeqCst);
    process::at_exit(wait);
}

/// The same, unless no library has been loaded since this was last called.
pub fn register_wait_after_new_libraries() {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let count = loader::load_count();
    if SEEN.swap(count, SeqCst) != count {
        register_wait();
    }
}

/// `None` once the exit has come that far.
pub fn delay() -> Option<Delay> {
    WORKING.fetch_add(1, SeqCst);
    let delay = Delay(());
    if EXITING.load(SeqCst) { None } else { Some(delay) }
}

impl Drop for Delay {
    fn drop(&mut self) {
        WORKING.fetch_sub(1, SeqCst);
    }
}

/// Runs `call`, which spends its time in the library whose instructions are at `code`. `None` if the exit has begun.
///
/// If the exit begins meanwhile, this may never return. So hold no lock that the program's calls wait for.
pub fn interruptible<T>(code: Range<usize>, call: impl FnOnce() -> T) -> Option<T> {
    // Each time, since a library also registers handlers as it is used, for its function-local statics.
    register_wait();
    suspend::allow(code, || if EXITING.load(SeqCst) { None } else { Some(call()) })
}

extern "C" fn wait() {
    if OWNER.load(SeqCst) != std::process::id() || EXITING.swap(true, SeqCst) {
        return;
    }
    if !wait_until(RETURN_TIMEOUT, suspend::is_quiet) {
        suspend::request();
        wait_until(SUSPEND_TIMEOUT, suspend::is_quiet);
    }
    wait_until(DELAY_TIMEOUT, || WORKING.load(SeqCst) == 0);
}
