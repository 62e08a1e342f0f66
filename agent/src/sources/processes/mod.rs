//! The processes that have offered a region, from their offer until their last counts were taken.

mod connection;
mod entry;
mod mapping;
pub mod offer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use log::debug;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use warpmeter_proto::{Device, Reader, Settings, Verdicts};

use self::connection::Connection;
use self::entry::{Entry, FileId, Live};
use self::mapping::RegionHandle;
use self::offer::{Offered, Peer};
use super::gpus::{Gpus, Holdings};
use super::health::SourceHealth;
use super::workload::Workloads;
use crate::accounting::handover::{Handover, ProcessCheckpoint};
use crate::accounting::overflow::Overflow;
use crate::accounting::region::{Region, RowBudget};
use crate::model::control::{Answer, Change, Changed, ChangedProcess, DefaultSettings};
use crate::model::cumulative::{MAX_EXPORTED, ProcessCounters};
use crate::model::snapshot::{Detail, Snapshot, Workload, unix_nanos};
use crate::os::poll::PollSet;

/// The most processes of one user that are followed at one time.
const MAX_RUNNING: usize = 2048;
/// The most memory spent on copies of one user's regions, ended processes included.
const MAX_BYTES: usize = 4 << 30;

#[derive(Debug, Default)]
pub struct Processes {
    entries: Vec<Entry>,
    last_instance: u64,
    defaults: DefaultSettings,
    verdicts: Verdicts,
    overflow: Overflow,
    handover: Handover,
    max_mapped: usize,
    /// Kept only to save allocations: each PID's latest instance, and the bytes that each user's regions take.
    newest: HashMap<u32, u64>,
    spent: HashMap<u32, usize>,
}

impl Processes {
    /// With a `handover` file, it carries on from the agent that left it.
    pub fn new(handover: Option<PathBuf>, max_mapped: usize) -> Self {
        Self { handover: handover.as_deref().map(Handover::take).unwrap_or_default(), max_mapped, ..Self::default() }
    }

    pub fn hand_over(&mut self) -> Result<()> {
        let running = self.entries.iter().filter(|entry| entry.ended.is_none());
        self.handover.leave(running.map(|entry| (entry.key(), entry.region.checkpoint())))
    }

    pub fn take(&mut self, offered: Offered, workloads: &mut Workloads, health: &mut SourceHealth) {
        if let Err(error) = self.try_take(offered, workloads) {
            health.fail(format_args!("a process was turned away: {error}"));
        }
    }

    fn try_take(&mut self, Offered { peer, offer, region, stream }: Offered, workloads: &mut Workloads) -> Result<()> {
        let reader = Reader::open(&region)?;
        let file = rustix::fs::fstat(&region).map(|found| FileId { device: found.st_dev, inode: found.st_ino })?;
        let known = self.entries.iter().position(|entry| entry.file == file && entry.peer == peer);
        let index = match known {
            Some(index) => index,
            None => self.add(peer, file, &reader, || workloads.of_offering(peer, &offer.job))?,
        };

        let mapped = self.entries.iter().flat_map(|entry| &entry.live).filter(|live| live.handle.is_mapped()).count();
        let pid = peer.pid.and_then(|pid| Pid::from_raw(pid as i32));
        let pidfd = pid.map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let entry = &mut self.entries[index];
        entry.ended = if matches!(pidfd, Some(Err(Errno::SRCH))) { Some(unix_nanos()) } else { None };
        entry.hung_up = None;
        entry.exported_elsewhere = offer.exported_elsewhere;
        let (mut stream, settings) = (Connection::new(stream), entry.settings(&self.verdicts));
        if settings != Settings::default() {
            stream.send_settings(&settings);
        }
        let handle =
            if mapped < self.max_mapped { RegionHandle::Mapped(reader) } else { RegionHandle::Unmapped(region) };
        entry.live = Some(Live { handle, stream: Some(stream), pidfd: pidfd.and_then(Result::ok) });
        Ok(())
    }

