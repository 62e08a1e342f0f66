//! The processes that have offered a region, from their offer until their last counts were taken.

mod connection;
mod mapping;
pub mod offer;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use log::debug;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use warpmeter_proto::{Device, Reader, Settings, Verdicts};

use self::connection::Connection;
use self::mapping::View;
use self::offer::{Offered, Peer};
use super::gpus::{Gpus, Holdings};
use super::health::SourceHealth;
use super::workload::Workloads;
use crate::accounting::handover::{Booked, Handover, Key, Past};
use crate::accounting::overflow::Overflow;
use crate::accounting::region::{Allowance, Region};
use crate::model::control::{Answer, Change, Changed, ChangedProcess, Standing, Wishes};
use crate::model::cumulative::{DeviceCounters, MAX_EXPORTED, ProcessCounters};
use crate::model::in_place::find_or_add;
use crate::model::snapshot::{Detail, Process, Snapshot, Workload, seconds, unix_nanos};
use crate::os::poll::PollSet;

/// The most processes of one user that are followed at one time.
const MAX_RUNNING: usize = 2048;
/// The most memory spent on copies of one user's regions, ended processes included.
const MAX_BYTES: usize = 4 << 30;

/// What is held of a process until it has ended.
#[derive(Debug)]
struct Live {
    view: View,
    /// `None` once it is closed, which a program can do and carry on.
    stream: Option<Connection>,
    /// Readable when the process has ended. `None` without a PID: only the stream can tell then.
    pidfd: Option<OwnedFd>,
}

#[derive(Debug)]
struct Entry {
    peer: Peer,
    /// The region's device and inode, by which a second offer of it is known.
    file: (u64, u64),
    instance: u64,
    exported_elsewhere: bool,
    /// It came when all series were taken.
    overflows: bool,
    workload: Workload,
    /// When its series began, and the tallies that an earlier agent had exported by then.
    series_began: u64,
    inherited: Booked,
    region: Region,
    holdings: Holdings,
    wishes: Wishes,
    /// How many of its GPUs [`Processes::new_gpus`] has given.
    gpus_met: usize,
    live: Option<Live>,
    hung_up: Option<u64>,
    ended: Option<u64>,
}

impl Entry {
    fn seconds_since(&self, start: u64) -> f64 {
        seconds(self.ended.unwrap_or_else(unix_nanos).saturating_sub(start) as f64)
    }

    fn settings(&self, verdicts: &Verdicts) -> Settings {
        Settings { verdicts: verdicts.clone(), ..self.wishes.joined() }
    }

    fn key(&self) -> Key {
        (self.peer.uid, self.file.1, self.region.process.started_unix_nanos)
    }

    fn inherit(&mut self, past: Past, reader: &Reader, room: usize) {
        if matches!(past, Past::Unbooked) {
            return;
        }
        self.region.refresh(reader, room);
        let booked = if let Past::Booked(booked) = past {
            self.region.resume(&booked);
            booked
        } else {
            self.region.book_into(|_, _| {});
            self.region.booked()
        };
        (self.series_began, self.inherited) =
            (unix_nanos(), Booked { kernels: Vec::new(), windows: Vec::new(), ..booked });
    }

    fn report(&self, detail: Detail) -> Process {
        let (Peer { pid, uid }, running) = (self.peer, self.ended.is_none());
        let mut process = Process {
            pid,
            uid,
            instance: self.instance,
            workload: self.workload.clone(),
            cpu_cores: self.holdings.cpu_cores.filter(|_| running),
            running,
            ..self.region.report(detail, self.seconds_since(self.region.process.started_unix_nanos), |device| {
                self.holdings.on(device, running)
            })
        };
        for usage in self.holdings.all(running) {
            find_or_add(&mut process.devices, |listed| listed.device == usage.device, || usage.clone());
        }
        process
    }

