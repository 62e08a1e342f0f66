//! Turns a kernel's new launches into amounts to add to the cumulative sums, so that each launch is added once.
//!
//! For each shape it keeps a cursor: how many launches have been accounted for. Counts and time have a cursor each,
//! because a launch must wait until its kernel has a first sample of that kind. A twin's FLOPs move with its counts.
//! Those of library calls have a cursor for the whole kernel, and take the place of the twin's.

use serde::{Deserialize, Serialize};
use warpmeter_proto::{Counter, Flops, PerCounter};

use super::estimate::{Measure, Pool, SampleSum, ShapeSamples};
use super::flops::{self, CallCursor, Calls, FlopPool};
use crate::model::cumulative::{Sum, Sums};
use crate::model::flops::CallShare;
use crate::model::peaks::Peaks;
use crate::model::ratios::share;
use crate::model::snapshot::seconds;

/// How far one measure of a shape has been accumulated.
#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    launches: u64,
    /// The number of samples, and their sum, at that time.
    samples: u64,
    sum: u64,
}

/// The launches that a [`Cursor`] has moved past, and their estimated total.
struct Step {
    launches: f64,
    amount: f64,
    /// The total is this share of the new samples' sum, and this many launches at the mean.
    of_samples: f64,
    at_mean: f64,
}

