//! The cumulative sums that are exported as counters.
//!
//! A report revises its totals as samples arrive. A monotonic counter cannot, so each launch is accumulated once, at
//! the estimate of that moment, and stays in the series that took it.

use std::ops::{AddAssign, Index, IndexMut};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use warpmeter_proto::text::fnv1a;
use warpmeter_proto::{CopyKind, Counter, FlopType, Flops};

use super::flops::FlopPeriod;
use super::ratios::{self, CounterRatios, LaunchSplit, ratio, share, unless_sliver};
use super::snapshot::{Bound, DeviceUse, Quiet, Text, Workload};

/// The name of what is added up for kernels, or processes, that have no series of their own.
pub const REST: &str = "(other)";
/// The most processes that have series of their own, but for [`USER_SHARE`].
pub const MAX_EXPORTED: usize = 1024;
/// A user with fewer than this gets series even so, until the host has twice [`MAX_EXPORTED`].
pub const USER_SHARE: usize = 64;
/// The most kernel rows of all processes together.
pub const HOST_ROWS: usize = 1280;
/// The most kernels of a process on a device that get a row of their own.
pub const TOP_KERNELS: usize = 10;
/// The most rows that it has at any time, besides the one for the rest.
pub const MAX_ROWS: usize = 2 * TOP_KERNELS;

