//! Measures what the hooks cost a thread, in place, so that `overhead` shows the effect of the program's caches.
//!
//! One launch in [`INTERVAL`] is timed from the start of the fast path until the driver is called, and so is our part of
//! one call of a library. All others are taken to cost the moving average of those.

use std::cell::Cell;
use std::time::Duration;

use crate::sys::clock::exact_nanos;
use crate::sys::hint::unlikely;

/// A prime, so that it keeps no step with the program's loop.
const INTERVAL: u32 = 509;
/// So many calls before the one that counts are timed too. That brings the code which does the timing into the caches.
/// Otherwise, fetching it would take longer than a whole hook.
const WARM_UPS: u32 = 2;
/// The average is over about so many readings.
const MEMORY: u64 = 16;
/// A longer reading means that the thread lost its processor.
const MAX_NANOS: u64 = 10_000;
/// A hook's whole cost, in multiples of its reading. No reading covers its entry and exit, or the program's cache lines
/// that it evicts.
const LAUNCH_FACTOR: u64 = 3;
const LIBRARY_CALL_FACTOR: u64 = 2;

thread_local! {
    /// The hooked calls that are never timed, since the last payment.
    static OTHER_CALLS: Cell<u64> = const { Cell::new(0) };
}

/// For a frequent hook of any other kind, which is taken to cost half as much as a launch's. A query is not one of
/// them, since a thread that polls has nothing else to do.
#[inline(always)]
pub fn count_other_call() {
    OTHER_CALLS.set(OTHER_CALLS.get() + 1);
}

#[derive(Default)]
pub struct HookCost {
    pub launches: TimedCalls,
    pub library_call_starts: TimedCalls,
    pub library_call_ends: TimedCalls,
}

impl HookCost {
    /// What this thread's hooks have cost since this was last asked.
    pub fn take_unpaid(&mut self) -> Duration {
        let driver_calls = self.launches.take_unpaid() + OTHER_CALLS.take() * self.launches.mean_nanos / 2;
        let library_calls = self.library_call_starts.take_unpaid() + self.library_call_ends.take_unpaid();
        Duration::from_nanos(LAUNCH_FACTOR * driver_calls + LIBRARY_CALL_FACTOR * library_calls)
    }
}

/// The calls of one kind.
pub struct TimedCalls {
    /// The calls until the next one that is timed.
    countdown: u32,
    /// The timed calls since the last one that counted.
    warm_ups: u32,
    /// The countdown at the last payment, plus the intervals that have begun since.
    unpaid_from: u64,
    readings: u64,
    mean_nanos: u64,
}

/// The time at which a call entered its hook, moved later by what reading the clock takes.
pub struct Stopwatch(u64);

impl Default for TimedCalls {
    fn default() -> Self {
        Self { countdown: INTERVAL, warm_ups: 0, unpaid_from: INTERVAL.into(), readings: 0, mean_nanos: 0 }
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
        (self.warm_ups, self.countdown) =
            if self.warm_ups < WARM_UPS { (self.warm_ups + 1, 1) } else { (0, INTERVAL - WARM_UPS) };
        self.unpaid_from += u64::from(self.countdown);
        // The first reading only warms the caches.
        let [_, first, second] = [(); 3].map(|()| exact_nanos());
        Stopwatch(second + second.saturating_sub(first))
    }

    #[cold]
    #[inline(never)]
    #[unsafe(link_section = ".text.hot")]
    pub fn stop(&mut self, stopwatch: Stopwatch) {
        let nanos = exact_nanos().saturating_sub(stopwatch.0);
        if self.warm_ups == 0 && nanos <= MAX_NANOS {
            self.readings = MEMORY.min(self.readings + 1);
            self.mean_nanos = (self.mean_nanos * (self.readings - 1) + nanos + self.readings / 2) / self.readings;
        }
    }

    /// In nanoseconds. The calls before the first reading wait for it.
    fn take_unpaid(&mut self) -> u64 {
        if self.readings == 0 {
            return 0;
        }
        let calls = self.unpaid_from - u64::from(self.countdown);
        self.unpaid_from = self.countdown.into();
        calls * self.mean_nanos
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_paid_for_once_and_warm_ups_give_no_reading() {
        let (mut calls, mut timed, mut paid) = (TimedCalls::default(), 0, 0);
        for number in 1..=5 * u64::from(INTERVAL) + 100 {
            // A stopwatch that began in the future reads 0, whatever the machine does.
            if calls.count().is_some() {
                calls.stop(Stopwatch(u64::MAX));
                (timed, calls.mean_nanos) = (timed + 1, 1);
            }
            if number % 7 == 0 {
                paid += calls.take_unpaid();
                assert_eq!(paid, if calls.readings == 0 { 0 } else { number });
            }
        }
        assert_eq!((timed, calls.readings), (5 * (1 + WARM_UPS), 5));
    }
}
