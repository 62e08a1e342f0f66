//! Estimates totals over all of a kernel's launches from its sampled ones.
//!
//! The method is stratified sampling, with each shape as a stratum. A shape's total is the sum of its samples, plus
//! their mean for each other launch, and its variance is that of predicting those launches. The library has already
//! applied inverse-probability weighting to the samples. A shape without samples gets a ratio estimate from the
//! kernel's other shapes, in proportion to its threads.

use warpmeter_proto::{Counter, Limiter, PerCounter, Samples, Shape};

use crate::model::ratios::{WeightedMean, combine, share};
use crate::model::snapshot::seconds;
use crate::model::totals::{SECTOR_BYTES, Totals};

/// By chance alone, the samples' weights may add up to fewer launches than there were, by this many standard errors.
const WEIGHT_TOLERANCE: f64 = 4.0;
/// The relative error that is assumed for launches beyond that tolerance.
const UNREPRESENTED_ERROR: f64 = 0.5;
/// The typical systematic error of one launch's time. A twin misses the start of its first warp and the end of its last,
/// and events include the launch's latency. See docs/measurements.md.
const TWIN_BIAS_NANOS: f64 = 300.0;
const EVENT_BIAS_NANOS: f64 = 600.0;

/// A shape's launches and samples, as last read.
#[derive(Clone, Debug)]
pub struct ShapeSamples {
    pub shape: Shape,
    pub launches: u64,
    pub samples: Samples,
    /// Where the issue slots are saturated, a new warp is resident long before its first instruction. A twin cannot see
    /// that, and reads tens of points too low.
    pub is_occupancy_biased: bool,
}

/// A quantity that is sampled.
#[derive(Clone, Copy, Debug)]
pub(super) enum Measure {
    Count(Counter),
    /// In nanoseconds.
    Time,
}

/// One [`Measure`], over the sampled launches of a shape.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SampleSum {
    pub launches: u64,
    pub sum: u64,
    /// The sum of squares. Among the counters, only [`Counter::PRIMARY`] has one, and so an error.
    squares: f64,
    /// The variance of `sum` itself, if that is an estimate.
    own_variance: f64,
    /// The launches that the samples stand for, if they are weighted.
    represented: Option<f64>,
    /// The mean over the last few seconds, if they are weighted.
    pub recent: Option<f64>,
}

impl ShapeSamples {
    pub fn new(shape: Shape) -> Self {
        Self { shape, launches: 0, samples: Samples::default(), is_occupancy_biased: false }
    }

    pub(super) fn sum_of(&self, measure: Measure) -> SampleSum {
        let samples = &self.samples;
        let sampled = match measure {
            Measure::Count(counter) if samples.missing[counter] => return SampleSum::default(),
            Measure::Count(counter) => SampleSum {
                launches: samples.counted,
                sum: samples.counts[counter],
                squares: if counter == Counter::PRIMARY { samples.warp_instruction_squares } else { 0.0 },
                own_variance: if counter == Counter::PRIMARY { samples.block_sampling_variance } else { 0.0 },
                represented: samples.counts_weighting.map(|it| it.represented.into()),
                recent: samples.counts_weighting.map(|it| it.recent[counter].into()),
            },
            Measure::Time => SampleSum {
                launches: samples.timed,
                sum: samples.nanos,
                squares: samples.nano_squares,
                own_variance: 0.0,
                represented: samples.time_weighting.map(|it| it.represented.into()),
                recent: samples.time_weighting.map(|it| it.recent.nanos.into()),
            },
        };
        if sampled.launches == 0 {
            return SampleSum::default();
        }
        // Neither a true sum of squares nor a stated variance exceeds the square of the sum.
        let most = (sampled.sum as f64).powi(2);
        SampleSum { squares: sampled.squares.min(most), own_variance: sampled.own_variance.min(most), ..sampled }
    }

    /// The systematic error of a `total` time of all its launches.
    fn bias_nanos(&self, total: u64) -> f64 {
        // Only a twin gives an occupancy.
        let by_twin = share(self.samples.occupancy_nanos as f64, self.samples.nanos as f64).unwrap_or(0.0);
        let each = by_twin * TWIN_BIAS_NANOS + (1.0 - by_twin) * EVENT_BIAS_NANOS;
        (self.launches as f64 * each).min(total as f64)
    }

    /// The achieved occupancy of its timed launches.
    fn occupancy(&self) -> Option<f64> {
        self.possible(share(self.samples.occupied_nanos, self.samples.occupancy_nanos as f64))
    }

