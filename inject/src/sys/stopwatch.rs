//! Times what a piece of the library's work costs the program's thread.

use std::time::{Duration, Instant};

use super::clock;

/// Anything shorter has not waited for a processor.
const MIN_PREEMPTED: Duration = Duration::from_micros(200);

/// On a crowded host, a thread can lose its processor for tens of milliseconds, as it would without the library. That is
/// left out. Time in which it slept, as in the driver, is a cost.
pub struct Stopwatch {
    started: Instant,
    processor_nanos: u64,
    sleeps: libc::c_long,
}

impl Stopwatch {
    /// It makes system calls, and so is not for the fast path.
    pub fn start() -> Self {
        Self { started: Instant::now(), processor_nanos: processor_nanos(), sleeps: sleeps() }
    }

    pub fn cost(&self) -> Duration {
        let elapsed = self.started.elapsed();
        if elapsed < MIN_PREEMPTED || sleeps() != self.sleeps {
            return elapsed;
        }
        elapsed.min(Duration::from_nanos(processor_nanos().saturating_sub(self.processor_nanos)))
    }
}

fn processor_nanos() -> u64 {
    const THIS_THREAD: i32 = 0;
    clock::processor_nanos(THIS_THREAD)
}

/// This thread's voluntary context switches.
fn sleeps() -> libc::c_long {
    // SAFETY: zeros are a valid `rusage`, and the pointer is to that live value.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        usage.ru_nvcsw
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_is_a_cost() {
        let stopwatch = Stopwatch::start();
        std::thread::sleep(10 * MIN_PREEMPTED);
        assert!(stopwatch.cost() >= 10 * MIN_PREEMPTED);
    }

    #[test]
    fn time_without_a_processor_is_none() {
        let away = Duration::from_secs(5);
        let stopwatch = Stopwatch { started: Instant::now() - away, ..Stopwatch::start() };
        assert!(processor_nanos() > 0);
        assert!(stopwatch.cost() < away || sleeps() != stopwatch.sleeps);
    }
}
