//! What an agent that stops leaves for the next, so that no launch is exported twice or left out.
//!
//! A process outlives an agent, and offers the next one all its counts. Under the next it gets new series,
//! which take only what the first had not booked.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::accumulator::Checkpoint;
use super::region::WindowsBookmark;
use crate::model::snapshot::unix_nanos;

const VERSION: u32 = 1;
/// How long books wait for a process that has not come back, as a suspended one does not.
const KEEP_NANOS: u64 = 7 * 24 * 3600 * 1_000_000_000;

/// A process's user, its region's inode, and its start.
pub type Key = (u32, u64, u64);

/// How far a process has been booked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Booked {
    pub unix_nanos: u64,
    pub overhead_nanos: u64,
    pub unlisted_launches: u64,
    pub opaque_graph_launches: u64,
    /// Each kernel's, in the region's order.
    pub kernels: Vec<Checkpoint>,
    /// Each device's, likewise.
    pub windows: Vec<WindowsBookmark>,
}

pub enum Past {
    Unbooked,
    Booked(Booked),
    /// An agent that was killed may have exported any of it.
    InDoubt,
}

#[derive(Debug, Default)]
pub struct Handover {
    /// `None` for an aggregator that is not the host's agent.
    file: Option<PathBuf>,
    processes: HashMap<Key, Booked>,
    /// Processes that started before this are in doubt.
    doubt_until: u64,
}

impl Handover {
    /// Takes what the last agent left in `file`, and leaves it empty, as a killed agent does.
    pub fn take(file: &Path) -> Self {
        let read = |file| serde_json::from_reader::<_, (u32, u64, Vec<(Key, Booked)>)>(BufReader::new(file));
        let (doubt_until, processes) = match File::open(file).map(read) {
            Err(_) => (0, Vec::new()),
            Ok(Ok((VERSION, doubt_until, processes))) => (doubt_until, processes),
            Ok(_) => (unix_nanos(), Vec::new()),
        };
        let _ = fs::write(file, "");
        Self { file: Some(file.to_owned()), processes: processes.into_iter().collect(), doubt_until }
    }

    pub fn past_of(&mut self, key: Key) -> Past {
        let unknown = if key.2 < self.doubt_until { Past::InDoubt } else { Past::Unbooked };
        self.processes.remove(&key).map_or(unknown, Past::Booked)
    }

    pub fn leave(&mut self, running: impl Iterator<Item = (Key, Booked)>) -> Result<()> {
        let Some(path) = &self.file else { return Ok(()) };
        let awaited =
            self.processes.drain().filter(|(_, booked)| unix_nanos().saturating_sub(booked.unix_nanos) < KEEP_NANOS);
        let all: Vec<_> = running.chain(awaited).collect();
        let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().context("it names no file")?)?);
        serde_json::to_writer(&mut file, &(VERSION, self.doubt_until, all))?;
        file.flush()?;
        file.into_parts().0.persist(path)?;
        Ok(())
    }
}
