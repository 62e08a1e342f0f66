//! The self-test, a differential test: runs its kernels under each twin while another process competes for the GPU.
//! Their outputs must equal the originals', and their counts those that follow from their source.
//!
//! The test has 35 kernels, or 31 on sm_75. They cover each width of access, atomics, generic addresses, `cp.async`,
//! early exits, divergent loops, jump tables, calls, shuffles, barriers, guarded and double-precision arithmetic,
//! matrix products and module variables. Each run is a child process that has 60 s. The checks are:
//!
//! - Outputs are the same with and without twins. The first kernel's is also worked out on the host.
//! - Sectors, ideal sectors and FLOPs are as worked out from the source, and so are divergent branches where the
//!   compiler has no choice.
//! - Thread instructions are 32 for each warp instruction where no lane sits out. Their number depends on the driver's
//!   compiler, so it is only bounded, for the first kernel's loop.
//! - Each kernel has a time and an occupancy, and the first kernel's are plausible.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use warpmeter_proto::{Counter, Subject, Verdicts, env};

use super::cases::{self, Case, ROUNDS, Splits, THREADS};
use super::child::{self, Running};
use super::probe::Probe;
use super::program::{KNOWN, LAUNCHES};
use crate::analysis::report::file;
use crate::cuda::Gpu;
use crate::format::numbers::{duration, grouped, percent};
use crate::model::ratios::CounterRatios;
use crate::model::snapshot::Kernel;
use crate::os::paths;

const WARPS: u64 = LAUNCHES * THREADS as u64 / 32;
/// The share of the blocks that partial twins probe.
const SHARE: &str = "0.5";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Twin {
    Counting,
    Timing,
    Partial,
}

impl Twin {
    pub const ALL: [Self; 3] = [Self::Counting, Self::Timing, Self::Partial];

    pub fn name(self) -> &'static str {
        match self {
            Self::Counting => "counting twin",
            Self::Timing => "timing twin",
            Self::Partial => "partial twin",
        }
    }
}

pub struct Test<'a> {
    pub gpu: &'a Gpu,
    pub library: &'a Path,
    /// The test's own processes are told that this has passed, since they would otherwise run no twins.
    pub subject: Option<Subject>,
}

