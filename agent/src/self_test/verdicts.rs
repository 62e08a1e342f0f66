//! Runs the self-test on each model of GPU that has no verdict, and remembers how it went.

use std::path::PathBuf;

use anyhow::Result;
use warpmeter_proto::Subject;

use super::twins::Test;
use super::{Outcome, Record, probe};
use crate::cuda::Gpu;
use crate::os::{signals, stdout};

/// The first GPU of each model.
pub fn models(gpus: &[Gpu]) -> Vec<&Gpu> {
    let model = |gpu: &Gpu| (Subject::model(&gpu.name).to_owned(), gpu.capability);
    let is_first = |(at, gpu): &(usize, &Gpu)| gpus[..*at].iter().all(|earlier| model(earlier) != model(gpu));
    gpus.iter().enumerate().filter(is_first).map(|(_, gpu)| gpu).collect()
}

pub fn record(gpu: &Gpu, outcome: Outcome) -> Option<Record> {
    Some(Record::new(&gpu.name, gpu.capability, &gpu.driver()?, outcome))
}

pub fn subject(gpu: &Gpu) -> Option<Subject> {
    Some(Subject::new(&gpu.name, gpu.capability, &gpu.driver()?))
}

pub fn outcome(found: &[Result<String>]) -> Outcome {
    if found.iter().all(Result::is_ok) { Outcome::Passed } else { Outcome::Failed }
}

/// For an aggregator, which has this done in a child and reads the records that it prints. `library` is called only
/// if a GPU needs the test.
pub fn test_the_untested(library: impl Fn() -> Result<PathBuf>) -> Result<()> {
    signals::unblock_all();
    signals::keep_statuses();
    let _lock = super::lock_tests();
    let ((_, gpus), mut records) = (probe::ask_the_driver()?, super::remembered());
    for gpu in models(&gpus) {
        let Some(subject) = subject(gpu).filter(|it| records.iter().all(|known| known.subject() != *it)) else {
            continue;
        };
        let outcome = if super::is_needed(gpu.capability) {
            let Ok(found) = Test { gpu, library: &library()?, subject: Some(subject) }.run() else { continue };
            outcome(&found)
        } else {
            Outcome::NotNeeded
        };
        records.extend(record(gpu, outcome));
        // Where they cannot be kept, they still hold for the aggregator that asked.
        let _ = super::remember(&records);
    }
    stdout::print(&serde_json::to_vec(&records)?)
}
