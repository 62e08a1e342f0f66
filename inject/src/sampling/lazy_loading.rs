//! Keeps the GPU idle for a moment longer when lazy loading has just stopped it, so that the new kernel gets its twin.
//!
//! A kernel's first use waits for the context's running kernels, and the driver blocks other threads' launches
//! meanwhile. One of those would fill the GPU again as soon as the load ends. So a thread that is about to launch during
//! such a load waits here instead of in the driver: for its own earlier kernels, and then briefly for the twin.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::cuda::{self, Relaxed};
use crate::launch::thread_number;
use crate::lock;
use crate::monitor::Monitor;
use crate::quiesce::{self, Activity, drain};
use crate::registry::Lane;

/// A load that has taken this long is waiting for the GPU.
pub const STALLED: Duration = Duration::from_millis(1);
/// The longest wait for a thread's own kernels, and then for the load and the twin.
const OWN_KERNELS_TIMEOUT: Duration = Duration::from_secs(2);
const TWIN_TIMEOUT: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Load {
    began: Instant,
    thread: usize,
    context: cuda::Context,
}

/// The first use of a kernel that is in progress. Of several at once, only the earliest is followed.
#[derive(Default)]
pub struct LazyLoads(Mutex<Option<Load>>);

/// It lives from before the driver may load a kernel until that kernel's twin has had its chance.
pub struct FirstUse<'a>(&'a LazyLoads);

impl LazyLoads {
    pub fn begin(&self, context: cuda::Context) -> Option<FirstUse<'_>> {
        let mut load = lock(&self.0);
        if load.is_some() {
            return None;
        }
        *load = Some(Load { began: Instant::now(), thread: thread_number(), context });
        Some(FirstUse(self))
    }

    fn current(&self) -> Option<Load> {
        *lock(&self.0)
    }
}

impl Drop for FirstUse<'_> {
    fn drop(&mut self) {
        *lock(&self.0.0) = None;
    }
}

/// Comes before a launch by a thread that uses no other stream than this lane.
pub fn make_way(monitor: &'static Monitor, lane: &Lane) {
    let is_stalled_here = |load: &Load| {
        load.thread != thread_number() && load.context == lane.context.handle && load.began.elapsed() >= STALLED
    };
    let Some(load) = monitor.lazy_loads.current().filter(is_stalled_here) else { return };
    let is_in_the_way = || monitor.hazards.is_program_loading() && monitor.lazy_loads.current() == Some(load);
    let (Some(region), Some(_current)) = (monitor.region(), lane.enter_to_measure()) else { return };
    let _relaxed = Relaxed::new();
    if monitor.hazards.may_be_waiting() || !monitor.budget.allows(1.0) || !drain::are_others_idle(monitor, lane) {
        return;
    }
    let own_kernels = || if is_in_the_way() { Activity::of(lane.stream.is_idle()) } else { Activity::Idle };
    if quiesce::wait(OWN_KERNELS_TIMEOUT, own_kernels) {
        let started = Instant::now();
        quiesce::wait(TWIN_TIMEOUT, || Activity::idle_if(monitor.lazy_loads.current() != Some(load)));
        monitor.budget.spend(region, started.elapsed());
    }
}
