//! Which GPUs and MIG instances there are. They are known by UUID, since handles and numbers can change.

use std::time::{Duration, Instant};

use super::cached::CachedReading;
use super::calls::{Code, Handle, Library};
use super::gpm::Monitor;
use super::processes::{ListedProcess, ProcessList};
use super::readings::{self, CachedSensors};
use super::slow::SlowReadings;
use super::validator::Validator;
use super::{DevicePoll, suspend};
use crate::config::Scope;
use crate::model::snapshot::{Device, DeviceState, Sensors, Text};
use crate::sources::files::Files;
use crate::sources::health::SourceHealth;

/// More than any host has.
const MAX_GPUS: u32 = 1024;
const MAX_MIG_SLOTS: u32 = 64;

#[derive(Debug, Default)]
pub struct TrackedDevice {
    pub poll: DevicePoll,
    pub handle: Option<Handle>,
    /// For a MIG instance, the handle of its GPU.
    parent_handle: Option<Handle>,
    /// It is in MIG mode.
    in_mig_mode: bool,
    mode: CachedReading<bool>,
    settings: CachedSensors,
    /// Its position among the devices found in this round, or `None` if it has not been found.
    position: Option<usize>,
    processes: ProcessList,
    /// `None` until it is known whether the device has one.
    monitor: Option<Option<Monitor>>,
    slow: Option<(Instant, SlowReadings)>,
}

impl TrackedDevice {
    fn new(device: Device) -> Self {
        Self { poll: DevicePoll { device, ..DevicePoll::default() }, ..Self::default() }
    }

    /// The handle of a whole GPU that can be read.
    pub fn gpu(&self) -> Option<Handle> {
        if self.parent_handle.is_none() && self.poll.device.state == DeviceState::Ok { self.handle } else { None }
    }

    /// Forgets the last round's readings.
    fn reset(&mut self, position: usize, state: DeviceState) {
        let mut device = std::mem::take(&mut self.poll.device);
        let Sensors { max_graphics_clock_mhz, default_power_limit_watts, .. } = device.sensors;
        device.sensors = Sensors { max_graphics_clock_mhz, default_power_limit_watts, ..Sensors::default() };
        (device.activity, device.reliability) = Default::default();
        (device.state, device.memory_limit_bytes) = (state, None);
        (self.poll, self.position) = (DevicePoll { device, ..DevicePoll::default() }, Some(position));
    }
}

#[derive(Debug)]
pub struct Devices {
    pub tracked: Vec<TrackedDevice>,
    scope: Scope,
    /// How many have been found in this round.
    found: usize,
}

impl Devices {
    pub fn new(scope: Scope) -> Self {
        Self { tracked: Vec::new(), scope, found: 0 }
    }

    /// Finds the devices, and reads what is read at every interval. Costly readings are `period` apart.
    pub fn read(
        &mut self,
        library: Library,
        period: Duration,
        sys: &mut Files,
        health: &mut SourceHealth,
        listed: &mut Vec<ListedProcess>,
    ) {
        self.found = 0;
        self.tracked.iter_mut().for_each(|tracked| tracked.position = None);
        let count = library.count().inspect_err(|code| health.fail(format_args!("the count of GPUs: {code}")));
        for index in 0..count.unwrap_or(0).min(MAX_GPUS) {
            self.read_gpu(library, period, sys, &mut Validator::new(health, index), listed);
        }
        // A MIG instance that has gone was removed on purpose, and is dropped. A GPU that has gone is kept, as lost.
        self.tracked.retain(|tracked| {
            tracked.position.is_some() || tracked.parent_handle.is_none() && !has_placeholder_uuid(&tracked.poll.device)
        });
        let mut unused = count.unwrap_or(0);
        for tracked in self.tracked.iter_mut().filter(|tracked| tracked.position.is_none()) {
            // NVML has renumbered the others, so its old index may be taken.
            tracked.poll.device.index = tracked.poll.device.index.max(unused);
            unused = tracked.poll.device.index + 1;
            Validator::new(health, tracked.poll.device.index).fail("handle", "the driver no longer lists it");
            tracked.reset(self.found, DeviceState::Lost);
            self.found += 1;
        }
        self.tracked.sort_unstable_by_key(|tracked| tracked.position);
    }

