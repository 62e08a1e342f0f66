//! Measures kernels inside CUDA graphs, where events cannot time a single node.
//!
//! For one launch, some of a graph's nodes are [swapped](swap) for twins. Other launches are [timed as a whole](timing),
//! which gives a time to the kernels that have no twin. [`Executables`] follows what each executable graph holds.

mod contents;
mod executables;
mod launch;
mod nodes;
mod order;
mod select;
mod stats;
mod swap;
mod timing;

pub use contents::GraphContents;
pub use executables::Executables;
pub use launch::{GraphLaunch, next_draw, upload};
pub(super) use stats::GraphStats;
pub(super) use timing::PendingGraphs;
