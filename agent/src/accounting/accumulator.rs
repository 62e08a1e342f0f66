//! Turns a kernel's new launches into amounts to add to the cumulative sums, so that each launch is added once.
//!
//! For each shape it keeps a cursor: how many launches have been accounted for. Counts and time have a cursor each,
//! because a launch must wait until its kernel has a first sample of that kind.

use serde::{Deserialize, Serialize};
use warpmeter_proto::{Counter, PerCounter};

use super::estimate::{Measure, Pool, SampleSum, ShapeSamples};
use crate::model::cumulative::{Sum, Sums};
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
        let amount = new_sum * share(measured, new_samples).unwrap_or(0.0) + (new_launches - measured) * mean;
        Step { launches: new_launches, amount }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct ShapeCursors {
    launches: u64,
    counts: PerCounter<Cursor>,
    time: Cursor,
}

/// The cursors of one kernel's shapes.
#[derive(Clone, Debug, Default)]
pub struct Accumulator(Vec<ShapeCursors>);

/// What another agent needs to carry on from an [`Accumulator`].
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
        self.0.iter().map(|cursors| ShapeCheckpoint {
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
        };
        Self(checkpoint.iter().map(of_shape).collect())
    }

    /// Returns what to add to the cumulative sums.
    pub fn advance(&mut self, shapes: &[ShapeSamples]) -> Sums {
        self.0.reserve_exact(shapes.len().saturating_sub(self.0.len()));
        self.0.resize(shapes.len(), ShapeCursors::default());
        let count_pools = PerCounter::from_fn(|counter| Pool::of(shapes, Measure::Count(counter)));
        let time_pool = Pool::of(shapes, Measure::Time);
        let mut sums = Sums::default();
        for (cursors, shape) in self.0.iter_mut().zip(shapes) {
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
                }
            }
            if let Some(pool) = time_pool {
                let step = cursors.time.advance(shape.launches, shape.sum_of(Measure::Time), pool.mean(shape));
                let time = seconds(step.amount);
                sums.add(Sum::LaunchesWithTime, step.launches);
                sums.add(Sum::Time, time);
                sums.add(Sum::CoveredTime, if count_pools[Counter::PRIMARY].is_some() { time } else { 0.0 });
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
        sums
    }
}
