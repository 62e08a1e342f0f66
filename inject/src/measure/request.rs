//! Whether the policy and the budget want a launch measured, and for what.

use warpmeter_proto::Exact;
use warpmeter_sass::Kind;

use super::{KernelState, Shape};
use crate::budget::Budget;
use crate::policy::{Measure, Plan, Selection};
use crate::shm::Region;
use crate::twins::LoadSchedule;

/// This many launches of a shape are timed even without credit, after its very first.
const ALWAYS_TIMED: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub enum SampleRequest {
    Exact(Exact),
    /// A shape's very first launch, which is measured by whatever is at hand.
    First,
    /// The same while the program is timing it, so that no twin may run.
    FirstByEvents,
    Selected(Selection),
    /// The same, for a node of one of the first graphs. It waits a moment for a small kernel's twin.
    SelectedAndAwaited(Selection),
    /// A launch that there is no credit for, of a shape that has hardly been timed.
    ByEvents(Selection),
}

/// Changes whenever a twin that was refused may be had after all.
pub fn twins_version(budget: &Budget, schedule: &LoadSchedule) -> u64 {
    budget.settings.version() + schedule.version()
}

/// The sampling rates of a shape's next launches.
pub fn replan(budget: &Budget, schedule: &LoadSchedule, region: &Region, shape: &Shape, now: f64) -> Plan {
    let (launches, mut history) = (region.counter.launches(shape.id), shape.history());
    history.replan(&mut budget.bucket(), now, launches, twins_version(budget, schedule), budget.rank_sync())
}

pub fn is_affordable(budget: &Budget, shape: &Shape, measure: Measure) -> bool {
    let reserve_share = shape.history().reserve_share(measure);
    reserve_share.is_some_and(|share| budget.allows(share))
}

pub fn is_hardly_timed(shape: &Shape) -> bool {
    shape.history().started(Measure::Time) < ALWAYS_TIMED
}

/// What the budget allows for a launch outside a graph, which the policy has or has not `selected`.
pub fn within_budget(
    budget: &Budget,
    kernel: &KernelState,
    shape: &Shape,
    selected: Option<Selection>,
    now: f64,
) -> Option<SampleRequest> {
    // Other kernels' samples may have taken the credit, and must not leave this one without counts.
    let is_nearly_free = |measure| {
        let is_cheap = measure == Measure::Counts && shape.history().is_cheap_first_count();
        is_cheap && !budget.is_off() && kernel.twins.has_loaded(Kind::Counting)
    };
    if let Some(selection) = selected
        && (is_affordable(budget, shape, selection.measure) || is_nearly_free(selection.measure))
    {
        Some(SampleRequest::Selected(selection))
    } else if !is_hardly_timed(shape) || budget.is_off() {
        None
    } else if is_affordable(budget, shape, Measure::Time) {
        Some(SampleRequest::Selected(Selection::forced(now)))
    } else {
        Some(SampleRequest::ByEvents(Selection::forced(now)))
    }
}
