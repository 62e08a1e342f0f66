//! The counters that a counting twin measures, each defined once.
//!
//! The samples in a region, the agent's estimates and cumulative sums, the report's JSON, the exported metrics and
//! Python's types all follow from the table below. To add a counter, append a row, and tell the library where the twin
//! leaves its value: the compiler points to the place.

use std::ops::{AddAssign, Index, IndexMut};

/// What all outputs need to know of a [`Counter`].
#[derive(Clone, Copy, Debug)]
pub struct CounterInfo {
    /// The field in the report's JSON and in Python.
    pub name: &'static str,
    /// The metric of a process on a device.
    pub process_metric: &'static str,
    /// The metric of one kernel.
    pub kernel_metric: &'static str,
    /// In UCUM, as OpenTelemetry asks.
    pub unit: &'static str,
    pub help: &'static str,
    /// A counter that this one never exceeds. A reader rejects samples in which it does.
    pub upper_bound: Option<Counter>,
}

macro_rules! counters {
    ($($id:ident = $name:literal, $unit:literal, $help:literal, $upper_bound:expr;)*) => {
        /// A quantity that a counting twin adds up over one launch.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $(#[doc = $help] $id,)*
        }

        impl Counter {
            pub const ALL: [Self; Self::COUNT] = [$(Self::$id),*];
            pub const COUNT: usize = [$($name),*].len();

            pub const fn info(self) -> CounterInfo {
                match self {
                    $(Self::$id => CounterInfo {
                        name: $name,
                        process_metric: concat!("process.gpu.", $name),
                        kernel_metric: concat!("gpu.kernel.", $name),
                        unit: $unit,
                        help: $help,
                        upper_bound: $upper_bound,
                    },)*
                }
            }
        }
    };
}

// Only append: a row's number identifies the counter in regions and in recordings.
counters! {
    WarpInstructions = "warp_instructions", "{instruction}", "Instructions executed by warps.", None;
    ThreadInstructions = "thread_instructions", "{instruction}", "Instructions executed by threads.", None;
    Sectors = "sectors", "{sector}", "32-byte sectors that global memory accesses touched.", None;
    IdealSectors = "ideal_sectors", "{sector}", "The fewest sectors that could have served those accesses.",
        Some(Self::Sectors);
    Branches = "branches", "{branch}", "Conditional branches executed by warps.", None;
    DivergentBranches = "divergent_branches", "{branch}", "Conditional branches whose lanes went both ways.",
        Some(Self::Branches);
}

impl Counter {
    /// How many counters the first release had. Stored formats keep those in fixed places, and append the others.
    pub const IN_FIRST_RELEASE: usize = 6;

    /// The counter whose standard error is tracked. A kernel "has counts" if it has this one.
    pub const PRIMARY: Self = Self::WarpInstructions;
}

/// One value for each [`Counter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PerCounter<T>([T; Counter::COUNT]);

/// What a counting twin has counted, in one launch or in several.
pub type Counts = PerCounter<u64>;

impl<T> PerCounter<T> {
    pub fn from_fn(value: impl FnMut(Counter) -> T) -> Self {
        Self(Counter::ALL.map(value))
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> PerCounter<U> {
        PerCounter(self.0.map(convert))
    }

    /// For arithmetic that treats all counters alike. [`Self::from_array`] is its inverse.
    pub fn into_array(self) -> [T; Counter::COUNT] {
        self.0
    }

    pub fn from_array(values: [T; Counter::COUNT]) -> Self {
        Self(values)
    }
}

impl<T: PartialOrd> PerCounter<T> {
    /// Whether no counter exceeds its [`CounterInfo::upper_bound`].
    pub(crate) fn is_within_bounds(&self) -> bool {
        Counter::ALL.into_iter().all(|counter| counter.info().upper_bound.is_none_or(|it| self[counter] <= self[it]))
    }
}

impl<T: Default> Default for PerCounter<T> {
    fn default() -> Self {
        Self::from_fn(|_| T::default())
    }
}

impl<T> Index<Counter> for PerCounter<T> {
    type Output = T;

    fn index(&self, counter: Counter) -> &T {
        &self.0[counter as usize]
    }
}

impl<T> IndexMut<Counter> for PerCounter<T> {
    fn index_mut(&mut self, counter: Counter) -> &mut T {
        &mut self.0[counter as usize]
    }
}

/// Counters that are not named get the default value.
impl<T: Default> FromIterator<(Counter, T)> for PerCounter<T> {
    fn from_iter<I: IntoIterator<Item = (Counter, T)>>(values: I) -> Self {
        let mut all = Self::default();
        for (counter, value) in values {
            all[counter] = value;
        }
        all
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = Self::from_fn(|counter| self[counter].saturating_add(other[counter]));
    }
}
