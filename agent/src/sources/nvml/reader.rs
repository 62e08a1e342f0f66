//! One round's readings of one GPU and of its MIG instances.

use std::time::{Duration, Instant};

use super::DevicePoll;
use super::cached::CachedReading;
use super::calls::{Code, Handle};
use super::gpm::{self, LazyMonitor};
use super::lookup::describe_instance;
use super::pcie::Slot;
use super::processes::{ListedProcess, ProcessList};
use super::readings::{self, CachedSensors};
use super::slow::SlowReader;
use super::task::Job;
use super::validator::Validator;
use crate::config::Scope;
use crate::model::snapshot::{Device, DeviceState};
use crate::sources::health::Attempt;

const MAX_MIG_SLOTS: u32 = 64;

/// What a round asks of a GPU.
#[derive(Clone, Debug)]
pub struct Request {
    pub gpu: Handle,
    pub index: u32,
    pub scope: Scope,
    /// The time between costly readings.
    pub costly_interval: Duration,
    pub wants_slow: bool,
}

/// How the reading went, for each of NVML's sources.
#[derive(Debug, Default)]
pub struct Attempts {
    pub sensors: Attempt,
    pub monitor: Attempt,
    pub slow: Attempt,
}

/// A GPU or a MIG instance.
#[derive(Debug, Default)]
struct Part {
    poll: DevicePoll,
    processes: ProcessList,
    monitor: LazyMonitor,
}

impl Part {
    fn new(device: Device) -> Self {
        Self { poll: DevicePoll::of(device), ..Self::default() }
    }
}

#[derive(Debug, Default)]
pub struct GpuReader {
    pub request: Option<Request>,
    /// Why the GPU could not be read at all.
    pub failure: Option<Code>,
    pub listed: Vec<ListedProcess>,
    pub attempts: Attempts,
    gpu: Part,
    /// In the order of their slots.
    instances: Vec<Part>,
    is_described: bool,
    mig_mode: CachedReading<bool>,
    sensors: CachedSensors,
    slow: SlowReader,
}

impl GpuReader {
    pub fn new(device: Device, slot: Slot) -> Self {
        Self { gpu: Part::new(device), slow: SlowReader::new(slot), ..Self::default() }
    }

    /// The GPU, and then its instances.
    pub fn polls(&self) -> impl Iterator<Item = &DevicePoll> {
        [&self.gpu].into_iter().chain(&self.instances).map(|part| &part.poll)
    }

    fn read_gpu(&mut self, request: &Request, validator: &mut Validator<'_>) {
        let Request { ref gpu, scope, costly_interval, .. } = *request;
        let poll = &mut self.gpu.poll;
        readings::sensors(gpu, scope, poll, &mut self.sensors, validator);
        self.failure = validator.fatal;
        if self.failure.is_some() {
            return;
        }
        if !self.is_described {
            readings::describe(gpu, &mut poll.device);
            self.is_described = true;
        }
        self.sensors.read(gpu, scope, costly_interval, &mut poll.device.sensors, validator);
        if scope != Scope::Csv {
            readings::memory(gpu, poll, validator);
        }
        if !scope.evaluates_health() {
            return;
        }
        let was_on = poll.device.mig_mode;
        let read_mode = || gpu.is_in_mig_mode().unwrap_or_else(|code| was_on && code.is_failure());
        poll.device.mig_mode = self.mig_mode.get(costly_interval, |is_on| is_on, read_mode);
        if poll.device.mig_mode {
            // Its processes are listed by its instances.
            self.read_instances(request, validator);
        } else {
            self.instances.clear();
            let max_bytes = poll.device.memory_limit_bytes;
            let device = (gpu, &poll.device.uuid);
            self.gpu.processes.read(device, (scope, costly_interval), max_bytes, validator, &mut self.listed);
        }
    }

