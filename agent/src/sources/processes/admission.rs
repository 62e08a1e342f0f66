//! Takes a process's offer: applies the limits of each user, and finds the series that it gets.

use std::time::Duration;

use anyhow::{Result, ensure};
use log::debug;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use warpmeter_proto::{Reader, Settings};

use super::connection::Connection;
use super::entry::{Entry, FileId, Live, Moment};
use super::mapping::RegionHandle;
use super::offer::{Offered, Peer};
use super::series::{Key, Series};
use super::{MAX_BYTES, Processes};
use crate::accounting::region::Region;
use crate::model::cumulative::{MAX_EXPORTED, REST, USER_SHARE};
use crate::model::snapshot::Workload;
use crate::sources::gpus::Holdings;
use crate::sources::health::SourceHealth;
use crate::sources::workload::Workloads;

/// The most processes of one user that are followed at one time.
const MAX_RUNNING: usize = 2048;

impl Processes {
    pub fn take(&mut self, offered: Offered, workloads: &mut Workloads, health: &mut SourceHealth) {
        let known = self.entries.len();
        match self.try_take(offered, workloads) {
            Err(error) => health.fail(format_args!("a process was turned away: {error}")),
            Ok(()) if self.entries.get(known).is_some_and(|new| new.series.overflows) => {
                health.fail(format_args!("the limit on series is reached, so a process is exported as {REST}"));
            }
            Ok(()) => {}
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
        entry.ended = matches!(pidfd, Some(Err(Errno::SRCH))).then(Moment::now);
        entry.hung_up = None;
        entry.exported_elsewhere = offer.exported_elsewhere;
        if offer.exported_elsewhere {
            self.takeovers.expect(entry.series.instance);
        }
        let (mut stream, settings) = (Connection::new(stream), entry.settings(&self.base_settings));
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

        let region = Region::new(reader);
        let key = Key { uid: peer.uid, inode: file.inode, started_unix_nanos: region.process.started_unix_nanos };
        let saved = self.awaited.extract_if(.., |saved| saved.key == key).next();
        let mut series = saved.as_ref().map_or(Series::whole(key), |saved| saved.series);
        let restored = self
            .retained
            .extract_if(.., |it| it.counters.instance == series.instance && it.counters.uid == key.uid)
            .next();
        let restored = restored.map(|it| it.counters);
        // A user could claim the start of another's process.
        while self.uses_instance(series.instance) {
            series.instance += 1;
        }
        series.overflows |= restored.is_none() && !self.has_room_for(peer.uid);

        let now = Moment::now();
        let by_wall_clock = Duration::from_nanos(now.unix_nanos.saturating_sub(key.started_unix_nanos));
        let uptime = now.instant - self.started.instant;
        // A step of the wall clock, either way, makes only one of these two hold for a new process.
        let is_older = key.started_unix_nanos < self.started.unix_nanos && by_wall_clock > uptime;
        let age_at_offer = match &restored {
            Some(counters) => by_wall_clock.max(Duration::try_from_secs_f64(counters.wall_seconds).unwrap_or_default()),
            None if is_older => by_wall_clock,
            None => by_wall_clock.min(uptime),
        };
        let is_unknown = saved.is_none() && key.started_unix_nanos < self.unknown_before;
        let mut entry = Entry {
            peer,
            file,
            series,
            exported_elsewhere: false,
            // Series that begin only now have had no earlier exporter.
            predates_aggregator: restored.is_some() || (is_older && saved.is_none() && !is_unknown),
            at_handover: restored.as_ref().and_then(|counters| counters.at_handover.clone()),
            // Its labels must stay the same, though the kubelet may not have answered yet.
            workload: restored.map_or_else(workload, |counters| counters.workload),
            offered: now.instant,
            age_at_offer,
            region,
            holdings: Holdings::default(),
            settings_by_party: self.defaults.of_user(peer.uid),
            gpus_announced: 0,
            live: None,
            hung_up: None,
            ended: None,
        };
        if let Some(saved) = saved {
            entry.region.refresh(reader, MAX_BYTES - bytes);
            entry.region.resume(&saved.region);
            entry.settings_by_party = saved.settings.unwrap_or(entry.settings_by_party);
        } else if is_unknown {
            entry.region.refresh(reader, MAX_BYTES - bytes);
            entry.region.accumulate_into(|_, _| {});
            entry.begin_series_now();
        }
        debug!("following {} (PID {:?}, user {})", entry.region.name, peer.pid, peer.uid);
        self.entries.push(entry);
        Ok(self.entries.len() - 1)
    }

    fn uses_instance(&self, instance: u64) -> bool {
        self.instances().chain(self.retained.iter().map(|it| it.counters.instance)).any(|other| other == instance)
    }

    /// Whether one more process of this user may have series of its own.
    fn has_room_for(&self, uid: u32) -> bool {
        let followed = self.entries.iter().filter(|entry| !entry.series.overflows).map(|entry| entry.peer.uid);
        let users = followed.chain(self.retained.iter().map(|it| it.counters.uid));
        let (all, own) = users.fold((0, 0), |(all, own), user| (all + 1, own + usize::from(user == uid)));
        all < MAX_EXPORTED || (own < USER_SHARE && all < 2 * MAX_EXPORTED)
    }

    /// Gives series to running processes that had none, when there is room. Their past stays in their user's sum.
    pub(super) fn promote(&mut self) {
        let mut full_for = None;
        for index in 0..self.entries.len() {
            let Entry { series, ended, peer, exported_elsewhere, .. } = self.entries[index];
            if !series.overflows || ended.is_some() || exported_elsewhere || full_for == Some(peer.uid) {
                continue;
            }
            if self.has_room_for(peer.uid) {
                let entry = &mut self.entries[index];
                (entry.series.overflows, entry.predates_aggregator) = (false, false);
                entry.series.began_unix_nanos = Moment::now().unix_nanos;
            } else {
                full_for = Some(peer.uid);
            }
        }
    }
}
