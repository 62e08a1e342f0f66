//! On most architectures, twins stay off until a self-test has passed on that model of GPU and
//! driver. `warpmeter doctor` holds the test. This starts it, and keeps its verdicts.

mod record;
mod starter;

pub use record::{Outcome, Record, remember, remembered, take_turn, verdicts};
pub use starter::{SWITCH, Starter};
use warpmeter_sass::Arch;

pub fn has_twins(capability: u32) -> bool {
    Arch::of(capability).is_some()
}

pub fn is_needed(capability: u32) -> bool {
    Arch::of(capability).is_some_and(|arch| arch.needs_self_test)
}
