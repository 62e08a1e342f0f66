//! Runs `known_counts` of kernels.ptx under both twins, and holds their figures against those worked by hand.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use warpmeter::estimate::ratio;
use warpmeter::figures::{duration, grouped, percent};
use warpmeter::places;
use warpmeter::snapshot::Kernel;
use warpmeter_proto::env;

use super::Check;
use super::child::{self, Probe};
use crate::cuda::{Driver, Gpu, Grid};

const NAME: &str = "known_counts";
const GRID: Grid = Grid { blocks: 512, threads: 128, shared_bytes: 0 };
const THREADS: u32 = GRID.blocks * GRID.threads;
const ROUNDS: u32 = 1000;
const LAUNCHES: u64 = 3;
/// What the buffer holds at first.
const SEED: u32 = 7;
const FIX: &str = "Report it, with the output of `warpmeter doctor --json`. Until then, `warpmeter set enabled=false` \
    stops all twins.";
const FIX_RUN: &str = "If the GPU is full or exclusive, choose another with CUDA_VISIBLE_DEVICES. If `warpmeter set` \
    paused sampling, resume it. Otherwise report it, with the output of `warpmeter doctor --json`.";

fn chosen(gpus: &[Gpu]) -> Option<&Gpu> {
    gpus.iter().find(|gpu| gpu.has_twins()).or(gpus.first())
}

/// The program that is measured. It fails if the kernel's output is wrong.
pub fn launch() -> Result<()> {
    let driver = Driver::load()?;
    let kernel = driver.kernel(chosen(&driver.gpus()?).context("there is no GPU")?, NAME, SEED)?;
    for _ in 0..LAUNCHES {
        kernel.launch(GRID, ROUNDS)?;
        kernel.wait()?;
    }
    for (thread, found) in (0..THREADS).zip(kernel.read(THREADS as usize)?).step_by(61) {
        let rounds = if thread & 16 == 0 { 1 } else { ROUNDS };
        let wanted = (1..=rounds).rev().fold(SEED + thread, |value, left| value.wrapping_mul(value).wrapping_add(left));
        ensure!(found == wanted, "thread {thread} gave {found}, and should have given {wanted}");
    }
    Ok(())
}

pub fn check(gpus: &[Gpu], library: Option<&Path>) -> Vec<Check> {
    let skip = |why: &str| ["counting twin", "timing twin"].map(|name| Check::skipped(name, why)).into();
    let Some(gpu) = chosen(gpus) else { return skip("There is no GPU to run it on.") };
    let Some(library) = library else { return skip("It needs the library.") };
    let judge = |name, mode, judge: fn(&Kernel) -> Result<String>| match measure(library, mode) {
        Ok(kernel) if kernel.samples < LAUNCHES && gpu.has_twins() => {
            Check::failed(name, format!("It did not run: {}", kernel.not_counted.unwrap_or_default()), FIX_RUN)
        }
        Ok(kernel) => Check::of(name, judge(&kernel), FIX),
        Err(error) => Check::failed(name, format!("{error:#}"), FIX_RUN),
    };
    if !gpu.has_twins() {
        let launches = judge("launches", "--exact", |_| Ok(format!("All {LAUNCHES} of a known kernel were seen.")));
        return [launches].into_iter().chain(skip("Only a Hopper GPU has twins.")).collect();
    }
    vec![judge("counting twin", "--exact", counts), judge("timing twin", "--exact=timing", timing)]
}

fn measure(library: &Path, mode: &str) -> Result<Kernel> {
    let (folder, _) = places::run_socket()?;
    let file = folder.path().join("report.json");
    let mut command = child::ourselves()?;
    command.args(["run", mode, "--json"]).arg(&file).arg("--library").arg(library);
    command.arg("--").arg(std::env::current_exe()?).args(Probe::Kernel.arguments());
    // The other checks speak of these, and a test's figures are for no receiver.
    for variable in [env::DISABLE, env::BUDGET, "WARPMETER_OTLP", "WARPMETER_CONFIG"] {
        command.env_remove(variable);
    }
    child::output(&mut command)?;
    let kernels = crate::saved::read(&file)?.snapshot.processes.into_iter().flat_map(|process| process.kernels);
    let kernel = kernels.into_iter().find(|kernel| kernel.symbol == NAME).context("the library saw no launch")?;
    ensure!(kernel.totals.launches == LAUNCHES, "it saw {} launches of {LAUNCHES}", kernel.totals.launches);
    Ok(kernel)
}

/// Sectors and splits follow from the source alone. Instructions depend on the driver's compiler, and have bounds.
fn counts(kernel: &Kernel) -> Result<String> {
    let (totals, warps) = (&kernel.totals, LAUNCHES * u64::from(THREADS / 32));
    let exact = [
        ("sectors", totals.sectors, 32 + 4),
        ("ideal sectors", totals.ideal_sectors, 4 + 4),
        ("divergent branches", totals.divergent_branches, 1),
    ];
    for (what, found, each) in exact {
        let found = found.with_context(|| format!("it counted no {what}"))?;
        ensure!(found == each * warps, "it counted {} {what}, and there are {}", grouped(found), grouped(each * warps));
    }
    let [instructions, threads] =
        [totals.warp_instructions, totals.thread_instructions].map(|it| it.unwrap_or(0) as f64);
    // A round is four instructions of PTX, and all but one are run by half of the lanes.
    let (each, lanes) =
        (instructions / (warps * u64::from(ROUNDS)) as f64, ratio(threads, instructions).unwrap_or(0.0));
    ensure!((2.0..=8.0).contains(&each), "it counted {each:.1} instructions for a round of about 4");
    ensure!((16.0..=17.0).contains(&lanes), "it counted {lanes:.1} active lanes, and there are about 16");
    Ok(format!(
        "{} sectors, {} ideal ones and {} divergent branches, as worked by hand. The output is right.",
        grouped(exact[0].2 * warps),
        grouped(exact[1].2 * warps),
        grouped(warps)
    ))
}

fn timing(kernel: &Kernel) -> Result<String> {
    let each = kernel.totals.gpu_time_seconds.context("it gave no time")? / LAUNCHES as f64;
    let occupancy = kernel.totals.occupancy.context("no twin ran, and the kernel was timed by events")?;
    // No clock is fast enough for a thousand dependent rounds in less. Other programs' turns can make it long.
    ensure!((1e-6..10.0).contains(&each), "it gave {} for a launch of some microseconds", duration(each));
    let most = kernel.theoretical_occupancy.unwrap_or(1.0);
    ensure!(occupancy > 0.0 && occupancy <= most + 0.01, "it gave an occupancy of {}", percent(occupancy));
    Ok(format!("A launch took {}, at an occupancy of {}. The output is right.", duration(each), percent(occupancy)))
}
