//! The aggregator's copy of one process's region, with the estimates and cumulative sums that follow from it.
//!
//! The process may write anything, or end at any time. So each record is copied and checked once, counts are never
//! allowed to go down, and the copy's memory is limited. `report` gives the revised totals, and `rows` the exported
//! sums.

mod hw_counters;
mod progress;
mod recent_verdict;
mod report;
mod rows;
mod stacks;
mod wall_time;

use std::cmp::Reverse;
use std::time::Instant;

use ::warpmeter_proto as proto;
use serde::{Deserialize, Serialize};
use warpmeter_proto::{Counter, Exact, Origin, Reader, Tally};

pub use self::hw_counters::WindowsCheckpoint;
use self::hw_counters::WindowsCopy;
use self::progress::ProgressCopy;
pub use self::rows::RowBudget;
use self::stacks::StacksCopy;
use self::wall_time::WallTimeCopy;
pub use self::wall_time::WallTimeCursor;
use super::accumulator::Accumulator;
use super::estimate::{Estimate, ShapeSamples};
use super::flops::Calls;
use crate::format::names;
use crate::model::cumulative::{KernelRow, Sums};
use crate::model::peaks::Peaks;
use crate::model::snapshot::{Device, KernelOrigin, Text};

/// The most characters kept of a process's name, and of a reason.
const MAX_PHRASE: usize = 256;
/// Without `GPU-` or `MIG-`, which a Jetson's lacks.
const UUID_LENGTH: usize = 36;
/// A generous estimate of the memory that a record takes, besides a kernel's names.
const RECORD_BYTES: usize = 1024;

/// A process's counters that belong to no device.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tallies {
    pub overhead_nanos: u64,
    pub unlisted_launches: u64,
    pub opaque_graph_launches: u64,
}

#[derive(Debug)]
struct DeviceCopy {
    name: Text,
    peaks: Option<Peaks>,
    sums: Sums,
    rest: Sums,
    windows: WindowsCopy,
    wall_time: WallTimeCopy,
}

#[derive(Debug)]
struct KernelCopy {
    record: proto::Kernel,
    name: String,
    reason: Option<String>,
    shapes: Vec<ShapeSamples>,
    /// Boxed, since few kernels have any.
    calls: Option<Box<Calls>>,
    estimate: Estimate,
    accumulator: Accumulator,
    /// A shape has changed since `estimate` was worked out.
    stale: bool,
    /// A shape or `calls` has changed since `accumulator` was advanced.
    has_new_launches: bool,
    /// As of then.
    is_bound_by_memory: bool,
    /// The sums that it added while it had a row of its own, if it ever had one.
    row: Option<Box<KernelRow>>,
    has_row: bool,
    /// Since when it has been so far down the ranking that it must give up its row. Its launches go to the rest from
    /// then on, and the row stays until every sink has its last counts.
    retired: Option<Instant>,
}

#[derive(Debug)]
pub struct Region {
    pub process: proto::Process,
    pub name: Text,
    /// Records are `None` where the region's were damaged, or did not fit.
    devices: Vec<Option<DeviceCopy>>,
    kernels: Vec<Option<Box<KernelCopy>>>,
    /// For each shape, the index of its kernel, and its own index among that kernel's shapes.
    shapes: Vec<Option<(usize, usize)>>,
    /// The kernels that were launched, by device and then the heaviest first.
    ranking: Vec<usize>,
    /// How many kernels have a row.
    rows: usize,
    /// The memory that this copy takes.
    pub bytes: usize,
    pub overhead_nanos: u64,
    pub unlisted_launches: u64,
    pub opaque_graph_launches: u64,
    /// Its waits and its allocations. `None` if its library is too old to count them.
    host_calls: Option<[u64; 2]>,
    stacks: StacksCopy,
    progress: ProgressCopy,
    /// Why it gets no windows, though it was asked for them, and when that was read.
    windows_note: Option<(String, Instant)>,
}

impl Region {
    pub fn new(reader: &Reader) -> Self {
        let process = reader.process();
        Self {
            name: names::cut(&process.name, MAX_PHRASE).into(),
            process: proto::Process { name: String::new(), ..process },
            devices: Vec::new(),
            kernels: Vec::new(),
            shapes: Vec::new(),
            ranking: Vec::new(),
            rows: 0,
            bytes: RECORD_BYTES,
            overhead_nanos: 0,
            unlisted_launches: 0,
            opaque_graph_launches: 0,
            host_calls: if reader.has_wall_time() { Some([0; 2]) } else { None },
            stacks: StacksCopy::default(),
            progress: ProgressCopy::new(),
            windows_note: None,
        }
    }