macro_rules! sums {
    ($($(#[$doc:meta])* $id:ident = $slot:literal,)*) => {
        /// What is added up. Times are in seconds. The catalogue's help texts describe the exported ones.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Sum {
            /// What counting twins count.
            Count(Counter),
            /// It is absent until there are some of that type.
            Flops(FlopType),
            /// Likewise.
            CopiedBytes(CopyKind),
            $($(#[$doc])* $id,)*
        }

        impl Sum {
            const NAMED: &[Self] = &[$(Self::$id),*];

            /// Its index in the array that recordings and the agent's socket have.
            const fn slot(self) -> usize {
                match self {
                    Self::Count(counter) => counter_slot(counter),
                    Self::Flops(kind) => FIRST_FLOPS_SLOT + 2 * kind as usize,
                    Self::CopiedBytes(kind) => FIRST_COPY_SLOT + 2 * kind as usize,
                    $(Self::$id => $slot,)*
                }
            }
        }
    };
}

// Slots are a stored format, and never change. A new sum takes the next even one: odd ones are for counters.
sums! {
    Launches = 6,
    LaunchesWithTime = 7,
    Time = 8,
    CoveredTime = 9,
    OccupancyTime = 10,
    OccupiedTime = 11,
    /// Warp instructions, without those of launches that had to wait for their kernel's first sample. Those arrive all
    /// at once, and would show as a burst in a rate.
    TimelyInstructions = 12,
    AllowanceTime = 13,
    AllowedTime = 14,
    CommunicationTime = 15,
    /// Windows of hardware counters.
    HwWindows = 16,
    /// The GPU time inside those windows.
    HwSeenTime = 17,
    /// The GPU time to which the windows' rates were applied. The next four are the results.
    HwTime = 18,
    HwWarpInstructions = 19,
    HwThreadInstructions = 20,
    HwSectors = 21,
    HwOccupiedTime = 22,
    FlopsCoveredTime = 42,
    TensorTime = 44,
    UpperBoundFlops = 46,
    /// These two are without the FLOPs of earlier launches that have only now become known, as `TimelyInstructions` is.
    TimelyFlops = 48,
    TimelyTensorTime = 50,
    /// These eight add up to the wall time that was sampled.
    ComputeWallTime = 62,
    CommunicationWallTime = 64,
    CopyWallTime = 66,
    IdleForHost = 68,
    IdleForSynchronization = 70,
    IdleForLaunches = 72,
    IdleForAllocation = 74,
    IdleForPeers = 76,
    /// The part of `IdleForHost` that recurs in a loop.
    StarvedTime = 78,
    /// The sampled wall time again, by what the verdict was at the time. Each is absent until it has some.
    BoundByCompute = 80,
    BoundByMemory = 82,
    BoundByHost = 84,
    BoundByLaunches = 86,
    BoundByCopies = 88,
    BoundByCommunication = 90,
    BoundByNothing = 92,
    /// The part of [`Sums::busy_seconds`] in which a kernel without a time, as a resident one, evidently kept running.
    BusyBesideUntimedKernel = 94,
}

impl Sum {
    /// These two are in the order of the parts of a [`TimeSplit`](super::snapshot::TimeSplit), and of its idle time.
    pub const ACTIVITIES: [Self; 3] = [Self::ComputeWallTime, Self::CommunicationWallTime, Self::CopyWallTime];
    pub const IDLE_CAUSES: [Self; 5] = [
        Self::IdleForHost,
        Self::IdleForSynchronization,
        Self::IdleForLaunches,
        Self::IdleForAllocation,
        Self::IdleForPeers,
    ];
    /// Each with its verdict, and that one's name.
    pub const BY_VERDICT: [(Self, &Bound, &str); 7] = [
        (Self::BoundByCompute, &Bound::Compute, "compute"),
        (Self::BoundByMemory, &Bound::Memory, "memory"),
        (Self::BoundByHost, &Bound::Host, "host"),
        (Self::BoundByLaunches, &Bound::Launches, "launches"),
        (Self::BoundByCopies, &Bound::Copies, "copies"),
        (Self::BoundByCommunication, &Bound::Communication, "communication"),
        (Self::BoundByNothing, &Bound::Idle, "idle"),
    ];
}

const SLOTS_IN_FIRST_RELEASE: usize = 23;
/// The types of FLOPs have the even slots from this one to 40. A further type needs a slot at the end.
const FIRST_FLOPS_SLOT: usize = 24;
const _: () = assert!(Sum::Flops(FlopType::ALL[FlopType::COUNT - 1]).slot() < Sum::FlopsCoveredTime.slot());

/// Likewise for the kinds of copies, up to 60.
const FIRST_COPY_SLOT: usize = 52;
const _: () = assert!(Sum::CopiedBytes(CopyKind::ALL[CopyKind::COUNT - 1]).slot() < Sum::ComputeWallTime.slot());

/// The first release's counters have the first slots. Later ones have the odd slots after that release's last.
const fn counter_slot(counter: Counter) -> usize {
    match (counter as usize).checked_sub(Counter::IN_FIRST_RELEASE) {
        None => counter as usize,
        Some(appended) => SLOTS_IN_FIRST_RELEASE + 2 * appended,
    }
}

const SLOTS: usize = {
    let last_named = Sum::NAMED[Sum::NAMED.len() - 1].slot();
    let last_counter = counter_slot(Counter::ALL[Counter::COUNT - 1]);
    1 + if last_named > last_counter { last_named } else { last_counter }
};

/// Each [`Sum`], or `None` until something is known of it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(from = "Vec<Option<f64>>")]
pub struct Sums([Option<f64>; SLOTS]);

impl Default for Sums {
    fn default() -> Self {
        Self([None; SLOTS])
    }
}

/// Unknown sums at the end are left out, down to the first release's length.
impl Serialize for Sums {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let known = self.0.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.0[..known.max(SLOTS_IN_FIRST_RELEASE)].serialize(serializer)
    }
}

/// Another version may have stored more sums, or fewer.
impl From<Vec<Option<f64>>> for Sums {
    fn from(sums: Vec<Option<f64>>) -> Self {
        Self(std::array::from_fn(|slot| sums.get(slot).copied().flatten()))
    }
}

impl Sums {
    pub fn add(&mut self, sum: Sum, amount: f64) {
        *self[sum].get_or_insert(0.0) += amount;
    }

    pub fn add_flops(&mut self, flops: Flops) {
        for kind in FlopType::ALL.into_iter().filter(|kind| flops[*kind] > 0.0) {
            self.add(Sum::Flops(kind), flops[kind]);
        }
    }

    /// Of all types. `None` until there are some.
    pub fn flops(&self) -> Option<f64> {
        FlopType::ALL.into_iter().filter_map(|kind| self[Sum::Flops(kind)]).reduce(|a, b| a + b)
    }

    /// What was added since `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].map(|now| now - earlier.0[i].unwrap_or(0.0))))
    }

    /// Raises each sum to `now`'s if that is higher, and returns the gains.
    pub fn raise_to(&mut self, now: &Self) -> Self {
        Self(std::array::from_fn(|i| {
            let before = now.0[i].map(|_| self.0[i].unwrap_or(0.0))?;
            Some(*self.0[i].insert(before.max(now.0[i]?)) - before)
        }))
    }

    /// Takes from each sum, and from `other`'s, as much as both have.
    pub fn cancel(&mut self, other: &mut Self) {
        for pair in self.0.iter_mut().zip(&mut other.0) {
            if let (Some(ours), Some(theirs)) = pair {
                let common = ours.min(*theirs);
                (*ours, *theirs) = (*ours - common, *theirs - common);
            }
        }
    }

    pub fn instructions_per_second(&self, wall_seconds: f64) -> Option<f64> {
        ratio(self[Sum::TimelyInstructions]?, wall_seconds)
    }

    pub fn occupancy(&self) -> Option<f64> {
        let occupancy_time = self[Sum::OccupancyTime]?;
        let share_of_time =
            share(occupancy_time, self[Sum::Time]?).map(|it| it * self.explained_share().unwrap_or(1.0));
        unless_sliver(share(self[Sum::OccupiedTime]?, occupancy_time), share_of_time)
    }

    /// The wall time in which kernels ran.
    pub fn busy_seconds(&self) -> f64 {
        [Sum::ComputeWallTime, Sum::CommunicationWallTime].into_iter().filter_map(|sum| self[sum]).sum()
    }

    fn explained_share(&self) -> Option<f64> {
        ratios::explained_share(self[Sum::Time], self[Sum::BusyBesideUntimedKernel])
    }

    /// Whether nearly all launches have a time. Otherwise those that lack one may be most of the work.
    fn is_timed(&self) -> bool {
        self[Sum::LaunchesWithTime] >= self[Sum::Launches].map(|launches| 0.95 * launches)
    }

    /// Its GPU time, unless kernels that were never timed may be most of the work.
    pub fn whole_time(&self) -> Option<f64> {
        self[Sum::Time].filter(|_| self.is_timed() && self.explained_share().is_none())
    }

    /// One of its [`CounterRatios`], unless its kernels with counts have only a sliver of its time.
    pub fn covered_ratio(&self, ratio: fn(&Self) -> Option<f64>) -> Option<f64> {
        unless_sliver(ratio(self), if self.is_timed() { self.coverage(0) } else { None })
    }

    pub fn theoretical_occupancy(&self) -> Option<f64> {
        share(self[Sum::AllowedTime]?, self[Sum::AllowanceTime]?)
    }

    pub fn hw_occupancy(&self) -> Option<f64> {
        share(self[Sum::HwOccupiedTime]?, self[Sum::HwTime]?)
    }

    pub fn hw_seen_share(&self) -> Option<f64> {
        share(self[Sum::HwSeenTime]?, self[Sum::Time]?)
    }

    /// `unlisted_launches` are those of the same period that no sum includes.
    pub fn coverage(&self, unlisted_launches: u64) -> Option<f64> {
        self.coverage_of(self[Sum::CoveredTime]?, self[Sum::Time]?, unlisted_launches)
    }

    /// Likewise. Communication's time counts neither for it nor against it.
    pub fn flops_coverage(&self, unlisted_launches: u64) -> Option<f64> {
        let time = self[Sum::Time]? - self[Sum::CommunicationTime].unwrap_or(0.0);
        self.coverage_of(self[Sum::FlopsCoveredTime]?, time, unlisted_launches)
    }

    fn coverage_of(&self, covered_time: f64, time: f64, unlisted_launches: u64) -> Option<f64> {
        let all = self[Sum::Launches]? + unlisted_launches as f64;
        let launches = LaunchSplit { all, with_time: self[Sum::LaunchesWithTime]?, with_only_counts: 0.0 };
        Some(ratios::coverage(covered_time, time, launches)? * self.explained_share().unwrap_or(1.0))
    }

    /// For sums that were added in the last `wall_seconds`.
    pub fn flop_period(&self, wall_seconds: f64) -> FlopPeriod {
        FlopPeriod {
            flops: self[Sum::TimelyFlops],
            upper_bound_flops: self[Sum::UpperBoundFlops].unwrap_or(0.0),
            tensor_seconds: self[Sum::TimelyTensorTime],
            coverage: self.flops_coverage(0),
            wall_seconds,
            is_idle: self[Sum::Launches] == Some(0.0),
        }
    }
}

impl CounterRatios for Sums {
    fn count(&self, counter: Counter) -> Option<f64> {
        self[Sum::Count(counter)]
    }
}

impl Index<Sum> for Sums {
    type Output = Option<f64>;

    fn index(&self, sum: Sum) -> &Option<f64> {
        &self.0[sum.slot()]
    }
}

impl IndexMut<Sum> for Sums {
    fn index_mut(&mut self, sum: Sum) -> &mut Option<f64> {
        &mut self.0[sum.slot()]
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        for (ours, theirs) in self.0.iter_mut().zip(other.0) {
            if let Some(amount) = theirs {
                *ours.get_or_insert(0.0) += amount;
            }
        }
    }
}

/// Everything that is exported of one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessCounters {
    /// Tells apart programs with the same PID, or with none. Every aggregator gives a process the same one.
    pub instance: u64,
    pub pid: Option<u32>,
    pub uid: u32,
    pub name: Text,
    pub workload: Workload,
    pub cpu_cores: Option<f64>,
    /// Another aggregator sends these.
    pub exported_elsewhere: bool,
    /// What `warpmeter run` had delivered when the agent took over from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_by_run: Option<Arc<Self>>,
    /// It started before the aggregator, so an earlier one may have exported it.
    #[serde(skip)]
    pub predates_aggregator: bool,
    /// Its counters when the last agent stopped, if that stopped cleanly.
    #[serde(skip)]
    pub at_handover: Option<Arc<Self>>,
    /// Neither running nor ended is one that the last agent followed, and that has not reconnected.
    pub running: bool,
    pub started_unix_nanos: u64,
    pub ended_unix_nanos: Option<u64>,
    pub wall_seconds: f64,
    pub overhead_seconds: f64,
    pub unlisted_launches: u64,
    pub opaque_graph_launches: u64,
    /// Whether it gets the windows of hardware counters that it was asked for.
    pub gets_windows: Option<bool>,
    /// Without its kernel and its stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet: Option<Quiet>,
    pub devices: Vec<DeviceCounters>,
}

