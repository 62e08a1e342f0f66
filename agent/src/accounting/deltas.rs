//! Deltas of the cumulative sums: what each process has added since the call before, for receivers that add them up.
//!
//! Nothing is given twice. In doubt, a process's past is left out: an aggregator that has restarted accumulates all of
//! it again, and someone may have sent it already.

use std::collections::HashMap;

use crate::model::cumulative::{DeviceCounters, KernelRow, ProcessCounters, Sums};
use crate::model::snapshot::{Snapshot, Text};

/// How long a running process is remembered after it was last in a snapshot, in nanoseconds.
const RETENTION_NANOS: u64 = 3600 * 1_000_000_000;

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
    seen: HashMap<u64, LastValues>,
    /// Processes that were running when their aggregator left, and when that was.
    absent: HashMap<Identity, u64>,
}

#[derive(Debug, Default)]
struct LastValues {
    last: ProcessCounters,
    /// The latest value of every sum that it has had, by device. A sum or a row can be missing for a while.
    devices: HashMap<Text, LastValuesOnDevice>,
}

#[derive(Debug, Default)]
struct LastValuesOnDevice {
    sums: Sums,
    rest: Sums,
    rows: HashMap<Text, Sums>,
}

impl DeltaTracker {
    /// The first delta of a process that starts after `unix_nanos` is all that it has done.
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

    /// Each process, with its times and counts replaced by their deltas. One that has ended is given once.
    pub fn take(&mut self, snapshot: &Snapshot) -> Vec<ProcessCounters> {
        self.baseline(snapshot);
        let (mut before, mut deltas) = (std::mem::take(&mut self.seen), Vec::new());
        for process in &snapshot.counters {
            let earlier = before.remove(&process.instance);
            let is_over = !process.running && earlier.as_ref().is_some_and(|earlier| !earlier.last.running);
            let seen = self.seen.entry(process.instance).or_insert(earlier.unwrap_or_default());
            if !is_over {
                deltas.push(seen.advance(process));
            }
        }
        let gone = before.values().filter(|seen| seen.last.running);
        self.absent.extend(gone.map(|seen| (identity(&seen.last), snapshot.unix_nanos)));
        self.horizon = self.horizon.max(snapshot.unix_nanos.saturating_sub(RETENTION_NANOS));
        self.absent.retain(|_, since| *since >= self.horizon);
        deltas
    }
}

impl LastValues {
    fn advance(&mut self, now: &ProcessCounters) -> ProcessCounters {
        let last = std::mem::replace(&mut self.last, ProcessCounters { devices: Vec::new(), ..now.clone() });
        let on_device = |device: &DeviceCounters| {
            let seen = self.devices.entry(device.usage.device.clone()).or_default();
            let row = |row: &KernelRow| {
                let sums = take_delta(seen.rows.entry(row.id.clone()).or_default(), &row.sums);
                KernelRow { sums, ..row.clone() }
            };
            DeviceCounters {
                usage: device.usage.clone(),
                rows: device.rows.iter().map(row).collect(),
                sums: take_delta(&mut seen.sums, &device.sums),
                rest: take_delta(&mut seen.rest, &device.rest),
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

fn take_delta(seen: &mut Sums, now: &Sums) -> Sums {
    let delta = now.since(seen);
    *seen = now.or(seen);
    delta
}
