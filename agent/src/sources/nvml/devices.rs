//! Which GPUs there are, and a round of reading them. They are known by UUID, since handles and numbers can change.

use std::time::{Duration, Instant};

use super::calls::{Code, Handle, HandleId, Library};
use super::lookup::{Lookup, has_placeholder_uuid, placeholder};
use super::pcie::Slot;
use super::reader::Request;
use super::task::{Runner, Task};
use super::tracked::TrackedGpu;
use super::validator::Validator;
use super::{Poll, RememberedGpu, Sources, suspend};
use crate::config::{AggregatorConfig, Scope};
use crate::model::snapshot::{Device, DeviceState};
use crate::sources::clock::Clock;
use crate::sources::files::Files;
use crate::sources::procfs;

/// More than any host has.
const MAX_GPUS: u32 = 1024;
/// The time between slow readings beside one job, for which they serve only the verdict.
const SLOW_INTERVAL_OF_A_JOB: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Devices {
    /// In the order of their numbers.
    gpus: Vec<TrackedGpu>,
    /// Those of the last agent that have not been found yet.
    inherited: Vec<RememberedGpu>,
    remembered_hash: Option<u64>,
    /// One for each of NVML's numbers.
    lookups: Vec<Task<Lookup>>,
    count: u32,
    runner: Runner,
    arrived_xids: Vec<(HandleId, u32)>,
    /// When a GPU last answered for the first time. The driver starts them one by one, and the others wait meanwhile.
    last_start: Instant,
    timeout: Duration,
    scope: Scope,
    clock: Clock,
    sys: Files,
    is_wsl: bool,
}

impl Devices {
    pub fn new(config: &AggregatorConfig, clock: &Clock, inherited: Vec<RememberedGpu>) -> Self {
        Self {
            gpus: Vec::new(),
            inherited,
            remembered_hash: None,
            lookups: Vec::new(),
            count: 0,
            runner: Runner::default(),
            arrived_xids: Vec::new(),
            last_start: clock.origin,
            timeout: Duration::from_secs_f64(config.thresholds.unresponsive_seconds),
            scope: config.scope,
            clock: clock.clone(),
            sys: Files::under(&config.sysfs),
            is_wsl: procfs::is_wsl(&mut Files::under(&config.procfs)),
        }
    }

    /// Takes a round of readings. Returns whether NVML has to be started anew.
    pub fn read(&mut self, library: &Library, sources: &mut Sources) -> bool {
        let (began, count) = (Instant::now(), library.count());
        sources.sensors.add_time(began.elapsed());
        match count {
            Ok(count) => self.count = count.min(MAX_GPUS),
            // The last count stands, and each GPU's own calls show whether it is still there.
            Err(code) => sources.sensors.fail(format_args!("the count of GPUs: {code}")),
        }
        self.runner.begin_round();
        self.gpus.iter_mut().for_each(|gpu| gpu.is_found = false);
        for index in self.lookups.len() as u32..self.count {
            self.lookups.push(Task::new(Lookup::new(library, index)));
        }
        for index in 0..self.count {
            self.read_gpu(index, sources);
        }
        self.mark_unlisted(sources);
        if self.scope.evaluates_health() {
            self.read_xids(sources);
        }
        self.mark_silent(began, sources);
        count.is_err_and(Code::needs_restart)
    }

    fn read_gpu(&mut self, index: u32, sources: &mut Sources) {
        let last_here = self.gpus.iter().position(|gpu| !gpu.is_found && gpu.device.index == index);
        if let Some(at) = last_here
            && suspend::is_suspended(&mut self.sys, &self.gpus[at].device)
        {
            (self.gpus[at].is_found, self.gpus[at].device.state) = (true, DeviceState::Suspended);
            return;
        }
        let lookup = self.lookups[index as usize].advance(&mut self.runner, |_| {});
        match lookup.map(|lookup| lookup.handle.clone().map(|handle| (handle, lookup.device.clone()))) {
            Some(Ok((handle, device))) => {
                let known = self.gpus.iter().position(|gpu| !gpu.is_found && gpu.device.uuid == device.uuid);
                let at = known.unwrap_or_else(|| self.add(device));
                (self.gpus[at].is_found, self.gpus[at].device.index) = (true, index);
                self.read_found(at, handle, sources);
            }
            // A container may see only some of the GPUs.
            Some(Err(Code::NO_PERMISSION)) => {}
            failed_or_late => {
                let at = last_here.unwrap_or_else(|| self.add(placeholder(index)));
                self.gpus[at].is_found = true;
                if let Some(Err(code)) = failed_or_late {
                    Validator::new(&mut sources.sensors, index).fail("handle", code);
                    self.gpus[at].fail(code);
                }
            }
        }
    }

    fn add(&mut self, device: Device) -> usize {
        // Another card in its slot has replaced it.
        if device.pci_bus_id.is_some() {
            let is_gone = |gpu: &TrackedGpu| !gpu.is_found && gpu.running_since().is_none();
            self.gpus.retain(|gpu| !(is_gone(gpu) && gpu.device.pci_bus_id == device.pci_bus_id));
        }
        let slot = Slot::find(&mut self.sys, &device, self.is_wsl);
        let mut gpu = TrackedGpu::new(device, slot);
        if let Some(at) = self.inherited.iter().position(|it| it.uuid == gpu.device.uuid) {
            gpu.inherit(self.inherited.swap_remove(at));
        }
        self.gpus.push(gpu);
        self.gpus.len() - 1
    }

