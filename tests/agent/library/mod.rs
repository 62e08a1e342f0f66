//! Tests of the preloaded library: the programs of tests/hosts run on the driver of tests/fakes/cuda.

mod agents;
pub mod allocations;
mod built;
pub mod commands;
mod containers;
mod contexts;
mod counters;
mod exits;
mod faults;
mod fleet;
mod forks;
mod graphs;
mod images;
mod interface;
mod launches;
mod lookups;
mod memory_limits;
mod musl;
mod neighbours;
mod old_glibc;
mod processes;
mod rig;
mod sampling;
mod self_test;
mod settings;
mod static_libraries;
mod twins;
