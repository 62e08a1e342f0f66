//! A sensor's mean and peaks. The peak of the last 30 minutes is a sliding-window maximum, kept in a monotonic queue.

use std::time::Duration;

use crate::model::snapshot::Reading;

const WINDOW_SECONDS: u64 = 30 * 60;

#[derive(Debug, Default)]
pub struct SensorHistory {
    reading: Option<Reading>,
    /// Each value that may yet be the window's highest, with its second. Values fall from front to back, and
    /// there is at most one for each second.
    candidates: Vec<(u64, f64)>,
}

impl SensorHistory {
    /// Takes the outcome of an attempt. `at` is the time since any fixed moment.
    pub fn record(&mut self, value: Option<f64>, at: Duration) -> Option<Reading> {
        let second = at.as_secs();
        let expired = self.candidates.partition_point(|(then, _)| then + WINDOW_SECONDS < second);
        self.candidates.drain(..expired);
        if let Some(value) = value {
            if self.candidates.capacity() == 0 {
                self.candidates.reserve_exact(WINDOW_SECONDS as usize + 1);
            }
            self.candidates.truncate(self.candidates.partition_point(|(_, other)| *other > value));
            if self.candidates.last().is_none_or(|(then, _)| *then < second) {
                self.candidates.push((second, value));
            }
            let reading = self.reading.get_or_insert(Reading { peak: value, ..Reading::default() });
            reading.readings += 1;
            reading.mean += (value - reading.mean) / reading.readings as f64;
            reading.peak = reading.peak.max(value);
        }
        let recent_peak = self.candidates.first().map(|(_, peak)| *peak);
        self.reading.map(|reading| Reading { now: value, recent_peak, ..reading })
    }
}
