//! Polls NVML for all GPUs, on a worker's thread.

mod cached;
mod calls;
mod devices;
mod gpm;
mod processes;
mod readings;
mod slow;
mod suspend;
mod tegra;
mod validator;
mod xids;

use std::error::Error;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nvml_wrapper::error::NvmlError;

use self::calls::Library;
use self::devices::Devices;
use self::processes::ListedProcess;
use self::tegra::Tegra;
use self::xids::Xids;
use super::clock::Clock;
use super::files::Files;
use super::health::SourceHealth;
use super::procfs::{Identity, Procfs};
use super::worker::Probe;
use crate::config::{AggregatorConfig, Scope};
use crate::model::snapshot::{Device, SourceStatus, Text};

/// How long to wait before trying again to start NVML.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default)]
pub struct Versions {
    pub driver: Option<Text>,
    pub cuda: Option<Text>,
}

#[derive(Debug, Default)]
pub struct Poll {
    pub versions: Versions,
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

#[derive(Debug)]
pub struct NvmlProbe {
    path: PathBuf,
    scope: Scope,
    clock: Clock,
    proc: Files,
    sys: Files,
    procfs: Procfs,
    /// `None` before an attempt to start it. After a failed one, the reason and the time.
    library: Option<Result<Library, (String, Instant)>>,
    pub started: Arc<OnceLock<Instant>>,
    versions: Versions,
    /// Placeholders for the GPUs while all are suspended, since starting NVML would wake them.
    sleepers: Vec<Device>,
    devices: Devices,
    health: SourceHealth,
    monitor: SourceHealth,
    slow: SourceHealth,
    xids: (SourceHealth, Xids),
    tegra: Option<(SourceHealth, Tegra)>,
}

impl NvmlProbe {
    pub fn new(config: &AggregatorConfig, clock: &Clock) -> Self {
        let mut sys = Files::under(&config.sysfs);
        Self {
            path: config.nvml.clone(),
            scope: config.scope,
            clock: clock.clone(),
            proc: Files::under(&config.procfs),
            tegra: Tegra::find(&mut sys).map(|tegra| (SourceHealth::new("tegra"), tegra)),
            sys,
            procfs: Procfs::new(&config.procfs),
            library: None,
            started: Arc::default(),
            versions: Default::default(),
            sleepers: Vec::new(),
            devices: Devices::new(config.scope),
            health: SourceHealth::new(SourceStatus::NVML),
            monitor: SourceHealth::new("nvml_gpm"),
            slow: SourceHealth::new("nvml_slow"),
            xids: (SourceHealth::new("nvml_xid"), Xids::default()),
        }
    }

    fn start(&mut self) {
        let is_due = |started: &Result<_, (_, Instant)>| {
            started.as_ref().is_err_and(|(_, at)| at.elapsed() >= RETRY_INTERVAL / 2)
        };
        if !self.library.as_ref().is_none_or(is_due) {
            return;
        }
        suspend::find_all_asleep(&mut self.sys, &mut self.sleepers);
        self.library = if self.sleepers.is_empty() {
            Some(Library::start(&self.path).map_err(|e| (explain(e), Instant::now())))
        } else {
            None
        };
        if let Some(Ok(library)) = self.library {
            let cuda =
                library.cuda_version().map(|version| format!("{}.{}", version / 1000, version % 1000 / 10).into());
            let driver = library.driver_version().map(|name| name.with(|text| text.into()));
            self.versions = Versions { driver: driver.ok(), cuda: cuda.ok() };
        }
    }

    /// What only an agent reads.
    fn read_more(&mut self, library: Library, sources: &mut Vec<SourceStatus>) {
        self.monitor.measure(|health| self.devices.read_monitors(self.clock.costly_interval(), health));
        let (interval, (health, xids)) = (self.clock.interval(), &mut self.xids);
        health.measure(|health| xids.read(library, &mut self.devices.tracked, health));
        let period = self.clock.slow_interval() - interval / 2;
        if self.devices.is_slow_due(period) || self.devices.tracked.is_empty() {
            self.slow.measure(|health| self.devices.read_slow(period, interval / 4, health));
        }
        sources.extend([&self.monitor, &self.xids.0, &self.slow].map(SourceHealth::status));
    }
}

impl Probe for NvmlProbe {
    type Readings = Poll;

    fn health(&self) -> &SourceHealth {
        &self.health
    }

    fn read(&mut self, poll: &mut Poll, sources: &mut Vec<SourceStatus>) -> Duration {
        poll.devices.clear();
        poll.listed.clear();
        self.start();
        let period = self.clock.costly_interval();
        self.started.get_or_init(Instant::now);
        poll.versions.clone_from(&self.versions);
        self.health.measure(|health| match &self.library {
            Some(Ok(library)) => self.devices.read(*library, period, &mut self.sys, health, &mut poll.listed),
            Some(Err((why, _))) => health.fail(why),
            None => {}
        });
        sources.push(self.health.status());
        if let (Some(Ok(library)), Scope::Full) = (&self.library, self.scope) {
            self.read_more(*library, sources);
        }
        self.devices.report(&mut poll.devices);
        poll.devices.extend(self.sleepers.iter().cloned().map(|device| DevicePoll { device, ..DevicePoll::default() }));
        if let Some((health, tegra)) = &mut self.tegra {
            let proc = if self.scope.evaluates_health() {
                Some((&mut self.proc, self.clock.slow_interval() / 2))
            } else {
                None
            };
            health.measure(|health| tegra.read(&mut self.sys, proc, health, poll));
            sources.push(health.status());
        }
        self.procfs.identify(poll.listed.iter().map(|listed| listed.pid), &mut poll.identities);

        let is_idle = matches!(self.library, Some(Err(_))) && self.tegra.is_none();
        if is_idle { self.scope.search_interval(RETRY_INTERVAL) } else { self.clock.interval() }
    }
}

fn explain(error: NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(error) => {
            format!("NVIDIA's driver was not found ({})", error.source().unwrap_or(&error))
        }
        NvmlError::LibRmVersionMismatch => {
            "NVML and the loaded driver differ in version, as after an upgrade without a reboot".to_owned()
        }
        error => format!("NVML did not start: {error}"),
    }
}
