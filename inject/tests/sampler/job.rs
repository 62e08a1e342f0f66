//! A made-up job that launches its kernels in turn, and is sampled as the library would do it.

use warpmeter_proto::{Counter, Counts, Samples};

use crate::sampler::{Account, Dice, Grid, History, MOST_COST, Measure, Meeting, Pick, Plan, Slowdown, Tallies};

const BUDGET: f64 = 0.01;
const FIXED_COST: f64 = 35e-6;
/// What a shape's first sample of each kind costs besides, for loading its twin.
const LOAD_COST: f64 = 300e-6;

#[derive(Clone, Copy)]
pub struct Kernel {
    pub time: f64,
    /// The factor on its time and on its counts, for each launch.
    pub work: fn(u64) -> f64,
    pub slowdown: f64,
}

impl Kernel {
    pub fn lasting(time: f64) -> Self {
        Self { time, work: |launch| 0.95 + 0.1 * Dice::COMMON.throw(launch).fraction(), slowdown: 3.0 }
    }
}

struct Shape {
    kernel: Kernel,
    dice: Dice,
    history: History,
    plan: Option<Plan>,
    tallies: Tallies,
    samples: Samples,
    launches: u64,
    /// The true total. A launch runs one instruction in each nanosecond.
    nanos: f64,
}

pub struct Job {
    shapes: Vec<Shape>,
    account: Account,
    pub now: f64,
    pub cost: f64,
    pub meeting: Meeting,
}

impl Job {
    pub fn new(seed: u64, kernels: &[Kernel]) -> Self {
        let now = 1e6 + 1000.3 * seed as f64;
        let mut account = Account::new(now);
        account.set(now, BUDGET, false);
        let shape = |(index, kernel): (usize, &Kernel)| Shape {
            kernel: *kernel,
            dice: Dice::of((seed, index)),
            history: History::new(Grid { blocks: 20_000, resident: 1000 }, true, Slowdown::default(), 0),
            plan: None,
            tallies: Tallies::default(),
            samples: Samples::default(),
            launches: 0,
            nanos: 0.0,
        };
        Self {
            shapes: kernels.iter().enumerate().map(shape).collect(),
            account,
            now,
            cost: 0.0,
            meeting: Meeting::OnTheHost,
        }
    }

    /// Gives the time that the launch took by itself, and what sampling added.
    pub fn launch(&mut self, kernel: usize) -> (f64, f64) {
        let shape = &mut self.shapes[kernel];
        let time = shape.kernel.time * (shape.kernel.work)(shape.launches);
        // Events time a shape's first launches, whatever the credit.
        (shape.launches == 1).then(|| shape.history.note_value(Measure::Time, time));
        let cost = shape.pick(&mut self.account, self.now, self.meeting).map_or(0.0, |pick| shape.sample(pick, time));
        (cost > 0.0).then(|| self.account.spend(self.now + cost, cost));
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
    fn pick(&mut self, account: &mut Account, now: f64, meeting: Meeting) -> Option<Pick> {
        let throw = self.dice.throw(self.launches);
        if self.plan.is_some_and(|plan| !throw.has(if now < plan.opens { plan.review } else { plan.look })) {
            return None;
        }
        let next = self.history.review(account, now, self.launches, 0, meeting);
        let odds = self.plan.replace(next).unwrap_or(next).odds[throw.measure() as usize];
        let pick = odds.pick(throw, account.window_time(now))?;
        let is_allowed = account.allows(self.history.claim(pick.measure)?);
        (is_allowed && self.history.cost(pick.measure) <= MOST_COST).then_some(pick)
    }

    /// Gives what it cost.
    fn sample(&mut self, pick: Pick, time: f64) -> f64 {
        let (nanos, expected) = ((time * 1e9) as u64, self.history.counting_cost());
        let cost = FIXED_COST + if self.history.started(pick.measure) == 0 { LOAD_COST } else { 0.0 };
        self.history.note_start(pick.measure, true, FIXED_COST);
        if pick.measure == Measure::Time {
            self.history.note_value(Measure::Time, time);
            self.tallies.add_time(&mut self.samples, pick, nanos, Some(0.5));
            return cost;
        }
        let added = time * self.kernel.slowdown * expected.partial.map_or(1.0, |share| share + 0.02);
        self.history.note_cost(expected, added, false);
        self.history.note_value(Measure::Counts, nanos as f64);
        self.tallies.add_counts(&mut self.samples, pick, Counts::from_fn(|_| nanos));
        cost + added
    }
}
