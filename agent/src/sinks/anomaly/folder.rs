//! The folder of all incidents, which takes the entries.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use rustix::fs::{Access, access};

use super::entry::Entry;
use super::incident::{Closed, Incident};
use super::{FOLDER_MODE, Limits, retention};
use crate::model::snapshot::Text;
use crate::os::lock::lock;
use crate::sinks::spool::FileSink;

/// An incident carries on in a new folder once its log takes one part in this many of the size limit.
const PARTS: u64 = 4;

/// Dropping it closes the incident that is open.
pub struct Folder {
    path: PathBuf,
    limits: Limits,
    incident: Option<Incident>,
    /// That incident's path, for other threads.
    shown: Arc<Mutex<Option<Text>>>,
}

impl FileSink for Folder {
    const NAME: &str = "anomalies";
    const QUEUE_CAPACITY: usize = 512;
    type Item = Entry;

    fn write(&mut self, entry: &mut Entry) -> Result<()> {
        let added = self.add(&std::mem::take(entry));
        let incident = self.incident.as_ref().map(|incident| incident.folder.to_string_lossy().into());
        *lock(&self.shown) = incident;
        added
    }

    fn maintain(&mut self) {
        // A file system without locks cannot tell ours from an abandoned one.
        if self.incident.is_none() {
            retention::close_abandoned(&self.path);
        }
        self.prune();
    }
}

impl Folder {
    pub fn open(path: &Path, limits: Limits, shown: Arc<Mutex<Option<Text>>>) -> io::Result<Self> {
        make(path)?;
        access(path, Access::WRITE_OK | Access::EXEC_OK)?;
        Ok(Self { path: path.to_owned(), limits, incident: None, shown })
    }

    fn add(&mut self, entry: &Entry) -> Result<()> {
        if self.incident.is_none() && !entry.triggers.is_empty() {
            // It may have been deleted since the start.
            make(&self.path)?;
            self.incident = Some(Incident::open(&self.path, entry)?);
        }
        let Some(incident) = &mut self.incident else { return Ok(()) };
        let written = incident.add(entry);
        if entry.clears {
            self.close(Closed::Cleared)?;
        } else if incident.bytes() >= self.limits.max_size / PARTS {
            self.close(Closed::Continued)?;
        }
        written
    }

    fn close(&mut self, why: Closed) -> Result<()> {
        let closed = self.incident.take().map_or(Ok(()), |incident| incident.close(why));
        self.prune();
        closed
    }

    /// Leaves room for the next incident.
    fn prune(&self) {
        retention::prune(&self.path, self.limits.max_size - self.limits.max_size / PARTS, self.limits.max_age);
    }
}

fn make(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = self.close(Closed::Stopped);
    }
}
