//! From a call's result to a reading: unsupported is absent, and failed or impossible is counted too.

use std::fmt::Display;

use super::calls::{Code, Result};
use crate::sources::health::SourceHealth;

/// DCGM and some drivers mark a missing count with one of the largest signed values.
const BLANK: u64 = 0x7fff_ffff_ffff_fff0;

pub struct Validator<'a> {
    pub health: &'a mut SourceHealth,
    /// The GPU's number.
    pub index: u32,
    pub lost: bool,
}

impl<'a> Validator<'a> {
    pub fn new(health: &'a mut SourceHealth, index: u32) -> Self {
        Self { health, index, lost: false }
    }

    pub fn fail(&mut self, what: &str, why: impl Display) {
        self.health.fail(format_args!("GPU {}: {what}: {why}", self.index));
    }

    /// Counts any error as a failure, except that the device lacks the sensor.
    pub fn supported<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        match result {
            Ok(_) | Err(Code::NOT_SUPPORTED) => {}
            Err(code) => {
                self.lost |= [Code::LOST, Code::RESET_REQUIRED].contains(&code);
                self.fail(what, code);
            }
        }
        result.ok()
    }

    /// Likewise, but a lack of permission is no failure either. In MIG mode, much of a GPU is only for root.
    pub fn permitted<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        self.supported(
            what,
            result.map_err(|code| if code == Code::NO_PERMISSION { Code::NOT_SUPPORTED } else { code }),
        )
    }

    /// A number from 0 to `max`.
    pub fn within(&mut self, what: &str, result: Result<impl Into<f64>>, max: f64) -> Option<f64> {
        let value = self.permitted(what, result)?.into();
        let possible = (0.0..=max).contains(&value);
        if !possible {
            self.fail(what, format_args!("{value} is impossible"));
        }
        possible.then_some(value)
    }

    pub fn ratio(&mut self, what: &str, percent: Result<u32>) -> Option<f64> {
        self.within(what, percent, 100.0).map(|percent| percent / 100.0)
    }

    /// Under WSL and on a Jetson, NVML gives 0 for what it cannot read.
    pub fn positive(&mut self, what: &str, result: Result<u32>, max: f64) -> Option<f64> {
        self.within(what, result, max).filter(|value| *value > 0.0)
    }

    pub fn watts(&mut self, what: &str, milliwatts: Result<u32>) -> Option<f64> {
        self.within(what, milliwatts, 1e8).map(|milliwatts| milliwatts / 1000.0)
    }

    pub fn megahertz(&mut self, result: Result<u32>) -> Option<f64> {
        self.positive("clock", result, 1e5)
    }

    pub fn count(&mut self, what: &str, result: Result<u64>) -> Option<f64> {
        self.permitted(what, result).filter(|count| *count < BLANK).map(|count| count as f64)
    }

    pub fn small_count(&mut self, what: &str, result: Result<u32>) -> Option<f64> {
        self.permitted(what, result).filter(|count| *count < 0x7fff_fff0).map(f64::from)
    }
}
