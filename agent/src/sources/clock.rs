//! The schedule of readings, which the aggregator and its workers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long before the aggregator's own reading the workers start theirs.
pub const LEAD: Duration = Duration::from_millis(100);
/// What is slow to read is read at one interval in this many, but at least every `SLOWEST`.
const SLOW_INTERVALS: u32 = 10;
const SLOWEST: Duration = Duration::from_secs(30);
const COSTLY_INTERVALS: u32 = 5;
const SLOWEST_COSTLY: Duration = Duration::from_secs(5);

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

    /// The time between readings that are costly, but are watched. It is less by half an interval, for a late round.
    pub fn costly_interval(&self) -> Duration {
        (self.interval() * COSTLY_INTERVALS).min(SLOWEST_COSTLY).saturating_sub(self.interval() / 2)
    }

    pub fn slow_interval(&self) -> Duration {
        (self.interval() * SLOW_INTERVALS).min(SLOWEST).max(self.interval())
    }

    /// When the aggregator first reads. A shorter time would hold too few of the processors' ticks.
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
