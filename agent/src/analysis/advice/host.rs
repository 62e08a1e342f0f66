//! What is wrong around the processes: with the host, or with a GPU.
//!
//! - `starved`: for 5 s or more, a GPU with a working process is under 60% utilised, while tasks stall for IO in 20% of
//!   the time or for memory in 5%. At stake is the stalled share of the time.
//! - `throttled`: the clocks were THROTTLED or LOCKED for a tenth of the time, and 2 s. That time is at stake, or while
//!   it lasts only the share of the clock that is missing.

use super::{Finding, Kind, Subject};
use crate::format::numbers::{duration, whole_percent};
use crate::model::ratios::share;
use crate::model::snapshot::{ClockState, Device, Pressure, Snapshot};

/// A shorter period is a program's start, or a spike.
const MIN_SECONDS: f64 = 5.0;

pub fn starved(snapshot: &Snapshot, seconds: f64) -> Option<Finding> {
    let stalled = |pressure: Option<Pressure>, threshold| pressure?.some_mean.filter(|share| *share >= threshold);
    let (memory, io) = (stalled(snapshot.host.memory_pressure, 0.05), stalled(snapshot.host.io_pressure, 0.2));
    // A server with no requests is not starved, whatever the disks do.
    let is_wanted = |device: &&Device| {
        let working = snapshot.processes.iter().filter(|it| it.totals.launches > 0 && it.wall_seconds >= MIN_SECONDS);
        working.flat_map(|process| &process.devices).any(|usage| usage.device == device.uuid)
    };
    let loads = snapshot.devices.iter().filter(is_wanted).filter_map(|device| Some(device.utilization?.mean));
    let loads: Vec<_> = loads.filter(|load| *load < 0.6).collect();
    if loads.is_empty() || seconds < MIN_SECONDS {
        return None;
    }
    let (title, stalls, suggestion) = match (memory.map(whole_percent), io.map(whole_percent)) {
        (None, None) => return None,
        (None, Some(io)) => (
            "GPU starved by storage",
            format!("for IO in {io} of the time"),
            "Use more loader workers and prefetch further, or move the data to a local disk or to memory.",
        ),
        (Some(memory), None) => (
            "GPU starved by memory pressure",
            format!("for memory in {memory} of the time"),
            "Free host memory: use fewer loader workers or less pinned memory, or raise the container's limit.",
        ),
        (Some(memory), Some(io)) => (
            "GPU starved by memory reclaim",
            format!("for memory in {memory} of the time and for IO in {io}"),
            "Free host memory first: the kernel drops or swaps pages and reads them again, which holds up the disks.",
        ),
    };
    let load = loads.iter().sum::<f64>() / loads.len() as f64;
    let lost = memory.unwrap_or(0.0).max(io.unwrap_or(0.0)).min(1.0 - load);
    Some(Finding {
        kind: Kind::Starved,
        title: title.to_owned(),
        subject: Subject::default(),
        cause: None,
        seconds_at_stake: Some(lost * seconds * loads.len() as f64),
        share_at_stake: Some(lost),
        evidence: format!("GPU utilisation is {}, while the host's tasks stall {stalls}.", whole_percent(load)),
        suggestion: suggestion.to_owned(),
    })
}

/// Whether a process of the snapshot is on the GPU, or on one of its MIG instances.
fn is_used(snapshot: &Snapshot, gpu: &Device) -> bool {
    let others = snapshot.unmeasured_processes.iter().flat_map(|process| &process.devices);
    let mut used = snapshot.processes.iter().flat_map(|process| &process.devices).chain(others);
    let parts = || snapshot.devices.iter().filter(|it| it.uuid == gpu.uuid || it.parent.as_ref() == Some(&gpu.uuid));
    used.any(|usage| parts().any(|part| part.uuid == usage.device))
}

pub fn throttled(snapshot: &Snapshot, gpu: &Device, seconds: f64) -> Option<Finding> {
    let is_locked = gpu.locked_seconds > gpu.throttled_seconds;
    let held = gpu.locked_seconds.max(gpu.throttled_seconds).min(seconds);
    if held < 2.0 || held < 0.1 * seconds || !is_used(snapshot, gpu) {
        return None;
    }
    let (state, suggestion) = match is_locked {
        true => ("locked", "If nobody meant to lock them, run nvidia-smi --reset-gpu-clocks as root."),
        false => {
            ("throttled", "Check the cooling, the power supply and the power limit: nvidia-smi -q -d PERFORMANCE.")
        }
    };
    let mut evidence = format!("Under load, its clocks were {state} for {} of {}.", duration(held), duration(seconds));
    // The clocks say how much is lost only while it lasts.
    let lasts = matches!(gpu.clock_state, Some(ClockState::Throttled | ClockState::Locked));
    let clocks = if lasts { gpu.sensors.graphics_clock_mhz.zip(gpu.sensors.max_graphics_clock_mhz) } else { None };
    if let Some((now, max)) = clocks {
        let reasons: Vec<_> = gpu.sensors.clock_reasons.unwrap_or_default().names().collect();
        let reasons = if reasons.is_empty() { String::new() } else { format!(": {}", reasons.join(", ")) };
        evidence += &format!(" It runs at {now:.0} of {max:.0} MHz{reasons}.");
    }
    let lost = held * (1.0 - clocks.and_then(|(now, max)| share(now, max)).unwrap_or(0.0));
    Some(Finding {
        kind: Kind::Throttled,
        title: format!("Clocks {state} on GPU {}", gpu.index),
        subject: Subject { device: Some(gpu.uuid.clone()), ..Subject::default() },
        cause: None,
        seconds_at_stake: Some(lost),
        share_at_stake: share(lost, seconds),
        evidence,
        suggestion: suggestion.to_owned(),
    })
}
