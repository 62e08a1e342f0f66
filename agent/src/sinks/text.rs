//! The report for people.

use std::collections::BTreeMap;

use warpmeter_proto::Counter;

use crate::analysis::advice::{self, Finding};
use crate::analysis::report::Report;
use crate::format::names::{cut, printable, short};
use crate::format::numbers::{bytes, counted, duration, grouped, metric, percent, show, table, wrap};
use crate::model::ratios::{CounterRatios, ratio};
use crate::model::snapshot::{Device, HardwareCounters, Kernel, Process, Reading, Snapshot, SourceStatus, Unmeasured};

const TOP_KERNELS: usize = 12;
const NAME_WIDTH: usize = 72;
/// Kernels named under one reason for not being counted.
const EXAMPLES: usize = 3;
const ADVICE_WIDTH: usize = 110;

/// Each process with its top kernels, then the devices that they used, and last, where the eye lands, the advice.
pub fn render(report: &Report) -> String {
    let snapshot = &report.snapshot;
    let mut blocks: Vec<Vec<String>> = snapshot.processes.iter().map(process).collect();
    blocks.push(used_devices(snapshot).flat_map(|it| device(it, &period(report))).collect());
    blocks.push(findings(&report.advice));
    blocks.push(remarks(report));
    blocks.retain(|block| !block.is_empty());
    let lines = blocks.join(&String::new());
    lines.iter().map(|line| printable(line.trim_end()) + "\n").collect()
}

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
    if process.kernels.iter().any(|kernel| kernel.origin == "communication") {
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
    let trouble = why.map_or(String::new(), |why| format!("; no new ones: {why}"));
    let error = counters.warp_instructions_error.and_then(|error| ratio(error, instructions));
    let figures = vec![
        ("instructions", metric(instructions)),
        ("error", show(error, percent)),
        ("instructions/s", show(counters.instructions_per_second, metric)),
        ("occupancy", show(counters.occupancy, percent)),
        ("sectors", show(counters.sectors.map(|count| count as f64), metric)),
    ];
    CounterWords { source: format!("All kernels, by hardware counters: {seen}{trouble}"), figures }
}

fn figure_table(figures: Vec<(&str, String)>) -> Vec<String> {
    let (headings, values) = figures.into_iter().map(|(name, value)| (name.to_owned(), value)).unzip();
    table(&[headings, values])
}

fn process(process: &Process) -> Vec<String> {
    let mut lines = vec![title(process)];
    lines.extend(figure_table(figures(process)));
    if let Some(CounterWords { source, figures }) = process.hardware_counters.as_ref().map(counter_words) {
        lines.extend([String::new(), format!("  {source}")]);
        if !figures.is_empty() {
            lines.extend(figure_table(figures));
        }
    }
    if !process.kernels.is_empty() {
        lines.push(String::new());
        lines.extend(kernels(process));
    }
    let notes = [not_counted(process), gaps(process)].concat();
    if !notes.is_empty() {
        lines.push(String::new());
        lines.extend(notes);
    }
    lines
}

fn kernels(process: &Process) -> Vec<String> {
    let headings = ["GPU time", "share", "launches", "instructions", "occupancy", "of", "coalescence", "divergence"];
    let top = &process.kernels[..process.kernels.len().min(TOP_KERNELS)];
    let row = |kernel: &Kernel| {
        let totals = &kernel.totals;
        vec![
            show(totals.gpu_time_seconds, duration),
            show(process.time_share(kernel), percent),
            grouped(totals.launches),
            show(totals.count(Counter::WarpInstructions), metric),
            show(totals.occupancy, percent),
            show(kernel.theoretical_occupancy, percent),
            show(totals.coalescence, percent),
            show(totals.branch_divergence, percent),
        ]
    };
    let name = |kernel: &Kernel| match process.devices.len() {
        0 | 1 => short(&kernel.name, NAME_WIDTH),
        _ => format!("{} on {}", short(&kernel.name, NAME_WIDTH), kernel.device.get(..12).unwrap_or(&kernel.device)),
    };
    let rows: Vec<_> = [headings.map(str::to_owned).to_vec()].into_iter().chain(top.iter().map(row)).collect();
    let names = ["kernel".to_owned()].into_iter().chain(top.iter().map(name));
    let mut lines: Vec<_> = table(&rows).into_iter().zip(names).map(|(row, name)| format!("{row}  {name}")).collect();
    if let more @ 1.. = process.kernels.len() - top.len() {
        lines.push(format!("  and {}; --json lists them all", counted(more as u64, "more kernel", "more kernels")));
    }
    lines
}

