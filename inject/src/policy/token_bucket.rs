//! Keeps sampling within its budget, by a token bucket whose tokens are seconds of the program's time.
//!
//! The bucket earns *credit* while the program gives the GPU work, and each sample spends what it cost. An empty bucket
//! stops sampling, but that would favour the launches that come first. So the bucket also sets one *price* for all
//! shapes, which scales their sampling rates so that together they spend less than it earns.
//!
//! The cost of the hooks and of sampling wall time is deducted from what the bucket earns. Until a process has spent a
//! small part of its initial credit, it counts as starting: a small kernel's very first launch then builds its own twin,
//! and does not wait for the library's thread. PTX is always compiled on that thread. A pause by `warpmeter set` earns
//! nothing.

use super::SlotDelay;

/// The credit at the start, so that a short job has figures too.
const INITIAL_CREDIT: f64 = 0.11;
/// The part of it that may go to the twins of very first launches, which are mostly of kernels that matter little.
const STARTING_CREDIT: f64 = 0.025;
/// Below this credit, a shape's first samples come before all others, whose rates fall to `MIN_RATE_FACTOR`.
const RESERVE: f64 = 0.055;
const MIN_RATE_FACTOR: f64 = 0.1;
/// Credit grows no further, so that a quiet stretch is not followed by a burst.
const MAX_CREDIT: f64 = 0.15;
/// Nor does debt, so that whatever went wrong, sampling resumes within about half a minute.
const MAX_DEBT: f64 = 0.25;
/// The part of the budget that is earned. The rest is for costs that the library cannot see.
const EARNED: f64 = 0.7;
/// The part that is planned for, which leaves room for first samples and for ranks that are out of step.
const PLANNED: f64 = 0.35;
/// Less is planned where the hooks and the plan would together be over this part, but never under `MIN_PLANNED`.
const MAX_WITH_HOOKS: f64 = 0.6;
const MIN_PLANNED: f64 = 0.1;
/// However much the hooks cost, this part of the budget is earned.
const MIN_EARNED: f64 = 0.2;
/// The allowance for timings without credit holds so many seconds, and earns this part of the budget.
const MAX_ALLOWANCE: f64 = 0.06;
const ALLOWANCE_EARNED: f64 = 0.1;
/// So much of it is kept for new kernels.
const RESERVED_ALLOWANCE: f64 = MAX_ALLOWANCE / 2.0;
/// The allowance pays up to this for each. One costs 20 us in a tight loop, and 60 us with cold caches.
const MAX_FORCED_TIMING_COST: f64 = 100e-6;
/// So many plans are renewed for each second of budget. One costs up to 10 us with cold caches, so that is a tenth of it.
const PLANS_RATE: f64 = 10_000.0;
/// A program that has given the GPU nothing to do for this long is idle, and earns nothing.
const IDLE_AFTER: f64 = 0.5;
/// The furthest that a program is taken to launch ahead of the GPU.
const MAX_LEAD: f64 = 60.0;
/// Demand decays exponentially, with this time constant.
const MEMORY: f64 = 5.0;

/// A shape's launches since its last plan.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub launches: f64,
    /// For each of them: its GPU time, and what sampling would cost at a price of 1.
    pub time: f64,
    pub demand: f64,
}

/// A shape's part in the total demand. It is restated with each plan, so that the price follows at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShapeDemand {
    /// Its recent launches, as they stood when the bucket's busy time was `busy`.
    launches: f64,
    busy: f64,
    per_launch: f64,
}

/// What a shape plans its sampling rates by.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub price: f64,
    /// The share of the program's time that is planned for all shapes together.
    pub share: f64,
    /// How often the process may renew a plan, and its recent time for each launch of any shape.
    pub plans_per_second: f64,
    pub seconds_per_launch: f64,
}

#[derive(Debug)]
pub struct TokenBucket {
    /// The budget, as a share of the program's time.
    share: f64,
    is_paused: bool,
    credit: f64,
    spent: f64,
    /// What the hooks have cost, and the income has yet to pay.
    unpaid_hooks: f64,
    /// All that they have cost, with decay.
    recent_hooks: f64,
    /// What is left of the allowance for timings without credit, and how much of the next costs it will pay. If those
    /// timings came out of the credit, a job with thousands of shapes would be in debt for minutes, and get no counts.
    allowance: f64,
    covered: f64,
    slot_delay: SlotDelay,
    updated: f64,
    /// When the GPU will have finished what the program has given it.
    busy_until: f64,
    /// The total time for which the program has not been idle.
    busy: f64,
    /// The sums over all shapes, with decay.
    demand: f64,
    launches: f64,
}

fn decay(time: f64) -> f64 {
    (-time / MEMORY).exp()
}

impl TokenBucket {
    pub fn new(now: f64) -> Self {
        Self {
            share: 0.0,
            is_paused: false,
            credit: INITIAL_CREDIT,
            spent: 0.0,
            unpaid_hooks: 0.0,
            recent_hooks: 0.0,
            allowance: MAX_ALLOWANCE,
            covered: 0.0,
            slot_delay: SlotDelay::default(),
            updated: now,
            // The time before the first launch must not count, or the first shape would be given all that it earned.
            busy_until: now - IDLE_AFTER,
            busy: 0.0,
            demand: 0.0,
            launches: 0.0,
        }
    }

