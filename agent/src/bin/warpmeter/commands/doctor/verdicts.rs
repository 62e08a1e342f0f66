//! The checks of twins: runs the self-test on each model of GPU.

use std::path::Path;

use anyhow::Context;
use warpmeter::cuda::Gpu;
use warpmeter::self_test::twins::{Test, Twin};
use warpmeter::self_test::verdicts::{models, outcome, record, subject};
use warpmeter::self_test::{self, Outcome};

use super::Check;

const FIX: &str = "Report it, with the output of `warpmeter doctor --json`. Until then, `warpmeter set enabled=false` \
    stops all twins.";
const FIX_GATED: &str = "Report it, with the output of `warpmeter doctor --json`. Twins stay off on this GPU, and its \
    launches and GPU time are still measured.";
const FIX_RUN: &str = "If the GPU is full or taken, try again later, or choose another with CUDA_VISIBLE_DEVICES. \
    Otherwise report it, with the output of `warpmeter doctor --json`.";

/// For `doctor`, which tests every model anew.
pub fn check(gpus: &[Gpu], library: Option<&Path>) -> Vec<Check> {
    let skip = |why: &str| Vec::from(Twin::ALL.map(|twin| Check::skipped(twin.name(), why)));
    let Some(first) = gpus.first() else { return skip("There is no GPU to run it on.") };
    let Some(library) = library else { return skip("It needs the library.") };
    let models = Vec::from_iter(models(gpus).into_iter().filter(|gpu| gpu.has_twins()));
    if models.is_empty() {
        let launches = Check::of("launches", Test { gpu: first, library, subject: None }.launches(), FIX_RUN);
        return [launches].into_iter().chain(skip("This GPU has no twins.")).collect();
    }
    let of_model = |gpu: &&Gpu| {
        let mut checks = check_model(gpu, library);
        if models.len() > 1 {
            for check in &mut checks {
                check.detail = format!("{} (sm_{}): {}", gpu.name, gpu.capability, check.detail);
            }
        }
        checks
    };
    models.iter().flat_map(of_model).collect()
}

fn check_model(gpu: &Gpu, library: &Path) -> Vec<Check> {
    let is_gated = self_test::is_needed(gpu.capability);
    let _lock = if is_gated { self_test::lock_tests() } else { None };
    let found = match (Test { gpu, library, subject: subject(gpu) }).run() {
        Ok(found) => found,
        Err(error) => return Twin::ALL.map(|twin| Check::failed(twin.name(), format!("{error:#}"), FIX_RUN)).into(),
    };
    let (outcome, fix) = (outcome(&found), if is_gated { FIX_GATED } else { FIX });
    let mut checks: Vec<_> =
        Twin::ALL.into_iter().zip(found).map(|(twin, found)| Check::of(twin.name(), found, fix)).collect();
    if is_gated {
        let record = record(gpu, outcome).context("the driver's file was not found");
        let state = if outcome == Outcome::Passed { "on" } else { "off" };
        let kept = record.and_then(|record| self_test::remember(&[record]));
        let detail = format!("Twins are {state} for this GPU and driver, in this user's commands.");
        let fix = "Set XDG_DATA_HOME to a folder of yours, and mount /proc.";
        checks.push(Check::of("verdict", kept.map(|()| detail), fix));
    }
    checks
}
