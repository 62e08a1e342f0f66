//! From the sampled launches of each shape to totals over all launches.

use warpmeter_proto::{Counts, Limiter, Samples, Shape, Weighting};

use crate::snapshot::{Totals, seconds};

/// By chance alone, samples may stand for too few launches, by this many of their standard errors.
const REACH: f64 = 4.0;
/// The share by which launches beyond that are taken to differ from the sampled ones.
const DRIFT: f64 = 0.5;

/// A shape, as last read.
#[derive(Clone, Debug)]
pub struct Observed {
    pub shape: Shape,
    pub launches: u64,
    pub samples: Samples,
}

/// The sums of `N` quantities over the sampled launches of a shape.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sampled<const N: usize> {
    pub launches: u64,
    pub sums: [u64; N],
    /// The sum of the squares of the first quantity.
    pub squares: f64,
    /// The launches that the samples stand for, if the library has said.
    represented: Option<f64>,
    /// The means for a launch in the last seconds, likewise.
    pub recent: Option<[f64; N]>,
}

impl<const N: usize> Default for Sampled<N> {
    fn default() -> Self {
        Self { launches: 0, sums: [0; N], squares: 0.0, represented: None, recent: None }
    }
}

impl Observed {
    pub(crate) fn counted(&self) -> Sampled<6> {
        let Samples { counted, counts, warp_instruction_squares, counts_weighting, .. } = self.samples;
        Sampled::new(counted, counts.into(), warp_instruction_squares, counts_weighting)
    }

    pub(crate) fn timed(&self) -> Sampled<1> {
        Sampled::new(self.samples.timed, [self.samples.nanos], self.samples.nano_squares, self.samples.time_weighting)
    }

    /// The achieved occupancy of its timed launches.
    pub(crate) fn occupancy(&self) -> Option<f64> {
        share(self.samples.occupied_nanos, self.samples.occupancy_nanos as f64)
    }

    pub(crate) fn recent_occupancy(&self) -> Option<f64> {
        let recent = self.samples.time_weighting.and_then(|it| share(it.recent[2].into(), it.recent[1].into()));
        recent.or_else(|| self.occupancy())
    }
}

impl<const N: usize> Sampled<N> {
    fn new<const M: usize>(launches: u64, sums: [u64; N], squares: f64, weighting: Option<Weighting<M>>) -> Self {
        if launches == 0 {
            return Self::default();
        }
        Self {
            launches,
            sums,
            // No true sum of squares exceeds the square of the sum.
            squares: squares.min((sums[0] as f64).powi(2)),
            represented: weighting.map(|it| it.represented.into()),
            recent: weighting.map(|it| std::array::from_fn(|i| it.recent[i].into())),
        }
    }

    /// The variance of the estimate for `unsampled` further launches of this `mean`.
    fn variance(&self, unsampled: f64, mean: f64) -> f64 {
        let n = self.launches as f64;
        if self.launches < 2 {
            // Nothing is known of the spread, so all that is extrapolated is in doubt.
            return (unsampled * mean).powi(2);
        }
        let spread = (self.squares - n * mean * mean).max(0.0) / (n - 1.0);
        // Launches for which no sample stands, as during a pause, may be unlike the others.
        let unrepresented =
            self.represented.map_or(0.0, |represented| (unsampled - (1.0 + REACH / n.sqrt()) * represented).max(0.0));
        spread * unsampled * (unsampled + n) / n + (unrepresented * mean * DRIFT).powi(2)
    }
}

/// Each shape's mean for one launch, or `None` if no shape of the kernel has samples. A shape
/// without any borrows from those with some, in proportion to its threads.
pub(crate) fn means<const N: usize>(
    shapes: &[Observed],
    pick: fn(&Observed) -> Sampled<N>,
) -> Option<impl Iterator<Item = [f64; N]>> {
    let threads_known = shapes.iter().all(|observed| observed.shape.threads > 0);
    let size = move |shape: &Shape| shape.blocks.max(1) as f64 * if threads_known { shape.threads.into() } else { 1.0 };
    let sampled_size: f64 = shapes.iter().map(|observed| pick(observed).launches as f64 * size(&observed.shape)).sum();
    let pooled: [f64; N] = std::array::from_fn(|i| shapes.iter().map(|observed| pick(observed).sums[i] as f64).sum());
    (sampled_size > 0.0).then(|| {
        shapes.iter().map(move |observed| match pick(observed) {
            Sampled { launches: 0, .. } => pooled.map(|sum| sum * size(&observed.shape) / sampled_size),
            Sampled { launches, sums, .. } => sums.map(|sum| sum as f64 / launches as f64),
        })
    })
}

/// Totals of `N` quantities, and the variance of the first.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Total<const N: usize> {
    sums: [u64; N],
    variance: f64,
}

impl<const N: usize> Total<N> {
    fn plus(self, other: Self) -> Self {
        let sums = std::array::from_fn(|i| self.sums[i].saturating_add(other.sums[i]));
        Self { sums, variance: self.variance + other.variance }
    }
}

