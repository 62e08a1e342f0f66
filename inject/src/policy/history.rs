//! From what a shape's samples have shown so far, the sampling rates of its next launches.
//!
//! The method is optimal (Neyman) allocation in stratified sampling, with shapes as the strata. For a given cost, totals
//! have the least error if a launch's chance is in proportion to the standard deviation of such launches, over the root
//! of what a sample costs. A shape's first few samples, the *early* ones, are taken sooner than that would give.
//!
//! A shape's first launch finds cold caches, so it is measured but stands only for itself. The next few are timed even
//! without credit, from an allowance that new kernels get first. After that a shape gets each kind of twin as soon as
//! there is credit, and the shapes that have run longest go first. From its second launch on, a kernel is timed before
//! it is counted, and counted once before it is counted again. A kernel's first count needs no credit if its twin is
//! loaded and costs about as little as a timing. A long launch gets the partial twin if that halves the cost.

use super::kernel_history::{EXPECTED_SLOWDOWN, FirstCount};
use super::running::RunningStats;
use super::token_bucket::{Allocation, ShapeDemand, Usage};
use super::{KernelHistory, Measure, Plan, RankSync, SamplingRate, TokenBucket};

/// No sample may be expected to cost more.
pub const MAX_SAMPLE_COST: f64 = 0.1;
/// What a sample is expected to cost besides a twin's slowness, until one has been taken.
const FIXED_COST: f64 = 40e-6;
/// What loading a twin is expected to cost.
const LOAD_COST: f64 = 300e-6;
/// A slowdown below this is noise. So may one above `MAX_SLOWDOWN_IN_A_GRAPH` be, where only the whole graph is timed.
const MIN_SLOWDOWN: f64 = 0.25;
const MAX_SLOWDOWN_IN_A_GRAPH: f64 = 30.0;
/// A shape's first sample is early, and so are this many during its first `EARLY_LAUNCHES`.
const EARLY_SAMPLES: u32 = 3;
const EARLY_LAUNCHES: u64 = 128;
/// The chance of an early sample is this over the launches so far.
pub(super) const EARLY_RATE: f64 = 32.0;
/// The same while all of a shape's timed launches are still queued. A context holds only so many samples, and they must
/// reach to the end of a queue that may be the whole run.
const QUEUED_RATE: f64 = 14.0;
/// Once there are results, a program that is far ahead of the GPU is timed this many times as often as it would be at least.
const FAR_AHEAD_RATE: f64 = QUEUED_RATE / 2.0;
/// A first count that has had to wait for credit comes soon after there is some.
const MIN_FIRST_COUNT_CHANCE: f64 = 1.0 / 16.0;
/// A shape that has run for this many times a sample's cost may draw on the whole reserve for its first.
const TIME_FOR_WHOLE_RESERVE: f64 = 50.0;
/// Within a sync slot, at least one launch is selected in this much GPU time.
const MAX_GAP_IN_SLOT: f64 = 4e-3;
/// A shape is sampled no more often than gives its mean over each second this standard error.
const ERROR_IN_A_SECOND: f64 = 0.035;
/// A program is far ahead of the GPU if it has queued this many seconds of one shape, this many times as fast as they run.
/// A lower factor could also come from one long launch in the mean.
const MIN_QUEUED_TIME: f64 = 0.02;
const FAR_AHEAD: f64 = 100.0;
/// This one is enough for a shape's first burst, which may be all of its launches.
const FAR_AHEAD_AT_FIRST: f64 = 4.0;
/// So many launches of a shape are timed even without credit, after its very first: see [`History::may_force_timing`].
const FORCED_TIMINGS: u32 = 3;
/// Any shape may have those if they cost no more than this share of its time.
const NEGLIGIBLE_SHARE: f64 = 0.002;
/// Plans are renewed at about this interval, unless the process has too many shapes for that, and at least once in
/// `MAX_LAUNCHES_PER_PLAN` launches on average.
pub const REPLAN_INTERVAL: f64 = 0.25;
const MAX_LAUNCHES_PER_PLAN: f64 = 1024.0;
/// A partial twin probes enough blocks to cost this much, and at least `MIN_BLOCKS` unless they are over `MIN_BLOCKS_CAP`
/// of all.
const PARTIAL_COST: f64 = 2e-3;
const MIN_BLOCKS: f64 = 32.0;
const MIN_BLOCKS_CAP: f64 = 1.0 / 16.0;

