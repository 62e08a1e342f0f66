//! The waits of `--exact`, which alone may hold the program up for as long as its kernels run.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::flights;
use crate::monitor::Monitor;
use crate::quiesce::{self, Activity};

/// How long to wait without progress for work that is known to end by itself.
const TIMEOUT: Duration = Duration::from_secs(600);
/// The same for work that may be waiting for a launch which is being held back.
const WARY_TIMEOUT: Duration = Duration::from_millis(500);

/// Set when a wait ran out, and cleared when one ends well. A kernel that runs for the program's
/// whole life must not cost every later launch a wait.
static STUCK: AtomicBool = AtomicBool::new(false);

/// Polls until the answer is not `Busy`, and says whether it was `Idle`. It reads results meanwhile, and goes on as
/// long as they keep coming.
pub fn wait(monitor: &'static Monitor, mut poll: impl FnMut() -> Activity) -> bool {
    let (mut progress, mut is_stuck) = (Instant::now(), false);
    let has_ended = quiesce::wait(Duration::MAX, || {
        if flights::collect_all(monitor) {
            progress = Instant::now();
        }
        let activity = poll();
        let is_any_waiting = || monitor.contexts.keep_alive().is_none_or(|_alive| monitor.streams.is_any_waiting());
        let timeout = match activity == Activity::Busy && is_any_waiting() {
            true if STUCK.load(Relaxed) => Duration::ZERO,
            true => WARY_TIMEOUT,
            false => TIMEOUT,
        };
        is_stuck = activity == Activity::Busy && progress.elapsed() >= timeout;
        if is_stuck { Activity::Unknown } else { activity }
    });
    if has_ended || is_stuck {
        STUCK.store(is_stuck, Relaxed);
    }
    has_ended
}