/// Each shape's total: its samples as they are, and the mean for each other launch.
fn totals<const N: usize>(shapes: &[Observed], pick: fn(&Observed) -> Sampled<N>) -> impl Iterator<Item = Total<N>> {
    let total = move |(observed, mean): (&Observed, [f64; N])| {
        let sampled = pick(observed);
        let unsampled = observed.launches.saturating_sub(sampled.launches) as f64;
        let sums = std::array::from_fn(|i| sampled.sums[i].saturating_add((unsampled * mean[i]).round() as u64));
        Total { sums, variance: sampled.variance(unsampled, mean[0]) }
    };
    shapes.iter().zip(means(shapes, pick).into_iter().flatten()).map(total)
}

/// A weighted mean of ratios, kept as its two sums.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Weighted {
    sum: f64,
    weight: f64,
}

impl Weighted {
    fn of(ratios: impl Iterator<Item = (Option<f64>, f64)>) -> Self {
        let known = ratios.filter_map(|(ratio, weight)| Some(Self { sum: ratio? * weight, weight }));
        known.fold(Self::default(), Self::plus)
    }

    fn plus(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, weight: self.weight + other.weight }
    }

    fn mean(self) -> Option<f64> {
        share(self.sum, self.weight)
    }
}

/// The totals of one kernel, or of several added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub launches: u64,
    pub counted_launches: u64,
    pub timed_launches: u64,
    counts: Option<Total<6>>,
    nanos: Option<Total<1>>,
    occupancy: Weighted,
}

impl Estimate {
    /// `shapes` are those of one kernel.
    pub fn of(shapes: &[Observed]) -> Self {
        Self::of_each(shapes).fold(Self::default(), Self::plus)
    }

    /// The part of each shape in [`Self::of`].
    pub fn of_each(shapes: &[Observed]) -> impl Iterator<Item = Self> {
        let (mut counts, mut times) = (totals(shapes, Observed::counted), totals(shapes, Observed::timed));
        shapes.iter().map(move |observed| {
            let nanos = times.next();
            Self {
                launches: observed.launches,
                counted_launches: observed.samples.counted,
                timed_launches: observed.samples.timed,
                counts: counts.next(),
                nanos,
                occupancy: Weighted::of(nanos.iter().map(|time| (observed.occupancy(), time.sums[0] as f64))),
            }
        })
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            launches: self.launches.saturating_add(other.launches),
            counted_launches: self.counted_launches.saturating_add(other.counted_launches),
            timed_launches: self.timed_launches.saturating_add(other.timed_launches),
            counts: self.counts.into_iter().chain(other.counts).reduce(Total::plus),
            nanos: self.nanos.into_iter().chain(other.nanos).reduce(Total::plus),
            occupancy: self.occupancy.plus(other.occupancy),
        }
    }

    pub fn counts(&self) -> Option<Counts> {
        self.counts.map(|total| total.sums.into())
    }

    pub fn nanos(&self) -> Option<u64> {
        self.nanos.map(|total| total.sums[0])
    }

    pub fn totals(&self) -> Totals {
        let counts = self.counts();
        Totals {
            launches: self.launches,
            gpu_time_seconds: self.nanos().map(|nanos| seconds(nanos as f64)),
            gpu_time_seconds_error: self.nanos.map(|total| seconds(total.variance.sqrt())),
            warp_instructions: counts.map(|c| c.warp_instructions),
            warp_instructions_error: self.counts.map(|total| total.variance.sqrt()),
            thread_instructions: counts.map(|c| c.thread_instructions),
            sectors: counts.map(|c| c.sectors),
            ideal_sectors: counts.map(|c| c.ideal_sectors),
            branches: counts.map(|c| c.branches),
            divergent_branches: counts.map(|c| c.divergent_branches),
            occupancy: self.occupancy.mean(),
            coalescence: counts.and_then(|c| share(c.ideal_sectors as f64, c.sectors as f64)),
            branch_divergence: counts.and_then(|c| share(c.divergent_branches as f64, c.branches as f64)),
        }
    }
}

/// A kernel's theoretical occupancy, and what limits its heaviest shape. Shapes weigh by their GPU
/// time, or by their blocks if the kernel has none.
pub fn theoretical_occupancy(shapes: &[Observed]) -> (Option<f64>, Option<Limiter>) {
    let mut weights: Vec<f64> = totals(shapes, Observed::timed).map(|time| time.sums[0] as f64).collect();
    if weights.iter().all(|weight| *weight == 0.0) {
        weights = shapes.iter().map(|o| o.launches.max(1) as f64 * o.shape.blocks.max(1) as f64).collect();
    }
    let weighted = || shapes.iter().map(|observed| &observed.shape).zip(weights.iter().copied());
    let heaviest = weighted().filter(|(shape, _)| shape.limiter.is_some()).max_by(|a, b| a.1.total_cmp(&b.1));
    let occupancy = Weighted::of(weighted().map(|(shape, weight)| (shape.theoretical_occupancy, weight)));
    (occupancy.mean(), heaviest.and_then(|(shape, _)| shape.limiter))
}

/// The share of GPU time in kernels with counts. Launches whose time is unknown are taken to last
/// as long as the others do on average, and to have no counts.
pub fn coverage(covered_time: f64, time: f64, launches_with_time: f64, launches: f64) -> Option<f64> {
    Some(share(covered_time, time)? * share(launches_with_time, launches)?)
}

/// `None` when there is nothing to divide by.
pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

/// A [`ratio`] that cannot be more than 1.
pub fn share(part: f64, whole: f64) -> Option<f64> {
    ratio(part, whole).map(|ratio| ratio.min(1.0))
}
