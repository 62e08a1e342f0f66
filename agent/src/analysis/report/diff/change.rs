//! How one amount differs between two reports, and how sure that is.

use serde::Serialize;
use warpmeter_proto::Counter;

use crate::format::names::printable;
use crate::format::numbers::{duration, metric};
use crate::model::ratios::CounterRatios;
use crate::model::totals::Totals;

/// A change is sure if it exceeds this many standard errors. A report has dozens of kernels, each a chance to be wrong.
const SIGNIFICANT_ERRORS: f64 = 3.0;

/// What is compared. For kernels that is their time where both sides have it, and otherwise their instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    GpuTime,
    Instructions,
    WallTime,
}

impl Measure {
    pub const OF_KERNELS: [Self; 2] = [Self::GpuTime, Self::Instructions];

    /// `None` without launches, or if they were not measured so.
    pub fn of(self, totals: &Totals) -> Option<Amount> {
        let (value, error) = match self {
            Self::GpuTime => (totals.gpu_time_seconds, totals.time_sampling_error()),
            Self::Instructions => (totals.count(Counter::WarpInstructions), totals.warp_instructions_error),
            Self::WallTime => (None, None),
        };
        Some(Amount { value: value.filter(|value| *value > 0.0 && totals.launches > 0)?, error: error.unwrap_or(0.0) })
    }

    fn words(self) -> &'static str {
        match self {
            Self::GpuTime => "GPU time",
            Self::Instructions => "instructions",
            Self::WallTime => "wall time",
        }
    }

    pub fn format(self) -> fn(f64) -> String {
        if self == Self::Instructions { metric } else { duration }
    }
}

/// An estimate, with its standard error.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Amount {
    pub value: f64,
    pub error: f64,
}

impl Amount {
    pub fn plus(self, other: Self) -> Self {
        Self { value: self.value + other.value, error: self.error.hypot(other.error) }
    }

    pub fn over(self, divisor: f64) -> Self {
        Self { value: self.value / divisor, error: self.error / divisor }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub measure: Measure,
    pub from: Amount,
    pub to: Amount,
}

impl Change {
    /// That of one launch of a kernel.
    pub fn of_a_launch([a, b]: &[Totals; 2]) -> Option<Self> {
        Measure::OF_KERNELS.into_iter().find_map(|measure| {
            let each = |totals: &Totals| Some(measure.of(totals)?.over(totals.launches as f64));
            Some(Self { measure, from: each(a)?, to: each(b)? })
        })
    }

    /// As a share of what it was.
    pub fn growth(&self) -> f64 {
        self.to.value / self.from.value - 1.0
    }

    /// The most that it can have grown, as far as the samples tell.
    pub fn most_growth(&self) -> f64 {
        let relative_error = (self.from.error / self.from.value).hypot(self.to.error / self.to.value);
        (1.0 + self.growth()) * (1.0 + SIGNIFICANT_ERRORS * relative_error) - 1.0
    }

    /// Whether it is larger than sampling could explain. The test is of logarithms, since errors grow with the amounts.
    pub fn is_sure(&self) -> bool {
        let relative_error = (self.from.error / self.from.value).hypot(self.to.error / self.to.value);
        self.from.value == self.to.value || self.growth().ln_1p().abs() > SIGNIFICANT_ERRORS * relative_error
    }

    pub fn growth_text(&self) -> String {
        format!("{}{:+.1}%", if self.is_sure() { "" } else { "~" }, self.growth() * 100.0)
    }

    pub fn sentence(&self, subject: &str) -> String {
        let (what, format) = (self.measure.words(), self.measure.format());
        let [from, to] = [self.from, self.to].map(|it| format(it.value));
        printable(&format!("{what} {subject}: {from} to {to}, {}", self.growth_text()))
    }
}
