//! The file in which one user's self-tests on one host are remembered.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use warpmeter_proto::{DriverFile, Subject, Verdicts};

use crate::os::{paths, small_file};
use crate::preload::library;

/// How long another process's test is waited for. For one model of GPU, the time limits of its steps add up to less.
const LOCK_TIMEOUT: Duration = Duration::from_secs(480);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    /// The GPU runs twins without a test, or has no twins.
    NotNeeded,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    model: String,
    capability: u32,
    driver: PathBuf,
    driver_bytes: u64,
    /// The build of the library that was tested.
    library: String,
    outcome: Outcome,
}

impl Record {
    pub fn new(gpu: &str, capability: u32, driver: &DriverFile, outcome: Outcome) -> Self {
        let (model, library) = (Subject::model(gpu).to_owned(), library::HASH.to_owned());
        Self { model, capability, driver: driver.path.clone(), driver_bytes: driver.bytes, library, outcome }
    }

    pub fn subject(&self) -> Subject {
        Subject::new(&self.model, self.capability, &DriverFile { path: self.driver.clone(), bytes: self.driver_bytes })
    }

    /// Whether it is about this model, under whichever driver.
    pub fn is_about(&self, gpu: &str, capability: u32) -> bool {
        self.model == Subject::model(gpu) && self.capability == capability
    }

    /// Whether the library and the driver are still those that were tested.
    pub(super) fn is_current(&self) -> bool {
        self.library == library::HASH && fs::metadata(&self.driver).is_ok_and(|found| found.len() == self.driver_bytes)
    }
}

pub fn verdicts(records: &[Record]) -> Verdicts {
    let tested = records.iter().filter(|record| record.outcome != Outcome::NotNeeded);
    tested.map(|record| (record.subject(), record.outcome == Outcome::Passed)).collect()
}

/// A home folder may be shared between hosts.
fn file_name() -> String {
    format!("self-tests-{}.json", paths::host_name())
}

fn folders() -> impl Iterator<Item = PathBuf> {
    paths::data_folders().chain(paths::shared_folders())
}

/// The records that still hold. A file that is damaged, or that others could have written, has none.
pub fn remembered() -> Vec<Record> {
    let read = |folder: PathBuf| {
        folder.join(file_name()).is_file().then_some(())?;
        let path = paths::trusted_folder(&folder, paths::READABLE).ok()?.join(file_name());
        serde_json::from_str::<Vec<Record>>(&small_file::read(&path).ok()?).ok()
    };
    folders().filter_map(read).flatten().filter(Record::is_current).collect()
}

/// Adds records, in place of earlier ones on their subjects.
pub fn remember(new: &[Record]) -> Result<()> {
    let mut all = remembered();
    all.retain(|old| new.iter().all(|record| record.subject() != old.subject()));
    let text = serde_json::to_vec_pretty(&[new, &all].concat())?;
    paths::first_usable(folders(), |folder| {
        let folder = paths::trusted_folder(folder, paths::READABLE)?;
        let mut file = NamedTempFile::new_in(&folder)?;
        file.write_all(&text)?;
        file.persist(folder.join(file_name()))?;
        Ok(())
    })
}

/// Waits while another of this user's commands tests, as when all ranks of a job start at once.
/// The lock is held until the file is dropped.
pub fn lock_tests() -> Option<File> {
    let lock = paths::first_usable(folders(), |folder| {
        Ok(File::create(paths::trusted_folder(folder, paths::READABLE)?.join(file_name()).with_extension("lock"))?)
    });
    let (lock, started) = (lock.ok()?, Instant::now());
    while flock(&lock, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK)
        && started.elapsed() < LOCK_TIMEOUT
    {
        std::thread::sleep(Duration::from_millis(50));
    }
    Some(lock)
}