    /// A pause earns nothing, but planning goes on, so that sampling resumes at once.
    ///
    /// A lower budget holds at once: of what a larger one has saved, only the reserves are kept. A process that has yet to
    /// spend its initial credit keeps that, since an agent's settings arrive only after its start.
    pub fn set_rate(&mut self, now: f64, share: f64, is_paused: bool) {
        self.refill(now);
        if share < self.share && self.spent > INITIAL_CREDIT {
            (self.credit, self.allowance) = (self.credit.min(RESERVE), self.allowance.min(RESERVED_ALLOWANCE));
        }
        (self.share, self.is_paused) = (share, is_paused);
    }

    fn refill(&mut self, now: f64) {
        let busy = (now.min(self.busy_until + IDLE_AFTER) - self.updated).max(0.0);
        let income = if self.is_paused { 0.0 } else { EARNED * self.share * busy };
        let paid = self.unpaid_hooks.min(income * (1.0 - MIN_EARNED / EARNED));
        self.unpaid_hooks = (self.unpaid_hooks - paid).min(self.share * IDLE_AFTER);
        self.credit = MAX_CREDIT.min(self.credit + income - paid);
        self.allowance = MAX_ALLOWANCE.min(self.allowance + ALLOWANCE_EARNED * self.share * busy);
        let decay = decay(busy);
        for sum in [&mut self.recent_hooks, &mut self.demand, &mut self.launches] {
            *sum *= decay;
        }
        self.busy += busy;
        self.updated = now;
    }

    /// The program has given the GPU work that takes this `time`.
    pub fn note_work(&mut self, now: f64, time: f64) {
        self.refill(now);
        self.busy_until = (self.busy_until.max(now) + time).min(now + MAX_LEAD);
    }

    /// Brings a shape's demand up to date with its latest launches.
    pub(super) fn allocate(&mut self, now: f64, shape: &mut ShapeDemand, usage: Usage) -> Allocation {
        self.note_work(now, usage.launches * usage.time);
        let earlier = shape.launches * decay(self.busy - shape.busy);
        let others = (self.demand - earlier * shape.per_launch).max(0.0);
        *shape = ShapeDemand { launches: earlier + usage.launches, per_launch: usage.demand, busy: self.busy };
        self.demand = others + shape.launches * shape.per_launch;
        self.launches += usage.launches;

        let rate_factor = (self.credit / RESERVE).clamp(0.0, 1.0).powi(2).max(MIN_RATE_FACTOR);
        // The length of time that the decayed sums stand for.
        let span = MEMORY * (1.0 - decay(self.busy));
        let left_by_hooks = MAX_WITH_HOOKS * self.share - self.recent_hooks / span.max(IDLE_AFTER);
        let share = rate_factor * left_by_hooks.clamp(MIN_PLANNED * self.share, PLANNED * self.share);
        Allocation {
            price: if self.demand > 0.0 { share * span / self.demand } else { 0.0 },
            share,
            plans_per_second: PLANS_RATE * self.share,
            seconds_per_launch: span.max(IDLE_AFTER) / self.launches.max(1.0),
        }
    }

    /// Whether a sample may be taken that may draw on this share of the reserve. It may cost more than is left, and
    /// later ones then wait.
    pub fn allows(&self, reserve_share: f64) -> bool {
        !self.is_zero() && !self.is_paused && self.has_credit(reserve_share)
    }

    pub(super) fn has_credit(&self, reserve_share: f64) -> bool {
        self.credit > RESERVE * (1.0 - reserve_share)
    }

    pub(super) fn allows_forced_timing(&self, is_urgent: bool) -> bool {
        self.allowance >= if is_urgent { MAX_FORCED_TIMING_COST } else { RESERVED_ALLOWANCE }
    }

    /// What is spent until [`Self::end_forced_timing`] comes out of the allowance.
    pub(super) fn begin_forced_timing(&mut self) {
        self.covered = MAX_FORCED_TIMING_COST.min(self.allowance);
    }

    pub fn end_forced_timing(&mut self) {
        self.covered = 0.0;
    }

    pub fn share(&self) -> f64 {
        self.share
    }

    pub fn is_zero(&self) -> bool {
        self.share == 0.0
    }

    /// Whether the process has yet to spend [`STARTING_CREDIT`].
    pub fn is_starting(&self) -> bool {
        self.spent < STARTING_CREDIT
    }

    pub fn slot_delay(&self) -> SlotDelay {
        self.slot_delay
    }

    /// Pays for something that has just ended.
    pub fn spend(&mut self, now: f64, cost: f64) {
        self.slot_delay.add(now, cost);
        // While nothing is earned, no debt may grow.
        if !self.is_paused && !self.is_zero() {
            let covered = cost.clamp(0.0, self.covered);
            (self.covered, self.allowance) = (self.covered - covered, self.allowance - covered);
            self.prepay(cost - covered);
        }
    }

    /// Takes credit for something whose true cost will be known later.
    pub fn prepay(&mut self, amount: f64) {
        self.credit = (self.credit - amount).clamp(-MAX_DEBT, MAX_CREDIT);
        self.spent += amount;
    }

    pub fn refund(&mut self, amount: f64) {
        self.prepay(-amount);
    }

    pub fn spend_on_hooks(&mut self, cost: f64) {
        self.unpaid_hooks += cost;
        self.recent_hooks += cost;
    }
}