    /// Reads what has changed, growing by about `max_growth` bytes at most.
    pub fn refresh(&mut self, reader: &Reader, max_growth: usize) {
        let shapes = reader.shape_count();
        self.read_records(reader, shapes, self.bytes + max_growth);
        self.read_windows(reader);
        self.read_calls(reader);
        self.read_wall_time(reader);

        let mut unlisted = reader.tally(Tally::UnlistedLaunches);
        for index in 0..shapes {
            let position = self.shapes.get(index).copied().flatten();
            let Some((kernel, at)) = position.and_then(|(kernel, at)| Some((self.kernels[kernel].as_mut()?, at)))
            else {
                unlisted = unlisted.saturating_add(reader.launches(index));
                continue;
            };
            let observed = &mut kernel.shapes[at];
            let before = (observed.samples, observed.launches);
            observed.samples = reader.samples(index).unwrap_or(observed.samples);
            observed.launches = reader.launches(index).max(observed.launches);
            kernel.stale |= before != (observed.samples, observed.launches);
        }
        for kernel in self.kernels.iter_mut().flatten().filter(|kernel| kernel.stale) {
            let device = self.devices[kernel.record.device].as_ref();
            kernel.revise_estimate(device.and_then(|it| it.peaks.as_ref()));
        }
        self.unlisted_launches = self.unlisted_launches.max(unlisted);
        self.overhead_nanos = self.overhead_nanos.max(reader.tally(Tally::OverheadNanos));
        self.opaque_graph_launches = self.opaque_graph_launches.max(reader.tally(Tally::OpaqueGraphLaunches));
        for (calls, tally) in self.host_calls.iter_mut().flatten().zip([Tally::Waits, Tally::Allocations]) {
            *calls = reader.tally(tally).max(*calls);
        }
    }

    /// A launch is counted before its call is added, so this comes before the launches are read.
    fn read_calls(&mut self, reader: &Reader) {
        for (index, kernel) in self.kernels.iter_mut().enumerate() {
            let Some(kernel) = kernel else { continue };
            let Some((operation, totals)) = reader.calls(index).filter(|(_, totals)| totals.launches > 0) else {
                continue;
            };
            let (before, read) = (kernel.calls.as_ref().map(|calls| calls.totals), Calls { operation, totals });
            let calls = kernel.calls.get_or_insert_with(|| Box::new(read));
            calls.update(read);
            kernel.has_new_launches |= before != Some(calls.totals);
        }
    }

    pub fn tallies(&self) -> Tallies {
        let Self { overhead_nanos, unlisted_launches, opaque_graph_launches, .. } = *self;
        Tallies { overhead_nanos, unlisted_launches, opaque_graph_launches }
    }

    /// Reads why kernels have no counts, and the process no windows.
    pub fn read_reasons(&mut self, reader: &Reader) {
        self.read_windows_note(reader);
        for (index, kernel) in self.kernels.iter_mut().enumerate() {
            let Some(kernel) = kernel else { continue };
            let reason = if kernel.estimate.has_counts() { None } else { reader.reason(index) };
            kernel.reason = reason.map(|reason| names::cut(&reason, MAX_PHRASE));
            if kernel.reason.is_some()
                && kernel.record.origin == Origin::Program
                && reader.origin(index) == Some(Origin::Nvidia)
            {
                kernel.record.origin = Origin::Nvidia;
            }
        }
    }

