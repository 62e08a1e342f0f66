//! Whether a region's process still gives its GPUs work.

use std::time::{Duration, Instant};

use warpmeter_proto::{Origin, Progress, Reader, Sampled, WaitingFor};

use super::stacks::Sites;
use super::{KernelCopy, Region};
use crate::accounting::stalls::Member;
use crate::model::snapshot::{Awaited, Quiet, StackId, StallRole, Text, Weighted, seconds};

/// The library's heartbeat comes at least once in two seconds.
const STOPPED_AFTER: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct ProgressCopy {
    latest: Progress,
    /// When its heartbeat was last seen to change.
    heard: Instant,
    /// The seconds and what it waits for, once it has been quiet for long enough.
    quiet: Option<(f64, Awaited)>,
    stall: Option<StallRole>,
}

impl ProgressCopy {
    pub fn new() -> Self {
        Self { latest: Progress::default(), heard: Instant::now(), quiet: None, stall: None }
    }
}

impl Region {
    /// It counts as quiet after `min_seconds`. This allocates nothing.
    pub fn read_progress(&mut self, reader: &Reader, min_seconds: f64) {
        let (copy, now) = (&mut self.progress, reader.progress());
        if now.heartbeat != copy.latest.heartbeat {
            copy.heard = Instant::now();
        }
        let silence = copy.heard.elapsed();
        let waiting_for = match now.waiting_for {
            _ if silence > STOPPED_AFTER && now.heartbeat != 0 => Some(Awaited::Resumption),
            WaitingFor::Unknown => None,
            WaitingFor::Gpu => Some(Awaited::Gpu),
            WaitingFor::Peers => Some(Awaited::Peers),
            WaitingFor::Requests => Some(Awaited::Requests),
            WaitingFor::Host => Some(Awaited::Host),
        };
        let unheard = if waiting_for == Some(Awaited::Resumption) { silence.as_secs_f64() } else { 0.0 };
        let quiet_seconds = seconds(now.quiet_nanos as f64) + unheard;
        copy.quiet = if quiet_seconds >= min_seconds { waiting_for.map(|it| (quiet_seconds, it)) } else { None };
        (copy.latest, copy.stall) = (now, None);
    }

    /// `None` unless it is quiet. Its kernels must have been refreshed since it became so.
    pub fn as_member(&self) -> Option<Member> {
        let (quiet_seconds, waiting_for) = self.progress.quiet?;
        let communicates = |kernel: &KernelCopy| kernel.record.origin == Origin::Communication;
        let collectives = self.launched().filter(|kernel| communicates(kernel)).map(|kernel| kernel.estimate.launches);
        Some(Member {
            waiting_for,
            has_waited_so_before: quiet_seconds < 2.0 * seconds(self.progress.latest.longest_wait_nanos as f64),
            collectives: collectives.fold(0, u64::saturating_add),
            ends_in_collective: self.last_kernel().map(communicates),
        })
    }

    /// A rank's helper, such as a data loader, may have a region and no launch.
    pub fn has_launched(&self) -> bool {
        self.launched().next().is_some()
    }

    pub fn set_stall(&mut self, role: Option<StallRole>) {
        self.progress.stall = role;
    }

    /// Its devices, if it is part of a hang.
    pub fn stalled_devices(&self) -> impl Iterator<Item = &Text> {
        let devices = if self.progress.stall.is_some() { &self.devices[..] } else { &[] };
        devices.iter().flatten().map(|device| &device.name)
    }

    /// Without its kernel and its stack, and so without allocating.
    pub fn quiet(&self) -> Option<Quiet> {
        let (seconds, waiting_for) = self.progress.quiet?;
        let stall = self.progress.stall;
        Some(Quiet { seconds, waiting_for, stall, last_kernel: None, stack: None, last_launch_stack: None })
    }

    pub(super) fn quiet_in_full(&self, sites: &Sites) -> Option<Quiet> {
        let (quiet, Progress { last_shape, stack, .. }) = (self.quiet()?, self.progress.latest);
        let last_kernel = self.last_kernel().map(|kernel| kernel.name.as_str().into());
        let last_launch_stack = match last_shape.map(|shape| sites.of(Sampled::Launch(shape))).as_deref() {
            Some([Weighted(only, _)]) => *only,
            _ => None,
        };
        Some(Quiet { last_kernel, stack: stack.map(|id| id as StackId), last_launch_stack, ..quiet })
    }

    fn last_kernel(&self) -> Option<&KernelCopy> {
        let (kernel, _) = (*self.shapes.get(self.progress.latest.last_shape?)?)?;
        self.kernels[kernel].as_deref()
    }
}
