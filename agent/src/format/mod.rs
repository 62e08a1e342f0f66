//! Text for people: numbers, names, units and JSON.

pub mod json;
pub mod names;
pub mod numbers;
pub mod units;
