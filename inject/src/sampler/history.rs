//! From what a shape's launches have given so far, the chances of its next ones.
//!
//! For a given cost, totals have the least error if each launch is picked with a chance in
//! proportion to how much such launches differ, over the root of what a sample costs.

use std::sync::{Arc, Mutex, MutexGuard};

use super::{Account, Measure, Meeting, Odds, Stake, Terms, Usage};

/// No sample may be expected to cost more.
pub const MOST_COST: f64 = 0.1;
/// What a sample costs besides a twin's slowness, until one has been taken.
const FIXED_COST: f64 = 40e-6;
/// What loading a twin is expected to cost.
const LOAD_COST: f64 = 300e-6;
/// How many times the original's time a counting twin is expected to add, until one has run.
const EXPECTED_SLOWDOWN: f64 = 3.0;
/// A reading below this is noise. So may one above `MOST_IN_A_GRAPH` be, where only the whole graph is timed.
const LEAST_SLOWDOWN: f64 = 0.25;
const MOST_IN_A_GRAPH: f64 = 30.0;
/// A first sample is taken as soon as there is credit, and so are this many while the shape is
/// `YOUNG`. Their chance is `EARLY` over the launches so far.
const EARLY_SAMPLES: u32 = 3;
const YOUNG: u64 = 128;
pub(super) const EARLY: f64 = 32.0;
/// A shape that has run for this many times a sample's cost may draw on the whole reserve for its first.
const WORTHY: f64 = 50.0;
/// Launches are taken to differ by this share at first, and never by less than `LEAST_SPREAD`.
const EXPECTED_SPREAD: f64 = 0.5;
const LEAST_SPREAD: f64 = 0.15;
/// Means follow about this many of the latest samples. Variances remember longer, since they may rest on rare launches.
const MEMORY: u32 = 16;
const LONG_MEMORY: u32 = 1024;
/// An open window picks at least one launch in this much GPU time.
const DENSEST: f64 = 4e-3;
/// Plans are renewed at about this interval, and at least once in `RAREST` launches.
pub const REVIEW: f64 = 0.25;
const RAREST: f64 = 1024.0;
/// A partial twin probes enough blocks to cost this much, and `ENOUGH_BLOCKS` unless that is over `MANY_BLOCKS`.
const PARTIAL_COST: f64 = 2e-3;
const ENOUGH_BLOCKS: f64 = 32.0;
const MANY_BLOCKS: f64 = 1.0 / 16.0;

/// What the shapes of a kernel know together of its counting twin.
#[derive(Clone, Debug, Default)]
pub struct Slowdown(Arc<Mutex<Trial>>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Trial {
    #[default]
    NotBegun,
    UnderWay,
    /// With how many times the original's time it last added.
    Over(f64),
}

impl Slowdown {
    fn trial(&self) -> MutexGuard<'_, Trial> {
        crate::lock(&self.0)
    }

    fn get(&self) -> f64 {
        if let Trial::Over(slowdown) = *self.trial() { slowdown } else { EXPECTED_SLOWDOWN }
    }

    fn advance(&self, from: Trial, to: Trial) {
        let mut trial = self.trial();
        *trial = if *trial == from { to } else { *trial };
    }
}

/// A launch's blocks, and how many of them the GPU holds at once.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: u64,
    pub resident: u64,
}

/// What counting one launch is expected to add to its time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub seconds: f64,
    /// The share of blocks to probe, unless all are.
    pub partial: Option<f64>,
    /// The part of the launch's time that the probes slow.
    pub slowed: f64,
}

/// A mean and a variance that follow the latest values.
#[derive(Clone, Copy, Debug, Default)]
struct Running {
    count: u32,
    mean: f64,
    long_mean: f64,
    variance: f64,
}

impl Running {
    fn add(&mut self, value: f64) {
        self.count = LONG_MEMORY.min(self.count + 1);
        let distance = if self.count == 1 { 0.0 } else { value - self.long_mean };
        self.variance += (distance * distance - self.variance) / f64::from(self.count);
        self.long_mean += (value - self.long_mean) / f64::from(self.count);
        self.mean += (value - self.mean) / f64::from(self.count.min(MEMORY));
    }

    fn known(&self) -> Option<f64> {
        (self.count > 0).then_some(self.mean)
    }