    fn read_gpu(
        &mut self,
        library: Library,
        period: Duration,
        sys: &mut Files,
        validator: &mut Validator<'_>,
        listed: &mut Vec<ListedProcess>,
    ) {
        let index = validator.index;
        let is_here = |tracked: &TrackedDevice| {
            tracked.position.is_none() && tracked.parent_handle.is_none() && tracked.poll.device.index == index
        };
        let last_here = self.tracked.iter().position(is_here);
        if let Some(at) = last_here.filter(|at| suspend::is_suspended(sys, &self.tracked[*at].poll.device)) {
            self.mark_found(at, DeviceState::Suspended);
            return;
        }
        let (at, state) = match library.device(index).and_then(|gpu| Ok((gpu, self.find(gpu, None, index)?))) {
            Ok((_, at)) => (at, DeviceState::Ok),
            // A container may see only some of the GPUs.
            Err(Code::NO_PERMISSION) => return,
            Err(code) => {
                validator.fail("handle", code);
                let placeholder_uuid =
                    || TrackedDevice::new(Device { uuid: placeholder_uuid(index), index, ..Device::default() });
                (last_here.unwrap_or_else(|| self.add(placeholder_uuid())), DeviceState::Lost)
            }
        };
        let scope = self.scope;
        let tracked = self.mark_found(at, state);
        let Some(gpu) = tracked.gpu() else { return };
        readings::sensors(gpu, scope, &mut tracked.poll, validator);
        if validator.lost {
            return tracked.reset(tracked.position.unwrap_or_default(), DeviceState::Lost);
        }
        tracked.settings.read(gpu, scope, period, &mut tracked.poll.device.sensors, validator);
        tracked.in_mig_mode =
            scope.evaluates_health() && tracked.mode.get(period, |in_mig_mode| in_mig_mode, || gpu.is_in_mig_mode());
        Self::read_shared(tracked, gpu, (scope, period), validator, listed);

        // The slots of instances may have gaps, and may change between polls.
        let slots =
            if tracked.in_mig_mode { validator.supported("MIG count", gpu.mig_slots()).unwrap_or(0) } else { 0 };
        for instance in (0..slots.min(MAX_MIG_SLOTS)).filter_map(|slot| gpu.instance(slot).ok()) {
            let Ok(own) = self.find(instance, Some(at), index) else { continue };
            Self::read_shared(self.mark_found(own, DeviceState::Ok), instance, (scope, period), validator, listed);
        }
    }

    /// What GPUs and MIG instances both have. In MIG mode, a GPU's processes are listed by its instances.
    fn read_shared(
        tracked: &mut TrackedDevice,
        handle: Handle,
        (scope, period): (Scope, Duration),
        validator: &mut Validator<'_>,
        listed: &mut Vec<ListedProcess>,
    ) {
        if scope != Scope::Csv {
            readings::memory(handle, &mut tracked.poll, validator);
        }
        if scope.evaluates_health() && !tracked.in_mig_mode {
            let device = &tracked.poll.device;
            tracked.processes.read(
                (handle, &device.uuid),
                (scope, period),
                device.memory_limit_bytes,
                validator,
                listed,
            );
        }
    }

    /// Returns the device's index in `tracked`, to which a new one is added. `parent` is the index of its GPU.
    fn find(&mut self, handle: Handle, parent: Option<usize>, index: u32) -> Result<usize, Code> {
        let position = |is_it: &dyn Fn(&Device) -> bool| {
            self.tracked.iter().position(|tracked| {
                tracked.position.is_none() && tracked.handle.is_some() && is_it(&tracked.poll.device)
            })
        };
        let found = match handle.uuid() {
            Ok(uuid) => uuid.with(|uuid| position(&|device| *device.uuid == *uuid).ok_or_else(|| uuid.into())),
            Err(Code::NOT_SUPPORTED) if parent.is_none() => {
                position(&|device| has_placeholder_uuid(device) && device.index == index)
                    .ok_or_else(|| placeholder_uuid(index))
            }
            Err(code) => return Err(code),
        };
        let at = found.unwrap_or_else(|uuid| {
            let mut device = Device { uuid, ..Device::default() };
            if let Some(gpu) = parent.map(|parent| &self.tracked[parent].poll.device) {
                (device.parent, device.minor) = (Some(gpu.uuid.clone()), gpu.minor);
                device.pci_bus_id.clone_from(&gpu.pci_bus_id);
            }
            readings::describe(handle, &mut device);
            self.add(TrackedDevice::new(device))
        });
        let parent_handle = parent.and_then(|parent| self.tracked[parent].handle);
        let tracked = &mut self.tracked[at];
        (tracked.handle, tracked.parent_handle, tracked.poll.device.index) = (Some(handle), parent_handle, index);
        Ok(at)
    }

