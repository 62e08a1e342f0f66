//! Compares two reports, kernel by kernel. A change counts only if it exceeds a multiple of its standard error.

use std::collections::BTreeMap;

use warpmeter_proto::Counter;

use super::Report;
use crate::format::names::{printable, short};
use crate::format::numbers::{UNKNOWN, counted, duration, grouped, metric, percent, show, table};
use crate::model::ratios::{CounterRatios, WeightedMean, ratio};
use crate::model::totals::Totals;

const TOP_KERNELS: usize = 20;
const NAME_WIDTH: usize = 60;
/// A kernel with less of the whole than this is no regression by itself.
const MIN_SHARE: f64 = 0.01;
/// A change counts if it exceeds this many standard errors.
const SIGNIFICANT_ERRORS: f64 = 2.0;

/// What is compared: time where both sides have it, and otherwise instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Measure {
    Time,
    Instructions,
}

impl Measure {
    /// The amount and its standard error.
    fn of(self, totals: &Totals) -> Option<(f64, f64)> {
        let (amount, error) = match self {
            Self::Time => (totals.gpu_time_seconds, totals.gpu_time_seconds_error),
            Self::Instructions => (totals.count(Counter::WarpInstructions), totals.warp_instructions_error),
        };
        Some((amount.filter(|amount| *amount > 0.0 && totals.launches > 0)?, error.unwrap_or(0.0)))
    }

    fn format(self) -> fn(f64) -> String {
        if self == Self::Time { duration } else { metric }
    }
}

#[derive(Clone, Copy, Debug)]
struct Change {
    measure: Measure,
    from: f64,
    to: f64,
    /// It is larger than sampling could explain.
    is_sure: bool,
}

impl Change {
    fn between([a, b]: &[Totals; 2], per_launch: bool) -> Option<Self> {
        let scaled = |measure: Measure, totals: &Totals| {
            let divisor = if per_launch { totals.launches as f64 } else { 1.0 };
            measure.of(totals).map(|(amount, error)| (amount / divisor, error / divisor))
        };
        [Measure::Time, Measure::Instructions].into_iter().find_map(|measure| {
            let ((from, a), (to, b)) = (scaled(measure, a)?, scaled(measure, b)?);
            Some(Self { measure, from, to, is_sure: from == to || (to - from).abs() > SIGNIFICANT_ERRORS * a.hypot(b) })
        })
    }

    fn exceeds(&self, limit_percent: f64) -> bool {
        // A growth of just the limit passes, however it rounds.
        self.to > self.from * (1.0 + limit_percent / 100.0) * (1.0 + 1e-12)
    }

    fn growth(&self) -> String {
        format!("{}{:+.1}%", if self.is_sure { "" } else { "~" }, (self.to / self.from - 1.0) * 100.0)
    }

    fn sentence(&self, subject: &str) -> String {
        let (what, format) = (["GPU time", "instructions"][self.measure as usize], self.measure.format());
        printable(&format!("{what} {subject}: {} to {}, {}", format(self.from), format(self.to), self.growth()))
    }
}

#[derive(Debug)]
pub struct Diff {
    wholes: [Totals; 2],
    coverages: [Option<f64>; 2],
    /// By name, over all processes and devices: a symbol can change from one build to the next. Heaviest first.
    kernels: Vec<(String, [Totals; 2])>,
    /// Neither is about an interval, in which the amount of work is a matter of chance.
    are_runs: bool,
}

impl Diff {
    pub fn of(reports: [&Report; 2]) -> Self {
        let mut named = BTreeMap::<&str, [Vec<&Totals>; 2]>::new();
        for (side, report) in reports.into_iter().enumerate() {
            for kernel in report.snapshot.processes.iter().flat_map(|process| &process.kernels) {
                let name = if kernel.name.is_empty() { &kernel.symbol } else { &kernel.name };
                named.entry(name).or_default()[side].push(&kernel.totals);
            }
        }
        let kernels = named.into_iter().map(|(name, sides)| (name.to_owned(), sides.map(|parts| merged(&parts))));
        let wholes = reports.map(|it| Totals::sum(it.snapshot.processes.iter().map(|process| &process.totals)));
        let are_runs = reports.iter().all(|report| report.interval_seconds.is_none());
        let mut kernels: Vec<_> = kernels.collect();
        let weight = |sides: &[Totals; 2]| {
            let shares = sides.iter().zip(&wholes).map(|(part, whole)| {
                let measure = if whole.gpu_time_seconds.is_some() { Measure::Time } else { Measure::Instructions };
                share_of(measure, part, whole).unwrap_or(0.0)
            });
            shares.fold(0.0, f64::max)
        };
        kernels.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
        Self { wholes, coverages: reports.map(coverage), kernels, are_runs }
    }

