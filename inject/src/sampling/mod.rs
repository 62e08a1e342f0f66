//! Measures the launches that the sampler picks.

mod bars;
mod budget;
mod choice;
mod counters;
mod dock;
mod fault_file;
mod faults;
mod flights;
pub mod graph;
mod idle;
mod landing;
mod shadow;
mod timer;
mod twins;
mod whole;
mod workshop;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub use budget::Budget;
pub use counters::Counters;
pub use dock::Dock;
pub use faults::Faults;
pub use flights::Flights;
pub use shadow::Shadow;
pub use timer::Fences;
pub use twins::{Twin, Twins};
pub use workshop::Workshop;

use crate::cuda::{Relaxed as RelaxedCapture, Status, Stream};
use crate::launch::{self, Launch, Submit};
use crate::lock;
use crate::monitor::Monitor;
use crate::region::Region;
use crate::registry::{Context, Kernel, Lane, Shape};
use crate::sampler::{Plan, Throw};
use choice::Wish;
use twins::Urgency;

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

/// Looks at a launch, and makes it, measured or not. `plan` is the one that this thread has
/// followed since its last look at the shape, and is replaced by the next.
pub fn launch(target: &Target<'_>, call: &dyn Submit, throw: Throw, plan: &mut Option<Plan>) {
    let Target { monitor, region, lane, shape, .. } = *target;
    monitor.counters.before_launch(monitor, &lane.context, throw, || 1);
    let first = shape.first.as_ref().filter(|_| plan.is_none() && !shape.was_launched.swap(true, Relaxed));
    let wish = match monitor.exact {
        Some(exact) => monitor.budget.is_enabled().then_some(Wish::Exact(exact)),
        None if first.is_some() => (!monitor.budget.is_off()).then_some(Wish::First),
        None => {
            let now = budget::now();
            let next = choice::review(monitor, region, shape, now);
            let odds = plan.replace(next).unwrap_or(next).odds[throw.measure() as usize];
            let now = monitor.budget.account().window_time(now);
            choice::wish(monitor, shape, odds.pick(throw, now), now)
        }
    };
    let permit = wish.and_then(|_| monitor.counters.permits.take());
    let target = &Target { shape: first.unwrap_or(shape), in_window: permit.is_none(), ..*target };
    let prepared = wish.and_then(|wish| prepare(target, wish));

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
        Some((flights::Flight::new(lane, kernel, shape, &launch.size, choice, &current)?, current))
    });
    monitor.budget.spend(region, started.elapsed());
    prepared
}

/// Lets other threads learn when a thread's own default stream is done, if a twin needs that.
pub fn fence_if_needed(monitor: &Monitor, lane: &Lane) {
    if (monitor.exact.is_some() || monitor.workshop.has_unloaded())
        && lane.context.is_alive()
        && let Ok(current) = lane.context.handle.enter()
    {
        let _relaxed = RelaxedCapture::new();
        lane.fence(&current);
    }
}

/// What a call of the program's waits for.
#[derive(Clone, Copy)]
pub enum Awaited {
    Context(Option<crate::cuda::Context>),
    Stream(Stream),
    Other,
}

/// Makes a call that waits for the GPU, or asks whether it is done. Results are read here, since
/// the program may exit next, and no call of the driver is safe then. The GPU may also be idle.
pub fn synchronize(monitor: &'static Monitor, awaited: Awaited, call: impl FnOnce() -> Status) {
    // The work in a thread's default stream is known to be done only through calls like this one.
    let covered = match awaited {
        Awaited::Context(context) => {
            let context = context.or_else(crate::cuda::Context::current);
            monitor.contexts.busy_lanes(|lane| lane.owner.is_some() && Some(lane.context.handle) == context)
        }
        Awaited::Stream(Stream::PER_THREAD) => {
            let (thread, context) = (launch::thread_number(), crate::cuda::Context::current());
            monitor.contexts.busy_lanes(|lane| lane.owner == Some(thread) && Some(lane.context.handle) == context)
        }
        Awaited::Stream(_) | Awaited::Other => Vec::new(),
    };
    let marks: Vec<_> = covered.iter().map(|lane| lane.mark()).collect();
    match call() {
        Status::SUCCESS => {}
        fault if fault.is_fault() => {
            return monitor
                .contexts
                .all()
                .iter()
                .for_each(|context| lock(&context.flights).report_fault(monitor, fault));
        }
        _ => return,
    }
    covered.iter().zip(marks).for_each(|(lane, mark)| lane.finish(mark));
    if !flights::any_in_the_air() && !monitor.workshop.has_unloaded() {
        return;
    }
    let (started, Some(region)) = (Instant::now(), monitor.region()) else { return };
    let _relaxed = RelaxedCapture::new();
    for context in monitor.contexts.all() {
        flights::collect(monitor, &context);
        if monitor.exact.is_none() && monitor.budget.allows(1.0) {
            dock::load_waiting(monitor, &context, Urgency::Later);
        }
    }
    monitor.budget.spend(region, started.elapsed());
}

/// Reads the last results of contexts that may be about to end. Only `--exact` waits for them.
pub fn finish(monitor: &'static Monitor, ends: impl Fn(&Context) -> bool) {
    for context in monitor.contexts.all().iter().filter(|context| ends(context)) {
        let _relaxed = RelaxedCapture::new();
        monitor.counters.finish(monitor, context);
        flights::collect(monitor, context);
        if monitor.exact.is_some() {
            idle::wait_exactly(monitor, context, || Some(lock(&context.flights).is_empty()));
        }
    }
}
