//! Measures what the hooks cost a thread, in place, so that `overhead` shows the effect of the program's caches.
//!
//! One launch in [`INTERVAL`] is timed from the start of the fast path until the driver is called, and one call of a
//! library while its work is added up. All others are taken to cost the moving average of those.

use std::time::Duration;

use crate::sys::clock::exact_nanos;
use crate::sys::hint::unlikely;

/// A prime, so that it keeps no step with the program's loop.
const INTERVAL: u32 = 509;
/// The average is over about so many readings.
const MEMORY: u64 = 16;
/// A longer reading means that the thread lost its processor.
const MAX_NANOS: u64 = 10_000;
/// For the hook's entry and exit, which no reading covers.
const UNTIMED_NANOS: u64 = 10;

#[derive(Default)]
pub struct HookCost {
    pub launches: TimedCalls,
    pub library_calls: TimedCalls,
    /// The copies, fills and recordings since the last payment. Each is taken to cost as much as a launch.
    other_calls: u64,
}

impl HookCost {
    #[inline(always)]
    pub fn count_other_call(&mut self) {
        self.other_calls += 1;
    }

    /// What the hooks have cost since this was last asked.
    pub fn take_unpaid(&mut self) -> Duration {
        let other_calls = std::mem::take(&mut self.other_calls) * self.launches.nanos_each();
        Duration::from_nanos(self.launches.take_unpaid() + self.library_calls.take_unpaid() + other_calls)
    }
}

/// The calls of one kind.
pub struct TimedCalls {
    /// The calls until the next one that is timed.
    countdown: u32,
    /// Its value at the last payment, plus the intervals that have ended since.
    unpaid_from: u64,
    readings: u64,
    mean_nanos: u64,
}

/// The time at which a call entered its hook, moved later by what reading the clock takes.
pub struct Stopwatch(u64);

impl Default for TimedCalls {
    fn default() -> Self {
        Self { countdown: INTERVAL, unpaid_from: INTERVAL.into(), readings: 0, mean_nanos: 0 }
    }
}

impl TimedCalls {
    /// Counts a call, and starts to time it if it is due.
    #[inline(always)]
    pub fn count(&mut self) -> Option<Stopwatch> {
        self.countdown -= 1;
        if unlikely(self.countdown == 0) { Some(self.start()) } else { None }
    }

    /// This and the next are among the frequent code, or a reading would include the time to fetch them.
    #[cold]
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    fn start(&mut self) -> Stopwatch {
        (self.countdown, self.unpaid_from) = (INTERVAL, self.unpaid_from + u64::from(INTERVAL));
        // The first reading only warms the caches.
        let [_, first, second] = [(); 3].map(|()| exact_nanos());
        Stopwatch(second + second.saturating_sub(first))
    }

    #[cold]
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    pub fn stop(&mut self, stopwatch: Stopwatch) {
        let nanos = exact_nanos().saturating_sub(stopwatch.0);
        if nanos <= MAX_NANOS {
            self.readings = MEMORY.min(self.readings + 1);
            self.mean_nanos = (self.mean_nanos * (self.readings - 1) + nanos + self.readings / 2) / self.readings;
        }
    }

    fn nanos_each(&self) -> u64 {
        self.mean_nanos + UNTIMED_NANOS
    }

    /// In nanoseconds.
    fn take_unpaid(&mut self) -> u64 {
        let calls = self.unpaid_from - u64::from(self.countdown);
        self.unpaid_from = self.countdown.into();
        calls * self.nanos_each()
    }
}
