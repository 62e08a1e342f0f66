//! What NVML's polls have shown: the devices, and who holds memory on them.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::clock::Clock;
use super::history::SensorHistory;
use super::nvml::{DevicePoll, NvmlProbe, Poll, Shared, XidMemory};
use super::procfs::Identity;
use super::worker::Worker;
use super::workload::Workloads;
use crate::accounting::handover::{Edit, Handover, Section};
use crate::config::{AggregatorConfig, Scope};
use crate::model::snapshot::{
    Device, DeviceState, DeviceUse, Memory, Snapshot, SourceStatus, Text, Unmeasured, Workload, unix_nanos,
};
use crate::os::lock::lock;

/// How long the worker gets to answer after our own process has stood still, as under Ctrl+Z.
const CATCH_UP_TIME: Duration = Duration::from_secs(1);
/// A round that leaves hung GPUs behind takes a while, and must not make all the others silent.
const MIN_ROUND_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default)]
struct DeviceHolding {
    /// NVML's latest poll had the process on this device.
    listed: bool,
    /// Bytes of memory.
    last: Option<u64>,
    peak: Option<u64>,
    utilization: Option<f64>,
    graphics: bool,
}

/// What NVML has said of one process on each device.
#[derive(Clone, Debug, Default)]
pub struct Holdings {
    devices: BTreeMap<Text, DeviceHolding>,
    cpu_cores: Option<f64>,
}

impl Holdings {
    pub fn cpu_cores(&self, running: bool) -> Option<f64> {
        if running { self.cpu_cores } else { None }
    }

    pub fn on(&self, device: &Text, running: bool) -> DeviceUse {
        let held = self.devices.get(device).copied().unwrap_or_default();
        DeviceUse {
            device: device.clone(),
            memory_bytes: if held.listed || !running { held.last } else { None },
            peak_memory_bytes: held.peak,
            utilization: if held.listed && running { held.utilization } else { None },
            graphics: held.graphics,
            ..DeviceUse::default()
        }
    }

    /// What it holds on devices, or last held if it has ended.
    pub fn all(&self, running: bool) -> impl Iterator<Item = DeviceUse> {
        self.devices
            .iter()
            .filter(move |(_, held)| held.listed || !running)
            .map(move |(device, _)| self.on(device, running))
    }

    fn unlist(&mut self) {
        self.cpu_cores = None;
        self.devices.values_mut().for_each(|held| held.listed = false);
    }

    fn update(&mut self, device: &Text, newer: DeviceHolding) {
        let held = self.devices.entry(device.clone()).or_default();
        *held = DeviceHolding { peak: held.peak.max(newer.peak), ..newer };
    }

    fn is_listed(&self) -> bool {
        self.devices.values().any(|held| held.listed)
    }
}

/// A process that NVML lists.
#[derive(Debug, Default)]
struct Holder {
    identity: Option<Identity>,
    workload: Option<Workload>,
    holdings: Holdings,
    /// It has offered a region.
    claimed: bool,
}

impl Holder {
    fn is_descendant(&self) -> bool {
        self.identity.as_ref().is_some_and(|identity| identity.descendant)
    }
}

#[derive(Debug, Default)]
struct DeviceHistory {
    utilization: SensorHistory,
    memory: SensorHistory,
    temperature: SensorHistory,
    power: SensorHistory,
}

#[derive(Debug)]
pub struct Gpus {
    worker: Worker<Poll>,
    shared: Arc<Mutex<Shared>>,
    clock: Clock,
    last_update: Instant,
    /// Readings do not expire before this.
    caught_up: Instant,
    state: State,
}

#[derive(Debug)]
struct State {
    origin: Instant,
    /// Of the processes without a region, list only those that this one started, even after their end.
    only_descendants: bool,
    /// As in the latest poll.
    released: Option<u64>,
    histories: HashMap<Text, DeviceHistory>,
    holders: BTreeMap<u32, Holder>,
}