    fn read_records(&mut self, reader: &Reader, shapes: usize, limit: usize) {
        let (kernels, devices) = (reader.kernel_count(), reader.device_count());
        while self.devices.len() < devices && self.bytes < limit {
            self.devices.push(reader.device(self.devices.len()).map(|record| DeviceCopy {
                name: gpu_name(&record),
                peaks: Peaks::of(&record.name, record.sms),
                sums: Sums::default(),
                rest: Sums::default(),
                windows: WindowsCopy::default(),
                wall_time: WallTimeCopy::default(),
            }));
            self.bytes += size_of::<DeviceCopy>();
        }
        while self.kernels.len() < kernels && self.bytes < limit {
            let record = reader.kernel(self.kernels.len());
            let kernel = record.filter(|record| self.device(record.device).is_some()).map(KernelCopy::new);
            self.bytes += RECORD_BYTES + kernel.as_ref().map_or(0, |k| k.record.symbol.len() + k.name.len());
            self.kernels.push(kernel.map(Box::new));
        }
        while self.shapes.len() < shapes && self.bytes < limit {
            let position = reader.shape(self.shapes.len()).and_then(|shape| {
                let (index, kernel) = (shape.kernel, self.kernels.get_mut(shape.kernel)?.as_mut()?);
                // Most kernels have one shape.
                kernel.shapes.reserve_exact(usize::from(kernel.shapes.is_empty()));
                kernel.shapes.push(ShapeSamples::new(shape));
                Some((index, kernel.shapes.len() - 1))
            });
            self.shapes.push(position);
            self.bytes += RECORD_BYTES;
        }
    }

    fn device(&self, index: usize) -> Option<&DeviceCopy> {
        self.devices.get(index)?.as_ref()
    }

    /// A kernel can be registered, as a node of a graph is, and never be launched.
    fn launched(&self) -> impl Iterator<Item = &KernelCopy> {
        self.kernels.iter().flatten().map(AsRef::as_ref).filter(|kernel| kernel.estimate.launches > 0)
    }

    /// Under `--exact=counts`, counted kernels are never timed, and the others' time alone would mislead.
    fn time_is_unknown(&self) -> bool {
        let only_counted = |k: &KernelCopy| k.estimate.has_counts() && k.estimate.nanos().is_none();
        self.process.exact == Some(Exact::Counts) && self.launched().any(only_counted)
    }

    /// Takes each device's prefix, `GPU-` or `MIG-`, from NVML's list. Without that, its product's name decides.
    pub fn name_devices(&mut self, listed: &[Device]) {
        for device in self.devices.iter_mut().flatten() {
            let digits = &device.name[device.name.len().saturating_sub(UUID_LENGTH)..];
            if let Some(listed) = listed.iter().find(|listed| listed.uuid.ends_with(digits)) {
                device.name = listed.uuid.clone();
            }
        }
    }
}

/// A device's UUID as NVML prints it.
fn gpu_name(device: &proto::Device) -> Text {
    let hex = format!("{:032x}", u128::from_be_bytes(device.uuid));
    let prefix = if device.name.contains(" MIG ") { "MIG" } else { "GPU" };
    [prefix, &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-").into()
}

impl KernelCopy {
    fn new(record: proto::Kernel) -> Self {
        Self {
            name: names::readable(&record.symbol),
            record,
            reason: None,
            shapes: Vec::new(),
            calls: None,
            estimate: Estimate::default(),
            accumulator: Accumulator::default(),
            stale: false,
            has_new_launches: false,
            is_bound_by_memory: false,
            row: None,
            has_row: false,
            retired: None,
        }
    }

    fn revise_estimate(&mut self, peaks: Option<&Peaks>) {
        (self.estimate, self.stale, self.has_new_launches) = (Estimate::of(&self.shapes), false, true);
        let instructions = self.estimate.counts[Counter::WarpInstructions];
        let is_biased = peaks.is_some_and(|it| it.are_issue_slots_saturated(instructions, self.estimate.gpu_seconds()));
        if self.shapes.iter().any(|shape| shape.is_occupancy_biased != is_biased) {
            self.shapes.iter_mut().for_each(|shape| shape.is_occupancy_biased = is_biased);
            self.estimate = Estimate::of(&self.shapes);
        }
    }

    /// Whether it was launched, and no result of any kind has shown that a launch ended.
    fn may_still_run(&self) -> bool {
        self.estimate.launches > 0 && self.estimate.nanos().is_none() && !self.estimate.has_counts()
    }

    fn origin(&self) -> KernelOrigin {
        self.record.origin.into()
    }

    /// Sorts the heaviest first.
    fn order(&self, by_instructions: bool) -> Reverse<(Option<u64>, Option<u64>, u64)> {
        let (time, instructions) = (self.estimate.nanos(), self.estimate.counts[Counter::WarpInstructions]);
        let (first, second) = if by_instructions { (instructions, time) } else { (time, instructions) };
        Reverse((first, second, self.estimate.launches))
    }
}
