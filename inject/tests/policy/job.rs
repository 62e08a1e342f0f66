//! A made-up job that launches its kernels in turn, and is sampled as the library would do it.

use warpmeter_proto::{Counter, Counts, Samples};

use crate::policy::{
    Conditions, CounterRng, Grid, History, KernelHistory, MAX_SAMPLE_COST, Measure, Plan, RankSync, Selection,
    TokenBucket, WeightedSamples,
};

const BUDGET: f64 = 0.01;
const FIXED_COST: f64 = 35e-6;

#[derive(Clone, Copy)]
pub struct Kernel {
    pub time: f64,
    /// The factor on its time and on its counts, for each launch.
    pub work: fn(u64) -> f64,
    pub slowdown: f64,
    /// What its first sample of each kind costs besides, for loading the twin.
    pub load_cost: f64,
}

impl Kernel {
    pub fn lasting(time: f64) -> Self {
        Self {
            time,
            work: |launch| 0.95 + 0.1 * CounterRng::COMMON.draw(launch).fraction(),
            slowdown: 3.0,
            load_cost: 300e-6,
        }
    }
}

struct Shape {
    kernel: Kernel,
    rng: CounterRng,
    history: History,
    plan: Option<Plan>,
    weighted: WeightedSamples,
    samples: Samples,
    launches: u64,
    /// Those that took the slow path.
    slow_launches: u64,
    /// The true total. A launch runs one instruction in each nanosecond.
    nanos: f64,
}

pub struct Job {
    shapes: Vec<Shape>,
    bucket: TokenBucket,
    pub now: f64,
    pub cost: f64,
    pub rank_sync: RankSync,
}

impl Job {
    pub fn new(seed: u64, kernels: &[Kernel]) -> Self {
        let now = 1e6 + 1000.3 * seed as f64;
        let mut bucket = TokenBucket::new(now);
        bucket.set_rate(now, BUDGET, false);
        let shape = |(index, kernel): (usize, &Kernel)| Shape {
            kernel: *kernel,
            rng: CounterRng::keyed((seed, index)),
            history: History::new(Grid { blocks: 20_000, resident: 1000 }, true, KernelHistory::default(), 0),
            plan: None,
            weighted: WeightedSamples::default(),
            samples: Samples::default(),
            launches: 0,
            slow_launches: 0,
            nanos: 0.0,
        };
        Self {
            shapes: kernels.iter().enumerate().map(shape).collect(),
            bucket,
            now,
            cost: 0.0,
            rank_sync: RankSync::OnHost,
        }
    }

    /// Gives the time that the launch took by itself, and what sampling added.
    pub fn launch(&mut self, kernel: usize) -> (f64, f64) {
        let shape = &mut self.shapes[kernel];
        let time = shape.kernel.time * (shape.kernel.work)(shape.launches);
        // Events time a shape's first launches, whatever the credit.
        if shape.launches == 1 {
            shape.history.note_value(Measure::Time, time);
        }
        let cost = shape.follow_policy(&mut self.bucket, self.now, self.rank_sync, time);
        if cost > 0.0 {
            self.bucket.spend(self.now + cost, cost);
            self.bucket.end_forced_timing();
        }
        (shape.launches, shape.nanos) = (shape.launches + 1, shape.nanos + time * 1e9);
        (self.now, self.cost) = (self.now + time + cost, self.cost + cost);
        (time, cost)
    }

    /// Launches each kernel once, and gives the time that they took by themselves.
    pub fn step(&mut self) -> f64 {
        (0..self.shapes.len()).map(|kernel| self.launch(kernel).0).sum()
    }

    pub fn run(&mut self, seconds: f64) {
        let end = self.now + seconds;
        while self.now < end {
            self.step();
        }
    }

    pub fn after(mut self, seconds: f64) -> Self {
        self.run(seconds);
        self
    }

    pub fn with_budget(mut self, share: f64) -> Self {
        self.bucket.set_rate(self.now, share, false);
        self
    }

    /// As a real process does, it spends some credit on its first kernels.
    pub fn after_spending(mut self, cost: f64) -> Self {
        self.bucket.spend(self.now, cost);
        self
    }

