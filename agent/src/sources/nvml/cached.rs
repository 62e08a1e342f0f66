//! Caches a reading that is slow to take and rarely changes.

use std::time::{Duration, Instant};

#[derive(Debug, Default)]
pub struct CachedReading<T>(Option<(Instant, T)>);

impl<T: Copy> CachedReading<T> {
    /// The cached value, unless that is `period` old, or `is_volatile` says that such a value must be read every time.
    pub fn get(&mut self, period: Duration, is_volatile: impl Fn(T) -> bool, read: impl FnOnce() -> T) -> T {
        match self.0 {
            Some((at, value)) if at.elapsed() < period && !is_volatile(value) => value,
            _ => self.0.insert((Instant::now(), read())).1,
        }
    }
}
