//! One GPU from round to round: its last answer, and whether it still answers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use super::calls::{Code, Handle, HandleId};
use super::pcie::Slot;
use super::processes::ListedProcess;
use super::reader::{GpuReader, Request};
use super::task::{Runner, Task};
use super::xids::{self, XidReader};
use super::{DevicePoll, Poll, RememberedGpu, Sources};
use crate::model::snapshot::{Device, DeviceState, RecoveryAction, Xid};
use crate::sources::grace::Grace;

/// How long a GPU that gives only vague errors keeps its last readings before it is lost.
pub const GRACE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct TrackedGpu {
    /// Who it is, its number, its state and its XIDs. It has no readings.
    pub device: Device,
    /// Whether this round has found it.
    pub is_found: bool,
    /// When its slow readings were last asked for.
    pub slow_read_at: Option<Instant>,
    slot: Slot,
    handle: Option<Handle>,
    reader: Task<GpuReader>,
    xid_reader: Task<XidReader>,
    /// Its last answer: the GPU and its MIG instances. Empty before the first.
    polls: Vec<DevicePoll>,
    listed: Vec<ListedProcess>,
    grace: Grace,
    needs_reset: bool,
    /// The PIDs that were on it when NVML was shut down, or the last agent stopped.
    /// `Some` from then until it answers again.
    pids_at_detach: Option<Vec<u32>>,
}

impl TrackedGpu {
    pub fn new(device: Device, slot: Slot) -> Self {
        Self {
            reader: Task::new(GpuReader::new(device.clone(), slot)),
            device,
            is_found: false,
            slow_read_at: None,
            slot,
            handle: None,
            xid_reader: Task::default(),
            polls: Vec::new(),
            listed: Vec::new(),
            grace: Grace::default(),
            needs_reset: false,
            pids_at_detach: None,
        }
    }

    pub fn inherit(&mut self, earlier: RememberedGpu) {
        self.device.xids = earlier.xids;
        self.pids_at_detach = if earlier.may_be_reset { Some(earlier.pids) } else { None };
    }

    /// `None` unless it has an XID that still counts.
    pub fn remembered(&self) -> Option<RememberedGpu> {
        self.uncleared_codes().next()?;
        let xids = self.uncleared_codes().map(|code| Xid { code, ..Xid::default() }).collect();
        Some(RememberedGpu {
            uuid: self.device.uuid.clone(),
            xids,
            pids: self.pids_on_it().collect(),
            may_be_reset: self.pids_at_detach.is_some(),
        })
    }

