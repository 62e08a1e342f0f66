//! Limits the time spent on checks that find nothing, however often the program gives occasion for one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Such checks take one part in this many of the time, after a burst of what `BURST` allows.
const RATIO: u32 = 2000;
const BURST: Duration = Duration::from_millis(100);
/// A thread that lost its core during a check must not put the next one off for long.
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// A token bucket, kept as the time at which it is no longer empty.
pub struct Throttle {
    start: Instant,
    /// Nanoseconds since `start`.
    due: AtomicU64,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { start: Instant::now(), due: AtomicU64::new(0) }
    }
}

impl Throttle {
    /// The bucket starts out full.
    #[inline]
    fn clock(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.start) + BURST
    }

    #[inline]
    pub fn is_due(&self, now: Instant) -> bool {
        self.clock(now) >= Duration::from_nanos(self.due.load(Relaxed))
    }

    pub fn charge(&self, cost: Duration) {
        let due = Duration::from_nanos(self.due.load(Relaxed)).max(self.clock(Instant::now()) - BURST);
        self.due.store((due + (cost * RATIO).min(MAX_PAUSE)).as_nanos() as u64, Relaxed);
    }
}
