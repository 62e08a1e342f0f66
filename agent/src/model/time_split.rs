//! Splits wall time into compute, communication, copies and idle.
//!
//! Whether a GPU is idle, and why, is sampled directly. A busy stream does not say what it runs, and may only be
//! waiting for another stream. So busy time goes first to compute, up to the time of its kernels, then to communication
//! likewise, then to copies, up to what their bytes could take. A stream also counts as busy while its next kernel is on
//! its way, which is much of the time where kernels take microseconds. So what is left is idle, as far as the latency of
//! the launches explains it. Any rest is compute.

use warpmeter_proto::{CopyKind, GpuState};

use super::ratios::{explained_share, share};
use super::snapshot::{Copies, CopyTotals, IdleCauses, Observed, Process, StateSeconds, TimeSplit, Weighted};

/// With fewer samples, the standard error of a share may be over ten points.
pub const MIN_SAMPLES: u64 = 25;
/// Nothing is sampled while a process loads code or exits. That may be this many seconds, or this share of its time.
const MAX_UNSAMPLED_SECONDS: f64 = 3.0;
const MAX_UNSAMPLED_SHARE: f64 = 0.2;
/// The factor by which an estimate of all kernels' time may be too high.
const MAX_KERNEL_TIME_ERROR: f64 = 1.2;
/// The seconds between two kernels of a stream that has both queued.
const GAP_BETWEEN_KERNELS: f64 = 1.5e-6;
/// The most seconds for which a stream that was empty is busy before and after the kernel that it is given.
const LATENCY_WHEN_EMPTY: f64 = 8e-6;
/// Bytes a second that any link to the host reaches, and any GPU's own memory, and the seconds that a copy takes besides.
const SLOW_LINK: f64 = 10e9;
const SLOW_MEMORY: f64 = 200e9;
const COPY_LATENCY: f64 = 2e-6;
/// Likewise for pageable memory, whose pages may have to be mapped first.
const SLOW_PAGEABLE: f64 = 0.2e9;

/// A process's kernels on one GPU.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTimes {
    pub launches: f64,
    /// In seconds. Kernels that ran side by side each count.
    pub compute: f64,
    pub communication: f64,
    /// The part of `compute` in kernels that are bound by memory. The split does not depend on it.
    pub bound_by_memory: f64,
}

impl KernelTimes {
    /// A kernel without a time may take all that is left, so none of that is put down to its latency.
    pub fn add(&mut self, launches: u64, seconds: f64, communicates: bool) {
        if seconds > 0.0 {
            self.launches += launches as f64;
        }
        *(if communicates { &mut self.communication } else { &mut self.compute }) += seconds;
    }

    /// Later samples can revise a time downwards, and that part is then 0.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        Self {
            launches: (self.launches - earlier.launches).max(0.0),
            compute: (self.compute - earlier.compute).max(0.0),
            communication: (self.communication - earlier.communication).max(0.0),
            bound_by_memory: (self.bound_by_memory - earlier.bound_by_memory).max(0.0),
        }
    }
}

impl StateSeconds {
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self::from_fn(|state| (self[state] - earlier[state]).max(0.0))
    }

    /// Moves the latency of launches from the busy time to the idle `causes` that its split has given it to.
    #[must_use]
    pub fn with_latency_of(mut self, causes: &IdleCauses) -> Self {
        let latency = causes.synchronization + causes.launches - self.synchronization - self.launches;
        self.busy = (self.busy - latency).max(0.0);
        (self.synchronization, self.launches) = (causes.synchronization, causes.launches);
        self
    }
}

impl Copies {
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        Self::from_fn(|kind| CopyTotals {
            count: self[kind].count.saturating_sub(earlier[kind].count),
            bytes: self[kind].bytes.saturating_sub(earlier[kind].bytes),
        })
    }
}

/// The split of just the time that `seconds` add up to.
pub fn split(seconds: &StateSeconds, copies: &Copies, kernels: KernelTimes) -> (TimeSplit, IdleCauses) {
    let beside_kernels = (seconds.busy - kernels.compute).max(0.0);
    let queued_gaps = beside_kernels.min(kernels.launches * GAP_BETWEEN_KERNELS);
    let communication = kernels.communication.min(beside_kernels - queued_gaps);
    let queued_copies = longest_time_of(copies).min(beside_kernels - queued_gaps - communication);

    // Streams run empty in the short gaps. On an H200, their latency has been 0.5 to 0.9 times as long as those.
    let short_gaps = seconds.synchronization + seconds.launches;
    let max_restarts = short_gaps.min(kernels.launches * LATENCY_WHEN_EMPTY);
    let latency = (beside_kernels - communication - queued_copies).clamp(0.0, queued_gaps + max_restarts);
    let after_waits = latency.min(max_restarts) * share(seconds.synchronization, short_gaps).unwrap_or(0.0);
    let causes = IdleCauses {
        host: seconds.starved() + seconds.pause + seconds.no_work,
        synchronization: seconds.synchronization + after_waits,
        launches: seconds.launches + (latency - after_waits),
        allocation: seconds.allocation,
        waiting_for_peers: seconds.peers,
    };
    let compute = (seconds.busy - communication - queued_copies - latency).max(0.0);
    (TimeSplit { compute, communication, copies: queued_copies + seconds.copying, idle: causes.total() }, causes)
}

