//! When each counter series of a process was first exported.
//!
//! `rate` and `increase` take a series' first sample as its starting point, so a new series must begin with a sample of
//! 0. But a 0 in a series that has had a higher value would read as a reset, and the total would be counted twice.
//! This log tells the two apart, across restarts too.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use warpmeter_proto::text::fnv1a;

use super::by_process::ByProcess;
use crate::model::cumulative::ProcessCounters;
use crate::model::metric::{Group, Kind, Metric};

/// The round given to a series that an earlier agent may have exported, of which there is no record.
const BEFORE_THE_LOG: u64 = 0;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SeriesLog {
    /// Each series' first round, by a hash of its metric and labels.
    processes: ByProcess<HashMap<u64, u64>>,
    /// It came from the last agent, so a process that it lacks has never been exported.
    #[serde(skip, default = "yes")]
    is_inherited: bool,
    /// The present process's instance, and the round to give its new series.
    #[serde(skip)]
    present: (u64, u64),
}

fn yes() -> bool {
    true
}

impl SeriesLog {
    /// Starts an export, and returns its number.
    pub fn begin_round(&mut self) -> u64 {
        self.processes.begin_round()
    }

    pub fn round(&self) -> u64 {
        self.processes.round()
    }

    /// The series that follow are this process's. If it is not running, returns the first round with its last counts.
    pub fn enter(&mut self, process: &ProcessCounters) -> Option<u64> {
        let is_unrecorded = process.predates_aggregator && !self.is_inherited && !self.processes.knows(process);
        self.present = (process.instance, if is_unrecorded { BEFORE_THE_LOG } else { self.round() });
        self.processes.enter(process).final_since
    }

    /// The first round that had this series, or `None` if it is no counter of a process. `labels` is a hash of those.
    pub fn first_round(&mut self, metric: &Metric, labels: u64) -> Option<u64> {
        if metric.kind != Kind::Counter || !matches!(metric.group, Group::Process | Group::Kernel) {
            return None;
        }
        let (instance, round) = self.present;
        let series = fnv1a(metric.name.bytes().chain(labels.to_le_bytes()));
        Some(*self.processes.value_mut(instance).entry(series).or_insert(round))
    }

    pub fn end_round(&mut self) {
        self.processes.end_round();
    }
}
