//! Processes and their kernels.

use serde::{Deserialize, Serialize};
use warpmeter_proto::{Counter, Element, OperationKind};

use super::{
    CallTree, Copies, DeviceWindows, ExactMode, FlopsSource, HardwareCounters, IdleCauses, KernelOrigin, Observed,
    OccupancyLimiter, ProcessVerdict, Quiet, Text, TimeSplit, Weighted,
};
use crate::model::flops::{CallShare, FlopRates, KernelWork};
use crate::model::job_labels::JobLabels;
use crate::model::peaks::Peaks;
use crate::model::ratios::share;
use crate::model::totals::Totals;

/// One program. A PID that runs another by `exec` gives two.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// `None` for a process outside the aggregator's PID namespace.
    pub pid: Option<u32>,
    pub name: String,
    pub uid: u32,
    /// Tells apart programs with one PID, as in `counters`. It stays the same when the aggregator restarts.
    pub instance: u64,
    #[serde(flatten)]
    pub workload: Workload,
    /// The processor time that it takes now: 1 for a whole core.
    pub cpu_cores: Option<f64>,
    pub running: bool,
    /// `None` when it samples.
    pub exact: Option<ExactMode>,
    /// From its first launch to its end, or to now.
    pub wall_seconds: f64,
    pub verdict: ProcessVerdict,
    /// Now or, if it has ended, at its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quiet: Option<Quiet>,
    /// These two are those of its busiest GPU. `None` if too little of its time was sampled.
    pub time: Option<TimeSplit>,
    pub idle_causes: Option<IdleCauses>,
    /// These three count its calls since its first launch. `None` with a library that is too old to.
    pub copies: Option<Copies>,
    pub waits: Option<u64>,
    pub allocations: Option<u64>,
    #[serde(flatten)]
    pub totals: Totals,
    pub instructions_per_second: Option<f64>,
    pub coverage: Option<f64>,
    #[serde(flatten)]
    pub flop_rates: FlopRates,
    /// The part of the GPU time in the kernels of NCCL, NVSHMEM and NVIDIA's multi-process libraries.
    pub communication_seconds: Option<f64>,
    pub overhead: Option<f64>,
    /// The part of `launches` that the GPU time leaves out.
    pub launches_without_time: u64,
    /// The part of `launches` that is in none of `kernels`.
    pub unlisted_launches: u64,
    /// Launches of graphs with kernels that are in no count.
    pub opaque_graph_launches: u64,
    /// `None` unless it was asked for windows.
    pub hardware_counters: Option<HardwareCounters>,
    pub devices: Vec<DeviceUse>,
    /// Heaviest first.
    pub kernels: Vec<Kernel>,
    /// What the stacks of its kernels and devices refer to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_tree: Option<CallTree>,
}

impl Process {
    pub fn is_stalled(&self) -> bool {
        self.quiet.as_ref().is_some_and(|quiet| quiet.stall.is_some())
    }

    /// The device that its `time` is of.
    pub fn busiest_device(&self) -> Option<&DeviceUse> {
        let busy = |usage: &DeviceUse| usage.time.as_ref().map_or(0.0, |time| time.total() - time.idle);
        self.devices.iter().filter(|usage| usage.time.is_some()).max_by(|a, b| busy(a).total_cmp(&busy(b)))
    }

    /// Whether more than one of its devices has a split of time.
    pub fn has_several_splits(&self) -> bool {
        self.devices.iter().filter(|usage| usage.time.is_some()).count() > 1
    }

    /// A kernel's share of this process's GPU time.
    pub fn time_share(&self, kernel: &Kernel) -> Option<f64> {
        share(kernel.totals.gpu_time_seconds?, self.totals.gpu_time_seconds?)
    }
}

/// One symbol on one device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    pub symbol: String,
    pub name: String,
    pub device: String,
    pub origin: KernelOrigin,
    /// `counted_launches`, or `timed_launches` under `--exact=timing`.
    pub samples: u64,
    pub counted_launches: u64,
    pub timed_launches: u64,
    #[serde(flatten)]
    pub totals: Totals,
    pub theoretical_occupancy: Option<f64>,
    pub occupancy_limiter: Option<OccupancyLimiter>,
    /// Why it has no counts. `None` exactly when it has.
    pub not_counted: Option<String>,
    /// Over the GPU time of the launches whose FLOPs are known.
    pub flops_per_second: Option<f64>,
    /// That rate over the peak of the types that it uses.
    pub peak_share: Option<f64>,
    /// `None` exactly when its FLOPs are unknown.
    pub flops_source: Option<FlopsSource>,
    /// The commonest of the library calls that launch it, as `gemm bf16 8192x50257x1024`.
    pub operation: Option<String>,
    pub calls: Option<LibraryCalls>,
    /// In the order first launched, so a later snapshot has the same ones at the same indices.
    pub shapes: Vec<KernelShape>,
    /// Where it was captured into graphs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub captured_stacks: Vec<Weighted>,
}

