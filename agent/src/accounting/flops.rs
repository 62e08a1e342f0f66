//! A kernel's FLOPs, from either of their sources: a twin's samples, or the totals of library calls.
//!
//! A twin's are estimated as its counters are: see [`super::estimate`]. They are worked out when they are needed and not
//! kept, since an agent may follow a million kernels.

use serde::{Deserialize, Serialize};
use warpmeter_proto::{CallTotals, FlopType, Flops, Operation};

use super::estimate::{LaunchSize, ShapeSamples, gpu_seconds_of_each};
use crate::model::cumulative::{Sum, Sums};
use crate::model::flops::CallShare;
use crate::model::ratios::share;

impl ShapeSamples {
    /// The sum over its counted launches, if it has any and their FLOPs are known.
    pub(super) fn sampled_flops(&self) -> Option<Flops> {
        if self.samples.counted > 0 { self.samples.flops } else { None }
    }

    /// The mean for one launch over the last few seconds, if the samples are weighted.
    pub(super) fn recent_flops(&self) -> Option<Flops> {
        self.sampled_flops().and(self.samples.counts_weighting).map(|_| Flops(self.samples.recent_flops.map(f64::from)))
    }
}

/// The sampled FLOPs of all of a kernel's shapes.
#[derive(Clone, Copy, Debug)]
pub(super) struct FlopPool {
    /// For each thread or block.
    per_unit: Flops,
    size: LaunchSize,
}

impl FlopPool {
    /// `None` if no shape has any.
    pub fn of(shapes: &[ShapeSamples]) -> Option<Self> {
        let size = LaunchSize::of(shapes);
        let sampled =
            |it: &ShapeSamples| Some((it.sampled_flops()?, it.samples.counted as f64 * size.units(&it.shape)));
        let (sum, units) = shapes.iter().filter_map(sampled).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
        Some(Self { per_unit: sum * units.recip(), size })
    }

    /// The mean for one launch of a shape.
    pub fn mean(&self, shape: &ShapeSamples) -> Flops {
        match shape.sampled_flops() {
            Some(sum) => sum * (shape.samples.counted as f64).recip(),
            None => self.per_unit * self.size.units(&shape.shape),
        }
    }

    pub fn total(&self, shape: &ShapeSamples) -> Flops {
        match shape.sampled_flops() {
            Some(sum) => sum + self.mean(shape) * shape.launches.saturating_sub(shape.samples.counted) as f64,
            None => self.mean(shape) * shape.launches as f64,
        }
    }
}

/// The FLOPs of all launches of one kernel's `shapes`, by its twin's samples.
pub fn estimate(shapes: &[ShapeSamples]) -> Option<Flops> {
    let pool = FlopPool::of(shapes)?;
    shapes.iter().map(|shape| pool.total(shape)).reduce(|a, b| a + b)
}

/// What the library calls that launched a kernel add up to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Calls {
    pub operation: Operation,
    pub totals: CallTotals,
}

impl Calls {
    /// Takes a later reading. A total is never allowed to go down.
    pub fn update(&mut self, later: Self) {
        self.operation = later.operation;
        self.totals = CallTotals {
            launches: self.totals.launches.max(later.totals.launches),
            flops: self.totals.flops.max(later.totals.flops),
            bytes: self.totals.bytes.max(later.totals.bytes),
        };
    }

    pub fn flops(&self) -> Flops {
        Flops::of(self.operation.flop_type, self.totals.flops)
    }

    /// Their share of the GPU time of their kernel, which has these `shapes`.
    pub fn share_of(&self, shapes: &[ShapeSamples]) -> f64 {
        let add = |sum: CallShare, (it, seconds): (&ShapeSamples, _)| {
            sum.plus(it.launches as f64, seconds, it.shape.is_outside_calls)
        };
        let all = shapes.iter().zip(gpu_seconds_of_each(shapes)).fold(CallShare::default(), add);
        all.of(self.totals.launches).unwrap_or(0.0)
    }
}

/// How far a kernel's [`Calls`] have been accumulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallCursor {
    flops: f64,
    /// The calls' launches when GPU time was last added. Time must wait for a first sample, and FLOPs need not.
    launches: u64,
}

impl CallCursor {
    /// One that leaves only the last `launches` to accumulate, each at the mean.
    pub(super) fn before_last(calls: &Calls, launches: u64) -> Self {
        let earlier = calls.totals.launches.saturating_sub(launches);
        let part = share(earlier as f64, calls.totals.launches as f64).unwrap_or(0.0);
        Self { flops: calls.totals.flops * part, launches: earlier }
    }

    /// Adds the new FLOPs to `sums`, which has the kernel's new GPU time, and the part of that time that they cover.
    /// `timed` has the launches behind that time.
    pub(super) fn advance(&mut self, calls: &Calls, timed: CallShare, sums: &mut Sums) -> Flops {
        let new_flops = (calls.totals.flops - self.flops).max(0.0);
        self.flops = self.flops.max(calls.totals.flops);
        if calls.operation.is_upper_bound {
            sums.add(Sum::UpperBoundFlops, new_flops);
        }
        let new_launches = calls.totals.launches.saturating_sub(self.launches);
        if let Some(known) = timed.of(new_launches) {
            sums.add(Sum::FlopsCoveredTime, known * sums[Sum::Time].unwrap_or(0.0));
            self.launches += new_launches;
        }
        Flops::of(calls.operation.flop_type, new_flops)
    }
}

/// How much each type has grown. Weighted sums are rescaled, and can shrink.
pub(super) fn growth(before: Flops, now: Flops) -> Flops {
    Flops::from_fn(|kind: FlopType| (now[kind] - before[kind]).max(0.0))
}