fn longest_time_of(copies: &Copies) -> f64 {
    let time = |kind| {
        let speed = if kind == CopyKind::OnDevice { SLOW_MEMORY } else { SLOW_LINK };
        copies[kind].bytes as f64 / speed + copies[kind].count as f64 * COPY_LATENCY
    };
    CopyKind::ALL.into_iter().map(time).sum()
}

impl Observed {
    /// Its seconds, made to add up to its process's wall time. `None` if they stand for too little of that.
    ///
    /// Time that was not sampled is busy as far as the kernels' time asks for that, and otherwise a pause. Kernels
    /// that ran side by side ask for nothing.
    pub fn over_whole(&self, process: &Process) -> Option<StateSeconds> {
        let (mut seconds, wall) = (self.seconds, process.wall_seconds);
        let unsampled = (wall - seconds.total()).max(0.0);
        let limit = MAX_UNSAMPLED_SECONDS.min(seconds.total()).max(MAX_UNSAMPLED_SHARE * wall);
        if self.samples < MIN_SAMPLES || unsampled > limit || seconds.total() <= 0.0 {
            return None;
        }
        let all_busy: f64 = process.devices.iter().filter_map(|it| Some(it.observed.as_ref()?.seconds.busy)).sum();
        let kernel_time = process.totals.gpu_time_seconds.unwrap_or(0.0);
        let most_without_overlap = MAX_KERNEL_TIME_ERROR * (all_busy + unsampled * process.devices.len() as f64);
        let unexplained = if kernel_time > most_without_overlap { 0.0 } else { kernel_time - all_busy };
        let busy = (unexplained * share(seconds.busy, all_busy).unwrap_or(1.0)).clamp(0.0, unsampled);
        (seconds.busy, seconds.pause) = (seconds.busy + busy, seconds.pause + unsampled - busy);
        Some(StateSeconds::from_fn(|state| seconds[state] * wall / seconds.total()))
    }

    /// The part of the time of `copies` that is of pageable memory. Such a call also waits for the work before it.
    pub fn pageable_part_of(&self, copies: f64) -> f64 {
        let pageable = CopyKind::ALL.into_iter().filter(|kind| kind.is_pageable());
        let bytes: f64 = pageable.map(|kind| self.copies[kind].bytes as f64).sum();
        copies.min(self.pageable_seconds).min(bytes / SLOW_PAGEABLE)
    }

    /// What was added since an `earlier` reading.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let states = GpuState::ALL.into_iter().take(self.stacks.len());
        Self {
            samples: self.samples.saturating_sub(earlier.samples),
            seconds: self.seconds.since(&earlier.seconds),
            pageable_seconds: (self.pageable_seconds - earlier.pageable_seconds).max(0.0),
            copies: self.copies.since(&earlier.copies),
            stacks: states.map(|state| gains(self.stacks_in(state), earlier.stacks_in(state))).collect(),
            pageable_stacks: gains(&self.pageable_stacks, &earlier.pageable_stacks),
        }
    }
}

/// The weights that were added to a list that only grows. If none were, the older ones are all that is known.
pub fn gains(now: &[Weighted], earlier: &[Weighted]) -> Vec<Weighted> {
    let earlier = earlier.iter().map(|it| it.1).chain(std::iter::repeat(0.0));
    let gains = now.iter().zip(earlier).map(|(Weighted(stack, now), earlier)| Weighted(*stack, now - earlier));
    let gains = Vec::from_iter(gains.filter(|it| it.1 > 0.0));
    if gains.is_empty() { now.to_vec() } else { gains }
}