    /// The changes that can be regressions, each with the words for what changed.
    fn candidates(&self) -> impl Iterator<Item = (String, Change)> {
        let whole = if self.are_runs { Change::between(&self.wholes, false) } else { None };
        let kernels = self.kernels.iter().filter_map(|(name, sides)| {
            let change = Change::between(sides, true)?;
            let matters = share_of(change.measure, &sides[1], &self.wholes[1])? >= MIN_SHARE;
            if matters { Some((format!("of a launch of {}", short(name, NAME_WIDTH)), change)) } else { None }
        });
        whole.map(|change| ("in all".to_owned(), change)).into_iter().chain(kernels)
    }

    /// Whether the reports have any measure in common, without which no regression could be found.
    pub fn can_judge(&self) -> bool {
        self.candidates().next().is_some()
    }

    /// A sentence for each growth beyond the limit: first those that are sure, then those that sampling could explain.
    pub fn regressions(&self, limit_percent: f64) -> [Vec<String>; 2] {
        [true, false].map(|is_sure| {
            let over = self.candidates().filter(|(_, it)| it.exceeds(limit_percent) && it.is_sure == is_sure);
            over.map(|(subject, change)| change.sentence(&subject)).collect()
        })
    }

    pub fn render(&self) -> String {
        let mut lines = self.summary();
        if !self.kernels.is_empty() {
            lines.push(String::new());
            lines.extend(self.kernel_table());
        }
        lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
    }

    fn summary(&self) -> Vec<String> {
        let row = |((name, it), coverage): ((&str, &Totals), Option<f64>)| {
            let instructions = show(it.count(Counter::WarpInstructions), metric);
            let ratios =
                [it.occupancy, it.coalescence, it.branch_divergence, coverage].map(|ratio| show(ratio, percent));
            let amounts = [name.to_owned(), grouped(it.launches), show(it.gpu_time_seconds, duration), instructions];
            amounts.into_iter().chain(ratios).collect()
        };
        let headings =
            ["", "launches", "GPU time", "instructions", "occupancy", "coalescence", "divergence", "coverage"];
        let mut rows = vec![headings.map(str::to_owned).to_vec()];
        rows.extend(["A", "B"].into_iter().zip(&self.wholes).zip(self.coverages).map(row));
        let mut lines = table(&rows);
        let whole = if self.are_runs { Change::between(&self.wholes, false) } else { None };
        lines.extend(whole.map(|change| format!("  {}", change.sentence("in all"))));
        lines
    }

    fn kernel_table(&self) -> Vec<String> {
        let row = |sides: &[Totals; 2]| {
            let change = Change::between(sides, true);
            let each = |it: &Totals| {
                let known = [Measure::Time, Measure::Instructions].into_iter().find(|measure| measure.of(it).is_some());
                let measure = change.map(|change| change.measure).or(known)?;
                let unit = if measure == Measure::Time { "" } else { " instr" };
                Some(measure.format()(measure.of(it)?.0 / it.launches as f64) + unit)
            };
            let both = |cell: &dyn Fn(&Totals) -> String| match sides.each_ref().map(cell) {
                [a, b] if a == b => a,
                [a, b] => format!("{a} > {b}"),
            };
            let growth = match (change, sides.each_ref().map(|side| side.launches)) {
                (Some(change), _) => change.growth(),
                (None, [0, _]) => "new".to_owned(),
                (None, [_, 0]) => "gone".to_owned(),
                (None, _) => UNKNOWN.to_owned(),
            };
            let [a, b] = sides.each_ref().map(|side| each(side).unwrap_or(UNKNOWN.to_owned()));
            let ratios = [
                both(&|it| show(it.occupancy, percent)),
                both(&|it| show(it.coalescence, percent)),
                both(&|it| show(it.branch_divergence, percent)),
            ];
            [a, b, growth, both(&|it| grouped(it.launches))].into_iter().chain(ratios).collect()
        };
        let top = &self.kernels[..self.kernels.len().min(TOP_KERNELS)];
        let headings = ["a launch in A", "in B", "change", "launches", "occupancy", "coalescence", "divergence"];
        let mut rows: Vec<Vec<String>> = vec![headings.map(str::to_owned).to_vec()];
        rows.extend(top.iter().map(|(_, sides)| row(sides)));
        let names = ["kernel".to_owned()].into_iter().chain(top.iter().map(|(name, _)| short(name, NAME_WIDTH)));
        let mut lines: Vec<_> =
            table(&rows).into_iter().zip(names).map(|(row, name)| format!("{row}  {name}")).collect();
        if let more @ 1.. = self.kernels.len() - top.len() {
            lines.push(format!("  and {}", counted(more as u64, "lighter kernel", "lighter kernels")));
        }
        if rows.iter().any(|row| row[2].starts_with('~')) {
            lines.push("  A change marked ~ is within the error of sampling.".to_owned());
        }
        lines
    }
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
    let (time, instructions) = (factor(Measure::Time), factor(Measure::Instructions));
    sum.gpu_time_seconds = sum.gpu_time_seconds.map(|seconds| seconds * time);
    sum.counts[Counter::WarpInstructions] = sum.count(Counter::WarpInstructions).map(|it| (it * instructions) as u64);
    sum
}

fn share_of(measure: Measure, part: &Totals, whole: &Totals) -> Option<f64> {
    ratio(measure.of(part)?.0, measure.of(whole)?.0)
}
