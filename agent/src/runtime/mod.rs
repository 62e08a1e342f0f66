//! The loops. An [`aggregator`] joins the sources, the [`daemon`] feeds its snapshots to the sinks, and a [`feed`] gets
//! snapshots for a command, whether or not an agent runs.

pub mod aggregator;
pub mod daemon;
pub mod feed;
pub mod logger;
pub mod measurement;