    /// The standard deviation over the mean, with some doubt while the values are few.
    fn spread(&self) -> f64 {
        let seen = if self.long_mean > 0.0 { self.variance / self.long_mean.powi(2) } else { 0.0 };
        (seen + (EXPECTED_SPREAD / f64::from(self.count.max(1))).powi(2)).sqrt().max(LEAST_SPREAD)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Measured {
    /// The samples that have been launched, and those of them that ran a twin.
    started: u32,
    twinned: u32,
    values: Running,
    fixed_cost: Running,
    /// When its twin was last refused: the settings' version, and the launches so far.
    refused: Option<(u64, u64)>,
}

/// The odds of the next launches, for each measure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan {
    pub odds: [Odds; 2],
    /// Whether those are the odds of one of the first samples.
    pub early: [bool; 2],
    /// The chance that a launch must be looked at: before the time `opens`, and from then on.
    pub review: f64,
    pub opens: f64,
    pub look: f64,
}

#[derive(Debug)]
pub struct History {
    grid: Grid,
    has_twins: bool,
    /// Whether its kernel may have a partial twin.
    pub divisible: bool,
    measured: [Measured; 2],
    slowdown: Running,
    kernels_slowdown: Slowdown,
    /// What its counter read when it was made, and its launches since.
    counted_from: u64,
    launches: u64,
    /// The launches and the time at the start of the present stretch, and the last stretch's rate.
    stretch: (u64, f64),
    rate: f64,
    stake: Stake,
}

impl History {
    pub fn new(grid: Grid, has_twins: bool, kernels_slowdown: Slowdown, counted_from: u64) -> Self {
        Self {
            grid,
            has_twins,
            divisible: true,
            measured: Default::default(),
            slowdown: Running::default(),
            kernels_slowdown,
            counted_from,
            launches: 0,
            stretch: (0, 0.0),
            rate: 0.0,
            stake: Stake::default(),
        }
    }

    fn of(&self, measure: Measure) -> &Measured {
        &self.measured[measure as usize]
    }

    /// A launch's GPU time.
    pub fn time(&self) -> Option<f64> {
        self.of(Measure::Time).values.known()
    }

    pub fn started(&self, measure: Measure) -> u32 {
        self.of(measure).started
    }

    pub fn counting_cost(&self) -> Cost {
        let kernels = || self.kernels_slowdown.get();
        let whole = self.time().unwrap_or(0.0) * self.slowdown.known().unwrap_or_else(kernels);
        let blocks = self.grid.blocks.max(1) as f64;
        let share = (PARTIAL_COST / whole).max((ENOUGH_BLOCKS / blocks).min(MANY_BLOCKS)).max(blocks.recip());
        // The last probed block holds the launch up, though it then has its SM to itself.
        let slowed = share + 0.5 * (self.grid.resident as f64 / blocks).min(1.0);
        if self.divisible && slowed < if whole > MOST_COST { 1.0 } else { 0.5 } {
            Cost { seconds: whole * slowed, partial: Some(share), slowed }
        } else {
            Cost { seconds: whole, partial: None, slowed: 1.0 }
        }
    }

    /// What a sample is expected to cost in all.
    pub fn cost(&self, measure: Measure) -> f64 {
        let slowness = if measure == Measure::Counts { self.counting_cost().seconds } else { 0.0 };
        self.of(measure).fixed_cost.known().unwrap_or(FIXED_COST) + slowness
    }

    pub fn can_twin(&self, measure: Measure) -> bool {
        self.has_twins && self.of(measure).refused.is_none()
    }

    /// The samples of the best kind that it can have.
    pub fn taken(&self, measure: Measure) -> u32 {
        if self.can_twin(measure) { self.of(measure).twinned } else { self.of(measure).started }
    }

    /// What a sample is worth, over the root of its cost. Counts weigh by their kernel's time.
    fn merit(&self, measure: Measure) -> f64 {
        let is_possible = measure == Measure::Time || self.can_twin(measure);
        let time = self.time().filter(|_| is_possible).unwrap_or(0.0);
        // Time and counts tend to vary together, and either may be the first to show it.
        let spread = self.measured.iter().map(|it| it.values.spread()).fold(0.0, f64::max);
        time * spread / self.cost(measure).sqrt()
    }

    /// Takes in what its `counter` now reads, and gives the odds of its next launches.
    pub fn review(&mut self, account: &mut Account, now: f64, counter: u64, settings: u64, meeting: Meeting) -> Plan {
        let usage = self.observe(now, counter, settings);
        let terms = account.review(now, &mut self.stake, usage);
        self.plan(terms, meeting, account.window_time(now))
    }

    fn observe(&mut self, now: f64, counter: u64, settings: u64) -> Usage {
        let launches = counter.saturating_sub(self.counted_from).max(self.launches);
        let new = (launches - std::mem::replace(&mut self.launches, launches)) as f64;
        if (now - self.stretch.1).abs() >= REVIEW {
            self.rate = (launches - self.stretch.0) as f64 / (now - self.stretch.1).abs();
            self.stretch = (launches, now);
        }
        for measured in &mut self.measured {
            // Other settings, or a better guess of its time, may let a twin run after all.
            measured.refused.take_if(|(version, then)| *version != settings || launches > 2 * *then);
        }
        let demand = [Measure::Counts, Measure::Time].map(|measure| self.merit(measure) * self.cost(measure));
        Usage { launches: new, time: self.time().unwrap_or(0.0), demand: demand[0] + demand[1] }
    }