    fn add(&mut self, tracked: TrackedDevice) -> usize {
        self.tracked.push(tracked);
        self.tracked.len() - 1
    }

    fn mark_found(&mut self, at: usize, state: DeviceState) -> &mut TrackedDevice {
        self.tracked[at].reset(self.found, state);
        self.found += 1;
        &mut self.tracked[at]
    }

    pub fn read_monitors(&mut self, period: Duration, health: &mut SourceHealth) {
        for tracked in self.tracked.iter_mut().filter(|tracked| !tracked.in_mig_mode) {
            let Some(gpu) = tracked.parent_handle.or(tracked.gpu()) else { continue };
            let (device, validator) = (&mut tracked.poll.device, &mut Validator::new(health, 0));
            validator.index = device.index;
            if tracked.monitor.is_none() {
                let made = Monitor::new(gpu);
                let is_final = matches!(made, Ok(_) | Err(Code::NOT_SUPPORTED | Code::NO_PERMISSION));
                let monitor = validator.permitted("monitor", made);
                if is_final {
                    tracked.monitor = Some(monitor);
                }
            }
            if let Some(Some(monitor)) = &mut tracked.monitor
                && tracked.parent_handle.is_some() == device.mig_id.is_some()
            {
                device.activity = monitor.read(gpu, device.mig_id, period, validator);
            }
        }
    }

    /// Whether any GPU's slow readings are older than `period`.
    pub fn is_slow_due(&self, period: Duration) -> bool {
        self.tracked
            .iter()
            .any(|tracked| tracked.gpu().is_some() && tracked.slow.is_none_or(|(at, _)| at.elapsed() >= period))
    }

    /// Reads the GPUs that are due, the longest waiting first. After `time_limit`, the others wait for the next round.
    pub fn read_slow(&mut self, period: Duration, time_limit: Duration, health: &mut SourceHealth) {
        let began = Instant::now();
        let age = |tracked: &TrackedDevice| tracked.slow.map(|(at, _)| at);
        while let Some(tracked) =
            self.tracked.iter_mut().filter(|k| k.gpu().is_some()).min_by_key(|tracked| age(tracked))
            && age(tracked).is_none_or(|at| at + period <= began && began.elapsed() < time_limit)
            && let Some(gpu) = tracked.gpu()
        {
            // A monitor gives no rate before its second sample.
            let is_coming = tracked.slow.is_none() && matches!(tracked.monitor, Some(Some(_)));
            let sample_pcie = tracked.poll.device.activity.pcie_receive_bytes_per_second.is_none() && !is_coming;
            let slow = SlowReadings::read(gpu, sample_pcie, &mut Validator::new(health, tracked.poll.device.index));
            let slow = tracked.slow.map_or(slow, |(at, earlier)| slow.since(&earlier, at.elapsed().as_secs_f64()));
            tracked.slow = Some((Instant::now(), slow));
        }
    }

    pub fn report(&self, polls: &mut Vec<DevicePoll>) {
        polls.extend(self.tracked.iter().map(|tracked| {
            let mut poll = tracked.poll.clone();
            if let Some((_, slow)) = tracked.slow
                && tracked.gpu().is_some()
            {
                slow.apply(&mut poll.device);
            }
            poll
        }));
    }
}

pub fn placeholder_uuid(index: u32) -> Text {
    format!("unknown-{index}").into()
}

fn has_placeholder_uuid(device: &Device) -> bool {
    device.uuid.starts_with("unknown-")
}
