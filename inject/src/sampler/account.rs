//! The time that sampling has earned, and the price at which all shapes together spend it.

use super::dice::{WINDOW, is_open, period_of};

/// What a process may spend at once, so that a short job has figures too.
const ALLOWANCE: f64 = 0.08;
/// Below this credit, a shape's first samples come before all others, whose odds fall to `LEAST_ODDS`.
const RESERVE: f64 = 0.055;
const LEAST_ODDS: f64 = 0.1;
/// Credit grows no further, so that a quiet stretch is not followed by a burst.
const MOST_CREDIT: f64 = 0.15;
/// Nor does debt, so that whatever went wrong, sampling resumes within about half a minute.
const MAX_DEBT: f64 = 0.25;
/// The part of the budget that is earned. The rest is for costs that the library cannot see.
const EARNED: f64 = 0.8;
/// The part that is planned for, which leaves room for first samples and for ranks out of step.
const PLANNED: f64 = 0.4;
/// Less is planned where the hooks and the plan would together be over this part, but never under `LEAST_PLANNED`.
const WITH_HOOKS: f64 = 0.7;
const LEAST_PLANNED: f64 = 0.1;
/// A program that has given the GPU nothing to do for this long is idle, and earns nothing.
const IDLE: f64 = 0.5;
/// The furthest that a program is taken to launch ahead of the GPU.
const MOST_AHEAD: f64 = 60.0;
/// The price follows the demand of about this many seconds.
const MEMORY: f64 = 5.0;

/// A shape's launches since it was last reviewed.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub launches: f64,
    /// For each of them: its GPU time, and what sampling would cost at a price of 1.
    pub time: f64,
    pub demand: f64,
}

/// A shape's part in the demand. It is restated at each review, so the price follows at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stake {
    launches: f64,
    demand: f64,
    busy: f64,
}

/// What a shape plans by.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub price: f64,
    /// The share of the program's time that is planned for.
    pub share: f64,
}

#[derive(Debug)]
pub struct Account {
    /// The budget, as a share of the program's time.
    share: f64,
    paused: bool,
    credit: f64,
    spent: f64,
    /// What the hooks have cost, and the income has yet to pay.
    hooks: f64,
    /// All that they have cost, fading.
    recent_hooks: f64,
    /// A period, and what has been spent in its window.
    stall: (u64, f64),
    updated: f64,
    busy_until: f64,
    /// The time for which the program has not been idle.
    busy: f64,
    /// The sum of all stakes, which fade.
    demand: f64,
}

fn fade(time: f64) -> f64 {
    (-time / MEMORY).exp()
}

impl Account {
    pub fn new(now: f64) -> Self {
        Self {
            share: 0.0,
            paused: false,
            credit: ALLOWANCE,
            spent: 0.0,
            hooks: 0.0,
            recent_hooks: 0.0,
            stall: (0, 0.0),
            updated: now,
            // The time before the first launch must not count, or the first shape would be given all that it earned.
            busy_until: now - IDLE,
            demand: 0.0,
            busy: 0.0,
        }
    }

    /// A pause earns nothing, but plans go on, so that sampling resumes at once.
    pub fn set(&mut self, now: f64, share: f64, paused: bool) {
        self.advance(now);
        (self.share, self.paused) = (share, paused);
    }

    fn advance(&mut self, now: f64) {
        let busy = (now.min(self.busy_until + IDLE) - self.updated).max(0.0);
        let income = if self.paused { 0.0 } else { EARNED * self.share * busy };
        // However much the hooks cost, some samples are taken.
        let paid = self.hooks.min(income / 2.0);
        self.hooks = (self.hooks - paid).min(self.share * IDLE);
        self.credit = MOST_CREDIT.min(self.credit + income - paid);
        self.recent_hooks *= fade(busy);
        (self.demand, self.busy, self.updated) = (self.demand * fade(busy), self.busy + busy, now);
    }

    /// The program has given the GPU so much to do.
    pub fn note_work(&mut self, now: f64, time: f64) {
        self.advance(now);
        self.busy_until = (self.busy_until.max(now) + time).min(now + MOST_AHEAD);
    }

    pub fn review(&mut self, now: f64, stake: &mut Stake, usage: Usage) -> Terms {
        self.note_work(now, usage.launches * usage.time);
        let earlier = stake.launches * fade(self.busy - stake.busy);
        let others = (self.demand - earlier * stake.demand).max(0.0);
        *stake = Stake { launches: earlier + usage.launches, demand: usage.demand, busy: self.busy };
        self.demand = others + stake.launches * stake.demand;
        let odds = (self.credit / RESERVE).clamp(0.0, 1.0).powi(2).max(LEAST_ODDS);
        let span = MEMORY * (1.0 - fade(self.busy));
        let left = WITH_HOOKS * self.share - self.recent_hooks / span.max(IDLE);
        let share = odds * left.clamp(LEAST_PLANNED * self.share, PLANNED * self.share);
        Terms { price: if self.demand > 0.0 { share * span / self.demand } else { 0.0 }, share }
    }

    /// Whether a sample may be taken. It may cost more than is left, and later ones then wait.
    /// `claim` is the part of the reserve that it may draw on.
    pub fn allows(&self, claim: f64) -> bool {
        !self.is_zero() && !self.paused && self.credit > RESERVE * (1.0 - claim)
    }

    pub fn share(&self) -> f64 {
        self.share
    }

    pub fn is_zero(&self) -> bool {
        self.share == 0.0
    }

    /// Whether the first allowance is not yet spent.
    pub fn is_starting(&self) -> bool {
        self.spent < ALLOWANCE - RESERVE
    }

    /// The time by which windows close. It stands still while samples hold the program up, or a
    /// stretch with many of them would get fewer than its share.
    pub fn window_time(&self, now: f64) -> f64 {
        if self.stall.0 == period_of(now) { now - self.stall.1 } else { now }
    }

    /// Pays for something that has just ended.
    pub fn spend(&mut self, now: f64, cost: f64) {
        let began = self.window_time(now) - cost;
        if is_open(began, WINDOW) {
            self.stall = (period_of(now), now - began);
        }
        // While nothing is earned, no debt may grow.
        self.set_aside(if self.paused || self.is_zero() { 0.0 } else { cost });
    }

    /// A negative amount gives it back.
    pub fn set_aside(&mut self, amount: f64) {
        self.credit = (self.credit - amount).clamp(-MAX_DEBT, MOST_CREDIT);
        self.spent += amount;
    }

    pub fn spend_on_hooks(&mut self, cost: f64) {
        self.hooks += cost;
        self.recent_hooks += cost;
    }
}
