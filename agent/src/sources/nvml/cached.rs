//! A reading that takes the driver long and seldom changes, and so is not made at every round.

use std::time::{Duration, Instant};

#[derive(Debug, Default)]
pub struct CachedReading<T>(Option<(Instant, T)>);

impl<T: Copy> CachedReading<T> {
    /// The last value, unless that is `period` old, or `is_lively` says that it must be followed closely.
    pub fn get(&mut self, period: Duration, is_lively: impl Fn(T) -> bool, read: impl FnOnce() -> T) -> T {
        match self.0 {
            Some((at, value)) if at.elapsed() < period && !is_lively(value) => value,
            _ => self.0.insert((Instant::now(), read())).1,
        }
    }
}