/// A launch's blocks, and how many of them the GPU holds at once.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: u64,
    pub resident: u64,
}

impl Grid {
    /// How many blocks a combined twin probes. Most of the `sms` must have none, since the time is taken from those.
    /// Where blocks wait for a place on an SM, the probed ones delay them, and so must be few.
    pub fn blocks_to_probe(self, sms: u64) -> u64 {
        let harmless = if self.blocks <= self.resident { self.blocks } else { (self.blocks / 128).max(8) };
        harmless.min(self.blocks.min(sms) / 4).max(1)
    }
}

/// What counting one launch is expected to add to its time.
#[derive(Clone, Copy, Debug, Default)]
pub struct CountingCost {
    pub seconds: f64,
    /// The share of blocks to probe, unless all are.
    pub partial: Option<f64>,
    /// The part of the launch's time that the probes slow.
    pub slowed: f64,
}

/// A shape's samples of one measure.
#[derive(Clone, Copy, Debug, Default)]
struct SampleStats {
    /// The samples that have been launched, and those of them that ran a twin.
    started: u32,
    with_twin: u32,
    values: RunningStats,
    fixed_cost: RunningStats,
    refusal: Option<Refusal>,
}

/// How things stood when a twin was last found not to be had.
#[derive(Clone, Copy, Debug)]
struct Refusal {
    twins_version: u64,
    launches: u64,
}

/// What a plan depends on, besides the shape's own samples and the bucket.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub now: f64,
    /// What the shape's launch counter reads.
    pub counter: u64,
    /// Changes whenever a twin that was refused may be had after all.
    pub twins_version: u64,
    /// Whether a counting twin of its kernel is loaded.
    pub has_counting_twin: bool,
    pub sync: RankSync,
}

#[derive(Debug)]
pub struct History {
    pub grid: Grid,
    has_twins: bool,
    /// Whether its kernel may have a partial twin.
    pub may_count_in_part: bool,
    /// Whether a timing twin has ended, so that its result will come without further samples.
    pub is_time_on_its_way: bool,
    samples: [SampleStats; Measure::ALL.len()],
    slowdown: RunningStats,
    kernel: KernelHistory,
    /// What its launch counter read when it was made, and its launches since.
    counted_from: u64,
    launches: u64,
    /// The launches and the time at the start of the present interval, and the launches a second in the one before.
    interval_launches: u64,
    interval_start: f64,
    launch_rate: f64,
    demand: ShapeDemand,
}

impl History {
    pub fn new(grid: Grid, has_twins: bool, kernel: KernelHistory, counted_from: u64) -> Self {
        Self {
            grid,
            has_twins,
            may_count_in_part: true,
            is_time_on_its_way: false,
            samples: Default::default(),
            slowdown: RunningStats::default(),
            kernel,
            counted_from,
            launches: 0,
            interval_launches: 0,
            interval_start: 0.0,
            launch_rate: 0.0,
            demand: ShapeDemand::default(),
        }
    }

    fn of(&self, measure: Measure) -> &SampleStats {
        &self.samples[measure as usize]
    }

    /// A launch's GPU time.
    pub fn time(&self) -> Option<f64> {
        self.of(Measure::Time).values.mean()
    }

    pub fn started(&self, measure: Measure) -> u32 {
        self.of(measure).started
    }

    pub fn counting_cost(&self) -> CountingCost {
        let kernels = || self.kernel.slowdown();
        let whole = self.time().unwrap_or(0.0) * self.slowdown.mean().unwrap_or_else(kernels);
        let blocks = self.grid.blocks.max(1) as f64;
        let share = (PARTIAL_COST / whole).max((MIN_BLOCKS / blocks).min(MIN_BLOCKS_CAP)).max(blocks.recip());
        // The last probed block holds the launch up, though it then has its SM to itself.
        let slowed = share + 0.5 * (self.grid.resident as f64 / blocks).min(1.0);
        let max_slowed = if whole > MAX_SAMPLE_COST { 1.0 } else { 0.5 };
        if self.may_count_in_part && slowed < max_slowed {
            CountingCost { seconds: whole * slowed, partial: Some(share), slowed }
        } else {
            CountingCost { seconds: whole, partial: None, slowed: 1.0 }
        }
    }

