//! Means over all launches of a shape, from samples with unequal chances, by inverse-probability weighting (Hájek's
//! estimator).
//!
//! Each sample weighs as much as the launches that it stands for. So a shape's first launches, which are sampled densely,
//! do not outweigh its later ones. The samples of one sync slot may be alike, so errors are also worked out with periods
//! as clusters, and the larger error is given.
//!
//! The error grows where no sample stands for some launches, as after a pause. Exported counters do not use the overall
//! mean: they take each launch at its shape's mean of the last few seconds.

use warpmeter_proto::{Counter, Counts, FlopType, Flops, PerCounter, Samples, TimeMeans, Weighting};

use super::Selection;

/// A few samples that agree prove little. Errors allow for one more that is off by this share.
const PRIOR_SPREAD: f64 = 0.25;
/// The recent mean is over about this many seconds, but no one sample reduces the weight of the earlier ones below `MIN_DECAY`.
const RECENT_MEMORY: f64 = 2.0;
const MIN_DECAY: f64 = 0.75;

/// Weighted sums of `N` quantities.
#[derive(Clone, Copy, Debug)]
struct Sums<const N: usize> {
    weight: f64,
    values: [f64; N],
}

impl<const N: usize> Default for Sums<N> {
    fn default() -> Self {
        Self { weight: 0.0, values: [0.0; N] }
    }
}

impl<const N: usize> Sums<N> {
    fn add(&mut self, decay: f64, weight: f64, values: [f64; N]) {
        self.weight = self.weight * decay + weight;
        self.values = std::array::from_fn(|i| self.values[i] * decay + weight * values[i]);
    }

    fn means(&self) -> [f64; N] {
        self.values.map(|sum| sum / self.weight)
    }
}

/// Over clusters of samples, the sums of weight squared, weight times total, and total squared.
#[derive(Clone, Copy, Debug, Default)]
struct Clusters {
    count: f64,
    products: [f64; 3],
}

impl Clusters {
    fn with(self, Sums { weight, values: [total] }: Sums<1>) -> Self {
        let new = [weight * weight, weight * total, total * total];
        Self {
            count: self.count + f64::from(weight > 0.0),
            products: std::array::from_fn(|i| self.products[i] + new[i]),
        }
    }

    /// The variance of the weighted total, if the clusters are independent.
    fn variance(&self, mean: f64) -> f64 {
        let [weights, mixed, totals] = self.products;
        (totals - 2.0 * mean * mixed + mean * mean * weights) * self.count / (self.count - 1.0).max(1.0)
    }
}

/// Errors are those of the quantity with the index `PRIMARY`.
#[derive(Clone, Debug, Default)]
struct Series<const N: usize, const PRIMARY: usize> {
    all: Sums<N>,
    recent: Sums<N>,
    latest: f64,
    /// The primary quantity and its square, each sample weighing 1, and the squares of the true weights.
    unweighted: Sums<2>,
    weight_squares: f64,
    earlier_periods: Clusters,
    period: (u64, Sums<1>),
}

impl<const N: usize, const PRIMARY: usize> Series<N, PRIMARY> {
    fn add(&mut self, selection: Selection, values: [f64; N]) {
        self.all.add(1.0, selection.weight, values);
        self.recent.add(
            ((self.latest - selection.now) / RECENT_MEMORY).exp().clamp(MIN_DECAY, 1.0),
            selection.weight,
            values,
        );
        self.latest = selection.now;
        self.unweighted.add(1.0, 1.0, [values[PRIMARY], values[PRIMARY] * values[PRIMARY]]);
        self.weight_squares += selection.weight * selection.weight;
        if self.period.0 != selection.period {
            self.earlier_periods = self.earlier_periods.with(self.period.1);
            self.period = (selection.period, Sums::default());
        }
        self.period.1.add(1.0, selection.weight, [values[PRIMARY]]);
    }