    /// The slots of instances may have gaps, and may change between rounds. An instance that has gone was removed on
    /// purpose, and is dropped.
    fn read_instances(&mut self, request: &Request, validator: &mut Validator<'_>) {
        let slots = validator.supported("MIG count", request.gpu.mig_slots()).unwrap_or(MAX_MIG_SLOTS);
        let mut found = 0;
        for handle in (0..slots.min(MAX_MIG_SLOTS)).filter_map(|slot| request.gpu.instance(slot).ok()) {
            let Ok(uuid) = handle.uuid() else { continue };
            let at = uuid.with(|uuid| {
                let known = self.instances[found..].iter().position(|part| *part.poll.device.uuid == *uuid);
                known.map(|at| found + at).unwrap_or_else(|| {
                    self.instances.push(Part::new(describe_instance(&handle, uuid.into(), &self.gpu.poll.device)));
                    self.instances.len() - 1
                })
            });
            self.instances.swap(found, at);
            let (earlier, rest) = self.instances.split_at_mut(found);
            let Part { poll, processes, .. } = &mut rest[0];
            poll.blank(DeviceState::Ok);
            // Each compute instance reports all the memory of the GPU instance that they share.
            let mig_id = poll.device.mig_id;
            let first = earlier.iter().find(|other| mig_id.is_some() && other.poll.device.mig_id == mig_id);
            if first.is_none() {
                readings::memory(&handle, poll, validator);
            }
            let max_bytes = first.map_or(&*poll, |first| &first.poll).device.memory_limit_bytes;
            let pace = (request.scope, request.costly_interval);
            processes.read((&handle, &poll.device.uuid), pace, max_bytes, validator, &mut self.listed);
            found += 1;
        }
        self.instances.truncate(found);
    }

    fn read_monitors(&mut self, request: &Request, validator: &mut Validator<'_>) {
        // A run's report is to cover its last moments too.
        let period = if request.scope == Scope::Job { Duration::ZERO } else { request.costly_interval };
        let clock = gpm::clock_share(&self.gpu.poll);
        let whole = if self.gpu.poll.device.mig_mode { None } else { Some(&mut self.gpu) };
        let instances = self.instances.iter_mut().filter(|part| part.poll.device.mig_id.is_some());
        for Part { poll: DevicePoll { device, .. }, monitor, .. } in whole.into_iter().chain(instances) {
            device.activity = monitor.read(&request.gpu, device.mig_id, period, clock, validator);
            device.mean_activity = monitor.mean();
        }
    }

    fn read_slow(&mut self, request: &Request, validator: &mut Validator<'_>) {
        // A monitor gives no rate before its second sample.
        let is_coming = !self.slow.has_read() && self.gpu.monitor.exists();
        let has_rates = self.gpu.poll.device.activity.pcie_receive_bytes_per_second.is_some();
        self.slow.read(&request.gpu, request.scope == Scope::Full && !has_rates && !is_coming, validator);
    }

    /// Runs one part of the reading, and notes its failures and its time in `attempt`.
    fn measure(&mut self, request: &Request, attempt: &mut Attempt, read: fn(&mut Self, &Request, &mut Validator<'_>)) {
        let began = Instant::now();
        read(self, request, &mut Validator::new(attempt, request.index));
        attempt.add_time(began.elapsed());
    }
}

impl Job for GpuReader {
    fn run(&mut self) {
        let Some(request) = self.request.take() else { return };
        let mut attempts = std::mem::take(&mut self.attempts);
        self.listed.clear();
        self.gpu.poll.blank(DeviceState::Ok);
        self.measure(&request, &mut attempts.sensors, Self::read_gpu);
        if self.failure.is_none() {
            if matches!(request.scope, Scope::Full | Scope::Job) {
                self.measure(&request, &mut attempts.monitor, Self::read_monitors);
            }
            if request.wants_slow {
                self.measure(&request, &mut attempts.slow, Self::read_slow);
            }
            self.slow.apply(&request.gpu, &mut self.gpu.poll);
        }
        self.attempts = attempts;
    }
}
