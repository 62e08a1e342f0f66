//! The figures and sentences that the text report, the HTML page and `top` have in common.

use super::flop_words;
use crate::analysis::report::Report;
use crate::format::names::cut;
use crate::format::numbers::{bytes, counted, duration, grouped, metric, percent, show};
use crate::model::ratios::ratio;
use crate::model::snapshot::{
    Device, ExactMode, HardwareCounters, KernelOrigin, Process, Reading, Snapshot, SourceStatus, Unmeasured,
};

pub(super) const NAME_WIDTH: usize = 72;

pub(super) fn period(report: &Report) -> String {
    report
        .interval_seconds
        .map_or("the whole run".to_owned(), |seconds| format!("an interval of {}", duration(seconds)))
}

/// With the GPUs of the MIG instances that were used.
pub(super) fn used_devices(snapshot: &Snapshot) -> impl Iterator<Item = &Device> {
    snapshot.devices.iter().filter(|device| {
        let parents = snapshot.devices.iter().filter(|other| other.parent.as_ref() == Some(&device.uuid));
        let uuids: Vec<_> = parents.map(|instance| &instance.uuid).chain([&device.uuid]).collect();
        snapshot.processes.iter().flat_map(|process| &process.devices).any(|usage| uuids.contains(&&usage.device))
    })
}

pub(super) fn title(process: &Process) -> String {
    let pid = process.pid.map_or("no PID".to_owned(), |pid| format!("PID {pid}"));
    let rank = process.workload.rank.map_or(String::new(), |rank| format!(", rank {rank}"));
    let mode = process.exact.as_ref().map_or("sampled".to_owned(), |exact| format!("--exact={exact}"));
    let state = if process.running { ", still running" } else { "" };
    format!("{} ({pid}{rank}): {}, {mode}{state}", process.name, duration(process.wall_seconds))
}

/// A process's figures, each with its name. Communication is among them only if there was any.
pub fn figures(process: &Process) -> Vec<(&'static str, String)> {
    let totals = &process.totals;
    let peaks = process.devices.iter().filter_map(|usage| usage.peak_memory_bytes);
    let mut figures = vec![
        ("launches", grouped(totals.launches)),
        ("GPU time", show(totals.gpu_time_seconds, duration)),
        ("instructions/s", show(process.instructions_per_second, metric)),
        ("occupancy", show(totals.occupancy, percent)),
        ("coalescence", show(totals.coalescence, percent)),
        ("divergence", show(totals.branch_divergence, percent)),
        ("coverage", show(process.coverage, percent)),
        ("overhead", show(process.overhead, percent)),
        ("GPU memory", show(peaks.map(|peak| peak as f64).reduce(|a, b| a + b), bytes)),
    ];
    if process.kernels.iter().any(|kernel| kernel.origin == KernelOrigin::Communication) {
        figures.insert(2, ("in communication", show(process.communication_seconds, duration)));
    }
    figures
}