    /// Leaves out a biased occupancy, and limits any other to what the shape allows. Weighting the warps that report can
    /// put it a little over that.
    fn possible(&self, occupancy: Option<f64>) -> Option<f64> {
        if self.is_occupancy_biased {
            return None;
        }
        Some(occupancy?.min(self.shape.theoretical_occupancy.unwrap_or(1.0)))
    }

    pub(super) fn recent_occupancy(&self) -> Option<f64> {
        let means = self.samples.time_weighting.map(|it| it.recent);
        let recent = means.and_then(|it| share(it.occupied_nanos.into(), it.occupancy_nanos.into()));
        self.possible(recent).or_else(|| self.occupancy())
    }
}

impl SampleSum {
    /// The variance of the estimate for `unsampled` further launches of this `mean`.
    fn variance(&self, unsampled: f64, mean: f64) -> f64 {
        let n = self.launches as f64;
        if self.launches < 2 {
            // Nothing is known of the spread, so the error is all that is extrapolated.
            return (unsampled * mean).powi(2);
        }
        let sample_variance = (self.squares - n * mean * mean).max(0.0) / (n - 1.0);
        // Launches for which no sample stands, as during a pause, may be unlike the others.
        let tolerance = 1.0 + WEIGHT_TOLERANCE / n.sqrt();
        let unrepresented = self.represented.map_or(0.0, |represented| (unsampled - tolerance * represented).max(0.0));
        sample_variance * unsampled * (unsampled + n) / n + (unrepresented * mean * UNREPRESENTED_ERROR).powi(2)
    }
}

/// What the sizes of a kernel's launches are compared in: threads, or blocks if any shape's threads are unknown.
#[derive(Clone, Copy, Debug)]
pub(super) enum LaunchSize {
    Threads,
    Blocks,
}

impl LaunchSize {
    pub fn of(shapes: &[ShapeSamples]) -> Self {
        if shapes.iter().all(|it| it.shape.threads > 0) { Self::Threads } else { Self::Blocks }
    }

    pub fn units(self, shape: &Shape) -> f64 {
        let blocks = shape.blocks.max(1) as f64;
        match self {
            Self::Threads => blocks * f64::from(shape.threads),
            Self::Blocks => blocks,
        }
    }
}

/// One measure's samples, pooled over the shapes of a kernel.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pool {
    measure: Measure,
    sum: f64,
    /// The sum of the sizes of the sampled launches.
    size: f64,
    unit: LaunchSize,
}

impl Pool {
    /// `None` if no shape has samples.
    pub fn of(shapes: &[ShapeSamples], measure: Measure) -> Option<Self> {
        let mut pool = Self { measure, sum: 0.0, size: 0.0, unit: LaunchSize::of(shapes) };
        for shape in shapes {
            let sampled = shape.sum_of(measure);
            pool.sum += sampled.sum as f64;
            pool.size += sampled.launches as f64 * pool.unit.units(&shape.shape);
        }
        (pool.size > 0.0).then_some(pool)
    }

    /// The mean for one launch of a shape.
    pub fn mean(&self, shape: &ShapeSamples) -> f64 {
        match shape.sum_of(self.measure) {
            SampleSum { launches: 0, .. } => self.sum * self.unit.units(&shape.shape) / self.size,
            SampleSum { launches, sum, .. } => sum as f64 / launches as f64,
        }
    }

