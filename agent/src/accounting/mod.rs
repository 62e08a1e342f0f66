//! From a region's samples to totals, cumulative sums and deltas.

pub mod accumulator;
mod by_process;
pub mod checkpoint;
pub mod deltas;
pub mod estimate;
pub mod handover;
pub mod hw_counters;
pub mod overflow;
pub mod region;
pub mod series_log;