impl Kernel {
    pub fn work(&self) -> KernelWork<'_> {
        let add = |sum: CallShare, it: &KernelShape| {
            sum.plus(it.totals.launches as f64, it.totals.gpu_time_seconds, it.outside_calls)
        };
        let call_share = |calls: &LibraryCalls| {
            let by_shapes = self.shapes.iter().fold(CallShare::default(), add).of(calls.launches);
            by_shapes.or(share(calls.launches as f64, self.totals.launches as f64)).unwrap_or(0.0)
        };
        KernelWork {
            device: &self.device,
            origin: self.origin.clone(),
            launches: self.totals.launches,
            gpu_seconds: self.totals.gpu_time_seconds,
            flops: self.totals.flops,
            requested_bytes: self.totals.requested_bytes,
            warp_instructions: self.totals.counts[Counter::WarpInstructions],
            call_share: self.calls.as_ref().map(call_share),
            is_upper_bound: self.flops_are_upper_bound(),
        }
    }

    pub fn flops_are_upper_bound(&self) -> bool {
        self.flops_source == Some(FlopsSource::CallUpperBound)
    }

    /// Fills in the fields that follow from its FLOPs and its time. `devices` are its process's.
    ///
    /// A rate over the card's peak is left out, unless the time is well known. 4-bit types and Winograd's method do reach
    /// such rates.
    #[must_use]
    pub fn with_flop_rates(self, devices: &[DeviceUse]) -> Self {
        /// Events can misjudge a single launch by tens of microseconds, which its error does not show.
        const MIN_TIMED_LAUNCHES: u64 = 10;
        let (work, peaks) = (self.work(), DeviceUse::peaks_of(devices, &self.device));
        // One of a library's kernels serves calls of many sizes. A few samples of its time may all be of small ones.
        let at_peak = peaks.zip(work.flops).and_then(|(peaks, flops)| peaks.seconds(&flops));
        if let (Some(at_peak), Some(time), Some(error)) =
            (at_peak, work.gpu_seconds, self.totals.gpu_time_seconds_error)
            && time < at_peak
            && (at_peak < time + 3.0 * error || self.timed_launches < MIN_TIMED_LAUNCHES)
        {
            return Self { flops_per_second: None, peak_share: None, ..self };
        }
        Self { flops_per_second: work.flops_per_second(), peak_share: work.peak_share(peaks), ..self }
    }
}

/// The known library calls that launched a kernel. All but `launches` is of the commonest one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LibraryCalls {
    /// The part of the kernel's launches that they made. Its FLOPs and bytes are only those of this part.
    pub launches: u64,
    /// The name of an [`OperationKind`], which may be a later version's.
    pub kind: String,
    /// The name of an [`Element`], likewise.
    pub input_type: String,
    /// A size or a stride, in elements, that keeps a matrix's rows from starting at multiples of 16 bytes.
    pub unaligned_size: Option<u64>,
}

impl LibraryCalls {
    pub fn are(&self, kind: OperationKind) -> bool {
        self.kind == kind.name()
    }

    pub fn take(&self, input: Element) -> bool {
        self.input_type == input.name()
    }
}

/// The launches of a kernel that had one size.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelShape {
    /// In the grid.
    pub blocks: u64,
    /// In a block.
    pub threads: u32,
    #[serde(flatten)]
    pub totals: Totals,
    pub theoretical_occupancy: Option<f64>,
    pub occupancy_limiter: Option<OccupancyLimiter>,
    /// Its kernel's FLOPs are those of library calls, and none of those made these launches.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outside_calls: bool,
    /// Where its sampled launches came from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<Weighted>,
}

/// A process on a device. Up to `graphics`, it is what NVML says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceUse {
    pub device: Text,
    /// Now, or as last read if the process has ended.
    pub memory_bytes: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    /// The share of time in which one of its kernels ran, lately.
    pub utilization: Option<f64>,
    /// It draws there, and does not compute.
    pub graphics: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<DeviceWindows>,
    /// Only in a report, and for a card whose peaks are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peaks: Option<Box<Peaks>>,
    /// These three are only in a report. They are boxed, since every exported process has this struct too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Box<TimeSplit>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_causes: Option<Box<IdleCauses>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Box<Observed>>,
}

impl DeviceUse {
    pub fn peaks_of<'a>(devices: &'a [Self], device: &str) -> Option<&'a Peaks> {
        devices.iter().find(|usage| *usage.device == *device)?.peaks.as_deref()
    }
}

/// A process that only NVML tells of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unmeasured {
    /// `None` when NVML's number may be from another PID namespace.
    pub pid: Option<u32>,
    pub nvml_pid: u32,
    pub name: Option<Text>,
    pub uid: Option<u32>,
    #[serde(flatten)]
    pub workload: Workload,
    /// The processor time that it takes now: 1 for a whole core.
    pub cpu_cores: Option<f64>,
    /// Whether the library is loaded in it, if that can be seen.
    pub preloaded: Option<bool>,
    pub devices: Vec<DeviceUse>,
}

/// Whose a process is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    /// The user's name, or number if it has none.
    pub user: Option<Text>,
    pub container_id: Option<Text>,
    pub container: Option<Text>,
    pub pod_uid: Option<Text>,
    pub pod: Option<Text>,
    pub namespace: Option<Text>,
    pub slurm_job: Option<Text>,
    pub slurm_account: Option<Text>,
    pub slurm_partition: Option<Text>,
    /// Its rank in a distributed job.
    pub rank: Option<u32>,
    /// The name of its job. Processes of one user that have the same one belong together.
    pub job: Option<Text>,
    /// What the ranks of one launch have in common. A job may have several launches.
    pub launcher: Option<Text>,
    /// Those of its job's own labels whose keys the aggregator allows.
    #[serde(skip_serializing_if = "JobLabels::is_empty")]
    pub labels: JobLabels,
}