    fn book(&mut self, allowance: &mut Allowance, place: &mut ProcessCounters) {
        let (mut devices, running) = (std::mem::take(&mut place.devices), self.ended.is_none());
        self.region.book(allowance, |device| self.holdings.on(device, running), &mut devices);
        // It may hold memory where it has launched nothing.
        for usage in self.holdings.all(running) {
            let idle = || DeviceCounters { usage: usage.clone(), ..DeviceCounters::default() };
            find_or_add(&mut devices, |listed| listed.usage.device == usage.device, idle);
        }
        *place = ProcessCounters {
            instance: self.instance,
            pid: self.peer.pid,
            uid: self.peer.uid,
            name: self.region.name.clone(),
            workload: self.workload.clone(),
            cpu_cores: self.holdings.cpu_cores.filter(|_| running),
            exported_elsewhere: self.exported_elsewhere,
            running,
            started_unix_nanos: self.series_began,
            ended_unix_nanos: self.ended,
            wall_seconds: self.seconds_since(self.series_began),
            overhead_seconds: seconds(self.region.overhead_nanos.saturating_sub(self.inherited.overhead_nanos) as f64),
            unlisted_launches: self.region.unlisted_launches.saturating_sub(self.inherited.unlisted_launches),
            opaque_graph_launches: self
                .region
                .opaque_graph_launches
                .saturating_sub(self.inherited.opaque_graph_launches),
            gets_windows: self.region.gets_windows(),
            devices,
        };
    }
}

#[derive(Debug, Default)]
pub struct Processes {
    entries: Vec<Entry>,
    last_instance: u64,
    standing: Standing,
    verdicts: Verdicts,
    overflow: Overflow,
    handover: Handover,
    most_mapped: usize,
    /// Scratch: each PID's latest instance, and each user's bytes.
    newest: HashMap<u32, u64>,
    spent: HashMap<u32, usize>,
}

impl Processes {
    /// With a `handover` file, it carries on from the agent that left it.
    pub fn new(handover: Option<PathBuf>, most_mapped: usize) -> Self {
        Self { handover: handover.as_deref().map(Handover::take).unwrap_or_default(), most_mapped, ..Self::default() }
    }

    pub fn hand_over(&mut self) -> Result<()> {
        let running = self.entries.iter().filter(|entry| entry.ended.is_none());
        self.handover.leave(running.map(|entry| (entry.key(), entry.region.booked())))
    }

    pub fn take(&mut self, offered: Offered, workloads: &mut Workloads, health: &mut SourceHealth) {
        if let Err(error) = self.try_take(offered, workloads) {
            health.fail(format_args!("a process was turned away: {error}"));
        }
    }

    fn try_take(&mut self, Offered { peer, offer, region, stream }: Offered, workloads: &mut Workloads) -> Result<()> {
        let reader = Reader::open(&region)?;
        let file = rustix::fs::fstat(&region).map(|found| (found.st_dev, found.st_ino))?;
        let known = self.entries.iter().position(|entry| entry.file == file && entry.peer == peer);
        let index = match known {
            Some(index) => index,
            None => self.add(peer, file, &reader, || workloads.of_offering(peer, &offer.job))?,
        };

        let mapped = self.entries.iter().flat_map(|entry| &entry.live).filter(|live| live.view.is_mapped()).count();
        let pid = peer.pid.and_then(|pid| Pid::from_raw(pid as i32));
        let pidfd = pid.map(|pid| pidfd_open(pid, PidfdFlags::empty()));
        let entry = &mut self.entries[index];
        entry.ended = matches!(pidfd, Some(Err(Errno::SRCH))).then(unix_nanos);
        entry.hung_up = None;
        entry.exported_elsewhere = offer.exported_elsewhere;
        let (mut stream, settings) = (Connection::new(stream), entry.settings(&self.verdicts));
        if settings != Settings::default() {
            stream.tell(&settings);
        }
        let view = if mapped < self.most_mapped { View::Mapped(reader) } else { View::Unmapped(region) };
        entry.live = Some(Live { view, stream: Some(stream), pidfd: pidfd.and_then(Result::ok) });
        Ok(())
    }

