//! What the library does when one of the program's waits or queries has succeeded.
//!
//! Results are fetched then, since the program may exit next, and no call of the driver is safe during an exit. After
//! a wait, the process may also be idle. A query never waits, and neither holds more than a trace of the program's time.

use std::time::{Duration, Instant};

use super::{flights, loads, results};
use crate::cuda::{Relaxed as RelaxedCapture, Status, Stream};
use crate::launch;
use crate::lock;
use crate::monitor::Monitor;
use crate::quiesce::GRACE;

/// How long a wait is prolonged for results that a program which ends abruptly would otherwise lack.
const FIRST_RESULTS_TIMEOUT: Duration = Duration::from_micros(300);
const EXACT_RESULTS_TIMEOUT: Duration = Duration::from_secs(1);

/// What a call of the program's waits for, or asks about.
#[derive(Clone, Copy)]
pub enum Awaited {
    Context,
    Stream(Stream),
    Other,
}

#[inline]
pub fn has_work_after_waits(monitor: &Monitor) -> bool {
    flights::any_unread() || monitor.workshop.has_unloaded()
}

/// What is to be done after one call.
pub struct Due {
    /// `None` for a query.
    waited: Option<Duration>,
    loads: bool,
    collects: bool,
}

impl Due {
    /// `None` if nothing is. It neither calls the driver nor takes a lock.
    #[inline]
    pub fn now(monitor: &Monitor, awaited: Awaited, waited: Option<Duration>, now: Instant) -> Option<Self> {
        let is_load_due = |waited| monitor.workshop.has_unloaded() && monitor.loads.is_due_after(waited, now);
        let has_ended_a_sample = || match awaited {
            Awaited::Context => launch::has_unread_samples(None),
            Awaited::Stream(stream) => launch::has_unread_samples(Some(stream)),
            Awaited::Other => false,
        };
        let is_likely = || monitor.exact.is_some() || waited > Some(GRACE) || has_ended_a_sample();
        let loads = waited.is_some_and(is_load_due);
        let collects = flights::any_unread() && (is_likely() || monitor.polls.is_due(now));
        (loads || collects).then_some(Self { waited, loads, collects })
    }

    pub fn run(self, monitor: &'static Monitor) {
        // This comes first, since fetching results gives the GPU work.
        if self.loads {
            loads::after_wait(monitor, self.waited.unwrap_or_default());
        }
        // The driver may be holding a lock for as long as another thread's load waits for the GPU.
        if !self.collects || monitor.hazards.is_program_loading() && monitor.exact.is_none() {
            return;
        }
        let (started, Some(region)) = (Instant::now(), monitor.region()) else { return };
        let relaxed = RelaxedCapture::new();
        let has_progressed = match self.waited {
            Some(_) => flights::collect_all(monitor),
            None => flights::collect_all_without_waiting(monitor),
        };
        drop(relaxed);
        if self.waited.is_some() && (has_progressed || monitor.exact.is_some()) {
            let timeout = if monitor.exact.is_some() { EXACT_RESULTS_TIMEOUT } else { FIRST_RESULTS_TIMEOUT };
            results::await_arrivals(monitor, timeout, results::Which::Unpicked);
        }
        monitor.budget.spend(region, started.elapsed());
        if !has_progressed {
            monitor.polls.charge(started.elapsed());
        }
    }
}

/// A kernel has faulted, and it may have been a twin.
pub fn report_fault(monitor: &Monitor, fault: Status) {
    monitor.contexts.all().iter().for_each(|context| lock(&context.flights).report_fault(monitor, fault));
}
