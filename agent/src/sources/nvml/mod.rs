//! Polls NVML for all GPUs, on a worker's thread.
//!
//! Costly readings are not taken in every round. They are the performance monitor's means, the utilisation of processes
//! that are already known, application clocks, and whether MIG, a fan, or MPS or graphics processes have appeared.
//! Memory errors and links are read slowly, and at once after a new XID.
//!
//! A GPU with unified memory is recognised by its name or by Tegra's load file, and never by the size of its memory.

mod cached;
mod calls;
mod devices;
mod driver;
mod faults;
mod gpm;
mod lookup;
mod pcie;
mod processes;
mod reader;
mod readings;
mod slow;
mod suspend;
mod task;
mod tegra;
mod tracked;
mod validator;
mod xid_memory;
mod xids;

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use self::devices::Devices;
use self::driver::{Driver, RETRY_INTERVAL, State, Versions};
use self::processes::ListedProcess;
use self::tegra::Tegra;
pub use self::xid_memory::{RememberedGpu, XidMemory};
use super::clock::Clock;
use super::files::Files;
use super::health::{Attempt, SourceHealth};
use super::procfs::{Identity, Procfs};
use super::worker::Probe;
use crate::config::{AggregatorConfig, Scope};
use crate::model::snapshot::{Device, DeviceState, Sensors, SourceStatus};
use crate::os::lock::lock;

/// The longest time between rounds while a GPU's state is in doubt, or the driver is released.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The first poll waits for GPUs that are late, in steps of this and for at most so long.
const FIRST_POLL_STEP: Duration = Duration::from_millis(100);
const FIRST_POLL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, Default)]
pub struct Poll {
    pub versions: Versions,
    /// The number of the release for which the driver has been let go of.
    pub released: Option<u64>,
    pub devices: Vec<DevicePoll>,
    pub listed: Vec<ListedProcess>,
    /// The listed PIDs that are those of our own PID namespace, in order.
    pub identities: Vec<(u32, Identity)>,
}

/// A device, and the present values of the sensors whose history is kept.
#[derive(Clone, Debug, Default)]
pub struct DevicePoll {
    pub device: Device,
    pub utilization: Option<f64>,
    pub memory_bytes: Option<f64>,
    pub celsius: Option<f64>,
    pub watts: Option<f64>,
}

impl DevicePoll {
    pub fn of(device: Device) -> Self {
        Self { device, ..Self::default() }
    }

    /// Forgets its readings, but for the card's own figures.
    pub fn blank(&mut self, state: DeviceState) {
        let mut device = std::mem::take(&mut self.device);
        let Sensors { max_graphics_clock_mhz, default_power_limit_watts, .. } = device.sensors;
        device.sensors = Sensors { max_graphics_clock_mhz, default_power_limit_watts, ..Sensors::default() };
        (device.activity, device.reliability) = Default::default();
        (device.state, device.memory_limit_bytes) = (state, None);
        *self = Self::of(device);
    }
}

/// What the aggregator and the probe tell each other between polls.
#[derive(Debug, Default)]
pub struct Shared {
    /// The latest sign that the first poll is getting on. `None` until the first attempt to start NVML has ended.
    pub last_progress: Option<Instant>,
    /// Until when the driver is to be left alone.
    release_until: Option<Instant>,
    /// Counts releases, so that a poll from an earlier one is not taken to confirm the present one.
    releases: u64,
    /// What the next agent is to know, and whether that has changed since it was saved.
    pub remembered: Vec<RememberedGpu>,
    pub needs_saving: bool,
}

impl Shared {
    /// Begins a release, renews it, or with no time ends it.
    pub fn release(&mut self, time: Duration) {
        if self.current_release().is_none() {
            self.releases += 1;
        }
        self.release_until = Instant::now().checked_add(time);
    }

    pub fn current_release(&self) -> Option<u64> {
        self.release_until.is_some_and(|until| Instant::now() < until).then_some(self.releases)
    }
}

/// How one round went for each of NVML's sources, over all GPUs.
#[derive(Debug, Default)]
struct Sources {
    sensors: Attempt,
    monitor: Attempt,
    xids: Attempt,
    slow: Attempt,
}

#[derive(Debug)]
pub struct NvmlProbe {
    pub shared: Arc<Mutex<Shared>>,
    scope: Scope,
    clock: Clock,
    proc: Files,
    sys: Files,
    procfs: Procfs,
    driver: Driver,
    /// Placeholders for the GPUs while all are suspended, since starting NVML would wake them.
    sleepers: Vec<Device>,
    devices: Devices,
    has_polled: bool,
    round: Sources,
    health: SourceHealth,
    monitor: SourceHealth,
    xids: SourceHealth,
    slow: SourceHealth,
    tegra: Option<(SourceHealth, Tegra)>,
    /// A Jetson's files appear when its GPU's module is loaded, which may be after our start.
    next_tegra_search: Instant,
}