    /// It does not depend on the order of the codes, which changes all the time in a storm of XIDs.
    pub fn hash_of_remembered(&self) -> u64 {
        let hash = |is_pid: bool, number: u32| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one((
                &self.device.uuid,
                self.pids_at_detach.is_some(),
                is_pid,
                number,
            ))
        };
        let codes = self.uncleared_codes().map(|code| hash(false, code)).reduce(u64::wrapping_add);
        codes.map_or(0, |codes| self.pids_on_it().map(|pid| hash(true, pid)).fold(codes, u64::wrapping_add))
    }

    fn uncleared_codes(&self) -> impl Iterator<Item = u32> {
        self.device.xids.iter().filter(|xid| !xid.cleared).map(|xid| xid.code)
    }

    /// Or those that were, when it last answered. It has either kind, and never both.
    fn pids_on_it(&self) -> impl Iterator<Item = u32> {
        self.pids_at_detach.iter().flatten().copied().chain(self.listed.iter().map(|listed| listed.pid))
    }

    pub fn has_answered(&self) -> bool {
        !self.polls.is_empty()
    }

    pub fn has_handle(&self, id: HandleId) -> bool {
        self.handle.as_ref().is_some_and(|handle| handle.id() == id)
    }

    /// When the oldest of its calls began that is still in the driver.
    pub fn running_since(&self) -> Option<Instant> {
        self.reader.running_since().into_iter().chain(self.xid_reader.running_since()).min()
    }

    /// Whether an answer is late, or has failed, and its state is not yet settled.
    pub fn is_in_doubt(&self) -> bool {
        let is_late = self.reader.started().or(self.xid_reader.started()).is_some() || self.grace.is_failing();
        is_late && matches!(self.device.state, DeviceState::Ok | DeviceState::Released)
    }

    /// An answer that comes after `timeout` is dropped, so a GPU that only ever answers late stays silent.
    pub fn read(&mut self, request: Request, runner: &mut Runner, timeout: Duration, sources: &mut Sources) {
        self.handle = Some(request.gpu.clone());
        let is_stale = self.reader.started().is_some_and(|started| started.elapsed() >= timeout);
        let answer = self.reader.advance(runner, |reader| {
            if request.wants_slow {
                self.slow_read_at = Some(Instant::now());
            }
            reader.request = Some(request);
        });
        let Some(reader) = answer else { return };
        sources.sensors.take_from(&mut reader.attempts.sensors);
        sources.monitor.take_from(&mut reader.attempts.monitor);
        sources.slow.take_from(&mut reader.attempts.slow);
        if let Some(code) = reader.failure {
            self.fail(code);
        } else if !is_stale || self.polls.is_empty() {
            self.polls.clear();
            self.polls.extend(reader.polls().cloned());
            self.listed.clone_from(&reader.listed);
            (self.device.state, self.needs_reset) = (DeviceState::Ok, false);
            self.grace.succeed();
            self.clear_xids_if_maybe_reset();
        }
    }

    /// NVML does not say whether a GPU was reset while we were away. But none can be reset with a process on it, so one
    /// that still has an old process was not, and its XIDs still count.
    fn clear_xids_if_maybe_reset(&mut self) {
        if let Some(pids) = self.pids_at_detach.take()
            && !self.listed.iter().any(|listed| pids.contains(&listed.pid))
        {
            xids::clear(&mut self.device.xids);
        }
    }

    /// Notes that it could not be read.
    pub fn fail(&mut self, code: Code) {
        let is_vague = code != Code::LOST && code != Code::RESET_REQUIRED;
        let was_answering = self.has_answered() && self.device.state == DeviceState::Ok;
        let is_forgiven = self.grace.forgives(GRACE_PERIOD);
        if !(is_vague && was_answering && is_forgiven) {
            (self.device.state, self.needs_reset) = (DeviceState::Lost, code == Code::RESET_REQUIRED);
        }
        // Its slow readings may be old by the time that it answers again.
        self.slow_read_at = None;
    }

    /// Adds the XIDs that have come to `arrived`. Those of a GPU that is lost or silent say why.
    pub fn read_xids(&mut self, runner: &mut Runner, sources: &mut Sources, arrived: &mut Vec<(HandleId, u32)>) {
        let answer = self.xid_reader.advance(runner, |reader| {
            reader.index = self.device.index;
            reader.gpu = if self.device.state == DeviceState::Ok { self.handle.clone() } else { None };
        });
        if let Some(reader) = answer {
            sources.xids.take_from(&mut reader.attempt);
            arrived.append(&mut reader.arrived);
        }
    }

    pub fn count_xid(&mut self, code: u32) {
        // The driver may have changed its recovery action, or marked memory. A storm of one code is not followed.
        if self.device.xids.last().is_none_or(|last| last.code != code || last.cleared) {
            self.slow_read_at = None;
        }
        xids::count(&mut self.device.xids, code);
    }

    /// Drops all that keeps NVML alive. None of its calls may be running.
    pub fn detach(&mut self, state: DeviceState) {
        let pids = self.pids_on_it().collect();
        self.device.state = state;
        *self = Self { pids_at_detach: Some(pids), ..Self::new(self.device.clone(), self.slot) };
    }

    pub fn report(&self, poll: &mut Poll) {
        let (state, first) = (self.device.state, poll.devices.len());
        if state == DeviceState::Ok {
            poll.devices.extend_from_slice(&self.polls);
            poll.listed.extend_from_slice(&self.listed);
        } else if state == DeviceState::Silent && self.has_answered() {
            // Its instances are still there, and pods hold them.
            poll.devices.extend_from_slice(&self.polls);
        } else {
            poll.devices.push(self.polls.first().cloned().unwrap_or_else(|| DevicePoll::of(self.device.clone())));
        }
        for part in &mut poll.devices[first..] {
            part.device.index = self.device.index;
            if state != DeviceState::Ok {
                part.blank(state);
            }
        }
        if let Some(DevicePoll { device, .. }) = poll.devices.get_mut(first) {
            device.xids = self.device.xids.clone();
            if state == DeviceState::Lost && self.needs_reset {
                device.reliability.recovery_action = Some(RecoveryAction::Reset);
            }
        }
    }
}
