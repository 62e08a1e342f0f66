//! Anomaly logs: a folder for each incident, which is a period in which snapshots have alarms.
//!
//! A thread of its own writes them, since the disk may be what is wrong.

mod entry;
mod folder;
mod incident;
mod retention;

use std::collections::VecDeque;
use std::path::{self, Path};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde::Deserialize;

use self::entry::Entry;
use self::folder::Folder;
use super::spool::Spool;
use super::{Context, Opened, Sink, SinkConfig};
use crate::format::units;
use crate::model::snapshot::{AnomalyLog, Detail, Snapshot, Text, unix_nanos};
use crate::os::lock::lock;

/// The time from one entry to the next.
const ENTRY_INTERVAL: Duration = Duration::from_secs(2);
/// A little less than that, so that a reading which comes a moment early still gets its entry.
const MIN_ENTRY_GAP: Duration = Duration::from_millis(1950);
/// How far before an incident its log begins.
const HISTORY: Duration = Duration::from_secs(60);
/// The logs name every user's processes.
const FOLDER_MODE: u32 = 0o750;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Of all incidents together.
    #[serde(deserialize_with = "units::size")]
    pub max_size: u64,
    #[serde(deserialize_with = "units::time")]
    pub max_age: Duration,
    /// How long nothing must be wrong for an incident to close, so that an alarm which flaps makes only one.
    #[serde(deserialize_with = "units::time")]
    pub close_after: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_size: 256_000_000, max_age: Duration::from_secs(30 * 86400), close_after: Duration::from_secs(10) }
    }
}

/// Dropping it closes the incident that is open.
#[derive(Debug)]
pub struct Logger {
    folder: Text,
    close_after: Duration,
    /// The entries that no incident has taken, with their times. Their buffers are used again.
    history: VecDeque<(u64, String)>,
    last_entry: u64,
    /// When an alarm was last seen, while an incident is open.
    last_alarm: Option<u64>,
    entries: Spool<Entry>,
    /// The folder of the incident that is being written.
    incident: Arc<Mutex<Option<Text>>>,
}

impl Logger {
    /// Makes the folder if need be. Incidents that a killed warpmeter left there are closed.
    pub fn open(folder: &Path, limits: Limits) -> Result<Self> {
        let subject = format!("cannot keep anomaly logs in {}", folder.display());
        let (path, incident) = (path::absolute(folder).context(subject.clone())?, Arc::default());
        let shown = Arc::clone(&incident);
        Ok(Self {
            folder: path.to_string_lossy().into(),
            close_after: limits.close_after,
            history: VecDeque::new(),
            last_entry: 0,
            last_alarm: None,
            entries: Spool::start(subject, move || Ok(Folder::open(&path, limits, Arc::clone(&shown))?))?,
            incident,
        })
    }

    /// Whether [`Self::observe`] would write down this snapshot's processes.
    fn needs_processes(&self, snapshot: &Snapshot) -> bool {
        let starts = self.last_alarm.is_none() && !snapshot.alarms.is_empty();
        starts || self.clears(snapshot) || apart(snapshot.unix_nanos, self.last_entry) >= MIN_ENTRY_GAP
    }

    fn clears(&self, snapshot: &Snapshot) -> bool {
        let is_old = |alarm| apart(snapshot.unix_nanos, alarm) >= self.close_after;
        snapshot.alarms.is_empty() && self.last_alarm.is_some_and(is_old)
    }

    /// Takes each reading, with its `counters`. While nothing is wrong it allocates nothing after the first minute.
    pub fn observe(&mut self, snapshot: &Snapshot) {
        let (now, is_due, clears) = (snapshot.unix_nanos, self.needs_processes(snapshot), self.clears(snapshot));
        if !snapshot.alarms.is_empty() {
            self.last_alarm = Some(now);
        }
        if !is_due {
            return;
        }
        self.last_entry = now;
        let is_full = self.history.len() as u128 > HISTORY.as_millis() / MIN_ENTRY_GAP.as_millis();
        let (_, mut text) = if is_full { self.history.pop_front().unwrap_or_default() } else { Default::default() };
        text.clear();
        entry::describe(snapshot, &mut text);
        if self.last_alarm.is_none() {
            return self.history.push_back((now, text));
        }
        let recent = self.history.drain(..).filter(|(then, _)| apart(now, *then) <= HISTORY + MIN_ENTRY_GAP);
        let entry = Entry::new(snapshot, recent.map(|(_, text)| text).chain([text]).collect(), clears);
        let was_queued = self.entries.send(|slot| *slot = entry);
        // If the entry that closes an incident found no room, the next one closes it.
        if was_queued && clears {
            self.last_alarm = None;
        }
    }

    pub fn state(&self) -> AnomalyLog {
        let incident = lock(&self.incident).clone();
        AnomalyLog { folder: self.folder.clone(), incident }
    }

    /// What has gone wrong, once for each period of failures.
    pub fn take_warning(&self) -> Option<String> {
        self.entries.take_warning()
    }
}

pub(super) fn open(config: &mut SinkConfig) -> Opened {
    let Some((folder, limits)) = config.anomalies.take() else { return Ok(None) };
    Ok(Some(Box::new(Logger::open(&folder, limits)?)))
}

impl Sink for Logger {
    fn step(&mut self, context: &mut Context<'_>) {
        let detail = if self.needs_processes(context.snapshots.latest()) { Detail::Counters } else { Detail::Host };
        self.observe(context.snapshots.read(detail));
        context.snapshots.set_anomaly_log(self.state());
        context.report_file(&self.entries);
    }

    fn deadline(&self) -> Option<Instant> {
        Some(Instant::now() + ENTRY_INTERVAL.saturating_sub(apart(unix_nanos(), self.last_entry)))
    }

    /// Enough for each entry to have a new one.
    fn readings_in(&self, interval: Duration) -> u32 {
        interval.as_nanos().div_ceil(ENTRY_INTERVAL.as_nanos()) as u32
    }

    fn close(mut self: Box<Self>, context: &mut Context<'_>) -> Option<Box<dyn FnOnce()>> {
        self.entries.finish();
        context.report_file(&self.entries);
        None
    }
}

/// The clock may have been set back.
fn apart(unix_nanos: u64, other: u64) -> Duration {
    Duration::from_nanos(unix_nanos.abs_diff(other))
}
