//! What is wrong inside a kernel. Each size of launch is examined by itself, since one may be fine and another not.
//!
//! - `scattered_access`: coalescence is under 40%, with a sector for every two warp instructions or more. At stake is
//!   the share of sectors that are not needed, but not the time that the others take at the memory's bandwidth.
//! - `low_occupancy`: registers or shared memory allow 34% or less, or the block size 50% or less, and the blocks do
//!   not all fit at once. The kernel touches a sector for every ten instructions or more, yet its SMs are not busy. At
//!   stake is the share of occupancy that is not allowed.
//! - `small_grid`: at stake is the share of SMs without a block.
//! - `divergence`: under 60% of the lanes are active, and 1% of the branches diverge. At stake is the share of idle
//!   lanes.
//!
//! The thresholds were chosen from reports of PyTorch, Triton, JAX and CuPy programs on an H200. A test checks that the
//! transformer's training run among them gets no finding.

use std::collections::HashMap;

use warpmeter_proto::Counter;

use super::{Finding, Kind, Subject, min_seconds_at_stake};
use crate::analysis::profile::Framework;
use crate::format::numbers::{counted, duration, metric, whole_percent};
use crate::model::ratios::{CounterRatios, ratio, share};
use crate::model::snapshot::{
    Device, DeviceUse, Kernel, KernelOrigin, KernelShape, OccupancyLimiter, Process, Snapshot,
};
use crate::model::totals::SECTOR_BYTES;

const LANES: u32 = 32;

/// One size of launch, with its GPU time.
struct Case<'a> {
    shape: &'a KernelShape,
    seconds: f64,
    multiprocessors: Option<u32>,
    warps_per_multiprocessor: Option<u32>,
    memory_bytes_per_second: Option<f64>,
    /// Its process runs kernels side by side.
    overlaps: bool,
}

struct Fault {
    kind: Kind,
    title: &'static str,
    /// The most that fixing it could save of the case's time.
    waste: f64,
    evidence: String,
    suggestion: &'static str,
}

/// The kernel's costliest fault.
pub fn examine(snapshot: &Snapshot, process: &Process, kernel: &Kernel) -> Option<Finding> {
    let whole = process.totals.gpu_time_seconds?;
    let threshold = min_seconds_at_stake(process)?;
    // A lone timed launch may have waited for its code to load. Communication uses few SMs on purpose.
    if kernel.totals.gpu_time_seconds? < threshold
        || kernel.timed_launches < 2
        || kernel.origin == KernelOrigin::Communication
    {
        return None;
    }
    let device = snapshot.devices.iter().find(|device| *device.uuid == *kernel.device);
    let multiprocessors = device.and_then(|device| device.multiprocessors).filter(|count| *count > 0);
    let overlaps = whole > 1.25 * process.wall_seconds * process.devices.len().max(1) as f64;
    let warps_per_multiprocessor = device.map(Device::warps_per_multiprocessor);
    let peaks = DeviceUse::peaks_of(&process.devices, &kernel.device);
    let repeated = HashMap::from_iter(kernel.shapes.iter().filter_map(size_and_mean_if_repeated));
    let case = |shape| {
        Some(Case {
            shape,
            multiprocessors,
            warps_per_multiprocessor,
            overlaps,
            memory_bytes_per_second: peaks.and_then(|it| it.memory_bytes_per_second),
            seconds: usual_seconds(shape, &repeated)?,
        })
    };
    let cases: Vec<_> = kernel.shapes.iter().filter_map(case).collect();

    let apply = |rule: fn(&Case<'_>) -> Option<Fault>| {
        let faults: Vec<_> =
            cases.iter().filter_map(|case| rule(case).map(|it| (it.waste * case.seconds, it))).collect();
        let seconds: f64 = faults.iter().map(|(seconds, _)| seconds).sum();
        faults.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, fault)| (seconds, fault))
    };
    let faults = [scattered, small_grid, low_occupancy, divergent].into_iter().filter_map(apply);
    let (seconds, fault) = faults.filter(|(seconds, _)| *seconds >= threshold).max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Finding {
        kind: fault.kind,
        title: fault.title.to_owned(),
        subject: Subject::of_kernel(process, kernel),
        cause: None,
        seconds_at_stake: Some(seconds),
        share_at_stake: share(seconds, whole),
        evidence: fault.evidence,
        suggestion: for_frameworks_kernel(kernel, fault.kind).unwrap_or(fault.suggestion).to_owned(),
    })
}