    /// Runs with hooks that cost this share of its time.
    pub fn run_with_hooks(&mut self, seconds: f64, share: f64) {
        let end = self.now + seconds;
        while self.now < end {
            let time = self.step();
            self.bucket.spend_on_hooks(share * time);
        }
    }

    pub fn slow_launches(&self) -> u64 {
        self.shapes.iter().map(|shape| shape.slow_launches).sum()
    }

    pub fn samples(&self, kernel: usize) -> Samples {
        self.shapes[kernel].samples
    }

    /// The true error of the job's total and the stated one, both over the true total.
    pub fn error(&self, measure: Measure) -> (f64, f64) {
        let (mut total, mut variance, mut truth) = (0.0, 0.0, 0.0);
        for Shape { samples, launches, nanos, .. } in &self.shapes {
            let (count, sum, squares) = match measure {
                Measure::Counts => {
                    (samples.counted, samples.counts[Counter::WarpInstructions], samples.warp_instruction_squares)
                }
                Measure::Time => (samples.timed, samples.nanos, samples.nano_squares),
            };
            let (count, launches, mean) = (count as f64, *launches as f64, sum as f64 / count as f64);
            total += launches * mean;
            variance += launches * launches * (squares / count - mean * mean) / (count - 1.0).max(1.0);
            truth += nanos;
        }
        (total / truth - 1.0, variance.sqrt() / truth)
    }
}

impl Shape {
    /// Gives what that adds to a launch of this `time`.
    fn follow_policy(&mut self, bucket: &mut TokenBucket, now: f64, sync: RankSync, time: f64) -> f64 {
        let (draw, slot_time) = (self.rng.draw(self.launches), bucket.slot_delay().slot_time(now));
        if self.plan.is_some_and(|plan| !draw.is_within(plan.threshold()) || !plan.needs_slow_path(draw, || slot_time))
        {
            return 0.0;
        }
        self.slow_launches += 1;
        let conditions = Conditions { now, counter: self.launches, twins_version: 0, has_counting_twin: false, sync };
        let next = self.history.replan(bucket, conditions);
        let rate = self.plan.replace(next).unwrap_or(next).rate(draw.measure());
        match rate.select(draw, slot_time).filter(|it| self.is_affordable(bucket, it.measure)) {
            Some(selection) => self.sample(selection, time),
            None => self.time_by_events(bucket, now, time),
        }
    }

    /// The library times a new shape's launches even without credit, as far as the allowance for that goes.
    fn time_by_events(&mut self, bucket: &mut TokenBucket, now: f64, time: f64) -> f64 {
        let is_allowed = self.history.force_timing(bucket);
        if !is_allowed {
            return 0.0;
        }
        self.history.note_start(Measure::Time, false, FIXED_COST);
        self.history.note_value(Measure::Time, time);
        self.weighted.add_time(&mut self.samples, Selection::forced(now), (time * 1e9) as u64, None);
        FIXED_COST
    }

    fn is_affordable(&self, bucket: &TokenBucket, measure: Measure) -> bool {
        let has_credit = self.history.reserve_share(measure).is_some_and(|share| bucket.allows(share));
        has_credit && self.history.cost(measure) <= MAX_SAMPLE_COST
    }

    /// Gives what it cost.
    fn sample(&mut self, selection: Selection, time: f64) -> f64 {
        let (nanos, expected) = ((time * 1e9) as u64, self.history.counting_cost());
        let cost = FIXED_COST + if self.history.taken(selection.measure) == 0 { self.kernel.load_cost } else { 0.0 };
        self.history.note_start(selection.measure, true, FIXED_COST);
        if selection.measure == Measure::Time {
            self.history.note_value(Measure::Time, time);
            self.weighted.add_time(&mut self.samples, selection, nanos, Some(0.5));
            return cost;
        }
        let added = time * self.kernel.slowdown * expected.partial.map_or(1.0, |share| share + 0.02);
        self.history.note_cost(expected, added, false);
        self.history.note_value(Measure::Counts, nanos as f64);
        self.weighted.add_counts(&mut self.samples, selection, Counts::from_fn(|_| nanos), None);
        cost + added
    }
}
