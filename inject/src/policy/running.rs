//! A mean and a variance that follow the latest values: plain averages at first, and exponential moving ones later.

/// The mean follows about this many of the latest values.
const MEAN_MEMORY: u32 = 16;
/// The variance remembers longer, since it may rest on rare launches.
const VARIANCE_MEMORY: u32 = 1024;
/// Values are taken to differ by this share at first, and never by less than `MIN_SPREAD`.
const PRIOR_SPREAD: f64 = 0.5;
const MIN_SPREAD: f64 = 0.15;

#[derive(Clone, Copy, Debug, Default)]
pub struct RunningStats {
    count: u32,
    mean: f64,
    /// The mean that the variance is taken around.
    long_mean: f64,
    variance: f64,
}

impl RunningStats {
    pub fn add(&mut self, value: f64) {
        self.count = VARIANCE_MEMORY.min(self.count + 1);
        let distance = if self.count == 1 { 0.0 } else { value - self.long_mean };
        self.variance += (distance * distance - self.variance) / f64::from(self.count);
        self.long_mean += (value - self.long_mean) / f64::from(self.count);
        self.mean += (value - self.mean) / f64::from(self.count.min(MEAN_MEMORY));
    }

    pub fn mean(&self) -> Option<f64> {
        if self.count > 0 { Some(self.mean) } else { None }
    }

    /// The coefficient of variation, raised by a prior while the values are few.
    pub fn spread(&self) -> f64 {
        let seen = if self.long_mean > 0.0 { self.variance / self.long_mean.powi(2) } else { 0.0 };
        (seen + (PRIOR_SPREAD / f64::from(self.count.max(1))).powi(2)).sqrt().max(MIN_SPREAD)
    }
}
