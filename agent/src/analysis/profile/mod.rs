//! A process's time by call stack: what flame graphs, tables of lines, pprof files and findings' locations are made of.
//!
//! The library only samples stacks. Each thing's estimated time, be it a shape's or a cause of idling, is shared out
//! among its stacks by their weights.

mod framework;
mod kinds;
mod own_code;
pub mod symbols;

use std::collections::HashMap;

use warpmeter_proto::GpuState;

pub use self::framework::Framework;
pub use self::kinds::{KernelKind, time_by_kind};
pub use self::own_code::{is_own, location};
use crate::model::snapshot::{Kernel, KernelShape, Location, Process, StackId, Weighted};

/// A shape is taken to run in graphs if its stacks stand for less than this share of its launches.
const MIN_EXPLAINED: f64 = 0.01;

/// What a stack spent time on.
#[derive(Clone, Copy, Debug)]
pub enum Leaf<'a> {
    Kernel(&'a Kernel),
    /// The time in which memory was copied and no kernel ran.
    Copies,
    Idle(GpuState),
}

impl Leaf<'_> {
    /// It holds users' text.
    pub fn name(&self) -> &str {
        match self {
            Self::Kernel(kernel) => &kernel.name,
            Self::Copies | Self::Idle(GpuState::Busy | GpuState::Copying) => "[copies]",
            Self::Idle(GpuState::HostWork) => "[idle: the host computes]",
            Self::Idle(GpuState::HostWait) => "[idle: the host is blocked]",
            Self::Idle(GpuState::Pause) => "[idle: start-up and pauses]",
            Self::Idle(GpuState::NoWork) => "[idle: no requests]",
            Self::Idle(GpuState::Synchronization) => "[idle: synchronization]",
            Self::Idle(GpuState::Launches) => "[idle: between launches]",
            Self::Idle(GpuState::Allocation) => "[idle: allocation]",
            Self::Idle(GpuState::Peers) => "[idle: waiting for peers]",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    /// In the process's `call_tree`. `None` for time whose stack is unknown.
    pub stack: Option<StackId>,
    pub leaf: Leaf<'a>,
    pub seconds: f64,
    pub flops: f64,
}

/// All of its kernels' time, and its busiest GPU's time without a kernel. One stack and leaf may come several times.
pub fn samples(process: &Process) -> Vec<Sample<'_>> {
    let mut samples = Vec::from_iter(process.kernels.iter().flat_map(of_kernel));
    let observed = process.busiest_device().and_then(|usage| usage.observed.as_ref());
    let (Some(observed), Some(time), Some(states)) = (observed, process.time, process.state_seconds()) else {
        return samples;
    };
    let pageable = observed.pageable_part_of(time.copies);
    samples.extend(share_out(&observed.pageable_stacks, Leaf::Copies, pageable, 0.0));
    samples.extend(share_out(observed.stacks_in(GpuState::Copying), Leaf::Copies, time.copies - pageable, 0.0));
    for state in GpuState::ALL.into_iter().filter(|state| !matches!(state, GpuState::Busy | GpuState::Copying)) {
        samples.extend(share_out(observed.stacks_in(state), Leaf::Idle(state), states[state], 0.0));
    }
    samples
}

pub fn of_kernel(kernel: &Kernel) -> Vec<Sample<'_>> {
    let whole = kernel.totals.gpu_time_seconds.unwrap_or(0.0);
    let flops = kernel.totals.flops.map_or(0.0, |flops| flops.total());
    // A first launch is often part of the start-up, and says little of where the later ones come from.
    let repeated = kernel.shapes.iter().filter(|shape| shape.totals.launches > 1);
    let pooled = Vec::from_iter(repeated.flat_map(|shape| shape.stacks.iter().copied()));
    let of_shape = |shape: &KernelShape| {
        // A replayed graph's launches have no stacks of their own. Those that there are come from a warm-up.
        let explained: f64 = shape.stacks.iter().map(|it| it.1).sum();
        let lists = match explained < MIN_EXPLAINED * shape.totals.launches as f64 {
            true => [&kernel.captured_stacks, &shape.stacks, &pooled],
            false => [&shape.stacks, &kernel.captured_stacks, &pooled],
        };
        let stacks = lists.into_iter().find(|it| !it.is_empty()).map_or(&[][..], Vec::as_slice);
        let seconds = shape.totals.gpu_time_seconds.unwrap_or(0.0);
        // The FLOPs of a library's calls are known only for the whole kernel.
        let by_time = if whole > 0.0 { flops * seconds / whole } else { 0.0 };
        share_out(stacks, Leaf::Kernel(kernel), seconds, shape.totals.flops.map_or(by_time, |flops| flops.total()))
    };
    kernel.shapes.iter().flat_map(of_shape).collect()
}

fn share_out<'a>(stacks: &[Weighted], leaf: Leaf<'a>, seconds: f64, flops: f64) -> Vec<Sample<'a>> {
    let total: f64 = stacks.iter().map(|it| it.1).sum();
    if seconds <= 0.0 && flops <= 0.0 {
        return Vec::new();
    }
    if total <= 0.0 {
        return vec![Sample { stack: None, leaf, seconds, flops }];
    }
    let part = |Weighted(stack, weight): &Weighted| Sample {
        stack: *stack,
        leaf,
        seconds: seconds * weight / total,
        flops: flops * weight / total,
    };
    stacks.iter().map(part).collect()
}

/// A line of the user's own code, with the time of all that it calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub location: Location,
    /// In its kernels and copies.
    pub gpu_seconds: f64,
    /// For which the GPU was idle while the host was there.
    pub idle_seconds: f64,
}

impl Line {
    pub fn seconds(&self) -> f64 {
        self.gpu_seconds + self.idle_seconds
    }
}

/// The line with the most of these samples' time.
pub fn heaviest_location<'a>(process: &Process, samples: impl IntoIterator<Item = Sample<'a>>) -> Option<Location> {
    Some(lines(process, &Vec::from_iter(samples)).into_iter().next()?.location)
}

/// The heaviest first. Samples with no frame of the user's are in none.
pub fn lines(process: &Process, samples: &[Sample<'_>]) -> Vec<Line> {
    let Some(tree) = &process.call_tree else { return Vec::new() };
    let mut by_stack = HashMap::<_, [f64; 2]>::new();
    for sample in samples {
        by_stack.entry(sample.stack).or_default()[usize::from(matches!(sample.leaf, Leaf::Idle(_)))] += sample.seconds;
    }
    let mut by_line = HashMap::<_, [f64; 2]>::new();
    for (stack, [gpu, idle]) in by_stack {
        if let Some(location) = location(tree, stack) {
            let sums = by_line.entry(location).or_default();
            *sums = [sums[0] + gpu, sums[1] + idle];
        }
    }
    let line = |(location, [gpu_seconds, idle_seconds]): (_, [f64; 2])| Line { location, gpu_seconds, idle_seconds };
    let mut lines = Vec::from_iter(by_line.into_iter().map(line));
    lines.sort_by(|a, b| b.seconds().total_cmp(&a.seconds()).then_with(|| a.location.cmp(&b.location)));
    lines
}