    /// What the next agent is to know. It allocates nothing while that stays the same.
    pub fn remembered_if_changed(&mut self) -> Option<Vec<RememberedGpu>> {
        let hash =
            self.gpus.iter().map(TrackedGpu::hash_of_remembered).fold(self.inherited.len() as u64, u64::wrapping_add);
        if self.remembered_hash.replace(hash) == Some(hash) {
            return None;
        }
        // A round has not found them, so nobody holds them open.
        self.inherited.iter_mut().for_each(|gpu| gpu.may_be_reset = true);
        Some(self.gpus.iter().filter_map(TrackedGpu::remembered).chain(self.inherited.iter().cloned()).collect())
    }

    fn read_found(&mut self, at: usize, handle: Handle, sources: &mut Sources) {
        let request = Request {
            gpu: handle,
            index: self.gpus[at].device.index,
            scope: self.scope,
            costly_interval: self.clock.costly_interval(),
            wants_slow: self.is_slow_due(&self.gpus[at], sources.slow.time().unwrap_or_default()),
        };
        let gpu = &mut self.gpus[at];
        let had_answered = gpu.has_answered();
        gpu.read(request, &mut self.runner, self.timeout, sources);
        if gpu.has_answered() && !had_answered {
            self.last_start = Instant::now();
        }
    }

    /// Once a round has `spent` a quarter of its interval on slow readings, GPUs that can wait do so.
    fn is_slow_due(&self, gpu: &TrackedGpu, spent: Duration) -> bool {
        let interval = self.clock.interval();
        let period = match self.scope {
            Scope::Full => self.clock.slow_interval() - interval / 2,
            Scope::Job => SLOW_INTERVAL_OF_A_JOB,
            Scope::Basic | Scope::Csv => return false,
        };
        gpu.slow_read_at.is_none_or(|at| at.elapsed() >= if spent < interval / 4 { period } else { 2 * period })
    }

    /// A GPU that the driver no longer lists is kept, as lost.
    fn mark_unlisted(&mut self, sources: &mut Sources) {
        self.gpus.retain(|gpu| gpu.is_found || gpu.running_since().is_some() || !has_placeholder_uuid(&gpu.device));
        let mut unused = self.count;
        for gpu in self.gpus.iter_mut().filter(|gpu| !gpu.is_found) {
            // NVML has renumbered the others, so its old index may be taken.
            gpu.device.index = gpu.device.index.max(unused);
            unused = gpu.device.index + 1;
            Validator::new(&mut sources.sensors, gpu.device.index).fail("handle", "the driver no longer lists it");
            gpu.fail(Code::LOST);
        }
        self.gpus.sort_unstable_by_key(|gpu| gpu.device.index);
    }

    fn read_xids(&mut self, sources: &mut Sources) {
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.device.state != DeviceState::Suspended) {
            gpu.read_xids(&mut self.runner, sources, &mut self.arrived_xids);
        }
        for (handle, code) in self.arrived_xids.drain(..) {
            if let Some(gpu) = self.gpus.iter_mut().find(|gpu| gpu.has_handle(handle)) {
                gpu.count_xid(code);
            }
        }
    }

    /// Only a call from before this round counts, so that a pause of our own process is not taken for the GPU's.
    fn mark_silent(&mut self, round_began: Instant, sources: &mut Sources) {
        for gpu in self.gpus.iter_mut().filter(|gpu| gpu.is_found) {
            let lookup = self.lookups[gpu.device.index as usize].running_since();
            let Some(mut since) = gpu.running_since().into_iter().chain(lookup).min() else { continue };
            if !gpu.has_answered() {
                since = since.max(self.last_start);
            }
            if gpu.device.state == DeviceState::Silent || round_began.saturating_duration_since(since) >= self.timeout {
                sources.sensors.fail(format_args!("GPU {}: a call has not returned", gpu.device.index));
                if gpu.device.state != DeviceState::Lost {
                    gpu.device.state = DeviceState::Silent;
                }
            }
        }
    }

    /// Whether some GPU should be looked at again soon, since it is not known to be well or unwell.
    pub fn is_in_doubt(&self) -> bool {
        let is_looked_for = |gpu: &TrackedGpu| {
            let lookup = self.lookups.get(gpu.device.index as usize);
            let is_settled = !matches!(gpu.device.state, DeviceState::Ok | DeviceState::Released);
            !is_settled && lookup.is_some_and(|lookup| lookup.started().is_some())
        };
        self.gpus.iter().any(|gpu| gpu.is_in_doubt() || is_looked_for(gpu))
    }

    /// Drops all that keeps NVML alive, and gives each GPU this state. Does nothing while a call is running, and returns
    /// whether it did.
    pub fn detach(&mut self, state: DeviceState) -> bool {
        let mut calls =
            self.lookups.iter().map(Task::running_since).chain(self.gpus.iter().map(|it| it.running_since()));
        if calls.any(|since| since.is_some()) {
            return false;
        }
        self.lookups.clear();
        self.gpus.iter_mut().for_each(|gpu| gpu.detach(state));
        true
    }

    pub fn is_empty(&self) -> bool {
        self.gpus.is_empty()
    }

    pub fn report(&self, poll: &mut Poll) {
        self.gpus.iter().for_each(|gpu| gpu.report(poll));
    }
}
