//! Which launches to measure, and what their measurements say of all.
//!
//! It reads no clock and calls no driver, so its tests run a job of minutes in a moment. Times are
//! seconds, and `now` counts from 1970.

mod account;
mod dice;
mod graph;
mod history;
mod series;
mod shares;
mod survey;
#[cfg(test)]
#[path = "../../tests/sampler/mod.rs"]
mod tests;
mod windows;

pub use account::Account;
use account::{Stake, Terms, Usage};
pub use dice::{Dice, Meeting, Odds, Throw, WINDOW};
pub use graph::{Turn, Want, pick_whole};
pub use history::{Cost, Grid, History, MOST_COST, Plan, REVIEW, Slowdown};
pub use series::{Pick, Tallies};
pub use shares::{Bounds, Part, SHORTEST, Shares};
pub use survey::{Reading, Survey};
pub use windows::{Schedule, WINDOWS_PART};

/// What one sample finds out. No launch gives both, since counting slows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Counts,
    Time,
}