impl Test<'_> {
    /// The result for each of [`Twin::ALL`]. The outer error is for a test that could not be run, which is no verdict.
    pub fn run(&self) -> Result<[Result<String>; 3]> {
        let is_allowed = std::env::var_os("WARPMETER_MPS").is_some_and(|value| !value.is_empty() && value != "0");
        ensure!(!self.gpu.under_mps || is_allowed, "under MPS, twins need WARPMETER_MPS=1");
        // Where no second process can use the GPU, none competes with a program either.
        let mut competitor =
            if self.gpu.is_exclusive { None } else { Some(Running::start(&mut self.unmeasured(Probe::Compete)?)?) };
        if let Some(competitor) = &mut competitor {
            competitor.until(|bytes| bytes > 0).context("the competing load did not start")?;
        }
        let originals =
            || child::output(&mut self.unmeasured(Probe::Kernels)?).context("the kernels fail without twins");
        let digests = originals()?;
        let found = Twin::ALL.map(|twin| self.check(twin, &digests));
        if found.iter().any(Result::is_err) {
            // A GPU that has since filled up, or that errs by itself, is no fault of twins.
            ensure!(originals()? == digests, "the kernels' outputs vary without twins");
        } else {
            ensure!(!competitor.is_some_and(|mut it| it.has_ended()), "the competing load ended early");
        }
        Ok(found)
    }

    /// It fails unless the library sees every launch, as it does on a GPU without twins too.
    pub fn launches(&self) -> Result<String> {
        let (_, kernels) = self.measure(Twin::Counting)?;
        Ok(format!("All {} were seen.", kernels.len() as u64 * LAUNCHES))
    }

    fn probe(&self, probe: Probe) -> Vec<String> {
        let gpu = ["--gpu".to_owned(), self.gpu.ordinal.to_string()];
        probe.arguments().map(str::to_owned).into_iter().chain(gpu).collect()
    }

    fn unmeasured(&self, probe: Probe) -> Result<Command> {
        let mut command = child::ourselves()?;
        command.args(self.probe(probe)).env(env::DISABLE, "1");
        Ok(command)
    }

    /// The program's output, and its kernels.
    fn measure(&self, twin: Twin) -> Result<(String, Vec<Kernel>)> {
        let (folder, no_agent) = paths::run_socket()?;
        let file = folder.path().join("report.json");
        let mut command = child::ourselves()?;
        command.args(["run", if twin == Twin::Timing { "--exact=timing" } else { "--exact" }]);
        command.arg("--json").arg(&file).arg("--library").arg(self.library);
        command.arg("--").arg(std::env::current_exe()?).args(self.probe(Probe::Kernels));
        // The user's settings must not change the test, and its figures must reach no receiver.
        for variable in [
            env::DISABLE,
            env::BUDGET,
            env::HARDWARE_COUNTERS,
            env::PARTIAL,
            env::COMBINED,
            "WARPMETER_OTLP",
            "WARPMETER_CONFIG",
        ] {
            command.env_remove(variable);
        }
        // No agent's settings may change the test, and no list of faults may outlive it.
        command.envs([env::SOCKET, env::USER_SOCKET].map(|variable| (variable, &no_agent)));
        command.env("XDG_STATE_HOME", folder.path()).env(super::SWITCH, "0");
        // Symbolising them would take longer than the test.
        command.env(env::STACKS, "0");
        command.env(env::VERDICTS, Verdicts::from_iter(self.subject.map(|subject| (subject, true))).to_string());
        if twin == Twin::Partial {
            command.env(env::PARTIAL, SHARE);
        }

        let output = child::output(&mut command)?;
        let processes = file::read(&file)?.snapshot.processes;
        let kernels: Vec<_> = processes.into_iter().flat_map(|process| process.kernels).collect();
        ensure!(!kernels.is_empty(), "the library saw no launch");
        if let Some(Kernel { symbol, totals, .. }) = kernels.iter().find(|kernel| kernel.totals.launches != LAUNCHES) {
            bail!("it saw {} launches of {symbol}, and there were {LAUNCHES}", totals.launches);
        }
        Ok((output, kernels))
    }

    fn check(&self, twin: Twin, digests: &str) -> Result<String> {
        let (output, kernels) = self.measure(twin)?;
        if let Some((wanted, _)) = digests.lines().zip(output.lines()).find(|(wanted, found)| wanted != found) {
            bail!("{} gave another output than its original", wanted.split(' ').next().unwrap_or_default());
        }
        let find = |name: &str| {
            let kernel = kernels.iter().find(|it| it.symbol == name).with_context(|| format!("it missed {name}"))?;
            let has_run = match twin {
                // A clock that ticks once a microsecond can miss a short launch.
                Twin::Timing => kernel.totals.occupancy.is_some(),
                _ => kernel.counted_launches == LAUNCHES,
            };
            ensure!(
                has_run,
                "It did not run for {name}: {}",
                kernel.not_counted.as_deref().unwrap_or("no reason is known")
            );
            Ok(kernel)
        };
        let known = if twin == Twin::Timing { known_timing(find(KNOWN)?) } else { known_counts(find(KNOWN)?) }?;
        for variant in cases::variants(self.gpu.capability) {
            let kernel = find(&variant.name())?;
            if twin != Twin::Timing {
                counts(kernel, variant.case.sectors, variant.case.splits).with_context(|| variant.name())?;
                flops(kernel, variant.case).with_context(|| variant.name())?;
            }
        }
        let all = kernels.len();
        Ok(match twin {
            Twin::Counting => format!("{known} The counts and outputs of all {all} kernels are right."),
            Twin::Timing => format!("{known} The outputs of all {all} kernels are right."),
            Twin::Partial => {
                format!("With half of the blocks probed, the counts and outputs of all {all} kernels are right.")
            }
        })
    }
}

