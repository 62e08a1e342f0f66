//! Measures the launches that the sampler picks.

mod after_waits;
mod bars;
mod budget;
mod choice;
mod counters;
mod dock;
mod exact;
mod fault_file;
mod faults;
mod flights;
pub mod graph;
mod landing;
pub mod lazy_loading;
mod loads;
pub mod preload;
mod results;
mod shadow;
pub mod stopwatch;
mod throttle;
mod timer;
mod twins;
mod whole;
mod workshop;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub use after_waits::{Awaited, Due, has_work_after_waits, report_fault};
pub use budget::Budget;
pub use counters::Counters;
pub use dock::Dock;
pub use faults::Faults;
pub use flights::Flights;
pub use lazy_loading::{FirstUse, LazyLoads};
pub use loads::Loads;
pub use preload::Preloads;
pub use results::Results;
pub use shadow::Shadow;
pub use throttle::Throttle;
pub use timer::Fences;
pub use twins::{Twin, Twins};
pub use workshop::Workshop;

use crate::cuda::Relaxed as RelaxedCapture;
use crate::launch::{self, Launch, Submit};
use crate::lock;
use crate::monitor::Monitor;
use crate::quiesce::Activity;
use crate::region::Region;
use crate::registry::{Context, Kernel, Lane, Shape};
use crate::sampler::{Plan, Throw};
use choice::Wish;

/// A launch that might be measured.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub monitor: &'static Monitor,
    pub region: &'static Region,
    pub lane: &'a Arc<Lane>,
    pub kernel: &'a Arc<Kernel>,
    pub shape: &'a Arc<Shape>,
    pub launch: &'a Launch,
    /// Whether a window of hardware counters keeps twins from running.
    pub in_window: bool,
}

/// Looks at a launch, and makes it, measured or not. `plan` is the one that this thread has followed since its last
/// look at the shape, and is replaced by the next. `is_only_stream` says that the thread has lately used no other.
/// `first_use` is given up once the launch has its twin or has to do without.
pub fn launch(
    target: &Target<'_>,
    call: &dyn Submit,
    throw: Throw,
    plan: &mut Option<Plan>,
    is_only_stream: bool,
    first_use: Option<FirstUse<'_>>,
) {
    let Target { monitor, region, lane, kernel, shape, .. } = *target;
    monitor.counters.before_launch(monitor, &lane.context, throw, || 1);
    let first = shape.first.as_ref().filter(|_| plan.is_none() && !shape.was_launched.swap(true, Relaxed));
    let launches = region.counter.launches(shape.id);
    // The process's very first launch is slow in any case, so no autotuner can be relying on its time.
    let is_very_first = first.is_some() && monitor.loads.begin();
    let is_timed_by_program = !is_very_first && shape.youth.is_protected(launches);
    if !is_timed_by_program {
        if first.is_some() {
            preload::before_first_launch(monitor, kernel);
        }
        loads::before_launch(monitor, lane, first.is_some(), is_only_stream);
    }
    let wish = match monitor.exact {
        Some(exact) => monitor.budget.is_enabled().then_some(Wish::Exact(exact)),
        None if first.is_some() && monitor.budget.is_off() => None,
        None if first.is_some() && is_timed_by_program => {
            if kernel.arch.is_some() {
                region.set_reason(kernel.id, stopwatch::REASON);
            }
            Some(Wish::FirstByEvents)
        }
        None if first.is_some() => Some(Wish::First),
        None => {
            let now = budget::now();
            let next = choice::review(monitor, region, shape, now);
            let odds = plan.replace(next).unwrap_or(next).odds[throw.measure() as usize];
            let now = monitor.budget.account().window_time(now);
            if is_timed_by_program { None } else { choice::wish(monitor, kernel, shape, odds.pick(throw, now), now) }
        }
    };
    if wish.is_some() {
        shape.youth.note_sample(launches);
    }
    let permit = wish.and_then(|_| monitor.counters.permits.take());
    let target = &Target { shape: first.unwrap_or(shape), in_window: permit.is_none(), ..*target };
    let prepared = wish.and_then(|wish| prepare(target, wish));

    drop(first_use);

    let may_wait = !target.kernel.never_waits.load(Relaxed);
    launch::submit(monitor, target.lane, may_wait, || {
        let count = || region.counter.add(target.shape.id, 1);
        match prepared {
            Some((flight, _current)) => flight.take_off(target, call, count),
            None => call.original().then(count).is_some(),
        }
    });
}

fn prepare(target: &Target<'_>, wish: Wish) -> Option<(flights::Flight, crate::cuda::Current)> {
    let (Target { monitor, region, lane, kernel, shape, launch, .. }, started) = (*target, Instant::now());
    let prepared = lane.enter_to_measure().and_then(|current| {
        let _relaxed = RelaxedCapture::new();
        flights::collect(monitor, &lane.context);
        let choice =
            choice::choose(target, wish, &current).filter(|_| flights::await_room(monitor, &lane.context, 1))?;
        Some((flights::Flight::new(monitor, lane, kernel, shape, &launch.size, choice, &current)?, current))
    });
    monitor.budget.spend(region, started.elapsed());
    prepared
}

/// Reads the last results of contexts that may be about to end. Only `--exact` waits for their kernels.
pub fn finish(monitor: &'static Monitor, ends: impl Fn(&Context) -> bool) {
    for context in monitor.contexts.all().iter().filter(|context| ends(context)) {
        let _relaxed = RelaxedCapture::new();
        monitor.counters.finish(monitor, context);
        flights::collect(monitor, context);
        if monitor.exact.is_some() {
            exact::wait(monitor, || Activity::idle_if(lock(&context.flights).is_empty()));
        }
        results::await_arrivals(monitor, results::LAST_RESULTS_TIMEOUT, results::Which::All);
        context.destroy_events_if_green();
    }
}
