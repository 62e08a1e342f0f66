//! The processes that have offered a region, from their offer until their last counts were taken.

mod admission;
mod connection;
mod entry;
mod mapping;
pub mod offer;
mod restart;
mod saved;
mod series;
mod settings;
mod stalls;
pub mod takeover;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use warpmeter_proto::{Device, Settings};

use self::entry::{Entry, Moment};
use self::saved::SavedProcess;
use self::takeover::{Run, Takeovers};
use super::gpus::Gpus;
use crate::accounting::overflow::Overflow;
use crate::accounting::region::RowBudget;
use crate::model::control::DefaultSettings;
use crate::model::cumulative::ProcessCounters;
use crate::model::receipt::{Destination, EncodedRequest};
use crate::model::snapshot::{Detail, Snapshot};
use crate::os::poll::PollSet;

/// The most memory spent on copies of one user's regions, ended processes included.
const MAX_BYTES: usize = 4 << 30;

/// The last counters of a process that has ended, or that the last agent followed, while sinks still need them.
#[derive(Debug)]
struct Retained {
    counters: ProcessCounters,
    since: Instant,
}

#[derive(Debug)]
pub struct Processes {
    started: Moment,
    entries: Vec<Entry>,
    retained: Vec<Retained>,
    overflow: Overflow,
    takeovers: Takeovers,
    /// From the handover file: see [`saved::Saved`].
    awaited: Vec<SavedProcess>,
    unknown_before: u64,
    /// Something has happened that a killed agent would lose: a process has ended, or a setting has changed.
    pub needs_saving: bool,
    defaults: DefaultSettings,
    /// What the aggregator itself asks of every process: its flags, and the self-test's verdicts.
    base_settings: Settings,
    max_mapped: usize,
    /// Kept only to save allocations: each PID's latest instance, and the bytes that each user's regions take.
    newest: HashMap<u32, u64>,
    spent: HashMap<u32, usize>,
}

impl Processes {
    /// A process that starts after `started` is new, and no earlier aggregator can have exported it.
    pub fn new(max_mapped: usize, otlp_destination: Option<Destination>, started: Instant) -> Self {
        Self {
            started: Moment::at(started),
            entries: Vec::new(),
            retained: Vec::new(),
            overflow: Overflow::default(),
            takeovers: Takeovers::new(otlp_destination),
            awaited: Vec::new(),
            unknown_before: 0,
            needs_saving: false,
            defaults: DefaultSettings::default(),
            base_settings: Settings::default(),
            max_mapped,
            newest: HashMap::new(),
            spent: HashMap::new(),
        }
    }

    pub fn add_run(&mut self, run: Run) {
        self.takeovers.add_run(run);
    }

    pub fn take_requests_in_doubt(&mut self) -> Vec<EncodedRequest> {
        self.takeovers.take_requests_in_doubt()
    }

