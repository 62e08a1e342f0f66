//! The checkpoints that an agent leaves for the next when it stops, so that no launch is exported twice or left out.
//!
//! A process outlives an agent, and offers the next one all its counts. Under the next it gets new series, which take
//! only what came after the checkpoint. If the agent was killed there is none, and the process's past is left out.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::accumulator::Checkpoint;
use super::region::WindowsCheckpoint;
use crate::model::snapshot::unix_nanos;

const VERSION: u32 = 1;
/// How long a checkpoint is kept for a process that has not reconnected, such as a suspended one.
const KEEP_NANOS: u64 = 7 * 24 * 3600 * 1_000_000_000;

/// Identifies a process across agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "(u32, u64, u64)", into = "(u32, u64, u64)")]
pub struct Key {
    pub uid: u32,
    /// That of its region.
    pub inode: u64,
    pub started_unix_nanos: u64,
}

impl From<(u32, u64, u64)> for Key {
    fn from((uid, inode, started_unix_nanos): (u32, u64, u64)) -> Self {
        Self { uid, inode, started_unix_nanos }
    }
}

impl From<Key> for (u32, u64, u64) {
    fn from(key: Key) -> Self {
        (key.uid, key.inode, key.started_unix_nanos)
    }
}

/// How far a process has been accumulated.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessCheckpoint {
    pub unix_nanos: u64,
    pub overhead_nanos: u64,
    pub unlisted_launches: u64,
    pub opaque_graph_launches: u64,
    /// Each kernel's, in the region's order.
    pub kernels: Vec<Checkpoint>,
    /// Each device's, likewise.
    pub windows: Vec<WindowsCheckpoint>,
}

pub enum Past {
    /// No agent has exported any of it.
    Unexported,
    ExportedUpTo(ProcessCheckpoint),
    /// An agent that was killed may have exported any of it.
    Unknown,
}

#[derive(Debug, Default)]
pub struct Handover {
    /// `None` for an aggregator that is not the host's agent.
    file: Option<PathBuf>,
    processes: HashMap<Key, ProcessCheckpoint>,
    /// Processes that started before this and have no checkpoint are [`Past::Unknown`].
    unknown_before: u64,
}

impl Handover {
    /// Takes what the last agent left in `file`, and empties the file. If this agent is killed, the next one can
    /// tell by that.
    pub fn take(file: &Path) -> Self {
        let read = |file| serde_json::from_reader::<_, (u32, u64, Vec<(Key, ProcessCheckpoint)>)>(BufReader::new(file));
        let (unknown_before, processes) = match File::open(file).map(read) {
            Err(_) => (0, Vec::new()),
            Ok(Ok((VERSION, unknown_before, processes))) => (unknown_before, processes),
            Ok(_) => (unix_nanos(), Vec::new()),
        };
        let _ = fs::write(file, "");
        Self { file: Some(file.to_owned()), processes: processes.into_iter().collect(), unknown_before }
    }

    pub fn past_of(&mut self, key: Key) -> Past {
        let unknown = if key.started_unix_nanos < self.unknown_before { Past::Unknown } else { Past::Unexported };
        self.processes.remove(&key).map_or(unknown, Past::ExportedUpTo)
    }

    pub fn leave(&mut self, running: impl Iterator<Item = (Key, ProcessCheckpoint)>) -> Result<()> {
        let Some(path) = &self.file else { return Ok(()) };
        let awaited = self
            .processes
            .drain()
            .filter(|(_, checkpoint)| unix_nanos().saturating_sub(checkpoint.unix_nanos) < KEEP_NANOS);
        let all: Vec<_> = running.chain(awaited).collect();
        let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().context("it names no file")?)?);
        serde_json::to_writer(&mut file, &(VERSION, self.unknown_before, all))?;
        file.flush()?;
        file.into_parts().0.persist(path)?;
        Ok(())
    }
}
