//! What is wrong between a process's kernels.
//!
//! - `launch_bound`: the gaps between launches take 30% of the time. Without a split of wall time, 20,000 launches a
//!   second keep the GPU busy for under half of a run of 0.5 s or more. At stake are the gaps.
//! - `communication`: what cannot have overlapped other kernels takes a quarter of the GPU time, and 0.5 s. That is at
//!   stake.
//! - `idle_memory` puts no time at stake, and so comes last.

use super::{Finding, Kind, Subject, idle_time};
use crate::analysis::profile::{self, Framework};
use crate::format::numbers::{bytes, duration, metric, whole_percent};
use crate::model::ratios::{ratio, share};
use crate::model::snapshot::{DeviceUse, KernelOrigin, Process, Snapshot, Unmeasured};

/// A process is idle after this many seconds without work.
pub const IDLE_SECONDS: f64 = 10.0;
/// More than a bare CUDA context takes.
const MUCH_MEMORY: f64 = (1_u64 << 30) as f64;

pub fn launch_bound(process: &Process) -> Option<Finding> {
    let (wall, launches) = (process.wall_seconds, process.totals.launches as f64);
    // An exact mode slows the launches itself, and untimed kernels may fill the gaps.
    if process.exact.is_some() || process.opaque_graph_launches > 0 || wall < 0.5 {
        return None;
    }
    let busy = process.totals.gpu_time_seconds?;
    let states = process.state_seconds();
    // As in the verdict, start-up and pauses are no part of the loop.
    let in_loop = states.map_or(wall, |states| states.active());
    let (each, rate) = (ratio(busy, launches)?, ratio(launches, in_loop)?);
    let is_timed = process.launches_without_time as f64 <= 0.05 * launches;
    // Where the gaps were sampled, only those between launches count. The others have findings of their own.
    let (lost, applies) = match states {
        Some(states) => {
            let lost = states.launches;
            (lost, states.is_launch_bound() && lost >= 0.25 && !states.mostly_waits_for_requests())
        }
        None => {
            // A stream that is full holds the queries up. They are then too few for a split, but do show a busy GPU.
            let observed = process.devices.iter().filter_map(|usage| Some(usage.observed.as_ref()?.seconds.busy));
            let busy = observed.fold(busy, f64::max);
            (wall - busy, busy < 0.5 * wall && rate >= 20_000.0)
        }
    };
    if !(applies && is_timed) {
        return None;
    }
    let how = match Framework::of(process) {
        Framework::PyTorch => "Use torch.compile(mode=\"reduce-overhead\"), capture the step with torch.cuda.graph",
        Framework::Jax => "Put one jax.jit around the whole step, run the loop in jax.lax.scan",
        Framework::CuPy => "Fuse the kernels with cupy.fuse, capture the step with Stream.begin_capture()",
        Framework::Cuda => "Capture the loop in a CUDA graph, fuse its kernels",
    };
    Some(Finding {
        kind: Kind::LaunchBound,
        title: "Launch-bound loop".to_owned(),
        subject: Subject { location: idle_time::location_of_launch_gaps(process), ..Subject::of(process) },
        cause: None,
        seconds_at_stake: Some(lost),
        share_at_stake: share(lost, wall),
        evidence: format!(
            "It launches {} kernels a second of {} each, which keep the GPU busy for {} of the loop's time.",
            metric(rate),
            duration(each),
            whole_percent(busy.min(in_loop) / in_loop)
        ),
        suggestion: format!("{how}, or give each kernel more work."),
    })
}

pub fn communication(process: &Process) -> Option<Finding> {
    let (talking, busy) = (process.communication_seconds?, process.totals.gpu_time_seconds?);
    // What does not fit in the wall time beside the other kernels ran under them, and cost nothing.
    let exposed = talking.min(process.wall_seconds * process.devices.len().max(1) as f64 - (busy - talking));
    let applies = exposed >= 0.5 && exposed >= 0.25 * busy;
    if !applies {
        return None;
    }
    let collectives = process.kernels.iter().filter(|kernel| kernel.origin == KernelOrigin::Communication);
    let location = profile::heaviest_location(process, collectives.flat_map(profile::of_kernel));
    Some(Finding {
        kind: Kind::Communication,
        title: "Time lost in communication".to_owned(),
        subject: Subject { location, ..Subject::of(process) },
        cause: None,
        seconds_at_stake: Some(exposed),
        share_at_stake: share(exposed, busy),
        evidence: format!(
            "Communication libraries' kernels take {} of its {} on the GPU, waits for other ranks included.",
            duration(talking),
            duration(busy)
        ),
        suggestion: "Overlap communication with compute, send fewer and larger messages, and check the links with \
            NCCL_DEBUG=INFO. If the job spans hosts, look for a slow rank on the others: it communicates least."
            .to_owned(),
    })
}

pub fn idle(process: &Process) -> Option<Finding> {
    let (wall, launches) = (process.wall_seconds, process.totals.launches);
    // One long kernel, launched earlier, keeps a GPU busy without a launch.
    let seems_busy = process.devices.iter().any(|usage| usage.utilization.is_some_and(|share| share > 0.0));
    let is_idle = launches == 0 && process.opaque_graph_launches == 0 && !seems_busy;
    (process.running && is_idle && wall >= IDLE_SECONDS).then_some(())?;
    holding(Subject::of(process), &process.devices, &format!("it launched no kernel in {}", duration(wall)))
}

/// Without the library, a process is known to be idle only if its GPUs are.
pub fn idle_by_nvml(snapshot: &Snapshot, process: &Unmeasured, seconds: f64) -> Option<Finding> {
    let is_idle = |usage: &DeviceUse| {
        let device = snapshot.devices.iter().find(|device| device.uuid == usage.device);
        !usage.graphics
            && device.and_then(|device| device.utilization).is_some_and(|it| it.now.is_some() && it.peak == 0.0)
    };
    (seconds >= IDLE_SECONDS && process.devices.iter().all(is_idle)).then_some(())?;
    let name = process.name.as_deref().unwrap_or("a process").to_owned();
    let subject = Subject { pid: process.pid, process: Some(name), ..Subject::default() };
    holding(subject, &process.devices, &format!("its GPU did no work in {}", duration(seconds)))
}

fn holding(subject: Subject, devices: &[DeviceUse], idleness: &str) -> Option<Finding> {
    let held: f64 = devices.iter().filter_map(|usage| usage.memory_bytes).map(|bytes| bytes as f64).sum();
    if held >= MUCH_MEMORY {
        Some(Finding {
            kind: Kind::IdleMemory,
            title: "Memory held by an idle process".to_owned(),
            subject,
            cause: None,
            seconds_at_stake: None,
            share_at_stake: None,
            evidence: format!("It holds {} of GPU memory, and {idleness}.", bytes(held)),
            suggestion: "End it if it is a forgotten notebook or a hung job, or have it free its cache.".to_owned(),
        })
    } else {
        None
    }
}
