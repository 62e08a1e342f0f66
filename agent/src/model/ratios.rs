//! Ratios of counts and times. Reports, metrics and `top` all use these definitions.

use warpmeter_proto::Counter;

/// `None` when there is nothing to divide by.
pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    if whole > 0.0 { Some(part / whole) } else { None }
}

/// A [`ratio`] that cannot be more than 1.
pub fn share(part: f64, whole: f64) -> Option<f64> {
    ratio(part, whole).map(|ratio| ratio.min(1.0))
}

/// The ratios of counters, for anything that has a value of each.
pub trait CounterRatios {
    /// `None` if it is unknown.
    fn count(&self, counter: Counter) -> Option<f64>;

    fn coalescence(&self) -> Option<f64> {
        share(self.count(Counter::IdealSectors)?, self.count(Counter::Sectors)?)
    }

    fn branch_divergence(&self) -> Option<f64> {
        share(self.count(Counter::DivergentBranches)?, self.count(Counter::Branches)?)
    }

    /// The mean number of a warp's lanes that execute an instruction.
    fn active_lanes(&self) -> Option<f64> {
        ratio(self.count(Counter::ThreadInstructions)?, self.count(Counter::WarpInstructions)?)
    }

    fn sectors_per_instruction(&self) -> Option<f64> {
        ratio(self.count(Counter::Sectors)?, self.count(Counter::WarpInstructions)?)
    }

    fn per_second(&self, counter: Counter, seconds: f64) -> Option<f64> {
        ratio(self.count(counter)?, seconds)
    }
}

/// The share of GPU time in kernels with counts. Launches whose time is unknown are taken to last
/// as long as the others do on average, and to have no counts.
pub fn coverage(covered_time: f64, time: f64, launches_with_time: f64, launches: f64) -> Option<f64> {
    Some(share(covered_time, time)? * share(launches_with_time, launches)?)
}

/// A weighted mean of shares, such as occupancies by GPU time. It keeps its two sums, so that means can be merged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WeightedMean {
    sum: f64,
    weight: f64,
}

impl WeightedMean {
    /// Of pairs of a share and its weight. It leaves out those in which either is unknown.
    pub fn of(pairs: impl IntoIterator<Item = (Option<f64>, Option<f64>)>) -> Self {
        let known = pairs.into_iter().filter_map(|(share, weight)| share.zip(weight));
        known.map(|(share, weight)| Self { sum: share * weight, weight }).fold(Self::default(), Self::plus)
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { sum: self.sum + other.sum, weight: self.weight + other.weight }
    }

    pub fn value(self) -> Option<f64> {
        share(self.sum, self.weight)
    }
}

/// Combines two values of which either may be unknown. The result is unknown only if both are.
pub fn combine<T>(a: Option<T>, b: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(both(a, b)),
        (a, b) => a.or(b),
    }
}