    /// What a sample is expected to cost in all.
    pub fn cost(&self, measure: Measure) -> f64 {
        let slowness = if measure == Measure::Counts { self.counting_cost().seconds } else { 0.0 };
        self.of(measure).fixed_cost.mean().unwrap_or(FIXED_COST) + slowness
    }

    pub fn can_have_twin(&self, measure: Measure) -> bool {
        self.has_twins && self.of(measure).refusal.is_none()
    }

    /// The samples of the best kind that it can have: by a twin, or else by events.
    pub fn taken(&self, measure: Measure) -> u32 {
        if self.can_have_twin(measure) { self.of(measure).with_twin } else { self.of(measure).started }
    }

    /// A launch's standard deviation in seconds, over the root of a sample's cost. Counts weigh by their kernel's time.
    fn priority(&self, measure: Measure) -> f64 {
        let is_possible = measure == Measure::Time || self.can_have_twin(measure);
        let time = if is_possible { self.time().unwrap_or(0.0) } else { 0.0 };
        time * self.spread() / self.cost(measure).sqrt()
    }

    /// Time and counts tend to vary together, and either may be the first to show it.
    fn spread(&self) -> f64 {
        self.samples.iter().map(|it| it.values.spread()).fold(0.0, f64::max)
    }

    /// Takes in its latest launches, and plans the next ones.
    pub fn replan(&mut self, bucket: &mut TokenBucket, conditions: Conditions) -> Plan {
        let usage = self.observe(conditions.now, conditions.counter, conditions.twins_version);
        let allocation = bucket.allocate(conditions.now, &mut self.demand, usage);
        let (is_early, time) = (Measure::ALL.map(|measure| self.is_early(measure)), self.time().unwrap_or(0.0));
        let rates = Measure::ALL.map(|measure| {
            if !is_early[measure as usize] {
                SamplingRate::new(
                    self.steady_share(measure, allocation, conditions.now),
                    time / MAX_GAP_IN_SLOT,
                    if self.is_far_ahead(conditions.now) { RankSync::OnGpu } else { conditions.sync },
                )
            } else if self.can_pay_for_early_sample(measure, bucket, conditions.has_counting_twin) {
                SamplingRate::anytime(self.early_chance(measure))
            } else {
                // Launches would take the slow path only to be refused.
                SamplingRate::default()
            }
        });
        Plan { rates, is_early, replan_chance: self.replan_chance(allocation) }
    }

    fn observe(&mut self, now: f64, counter: u64, twins_version: u64) -> Usage {
        let launches = counter.saturating_sub(self.counted_from).max(self.launches);
        let new = launches - self.launches;
        self.launches = launches;
        let interval = (now - self.interval_start).abs();
        if interval >= REPLAN_INTERVAL {
            self.launch_rate = (launches - self.interval_launches) as f64 / interval;
            (self.interval_launches, self.interval_start) = (launches, now);
        }
        for samples in &mut self.samples {
            // Other settings, or a better guess of its time, may let a twin run after all.
            samples.refusal.take_if(|it| it.twins_version != twins_version || launches > 2 * it.launches);
        }
        let demand = Measure::ALL.into_iter().map(|measure| self.priority(measure) * self.cost(measure)).sum();
        Usage { launches: new as f64, time: self.time().unwrap_or(0.0), demand }
    }

    fn is_early(&self, measure: Measure) -> bool {
        let wanted = if self.launches <= EARLY_LAUNCHES { EARLY_SAMPLES } else { 1 };
        let has_few = self.taken(measure) < wanted;
        match measure {
            // Results are read when a launch is sampled, so sampling goes on until there is one.
            Measure::Time => has_few || self.time().is_none() && !self.is_time_on_its_way,
            Measure::Counts => has_few && self.can_have_twin(measure),
        }
    }

    /// For a measure that is early: whether that is only because no result has come.
    fn has_only_queued_samples(&self, measure: Measure) -> bool {
        measure == Measure::Time && self.taken(measure) >= EARLY_SAMPLES
    }

    fn early_chance(&self, measure: Measure) -> f64 {
        let is_first_count = measure == Measure::Counts && self.taken(measure) == 0;
        let rate = if self.has_only_queued_samples(measure) { QUEUED_RATE } else { EARLY_RATE };
        (rate / self.launches.max(1) as f64).clamp(if is_first_count { MIN_FIRST_COUNT_CHANCE } else { 0.0 }, 1.0)
    }

