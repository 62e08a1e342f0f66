//! One process that has offered a region.

use std::os::fd::OwnedFd;

use warpmeter_proto::{Reader, Settings, Verdicts};

use super::connection::Connection;
use super::mapping::RegionHandle;
use super::offer::Peer;
use crate::accounting::handover::{Key, Past, ProcessCheckpoint};
use crate::accounting::region::{Region, RowBudget};
use crate::model::control::SettingsByParty;
use crate::model::cumulative::{DeviceCounters, ProcessCounters};
use crate::model::in_place::find_or_add;
use crate::model::snapshot::{Detail, Process, Workload, seconds, unix_nanos};
use crate::sources::gpus::Holdings;

/// What is held of a process until it has ended.
#[derive(Debug)]
pub(super) struct Live {
    pub handle: RegionHandle,
    /// `None` once it is closed, which a program can do and carry on.
    pub stream: Option<Connection>,
    /// Readable when the process has ended. `None` without a PID: only the stream can tell then.
    pub pidfd: Option<OwnedFd>,
}

/// A region's file, by which a second offer of it is recognised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub peer: Peer,
    pub file: FileId,
    pub instance: u64,
    pub exported_elsewhere: bool,
    /// It came after the limit on series was reached, and is exported only in its user's `Overflow`.
    pub overflows: bool,
    pub workload: Workload,
    /// When its series began: at its start, or when this agent took it over from another.
    pub series_began: u64,
    /// What that other agent had exported.
    pub inherited: ProcessCheckpoint,
    pub region: Region,
    pub holdings: Holdings,
    pub settings_by_party: SettingsByParty,
    /// How many of its GPUs `Processes::new_gpus` has given.
    pub gpus_announced: usize,
    pub live: Option<Live>,
    /// When its connection was closed, and when it ended, in nanoseconds since 1970.
    pub hung_up: Option<u64>,
    pub ended: Option<u64>,
}

impl Entry {
    fn seconds_since(&self, start: u64) -> f64 {
        seconds(self.ended.unwrap_or_else(unix_nanos).saturating_sub(start) as f64)
    }

    pub fn settings(&self, verdicts: &Verdicts) -> Settings {
        Settings { verdicts: verdicts.clone(), ..self.settings_by_party.joined() }
    }

    pub fn key(&self) -> Key {
        Key { uid: self.peer.uid, inode: self.file.inode, started_unix_nanos: self.region.process.started_unix_nanos }
    }

    /// Skips what an earlier agent has exported, or may have.
    pub fn inherit(&mut self, past: Past, reader: &Reader, max_growth: usize) {
        if matches!(past, Past::Unexported) {
            return;
        }
        self.region.refresh(reader, max_growth);
        let checkpoint = if let Past::ExportedUpTo(checkpoint) = past {
            self.region.resume(&checkpoint);
            checkpoint
        } else {
            self.region.accumulate_into(|_, _| {});
            self.region.checkpoint()
        };
        (self.series_began, self.inherited) =
            (unix_nanos(), ProcessCheckpoint { kernels: Vec::new(), windows: Vec::new(), ..checkpoint });
    }

    pub fn report(&self, detail: Detail) -> Process {
        let (Peer { pid, uid }, running) = (self.peer, self.ended.is_none());
        let mut process = Process {
            pid,
            uid,
            instance: self.instance,
            workload: self.workload.clone(),
            cpu_cores: self.holdings.cpu_cores(running),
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

    pub fn accumulate(&mut self, budget: &mut RowBudget, slot: &mut ProcessCounters) {
        let (mut devices, running) = (std::mem::take(&mut slot.devices), self.ended.is_none());
        self.region.accumulate(budget, |device| self.holdings.on(device, running), &mut devices);
        // It may hold memory where it has launched nothing.
        for usage in self.holdings.all(running) {
            let idle = || DeviceCounters { usage: usage.clone(), ..DeviceCounters::default() };
            find_or_add(&mut devices, |listed| listed.usage.device == usage.device, idle);
        }
        *slot = ProcessCounters {
            instance: self.instance,
            pid: self.peer.pid,
            uid: self.peer.uid,
            name: self.region.name.clone(),
            workload: self.workload.clone(),
            cpu_cores: self.holdings.cpu_cores(running),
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