impl Cursor {
    /// New launches are taken at the recent mean. If the library gives none, those that were sampled are taken as
    /// measured, and the others at the `mean` of all samples.
    fn advance(&mut self, launches: u64, sampled: SampleSum, mean: f64) -> Step {
        let new_launches = launches.saturating_sub(self.launches) as f64;
        let new_samples = sampled.launches.saturating_sub(self.samples) as f64;
        let new_sum = sampled.sum.saturating_sub(self.sum) as f64;
        // A sample may arrive after its launch was accumulated.
        let measured = if sampled.recent.is_some() { 0.0 } else { new_samples.min(new_launches) };
        let mean = sampled.recent.unwrap_or(mean);
        *self = Self { launches: launches.max(self.launches), samples: sampled.launches, sum: sampled.sum };
        let (of_samples, at_mean) = (share(measured, new_samples).unwrap_or(0.0), new_launches - measured);
        Step { launches: new_launches, amount: new_sum * of_samples + at_mean * mean, of_samples, at_mean }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct ShapeCursors {
    launches: u64,
    counts: PerCounter<Cursor>,
    time: Cursor,
    /// The sum of the samples' FLOPs when `counts` last moved.
    sampled_flops: Flops,
}

impl ShapeCursors {
    /// The FLOPs of the launches that the cursor of [`Counter::PRIMARY`] has just moved past.
    fn advance_flops(&mut self, step: &Step, shape: &ShapeSamples, pool: &FlopPool) -> Flops {
        let mean = shape.recent_flops().unwrap_or_else(|| pool.mean(shape));
        let Some(sum) = shape.sampled_flops() else { return mean * step.launches };
        let new_sum = flops::growth(std::mem::replace(&mut self.sampled_flops, sum), sum);
        new_sum * step.of_samples + mean * step.at_mean
    }
}

/// The FLOPs that a kernel adds.
#[derive(Clone, Copy, Debug, Default)]
struct NewFlops {
    all: Flops,
    /// Without those of launches from before the last time.
    timely: Flops,
}

impl NewFlops {
    fn add(&mut self, flops: Flops, timely_share: f64) {
        (self.all, self.timely) = (self.all + flops, self.timely + flops * timely_share);
    }

    fn add_to(&self, sums: &mut Sums, peaks: Option<&Peaks>) {
        sums.add_flops(self.all);
        sums.add(Sum::TimelyFlops, self.timely.total());
        if let Some(peaks) = peaks {
            sums.add(Sum::TensorTime, peaks.tensor_seconds(&self.all));
            sums.add(Sum::TimelyTensorTime, peaks.tensor_seconds(&self.timely));
        }
    }
}

/// The cursors of one kernel.
#[derive(Clone, Debug, Default)]
pub struct Accumulator {
    shapes: Vec<ShapeCursors>,
    /// `None` until a library call has been accumulated.
    pub calls: Option<CallCursor>,
}

/// What another agent needs to carry on from an [`Accumulator`], besides its `calls`.
pub type Checkpoint = Vec<ShapeCheckpoint>;

/// How many of a shape's launches have been accumulated: at all, with their counts, and with their time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "[u64; 3]", into = "[u64; 3]")]
pub struct ShapeCheckpoint {
    launches: u64,
    with_counts: u64,
    with_time: u64,
}

impl From<[u64; 3]> for ShapeCheckpoint {
    fn from([launches, with_counts, with_time]: [u64; 3]) -> Self {
        Self { launches, with_counts, with_time }
    }
}

impl From<ShapeCheckpoint> for [u64; 3] {
    fn from(it: ShapeCheckpoint) -> Self {
        [it.launches, it.with_counts, it.with_time]
    }
}

impl Accumulator {
    /// The items of a [`Checkpoint`].
    pub fn checkpoint(&self) -> impl Iterator<Item = ShapeCheckpoint> {
        self.shapes.iter().map(|cursors| ShapeCheckpoint {
            launches: cursors.launches,
            with_counts: cursors.counts[Counter::PRIMARY].launches,
            with_time: cursors.time.launches,
        })
    }

    /// One that accumulates only the launches after `checkpoint`.
    pub fn resume(checkpoint: &Checkpoint) -> Self {
        let of_shape = |it: &ShapeCheckpoint| ShapeCursors {
            launches: it.launches,
            counts: PerCounter::from_fn(|_| Cursor { launches: it.with_counts, ..Cursor::default() }),
            time: Cursor { launches: it.with_time, ..Cursor::default() },
            sampled_flops: Flops::default(),
        };
        Self { shapes: checkpoint.iter().map(of_shape).collect(), calls: None }
    }

    /// Returns what to add to the cumulative sums. `peaks` are those of the kernel's device.
    pub fn advance(&mut self, shapes: &[ShapeSamples], calls: Option<&Calls>, peaks: Option<&Peaks>) -> Sums {
        let had_counts = self.shapes.iter().any(|cursors| cursors.counts[Counter::PRIMARY].launches > 0);
        let twin_pool = FlopPool::of(shapes);
        let (mut sums, mut flops, timed) = self.advance_shapes(shapes, if calls.is_some() { None } else { twin_pool });
        if let Some(calls) = calls {
            let launched = sums[Sum::Launches].unwrap_or(0.0);
            // The first totals of calls reach back to the start, and the twin may have given some of that already.
            let (first, timely) = match self.calls {
                Some(cursor) => (cursor, 1.0),
                None if had_counts && twin_pool.is_some() => (CallCursor::before_last(calls, launched as u64), 1.0),
                None => (CallCursor::default(), share(launched, calls.totals.launches as f64).unwrap_or(0.0)),
            };
            flops.add(self.calls.insert(first).advance(calls, timed, &mut sums), timely);
        }
        if calls.is_some() || twin_pool.is_some() {
            flops.add_to(&mut sums, peaks);
        }
        sums
    }

    fn advance_shapes(&mut self, shapes: &[ShapeSamples], flop_pool: Option<FlopPool>) -> (Sums, NewFlops, CallShare) {
        self.shapes.reserve_exact(shapes.len().saturating_sub(self.shapes.len()));
        self.shapes.resize(shapes.len(), ShapeCursors::default());
        let count_pools = PerCounter::from_fn(|counter| Pool::of(shapes, Measure::Count(counter)));
        let time_pool = Pool::of(shapes, Measure::Time);
        let (mut sums, mut flops, mut timed) = (Sums::default(), NewFlops::default(), CallShare::default());
        for (cursors, shape) in self.shapes.iter_mut().zip(shapes) {
            let launched = shape.launches.saturating_sub(cursors.launches);
            cursors.launches += launched;
            sums.add(Sum::Launches, launched as f64);

            for counter in Counter::ALL {
                let Some(pool) = count_pools[counter] else { continue };
                let sampled = shape.sum_of(Measure::Count(counter));
                let step = cursors.counts[counter].advance(shape.launches, sampled, pool.mean(shape));
                sums.add(Sum::Count(counter), step.amount);
                if counter == Counter::WarpInstructions {
                    let timely = share(launched as f64, step.launches).unwrap_or(0.0);
                    sums.add(Sum::TimelyInstructions, step.amount * timely);
                    if let Some(pool) = &flop_pool {
                        flops.add(cursors.advance_flops(&step, shape, pool), timely);
                    }
                }
            }
            if let Some(pool) = time_pool {
                let step = cursors.time.advance(shape.launches, shape.sum_of(Measure::Time), pool.mean(shape));
                let time = seconds(step.amount);
                sums.add(Sum::LaunchesWithTime, step.launches);
                sums.add(Sum::Time, time);
                timed = timed.plus(step.launches, Some(time), shape.shape.is_outside_calls);
                sums.add(Sum::CoveredTime, if count_pools[Counter::PRIMARY].is_some() { time } else { 0.0 });
                sums.add(Sum::FlopsCoveredTime, if flop_pool.is_some() { time } else { 0.0 });
                if let Some(occupancy) = shape.recent_occupancy() {
                    sums.add(Sum::OccupancyTime, time);
                    sums.add(Sum::OccupiedTime, time * occupancy);
                }
                if let Some(allowed) = shape.shape.theoretical_occupancy {
                    sums.add(Sum::AllowanceTime, time);
                    sums.add(Sum::AllowedTime, time * allowed);
                }
            }
        }
        (sums, flops, timed)
    }
}