impl Gpus {
    pub fn start(config: &AggregatorConfig, clock: &Clock, handover: Option<&Handover>) -> io::Result<Self> {
        let inherited = handover.and_then(|it| it.read(Section::Xids)).map(XidMemory::inherit).unwrap_or_default();
        let probe = NvmlProbe::new(config, clock, inherited);
        let (shared, worker) = (probe.shared.clone(), Worker::start("NVML does not answer", clock, probe)?);
        let timeout = Duration::from_secs_f64(config.thresholds.unresponsive_seconds);
        let worker = worker.expiring_after(timeout.max(MIN_ROUND_TIMEOUT));
        let only_descendants = config.scope == Scope::Job;
        let state = State {
            origin: clock.origin,
            only_descendants,
            released: None,
            histories: HashMap::new(),
            holders: BTreeMap::new(),
        };
        Ok(Self { worker, shared, clock: clock.clone(), last_update: clock.origin, caught_up: clock.origin, state })
    }

    pub fn needs_saving(&self) -> bool {
        lock(&self.shared).needs_saving
    }

    pub fn save(&self, edit: &mut Edit<'_>, has_stopped_cleanly: bool) {
        let mut shared = lock(&self.shared);
        edit.set(
            Section::Xids,
            &XidMemory { saved_unix_nanos: unix_nanos(), has_stopped_cleanly, gpus: &shared.remembered },
        );
        shared.needs_saving = false;
    }

    pub fn refresh_now(&self) {
        self.worker.refresh_now();
    }

    /// When the first poll last got on. `None` until the first attempt to start NVML has ended.
    pub fn last_progress(&self) -> Option<Instant> {
        lock(&self.shared).last_progress
    }

    /// Has the worker let go of the driver for this long from now. No time ends a release.
    pub fn release(&self, time: Duration) {
        lock(&self.shared).release(time);
        self.refresh_now();
    }

    pub fn has_polled(&self) -> bool {
        self.worker.has_answered()
    }

    /// Takes the polls that have arrived, and drops what has expired.
    pub fn update(&mut self, snapshot: &mut Snapshot) {
        self.worker.take(|poll| self.state.absorb(poll, snapshot));
        snapshot.host.driver_released =
            self.state.released.is_some() && self.state.released == lock(&self.shared).current_release();
        let now = Instant::now();
        if now - std::mem::replace(&mut self.last_update, now) > self.clock.interval() + CATCH_UP_TIME {
            self.caught_up = now + CATCH_UP_TIME;
        }
        if !self.worker.is_fresh() && self.caught_up <= now {
            self.state.expire(&mut snapshot.devices);
        }
    }

    /// Copies what NVML says of a process into its `holdings`, and notes that it has a region, and so is not
    /// unmeasured.
    pub fn claim(&mut self, pid: u32, holdings: &mut Holdings) {
        holdings.unlist();
        if let Some(holder) = self.state.holders.get_mut(&pid).filter(|holder| holder.identity.is_some()) {
            holder.claimed = true;
            holdings.cpu_cores = holder.holdings.cpu_cores;
            holder.holdings.devices.iter().for_each(|(device, held)| holdings.update(device, *held));
        }
    }

    /// Overwrites `list` with the processes that have offered no region.
    pub fn unmeasured(&mut self, workloads: &mut Workloads, list: &mut Vec<Unmeasured>) {
        let State { holders, only_descendants, .. } = &mut self.state;
        let shown = |holder: &Holder| !holder.claimed && (!*only_descendants || holder.is_descendant());
        list.resize_with(holders.values().filter(|holder| shown(holder)).count(), Unmeasured::default);
        for (slot, (&nvml_pid, holder)) in list.iter_mut().zip(holders.iter_mut().filter(|(_, holder)| shown(holder))) {
            let (identity, holdings) = (holder.identity.as_ref(), &holder.holdings);
            let workload =
                identity.map(|id| holder.workload.get_or_insert_with(|| workloads.of(Some(nvml_pid), id.uid)));
            let mut devices = std::mem::take(&mut slot.devices);
            devices.clear();
            let held = holdings.devices.iter().filter(|(_, held)| held.listed || *only_descendants);
            devices.extend(held.map(|(device, _)| holdings.on(device, true)));
            *slot = Unmeasured {
                pid: identity.map(|_| nvml_pid),
                nvml_pid,
                name: identity.map(|identity| identity.name.clone()),
                uid: identity.map(|identity| identity.uid),
                workload: workload.cloned().unwrap_or_default(),
                cpu_cores: holdings.cpu_cores,
                preloaded: identity.and_then(|identity| identity.preloaded),
                devices,
            };
        }
    }