    fn is_early(&self, measure: Measure) -> bool {
        let is_few = self.taken(measure) < if self.launches <= YOUNG { EARLY_SAMPLES } else { 1 };
        // Results are read when a launch is sampled, so sampling goes on until there is one.
        if measure == Measure::Time { is_few || self.time().is_none() } else { is_few && self.can_twin(measure) }
    }

    fn plan(&self, terms: Terms, meeting: Meeting, now: f64) -> Plan {
        let (launches, time) = (self.launches.max(1) as f64, self.time().unwrap_or(0.0));
        let early = [Measure::Counts, Measure::Time].map(|measure| self.is_early(measure));
        let odds = [Measure::Counts, Measure::Time].map(|measure| match self.merit(measure) {
            _ if early[measure as usize] => Odds::anytime((EARLY / launches).min(1.0)),
            0.0 => Odds::default(),
            merit => {
                // However alike its launches were, a shape is looked at again as it grows older.
                let least = launches.recip().min(terms.share * time / self.cost(measure));
                Odds::new((terms.price * merit).max(least), time / DENSEST, meeting)
            }
        });
        // A burst after a lull must not be looked at launch by launch.
        let review = (self.rate * REVIEW).max((self.launches - self.stretch.0) as f64).clamp(1.0, RAREST).recip();
        let opens = odds[0].opens(now).min(odds[1].opens(now));
        Plan { odds, early, review, opens, look: odds[0].chance.max(odds[1].chance).max(review) }
    }

    /// The part of the reserve that a sample may draw on. `None` if it must wait for another's result.
    pub fn claim(&self, measure: Measure) -> Option<f64> {
        // A kernel is timed before it is counted, and counted once before it is counted again.
        let awaits_cost = *self.kernels_slowdown.trial() == Trial::UnderWay;
        if measure == Measure::Counts && (self.time().is_none() || awaits_cost) {
            return None;
        }
        let worth = self.launches as f64 * self.time().unwrap_or(FIXED_COST) / (self.cost(measure) + LOAD_COST);
        Some(match self.taken(measure) {
            0 => (worth / WORTHY).min(1.0),
            _ if self.is_early(measure) => 0.0,
            // Their odds are already the lower for a low credit.
            _ => 1.0,
        })
    }

    /// Whether its kernel has never been counted, and counting it would cost about as little as timing it.
    pub fn is_cheap_first_count(&self) -> bool {
        let is_first = *self.kernels_slowdown.trial() == Trial::NotBegun;
        is_first && self.time().is_some() && self.counting_cost().seconds <= 2.0 * FIXED_COST
    }

    pub fn note_start(&mut self, measure: Measure, is_twin: bool, fixed_cost: f64) {
        if measure == Measure::Counts {
            self.kernels_slowdown.advance(Trial::NotBegun, Trial::UnderWay);
        }
        let measured = &mut self.measured[measure as usize];
        measured.started = measured.started.saturating_add(1);
        measured.twinned = measured.twinned.saturating_add(is_twin.into());
        // A thread that lost its core meanwhile says nothing of the next sample.
        measured.fixed_cost.add(fixed_cost.min(4.0 * measured.fixed_cost.known().unwrap_or(FIXED_COST)));
    }

    /// A counting twin's results were lost, or a partial one happened to probe no block.
    pub fn note_blank(&mut self) {
        self.kernels_slowdown.advance(Trial::UnderWay, Trial::NotBegun);
        let Measured { started, twinned, .. } = &mut self.measured[Measure::Counts as usize];
        (*started, *twinned) = (started.saturating_sub(1), twinned.saturating_sub(1));
    }

    pub fn note_refusal(&mut self, measure: Measure, settings: u64) {
        self.measured[measure as usize].refused = Some((settings, self.launches));
    }

    /// `value` is in seconds or in warp instructions.
    pub fn note_value(&mut self, measure: Measure, value: f64) {
        self.measured[measure as usize].values.add(value);
    }

    /// A counting twin, of which this was `expected`, has added so many seconds.
    pub fn note_cost(&mut self, expected: Cost, added: f64, in_a_graph: bool) {
        let slowdown = (added / (self.time().unwrap_or(0.0) * expected.slowed).max(1e-9)).max(LEAST_SLOWDOWN);
        if in_a_graph {
            self.slowdown.add(slowdown.min(MOST_IN_A_GRAPH));
            self.kernels_slowdown.advance(Trial::UnderWay, Trial::Over(EXPECTED_SLOWDOWN));
        } else {
            self.slowdown.add(slowdown);
            *self.kernels_slowdown.trial() = Trial::Over(self.slowdown.mean);
        }
    }
}
