//! What each process has added since it was last looked at, for receivers that add up what they get.
//!
//! Nothing is given twice. In doubt, a process's past is left out: an aggregator that has restarted
//! books all of it again, and someone may have sent it already.

use std::collections::HashMap;

use crate::model::cumulative::{DeviceCounters, KernelRow, ProcessCounters, Sums};
use crate::model::snapshot::{Snapshot, Text};

/// How long a running process is remembered after it was last in a snapshot, in nanoseconds.
const MEMORY: u64 = 3600 * 1_000_000_000;

/// Stays the same when the aggregator restarts.
type Identity = (Option<u32>, u64);

fn identity(process: &ProcessCounters) -> Identity {
    (process.pid, process.started_unix_nanos)
}

#[derive(Debug)]
pub struct DeltaTracker {
    /// A process that started before this may have been reported without our knowing.
    horizon: u64,
    /// By instance.
    seen: HashMap<u64, Seen>,
    /// Processes that were running when their aggregator left, and when that was.
    absent: HashMap<Identity, u64>,
}

#[derive(Debug, Default)]
struct Seen {
    last: ProcessCounters,
    /// The latest value of every sum that it has had, by device. A sum or a row can be missing for a while.
    devices: HashMap<Text, SeenOnDevice>,
}

#[derive(Debug, Default)]
struct SeenOnDevice {
    sums: Sums,
    rest: Sums,
    rows: HashMap<Text, Sums>,
}

impl DeltaTracker {
    /// Processes that start from now on are given whole.
    pub fn new(unix_nanos: u64) -> Self {
        Self { horizon: unix_nanos, seen: HashMap::new(), absent: HashMap::new() }
    }

    /// Notes where the older processes stand, so that all that they do from here on is given.
    pub fn baseline(&mut self, snapshot: &Snapshot) {
        for process in &snapshot.counters {
            let id = identity(process);
            let was_seen =
                || self.absent.contains_key(&id) || self.seen.values().any(|seen| identity(&seen.last) == id);
            if !self.seen.contains_key(&process.instance) && (process.started_unix_nanos < self.horizon || was_seen()) {
                self.seen.entry(process.instance).or_default().advance(process);
            }
        }
    }

    /// Each process, with its times and counts replaced by what they have gained. One that has ended is given once.
    pub fn take(&mut self, snapshot: &Snapshot) -> Vec<ProcessCounters> {
        self.baseline(snapshot);
        let (mut before, mut increments) = (std::mem::take(&mut self.seen), Vec::new());
        for process in &snapshot.counters {
            let earlier = before.remove(&process.instance);
            let is_over = !process.running && earlier.as_ref().is_some_and(|earlier| !earlier.last.running);
            let seen = self.seen.entry(process.instance).or_insert(earlier.unwrap_or_default());
            increments.extend((!is_over).then(|| seen.advance(process)));
        }
        let gone = before.values().filter(|seen| seen.last.running);
        self.absent.extend(gone.map(|seen| (identity(&seen.last), snapshot.unix_nanos)));
        self.horizon = self.horizon.max(snapshot.unix_nanos.saturating_sub(MEMORY));
        self.absent.retain(|_, since| *since >= self.horizon);
        increments
    }
}

impl Seen {
    fn advance(&mut self, now: &ProcessCounters) -> ProcessCounters {
        let last = std::mem::replace(&mut self.last, ProcessCounters { devices: Vec::new(), ..now.clone() });
        let on_device = |device: &DeviceCounters| {
            let seen = self.devices.entry(device.usage.device.clone()).or_default();
            let row = |row: &KernelRow| {
                let sums = gain(seen.rows.entry(row.id.clone()).or_default(), &row.sums);
                KernelRow { sums, ..row.clone() }
            };
            DeviceCounters {
                usage: device.usage.clone(),
                rows: device.rows.iter().map(row).collect(),
                sums: gain(&mut seen.sums, &device.sums),
                rest: gain(&mut seen.rest, &device.rest),
            }
        };
        ProcessCounters {
            wall_seconds: (now.wall_seconds - last.wall_seconds).max(0.0),
            overhead_seconds: (now.overhead_seconds - last.overhead_seconds).max(0.0),
            unlisted_launches: now.unlisted_launches.saturating_sub(last.unlisted_launches),
            opaque_graph_launches: now.opaque_graph_launches.saturating_sub(last.opaque_graph_launches),
            devices: now.devices.iter().map(on_device).collect(),
            ..self.last.clone()
        }
    }
}

fn gain(seen: &mut Sums, now: &Sums) -> Sums {
    let gained = now.since(seen);
    *seen = now.or(seen);
    gained
}
