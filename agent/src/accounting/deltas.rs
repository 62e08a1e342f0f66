//! Deltas of the cumulative sums: what each process has added since the call before, for receivers that add them up.
//!
//! Nothing is given twice. Where there is no record of what was given of an older process, its past is left out.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::by_process::ByProcess;
use crate::model::cumulative::{DeviceCounters, KernelRow, ProcessCounters, Sum, Sums};
use crate::model::snapshot::Text;

/// Which processes someone else may have reported, without our knowing how far.
#[derive(Clone, Copy, Debug, Default)]
pub enum Unrecorded {
    /// None, since the tracker came from the last agent.
    #[default]
    None,
    /// For an exporter that starts with its aggregator.
    OlderThanAggregator,
    /// For an aggregator's client: those that started before this time, in nanoseconds since 1970.
    StartedBefore(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DeltaTracker {
    #[serde(skip)]
    unrecorded: Unrecorded,
    given: ByProcess<Given>,
}

/// The highest value that each counter of a process has had.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Given {
    wall_seconds: f64,
    overhead_seconds: f64,
    unlisted_launches: u64,
    opaque_graph_launches: u64,
    /// A sum or a row can be missing for a while.
    devices: HashMap<Text, GivenOnDevice>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct GivenOnDevice {
    sums: Sums,
    rest: Sums,
    rows: HashMap<Text, Sums>,
}

impl DeltaTracker {
    /// The first delta of any other process is all that it has done.
    pub fn new(unrecorded: Unrecorded) -> Self {
        Self { unrecorded, given: ByProcess::default() }
    }

    /// Notes how far others have reported the processes that are new here, so that all that they do later is given.
    pub fn baseline(&mut self, processes: &[ProcessCounters]) {
        for process in processes {
            let past = || process.at_handover.as_deref().unwrap_or(process);
            let (sent_by_run, is_new) = (process.sent_by_run.as_deref(), !self.given.knows(process));
            let reported = match self.unrecorded {
                Unrecorded::None => sent_by_run,
                Unrecorded::OlderThanAggregator => sent_by_run.or((is_new && process.predates_aggregator).then(past)),
                Unrecorded::StartedBefore(time) => (is_new && process.started_unix_nanos < time).then(past),
            };
            if let Some(reported) = reported {
                self.given.value_mut(process.instance).advance(reported);
                // One that had ended by then has nothing more to give.
                if is_new && reported.ended_unix_nanos.is_some() && process.sent_by_run.is_none() {
                    self.given.enter(process);
                }
            }
        }
    }

    /// Each process, with its times and counts replaced by their deltas. One that has ended is given once.
    pub fn take(&mut self, processes: &[ProcessCounters]) -> Vec<ProcessCounters> {
        self.baseline(processes);
        let (round, mut deltas) = (self.given.begin_round(), Vec::new());
        for process in processes {
            let given = self.given.enter(process);
            if given.final_since.is_none_or(|since| since == round) {
                deltas.push(given.value.advance(process));
            }
        }
        self.given.end_round();
        deltas
    }
}

impl Given {
    fn advance(&mut self, now: &ProcessCounters) -> ProcessCounters {
        let on_device = |now: &DeviceCounters| {
            // A device's prefix changes when NVML first says that it is a MIG instance.
            let uuid = now.usage.device.trim_start_matches("GPU-").trim_start_matches("MIG-");
            self.devices.entry(uuid.into()).or_default().advance(now)
        };
        ProcessCounters {
            devices: now.devices.iter().map(on_device).collect(),
            wall_seconds: gain(&mut self.wall_seconds, now.wall_seconds),
            overhead_seconds: gain(&mut self.overhead_seconds, now.overhead_seconds),
            unlisted_launches: gain(&mut self.unlisted_launches, now.unlisted_launches),
            opaque_graph_launches: gain(&mut self.opaque_graph_launches, now.opaque_graph_launches),
            ..now.without_devices()
        }
    }
}

impl GivenOnDevice {
    fn advance(&mut self, now: &DeviceCounters) -> DeviceCounters {
        let row = |row: &KernelRow| KernelRow {
            sums: self.rows.entry(row.id.clone()).or_default().raise_to(&row.sums),
            ..row.clone()
        };
        let mut delta = DeviceCounters {
            usage: now.usage.clone(),
            rows: now.rows.iter().map(row).collect(),
            sums: self.sums.raise_to(&now.sums),
            rest: self.rest.raise_to(&now.rest),
        };
        let launches = |sums: &Sums| sums[Sum::Launches].unwrap_or(0.0);
        let in_rows: f64 = delta.rows.iter().map(|row| launches(&row.sums)).sum();
        if in_rows + launches(&delta.rest) > launches(&delta.sums) {
            // What was given came from another aggregator, which had rows for other kernels. Which kernels the new
            // launches belong to cannot be told, so this once they all go to the rest.
            self.rest = now.rest;
            self.rows = now.rows.iter().map(|row| (row.id.clone(), row.sums)).collect();
            (delta.rows, delta.rest) = (Vec::new(), delta.sums);
        }
        delta
    }
}

/// Raises `highest` to `now`, and returns by how much.
fn gain<T: Copy + PartialOrd + std::ops::Sub<Output = T>>(highest: &mut T, now: T) -> T {
    let before = *highest;
    if now > before {
        *highest = now;
    }
    *highest - before
}