fn size_and_mean_if_repeated(shape: &KernelShape) -> Option<((u64, u32), f64)> {
    let mean = ratio(shape.totals.gpu_time_seconds?, shape.totals.launches as f64)?;
    (shape.totals.launches > 1).then_some(((shape.blocks, shape.threads), mean))
}

/// A first launch is a shape of its own, and may have waited for its code or for another process. So it counts for no
/// more than the mean of the `repeated` launches of its size.
fn usual_seconds(shape: &KernelShape, repeated: &HashMap<(u64, u32), f64>) -> Option<f64> {
    let seconds = shape.totals.gpu_time_seconds?;
    match repeated.get(&(shape.blocks, shape.threads)) {
        Some(mean) if shape.totals.launches == 1 => Some(seconds.min(*mean)),
        _ => Some(seconds),
    }
}

/// What to try in place of changing a kernel's code, if that is a framework's.
fn for_frameworks_kernel(kernel: &Kernel, kind: Kind) -> Option<&'static str> {
    Some(match (kind, Framework::that_made(kernel)?) {
        (Kind::ScatteredAccess, Framework::PyTorch) => {
            "Work along the last dimension: call .contiguous() once on a transposed or strided tensor that is used \
            often, and sort the indices of a gather or scatter."
        }
        (Kind::ScatteredAccess, _) => {
            "Work along the last axis: store arrays in the order in which they are read, avoid strided slices, and sort \
            the indices of a gather or scatter."
        }
        (Kind::LowOccupancy, _) => {
            "The kernel is the framework's own. Try a narrower type, other sizes, or another operator for this line."
        }
        (Kind::Divergence, _) => {
            "The kernel is the framework's own. Sort its input so that neighbouring elements need alike work, or pad its \
            last dimension to a multiple of 32."
        }
        _ => return None,
    })
}

impl Case<'_> {
    fn sectors_per_instruction(&self) -> Option<f64> {
        self.shape.totals.sectors_per_instruction()
    }

    /// For each SM and second.
    fn rate(&self, count: Option<u64>) -> Option<f64> {
        ratio(count? as f64, self.seconds * f64::from(self.multiprocessors?))
    }
}

fn scattered(case: &Case<'_>) -> Option<Fault> {
    let coalescence = case.shape.totals.coalescence?;
    // With fewer sectors for each instruction, the kernel is bound by arithmetic however they are laid out.
    let applies = coalescence > 0.0 && coalescence < 0.4 && case.sectors_per_instruction()? >= 0.5;
    if !applies {
        return None;
    }
    // Caches may serve the surplus, as when each thread reads a few neighbouring elements one by one.
    let needed_bytes = case.shape.totals.counts[Counter::IdealSectors].unwrap_or(0) as f64 * SECTOR_BYTES;
    let needed_share = case.memory_bytes_per_second.and_then(|peak| share(needed_bytes / peak, case.seconds));
    Some(Fault {
        kind: Kind::ScatteredAccess,
        title: "Scattered memory access",
        waste: 1.0 - coalescence.max(needed_share.unwrap_or(0.0)),
        evidence: format!(
            "Coalescence is {}: it touches {:.1} times the memory sectors that its data would fill.",
            whole_percent(coalescence),
            1.0 / coalescence
        ),
        suggestion: "Have neighbouring threads use neighbouring addresses: keep an array for each field, make \
            tensors contiguous, or stage tiles in shared memory.",
    })
}