/// What hardware counters say, for every view.
pub struct CounterWords {
    /// Where the figures come from, and how much was seen. Without figures, why there are none.
    pub source: String,
    pub figures: Vec<(&'static str, String)>,
}

pub fn counter_words(counters: &HardwareCounters) -> CounterWords {
    let why = counters.not_counted.as_deref();
    let Some(instructions) = counters.warp_instructions.map(|count| count as f64) else {
        let source = format!("Hardware counters give no figures: {}", why.unwrap_or("no window has ended"));
        return CounterWords { source, figures: Vec::new() };
    };
    let seen = match counters.windows {
        0 => "at the rates of earlier windows, since none fell in this time".to_owned(),
        windows => {
            format!(
                "{} saw {} of the GPU time",
                counted(windows, "window", "windows"),
                show(counters.seen_share, percent)
            )
        }
    };
    let why_stopped = why.map_or(String::new(), |why| format!("; no new ones: {why}"));
    let error = counters.warp_instructions_error.and_then(|error| ratio(error, instructions));
    let figures = vec![
        ("instructions", metric(instructions)),
        ("error", show(error, percent)),
        ("instructions/s", show(counters.instructions_per_second, metric)),
        ("occupancy", show(counters.occupancy, percent)),
        ("sectors", show(counters.sectors.map(|count| count as f64), metric)),
    ];
    CounterWords { source: format!("All kernels, by hardware counters: {seen}{why_stopped}"), figures }
}

/// What the process's figures leave out.
pub(super) fn gaps(process: &Process) -> Vec<String> {
    let launches = |count| counted(count, "launch", "launches");
    let mut lines = Vec::new();
    if process.exact == Some(ExactMode::Counts) && process.totals.gpu_time_seconds.is_none() {
        lines.push("  Counted kernels are not timed: --exact=timing gives GPU time and occupancy.".to_owned());
    } else if process.launches_without_time > 0 {
        let left_out = launches(process.launches_without_time);
        lines.push(format!("  GPU time leaves out {left_out} of kernels that were never timed."));
    }
    if process.unlisted_launches > 0 {
        let unlisted = launches(process.unlisted_launches);
        lines.push(format!("  No kernel is listed for {unlisted}: it had no name, or a table was full."));
    }
    if process.opaque_graph_launches > 0 {
        let graphs = counted(process.opaque_graph_launches, "graph launch", "graph launches");
        lines.push(format!("  No figure includes the kernels that the GPU itself chose to run in {graphs}."));
    }
    lines.extend(flop_words::gaps(process));
    lines
}

/// The verdict on a GPU that is not ok, as a sentence.
pub(super) fn sickness(device: &Device) -> Option<String> {
    let health = device.health.as_ref().filter(|health| !health.is_ok() && device.parent.is_none())?;
    Some(format!("It is {health}"))
}

/// One of a device's sensors, over the report's period.
pub(super) struct DeviceReading {
    pub words: String,
    /// The length of its bar, and the mark on it, in the sensor's unit.
    pub value: f64,
    pub peak: f64,
    /// The value at which its bar is full.
    pub limit: Option<f64>,
}

/// Those that are known of utilisation, power, temperature and memory.
pub(super) fn readings(device: &Device) -> impl Iterator<Item = DeviceReading> {
    let mean = |what, reading: Option<Reading>, unit: fn(f64) -> String, limit| {
        let Reading { mean, peak, .. } = reading?;
        Some(DeviceReading { words: format!("{what} {} (peak {})", unit(mean), unit(peak)), value: mean, peak, limit })
    };
    let memory = device.memory_bytes.map(|Reading { peak, .. }| {
        let limit = device.memory_limit_bytes.map(|limit| limit as f64);
        let of_limit = limit.map_or(String::new(), |limit| format!(" of {}", bytes(limit)));
        DeviceReading { words: format!("peak memory {}{of_limit}", bytes(peak)), value: peak, peak, limit }
    });
    let readings = [
        mean("utilisation", device.utilization, percent, Some(1.0)),
        mean("power", device.power_watts, |watts| format!("{watts:.0} W"), device.sensors.power_limit_watts),
        mean("temperature", device.temperature_celsius, |celsius| format!("{celsius:.0} C"), Some(100.0)),
        memory,
    ];
    readings.into_iter().flatten()
}

/// What went unmeasured, and why.
pub(super) fn remarks(report: &Report) -> Vec<String> {
    let (snapshot, is_run) = (&report.snapshot, report.interval_seconds.is_none());
    let unmeasured = |process: &Unmeasured| {
        let name = cut(process.name.as_deref().unwrap_or("a process"), NAME_WIDTH);
        let why = match process.preloaded {
            Some(false) if is_run => "without the library: something may have cleared LD_PRELOAD",
            Some(false) => "without the library: start it after `eval \"$(warpmeter env)\"`",
            _ => "but told of no kernel launch",
        };
        let line = format!("warpmeter: {name} (PID {}) used the GPU {why}", process.nvml_pid);
        [line].into_iter().chain(flop_words::device_estimate(snapshot, process))
    };
    let mut lines: Vec<_> = snapshot.unmeasured_processes.iter().flat_map(unmeasured).collect();
    let error_of = |source| Some(snapshot.source(source)?.last_error.as_ref()?.to_string());
    let mut errors: Vec<_> = [SourceStatus::PROCESSES, SourceStatus::NVML].into_iter().filter_map(error_of).collect();
    if snapshot.processes.is_empty() {
        let why = match errors.pop() {
            Some(error) => error,
            None if !lines.is_empty() => "no kernel launch was seen".to_owned(),
            None if snapshot.devices.is_empty() => "this machine has no NVIDIA GPU".to_owned(),
            None if is_run => "no process of the program told of a kernel launch".to_owned(),
            None => "no process is running under the library".to_owned(),
        };
        lines.push(format!("warpmeter: nothing to report: {why}"));
    }
    lines.extend(errors.into_iter().map(|error| format!("warpmeter: {error}")));
    lines
}
