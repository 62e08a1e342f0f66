//! The processes' section of the handover file, and its migration from version 1.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::series::{Key, Series};
use crate::accounting::accumulator::Checkpoint;
use crate::accounting::checkpoint::RegionCheckpoint;
use crate::accounting::handover::{Handover, Section};
use crate::accounting::region::{Tallies, WindowsCheckpoint};
use crate::model::control::{DefaultSettings, SettingsByParty};
use crate::model::cumulative::ProcessCounters;
use crate::model::snapshot::unix_nanos;

/// How long a checkpoint is kept for a process that has not reconnected, such as a suspended one.
const KEEP_AWAITED: Duration = Duration::from_secs(7 * 24 * 3600);

/// The type parameters let it be written from borrowed parts.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Saved<C = Vec<ProcessCounters>, P = Vec<SavedProcess>, A = Vec<SavedProcess>, S = DefaultSettings> {
    /// The agent stopped cleanly, so it has exported nothing that is newer than this.
    pub is_final: bool,
    /// An agent of version 1 was killed at about this time. It exported older processes in series of its own, and
    /// left no record of how far.
    pub unknown_before: u64,
    /// All that was being exported, ended processes included.
    pub counters: C,
    pub running: P,
    /// Processes that an earlier agent followed, and that have not reconnected.
    pub awaited: A,
    pub settings: S,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct SavedProcess<R = RegionCheckpoint, S = SettingsByParty> {
    pub key: Key,
    pub pid: Option<u32>,
    pub saved_unix_nanos: u64,
    pub series: Series,
    /// `None` from version 1, which kept no settings.
    pub settings: Option<S>,
    pub region: R,
}

impl SavedProcess {
    pub fn is_too_old(&self) -> bool {
        Duration::from_nanos(unix_nanos().saturating_sub(self.saved_unix_nanos)) > KEEP_AWAITED
    }
}

impl Saved {
    pub fn read(handover: &Handover) -> Self {
        match handover.take_version_1() {
            Some(bytes) => Self::from_version_1(&bytes),
            None => handover.read(Section::Processes).unwrap_or_default(),
        }
    }

    /// Version 1 has cursors and no sums, so its processes get new series, for what comes after their cursors. An
    /// agent of that version that was killed left the file empty.
    fn from_version_1(bytes: &[u8]) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Process {
            unix_nanos: u64,
            #[serde(flatten)]
            tallies: Tallies,
            kernels: Vec<Checkpoint>,
            windows: Vec<WindowsCheckpoint>,
        }

        let Ok((1, unknown_before, processes)) = serde_json::from_slice::<(u32, u64, Vec<(Key, Process)>)>(bytes)
        else {
            return Self { unknown_before: unix_nanos(), ..Self::default() };
        };
        let migrate = |(key, old): (Key, Process)| SavedProcess {
            key,
            pid: None,
            saved_unix_nanos: old.unix_nanos,
            series: Series { began_unix_nanos: unix_nanos(), offsets: old.tallies, ..Series::whole(key) },
            settings: None,
            region: RegionCheckpoint { kernels: old.kernels, windows: old.windows, ..RegionCheckpoint::default() },
        };
        Self { unknown_before, awaited: processes.into_iter().map(migrate).collect(), ..Self::default() }
    }
}