/// All blocks are alike, so a partial twin's counts are off only by their rounding.
fn expect(what: &str, found: Option<u64>, wanted: u64, rounding: u64) -> Result<()> {
    let found = found.with_context(|| format!("it counted no {what}"))?;
    ensure!(
        found.abs_diff(wanted) <= rounding,
        "it counted {} {what}, and there are {}",
        grouped(found),
        grouped(wanted)
    );
    Ok(())
}

/// Sectors and splits follow from the source alone. Instructions depend on the driver's compiler.
fn counts(Kernel { totals, .. }: &Kernel, [sectors, ideal]: [u64; 2], splits: Splits) -> Result<()> {
    expect("sectors", totals.counts[Counter::Sectors], sectors * WARPS, LAUNCHES)?;
    expect("ideal sectors", totals.counts[Counter::IdealSectors], ideal * WARPS, LAUNCHES)?;
    let instructions = totals.counts[Counter::WarpInstructions].unwrap_or(0);
    ensure!(instructions >= WARPS, "it counted fewer instructions than there are warps");
    match splits {
        Splits::Never => {
            expect("divergent branches", totals.counts[Counter::DivergentBranches], 0, 0)?;
            expect("thread instructions", totals.counts[Counter::ThreadInstructions], 32 * instructions, 32 * LAUNCHES)
        }
        Splits::Exactly(each) => {
            expect("divergent branches", totals.counts[Counter::DivergentBranches], each * WARPS, LAUNCHES)
        }
        Splits::Unknown => Ok(()),
    }
}

fn flops(kernel: &Kernel, case: &Case) -> Result<()> {
    let counted = kernel.totals.flops.context("it counted no FLOPs")?;
    for (kind, wanted) in case.flops {
        let (each, name) = ((counted[*kind] / WARPS as f64).round() as u64, kind.name());
        ensure!(
            wanted.contains(&each),
            "it counted {each} FLOPs of {name} in a warp, and there are {}",
            wanted.start()
        );
    }
    Ok(())
}

fn known_counts(kernel: &Kernel) -> Result<String> {
    const SECTORS: [u64; 2] = [32 + 4, 4 + 4];
    counts(kernel, SECTORS, Splits::Exactly(1))?;
    let instructions = kernel.totals.count(Counter::WarpInstructions).unwrap_or(0.0);
    // A round is four instructions of PTX, and all but one are run by half of the lanes.
    let each = instructions / (WARPS * u64::from(ROUNDS)) as f64;
    let lanes = kernel.totals.active_lanes().unwrap_or(0.0);
    ensure!((2.0..=8.0).contains(&each), "it counted {each:.1} instructions for a round of about 4");
    ensure!((16.0..=17.0).contains(&lanes), "it counted {lanes:.1} active lanes, and there are about 16");
    let [sectors, ideal, splits] = [SECTORS[0], SECTORS[1], 1].map(|each| grouped(each * WARPS));
    Ok(format!(
        "{sectors} sectors, {ideal} ideal ones and {splits} divergent branches of the first kernel are as worked by hand."
    ))
}

fn known_timing(kernel: &Kernel) -> Result<String> {
    let each = kernel.totals.gpu_time_seconds.context("it gave no time")? / LAUNCHES as f64;
    let occupancy = kernel.totals.occupancy.unwrap_or(0.0);
    // No clock is fast enough for a thousand dependent rounds in less. Other programs' turns can make it long.
    ensure!((1e-6..10.0).contains(&each), "it gave {} for a launch of some microseconds", duration(each));
    // On a small GPU the launch is large, and its occupancy comes from a sample of its warps.
    let max = kernel.theoretical_occupancy.unwrap_or(1.0) * 1.1;
    ensure!(occupancy > 0.0 && occupancy <= max, "it gave an occupancy of {}", percent(occupancy));
    Ok(format!("The first kernel took {}, at an occupancy of {}.", duration(each), percent(occupancy)))
}
