//! Kernels that stream data at the memory's speed, one after another, and could be one.
//!
//! Neither the order of launches nor their addresses are known. But elementwise kernels get a thread for every few
//! elements, so those that pass over the same tensor have grids of the same size.

use std::collections::BTreeMap;

use warpmeter_proto::FlopType;

use super::{Finding, Kind, Subject, min_seconds_at_stake};
use crate::analysis::profile::Framework;
use crate::format::names::short;
use crate::format::numbers::{duration, metric, whole_percent};
use crate::model::ratios::{CounterRatios, ratio, share};
use crate::model::snapshot::{DeviceUse, Kernel, KernelShape, Process};

/// Two kernels of one size are often a coincidence.
const MIN_KERNELS: usize = 3;
const MIN_BANDWIDTH_SHARE: f64 = 0.5;
/// A kernel that uses its sectors less well has another fault.
const MIN_COALESCENCE: f64 = 0.9;
/// One that does more with its data, as a quantised matrix-vector product does, is not elementwise.
const MIN_SECTORS_PER_INSTRUCTION: f64 = 0.25;
const NAME_WIDTH: usize = 40;

/// A kernel's launches of one size, which stream.
struct Pass<'a> {
    kernel: &'a Kernel,
    seconds: f64,
    bytes: f64,
    bandwidth: f64,
}

impl<'a> Pass<'a> {
    fn of(process: &Process, kernel: &'a Kernel, shape: &KernelShape) -> Option<Self> {
        let totals = &shape.totals;
        let bandwidth = DeviceUse::peaks_of(&process.devices, &kernel.device)?.memory_bytes_per_second?;
        let (seconds, bytes, flops) = (totals.gpu_time_seconds?, totals.requested_bytes?, totals.flops?);
        let streams = kernel.timed_launches >= 2
            && ratio(bytes, seconds)? >= MIN_BANDWIDTH_SHARE * bandwidth
            && totals.coalescence? >= MIN_COALESCENCE
            && totals.sectors_per_instruction()? >= MIN_SECTORS_PER_INSTRUCTION
            && FlopType::ALL.into_iter().all(|kind| !kind.is_tensor() || flops[kind] == 0.0);
        streams.then_some(Self { kernel, seconds, bytes, bandwidth })
    }
}

/// Passes with one size of grid, each of another kernel, and the longest first.
struct Chain<'a>(Vec<Pass<'a>>);

impl Chain<'_> {
    fn seconds(&self) -> f64 {
        self.0.iter().map(|pass| pass.seconds).sum()
    }

    /// A fused kernel would still make one pass.
    fn seconds_at_stake(&self) -> f64 {
        self.seconds() - self.0[0].seconds
    }
}

fn chains(process: &Process) -> Vec<Chain<'_>> {
    let mut by_grid = BTreeMap::<_, Vec<Pass<'_>>>::new();
    for kernel in &process.kernels {
        for shape in &kernel.shapes {
            let Some(pass) = Pass::of(process, kernel, shape) else { continue };
            let passes = by_grid.entry((&kernel.device, shape.blocks, shape.threads)).or_default();
            match passes.last_mut() {
                Some(last) if std::ptr::eq(last.kernel, kernel) => {
                    (last.seconds, last.bytes) = (last.seconds + pass.seconds, last.bytes + pass.bytes);
                }
                _ => passes.push(pass),
            }
        }
    }
    let mut chains = Vec::from_iter(by_grid.into_values().filter(|passes| passes.len() >= MIN_KERNELS).map(Chain));
    chains.iter_mut().for_each(|chain| chain.0.sort_by(|a, b| b.seconds.total_cmp(&a.seconds)));
    chains
}

pub fn memory_bound(process: &Process) -> Option<Finding> {
    let chains = chains(process);
    let seconds_at_stake: f64 = chains.iter().map(Chain::seconds_at_stake).sum();
    if seconds_at_stake < min_seconds_at_stake(process)? {
        return None;
    }
    let worst = chains.iter().max_by(|a, b| a.seconds_at_stake().total_cmp(&b.seconds_at_stake()))?;
    let (first, rate) = (&worst.0[0], ratio(worst.0.iter().map(|pass| pass.bytes).sum(), worst.seconds())?);
    let names = Vec::from_iter(worst.0.iter().take(MIN_KERNELS).map(|pass| short(&pass.kernel.name, NAME_WIDTH)));
    let how = match Framework::of(process) {
        Framework::PyTorch => "use torch.compile, and an optimizer with fused=True",
        Framework::Jax => "put one jax.jit around all of them",
        Framework::CuPy => "use cupy.fuse, or one cupy.ElementwiseKernel",
        Framework::Cuda => "do their work in one kernel",
    };
    Some(Finding {
        kind: Kind::MemoryBound,
        title: "Memory-bound kernels that could be fused".to_owned(),
        subject: Subject::of_kernel(process, first.kernel),
        cause: None,
        seconds_at_stake: Some(seconds_at_stake),
        share_at_stake: share(seconds_at_stake, process.totals.gpu_time_seconds?),
        evidence: format!(
            "{} kernels with one size of grid, and so probably the same data, take {} and request {}B a second, {} of \
            the memory's bandwidth. The heaviest are {}.",
            worst.0.len(),
            duration(worst.seconds()),
            metric(rate),
            whole_percent(share(rate, first.bandwidth)?),
            names.join(", ")
        ),
        suggestion: format!(
            "Fuse them, so that the data is read and written once: {how}. A narrower type also moves fewer bytes."
        ),
    })
}
