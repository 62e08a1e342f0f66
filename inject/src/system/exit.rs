//! Keeps the program's exit handlers from tearing down one of NVIDIA's libraries under a call of ours.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::monitor::Monitor;

/// How long the exit waits for such calls.
const PATIENCE: Duration = Duration::from_secs(60);

static EXITING: AtomicBool = AtomicBool::new(false);
static WORKING: AtomicUsize = AtomicUsize::new(0);

/// While it lives, the exit goes no further than the latest [`come_first`].
pub struct Delay(());

/// Exit handlers run last to first, so the wait comes before those of the libraries that are loaded by now.
pub fn come_first() {
    super::process::at_exit(wait);
}

/// `None` once the exit has come that far.
pub fn delay() -> Option<Delay> {
    WORKING.fetch_add(1, SeqCst);
    Some(Delay(())).filter(|_| !EXITING.load(SeqCst))
}

impl Drop for Delay {
    fn drop(&mut self) {
        WORKING.fetch_sub(1, SeqCst);
    }
}

extern "C" fn wait() {
    EXITING.store(true, SeqCst);
    let started = Instant::now();
    // A forked child has the count, but no monitor and no thread.
    while WORKING.load(SeqCst) != 0 && Monitor::get().is_some() && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}
