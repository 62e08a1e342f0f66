//! Compares two reports, kernel by kernel and in all.

mod change;
mod flops;
mod gate;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use warpmeter_proto::Counter;

use self::change::{Amount, Change, Measure};
use self::flops::KernelFlops;
pub use self::gate::{Gate, Outcome};
use super::Report;
use crate::model::flops::FlopRates;
use crate::model::ratios::{CounterRatios, WeightedMean, ratio};
use crate::model::snapshot;
use crate::model::totals::Totals;

/// The standard error that is assumed for a run's wall time, as a share of it: another run of the same differs so much.
const WALL_TIME_ERROR: f64 = 0.03;

/// One kernel, over all processes and devices. It goes by its name, since a symbol can change from one build to the next.
#[derive(Debug, Serialize)]
struct Kernel {
    name: String,
    totals: [Totals; 2],
    flops: [KernelFlops; 2],
    /// That of one launch.
    change: Option<Change>,
}

impl Kernel {
    /// The best measure that it has in every report that has launches of it.
    fn measure(&self) -> Option<Measure> {
        let launched = || self.totals.iter().filter(|side| side.launches > 0);
        Measure::OF_KERNELS.into_iter().find(|measure| launched().all(|side| measure.of(side).is_some()))
    }
}

/// Each pair is that of the first report, and then that of the second.
#[derive(Debug, Serialize)]
pub struct Diff {
    totals: [Totals; 2],
    coverage: [Option<f64>; 2],
    flops: [FlopRates; 2],
    /// The names of the GPUs that the processes used.
    gpus: [BTreeSet<String>; 2],
    /// Neither is about an interval, in which the amount of work is a matter of chance.
    are_runs: bool,
    /// Of all kernels together, and of the runs' wall time.
    changes: Vec<Change>,
    /// Heaviest first.
    kernels: Vec<Kernel>,
}

impl Diff {
    pub fn of(reports: [&Report; 2]) -> Self {
        let mut named = BTreeMap::<&str, [Vec<&snapshot::Kernel>; 2]>::new();
        for (side, report) in reports.into_iter().enumerate() {
            for kernel in report.snapshot.processes.iter().flat_map(|process| &process.kernels) {
                let name = if kernel.name.is_empty() { &kernel.symbol } else { &kernel.name };
                named.entry(name).or_default()[side].push(kernel);
            }
        }
        let kernel = |(name, sides): (&str, [Vec<&snapshot::Kernel>; 2])| {
            let flops = sides.each_ref().map(|parts| KernelFlops::of(parts));
            let totals = sides.map(|parts| merged(&Vec::from_iter(parts.iter().map(|kernel| &kernel.totals))));
            Kernel { name: name.to_owned(), change: Change::of_a_launch(&totals), totals, flops }
        };
        let mut kernels = Vec::from_iter(named.into_iter().map(kernel));
        let totals = reports.map(|it| Totals::sum(it.snapshot.processes.iter().map(|process| &process.totals)));
        let weight = |kernel: &Kernel| {
            let shares = kernel.totals.iter().zip(&totals).map(|(part, whole)| {
                let measure = if whole.gpu_time_seconds.is_some() { Measure::GpuTime } else { Measure::Instructions };
                ratio(measure.of(part)?.value, measure.of(whole)?.value)
            });
            shares.flatten().fold(0.0, f64::max)
        };
        kernels.sort_by(|a, b| weight(b).total_cmp(&weight(a)));

        let are_runs = reports.iter().all(|report| report.interval_seconds.is_none());
        let work = if are_runs { Some(1.0) } else { relative_work(&kernels) };
        let in_all = |measure| {
            let [from, to] = sums(&kernels, measure);
            let to = to.over(work?);
            if from.value > 0.0 && to.value > 0.0 { Some(Change { measure, from, to }) } else { None }
        };
        let wall = reports.map(wall_time);
        let wall = wall[0].zip(wall[1]).map(|(from, to)| Change { measure: Measure::WallTime, from, to });
        let changes = Measure::OF_KERNELS.into_iter().filter_map(in_all).chain(wall).collect();
        let flops = reports.map(|report| flops::of_processes(&report.snapshot.processes));
        Self { totals, coverage: reports.map(coverage), flops, gpus: reports.map(gpus), are_runs, changes, kernels }
    }