    fn add(
        &mut self,
        peer: Peer,
        file: (u64, u64),
        reader: &Reader,
        workload: impl FnOnce() -> Workload,
    ) -> Result<usize> {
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
            inherited: Booked::default(),
            region,
            holdings: Holdings::default(),
            wishes: self.standing.of_user(peer.uid),
            gpus_met: 0,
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
            entry.wishes.change(settings, only.is_some());
            if let Some(stream) = entry.live.as_mut().and_then(|live| live.stream.as_mut()) {
                let (name, joined) = (entry.region.name.to_string(), entry.wishes.joined());
                stream.tell(&Settings { verdicts: self.verdicts.clone(), ..joined.clone() });
                processes.push(ChangedProcess { pid: entry.peer.pid, name, settings: joined.to_string() });
            }
        }
        match (pid, only) {
            (None, _) => self.standing.change(settings, only),
            _ if !processes.is_empty() => {}
            (Some(pid), None) => return Err(format!("no running process with PID {pid} is connected")),
            // Whether another user has such a process is not this one's to know.
            (Some(pid), Some(_)) => {
                return Err(format!("no process of yours with PID {pid} is connected, and you may set only your own"));
            }
        }
        Ok(Changed { all_users: only.is_none(), processes })
    }

    /// Tells them to every process, and to those that come later.
    pub fn set_verdicts(&mut self, verdicts: Verdicts) {
        if verdicts == self.verdicts {
            return;
        }
        for entry in &mut self.entries {
            let settings = entry.settings(&verdicts);
            entry.live.iter_mut().flat_map(|live| &mut live.stream).for_each(|stream| stream.tell(&settings));
        }
        self.verdicts = verdicts;
    }

    /// Gives each GPU that a process has begun to use. A region that would have to be mapped for it gives only its first.
    pub fn new_gpus(&mut self, mut meet: impl FnMut(&Device)) {
        for Entry { live, gpus_met, .. } in &mut self.entries {
            let Some(live) = live.as_ref().filter(|live| live.view.is_mapped() || *gpus_met == 0) else { continue };
            live.view.read(|reader| {
                let count = reader.device_count().max(*gpus_met);
                (*gpus_met..count).filter_map(|index| reader.device(index)).for_each(|gpu| meet(&gpu));
                *gpus_met = count;
            });
        }
    }

    pub fn watch(&self, watch: &mut PollSet) {
        for live in self.entries.iter().filter_map(|entry| entry.live.as_ref()) {
            // Nothing is read after the offer, so a process cannot keep us busy by writing.
            live.stream.iter().for_each(|stream| watch.hung_up(stream));
            live.pidfd.iter().for_each(|pidfd| watch.readable(pidfd));
        }
    }

    /// Notes closed connections and ended processes, and sends settings that had found no room.
    pub fn notice(&mut self, ready: &PollSet) {
        let now = unix_nanos();
        for entry in &mut self.entries {
            let Some(live) = &mut entry.live else { continue };
            if live.stream.take_if(|stream| ready.has(&*stream)).is_some() {
                entry.hung_up = Some(now);
            }
            live.stream.iter_mut().for_each(Connection::flush);
            if live.pidfd.as_ref().map_or(live.stream.is_none(), |pidfd| ready.has(pidfd)) {
                entry.ended = Some(now);
            }
        }
    }

    /// Takes each process's GPU memory, and the last counts of those that have ended.
    pub fn settle(&mut self, gpus: &mut Gpus) {
        self.newest.clear();
        for entry in self.entries.iter_mut().rev().filter(|entry| entry.live.is_some()) {
            let Some(pid) = entry.peer.pid else { continue };
            // A later region under the same PID comes from the program that replaced this one.
            if *self.newest.entry(pid).or_insert(entry.instance) == entry.instance {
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
            live.view.read(|reader| {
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
        let (count, mut allowance) = (exported().count(), Allowance::among(exported().map(|entry| &entry.region)));
        snapshot.processes.clear();
        if snapshot.counters.len() < count {
            snapshot.counters.resize_with(count, ProcessCounters::default);
        }
        let mut places = snapshot.counters.iter_mut();
        for entry in &mut self.entries {
            entry.region.name_devices(&snapshot.devices);
            if detail >= Detail::Processes {
                snapshot.processes.push(entry.report(detail));
            }
            if let Some(place) = (!entry.overflows).then(|| places.next()).flatten() {
                entry.book(&mut allowance, place);
            } else if !entry.exported_elsewhere {
                entry
                    .region
                    .book_into(|device, added| self.overflow.add(entry.peer.uid, &entry.workload, device, added));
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
