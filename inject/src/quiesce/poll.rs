//! Waiting for the GPU by polling, always with a timeout. The driver's own waits have none.

use std::time::{Duration, Instant};

use crate::driver;

/// The longest that a thread is held for work that is not its own. A small kernel that has begun ends within it.
pub const GRACE: Duration = Duration::from_micros(100);
pub(super) const POLL_INTERVAL: Duration = Duration::from_micros(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Idle,
    Busy,
    /// Waiting would not tell, as during a capture.
    Unknown,
}

impl Activity {
    /// From the answer to a query of a stream or an event.
    pub fn of(is_done: driver::Result<bool>) -> Self {
        is_done.map_or(Self::Unknown, Self::idle_if)
    }

    pub fn idle_if(is_done: bool) -> Self {
        if is_done { Self::Idle } else { Self::Busy }
    }
}

/// Polls without sleeping until the answer is not `Busy`, and says whether it was `Idle` in time.
pub fn spin(timeout: Duration, mut poll: impl FnMut() -> Activity) -> bool {
    let started = Instant::now();
    loop {
        match poll() {
            Activity::Busy if started.elapsed() < timeout => std::hint::spin_loop(),
            activity => return activity == Activity::Idle,
        }
    }
}

/// The same for a long wait, with sleeps that grow up to a millisecond.
pub fn wait(timeout: Duration, mut poll: impl FnMut() -> Activity) -> bool {
    let started = Instant::now();
    loop {
        match poll() {
            Activity::Busy if started.elapsed() < timeout => std::thread::sleep(latency_after(started.elapsed())),
            activity => return activity == Activity::Idle,
        }
    }
}

/// Spins for up to [`GRACE`], and sleeps through the rest of the timeout.
pub fn spin_then_wait(timeout: Duration, mut poll: impl FnMut() -> Activity) -> bool {
    spin(timeout.min(GRACE), &mut poll) || wait(timeout.saturating_sub(GRACE), poll)
}

/// How late [`wait`] may notice the end of what it has `waited` for.
pub fn latency_after(waited: Duration) -> Duration {
    (waited / 16).clamp(POLL_INTERVAL, POLL_INTERVAL * 50)
}