impl Process {
    /// Fills in what follows from its devices' `observed`. `kernels_on` takes a device's name.
    pub fn split_time(&mut self, kernels_on: impl Fn(&str) -> KernelTimes) {
        for index in 0..self.devices.len() {
            let usage = &self.devices[index];
            let whole = usage.observed.as_ref().and_then(|it| Some((it.over_whole(self)?, &it.copies)));
            let parts = whole.map(|(seconds, copies)| split(&seconds, copies, kernels_on(&usage.device)));
            let usage = &mut self.devices[index];
            (usage.time, usage.idle_causes) = parts.map(|(time, causes)| (Box::new(time), Box::new(causes))).unzip();
        }
        let busiest = self.busiest_device();
        let (time, causes) = (busiest.and_then(|it| it.time.clone()), busiest.and_then(|it| it.idle_causes.clone()));
        (self.time, self.idle_causes) = (time.map(|it| *it), causes.map(|it| *it));

        let observed = || self.devices.iter().filter_map(|usage| usage.observed.as_deref());
        let add = |kind| {
            observed().fold(CopyTotals::default(), |sum, it| CopyTotals {
                count: sum.count.saturating_add(it.copies[kind].count),
                bytes: sum.bytes.saturating_add(it.copies[kind].bytes),
            })
        };
        self.copies = observed().next().map(|_| Copies::from_fn(add));
    }

    /// Corrects its coverage where kernels that have no time, as a resident one, have evidently taken nearly all of it.
    /// Call it after [`Self::split_time`], and only if some kernel has neither a time nor counts. One that has counts
    /// has ended.
    pub fn allow_for_untimed_kernels(&mut self) {
        let busy = self.time.map(|time| time.compute + time.communication);
        if let Some(explained) = explained_share(self.totals.gpu_time_seconds, busy) {
            for coverage in [&mut self.coverage, &mut self.flop_rates.flops_coverage] {
                *coverage = coverage.map(|coverage| coverage * explained);
            }
            let occupancy_seconds = explained * self.totals.gpu_time_seconds.unwrap_or(0.0);
            self.totals = self.totals.clone().without_slivers(self.coverage, occupancy_seconds);
        }
    }

    /// The seconds of its busiest GPU in each state, over its whole wall time. The latency of launches is idle, as in its split.
    pub fn state_seconds(&self) -> Option<StateSeconds> {
        let usage = self.busiest_device()?;
        let seconds = usage.observed.as_ref()?.over_whole(self)?;
        Some(usage.idle_causes.as_deref().map_or(seconds, |causes| seconds.with_latency_of(causes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_are_never_negative_and_add_up() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut amount = |most: f64| if random.bool() { random.f64() * most } else { 0.0 };
            let seconds = StateSeconds::from_fn(|_| amount(10.0));
            let copies = Copies::from_fn(|_| CopyTotals { count: amount(1e5) as u64, bytes: amount(1e11) as u64 });
            let kernels = KernelTimes {
                launches: amount(1e6),
                compute: amount(15.0),
                communication: amount(15.0),
                bound_by_memory: 0.0,
            };
            let (time, causes) = split(&seconds, &copies, kernels);
            assert!(time.parts().iter().chain(&causes.parts()).all(|(_, part)| *part >= 0.0), "{time:?}");
            assert!((time.total() - seconds.total()).abs() < 1e-9 && time.idle == causes.total());
            assert!(time.communication <= kernels.communication);
            assert!(time.compute >= seconds.busy.min(kernels.compute) - 1e-9);
        }
    }

    #[test]
    fn the_latency_of_short_kernels_is_idle_and_an_error_in_the_time_of_long_ones_is_not() {
        // A loop that reads a value back after each kernel of 14 us, as it was sampled on an H200.
        let seconds = StateSeconds { busy: 3.27, synchronization: 1.69, ..StateSeconds::default() };
        let copies = Copies { pinned_from_device: CopyTotals { count: 152_000, bytes: 0 }, ..Copies::default() };
        let of = |launches| split(&seconds, &copies, KernelTimes { launches, compute: 2.17, ..KernelTimes::default() });
        let (time, causes) = of(152_000.0);
        assert!((time.compute - 2.17).abs() < 1e-9 && (causes.synchronization - time.idle).abs() < 1e-9, "{time:?}");
        assert!(of(1000.0).0.idle < 1.7);
    }

    #[test]
    fn what_runs_beside_compute_costs_nothing() {
        let busy = StateSeconds { busy: 10.0, ..StateSeconds::default() };
        let copies = Copies { pinned_to_device: CopyTotals { count: 1, bytes: 1 << 35 }, ..Copies::default() };
        let of =
            |compute| split(&busy, &copies, KernelTimes { compute, communication: 3.0, ..KernelTimes::default() }).0;
        assert_eq!(of(18.0), TimeSplit { compute: 10.0, ..TimeSplit::default() });
        assert_eq!(of(8.0), TimeSplit { compute: 8.0, communication: 2.0, ..TimeSplit::default() });
        assert_eq!(of(6.0), TimeSplit { compute: 6.0, communication: 3.0, copies: 1.0, idle: 0.0 });
    }
}