impl NvmlProbe {
    pub fn new(config: &AggregatorConfig, clock: &Clock, inherited: Vec<RememberedGpu>) -> Self {
        Self {
            shared: Arc::new(Mutex::new(Shared { remembered: inherited.clone(), ..Shared::default() })),
            scope: config.scope,
            clock: clock.clone(),
            proc: Files::under(&config.procfs),
            sys: Files::under(&config.sysfs),
            procfs: Procfs::new(&config.procfs),
            driver: Driver::new(config.nvml.clone()),
            sleepers: Vec::new(),
            devices: Devices::new(config, clock, inherited),
            has_polled: false,
            round: Sources::default(),
            health: SourceHealth::new(SourceStatus::NVML),
            monitor: SourceHealth::new("nvml_gpm"),
            xids: SourceHealth::new("nvml_xid"),
            slow: SourceHealth::up("nvml_slow"),
            tegra: None,
            next_tegra_search: clock.origin,
        }
    }

    /// Lets go of the driver if that is wanted and no call is in it. Returns the release's number if it has.
    fn release_if_asked(&mut self) -> Option<u64> {
        let release = lock(&self.shared).current_release()?;
        if !matches!(self.driver.state, State::Stopped) && self.devices.detach(DeviceState::Released) {
            self.driver.stop();
        }
        matches!(self.driver.state, State::Stopped).then_some(release)
    }

    fn read_gpus(&mut self) {
        if self.driver.is_due_to_start() {
            if self.devices.is_empty() {
                suspend::find_all_asleep(&mut self.sys, &mut self.sleepers);
            }
            if self.sleepers.is_empty() {
                self.driver.start();
            } else {
                self.driver.state = State::Stopped;
            }
        }
        let began = Instant::now();
        lock(&self.shared).last_progress.get_or_insert(began);
        let needs_restart = match &self.driver.state {
            State::Started(library) => loop {
                let needs_restart = self.devices.read(library, &mut self.round);
                // The first poll may be a command's only one, so it leaves no GPU's state open.
                if self.has_polled || !self.devices.is_in_doubt() || began.elapsed() >= FIRST_POLL_TIMEOUT {
                    break needs_restart;
                }
                lock(&self.shared).last_progress = Some(Instant::now());
                thread::sleep(FIRST_POLL_STEP);
            },
            State::Failed(why, _) => return self.round.sensors.fail(why),
            State::Stopped => false,
        };
        if needs_restart && self.devices.detach(DeviceState::Lost) {
            self.driver.stop();
        }
    }

    fn share_xids(&mut self) {
        if let Some(remembered) = self.devices.remembered_if_changed() {
            let mut shared = lock(&self.shared);
            (shared.remembered, shared.needs_saving) = (remembered, true);
        }
    }

    fn report_sources(&mut self, sources: &mut Vec<SourceStatus>) {
        self.health.conclude(&mut self.round.sensors);
        self.monitor.conclude(&mut self.round.monitor);
        self.xids.conclude(&mut self.round.xids);
        if self.round.slow.time().is_some() {
            self.slow.conclude(&mut self.round.slow);
        }
        sources.push(self.health.status());
        if self.scope == Scope::Full && matches!(self.driver.state, State::Started(_)) {
            sources.extend([&self.monitor, &self.xids, &self.slow].map(SourceHealth::status));
        }
    }

    fn read_tegra(&mut self, poll: &mut Poll, sources: &mut Vec<SourceStatus>) {
        if self.next_tegra_search <= Instant::now() {
            self.next_tegra_search = Instant::now() + self.scope.search_interval(self.clock.slow_interval());
            match &mut self.tegra {
                Some((_, tegra)) => tegra.find_zone(&mut self.sys),
                None => self.tegra = Tegra::find(&mut self.sys).map(|tegra| (SourceHealth::new("tegra"), tegra)),
            }
        }
        let Some((health, tegra)) = &mut self.tegra else { return };
        let proc =
            if self.scope.evaluates_health() { Some((&mut self.proc, self.clock.slow_interval() / 2)) } else { None };
        health.measure(|health| tegra.read(&mut self.sys, proc, health, poll));
        sources.push(health.status());
    }
}

impl Probe for NvmlProbe {
    type Readings = Poll;

    fn health(&self) -> &SourceHealth {
        &self.health
    }

    fn read(&mut self, poll: &mut Poll, sources: &mut Vec<SourceStatus>) -> Duration {
        poll.released = self.release_if_asked();
        if poll.released.is_none() {
            self.read_gpus();
        }
        self.has_polled = true;
        self.share_xids();
        self.report_sources(sources);
        poll.versions.clone_from(&self.driver.versions);
        poll.devices.clear();
        poll.listed.clear();
        self.devices.report(poll);
        poll.devices.extend(self.sleepers.iter().cloned().map(DevicePoll::of));
        if poll.released.is_none() {
            self.read_tegra(poll, sources);
        }
        self.procfs.identify(poll.listed.iter().map(|listed| (listed.pid, listed.graphics)), &mut poll.identities);

        if poll.released.is_some() || self.devices.is_in_doubt() {
            self.clock.interval().min(RECHECK_INTERVAL)
        } else if matches!(self.driver.state, State::Failed(..)) && self.tegra.is_none() {
            self.scope.search_interval(RETRY_INTERVAL)
        } else {
            self.clock.interval()
        }
    }
}