    fn can_pay_for_early_sample(&self, measure: Measure, bucket: &TokenBucket, has_counting_twin: bool) -> bool {
        let has_credit = |share| !bucket.is_zero() && bucket.has_credit(share);
        match (measure, self.reserve_share(measure)) {
            (Measure::Time, share) => share.is_some_and(has_credit) || self.may_force_timing(bucket),
            (Measure::Counts, Some(share)) => {
                has_credit(share) || !bucket.is_zero() && has_counting_twin && self.is_cheap_first_count()
            }
            // It waits for a result, which may come with any launch.
            (Measure::Counts, None) => has_credit(0.5),
        }
    }

    /// The share of its launches that are to be sampled, once it has had its early samples.
    fn steady_share(&self, measure: Measure, allocation: Allocation, now: f64) -> f64 {
        let priority = self.priority(measure);
        if priority == 0.0 {
            return 0.0;
        }
        // However alike its launches were, a shape is sampled again as it grows older. One that seems short may have
        // grown since, so it is timed as if it were at least of the process's average length.
        let min_time = if measure == Measure::Time { allocation.seconds_per_launch } else { 0.0 };
        let by_time = allocation.share * self.time().unwrap_or(0.0).max(min_time) / self.cost(measure);
        let min_share = (self.launches.max(1) as f64).recip().min(by_time);
        let max_share = (self.spread() / ERROR_IN_A_SECOND).powi(2) / self.present_rate(now).max(self.launch_rate);
        let queued_share = if measure == Measure::Time && self.is_far_ahead(now) { FAR_AHEAD_RATE } else { 1.0 };
        (allocation.price * priority).min(max_share).max(min_share * queued_share)
    }

    /// Its launches a second, in the present interval.
    fn present_rate(&self, now: f64) -> f64 {
        (self.launches - self.interval_launches) as f64 / (now - self.interval_start).max(1e-3)
    }

    /// Whether the program queues it much faster than the GPU runs it. The clock then says nothing of when a launch
    /// runs, and seconds of work can fall between two sync slots.
    fn is_far_ahead(&self, now: f64) -> bool {
        let time = self.time().unwrap_or(0.0);
        let queued = (self.launches - self.interval_launches) as f64 * time;
        let factor = if self.interval_launches < self.launches / 4 { FAR_AHEAD_AT_FIRST } else { FAR_AHEAD };
        queued > MIN_QUEUED_TIME && self.present_rate(now) * time > factor
    }

    fn replan_chance(&self, allocation: Allocation) -> f64 {
        // A burst after a lull must not take the slow path at every launch.
        let per_interval = (self.launch_rate * REPLAN_INTERVAL).max((self.launches - self.interval_launches) as f64);
        // The process's plans go to its shapes by their launches, and as many again by their GPU time.
        let seconds_per_launch = allocation.seconds_per_launch.max(self.expected_time().unwrap_or(0.0));
        let affordable = allocation.plans_per_second * seconds_per_launch;
        per_interval.recip().min(affordable).clamp(MAX_LAUNCHES_PER_PLAN.recip(), 1.0)
    }

    fn expected_time(&self) -> Option<f64> {
        self.time().or_else(|| self.kernel.guess_time(self.grid.blocks))
    }

    pub fn is_hardly_timed(&self) -> bool {
        self.started(Measure::Time) < FORCED_TIMINGS
    }

    /// Whether to time it by events while its timing twin is on its way. A program that is far ahead of the GPU may have
    /// queued its whole run by the time that the twin is there.
    pub fn cannot_await_timing_twin(&self, now: f64) -> bool {
        self.is_hardly_timed() || self.time().is_none() && !self.is_time_on_its_way || self.is_far_ahead(now)
    }

    /// Whether a launch of a new shape may be timed by events although there is no credit.
    ///
    /// A process can meet thousands of shapes, so these timings have an allowance of their own. New kernels may use
    /// all of it, and further shapes of known ones only a part.
    pub fn may_force_timing(&self, bucket: &TokenBucket) -> bool {
        let total_time = self.launches.max(1) as f64 * self.expected_time().unwrap_or(0.0);
        let is_negligible = f64::from(self.started(Measure::Time) + 1) * FIXED_COST <= NEGLIGIBLE_SHARE * total_time;
        let is_new_kernel = self.kernel.state().forced_timings <= FORCED_TIMINGS;
        self.is_hardly_timed() && !bucket.is_zero() && (is_negligible || bucket.allows_forced_timing(is_new_kernel))
    }

