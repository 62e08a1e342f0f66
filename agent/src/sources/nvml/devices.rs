//! Which GPUs and MIG instances there are. They are known by UUID, since handles and numbers can change.

use std::time::{Duration, Instant};

use super::cached::CachedReading;
use super::calls::{Code, Handle, Library};
use super::checked::Checked;
use super::gpm::Monitor;
use super::processes::{Listed, UserList};
use super::readings::{self, Settings, Slow};
use super::{DevicePoll, suspend};
use crate::config::Scope;
use crate::model::snapshot::{Device, DeviceState, Sensors, Text};
use crate::sources::files::Files;
use crate::sources::health::SourceHealth;

/// More than any host has.
const MAX_GPUS: u32 = 1024;
const MAX_MIG_SLOTS: u32 = 64;

#[derive(Debug, Default)]
pub struct Known {
    pub poll: DevicePoll,
    pub handle: Option<Handle>,
    /// That of a MIG instance's GPU.
    whole: Option<Handle>,
    sliced: bool,
    mode: CachedReading<bool>,
    settings: Settings,
    /// Its place in this round, or `None` if it has not come up.
    place: Option<usize>,
    users: UserList,
    /// `Some(None)` where there is none.
    monitor: Option<Option<Monitor>>,
    slow: Option<(Instant, Slow)>,
}

impl Known {
    fn new(device: Device) -> Self {
        Self { poll: DevicePoll { device, ..DevicePoll::default() }, ..Self::default() }
    }

    /// The handle of a whole GPU that can be read.
    pub fn gpu(&self) -> Option<Handle> {
        self.handle.filter(|_| self.whole.is_none() && self.poll.device.state == DeviceState::Ok)
    }

    /// Forgets the last round's readings.
    fn reset(&mut self, place: usize, state: DeviceState) {
        let mut device = std::mem::take(&mut self.poll.device);
        let Sensors { max_graphics_clock_mhz, default_power_limit_watts, .. } = device.sensors;
        device.sensors = Sensors { max_graphics_clock_mhz, default_power_limit_watts, ..Sensors::default() };
        (device.activity, device.reliability) = Default::default();
        (device.state, device.memory_limit_bytes) = (state, None);
        (self.poll, self.place) = (DevicePoll { device, ..DevicePoll::default() }, Some(place));
    }
}

#[derive(Debug)]
pub struct Devices {
    pub known: Vec<Known>,
    scope: Scope,
    /// How many have come up in this round.
    places: usize,
}

impl Devices {
    pub fn new(scope: Scope) -> Self {
        Self { known: Vec::new(), scope, places: 0 }
    }

    /// Finds the devices, and reads what is read at every interval. Costly readings are `period` apart.
    pub fn read(
        &mut self,
        library: Library,
        period: Duration,
        sys: &mut Files,
        health: &mut SourceHealth,
        listed: &mut Vec<Listed>,
    ) {
        self.places = 0;
        self.known.iter_mut().for_each(|known| known.place = None);
        let count = library.count().inspect_err(|code| health.fail(format_args!("the count of GPUs: {code}")));
        for index in 0..count.unwrap_or(0).min(MAX_GPUS) {
            self.read_gpu(library, period, sys, &mut Checked::new(health, index), listed);
        }
        // A MIG instance is removed on purpose, and a GPU is not.
        self.known.retain(|known| known.place.is_some() || known.whole.is_none() && !is_nameless(&known.poll.device));
        let mut unused = count.unwrap_or(0);
        for known in self.known.iter_mut().filter(|known| known.place.is_none()) {
            // The others have moved up, and one may have its number.
            known.poll.device.index = known.poll.device.index.max(unused);
            unused = known.poll.device.index + 1;
            Checked::new(health, known.poll.device.index).fail("handle", "the driver no longer lists it");
            known.reset(self.places, DeviceState::Lost);
            self.places += 1;
        }
        self.known.sort_unstable_by_key(|known| known.place);
    }

    fn read_gpu(
        &mut self,
        library: Library,
        period: Duration,
        sys: &mut Files,
        checked: &mut Checked<'_>,
        listed: &mut Vec<Listed>,
    ) {
        let index = checked.index;
        let is_here =
            |known: &Known| known.place.is_none() && known.whole.is_none() && known.poll.device.index == index;
        let last_here = self.known.iter().position(is_here);
        if let Some(at) = last_here.filter(|at| suspend::is_suspended(sys, &self.known[*at].poll.device)) {
            self.place(at, DeviceState::Suspended);
            return;
        }
        let (at, state) = match library.device(index).and_then(|gpu| Ok((gpu, self.find(gpu, None, index)?))) {
            Ok((_, at)) => (at, DeviceState::Ok),
            // A container may see only some of the GPUs.
            Err(Code::NO_PERMISSION) => return,
            Err(code) => {
                checked.fail("handle", code);
                let nameless = || Known::new(Device { uuid: nameless(index), index, ..Device::default() });
                (last_here.unwrap_or_else(|| self.add(nameless())), DeviceState::Lost)
            }
        };
        let scope = self.scope;
        let known = self.place(at, state);
        let Some(gpu) = known.gpu() else { return };
        readings::sensors(gpu, scope, &mut known.poll, checked);
        if checked.lost {
            return known.reset(known.place.unwrap_or_default(), DeviceState::Lost);
        }
        known.settings.read(gpu, scope, period, &mut known.poll.device.sensors, checked);
        known.sliced = scope.judges() && known.mode.get(period, |sliced| sliced, || gpu.is_sliced());
        Self::read_shared(known, gpu, (scope, period), checked, listed);

        // The slots of instances may have gaps, and may change between polls.
        let slots = known.sliced.then(|| checked.known("MIG count", gpu.mig_slots())).flatten().unwrap_or(0);
        for instance in (0..slots.min(MAX_MIG_SLOTS)).filter_map(|slot| gpu.instance(slot).ok()) {
            let Ok(own) = self.find(instance, Some(at), index) else { continue };
            Self::read_shared(self.place(own, DeviceState::Ok), instance, (scope, period), checked, listed);
        }
    }

