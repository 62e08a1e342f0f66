//! The figures that follow from FLOPs: rates, shares of a peak, and how much of a process they cover.

use serde::de::Deserializer;
use serde::ser::Serializer;
use serde::{Deserialize, Serialize};
use warpmeter_proto::{FlopType, Flops};

use super::in_place::find_or_add;
use super::peaks::Peaks;
use super::ratios::{self, LaunchSplit, combine, ratio, share, unless_sliver};
use super::snapshot::{DeviceUse, KernelOrigin};

/// A process's FLOPs are called an upper bound if this share of them is one.
const MIN_UPPER_BOUND_SHARE: f64 = 0.01;
/// A process works on a GPU that has this share of its launches or of its GPU time. Many a rank also launches a few
/// kernels on GPU 0, which must not halve its utilisation.
const MIN_WORKING_SHARE: f64 = 0.01;

/// A value for each [`FlopType`]. In JSON it is an object, in which a type that is missing has the default value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ByFlopType<T>(pub [T; FlopType::COUNT]);

impl<T: Serialize> Serialize for ByFlopType<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(FlopType::ALL.map(FlopType::name).into_iter().zip(&self.0))
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for ByFlopType<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = std::collections::BTreeMap::<String, T>::deserialize(deserializer)?;
        Ok(Self(FlopType::ALL.map(|kind| fields.remove(kind.name()).unwrap_or_default())))
    }
}

/// What a process did in a period, on all its GPUs or on one.
#[derive(Clone, Copy, Debug, Default)]
pub struct FlopPeriod {
    pub flops: Option<f64>,
    /// The part of `flops` that is only an upper bound.
    pub upper_bound_flops: f64,
    /// The time that a GPU's tensor cores would take for them at their peak. With several GPUs, the mean.
    pub tensor_seconds: Option<f64>,
    pub coverage: Option<f64>,
    pub wall_seconds: f64,
    /// It launched nothing, so there is nothing to cover.
    pub is_idle: bool,
}

/// A process's rates. Both are over wall time, and leave out the kernels whose FLOPs are unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FlopRates {
    pub flops_per_second: Option<f64>,
    pub tensor_utilization: Option<f64>,
    /// The share of GPU time, other than communication's, in launches whose FLOPs are known.
    pub flops_coverage: Option<f64>,
    /// The rates include FLOPs that masks or lengths on the device may have spared.
    pub flops_are_upper_bound: bool,
}

impl FlopPeriod {
    /// A rate is left out if it would describe an unknown part of the process, or only a sliver.
    pub fn rates(self) -> FlopRates {
        let can_tell = self.coverage.is_some() || self.is_idle;
        let given = |rate: Option<f64>| if can_tell { unless_sliver(rate, self.coverage) } else { None };
        let bounded = self.flops.and_then(|flops| share(self.upper_bound_flops, flops));
        FlopRates {
            flops_per_second: given(self.flops.and_then(|flops| ratio(flops, self.wall_seconds))),
            tensor_utilization: given(self.tensor_seconds.and_then(|seconds| share(seconds, self.wall_seconds))),
            flops_coverage: self.coverage,
            flops_are_upper_bound: bounded.is_some_and(|share| share >= MIN_UPPER_BOUND_SHARE),
        }
    }
}

/// Adds up a kernel's shapes, to find how much of its GPU time the known calls of libraries account for. Calls that are
/// unknown may launch the same kernel, and for much longer or shorter.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallShare {
    launches: f64,
    seconds: f64,
    /// The same, of the shapes that known calls may have launched.
    eligible_launches: f64,
    eligible_seconds: f64,
}

impl CallShare {
    #[must_use]
    pub fn plus(mut self, launches: f64, seconds: Option<f64>, is_outside_calls: bool) -> Self {
        self.launches += launches;
        self.seconds += seconds.unwrap_or(0.0);
        if !is_outside_calls {
            self.eligible_launches += launches;
            self.eligible_seconds += seconds.unwrap_or(0.0);
        }
        self
    }

    /// For calls that made so many of the launches. Without times, it is their share of the launches.
    pub fn of(self, call_launches: u64) -> Option<f64> {
        let calls = call_launches as f64;
        let by_launches = share(calls, self.launches)?;
        let Some(eligible) = share(self.eligible_seconds, self.seconds) else { return Some(by_launches) };
        // An updated graph can put a call's launches into a shape that is not eligible.
        let of_the_rest = share((calls - self.eligible_launches).max(0.0), self.launches - self.eligible_launches);
        let of_eligible = share(calls, self.eligible_launches);
        Some(eligible * of_eligible.unwrap_or(0.0) + (1.0 - eligible) * of_the_rest.unwrap_or(0.0))
    }
}