    pub fn report(&self, sources: &mut Vec<SourceStatus>) {
        self.worker.report(sources);
    }
}

impl State {
    fn expire(&mut self, devices: &mut [Device]) {
        self.holders.values_mut().for_each(|holder| holder.holdings.unlist());
        self.drop_unlisted();
        for device in devices {
            let state = if device.state.answers() { DeviceState::Silent } else { device.state };
            let mut poll = DevicePoll::of(std::mem::take(device));
            poll.blank(state);
            *device = self.record(&poll, None);
        }
    }

    fn absorb(&mut self, poll: &Poll, snapshot: &mut Snapshot) {
        snapshot.host.driver_version = poll.versions.driver.clone();
        snapshot.host.cuda_version = poll.versions.cuda.clone();
        self.released = poll.released;
        snapshot.devices.clear();
        snapshot.devices.extend(poll.devices.iter().map(|device| self.record(device, snapshot.host.memory)));
        if self.histories.len() > poll.devices.len() {
            self.histories.retain(|uuid, _| poll.devices.iter().any(|polled| polled.device.uuid == *uuid));
        }

        self.holders.values_mut().for_each(|holder| holder.holdings.unlist());
        for listed in &poll.listed {
            let holder = self.holders.entry(listed.pid).or_default();
            // A process that is ending is still listed when /proc no longer shows it.
            if let Ok(at) = poll.identities.binary_search_by_key(&listed.pid, |(pid, _)| *pid) {
                let identity = &poll.identities[at].1;
                if holder.identity.as_ref().is_some_and(|known| known.started != identity.started) {
                    *holder = Holder::default();
                }
                (holder.identity, holder.holdings.cpu_cores) = (Some(identity.clone()), identity.cpu_cores);
            }
            let (bytes, utilization, graphics) = (listed.bytes, listed.utilization, listed.graphics);
            holder.holdings.update(
                &listed.device,
                DeviceHolding { listed: true, last: bytes, peak: bytes, utilization, graphics },
            );
        }
        self.drop_unlisted();
    }

    fn drop_unlisted(&mut self) {
        self.holders.retain(|_, holder| {
            holder.holdings.is_listed() || (self.only_descendants && holder.is_descendant() && !holder.claimed)
        });
    }

    fn record(&mut self, poll: &DevicePoll, memory: Option<Memory>) -> Device {
        let (mut device, mut used) = (poll.device.clone(), poll.memory_bytes);
        if device.unified_memory {
            // Where NVML gives a figure at all, it counts the page cache as used.
            let memory = if device.state == DeviceState::Ok { memory } else { None };
            device.memory_limit_bytes = memory.map(|memory| memory.total_bytes);
            device.sensors.memory_reserved_bytes = None;
            used = memory.map(|memory| memory.unavailable_bytes() as f64);
        }
        let (history, at) = (self.histories.entry(device.uuid.clone()).or_default(), self.origin.elapsed());
        device.utilization = history.utilization.record(poll.utilization, at);
        device.memory_bytes = history.memory.record(used, at);
        device.temperature_celsius = history.temperature.record(poll.celsius, at);
        device.power_watts = history.power.record(poll.watts, at);
        device
    }
}
