//! From a launch that chance has picked to the way in which it is measured, if it can be.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use warpmeter_proto::Exact;
use warpmeter_sass::Kind;

use super::twins::{self, Found, Twin, Urgency};
use super::{Target, bars};
use crate::cuda::Current;
use crate::lock;
use crate::monitor::Monitor;
use crate::region::Region;
use crate::registry::{Kernel, Shape};
use crate::sampler::{Cost, MOST_COST, Measure, Pick, Plan};

/// This many launches of a shape are timed even without credit, after its very first.
const ALWAYS_TIMED: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub enum Wish {
    Exact(Exact),
    /// A shape's very first launch, which is measured by whatever is at hand.
    First,
    /// The same, while the program is timing it.
    FirstByEvents,
    Picked(Pick),
    /// The same, for a node of one of the first graphs. It waits a moment for a small kernel's twin.
    Awaited(Pick),
    /// One that there is no credit for, of a shape that has hardly been timed.
    Events(Pick),
}

#[derive(Default)]
pub struct Choice {
    /// Without one, the original runs between two events.
    pub twin: Option<Arc<Twin>>,
    /// Without one, the launch stands for itself alone.
    pub pick: Option<Pick>,
    /// Of a picked launch's counting twin.
    pub cost: Cost,
}

pub fn measure_of(kind: Kind) -> Measure {
    if kind == Kind::Timing { Measure::Time } else { Measure::Counts }
}

/// The odds of a shape's next launches.
pub fn review(monitor: &Monitor, region: &Region, shape: &Shape, now: f64) -> Plan {
    let (budget, mut history) = (&monitor.budget, lock(&shape.history));
    history.review(&mut budget.account(), now, region.counter.launches(shape.id), version(monitor), budget.meeting())
}

/// Changes whenever a twin that was refused may be had after all.
fn version(monitor: &Monitor) -> u64 {
    monitor.budget.version() + monitor.loads.version()
}

pub fn is_affordable(monitor: &Monitor, shape: &Shape, measure: Measure) -> bool {
    let claim = lock(&shape.history).claim(measure);
    claim.is_some_and(|claim| monitor.budget.allows(claim))
}

fn is_hardly_timed(shape: &Shape) -> bool {
    lock(&shape.history).started(Measure::Time) < ALWAYS_TIMED
}

/// What the budget allows for a launch outside a graph.
pub fn wish(monitor: &Monitor, kernel: &Kernel, shape: &Shape, pick: Option<Pick>, now: f64) -> Option<Wish> {
    let timed = Pick::unchosen(now);
    let is_nearly_free = || {
        let is_cheap = lock(&shape.history).is_cheap_first_count();
        is_cheap && !monitor.budget.is_off() && lock(&kernel.twins).has_loaded(Kind::Counting)
    };
    match pick {
        Some(pick) if is_affordable(monitor, shape, pick.measure) => Some(Wish::Picked(pick)),
        // Other kernels' samples may have taken the credit, and must not leave this one without counts.
        Some(pick) if pick.measure == Measure::Counts && is_nearly_free() => Some(Wish::Picked(pick)),
        _ if !is_hardly_timed(shape) || monitor.budget.is_off() => None,
        _ if is_affordable(monitor, shape, Measure::Time) => Some(Wish::Picked(timed)),
        _ => Some(Wish::Events(timed)),
    }
}

pub fn choose(target: &Target<'_>, wish: Wish, current: &Current) -> Option<Choice> {
    let Target { monitor, region, kernel, shape, .. } = *target;
    let refuse = |measure| lock(&shape.history).note_refusal(measure, version(monitor));
    let find = |kind, urgency| {
        if bars::turn_away(target, kind) {
            refuse(measure_of(kind));
            return Found::Declined;
        }
        if target.in_window {
            return Found::Coming;
        }
        let found = twins::find(target, kind, urgency, current);
        match (&found, kind) {
            (Found::Declined, Kind::Partial) => lock(&shape.history).divisible = false,
            (Found::Declined | Found::Blocked, _) => refuse(measure_of(kind)),
            _ => {}
        }
        found
    };
    let or_events = |found: Found, pick| Some(Choice { twin: found.ready(), pick, ..Choice::default() });
    let find_picked = |kind| match matches!(wish, Wish::Awaited(_)).then(|| find(kind, Urgency::Start)) {
        None | Some(Found::Coming) => find(kind, Urgency::Later),
        Some(found) => found,
    };
    match wish {
        Wish::Exact(Exact::Counts) => match monitor
            .exact_share
            .and_then(|_| find(Kind::Partial, Urgency::Exact).ready())
        {
            None => or_events(find(Kind::Counting, Urgency::Exact), None),
            twin => Some(Choice { twin, pick: None, cost: Cost { partial: monitor.exact_share, ..Cost::default() } }),
        },
        Wish::Exact(Exact::Timing) => or_events(find(Kind::Timing, Urgency::Exact), None),
        // A job that launches once would otherwise have no counts.
        Wish::First if monitor.budget.is_starting() => {
            // Making the twin shows whether it has a loop. It might then run for hours, and is timed first.
            let counting = find(Kind::Counting, Urgency::Start);
            or_events(
                if kernel.runs_straight.load(Relaxed) { counting } else { find(Kind::Timing, Urgency::Start) },
                None,
            )
        }
        Wish::First | Wish::FirstByEvents => Some(Choice::default()),
        Wish::Events(pick) => Some(Choice { pick: Some(pick), ..Choice::default() }),
        Wish::Picked(pick) | Wish::Awaited(pick) if pick.measure == Measure::Time => match find_picked(Kind::Timing) {
            Found::Coming if !is_hardly_timed(shape) => None,
            found => or_events(found, Some(pick)),
        },
        Wish::Picked(pick) | Wish::Awaited(pick) => {
            let cost = lock(&shape.history).counting_cost();
            if cost.seconds > MOST_COST {
                if !bars::turn_away(target, Kind::Counting) {
                    region.set_reason(kernel.id, "counting one launch would take over 100 ms; try --exact");
                }
                refuse(Measure::Counts);
                return None;
            }
            let kind = if cost.partial.is_some() { Kind::Partial } else { Kind::Counting };
            Some(Choice { twin: Some(find_picked(kind).ready()?), pick: Some(pick), cost })
        }
    }
}
