//! Saves a collector's snapshots on its node, for an epilog that finds the collector gone.
//!
//! Slurm sends SIGKILL to a step that outlives its grace period, or that `scancel` names. Where it tracks processes by
//! cgroup, that ends the collector too, and the epilogs run afterwards.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use warpmeter::model::snapshot::Snapshot;
use warpmeter::os::atomic_file;
use warpmeter::runtime::aggregator::Aggregator;

/// Within these bounds, the interval is a tenth of the time since the step's first launch.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(30);
/// The collector shares the job's processors, so an interval is also at least this many times as long as a checkpoint.
const MIN_INTERVAL_OVER_COST: u32 = 200;

pub struct Checkpoints {
    path: PathBuf,
    first: Option<Instant>,
    next: Instant,
}

impl Checkpoints {
    pub fn new(path: PathBuf) -> Self {
        Self { path, first: None, next: Instant::now() }
    }

    /// SIGKILL may follow soon.
    pub fn note_termination(&mut self) {
        self.next = Instant::now();
    }

    pub fn save_if_due(&mut self, aggregator: &mut Aggregator) {
        let started = Instant::now();
        if started < self.next || aggregator.instances().len() == 0 {
            return;
        }
        // A full disk loses only the checkpoint, and the collector has nowhere to say so.
        if let Ok(bytes) = serde_json::to_vec(&aggregator.snapshot()) {
            let _ = atomic_file::write(&self.path, &bytes);
        }
        let interval = (self.first.get_or_insert(started).elapsed() / 10).clamp(MIN_INTERVAL, MAX_INTERVAL);
        self.next = started + interval.max(started.elapsed() * MIN_INTERVAL_OVER_COST);
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The last one of a collector that was killed, and whose processes were killed with it.
pub fn read(path: &Path) -> Result<Option<Snapshot>> {
    let mut snapshot: Snapshot = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes?)?,
    };
    snapshot.processes.iter_mut().for_each(|process| process.running = false);
    Ok(Some(snapshot))
}
