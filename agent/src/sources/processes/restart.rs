//! Saves the processes to the handover file, and carries on from what the last agent saved.

use std::sync::Arc;
use std::time::Instant;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

use super::saved::{Saved, SavedProcess};
use super::{Processes, Retained};
use crate::accounting::checkpoint::AsList;
use crate::accounting::handover::{Edit, Handover, Section};
use crate::accounting::overflow::Overflow;
use crate::model::cumulative::ProcessCounters;
use crate::model::snapshot::unix_nanos;

impl Processes {
    /// Everything that the last agent exported is exported again as it stood, until its process reconnects or the
    /// sinks have delivered it.
    pub fn restore(&mut self, handover: &Handover) {
        let Saved { is_final, unknown_before, counters, running, awaited, settings } = Saved::read(handover);
        let may_return = |saved: &SavedProcess| !saved.is_too_old() && !has_ended(saved.pid);
        // One that has only just ended may have left its offer in the socket's queue.
        self.awaited = running.into_iter().chain(awaited.into_iter().filter(may_return)).collect();
        (self.unknown_before, self.defaults) = (unknown_before, settings);
        let (sums, processes): (Vec<_>, Vec<_>) = counters.into_iter().partition(Overflow::is_sum);
        self.overflow = Overflow::resume(sums);
        for mut counters in processes {
            if counters.running {
                (counters.running, counters.cpu_cores) = (false, None);
                for device in &mut counters.devices {
                    (device.usage.memory_bytes, device.usage.utilization) = (None, None);
                }
            }
            if !self.awaited.iter().any(|saved| saved.series.instance == counters.instance && may_return(saved)) {
                counters.ended_unix_nanos.get_or_insert_with(unix_nanos);
            }
            counters.predates_aggregator = true;
            counters.at_handover = is_final.then(|| Arc::new(counters.clone()));
            self.takeovers.resume(&counters);
            self.retained.push(Retained { counters, since: Instant::now() });
        }
    }

    /// `counters` are those of the last report. It allocates nothing in the steady state.
    pub fn save(&self, edit: &mut Edit<'_>, counters: &[ProcessCounters], is_final: bool) {
        let now = unix_nanos();
        let running = || {
            self.entries.iter().filter(|entry| entry.ended.is_none()).map(move |entry| SavedProcess {
                key: entry.key(),
                pid: entry.peer.pid,
                saved_unix_nanos: now,
                series: entry.series,
                settings: Some(&entry.settings_by_party),
                region: entry.region.checkpoint(),
            })
        };
        let saved = Saved {
            is_final,
            unknown_before: self.unknown_before,
            counters,
            running: AsList(running),
            awaited: &self.awaited,
            settings: &self.defaults,
        };
        edit.set(Section::Processes, &saved);
    }
}

fn has_ended(pid: Option<u32>) -> bool {
    pid.and_then(|pid| Pid::from_raw(pid as i32)).is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH))
}