    fn add(&mut self, peer: Peer, file: FileId, reader: &Reader, workload: impl FnOnce() -> Workload) -> Result<usize> {
        let theirs = || self.entries.iter().filter(|entry| entry.peer.uid == peer.uid);
        let running = theirs().filter(|entry| entry.live.is_some() && entry.ended.is_none()).count();
        ensure!(running < MAX_RUNNING, "its user has {MAX_RUNNING} others");
        let bytes: usize = theirs().map(|entry| entry.region.bytes).sum();
        ensure!(bytes < MAX_BYTES, "its user's other processes take all the memory that one user is given");

        self.last_instance = (unix_nanos() / 1000).max(self.last_instance + 1);
        let region = Region::new(reader);
        let mut entry = Entry {
            peer,
            file,
            instance: self.last_instance,
            exported_elsewhere: false,
            overflows: self.entries.iter().filter(|entry| !entry.overflows).count() >= MAX_EXPORTED,
            workload: workload(),
            series_began: region.process.started_unix_nanos,
            inherited: ProcessCheckpoint::default(),
            region,
            holdings: Holdings::default(),
            settings_by_party: self.defaults.of_user(peer.uid),
            gpus_announced: 0,
            live: None,
            hung_up: None,
            ended: None,
        };
        entry.inherit(self.handover.past_of(entry.key()), reader, MAX_BYTES - bytes);
        debug!("following {} (PID {:?}, user {})", entry.region.name, peer.pid, peer.uid);
        self.entries.push(entry);
        Ok(self.entries.len() - 1)
    }

    /// Changes settings. `only` is the user whose processes alone the caller may set.
    pub fn change(&mut self, Change { pid, settings }: &Change, only: Option<u32>) -> Answer {
        settings.check_length()?;
        let is_meant = |entry: &&mut Entry| {
            only.is_none_or(|uid| uid == entry.peer.uid) && (pid.is_none() || *pid == entry.peer.pid)
        };
        let mut processes = Vec::new();
        for entry in self.entries.iter_mut().filter(is_meant) {
            entry.settings_by_party.change(settings, only.is_some());
            if let Some(stream) = entry.live.as_mut().and_then(|live| live.stream.as_mut()) {
                let (name, joined) = (entry.region.name.to_string(), entry.settings_by_party.joined());
                stream.send_settings(&Settings { verdicts: self.verdicts.clone(), ..joined.clone() });
                processes.push(ChangedProcess { pid: entry.peer.pid, name, settings: joined.to_string() });
            }
        }
        match (pid, only) {
            (None, _) => self.defaults.change(settings, only),
            _ if !processes.is_empty() => {}
            (Some(pid), None) => return Err(format!("no running process with PID {pid} is connected")),
            // The answer must not reveal whether another user has such a process.
            (Some(pid), Some(_)) => {
                return Err(format!("no process of yours with PID {pid} is connected, and you may set only your own"));
            }
        }
        Ok(Changed { all_users: only.is_none(), processes })
    }

    /// Sends them to every process, and to those that come later.
    pub fn set_verdicts(&mut self, verdicts: Verdicts) {
        if verdicts == self.verdicts {
            return;
        }
        for entry in &mut self.entries {
            let settings = entry.settings(&verdicts);
            if let Some(Live { stream: Some(stream), .. }) = &mut entry.live {
                stream.send_settings(&settings);
            }
        }
        self.verdicts = verdicts;
    }

    /// Calls `on_new_gpu` for each GPU that a process has begun to use since last time. To save mapping it again and
    /// again, a region that is not kept mapped is read only until it has one.
    pub fn new_gpus(&mut self, mut on_new_gpu: impl FnMut(&Device)) {
        for Entry { live, gpus_announced, .. } in &mut self.entries {
            let Some(live) = live.as_ref().filter(|live| live.handle.is_mapped() || *gpus_announced == 0) else {
                continue;
            };
            live.handle.read(|reader| {
                let count = reader.device_count().max(*gpus_announced);
                (*gpus_announced..count).filter_map(|index| reader.device(index)).for_each(|gpu| on_new_gpu(&gpu));
                *gpus_announced = count;
            });
        }
    }

    pub fn watch(&self, poll_set: &mut PollSet) {
        for live in self.entries.iter().filter_map(|entry| entry.live.as_ref()) {
            // Nothing is read after the offer, so a process cannot keep us busy by writing.
            if let Some(stream) = &live.stream {
                poll_set.hung_up(stream);
            }
            if let Some(pidfd) = &live.pidfd {
                poll_set.readable(pidfd);
            }
        }
    }

