//! Exported counters. A report revises its totals as samples arrive; a counter cannot, so each
//! launch is booked once, at the estimate of that moment, and stays in the series that took it.

use std::ops::{AddAssign, Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::estimate::{self, Observed, Sampled};
use crate::snapshot::{DeviceUse, Text, Workload, seconds};

/// The name of what is added up for kernels, or processes, that have no series of their own.
pub const REST: &str = "(other)";
/// The most processes that have series of their own.
pub const MAX_EXPORTED: usize = 1024;
/// The most kernel rows of all processes together.
pub const HOST_ROWS: usize = 1280;
/// The most kernels of a process on a device that get a row of their own.
pub const TOP_KERNELS: usize = 10;
/// The most rows that it has at any time, besides the one for the rest.
pub const MAX_ROWS: usize = 2 * TOP_KERNELS;

/// What is added up. Times are in seconds.
#[derive(Clone, Copy, Debug)]
pub enum Sum {
    WarpInstructions,
    ThreadInstructions,
    Sectors,
    IdealSectors,
    Branches,
    DivergentBranches,
    Launches,
    LaunchesWithTime,
    Time,
    CoveredTime,
    OccupancyTime,
    OccupiedTime,
    /// Warp instructions without those booked late, which would show as a burst in a rate.
    TimelyInstructions,
    AllowanceTime,
    AllowedTime,
    CommunicationTime,
    /// Of hardware counters, with the GPU time inside them.
    Windows,
    SeenTime,
    /// The GPU time that was booked at those windows' rates, and what that gave.
    RatedTime,
    RatedWarpInstructions,
    RatedThreadInstructions,
    RatedSectors,
    RatedOccupiedTime,
}

const SUMS: usize = Sum::RatedOccupiedTime as usize + 1;

/// Each [`Sum`], or `None` until something is known of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<Option<f64>>")]
pub struct Sums([Option<f64>; SUMS]);

/// Another version may have more sums, or fewer. New ones go at the end.
impl From<Vec<Option<f64>>> for Sums {
    fn from(sums: Vec<Option<f64>>) -> Self {
        Self(std::array::from_fn(|index| sums.get(index).copied().flatten()))
    }
}

impl Sums {
    fn add(&mut self, index: usize, amount: f64) {
        *self.0[index].get_or_insert(0.0) += amount;
    }

    /// What was added since `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].map(|now| now - earlier.0[i].unwrap_or(0.0))))
    }

    /// Each sum, or `other`'s where it is unknown.
    #[must_use]
    pub fn or(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|i| self.0[i].or(other.0[i])))
    }
}

impl Index<Sum> for Sums {
    type Output = Option<f64>;

    fn index(&self, sum: Sum) -> &Option<f64> {
        &self.0[sum as usize]
    }
}

impl IndexMut<Sum> for Sums {
    fn index_mut(&mut self, sum: Sum) -> &mut Option<f64> {
        &mut self.0[sum as usize]
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        for (index, amount) in other.0.into_iter().enumerate() {
            if let Some(amount) = amount {
                self.add(index, amount);
            }
        }
    }
}

/// How far one measure of a shape has been booked.
#[derive(Clone, Copy, Debug)]
struct Booked<const N: usize> {
    launches: u64,
    samples: u64,
    sums: [u64; N],
}

impl<const N: usize> Default for Booked<N> {
    fn default() -> Self {
        Self { launches: 0, samples: 0, sums: [0; N] }
    }
}