impl ProcessCounters {
    /// A copy, which allocates nothing.
    #[must_use]
    pub fn without_devices(&self) -> Self {
        Self {
            name: self.name.clone(),
            workload: self.workload.clone(),
            sent_by_run: self.sent_by_run.clone(),
            at_handover: self.at_handover.clone(),
            quiet: self.quiet.clone(),
            devices: Vec::new(),
            ..*self
        }
    }

    /// As `clone_from`, but it keeps its own lists' memory.
    pub fn copy_from(&mut self, other: &Self) {
        let mut devices = std::mem::take(&mut self.devices);
        devices.resize_with(other.devices.len(), DeviceCounters::default);
        for (ours, theirs) in devices.iter_mut().zip(&other.devices) {
            (ours.usage, ours.sums, ours.rest) = (theirs.usage.clone(), theirs.sums, theirs.rest);
            ours.rows.clone_from(&theirs.rows);
        }
        *self = Self { devices, ..other.without_devices() };
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceCounters {
    pub usage: DeviceUse,
    pub sums: Sums,
    pub rows: Vec<KernelRow>,
    /// What kernels added while they had no row.
    pub rest: Sums,
}

impl DeviceCounters {
    /// What was added on this device since an `earlier` reading of its process.
    pub fn sums_since(&self, earlier: &ProcessCounters) -> Sums {
        let earlier = earlier.devices.iter().find(|other| other.usage.device == self.usage.device);
        self.sums.since(&earlier.map(|earlier| earlier.sums).unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelRow {
    /// A hash of its symbol.
    pub id: Text,
    /// The short one.
    pub name: Text,
    pub sums: Sums,
}

/// Tells apart kernels whose short names are alike: the symbol's 64-bit FNV-1a hash, which is the
/// same on every host and in every version.
pub fn kernel_id(symbol: &str) -> String {
    format!("{:016x}", fnv1a(symbol.bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sum_has_a_slot_of_its_own() {
        let mut sums = Sums::default();
        let lists: [&[Sum]; 4] = [
            &Counter::ALL.map(Sum::Count),
            &FlopType::ALL.map(Sum::Flops),
            &CopyKind::ALL.map(Sum::CopiedBytes),
            Sum::NAMED,
        ];
        for sum in lists.into_iter().flatten() {
            assert_eq!(sums[*sum].replace(1.0), None, "{sum:?}");
        }
    }
}
