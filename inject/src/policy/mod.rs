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
mod hw_schedule;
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
pub use history::{CountingCost, Grid, History, KernelSlowdown, MAX_SAMPLE_COST, Plan, REPLAN_INTERVAL};
pub use hw_estimator::{HwEstimator, HwReading};
pub use hw_schedule::{HW_BUDGET_SHARE, HwSchedule};
pub use rate::{RankSync, SamplingRate, Selection};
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