    /// The variance of one launch, over the square of the mean.
    fn spread(&self) -> f64 {
        let (count, [mean, square]) = (self.unweighted.weight, self.unweighted.means());
        let seen = if mean > 0.0 { (square / (mean * mean) - 1.0).max(0.0) * count } else { 0.0 };
        (seen + PRIOR_SPREAD * PRIOR_SPREAD) / (count - 1.0).max(1.0)
    }

    /// The variance of the mean: by this `spread` or by how periods differ, whichever is more.
    fn variance(&self, spread: f64) -> f64 {
        let mean = self.all.means()[PRIMARY];
        let by_periods = self.earlier_periods.with(self.period.1).variance(mean);
        by_periods.max(spread * mean * mean * self.weight_squares) / self.all.weight.powi(2)
    }

    fn as_unweighted(&self, spread: f64) -> Unweighted<N> {
        let (count, means) = (self.unweighted.weight, self.all.means());
        let squares = count * (means[PRIMARY].powi(2) + (count - 1.0) * self.variance(spread));
        Unweighted {
            count: count as u64,
            sums: means.map(|mean| mean * count),
            squares,
            represented: self.all.weight as f32,
            recent: self.recent.means().map(|it| it as f32),
        }
    }
}

/// The sums of unweighted samples with the same means and error as a [`Series`], and its [`Weighting`].
struct Unweighted<const N: usize> {
    count: u64,
    sums: [f64; N],
    squares: f64,
    represented: f32,
    recent: [f32; N],
}

/// A shape's selected launches.
#[derive(Clone, Debug, Default)]
pub struct WeightedSamples {
    counts: Series<{ Counter::COUNT }, { Counter::PRIMARY as usize }>,
    flops: Series<{ FlopType::COUNT }, 0>,
    /// Of `[nanos, occupancy_nanos, occupied_nanos]`.
    time: Series<3, 0>,
}

impl WeightedSamples {
    pub fn add_counts(&mut self, samples: &mut Samples, selection: Selection, counts: Counts, flops: Option<Flops>) {
        self.counts.add(selection, counts.into_array().map(|count| count as f64));
        // Timing costs less, and so may have come across a rare kind of launch that counting has not.
        let spread = self.counts.spread().max(self.time.spread());
        let Unweighted { count, sums, squares, represented, recent } = self.counts.as_unweighted(spread);
        samples.counted = count;
        samples.counts = Counts::from_array(sums.map(|sum| sum.round() as u64));
        samples.warp_instruction_squares = squares;
        samples.counts_weighting = Some(Weighting { represented, recent: PerCounter::from_array(recent) });

        if let Some(flops) = flops {
            self.flops.add(selection, flops.0);
        }
        samples.flops = None;
        if self.flops.unweighted.weight == self.counts.unweighted.weight {
            let Unweighted { sums, recent, .. } = self.flops.as_unweighted(spread);
            (samples.flops, samples.recent_flops) = (Some(Flops(sums)), recent);
        }
    }

    pub fn add_time(&mut self, samples: &mut Samples, selection: Selection, nanos: u64, occupancy: Option<f64>) {
        let nanos = nanos as f64;
        let (occupancy_nanos, occupied_nanos) = occupancy.map_or((0.0, 0.0), |occupancy| (nanos, occupancy * nanos));
        self.time.add(selection, [nanos, occupancy_nanos, occupied_nanos]);

        let Unweighted { count, sums, squares, represented, recent } = self.time.as_unweighted(self.time.spread());
        let [nanos, occupancy_nanos, occupied_nanos] = sums;
        samples.timed = count;
        samples.nanos = nanos.round() as u64;
        samples.nano_squares = squares;
        samples.occupancy_nanos = occupancy_nanos.round() as u64;
        let mean_occupancy = if occupancy_nanos > 0.0 { occupied_nanos / occupancy_nanos } else { 0.0 };
        samples.occupied_nanos = mean_occupancy * samples.occupancy_nanos as f64;

        let [nanos, occupancy_nanos, occupied_nanos] = recent;
        let recent = TimeMeans { nanos, occupancy_nanos, occupied_nanos };
        samples.time_weighting = Some(Weighting { represented, recent });
    }
}
