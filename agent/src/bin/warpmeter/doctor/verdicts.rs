//! Holds the self-test on each model of GPU, and remembers how it went.

use std::path::Path;

use anyhow::{Context, Result};
use warpmeter::self_test::{self, Outcome, Record};
use warpmeter_proto::Subject;

use super::Check;
use super::child;
use super::twins::{Test, Twin};
use crate::cuda::Gpu;
use crate::options::LibraryOption;

const FIX: &str = "Report it, with the output of `warpmeter doctor --json`. Until then, `warpmeter set enabled=false` \
    stops all twins.";
const FIX_GATED: &str = "Report it, with the output of `warpmeter doctor --json`. Twins stay off on this GPU, and its \
    launches and GPU time are still measured.";
const FIX_RUN: &str = "If the GPU is full or taken, try again later, or choose another with CUDA_VISIBLE_DEVICES. \
    Otherwise report it, with the output of `warpmeter doctor --json`.";

/// The first GPU of each model.
fn models(gpus: &[Gpu]) -> Vec<&Gpu> {
    let model = |gpu: &Gpu| (Subject::model(&gpu.name).to_owned(), gpu.capability);
    let is_first = |(at, gpu): &(usize, &Gpu)| gpus[..*at].iter().all(|earlier| model(earlier) != model(gpu));
    gpus.iter().enumerate().filter(is_first).map(|(_, gpu)| gpu).collect()
}

fn record(gpu: &Gpu, outcome: Outcome) -> Option<Record> {
    Some(Record::new(&gpu.name, gpu.capability, &gpu.driver()?, outcome))
}

fn subject(gpu: &Gpu) -> Option<Subject> {
    Some(Subject::new(&gpu.name, gpu.capability, &gpu.driver()?))
}

fn outcome(found: &[Result<String>]) -> Outcome {
    if found.iter().all(Result::is_ok) { Outcome::Passed } else { Outcome::Failed }
}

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
        for check in checks.iter_mut().filter(|_| models.len() > 1) {
            check.detail = format!("{} (sm_{}): {}", gpu.name, gpu.capability, check.detail);
        }
        checks
    };
    models.iter().flat_map(of_model).collect()
}

fn check_model(gpu: &Gpu, library: &Path) -> Vec<Check> {
    let is_gated = self_test::is_needed(gpu.capability);
    let _turn = is_gated.then(self_test::take_turn);
    let found = match (Test { gpu, library, subject: subject(gpu) }).run() {
        Ok(found) => found,
        Err(error) => return Twin::ALL.map(|twin| Check::failed(twin.name(), format!("{error:#}"), FIX_RUN)).into(),
    };
    let (outcome, fix) = (outcome(&found), if is_gated { FIX_GATED } else { FIX });
    let checks = Twin::ALL.into_iter().zip(found).map(|(twin, found)| Check::of(twin.name(), found, fix));
    let verdict = is_gated.then(|| {
        let record = record(gpu, outcome).context("the driver's file was not found");
        let state = if outcome == Outcome::Passed { "on" } else { "off" };
        let kept = record.and_then(|record| self_test::remember(&[record]));
        let detail = format!("Twins are {state} for this GPU and driver, in this user's commands.");
        Check::of("verdict", kept.map(|()| detail), "Set XDG_DATA_HOME to a folder of yours, and mount /proc.")
    });
    checks.chain(verdict).collect()
}

/// For an aggregator, which has this done in a child and reads the records that it prints.
pub fn test_the_untested(library: &LibraryOption) -> Result<()> {
    crate::signals::unblock_all();
    crate::signals::keep_statuses();
    let _turn = self_test::take_turn();
    let ((_, gpus), mut records) = (child::ask_the_driver()?, self_test::remembered());
    for gpu in models(&gpus) {
        let Some(subject) = subject(gpu).filter(|it| records.iter().all(|known| known.subject() != *it)) else {
            continue;
        };
        let outcome = if self_test::is_needed(gpu.capability) {
            let Ok(found) = Test { gpu, library: &library.path()?, subject: Some(subject) }.run() else { continue };
            outcome(&found)
        } else {
            Outcome::NotNeeded
        };
        records.extend(record(gpu, outcome));
        // Where they cannot be kept, they still hold for the aggregator that asked.
        let _ = self_test::remember(&records);
    }
    crate::print(&serde_json::to_vec(&records)?)
}