/// One kernel's part in its process's FLOPs.
#[derive(Clone, Debug)]
pub struct KernelWork<'a> {
    pub device: &'a str,
    pub origin: KernelOrigin,
    pub launches: u64,
    pub gpu_seconds: Option<f64>,
    pub flops: Option<Flops>,
    pub requested_bytes: Option<f64>,
    pub warp_instructions: Option<u64>,
    /// The share of its GPU time that `flops` are of, if library calls gave them. A twin's FLOPs are of all launches.
    pub call_share: Option<f64>,
    pub is_upper_bound: bool,
}

impl KernelWork<'_> {
    /// The share of its GPU time in which FLOPs are known.
    pub fn coverage(&self) -> f64 {
        self.flops.map_or(0.0, |_| self.call_share.unwrap_or(1.0))
    }

    pub fn covered_seconds(&self) -> Option<f64> {
        Some(self.gpu_seconds? * self.coverage())
    }

    pub fn flops_per_second(&self) -> Option<f64> {
        ratio(self.flops?.total(), self.covered_seconds()?)
    }

    pub fn peak_share(&self, peaks: Option<&Peaks>) -> Option<f64> {
        share(peaks?.seconds(&self.flops?)?, self.covered_seconds()?)
    }
}

/// Adds up a process's kernels.
#[derive(Debug, Default)]
pub struct ProcessWork<'a> {
    pub flops: Option<Flops>,
    pub requested_bytes: Option<f64>,
    upper_bound_flops: f64,
    covered_seconds: f64,
    launches_with_time: f64,
    launches_with_only_flops: f64,
    devices: Vec<DeviceWork<'a>>,
}

#[derive(Debug, Default)]
struct DeviceWork<'a> {
    device: &'a str,
    launches: f64,
    gpu_seconds: f64,
    flops: Flops,
}

impl<'a> ProcessWork<'a> {
    /// Communication is left out. Its kernels move data and wait, so their time says nothing of how much arithmetic
    /// was missed.
    pub fn of(kernels: impl Iterator<Item = KernelWork<'a>>) -> Self {
        let mut work = Self::default();
        kernels.filter(|kernel| kernel.origin != KernelOrigin::Communication).for_each(|kernel| work.add(&kernel));
        work
    }

    fn add(&mut self, kernel: &KernelWork<'a>) {
        let launches = if kernel.origin.adds_launches() { kernel.launches as f64 } else { 0.0 };
        let flops = kernel.flops.unwrap_or_default();
        self.flops = combine(self.flops, kernel.flops, |a, b| a + b);
        self.requested_bytes = combine(self.requested_bytes, kernel.requested_bytes, |a, b| a + b);
        if kernel.is_upper_bound {
            self.upper_bound_flops += flops.total();
        }
        match kernel.covered_seconds() {
            Some(seconds) => {
                self.covered_seconds += seconds;
                self.launches_with_time += launches;
            }
            None => self.launches_with_only_flops += launches * kernel.coverage(),
        }
        let new = || DeviceWork { device: kernel.device, ..DeviceWork::default() };
        let device = find_or_add(&mut self.devices, |it| it.device == kernel.device, new);
        device.launches += launches;
        device.gpu_seconds += kernel.gpu_seconds.unwrap_or(0.0);
        device.flops = device.flops + flops;
    }

    fn launches(&self) -> f64 {
        self.devices.iter().map(|device| device.launches).sum()
    }

    fn gpu_seconds(&self) -> f64 {
        self.devices.iter().map(|device| device.gpu_seconds).sum()
    }

    pub fn coverage(&self, unlisted_launches: u64) -> Option<f64> {
        let launches = LaunchSplit {
            all: self.launches() + unlisted_launches as f64,
            with_time: self.launches_with_time,
            with_only_counts: self.launches_with_only_flops,
        };
        ratios::coverage(self.covered_seconds, self.gpu_seconds(), launches)
    }

    /// `coverage` is [`Self::coverage`], unless something hides it.
    pub fn rates(&self, coverage: Option<f64>, devices: &[DeviceUse], wall_seconds: f64) -> FlopRates {
        let period = FlopPeriod {
            flops: self.flops.map(|flops| flops.total()),
            upper_bound_flops: self.upper_bound_flops,
            tensor_seconds: self.flops.and(self.tensor_seconds(devices)),
            coverage,
            wall_seconds,
            is_idle: false,
        };
        period.rates()
    }

    /// The mean over the GPUs that it works on. `None` if the peak of one is unknown.
    fn tensor_seconds(&self, devices: &[DeviceUse]) -> Option<f64> {
        let (launches, gpu_seconds) = (self.launches(), self.gpu_seconds());
        let is_much = |part, whole| share(part, whole).is_some_and(|share| share >= MIN_WORKING_SHARE);
        let working =
            self.devices.iter().filter(|it| is_much(it.launches, launches) || is_much(it.gpu_seconds, gpu_seconds));
        let each = working.clone().map(|it| Some(DeviceUse::peaks_of(devices, it.device)?.tensor_seconds(&it.flops)));
        ratio(each.sum::<Option<f64>>()?, working.count() as f64)
    }
}
