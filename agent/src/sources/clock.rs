//! The schedule of readings, which the aggregator and its workers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long before the aggregator's own reading the workers start theirs.
pub const LEAD: Duration = Duration::from_millis(100);
/// What is slow to read is read at one interval in this many, but at least every `MAX_SLOW_INTERVAL`.
const SLOW_INTERVALS: u32 = 10;
const MAX_SLOW_INTERVAL: Duration = Duration::from_secs(30);
/// Likewise for what costs the driver much, but changes fast enough to be watched.
const COSTLY_INTERVALS: u32 = 5;
const MAX_COSTLY_INTERVAL: Duration = Duration::from_secs(5);

/// The moments at which everything is read. They do not drift.
#[derive(Clone, Debug)]
pub struct Clock {
    pub origin: Instant,
    nanos: Arc<AtomicU64>,
}

impl Clock {
    pub fn new(interval: Duration) -> Self {
        let clock = Self { origin: Instant::now(), nanos: Arc::default() };
        clock.set_interval(interval);
        clock
    }

    pub fn set_interval(&self, interval: Duration) {
        self.nanos.store((interval.as_nanos() as u64).max(1), Relaxed);
    }

    pub fn interval(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    /// The time between costly readings. It is half an interval short, so that jitter cannot put one off by a whole
    /// round.
    pub fn costly_interval(&self) -> Duration {
        (self.interval() * COSTLY_INTERVALS).min(MAX_COSTLY_INTERVAL).saturating_sub(self.interval() / 2)
    }

    pub fn slow_interval(&self) -> Duration {
        (self.interval() * SLOW_INTERVALS).min(MAX_SLOW_INTERVAL).max(self.interval())
    }

    /// When the aggregator first reads. Any earlier, and too few jiffies would have passed to give a CPU's utilisation.
    pub fn first_tick(&self) -> Instant {
        let lead = LEAD.min(self.interval() / 2);
        self.origin + lead + if lead < LEAD { self.interval() } else { Duration::ZERO }
    }

    pub fn next_tick(&self) -> Instant {
        self.next(self.first_tick(), self.interval())
    }

    /// The next of the moments `first + n * period`.
    pub fn next(&self, first: Instant, period: Duration) -> Instant {
        let Some(since) = Instant::now().checked_duration_since(first) else { return first };
        first + since + period - Duration::from_nanos((since.as_nanos() % period.as_nanos()) as u64)
    }
}