    /// The same, and if so the allowance will pay for that timing.
    pub fn force_timing(&mut self, bucket: &mut TokenBucket) -> bool {
        let is_allowed = self.may_force_timing(bucket);
        if is_allowed {
            bucket.begin_forced_timing();
            let mut kernel = self.kernel.state();
            kernel.forced_timings = kernel.forced_timings.saturating_add(1);
        }
        is_allowed
    }

    /// The share of the bucket's reserve that a sample may draw on. `None` if it must wait for another's result.
    pub fn reserve_share(&self, measure: Measure) -> Option<f64> {
        // A kernel is timed before it is counted, and counted once before it is counted again.
        let awaits_cost = self.kernel.state().first_count == FirstCount::Pending;
        if measure == Measure::Counts && (self.time().is_none() || awaits_cost) {
            return None;
        }
        let total_time = self.launches as f64 * self.expected_time().unwrap_or(FIXED_COST);
        Some(if self.taken(measure) == 0 {
            (total_time / (self.cost(measure) + LOAD_COST) / TIME_FOR_WHOLE_RESERVE).min(1.0)
        } else if self.is_early(measure) && !self.has_only_queued_samples(measure) {
            0.0
        } else {
            // Its rate is already the lower for a low credit, or is bounded by the samples that a context holds.
            1.0
        })
    }

    /// Whether its kernel has never been counted, and counting it would cost about as little as timing it.
    pub fn is_cheap_first_count(&self) -> bool {
        let is_first = self.kernel.state().first_count == FirstCount::NotBegun;
        is_first && self.time().is_some() && self.counting_cost().seconds <= 2.0 * FIXED_COST
    }

    pub fn note_start(&mut self, measure: Measure, is_twin: bool, fixed_cost: f64) {
        if measure == Measure::Counts {
            self.kernel.advance(FirstCount::NotBegun, FirstCount::Pending);
        }
        let samples = &mut self.samples[measure as usize];
        samples.started = samples.started.saturating_add(1);
        samples.with_twin = samples.with_twin.saturating_add(is_twin.into());
        // A thread that lost its core meanwhile says nothing of the next sample.
        samples.fixed_cost.add(fixed_cost.min(4.0 * samples.fixed_cost.mean().unwrap_or(FIXED_COST)));
    }

    /// A counting twin's results were lost, or a partial one happened to probe no block.
    pub fn note_lost_counts(&mut self) {
        self.kernel.advance(FirstCount::Pending, FirstCount::NotBegun);
        let SampleStats { started, with_twin, .. } = &mut self.samples[Measure::Counts as usize];
        (*started, *with_twin) = (started.saturating_sub(1), with_twin.saturating_sub(1));
    }

    pub fn note_refusal(&mut self, measure: Measure, twins_version: u64) {
        self.samples[measure as usize].refusal = Some(Refusal { twins_version, launches: self.launches });
    }

    /// `value` is in seconds or in warp instructions.
    pub fn note_value(&mut self, measure: Measure, value: f64) {
        self.samples[measure as usize].values.add(value);
        if measure == Measure::Time {
            self.kernel.state().latest_time = Some((value, self.grid.blocks));
        }
    }

    /// A counting twin, of which this was `expected`, has `added` so many seconds.
    pub fn note_cost(&mut self, expected: CountingCost, added: f64, is_in_graph: bool) {
        let slowdown = (added / (self.time().unwrap_or(0.0) * expected.slowed).max(1e-9)).max(MIN_SLOWDOWN);
        if is_in_graph {
            self.slowdown.add(slowdown.min(MAX_SLOWDOWN_IN_A_GRAPH));
            self.kernel.advance(FirstCount::Pending, FirstCount::Done(EXPECTED_SLOWDOWN));
        } else {
            self.slowdown.add(slowdown);
            self.kernel.state().first_count = FirstCount::Done(self.slowdown.mean().unwrap_or(slowdown));
        }
    }
}
