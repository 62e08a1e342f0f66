//! When windows of hardware counters are taken, and what they say of the time between them.

use warpmeter_proto::{Rates, Windows};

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
/// Recent rates follow about this many windows.
const MEMORY: f64 = 3.0;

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

/// What one window has counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// The GPU time of the launches in it, and how long it was open.
    pub gpu_time: f64,
    pub length: f64,
    pub warp_instructions: f64,
    pub thread_instructions: f64,
    pub sectors: f64,
    /// Over the cycles in which an SM was active: the warps that it held, and that it could have.
    pub warps: f64,
    pub warp_slots: f64,
}

/// A device's windows. Each weighs as much as the time since the one before, so the early first one weighs little.
#[derive(Clone, Debug)]
pub struct Survey {
    latest: f64,
    count: u64,
    seen: f64,
    /// Weighted sums of GPU time, the three counts, warps and warp slots.
    overall: [f64; 6],
    recent: [f64; 6],
    /// Of weighted GPU time and warp instructions: the first squared, their product, and the second squared.
    products: [f64; 3],
}

impl Survey {
    pub fn new(now: f64) -> Self {
        Self { latest: now, count: 0, seen: 0.0, overall: [0.0; 6], recent: [0.0; 6], products: [0.0; 3] }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The reading must have some GPU time.
    pub fn add(&mut self, now: f64, it: Reading) -> Windows {
        let weight = ((now - std::mem::replace(&mut self.latest, now)) / it.length).max(1.0);
        let values = [it.gpu_time, it.warp_instructions, it.thread_instructions, it.sectors, it.warps, it.warp_slots];
        let values = values.map(|value| weight * value);
        let [time, instructions, ..] = values;
        let products = [time * time, time * instructions, instructions * instructions];
        (self.count, self.seen) = (self.count + 1, self.seen + it.gpu_time);
        self.overall = std::array::from_fn(|i| self.overall[i] + values[i]);
        self.recent = std::array::from_fn(|i| self.recent[i] * (1.0 - MEMORY.recip()) + values[i]);
        self.products = std::array::from_fn(|i| self.products[i] + products[i]);
        let (overall, recent) = (rates(self.overall), rates(self.recent));
        Windows { count: self.count, seen_nanos: (self.seen * 1e9) as u64, overall, recent, error: self.error() }
    }

    fn error(&self) -> Option<f64> {
        let ([time, instructions, ..], [times, mixed, squares]) = (self.overall, self.products);
        let rate = instructions / time;
        let residuals = (squares - 2.0 * rate * mixed + rate * rate * times).max(0.0);
        // A window that outweighs the others draws the rate to itself, and so has too small a residual.
        let freedom = 1.0 - times / (time * time);
        Some((residuals / freedom).sqrt() / instructions).filter(|error| self.count > 1 && error.is_finite())
    }
}

fn rates([time, warp_instructions, thread_instructions, sectors, warps, slots]: [f64; 6]) -> Rates {
    Rates {
        warp_instructions: warp_instructions / time,
        thread_instructions: thread_instructions / time,
        sectors: sectors / time,
        occupancy: (warps / slots.max(1.0)).min(1.0),
    }
}