    /// What GPUs and MIG instances both have. A sliced GPU's processes are listed by its instances.
    fn read_shared(
        known: &mut Known,
        handle: Handle,
        (scope, period): (Scope, Duration),
        checked: &mut Checked<'_>,
        listed: &mut Vec<Listed>,
    ) {
        if scope != Scope::Csv {
            readings::memory(handle, &mut known.poll, checked);
        }
        if scope.judges() && !known.sliced {
            let device = &known.poll.device;
            known.users.read((handle, &device.uuid), (scope, period), device.memory_limit_bytes, checked, listed);
        }
    }

    /// Returns the device's place in `known`. `parent` is that of its GPU.
    fn find(&mut self, handle: Handle, parent: Option<usize>, index: u32) -> Result<usize, Code> {
        let position = |is_it: &dyn Fn(&Device) -> bool| {
            self.known
                .iter()
                .position(|known| known.place.is_none() && known.handle.is_some() && is_it(&known.poll.device))
        };
        let found = match handle.uuid() {
            Ok(uuid) => uuid.with(|uuid| position(&|device| *device.uuid == *uuid).ok_or_else(|| uuid.into())),
            Err(Code::NOT_SUPPORTED) if parent.is_none() => {
                position(&|device| is_nameless(device) && device.index == index).ok_or_else(|| nameless(index))
            }
            Err(code) => return Err(code),
        };
        let at = found.unwrap_or_else(|uuid| {
            let mut device = Device { uuid, ..Device::default() };
            if let Some(gpu) = parent.map(|parent| &self.known[parent].poll.device) {
                (device.parent, device.minor) = (Some(gpu.uuid.clone()), gpu.minor);
                device.pci_bus_id.clone_from(&gpu.pci_bus_id);
            }
            readings::describe(handle, &mut device);
            self.add(Known::new(device))
        });
        let whole = parent.and_then(|parent| self.known[parent].handle);
        let known = &mut self.known[at];
        (known.handle, known.whole, known.poll.device.index) = (Some(handle), whole, index);
        Ok(at)
    }

    fn add(&mut self, known: Known) -> usize {
        self.known.push(known);
        self.known.len() - 1
    }

    fn place(&mut self, at: usize, state: DeviceState) -> &mut Known {
        self.known[at].reset(self.places, state);
        self.places += 1;
        &mut self.known[at]
    }

    pub fn read_monitors(&mut self, period: Duration, health: &mut SourceHealth) {
        for known in self.known.iter_mut().filter(|known| !known.sliced) {
            let Some(gpu) = known.whole.or(known.gpu()) else { continue };
            let (device, checked) = (&mut known.poll.device, &mut Checked::new(health, 0));
            checked.index = device.index;
            if known.monitor.is_none() {
                let made = Monitor::new(gpu);
                let is_final = matches!(made, Ok(_) | Err(Code::NOT_SUPPORTED | Code::NO_PERMISSION));
                known.monitor = Some(checked.permitted("monitor", made)).filter(|_| is_final);
            }
            if let Some(monitor) =
                known.monitor.iter_mut().flatten().find(|_| known.whole.is_some() == device.mig_id.is_some())
            {
                device.activity = monitor.read(gpu, device.mig_id, period, checked);
            }
        }
    }

    /// The GPUs whose slow readings are older than `period`.
    pub fn is_slow_due(&self, period: Duration) -> bool {
        self.known.iter().any(|known| known.gpu().is_some() && known.slow.is_none_or(|(at, _)| at.elapsed() >= period))
    }

    /// Reads the GPUs that are due, the longest waiting first. After `allowance`, the others wait for the next round.
    pub fn read_slow(&mut self, period: Duration, allowance: Duration, health: &mut SourceHealth) {
        let began = Instant::now();
        let age = |known: &Known| known.slow.map(|(at, _)| at);
        while let Some(known) = self.known.iter_mut().filter(|k| k.gpu().is_some()).min_by_key(|known| age(known))
            && age(known).is_none_or(|at| at + period <= began && began.elapsed() < allowance)
            && let Some(gpu) = known.gpu()
        {
            // A monitor gives no rate before its second sample.
            let is_coming = known.slow.is_none() && matches!(known.monitor, Some(Some(_)));
            let sample_pcie = known.poll.device.activity.pcie_receive_bytes_per_second.is_none() && !is_coming;
            let slow = Slow::read(gpu, sample_pcie, &mut Checked::new(health, known.poll.device.index));
            let slow = known.slow.map_or(slow, |(at, earlier)| slow.since(&earlier, at.elapsed().as_secs_f64()));
            known.slow = Some((Instant::now(), slow));
        }
    }

    pub fn report(&self, polls: &mut Vec<DevicePoll>) {
        polls.extend(self.known.iter().map(|known| {
            let mut poll = known.poll.clone();
            known.gpu().and(known.slow).inspect(|(_, slow)| slow.apply(&mut poll.device));
            poll
        }));
    }
}

pub fn nameless(index: u32) -> Text {
    format!("unknown-{index}").into()
}

fn is_nameless(device: &Device) -> bool {
    device.uuid.starts_with("unknown-")
}
