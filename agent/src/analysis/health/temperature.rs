//! Whether a chip is too hot. The alarm has hysteresis, so that a chip which hovers at its limit raises only one.

use std::time::Duration;

use crate::model::thresholds::Thresholds;

#[derive(Debug, Default)]
pub struct TemperatureAlarm {
    /// When it was last above its limit, while its alarm holds.
    above: Option<Duration>,
}

impl TemperatureAlarm {
    /// The temperature, if its alarm holds.
    pub fn evaluate(&mut self, celsius: Option<f64>, limit: f64, limits: &Thresholds, now: Duration) -> Option<u32> {
        let is_recent = |then: &Duration| now.saturating_sub(*then).as_secs_f64() < limits.cooled_seconds;
        self.above = match celsius {
            Some(celsius) if celsius > limit => Some(now),
            Some(celsius) if celsius > limit - limits.cooled_celsius => self.above.filter(is_recent),
            _ => None,
        };
        self.above.and(celsius).map(|celsius| celsius.round() as u32)
    }
}