    fn total(&self, shape: &ShapeSamples) -> Total {
        let (sampled, mean) = (shape.sum_of(self.measure), self.mean(shape));
        let unsampled = shape.launches.saturating_sub(sampled.launches) as f64;
        let sum = sampled.sum.saturating_add((unsampled * mean).round() as u64);
        Total { sum, variance: sampled.own_variance + sampled.variance(unsampled, mean) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Total {
    sum: u64,
    variance: f64,
}

impl Total {
    fn plus(self, other: Self) -> Self {
        Self { sum: self.sum.saturating_add(other.sum), variance: self.variance + other.variance }
    }
}

/// The totals of one kernel, or of several added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub launches: u64,
    pub counted_launches: u64,
    pub timed_launches: u64,
    pub counts: PerCounter<Option<u64>>,
    /// That of [`Counter::PRIMARY`].
    count_variance: Option<f64>,
    nanos: Option<Total>,
    bias_nanos: f64,
    occupancy: WeightedMean,
}

/// The GPU time of each of a kernel's `shapes`, without the work of estimating their counts.
pub(super) fn gpu_seconds_of_each(shapes: &[ShapeSamples]) -> impl Iterator<Item = Option<f64>> {
    let pool = Pool::of(shapes, Measure::Time);
    shapes.iter().map(move |shape| pool.map(|pool| seconds(pool.total(shape).sum as f64)))
}

impl Estimate {
    /// `shapes` are those of one kernel.
    pub fn of(shapes: &[ShapeSamples]) -> Self {
        Self::of_each(shapes).fold(Self::default(), Self::plus)
    }

    /// The part of each shape in [`Self::of`].
    pub fn of_each(shapes: &[ShapeSamples]) -> impl Iterator<Item = Self> {
        let count_pools = PerCounter::from_fn(|counter| Pool::of(shapes, Measure::Count(counter)));
        let time_pool = Pool::of(shapes, Measure::Time);
        shapes.iter().map(move |shape| {
            let counts = count_pools.map(|pool| pool.map(|pool| pool.total(shape)));
            let nanos = time_pool.map(|pool| pool.total(shape));
            Self {
                launches: shape.launches,
                counted_launches: shape.samples.counted,
                timed_launches: shape.samples.timed,
                counts: counts.map(|total| total.map(|total| total.sum)),
                count_variance: counts[Counter::PRIMARY].map(|total| total.variance),
                nanos,
                bias_nanos: nanos.map_or(0.0, |time| shape.bias_nanos(time.sum)),
                occupancy: WeightedMean::of([(shape.occupancy(), nanos.map(|time| time.sum as f64))]),
            }
        })
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            launches: self.launches.saturating_add(other.launches),
            counted_launches: self.counted_launches.saturating_add(other.counted_launches),
            timed_launches: self.timed_launches.saturating_add(other.timed_launches),
            counts: PerCounter::from_fn(|it| combine(self.counts[it], other.counts[it], u64::saturating_add)),
            count_variance: combine(self.count_variance, other.count_variance, |a, b| a + b),
            nanos: combine(self.nanos, other.nanos, Total::plus),
            bias_nanos: self.bias_nanos + other.bias_nanos,
            occupancy: self.occupancy.plus(other.occupancy),
        }
    }

    pub fn has_counts(&self) -> bool {
        self.counts[Counter::PRIMARY].is_some()
    }

    /// The GPU time of the shapes that have an occupancy.
    pub fn occupancy_seconds(&self) -> f64 {
        seconds(self.occupancy.weight())
    }

    pub fn nanos(&self) -> Option<u64> {
        self.nanos.map(|total| total.sum)
    }

    pub fn gpu_seconds(&self) -> Option<f64> {
        self.nanos().map(|nanos| seconds(nanos as f64))
    }

    pub fn requested_bytes(&self) -> Option<f64> {
        self.counts[Counter::Sectors].map(|sectors| sectors as f64 * SECTOR_BYTES)
    }

    /// All but the FLOPs, which [`super::flops`] gives.
    pub fn totals(&self) -> Totals {
        let totals = Totals {
            launches: self.launches,
            gpu_time_seconds: self.gpu_seconds(),
            counts: self.counts,
            warp_instructions_error: self.count_variance.map(f64::sqrt),
            occupancy: self.occupancy.value(),
            requested_bytes: self.requested_bytes(),
            ..Totals::default()
        };
        let sampling_error = self.nanos.map(|total| seconds(total.variance.sqrt()));
        totals.with_time_errors(sampling_error, self.nanos.map(|_| seconds(self.bias_nanos))).with_ratios()
    }
}

/// A kernel's theoretical occupancy, and what limits its heaviest shape. Shapes weigh by their GPU
/// time, or by their blocks if the kernel has none.
pub fn theoretical_occupancy(shapes: &[ShapeSamples]) -> (Option<f64>, Option<Limiter>) {
    let time_pool = Pool::of(shapes, Measure::Time).filter(|pool| shapes.iter().any(|it| pool.total(it).sum > 0));
    let weight = |it: &ShapeSamples| match time_pool {
        Some(pool) => pool.total(it).sum as f64,
        None => it.launches.max(1) as f64 * it.shape.blocks.max(1) as f64,
    };
    let heaviest = shapes.iter().filter(|it| it.shape.limiter.is_some()).max_by(|a, b| weight(a).total_cmp(&weight(b)));
    let occupancy = WeightedMean::of(shapes.iter().map(|it| (it.shape.theoretical_occupancy, Some(weight(it)))));
    (occupancy.value(), heaviest.and_then(|it| it.shape.limiter))
}
