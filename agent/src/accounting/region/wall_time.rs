//! A region's samples of wall time on one device, and the exported sums that follow from them.

use serde::{Deserialize, Serialize};
use warpmeter_proto::{CopyKind, DeviceId, GpuState, Origin, Reader, Sampled, WallTimeTotals};

use super::recent_verdict::{Circumstances, Reading, RecentVerdict};
use super::stacks::Sites;
use super::{KernelCopy, Region};
use crate::model::cumulative::{Sum, Sums};
use crate::model::snapshot::{Bound, Copies, CopyTotals, Observed, StateSeconds, seconds};
use crate::model::time_split::{self, KernelTimes};

/// A smaller difference of two sums is a rounding error, and must not start a series.
const ROUNDING_SECONDS: f64 = 1e-6;
/// The parts of the split that depend on the kernels' times.
const REVISED: [Sum; 5] = [
    Sum::ComputeWallTime,
    Sum::CommunicationWallTime,
    Sum::CopyWallTime,
    Sum::IdleForSynchronization,
    Sum::IdleForLaunches,
];

#[derive(Debug, Default)]
pub(super) struct WallTimeCopy {
    totals: WallTimeTotals,
    pub verdict: RecentVerdict,
    pub accumulated: WallTimeCursor,
}

/// How much of each sum has been accumulated.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct WallTimeCursor(Sums);

impl WallTimeCopy {
    pub fn read(&mut self, reader: &Reader, device: DeviceId) {
        let Some(now) = reader.wall_time(device) else { return };
        let raise = |ours: &mut [u64], now: &[u64]| ours.iter_mut().zip(now).for_each(|(a, b)| *a = (*a).max(*b));
        let ours = &mut self.totals;
        ours.samples = ours.samples.max(now.samples);
        ours.pageable_nanos = ours.pageable_nanos.max(now.pageable_nanos);
        raise(&mut ours.nanos, &now.nanos);
        raise(&mut ours.copies, &now.copies);
        raise(&mut ours.copied_bytes, &now.copied_bytes);
    }

    fn seconds(&self) -> StateSeconds {
        StateSeconds::from_fn(|state| seconds(self.totals.nanos[state as usize] as f64))
    }

    fn copies(&self) -> Copies {
        let WallTimeTotals { copies, copied_bytes, .. } = self.totals;
        Copies::from_fn(|kind| CopyTotals { count: copies[kind as usize], bytes: copied_bytes[kind as usize] })
    }

    pub fn report(&self, device: DeviceId, sites: &Sites) -> Observed {
        let mut stacks = Vec::from(GpuState::ALL.map(|state| sites.of(Sampled::State(device, state))));
        stacks.truncate(stacks.iter().rposition(|it| !it.is_empty()).map_or(0, |last| last + 1));
        Observed {
            samples: self.totals.samples,
            seconds: self.seconds(),
            pageable_seconds: seconds(self.totals.pageable_nanos as f64),
            copies: self.copies(),
            stacks,
            pageable_stacks: sites.of(Sampled::PageableCopy(device)),
        }
    }

    /// Returns what to add to the counters since last time.
    pub fn advance(&mut self, kernels: KernelTimes, circumstances: Circumstances) -> Sums {
        let (mut now, seconds, copies) = (Sums::default(), self.seconds(), self.copies());
        for kind in CopyKind::ALL.into_iter().filter(|kind| copies[*kind].count > 0) {
            now[Sum::CopiedBytes(kind)] = Some(copies[kind].bytes as f64);
        }
        if self.totals.samples > 0 {
            let (time, causes) = time_split::split(&seconds, &copies, kernels);
            for (sum, (_, idle)) in Sum::IDLE_CAUSES.into_iter().zip(causes.parts()) {
                now[sum] = Some(idle);
            }
            now[Sum::StarvedTime] = Some(seconds.starved());
            let targets = [time.compute, time.communication, time.copies, causes.synchronization, causes.launches];
            self.share_out(targets, &mut now);
        }
        if self.has_verdict() {
            let bound = self.verdict.advance(Reading { seconds, copies, kernels }, circumstances);
            self.add_verdict_time(&bound, &seconds, &mut now);
        }
        self.accumulated.0.raise_to(&now)
    }

    fn has_verdict(&self) -> bool {
        self.totals.samples >= time_split::MIN_SAMPLES
    }

    /// The time since the last verdict goes to `bound`, except for pauses and waits for requests, which are idle.
    fn add_verdict_time(&self, bound: &Bound, seconds: &StateSeconds, now: &mut Sums) {
        let so_far = |sum| self.accumulated.0[sum].unwrap_or(0.0);
        let judged: f64 = Sum::BY_VERDICT.iter().map(|(sum, ..)| so_far(*sum)).sum();
        let inactive_before = if judged > 0.0 { so_far(Sum::IdleForHost) - so_far(Sum::StarvedTime) } else { 0.0 };
        let new = (seconds.total() - judged).max(0.0);
        let inactive = (seconds.pause + seconds.no_work - inactive_before).clamp(0.0, new);
        for (sum, its_bound, _) in Sum::BY_VERDICT {
            let as_verdict = if its_bound == bound { new - inactive } else { 0.0 };
            let gain = as_verdict + if *its_bound == Bound::Idle { inactive } else { 0.0 };
            now[sum] = if gain > ROUNDING_SECONDS { Some(so_far(sum) + gain) } else { self.accumulated.0[sum] };
        }
    }

    /// Later samples of kernels revise how busy time is split, and counters cannot fall. So the new busy time goes to
    /// the parts that are behind their `targets`, in proportion, and they still add up.
    fn share_out(&self, targets: [f64; REVISED.len()], now: &mut Sums) {
        let so_far = REVISED.map(|sum| self.accumulated.0[sum].unwrap_or(0.0));
        let new = (targets.iter().sum::<f64>() - so_far.iter().sum::<f64>()).max(0.0);
        let lags: [f64; REVISED.len()] = std::array::from_fn(|part| (targets[part] - so_far[part]).max(0.0));
        let all_lags = lags.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        for (part, sum) in REVISED.into_iter().enumerate() {
            now[sum] = Some(so_far[part] + new * (lags[part] / all_lags));
        }
    }
}

pub(super) fn kernel_times<'a>(kernels: impl Iterator<Item = &'a KernelCopy>) -> KernelTimes {
    let mut times = KernelTimes::default();
    for kernel in kernels {
        let time = seconds(kernel.estimate.nanos().unwrap_or(0) as f64);
        times.add(kernel.estimate.launches, time, kernel.record.origin == Origin::Communication);
        if kernel.is_bound_by_memory {
            times.bound_by_memory += time;
        }
    }
    times
}

impl Region {
    pub(super) fn circumstances(&self) -> Circumstances {
        Circumstances {
            has_several_gpus: self.devices.iter().flatten().filter(|it| it.wall_time.has_verdict()).count() > 1,
            is_stalled: self.quiet().is_some_and(|quiet| quiet.stall.is_some()),
        }
    }

    pub(super) fn read_wall_time(&mut self, reader: &Reader) {
        for (index, device) in self.devices.iter_mut().enumerate() {
            if let Some(device) = device {
                device.wall_time.read(reader, index);
            }
        }
    }
}
