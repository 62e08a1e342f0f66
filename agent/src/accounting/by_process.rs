//! What an exporter remembers of each process, for as long as that may appear in a snapshot.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::model::cumulative::ProcessCounters;

/// The most processes that are remembered while they are absent without having ended. A suspended process does not
/// offer itself to a new agent, for example, and appears again when it is resumed.
const MAX_ABSENT: usize = 1024;

/// A *round* is one pass over a snapshot's processes. Rounds are numbered from 1.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ByProcess<T> {
    round: u64,
    /// By instance.
    processes: HashMap<u64, Remembered<T>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Remembered<T> {
    pub value: T,
    /// The first round that had its last counts, if it is not running.
    pub final_since: Option<u64>,
    ended_unix_nanos: Option<u64>,
    last_round: u64,
}

impl<T: Default> ByProcess<T> {
    pub fn begin_round(&mut self) -> u64 {
        self.round += 1;
        self.round
    }

    pub fn round(&self) -> u64 {
        self.round
    }

    pub fn knows(&self, process: &ProcessCounters) -> bool {
        self.processes.contains_key(&process.instance)
    }

    /// Adds the process if it is new, without counting it as part of a round.
    pub fn value_mut(&mut self, instance: u64) -> &mut T {
        &mut self.processes.entry(instance).or_default().value
    }

    /// Notes that the present round has this process.
    pub fn enter(&mut self, process: &ProcessCounters) -> &mut Remembered<T> {
        let kept = self.processes.entry(process.instance).or_default();
        let earlier = if kept.ended_unix_nanos == process.ended_unix_nanos { kept.final_since } else { None };
        kept.final_since = if process.running { None } else { earlier.or(Some(self.round)) };
        (kept.ended_unix_nanos, kept.last_round) = (process.ended_unix_nanos, self.round);
        kept
    }

    /// Forgets the processes that have ended and were not in this round.
    pub fn end_round(&mut self) {
        let is_absent = |kept: &Remembered<T>| kept.last_round < self.round;
        self.processes.retain(|_, kept| !is_absent(kept) || kept.ended_unix_nanos.is_none());
        for _ in MAX_ABSENT..self.processes.values().filter(|kept| is_absent(kept)).count() {
            let oldest = self.processes.iter().min_by_key(|(_, kept)| kept.last_round).map(|(instance, _)| *instance);
            oldest.and_then(|instance| self.processes.remove(&instance));
        }
    }
}
