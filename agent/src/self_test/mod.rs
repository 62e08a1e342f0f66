//! On most architectures, twins stay off until a self-test has passed on that model of GPU and driver.
//!
//! [`twins`] is the test: it runs the [`program`] of known [`cases`] under each twin. [`mod@verdicts`] runs it for each
//! model of GPU, and a [`Record`] keeps each outcome. An aggregator's [`Runner`] starts all that in a child, when a GPU
//! needs it.

pub mod cases;
pub mod child;
pub mod probe;
pub mod program;
mod record;
mod runner;
pub mod twins;
pub mod verdicts;

pub use record::{Outcome, Record, lock_tests, remember, remembered, verdicts};
pub use runner::{Runner, SWITCH};
use warpmeter_sass::Arch;

pub fn is_needed(capability: u32) -> bool {
    Arch::of(capability).is_some_and(|arch| arch.needs_self_test)
}