/// Each reason once, that of the heaviest kernel first.
fn not_counted(process: &Process) -> Vec<String> {
    let mut groups = BTreeMap::<&str, Vec<usize>>::new();
    for (index, kernel) in process.kernels.iter().enumerate() {
        kernel.not_counted.iter().for_each(|reason| groups.entry(reason).or_default().push(index));
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, members)| members[0]);

    let mut lines = Vec::new();
    for (reason, members) in groups {
        lines.push(format!("  {} not counted: {reason}", counted(members.len() as u64, "kernel", "kernels")));
        let named = members.iter().take(EXAMPLES).map(|index| short(&process.kernels[*index].name, NAME_WIDTH));
        lines.extend(named.map(|name| format!("    {name}")));
        if members.len() > EXAMPLES {
            lines.push(format!("    and {} more", members.len() - EXAMPLES));
        }
    }
    lines
}

/// What the process's figures leave out.
pub(super) fn gaps(process: &Process) -> Vec<String> {
    let launches = |count| counted(count, "launch", "launches");
    let mut lines = Vec::new();
    if process.exact.as_deref() == Some("counts") && process.totals.gpu_time_seconds.is_none() {
        lines.push("  Counted kernels are not timed: --exact=timing gives GPU time and occupancy.".to_owned());
    } else if process.launches_without_time > 0 {
        let left_out = launches(process.launches_without_time);
        lines.push(format!("  GPU time leaves out {left_out} of kernels that were never timed, as in CUDA graphs."));
    }
    if process.unlisted_launches > 0 {
        let unlisted = launches(process.unlisted_launches);
        lines.push(format!("  No kernel is listed for {unlisted}: it had no name, or a table was full."));
    }
    if process.opaque_graph_launches > 0 {
        let graphs = counted(process.opaque_graph_launches, "graph launch", "graph launches");
        lines.push(format!("  No figure includes the kernels that the GPU itself chose to run in {graphs}."));
    }
    lines
}

/// Utilisation, power, temperature and memory.
pub(super) fn readings(device: &Device) -> [Option<String>; 4] {
    let span = |what, reading: Option<Reading>, unit: fn(f64) -> String| {
        reading.map(|reading| format!("{what} {} (peak {})", unit(reading.mean), unit(reading.peak)))
    };
    let limit = device.memory_limit_bytes.map_or(String::new(), |limit| format!(" of {}", bytes(limit as f64)));
    [
        span("utilisation", device.utilization, percent),
        span("power", device.power_watts, |watts| format!("{watts:.0} W")),
        span("temperature", device.temperature_celsius, |celsius| format!("{celsius:.0} C")),
        device.memory_bytes.map(|memory| format!("peak memory {}{limit}", bytes(memory.peak))),
    ]
}

fn device(device: &Device, period: &str) -> [String; 2] {
    let readings: Vec<_> = readings(device).into_iter().flatten().collect();
    [
        format!("{} ({}), over {period}:", device.name.as_deref().unwrap_or("GPU"), device.uuid),
        format!("  {}", if readings.is_empty() { "no readings".to_owned() } else { readings.join(", ") }),
    ]
}

fn findings(advice: &[Finding]) -> Vec<String> {
    let mut lines = Vec::from_iter((!advice.is_empty()).then(|| "Advice:".to_owned()));
    for (finding, number) in advice.iter().take(advice::SHOWN).zip(1..) {
        let stake = finding.stake().map_or(String::new(), |stake| format!("; {stake}"));
        lines.push(format!("  {number}. {}{stake}", finding.headline()));
        let paragraphs = [finding.evidence.clone(), format!("Try: {}", finding.suggestion)];
        lines.extend(paragraphs.iter().flat_map(|it| wrap(it, ADVICE_WIDTH)).map(|line| format!("     {line}")));
    }
    if let more @ 1.. = advice.len().saturating_sub(advice::SHOWN) {
        lines.push(format!("  and {more} more; --json lists them all"));
    }
    lines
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
        format!("warpmeter: {name} (PID {}) used the GPU {why}", process.nvml_pid)
    };
    let mut lines: Vec<_> = snapshot.unmeasured_processes.iter().map(unmeasured).collect();
    let error_of = |source| Some(snapshot.source(source)?.last_error.as_ref()?.to_string());
    let mut errors: Vec<_> = [SourceStatus::PROCESSES, SourceStatus::NVML].into_iter().filter_map(error_of).collect();
    if snapshot.processes.is_empty() {
        let why = match errors.pop() {
            Some(error) => error,
            None if !lines.is_empty() => "no kernel launch was seen".to_owned(),
            None if snapshot.devices.is_empty() => "this machine has no NVIDIA GPU".to_owned(),
            None if is_run => "the program launched no CUDA kernel".to_owned(),
            None => "no process is running under the library".to_owned(),
        };
        lines.push(format!("warpmeter: nothing to report: {why}"));
    }
    lines.extend(errors.into_iter().map(|error| format!("warpmeter: {error}")));
    lines
}