    /// Notes closed connections and ended processes, and sends settings for which the socket had no room.
    pub fn handle_events(&mut self, ready: &PollSet) {
        let now = unix_nanos();
        for entry in &mut self.entries {
            let Some(live) = &mut entry.live else { continue };
            match &mut live.stream {
                Some(stream) if ready.has(&*stream) => (live.stream, entry.hung_up) = (None, Some(now)),
                Some(stream) => stream.flush(),
                None => {}
            }
            if live.pidfd.as_ref().map_or(live.stream.is_none(), |pidfd| ready.has(pidfd)) {
                entry.ended = Some(now);
            }
        }
    }

    /// Takes each process's GPU memory, and the last counts of those that have ended.
    pub fn update_holdings(&mut self, gpus: &mut Gpus) {
        self.newest.clear();
        for entry in self.entries.iter_mut().rev().filter(|entry| entry.live.is_some()) {
            let Some(pid) = entry.peer.pid else { continue };
            // A later region under the same PID comes from the program that replaced this one.
            let newest = *self.newest.entry(pid).or_insert(entry.instance);
            if newest == entry.instance {
                gpus.claim(pid, &mut entry.holdings);
            } else {
                entry.ended = entry.hung_up.or(entry.ended);
            }
        }
        self.refresh(|entry| entry.ended.is_some(), true);
        self.entries.iter_mut().filter(|entry| entry.ended.is_some()).for_each(|entry| entry.live = None);
    }

    fn refresh(&mut self, wanted: fn(&Entry) -> bool, with_reasons: bool) {
        if !self.entries.iter().any(|entry| entry.live.is_some() && wanted(entry)) {
            return;
        }
        let spent = &mut self.spent;
        spent.clear();
        self.entries.iter().for_each(|entry| *spent.entry(entry.peer.uid).or_default() += entry.region.bytes);
        for entry in self.entries.iter_mut().filter(|entry| wanted(entry)) {
            let Some(live) = &entry.live else { continue };
            let (spent, before) = (spent.entry(entry.peer.uid).or_default(), entry.region.bytes);
            live.handle.read(|reader| {
                entry.region.refresh(reader, MAX_BYTES.saturating_sub(*spent));
                if with_reasons {
                    entry.region.read_reasons(reader);
                }
            });
            *spent += entry.region.bytes - before;
        }
    }

    /// Reads every region, and overwrites the processes in `snapshot`.
    pub fn report(&mut self, detail: Detail, snapshot: &mut Snapshot) {
        self.refresh(|_| true, detail == Detail::Kernels);
        let exported = || self.entries.iter().filter(|entry| !entry.overflows);
        let (count, mut budget) = (exported().count(), RowBudget::among(exported().map(|entry| &entry.region)));
        snapshot.processes.clear();
        if snapshot.counters.len() < count {
            snapshot.counters.resize_with(count, ProcessCounters::default);
        }
        let mut slots = snapshot.counters.iter_mut();
        for entry in &mut self.entries {
            entry.region.name_devices(&snapshot.devices);
            if detail >= Detail::Processes {
                snapshot.processes.push(entry.report(detail));
            }
            let slot = if entry.overflows { None } else { slots.next() };
            if let Some(slot) = slot {
                entry.accumulate(&mut budget, slot);
            } else if !entry.exported_elsewhere {
                entry
                    .region
                    .accumulate_into(|device, added| self.overflow.add(entry.peer.uid, &entry.workload, device, added));
            }
        }
        snapshot.counters.resize_with(count + self.overflow.len(), ProcessCounters::default);
        self.overflow.report(&mut snapshot.counters[count..]);
    }

    /// Drops the processes that ended `age` ago or earlier.
    pub fn forget_ended(&mut self, age: Duration) {
        let limit = unix_nanos().saturating_sub(age.as_nanos() as u64);
        self.entries.retain(|entry| entry.ended.is_none_or(|ended| ended > limit));
    }

    pub fn end_rows(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.region.end_rows());
    }
}
