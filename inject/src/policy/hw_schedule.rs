//! When windows of hardware counters are taken.
//!
//! The wall clock is cut into periods, each long enough to pay for one window. A window is due at a random place in its
//! period, which is the same in all processes, so that a job's ranks are held up together.

use super::{CounterRng, Draw};

/// The share of the budget that windows get. Twins and events have the rest.
pub const HW_BUDGET_SHARE: f64 = 0.5;
/// Periods are made for a window of this cost, or of a power of two times it, so that a job's ranks have the same.
const USUAL_COST: f64 = 0.3;
/// A window lasts this long at most, and at most this share of its period.
const MAX_LENGTH: f64 = 2.0;
const MAX_SHARE_OF_PERIOD: f64 = 0.25;
/// Once a window is due, a launch opens it with a chance that starts at `MIN_CHANCE` and doubles every `DOUBLING_TIME`.
/// Ranks have the same draws, so they open theirs at the same launch, though their clocks differ a little.
const MIN_CHANCE: f64 = 1e-5;
const DOUBLING_TIME: f64 = 0.2;

#[derive(Debug)]
pub struct HwSchedule {
    rng: CounterRng,
    /// What a window has lately cost.
    cost: f64,
    /// The tries that have failed in a row.
    pub failures: u32,
    pub due: f64,
}

impl HwSchedule {
    /// The first window comes soon, so that a short job has one.
    pub fn new(now: f64) -> Self {
        Self { rng: CounterRng::COMMON, cost: 0.0, failures: 0, due: ((now + 0.5) / MAX_LENGTH).ceil() * MAX_LENGTH }
    }

    /// `share` is the part of the program's time that windows may cost.
    fn period(&self, share: f64) -> f64 {
        USUAL_COST * (self.cost / USUAL_COST).max(1.0).log2().ceil().exp2() / share
    }

    pub fn length(&self, share: f64) -> f64 {
        MAX_LENGTH.min(MAX_SHARE_OF_PERIOD * self.period(share))
    }

    /// Whether a call that launches so many kernels opens the window.
    pub fn opens(&self, now: f64, draw: Draw, launches: u64) -> bool {
        now >= self.due && draw.is_below(launches as f64 * MIN_CHANCE * ((now - self.due) / DOUBLING_TIME).exp2())
    }

    /// A window that was `opened` at this time has ended, at this cost.
    pub fn note_window(&mut self, opened: f64, share: f64, cost: f64) {
        self.cost = if self.cost == 0.0 { cost } else { (self.cost + cost) / 2.0 };
        self.failures = 0;
        let period = self.period(share);
        // A window that was late still belongs to the period in which it was due.
        let index = (self.due / period).floor().max(((opened - period / 2.0) / period).floor()) + 1.0;
        self.due = (index + self.rng.draw(index as u64).fraction()) * period;
    }

    /// The next try comes once this one is paid for, with exponential backoff and jitter.
    pub fn note_failure(&mut self, now: f64, share: f64, cost: f64) {
        self.failures = self.failures.saturating_add(1);
        let backoff = (MAX_LENGTH * f64::from(self.failures - 1).exp2()).min(self.period(share) / 2.0);
        self.due = now + backoff.max(cost / share) * (1.0 + self.rng.draw(now.to_bits()).fraction());
    }

    /// Another process wanted the counters at the same time, so this one takes times of its own from now on.
    pub fn desynchronize(&mut self, own: CounterRng) {
        self.rng = own;
    }
}
