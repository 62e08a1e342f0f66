//! The job as the unit: its ranks, its straggler and its labels.

mod across_hosts;
mod grouping;
mod labels;
mod pods;
mod stragglers;
mod top;