impl<const N: usize> Booked<N> {
    /// Books the launches since last time at the recent mean. Without one, those sampled are booked
    /// as measured, and the others at the `mean` of all.
    fn advance(&mut self, launches: u64, sampled: Sampled<N>, mean: [f64; N]) -> (f64, [f64; N]) {
        let new_launches = launches.saturating_sub(self.launches) as f64;
        let new_samples = sampled.launches.saturating_sub(self.samples) as f64;
        // A sample may arrive after its launch was booked.
        let measured = if sampled.recent.is_some() { 0.0 } else { new_samples.min(new_launches) };
        let mean = sampled.recent.unwrap_or(mean);
        let amounts = std::array::from_fn(|i| {
            let new_sum = sampled.sums[i].saturating_sub(self.sums[i]) as f64;
            new_sum * estimate::share(measured, new_samples).unwrap_or(0.0) + (new_launches - measured) * mean[i]
        });
        *self = Self { launches: launches.max(self.launches), samples: sampled.launches, sums: sampled.sums };
        (new_launches, amounts)
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct ShapeBook {
    launches: u64,
    counts: Booked<6>,
    time: Booked<1>,
}

/// What has been booked of one kernel.
#[derive(Clone, Debug, Default)]
pub struct KernelBook(Vec<ShapeBook>);

/// For each shape, the launches that are booked at all, with their counts, and with their time.
pub type Bookmark = Vec<[u64; 3]>;

impl KernelBook {
    pub fn bookmark(&self) -> Bookmark {
        self.0.iter().map(|book| [book.launches, book.counts.launches, book.time.launches]).collect()
    }

    /// One that books only the launches after `bookmark`.
    pub fn resume(bookmark: &Bookmark) -> Self {
        let book = |&[launches, counts, time]: &[u64; 3]| ShapeBook {
            launches,
            counts: Booked { launches: counts, ..Booked::default() },
            time: Booked { launches: time, ..Booked::default() },
        };
        Self(bookmark.iter().map(book).collect())
    }

    /// Returns what to add to the counters. Launches of a kernel without samples wait for its first.
    pub fn advance(&mut self, shapes: &[Observed]) -> Sums {
        self.0.reserve_exact(shapes.len().saturating_sub(self.0.len()));
        self.0.resize(shapes.len(), ShapeBook::default());
        let mut count_means = estimate::means(shapes, Observed::counted);
        let mut time_means = estimate::means(shapes, Observed::timed);
        let mut sums = Sums::default();
        for (book, observed) in self.0.iter_mut().zip(shapes) {
            let launched = observed.launches.saturating_sub(book.launches);
            book.launches += launched;
            sums.add(Sum::Launches as usize, launched as f64);

            if let Some(mean) = count_means.as_mut().and_then(Iterator::next) {
                let (booked, counts) = book.counts.advance(observed.launches, observed.counted(), mean);
                counts.into_iter().enumerate().for_each(|(index, amount)| sums.add(index, amount));
                let timely = estimate::share(launched as f64, booked).unwrap_or(0.0);
                sums.add(Sum::TimelyInstructions as usize, counts[0] * timely);
            }
            if let Some(mean) = time_means.as_mut().and_then(Iterator::next) {
                let (booked, [nanos]) = book.time.advance(observed.launches, observed.timed(), mean);
                let time = seconds(nanos);
                sums.add(Sum::LaunchesWithTime as usize, booked);
                sums.add(Sum::Time as usize, time);
                sums.add(Sum::CoveredTime as usize, if count_means.is_some() { time } else { 0.0 });
                if let Some(occupancy) = observed.recent_occupancy() {
                    sums.add(Sum::OccupancyTime as usize, time);
                    sums.add(Sum::OccupiedTime as usize, time * occupancy);
                }
                if let Some(allowed) = observed.shape.theoretical_occupancy {
                    sums.add(Sum::AllowanceTime as usize, time);
                    sums.add(Sum::AllowedTime as usize, time * allowed);
                }
            }
        }
        sums
    }
}

/// Everything that is exported of one process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessCounters {
    /// Tells apart programs with the same PID, or with none, and one program before and after
    /// the aggregator restarted.
    pub instance: u64,
    pub pid: Option<u32>,
    pub uid: u32,
    pub name: Text,
    pub workload: Workload,
    pub cpu_cores: Option<f64>,
    /// Another aggregator sends these.
    pub exported_elsewhere: bool,
    pub running: bool,
    pub started_unix_nanos: u64,
    pub ended_unix_nanos: Option<u64>,
    pub wall_seconds: f64,
    pub overhead_seconds: f64,
    pub unlisted_launches: u64,
    pub opaque_graph_launches: u64,
    /// Whether it gets the windows of hardware counters that it was asked for.
    pub gets_windows: Option<bool>,
    pub devices: Vec<DeviceCounters>,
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
    const OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    const PRIME: u64 = 0x0100_0000_01b3;
    format!("{:016x}", symbol.bytes().fold(OFFSET_BASIS, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(PRIME)))
}
