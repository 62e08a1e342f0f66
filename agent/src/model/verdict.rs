//! Says in one sentence what bounds a process: the largest part of its time, leaving out start-up and other pauses.

use super::flops::KernelWork;
use super::peaks::Peaks;
use super::ratios::ratio;
use super::snapshot::{Bound, DeviceUse, Kernel, Process, ProcessVerdict, StateSeconds, TimeSplit};
use crate::format::numbers::{duration, whole_percent};

/// A process that works for less of its time is doing nothing.
const MIN_ACTIVE: f64 = 0.02;
/// A kernel is bound by memory if it requests this share of the bandwidth, and more than it uses of the arithmetic.
const MIN_BANDWIDTH_SHARE: f64 = 0.4;
/// Requests beyond the whole bandwidth were served by caches, and say little. Such a kernel must also compute little.
const MAX_ARITHMETIC_FROM_CACHES: f64 = 0.25;

/// `kernels` are the process's, which it may not hold itself.
pub fn of(process: &Process, kernels: &[Kernel]) -> ProcessVerdict {
    of_work(process, kernels.iter().map(Kernel::work))
}

/// The same, from no more of its kernels than it needs.
pub fn of_work<'a>(process: &Process, kernels: impl Iterator<Item = KernelWork<'a>>) -> ProcessVerdict {
    let (bound_by, sentence) = match process.time.zip(process.state_seconds()) {
        _ if process.is_stalled() => {
            let seconds = process.quiet.as_ref().map_or(0.0, |quiet| quiet.seconds);
            (Some(Bound::Idle), format!("Stalled: it has made no progress for {}.", duration(seconds)))
        }
        Some((time, states)) => {
            let is_bound =
                |it: &KernelWork<'_>| is_bound_by_memory(it, DeviceUse::peaks_of(&process.devices, it.device));
            let bound_by_memory: f64 = kernels.filter(is_bound).filter_map(|it| it.gpu_seconds).sum();
            let stretch = Stretch {
                time,
                states,
                is_mostly_memory: process.totals.gpu_time_seconds.is_some_and(|all| 2.0 * bound_by_memory > all),
                peers_are_own_gpus: process.has_several_splits() && process.communication_seconds.is_none(),
            };
            (Some(stretch.bound().0), stretch.sentence())
        }
        None if process.exact.is_some() => (None, "Under --exact, its time is not the program's own.".to_owned()),
        None => (None, "Too little of its time was sampled to say what bounds it.".to_owned()),
    };
    ProcessVerdict { bound_by, sentence }
}

pub fn is_bound_by_memory(kernel: &KernelWork<'_>, peaks: Option<&Peaks>) -> bool {
    if peaks.is_some_and(|it| it.are_issue_slots_saturated(kernel.warp_instructions, kernel.gpu_seconds)) {
        return false;
    }
    let bandwidth_share = || ratio(kernel.requested_bytes?, kernel.gpu_seconds? * peaks?.memory_bytes_per_second?);
    bandwidth_share().is_some_and(|used| {
        let max_arithmetic = if used > 1.0 { MAX_ARITHMETIC_FROM_CACHES } else { used };
        used >= MIN_BANDWIDTH_SHARE && kernel.peak_share(peaks).unwrap_or(0.0) < max_arithmetic
    })
}

/// Some of a process's time on one GPU.
pub struct Stretch {
    pub time: TimeSplit,
    /// With the latency of launches among the idle states, as it is in `time`.
    pub states: StateSeconds,
    /// Most of its GPU time is in kernels that are bound by memory.
    pub is_mostly_memory: bool,
    /// Without collectives, the peers of one of its GPUs are its others, as in a model that is split over them.
    pub peers_are_own_gpus: bool,
}

impl Stretch {
    /// With the seconds of that part. It allocates nothing.
    pub fn bound(&self) -> (Bound, f64) {
        let Self { time, states, .. } = self;
        if states.active() < MIN_ACTIVE * time.total() || states.mostly_waits_for_requests() {
            return (Bound::Idle, time.total() - states.active());
        }
        let on_other_gpus = if self.peers_are_own_gpus { states.peers } else { 0.0 };
        let working = time.compute + on_other_gpus;
        let for_host: f64 = self.causes_in_host().iter().map(|(seconds, _)| seconds).sum();
        let wait =
            if states.launches > for_host { (Bound::Launches, states.launches) } else { (Bound::Host, for_host) };
        let others = [
            wait.clone(),
            (Bound::Copies, time.copies),
            (Bound::Communication, time.communication + states.peers - on_other_gpus),
        ];
        let on_gpu = (if self.is_mostly_memory { Bound::Memory } else { Bound::Compute }, working);
        let largest = others.into_iter().fold(on_gpu, |a, b| if b.1 > a.1 { b } else { a });
        // A GPU that waits for longer than it works is not what bounds the process, whichever way the waits divide.
        // Nor is one that keeps running out of launches.
        let is_kept_waiting = for_host + states.launches > working || states.is_launch_bound();
        if largest.1 <= working && is_kept_waiting { wait } else { largest }
    }

    fn causes_in_host(&self) -> [(f64, &'static str); 4] {
        [
            (self.states.host_work, "while the host computes"),
            (self.states.host_wait, "while the host is blocked, as on its input"),
            (self.states.synchronization, "after frequent synchronizations"),
            (self.states.allocation, "while memory is allocated and freed"),
        ]
    }

    fn sentence(&self) -> String {
        let (wall, active, (bound, seconds)) = (self.time.total(), self.states.active(), self.bound());
        let opening = match bound {
            Bound::Compute => "Bound by the GPU's work: kernels run",
            Bound::Memory => "Bound by memory: the GPU runs kernels that mostly move data",
            Bound::Host => "Bound by the host: the GPU waits",
            Bound::Launches => "Bound by launches: the GPU waits for the next short kernel",
            Bound::Copies => "Bound by copies: memory is copied and no kernel runs",
            Bound::Communication => "Bound by communication: it waits for its peers",
            Bound::Idle | Bound::Other(_) => {
                let is_server = self.states.no_work > self.states.pause;
                let why = if is_server { "waits for work" } else { "starts up, pauses or has stopped" };
                let share = whole_percent(seconds / wall);
                return format!("Idle: for {share} of the time, it {why} and leaves the GPU unused.");
            }
        };
        // The share is that of all the causes in the host, and not only of the one that is named.
        let (_, chief) = self.causes_in_host().into_iter().fold((-1.0, ""), |a, b| if b.0 > a.0 { b } else { a });
        let cause = if bound == Bound::Host { format!(", chiefly {chief}") } else { String::new() };
        let apart = if wall - active > 0.1 * wall {
            format!(", apart from {} of start-up and pauses", duration(wall - active))
        } else {
            String::new()
        };
        format!("{opening} for {} of the time{cause}{apart}.", whole_percent(seconds / active))
    }
}
