//! Whether the second report is a regression, by two one-sided tests of each change.
//!
//! A change is a regression if it is over the limit and more than sampling could explain. It passes if a growth well
//! over the limit can be ruled out. Between the two, the gate cannot tell.

use serde::Serialize;

use super::change::{Change, Measure};
use super::{Diff, Kernel, sums};
use crate::format::names::{printable, short};
use crate::model::ratios::ratio;

const NAME_WIDTH: usize = 60;
/// A kernel with less of the whole than this is no regression by itself.
const MIN_SHARE: f64 = 0.01;
/// A change passes only if it cannot be this much over the limit. Without such a margin, hardly any sampled one would.
const MARGIN: f64 = 0.12;
/// Starting a process and its GPU varies by this many seconds.
const WALL_TIME_NOISE: f64 = 0.1;
/// A slow GPU's warp instructions in a second. It says whether kernels that have no time can matter beside the others.
const SLOW_RATE: f64 = 1e9;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Pass,
    Regression,
    Undecided,
}

#[derive(Debug, Serialize)]
pub struct Gate {
    pub limit_percent: f64,
    pub outcome: Outcome,
    /// A sentence for each.
    pub regressions: Vec<String>,
    /// Why a regression cannot be ruled out, each with what to do about it.
    pub doubts: Vec<String>,
}

impl Gate {
    pub fn of(diff: &Diff, limit_percent: f64) -> Self {
        let mut gate = Self { limit_percent, outcome: Outcome::Pass, regressions: Vec::new(), doubts: Vec::new() };
        let [time, instructions] = Measure::OF_KERNELS.map(|measure| sums(&diff.kernels, measure)[1].value);
        // Times on different GPUs say nothing of the program.
        let is_judged = |measure| match measure {
            Measure::Instructions => instructions / SLOW_RATE >= MIN_SHARE * time,
            Measure::GpuTime | Measure::WallTime => !diff.have_other_gpus(),
        };
        for change in diff.changes.iter().filter(|it| is_judged(it.measure)) {
            gate.judge_whole(change, diff.subject_of(change));
        }
        for kernel in &diff.kernels {
            let Some(change) = kernel.change.filter(|it| is_judged(it.measure)) else { continue };
            let whole = if change.measure == Measure::GpuTime { time } else { instructions };
            let share = ratio(change.to.value * kernel.totals[1].launches as f64, whole).unwrap_or(0.0);
            gate.judge_kernel(&change, &kernel.name, share);
        }
        gate.doubts.extend(blind_spots(diff, time > 0.0));
        gate.outcome = match (gate.regressions.is_empty(), gate.doubts.is_empty()) {
            (false, _) => Outcome::Regression,
            (_, false) => Outcome::Undecided,
            _ => Outcome::Pass,
        };
        gate
    }

    /// A growth of just the limit passes, however it rounds.
    fn limit(&self) -> f64 {
        self.limit_percent / 100.0 + 1e-12
    }

    fn judge_whole(&mut self, change: &Change, subject: &str) {
        let (is_wall, is_over) = (change.measure == Measure::WallTime, change.growth() > self.limit());
        if is_wall && (!is_over || change.to.value - change.from.value <= WALL_TIME_NOISE) {
            return;
        }
        if is_over && change.is_sure() {
            self.regressions.push(change.sentence(subject));
        } else if is_wall {
            self.doubts.push(format!("{}. Runs differ by that much: run both again.", change.sentence(subject)));
        } else if is_over || change.most_growth() > self.limit() + MARGIN {
            self.doubt_sampling(change, subject);
        }
    }

    /// `share` is the kernel's of the second report. Doubt about a light one is left to the test of the whole.
    fn judge_kernel(&mut self, change: &Change, name: &str, share: f64) {
        let subject = format!("of a launch of {}", short(name, NAME_WIDTH));
        if share >= MIN_SHARE && change.growth() > self.limit() && change.is_sure() {
            self.regressions.push(change.sentence(&subject));
        } else if share * change.most_growth() > self.limit() + MARGIN {
            self.doubt_sampling(change, &subject);
        }
    }

    fn doubt_sampling(&mut self, change: &Change, subject: &str) {
        let flag = if change.measure == Measure::Instructions { "--exact" } else { "--exact=timing" };
        let (sentence, most) = (change.sentence(subject), change.most_growth() * 100.0);
        self.doubts.push(format!("{sentence}, or up to {most:+.0}%. Run both for longer, or with {flag}."));
    }
}

/// What no change covers. `has_time` says that some kernels are compared by their time.
fn blind_spots(diff: &Diff, has_time: bool) -> Option<String> {
    let has = |measure| diff.changes.iter().any(|change| change.measure == measure);
    let lacks_measure = |kernel: &&Kernel| kernel.totals[1].launches > 0 && kernel.measure().is_none();
    let unmeasured = diff.kernels.iter().filter(lacks_measure);
    let launches: f64 = unmeasured.clone().map(|kernel| kernel.totals[1].launches as f64).sum();
    // The wall time bounds what such kernels can have added.
    let matter = !has(Measure::WallTime) && launches >= MIN_SHARE * diff.totals[1].launches as f64;
    let is_new_measure = |measure| matches!(sums(&diff.kernels, measure), [a, b] if a.value == 0.0 && b.value > 0.0);
    let doubt = if diff.have_other_gpus() && has_time {
        "The GPUs differ, so their times cannot be compared. Use one model, or compare instructions with --exact."
            .into()
    } else if !has(Measure::GpuTime) && !has(Measure::Instructions) {
        "The reports have no GPU time or instructions in common. Measure both with the same flags.".into()
    } else if matter && let Some(kernel) = unmeasured.max_by_key(|kernel| kernel.totals[1].launches) {
        let name = short(&kernel.name, NAME_WIDTH);
        format!("{name} was not measured in the same way in both. Measure both with the same flags, or for longer.")
    } else if !has(Measure::WallTime) && Measure::OF_KERNELS.into_iter().any(is_new_measure) {
        "Some new kernels have only a time, or only counts, and others the opposite. Use --exact=timing for both."
            .into()
    } else {
        return None;
    };
    Some(printable(&doubt))
}
