//! The data that the rest of the agent passes around, and what can be derived from it without any state.
//!
//! A [`snapshot`] has two views of each process's counters. Its [`totals`] are the best estimate so far, which later
//! samples revise; reports show those. Its [`cumulative`] sums never go down, and are exported: [`points`] turns them
//! into the metrics of the [`catalogue`].

pub mod catalogue;
pub mod control;
pub mod cumulative;
pub mod flops;
pub(crate) mod in_place;
pub mod job_labels;
pub mod job_name;
pub(crate) mod labels;
pub mod metric;
pub mod peaks;
pub(crate) mod points;
mod privacy;
pub mod ratios;
pub mod receipt;
pub mod recent;
pub(crate) mod series;
pub mod snapshot;
pub mod thresholds;
pub mod time_split;
pub mod totals;
pub mod verdict;