    /// What the changes of all kernels together are of.
    fn subject_of(&self, change: &Change) -> &'static str {
        match change.measure {
            Measure::WallTime => "of the run",
            _ if self.are_runs => "in all",
            _ => "for the same work",
        }
    }

    fn have_other_gpus(&self) -> bool {
        self.gpus.iter().all(|names| !names.is_empty()) && self.gpus[0] != self.gpus[1]
    }
}

/// For each report, the sum over the kernels that are compared by this measure.
fn sums(kernels: &[Kernel], measure: Measure) -> [Amount; 2] {
    let compared = || kernels.iter().filter(|kernel| kernel.measure() == Some(measure));
    [0, 1].map(|side| compared().filter_map(|it| measure.of(&it.totals[side])).fold(Amount::default(), Amount::plus))
}

/// How many times the first report's work the second one has. That is by the launches of the kernels that both have,
/// each weighted by what it cost in the first. Without such kernels, it is by all launches.
fn relative_work(kernels: &[Kernel]) -> Option<f64> {
    let by_measure = |measure| {
        let changes = kernels.iter().filter_map(|it| Some((it, it.change.filter(|it| it.measure == measure)?)));
        let work =
            |side: usize| changes.clone().map(|(it, each)| it.totals[side].launches as f64 * each.from.value).sum();
        ratio(work(1), work(0))
    };
    let launches = |side: usize| kernels.iter().map(|it| it.totals[side].launches as f64).sum();
    Measure::OF_KERNELS.into_iter().find_map(by_measure).or(ratio(launches(1), launches(0))).filter(|it| *it > 0.0)
}

/// Of all processes of a run, added up. Under `--exact` it is mostly that of measuring, and is left out.
fn wall_time(report: &Report) -> Option<Amount> {
    let processes = &report.snapshot.processes;
    let value: f64 = processes.iter().map(|process| process.wall_seconds).sum();
    let is_the_programs = report.interval_seconds.is_none() && processes.iter().all(|process| process.exact.is_none());
    if is_the_programs && value > 0.0 { Some(Amount { value, error: WALL_TIME_ERROR * value }) } else { None }
}

fn gpus(report: &Report) -> BTreeSet<String> {
    let kernels = report.snapshot.processes.iter().flat_map(|process| &process.kernels);
    let used = BTreeSet::from_iter(kernels.map(|kernel| &*kernel.device));
    let devices = report.snapshot.devices.iter().filter(|device| used.contains(&*device.uuid));
    devices.filter_map(|device| Some(device.name.as_deref()?.to_owned())).collect()
}

/// Of all processes together. It is unknown if that of any that launched a kernel is.
fn coverage(report: &Report) -> Option<f64> {
    let busy = report.snapshot.processes.iter().filter(|process| process.totals.launches > 0);
    let mean =
        WeightedMean::of(busy.clone().map(|process| (process.coverage, process.totals.gpu_time_seconds))).value();
    if busy.clone().all(|process| process.coverage.is_some()) { mean } else { None }
}

/// One kernel's totals. Launches that lack a measure, as in one process of several, take the others' mean.
fn merged(parts: &[&Totals]) -> Totals {
    let mut sum = Totals::sum(parts.iter().copied());
    let factor = |measure: Measure| {
        let known = parts.iter().filter(|part| measure.of(part).is_some()).map(|part| part.launches as f64);
        ratio(sum.launches as f64, known.sum()).unwrap_or(1.0)
    };
    let (time, instructions) = (factor(Measure::GpuTime), factor(Measure::Instructions));
    sum.scale_time(time);
    sum.warp_instructions_error = sum.warp_instructions_error.map(|error| error * instructions);
    sum.counts[Counter::WarpInstructions] = sum.count(Counter::WarpInstructions).map(|it| (it * instructions) as u64);
    sum
}
