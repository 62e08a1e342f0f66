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

/// A process's ratio is left out if the kernels behind it have less than this share of its GPU time.
const MIN_SHARE_BEHIND_A_RATIO: f64 = 0.05;

/// How the launches of a process divide by what is known of their kernels.
#[derive(Clone, Copy, Debug)]
pub struct LaunchSplit {
    pub all: f64,
    pub with_time: f64,
    pub with_only_counts: f64,
}

/// The share of GPU time in kernels with counts. Launches whose time is unknown are taken to last as long as the others
/// do on average.
pub fn coverage(covered_time: f64, time: f64, launches: LaunchSplit) -> Option<f64> {
    let of_timed = share(covered_time, time).map(|covered| covered * launches.with_time);
    let of_others = if launches.with_only_counts > 0.0 { Some(launches.with_only_counts) } else { None };
    share(combine(of_timed, of_others, |a, b| a + b)?, launches.all)
}

/// The share of a process's busy time that its timed kernels explain, where some kernel has no time. `None` unless that
/// kernel, as a resident one does, has evidently taken nearly all of the busy time.
pub fn explained_share(kernel_seconds: Option<f64>, busy_seconds: Option<f64>) -> Option<f64> {
    /// With a smaller excess, the process may only have waited for its turns on a shared GPU.
    const MAX_EXPLAINED_SHARE: f64 = 0.2;
    share(kernel_seconds?, busy_seconds?).filter(|it| *it < MAX_EXPLAINED_SHARE)
}

/// A process's `ratio`, unless the kernels behind it are known to have only a sliver of its time.
pub fn unless_sliver(ratio: Option<f64>, share_of_time: Option<f64>) -> Option<f64> {
    if share_of_time.is_some_and(|share| share < MIN_SHARE_BEHIND_A_RATIO) { None } else { ratio }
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

    pub fn weight(self) -> f64 {
        self.weight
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
