//! When windows of hardware counters are taken.

use super::{Dice, Throw};

/// The part of the budget that windows get. Twins and timers have the rest.
pub const WINDOWS_PART: f64 = 0.5;
/// Periods are made for a window of this cost, or of a power of two times it, so that a job's ranks have the same.
const USUAL_COST: f64 = 0.3;
/// A window lasts this long at most, and at most this part of its period.
const LONGEST: f64 = 2.0;
const MOST_OF_A_PERIOD: f64 = 0.25;
/// Once a window is due, a launch opens it with a chance that starts at the first and doubles in the second.
/// Ranks have the same throws, so they open theirs at the same launch, though their clocks differ a little.
const LEAST_CHANCE: f64 = 1e-5;
const DOUBLING: f64 = 0.2;

/// Each period of the wall clock has one window, at a random place that is the same in all processes.
#[derive(Debug)]
pub struct Schedule {
    dice: Dice,
    /// What a window has lately cost.
    cost: f64,
    /// The tries that have failed in a row.
    pub failures: u32,
    pub due: f64,
}

impl Schedule {
    /// The first window comes soon, so that a short job has one.
    pub fn new(now: f64) -> Self {
        Self { dice: Dice::COMMON, cost: 0.0, failures: 0, due: ((now + 0.5) / LONGEST).ceil() * LONGEST }
    }

    /// `share` is the part of the program's time that windows may cost.
    fn period(&self, share: f64) -> f64 {
        USUAL_COST * (self.cost / USUAL_COST).max(1.0).log2().ceil().exp2() / share
    }

    pub fn length(&self, share: f64) -> f64 {
        LONGEST.min(MOST_OF_A_PERIOD * self.period(share))
    }

    /// Whether a call that launches so many kernels opens the window.
    pub fn opens(&self, now: f64, throw: Throw, launches: u64) -> bool {
        now >= self.due && throw.has(launches as f64 * LEAST_CHANCE * ((now - self.due) / DOUBLING).exp2())
    }

    /// A window that was `opened` has ended, at this cost.
    pub fn taken(&mut self, opened: f64, share: f64, cost: f64) {
        (self.cost, self.failures) = (if self.cost == 0.0 { cost } else { (self.cost + cost) / 2.0 }, 0);
        let period = self.period(share);
        // A window that was late still belongs to the period in which it was due.
        let index = (self.due / period).floor().max(((opened - period / 2.0) / period).floor()) + 1.0;
        self.due = (index + self.dice.throw(index as u64).fraction()) * period;
    }

    /// The next try comes once this one is paid for, and later with each failure.
    pub fn failed(&mut self, now: f64, share: f64, cost: f64) {
        self.failures = self.failures.saturating_add(1);
        let pause = (LONGEST * f64::from(self.failures - 1).exp2()).min(self.period(share) / 2.0);
        self.due = now + pause.max(cost / share) * (1.0 + self.dice.throw(now.to_bits()).fraction());
    }

    /// Another process wanted the counters at the same time, so this one takes times of its own.
    pub fn give_way(&mut self, own: Dice) {
        self.dice = own;
    }
}