fn small_grid(case: &Case<'_>) -> Option<Fault> {
    let (blocks, multiprocessors) = (case.shape.blocks, u64::from(case.multiprocessors?));
    let each = ratio(case.seconds, case.shape.totals.launches as f64)?;
    // A shorter launch is mostly its own start, which more blocks would not shorten.
    let applies = (1..=multiprocessors / 2).contains(&blocks) && each >= 20e-6 && !case.overlaps;
    if !applies {
        return None;
    }
    Some(Fault {
        kind: Kind::SmallGrid,
        title: "Grid too small for the GPU",
        waste: 1.0 - blocks as f64 / multiprocessors as f64,
        evidence: format!(
            "A launch has {} for {multiprocessors} multiprocessors, so {} of them idle for {}.",
            counted(blocks, "block", "blocks"),
            multiprocessors - blocks,
            duration(each)
        ),
        suggestion: "Split the work into more blocks, use a larger batch, or run independent launches in \
            separate streams.",
    })
}

/// Tuned kernels give up occupancy for registers, and keep the SM busy all the same. This is one that does not.
fn low_occupancy(case: &Case<'_>) -> Option<Fault> {
    // About a fifth of what a Hopper SM can issue, and of its share of the memory's bandwidth.
    const BUSY_INSTRUCTIONS: f64 = 1.5e9;
    const BUSY_BYTES: f64 = 7e9;
    let (max, title, suggestion) = match case.shape.occupancy_limiter.as_ref()? {
        OccupancyLimiter::Registers => (
            0.34,
            "Occupancy limited by registers",
            "Cap registers with __launch_bounds__ or -maxrregcount, unroll less, or split the kernel.",
        ),
        OccupancyLimiter::SharedMemory => (
            0.34,
            "Occupancy limited by shared memory",
            "Ask for less shared memory for each block, or share it among more threads.",
        ),
        OccupancyLimiter::Blocks => (0.5, "Occupancy limited by block size", "Use blocks of 128 or 256 threads."),
        _ => return None,
    };
    let (totals, allowed) = (&case.shape.totals, case.shape.theoretical_occupancy?);
    let (instructions, bytes) = (
        case.rate(totals.counts[Counter::WarpInstructions])?,
        case.rate(totals.counts[Counter::Sectors])? * SECTOR_BYTES,
    );
    let used = (instructions / BUSY_INSTRUCTIONS).max(bytes / BUSY_BYTES);
    // Tensor cores fed by bulk copies are busy with few instructions and no sectors.
    let waits_for_loads = case.sectors_per_instruction()? >= 0.1;
    let multiprocessors = f64::from(case.multiprocessors?);
    // If all its blocks are resident at once, the limit on occupancy delayed none of them.
    let warps = case.shape.blocks as f64 * f64::from(case.shape.threads.div_ceil(LANES));
    let fills_the_gpu = warps > allowed * f64::from(case.warps_per_multiprocessor?) * multiprocessors;
    let applies = allowed <= max && used < 1.0 && waits_for_loads && fills_the_gpu;
    if !applies {
        return None;
    }
    Some(Fault {
        kind: Kind::LowOccupancy,
        title,
        waste: 1.0 - allowed,
        evidence: format!(
            "Blocks of {} threads can fill only {} of a multiprocessor, too little to hide its loads: it runs {} \
            instructions and moves {}B a second.",
            case.shape.threads,
            whole_percent(allowed),
            metric(instructions * multiprocessors),
            metric(bytes * multiprocessors)
        ),
        suggestion,
    })
}

fn divergent(case: &Case<'_>) -> Option<Fault> {
    let (totals, threads) = (&case.shape.totals, case.shape.threads);
    let active = totals.active_lanes()?;
    // The lanes that a block's size leaves empty are not the branches' doing.
    let launched = ratio(threads.into(), threads.div_ceil(LANES).into()).unwrap_or(LANES.into());
    let divergence = totals.branch_divergence?;
    let applies = active < 0.6 * launched && divergence >= 0.01;
    if !applies {
        return None;
    }
    Some(Fault {
        kind: Kind::Divergence,
        title: "Divergent branches",
        waste: 1.0 - active / launched,
        evidence: format!(
            "{} of its branches split the warp, and an instruction runs in {active:.1} of {launched:.0} lanes.",
            whole_percent(divergence)
        ),
        suggestion: "Give the threads of a warp alike work: sort or group items by the path that they take.",
    })
}
