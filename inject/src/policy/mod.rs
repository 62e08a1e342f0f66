//! Which launches to sample, and what their measurements say of all launches.
//!
//! Each shape is sampled at a rate of its own ([`history`]). The rates together spend what a [`TokenBucket`] earns, and
//! inverse-probability [`weighting`] turns the samples back into means over all launches.
//!
//! Nothing here reads a clock or calls the driver, so the tests simulate a job of minutes in a moment. Times are in
//! seconds, and `now` counts from 1970.

mod graph;
mod history;
mod hw_estimator;
mod hw_leaks;
mod hw_schedule;
mod kernel_history;
mod plan;
mod rate;
mod rng;
mod running;
#[cfg(test)]
#[path = "../../tests/policy/mod.rs"]
mod tests;
mod time_split;
mod token_bucket;
mod weighting;

pub use graph::{GraphDraw, NodeDemand, select_whole_graph};
pub use history::{Conditions, CountingCost, Grid, History, MAX_SAMPLE_COST, REPLAN_INTERVAL};
pub use hw_estimator::{HwEstimator, HwReading};
pub use hw_leaks::LeakFilter;
pub use hw_schedule::{HW_BUDGET_SHARE, HwSchedule};
pub use kernel_history::KernelHistory;
pub use plan::Plan;
pub use rate::{RankSync, SamplingRate, Selection, SlotDelay};
pub use rng::{CounterRng, Draw};
pub use time_split::{GraphBounds, GroupTime, MIN_KERNEL_TIME, TimeSplit};
pub use token_bucket::TokenBucket;
pub use weighting::WeightedSamples;

/// What one sample finds out. No launch gives both, since counting slows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Counts,
    Time,
}

impl Measure {
    const ALL: [Self; 2] = [Self::Counts, Self::Time];
}
