//! Says in one sentence what bounds a process: the largest part of its time, leaving out start-up and other pauses.

use super::ratios::{ratio, share};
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
    let (bound_by, sentence) = match process.time.zip(process.state_seconds()) {
        _ if process.is_stalled() => {
            let seconds = process.quiet.as_ref().map_or(0.0, |quiet| quiet.seconds);
            (Some(Bound::Idle), format!("Stalled: it has made no progress for {}.", duration(seconds)))
        }
        Some((time, states)) => {
            let (bound, sentence) = judge(process, kernels, &time, &states);
            (Some(bound), sentence)
        }
        None if process.exact.is_some() => (None, "Under --exact, its time is not the program's own.".to_owned()),
        None => (None, "Too little of its time was sampled to say what bounds it.".to_owned()),
    };
    ProcessVerdict { bound_by, sentence }
}

fn judge(process: &Process, kernels: &[Kernel], time: &TimeSplit, states: &StateSeconds) -> (Bound, String) {
    let (wall, active) = (time.total(), states.active());
    if active < MIN_ACTIVE * wall || states.mostly_waits_for_requests() {
        let why = if states.no_work > states.pause { "waits for work" } else { "starts up, pauses or has stopped" };
        let share = whole_percent((wall - active) / wall);
        return (Bound::Idle, format!("Idle: for {share} of the time, it {why} and leaves the GPU unused."));
    }
    let in_host = [
        (states.host_work, "while the host computes"),
        (states.host_wait, "while the host is blocked, as on its input"),
        (states.synchronization, "after frequent synchronizations"),
        (states.allocation, "while memory is allocated and freed"),
    ];
    let (_, worst_in_host) = in_host.into_iter().fold((-1.0, ""), |a, b| if b.0 > a.0 { b } else { a });
    let on_gpu = if memory_share(process, kernels) > Some(0.5) {
        (Bound::Memory, "Bound by memory", "the GPU runs kernels that mostly move data")
    } else {
        (Bound::Compute, "Bound by the GPU's work", "kernels run")
    };
    // Without collectives, the peers of one of its GPUs are its others, as in a model that is split over them.
    let on_other_gpus =
        if process.has_several_splits() && process.communication_seconds.is_none() { states.peers } else { 0.0 };
    let (working, for_host) = (time.compute + on_other_gpus, in_host.iter().map(|it| it.0).sum::<f64>());
    let host = (for_host, (Bound::Host, "Bound by the host", "the GPU waits"));
    let launches = (states.launches, (Bound::Launches, "Bound by launches", "the GPU waits for the next short kernel"));
    let wait = if launches.0 > host.0 { launches } else { host };
    let others = [
        wait.clone(),
        (time.copies, (Bound::Copies, "Bound by copies", "memory is copied and no kernel runs")),
        (
            time.communication + states.peers - on_other_gpus,
            (Bound::Communication, "Bound by communication", "it waits for its peers"),
        ),
    ];
    let largest = others.into_iter().fold((working, on_gpu), |a, b| if b.0 > a.0 { b } else { a });
    // A GPU that waits for longer than it works is not what bounds the process, whichever way the waits divide.
    let waits_more = largest.0 <= working && for_host + states.launches > working;
    let (seconds, (bound, title, what)) = if waits_more { wait } else { largest };
    // The share is that of all the causes in the host, and not only of the one that is named.
    let cause = if bound == Bound::Host { format!(", chiefly {worst_in_host}") } else { String::new() };
    let apart = if wall - active > 0.1 * wall {
        format!(", apart from {} of start-up and pauses", duration(wall - active))
    } else {
        String::new()
    };
    (bound, format!("{title}: {what} for {} of the time{cause}{apart}.", whole_percent(seconds / active)))
}

/// The share of its GPU time in kernels that are bound by memory.
fn memory_share(process: &Process, kernels: &[Kernel]) -> Option<f64> {
    let seconds_if_bound = |kernel: &Kernel| {
        let bandwidth = DeviceUse::peaks_of(&process.devices, &kernel.device)?.memory_bytes_per_second?;
        let seconds = kernel.totals.gpu_time_seconds?;
        let used = ratio(kernel.totals.requested_bytes?, seconds * bandwidth)?;
        let max_arithmetic = if used > 1.0 { MAX_ARITHMETIC_FROM_CACHES } else { used };
        let is_bound = used >= MIN_BANDWIDTH_SHARE && kernel.peak_share.unwrap_or(0.0) < max_arithmetic;
        if is_bound { Some(seconds) } else { None }
    };
    share(kernels.iter().filter_map(seconds_if_bound).sum(), process.totals.gpu_time_seconds?)
}