    pub fn instances(&self) -> impl ExactSizeIterator<Item = u64> {
        self.entries.iter().map(|entry| entry.series.instance)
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
        self.takeovers.watch(poll_set);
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
        self.needs_saving |= self.takeovers.handle_events(ready);
        let now = Moment::now();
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
            let newest = *self.newest.entry(pid).or_insert(entry.series.instance);
            if newest == entry.series.instance {
                gpus.claim(pid, &mut entry.holdings);
            } else {
                entry.ended = entry.hung_up.or(entry.ended);
            }
        }
        self.refresh(|entry| entry.ended.is_some(), true);
        for entry in self.entries.iter_mut().filter(|entry| entry.ended.is_some()) {
            self.needs_saving |= entry.live.take().is_some();
        }
    }

    /// `in_full` adds what only reports need: reasons, and call stacks.
    fn refresh(&mut self, wanted: fn(&Entry) -> bool, in_full: bool) {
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
                if in_full {
                    entry.region.read_reasons(reader);
                    let grown = entry.region.bytes - before;
                    entry.region.read_stacks(reader, MAX_BYTES.saturating_sub(*spent + grown));
                }
            });
            *spent += entry.region.bytes - before;
        }
    }

    /// Reads every region, and overwrites the processes in `snapshot`.
    pub fn report(&mut self, detail: Detail, snapshot: &mut Snapshot) {
        self.refresh(|_| true, detail == Detail::Kernels);
        self.promote();
        let mut budget = self.row_budget();
        let count = self.retained.len() + self.entries.iter().filter(|entry| !entry.series.overflows).count();
        snapshot.processes.clear();
        if snapshot.counters.len() < count {
            snapshot.counters.resize_with(count, ProcessCounters::default);
        }
        let mut slots = snapshot.counters.iter_mut();
        self.retained.iter().zip(&mut slots).for_each(|(retained, slot)| slot.copy_from(&retained.counters));
        for entry in &mut self.entries {
            entry.region.name_devices(&snapshot.devices);
            if detail >= Detail::Processes {
                snapshot.processes.push(entry.report(detail));
            }
            match if entry.series.overflows { None } else { slots.next() } {
                Some(slot) => entry.accumulate(&mut budget, slot),
                None => entry.accumulate_into(&mut self.overflow, &mut self.takeovers),
            }
        }
        snapshot.counters.resize_with(count + self.overflow.len(), ProcessCounters::default);
        self.overflow.report(&mut snapshot.counters[count..]);
        for process in snapshot.counters[..count].iter_mut() {
            if process.exported_elsewhere || process.sent_by_run.is_some() {
                process.sent_by_run = self.takeovers.review(process);
                process.exported_elsewhere = process.sent_by_run.is_none();
            }
        }
        self.takeovers.forget_gone_runs();
    }

    fn row_budget(&self) -> RowBudget {
        let regions = self.entries.iter().filter(|entry| !entry.series.overflows).map(|entry| &entry.region);
        let devices = self.retained.iter().flat_map(|retained| &retained.counters.devices);
        RowBudget::among(regions, devices.map(|device| device.rows.len()).sum())
    }

    /// Keeps only the counters of processes that ended `keep_whole` ago or earlier, and drops those of the ones that
    /// ended `lag` ago or earlier. Returns how many it dropped.
    pub fn forget_ended(&mut self, keep_whole: Duration, lag: Duration) -> usize {
        let is_over = |entry: &Entry| {
            let may_be_taken_over =
                entry.series.overflows && self.takeovers.holds(entry.series.instance, Duration::ZERO);
            entry.ended.is_some_and(|ended| ended.instant.elapsed() >= keep_whole) && !may_be_taken_over
        };
        if self.entries.iter().any(is_over) {
            let mut budget = self.row_budget();
            for mut entry in Vec::from_iter(self.entries.extract_if(.., |entry| is_over(entry))) {
                if entry.series.overflows {
                    entry.accumulate_into(&mut self.overflow, &mut self.takeovers);
                    self.takeovers.forget(entry.series.instance);
                } else if let Some(ended) = entry.ended {
                    let mut counters = ProcessCounters::default();
                    entry.accumulate(&mut budget, &mut counters);
                    self.retained.push(Retained { counters, since: ended.instant });
                }
            }
        }
        let before = self.retained.len();
        self.retained.retain(|Retained { counters, since }| {
            let is_held = counters.ended_unix_nanos.is_some() && self.takeovers.holds(counters.instance, lag);
            let stays = is_held || since.elapsed() < lag.max(keep_whole);
            if !stays {
                self.takeovers.forget(counters.instance);
            }
            stays
        });
        before - self.retained.len()
    }

    /// Ends the kernels' rows that were retired `lag` ago or earlier.
    pub fn end_rows(&mut self, lag: Duration) {
        self.entries.iter_mut().for_each(|entry| entry.region.end_rows(lag));
    }
}
