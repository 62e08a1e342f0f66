//! The report on an interval of jobs that started before it.
//!
//! Launch counts are exact, so they are subtracted. Estimates are not: each shape's launches in the interval are taken
//! at its present mean. The totals of library calls are exact too.

use std::collections::HashMap;

use warpmeter_proto::{Counter, Flops};

use super::Report;
use crate::accounting::hw_counters::{self, Period};
use crate::analysis::profile::symbols;
use crate::analysis::{advice, jobs};
use crate::model::flops::{FlopPeriod, ProcessWork};
use crate::model::ratios::{self, CounterRatios, WeightedMean, ratio, share};
use crate::model::snapshot::{
    Device, DeviceUse, ExactMode, HardwareCounters, Kernel, KernelOrigin, KernelShape, LibraryCalls, Pressure, Process,
    ProcessVerdict, Reading, Snapshot, seconds,
};
use crate::model::time_split::{self, KernelTimes};
use crate::model::totals::Totals;
use crate::model::verdict;

/// How far two readings of one process's start may differ, in seconds.
const START_SLACK: f64 = 0.5;

/// What has happened since one snapshot. All must have their kernels.
#[derive(Clone, Debug)]
pub struct Interval {
    /// These two are without their processes.
    first: Snapshot,
    last: Snapshot,
    processes: Vec<Followed>,
    /// For each device, its utilisation, memory, temperature and power over the interval.
    readings: HashMap<String, [Option<Reading>; 4]>,
    /// For each device, its tensor activity and utilisation.
    tensor: HashMap<String, [WeightedMean; 2]>,
}

#[derive(Clone, Debug)]
struct Followed {
    /// In seconds since 1970.
    started: f64,
    /// Empty if it started in the interval.
    before: Process,
    now: Process,
}

fn without_processes(snapshot: &Snapshot) -> Snapshot {
    Snapshot {
        processes: Vec::new(),
        counters: Vec::new(),
        unmeasured_processes: snapshot.unmeasured_processes.clone(),
        devices: snapshot.devices.clone(),
        host: snapshot.host.clone(),
        alarms: snapshot.alarms.clone(),
        events: snapshot.events.clone(),
        anomaly_log: snapshot.anomaly_log.clone(),
        sources: snapshot.sources.clone(),
        files: snapshot.files.clone(),
        ..*snapshot
    }
}

fn readings(device: &Device) -> [Option<Reading>; 4] {
    [device.utilization, device.memory_bytes, device.temperature_celsius, device.power_watts]
}

impl Interval {
    pub fn starting_at(snapshot: &Snapshot) -> Self {
        let first = without_processes(snapshot);
        let (readings, tensor) = Default::default();
        let mut interval = Self { last: first.clone(), first, processes: Vec::new(), readings, tensor };
        interval.observe(snapshot);
        // Even a process that has only just started is taken from here on.
        interval.processes.iter_mut().for_each(|process| process.before = process.now.clone());
        interval
    }

    /// Likewise, but each process is taken from its own start.
    pub fn with_start_ups(snapshot: &Snapshot) -> Self {
        let mut interval = Self::starting_at(snapshot);
        interval.processes.iter_mut().for_each(|process| process.before = Process::default());
        interval
    }

    pub fn seconds(&self) -> f64 {
        let monotonic = self.first.monotonic_nanos.zip(self.last.monotonic_nanos);
        let (first, last) = monotonic.unwrap_or((self.first.unix_nanos, self.last.unix_nanos));
        seconds(last.saturating_sub(first) as f64)
    }

    pub fn observe(&mut self, snapshot: &Snapshot) {
        for device in &snapshot.devices {
            let before = self.last.devices.iter().find(|it| it.uuid == device.uuid).map(readings).unwrap_or_default();
            let kept = self.readings.entry(device.uuid.to_string()).or_default();
            for ((kept, before), now) in kept.iter_mut().zip(before).zip(readings(device)) {
                *kept = extended(*kept, before.unwrap_or_default(), now.unwrap_or_default());
            }
        }
        let seconds_before = self.seconds();
        self.last = without_processes(snapshot);
        // A reading of activity is a mean over the time before it.
        let elapsed = (self.seconds() - seconds_before).max(0.0);
        for device in &snapshot.devices {
            let means = self.tensor.entry(device.uuid.to_string()).or_default();
            for (mean, now) in
                means.iter_mut().zip([device.activity.tensor_activity, device.activity.tensor_utilization])
            {
                *mean = mean.plus(WeightedMean::of([(now, Some(elapsed))]));
            }
        }
        // One that is no longer listed has ended.
        self.processes.iter_mut().for_each(|process| process.now.running = false);
        snapshot.processes.iter().for_each(|process| self.follow(process));
    }

    fn follow(&mut self, process: &Process) {
        let started = seconds(self.last.unix_nanos as f64) - process.wall_seconds;
        let mut now = Process { devices: process.devices.iter().map(at_present).collect(), ..process.clone() };
        // An agent of the first release gives the same process another instance after it has restarted.
        let has_moved = |it: &Followed| {
            let is_alike = it.now.pid.is_some() && it.now.pid == process.pid && it.now.name == process.name;
            is_alike && it.now.totals.launches <= process.totals.launches && (it.started - started).abs() < START_SLACK
        };
        let same = self.processes.iter().position(|it| it.now.instance == process.instance);
        match same.or_else(|| self.processes.iter().position(|it| process.running && has_moved(it))) {
            Some(index) => {
                let followed = &mut self.processes[index];
                for usage in &mut now.devices {
                    let before = followed.now.devices.iter().find(|before| before.device == usage.device);
                    usage.peak_memory_bytes = usage.peak_memory_bytes.max(before.and_then(|it| it.peak_memory_bytes));
                }
                followed.now = now;
            }
            None => {
                // One that started earlier, and has only now found the aggregator, is taken from here on.
                let is_new = process.wall_seconds <= self.seconds();
                let before = if is_new { Process::default() } else { now.clone() };
                self.processes.push(Followed { started, before, now });
            }
        }
    }

    pub fn report(&self) -> Report {
        let (mut snapshot, seconds) = (self.last.clone(), self.seconds());
        let processes = self.processes.iter().map(|it| process_since(&it.before, &it.now));
        snapshot.processes = processes.filter(|process| process.running || process.totals.launches > 0).collect();
        symbols::resolve(&mut snapshot.processes);
        snapshot.events.retain(|event| event.unix_nanos >= self.first.unix_nanos);
        for device in &mut snapshot.devices {
            let readings = self.readings.get(&*device.uuid).copied().unwrap_or_default();
            [device.utilization, device.memory_bytes, device.temperature_celsius, device.power_watts] = readings;
            let [activity, utilization] = self.tensor.get(&*device.uuid).copied().unwrap_or_default();
            device.activity.tensor_activity = activity.value().or(device.activity.tensor_activity);
            device.activity.tensor_utilization = utilization.value().or(device.activity.tensor_utilization);
            let before = self.first.devices.iter().find(|before| before.uuid == device.uuid);
            let (throttled, locked) = before.map_or((0.0, 0.0), |it| (it.throttled_seconds, it.locked_seconds));
            device.throttled_seconds = (device.throttled_seconds - throttled).max(0.0);
            device.locked_seconds = (device.locked_seconds - locked).max(0.0);
        }
        let since = |before: Option<Pressure>, now: &mut Option<Pressure>| {
            if let Some(now) = now {
                now.some_mean = before.and_then(|it| share((now.some_seconds - it.some_seconds).max(0.0), seconds));
            }
        };
        since(self.first.host.memory_pressure, &mut snapshot.host.memory_pressure);
        since(self.first.host.io_pressure, &mut snapshot.host.io_pressure);
        Report {
            jobs: jobs::list(&snapshot),
            advice: advice::find(&snapshot, seconds),
            interval_seconds: Some(seconds),
            run_seconds: None,
            snapshot,
        }
    }
}

/// With its peak reset to its present memory, since the peak may be from before the interval.
fn at_present(usage: &DeviceUse) -> DeviceUse {
    DeviceUse { peak_memory_bytes: usage.memory_bytes, ..usage.clone() }
}

/// Adds to `kept` what a sensor read between two snapshots.
fn extended(kept: Option<Reading>, before: Reading, now: Reading) -> Option<Reading> {
    // A count that has gone down is a new aggregator's.
    let before = if before.readings <= now.readings { before } else { Reading::default() };
    let added = now.readings - before.readings;
    let new_peak = (added > 0 && (before.readings == 0 || now.peak > before.peak)).then_some(now.peak);
    let peak = [kept.map(|it| it.peak), now.now, new_peak].into_iter().flatten().reduce(f64::max)?;
    let readings = kept.map_or(0, |it| it.readings).saturating_add(added);
    let mean =
        ratio(kept.map_or(0.0, |it| it.sum()) + now.sum() - before.sum(), readings as f64).map(|mean| mean.max(0.0));
    let mean = mean.or(now.now)?;
    Some(Reading { mean, peak: peak.max(mean), readings, ..now })
}

fn process_since(before: &Process, now: &Process) -> Process {
    let earlier: HashMap<_, _> =
        before.kernels.iter().map(|kernel| ((&kernel.symbol, &kernel.device), kernel)).collect();
    let since = |kernel: &Kernel| {
        kernel_since(earlier.get(&(&kernel.symbol, &kernel.device)).copied(), kernel).with_flop_rates(&now.devices)
    };
    let mut kernels: Vec<_> = now.kernels.iter().map(since).filter(|kernel| kernel.totals.launches > 0).collect();
    // Under `--exact`, only kernels without counts have a time, and theirs alone would mislead.
    let has_time = now.totals.gpu_time_seconds.is_some();
    let weight =
        |it: &Kernel| if has_time { it.totals.gpu_time_seconds } else { it.totals.count(Counter::WarpInstructions) };
    kernels.sort_by(|a, b| weight(b).unwrap_or(-1.0).total_cmp(&weight(a).unwrap_or(-1.0)));

    let add = |keep: fn(&Kernel) -> bool| Totals::sum(kernels.iter().filter(|it| keep(it)).map(|it| &it.totals));
    let time = |totals: &Totals| totals.gpu_time_seconds.unwrap_or(0.0);
    let mut totals = Totals { launches: add(|it| it.origin.adds_launches()).launches, ..add(|_| true) };
    let timed = add(|it| it.origin.adds_launches() && it.totals.gpu_time_seconds.is_some()).launches;
    let unlisted_launches = now.unlisted_launches.saturating_sub(before.unlisted_launches);
    let opaque_graph_launches = now.opaque_graph_launches.saturating_sub(before.opaque_graph_launches);
    totals.launches = totals.launches.saturating_add(unlisted_launches);
    if !has_time {
        totals.forget_time();
    } else if totals.launches == 0 && opaque_graph_launches == 0 {
        (totals.gpu_time_seconds, totals.counts[Counter::WarpInstructions]) =
            (Some(0.0), now.totals.counts[Counter::WarpInstructions].map(|_| 0));
    }
    let covered = time(&add(|it| it.totals.has_counts()));
    let with_only_counts = add(|it| it.totals.has_counts() && it.totals.gpu_time_seconds.is_none()).launches as f64;
    let launches = ratios::LaunchSplit { all: totals.launches as f64, with_time: timed as f64, with_only_counts };
    let exact_hides_coverage = now.exact == Some(ExactMode::Timing) || now.exact.is_some() && !has_time;
    let coverage_is_known = opaque_graph_launches == 0 && !exact_hides_coverage;
    let coverage = if coverage_is_known { ratios::coverage(covered, time(&totals), launches) } else { None };
    let mut totals = totals.without_slivers(coverage, time(&add(|it| it.totals.occupancy.is_some())));
    let wall_seconds = (now.wall_seconds - before.wall_seconds).max(0.0);
    let work = ProcessWork::of(kernels.iter().map(Kernel::work));
    (totals.flops, totals.requested_bytes) = (work.flops, work.requested_bytes);
    let flop_rates = if totals.launches == 0 && opaque_graph_launches == 0 {
        // What it has done before says whether its FLOPs would have been seen.
        totals.flops = now.totals.flops.map(|_| Flops::default());
        totals.requested_bytes = now.totals.requested_bytes.map(|_| 0.0);
        let (flops, tensor_seconds) = (totals.flops.map(|_| 0.0), now.flop_rates.tensor_utilization.map(|_| 0.0));
        FlopPeriod { flops, tensor_seconds, wall_seconds, is_idle: true, ..FlopPeriod::default() }.rates()
    } else {
        let is_hidden = opaque_graph_launches > 0 || now.exact.is_some() && !has_time;
        work.rates(if is_hidden { None } else { work.coverage(unlisted_launches) }, &now.devices, wall_seconds)
    };
    let cost = |process: &Process| process.overhead.unwrap_or(0.0) * process.wall_seconds;
    let since = |now: Option<u64>, before: Option<u64>| now.map(|now| now.saturating_sub(before.unwrap_or(0)));
    let mut process = Process {
        pid: now.pid,
        name: now.name.clone(),
        workload: now.workload.clone(),
        exact: now.exact.clone(),
        devices: now.devices.iter().map(|usage| usage_since(before, usage)).collect(),
        verdict: ProcessVerdict::default(),
        quiet: now.quiet.clone(),
        waits: since(now.waits, before.waits),
        allocations: since(now.allocations, before.allocations),
        call_tree: now.call_tree.clone(),
        instructions_per_second: totals.per_second(Counter::WarpInstructions, wall_seconds),
        coverage,
        flop_rates,
        communication_seconds: now
            .communication_seconds
            .map(|_| time(&add(|it| it.origin == KernelOrigin::Communication))),
        overhead: now.overhead.and(share((cost(now) - cost(before)).max(0.0), wall_seconds)),
        launches_without_time: totals.launches.saturating_sub(timed),
        hardware_counters: counters_since(before, now, &kernels, wall_seconds),
        wall_seconds,
        unlisted_launches,
        opaque_graph_launches,
        totals,
        kernels: Vec::new(),
        ..*now
    };
    process.split_time(|device| kernel_times(&kernels, device));
    // A resident kernel may have been launched before the interval.
    if now.kernels.iter().any(|it| it.totals.gpu_time_seconds.is_none() && !it.totals.has_counts()) {
        process.allow_for_untimed_kernels();
    }
    process.verdict = verdict::of(&process, &kernels);
    Process { kernels, ..process }
}

fn usage_since(before: &Process, now: &DeviceUse) -> DeviceUse {
    let earlier = before.devices.iter().find(|it| it.device == now.device).and_then(|it| it.observed.as_ref());
    match now.observed.as_ref().zip(earlier) {
        Some((observed, earlier)) => DeviceUse { observed: Some(Box::new(observed.since(earlier))), ..now.clone() },
        None => now.clone(),
    }
}

fn kernel_times(kernels: &[Kernel], device: &str) -> KernelTimes {
    let mut times = KernelTimes::default();
    for Kernel { totals, origin, .. } in kernels.iter().filter(|kernel| kernel.device == device) {
        times.add(totals.launches, totals.gpu_time_seconds.unwrap_or(0.0), *origin == KernelOrigin::Communication);
    }
    times
}

/// The GPU time of the interval's `kernels`, at the latest windows' rates.
fn counters_since(before: &Process, now: &Process, kernels: &[Kernel], wall_seconds: f64) -> Option<HardwareCounters> {
    let whole_life = now.hardware_counters.as_ref()?;
    if before.totals.launches == 0 || now.totals.gpu_time_seconds.is_none() {
        return Some(whole_life.clone());
    }
    let period = |usage: &DeviceUse| {
        let earlier = before.devices.iter().find(|it| it.device == usage.device).and_then(|it| it.windows);
        let times = kernels.iter().filter(|it| *it.device == *usage.device).filter_map(|it| it.totals.gpu_time_seconds);
        Period::between(earlier, usage.windows, times.sum())
    };
    hw_counters::estimate(
        &Vec::from_iter(now.devices.iter().map(period)),
        wall_seconds,
        whole_life.not_counted.as_deref(),
    )
}

/// Each shape's launches in the interval, at its present mean. Subtracting totals would add to the
/// interval whatever later samples changed in the estimate for the time before it.
fn kernel_since(before: Option<&Kernel>, now: &Kernel) -> Kernel {
    let Some(before) = before else { return now.clone() };
    let since = |(index, shape): (usize, &KernelShape)| {
        let Some(earlier) = before.shapes.get(index) else { return shape.clone() };
        let totals = shape.totals.part(shape.totals.launches.saturating_sub(earlier.totals.launches));
        KernelShape { totals, stacks: time_split::gains(&shape.stacks, &earlier.stacks), ..shape.clone() }
    };
    let shapes: Vec<_> = now.shapes.iter().enumerate().map(since).filter(|shape| shape.totals.launches > 0).collect();
    let weight = |it: &KernelShape| it.totals.gpu_time_seconds.unwrap_or(it.totals.launches as f64 * it.blocks as f64);
    let heaviest = shapes.iter().max_by(|a, b| weight(a).total_cmp(&weight(b)));
    let mut kernel = Kernel {
        totals: Totals::sum(shapes.iter().map(|shape| &shape.totals)),
        theoretical_occupancy: WeightedMean::of(shapes.iter().map(|it| (it.theoretical_occupancy, Some(weight(it)))))
            .value(),
        occupancy_limiter: heaviest.and_then(|shape| shape.occupancy_limiter.clone()),
        shapes,
        ..now.clone()
    };
    if let Some(calls) = &now.calls {
        take_calls_since(before, now, calls, &mut kernel);
    }
    kernel
}

/// Gives `kernel`, which is the interval's, what the library's `calls` have added in it.
fn take_calls_since(before: &Kernel, now: &Kernel, calls: &LibraryCalls, kernel: &mut Kernel) {
    let flops = |totals: &Totals| totals.flops.map_or(0.0, |flops| flops.total());
    let (launches, new_flops, new_bytes) = match &before.calls {
        Some(earlier) => (
            calls.launches.saturating_sub(earlier.launches),
            flops(&now.totals) - flops(&before.totals),
            now.totals.requested_bytes.map(|bytes| bytes - before.totals.requested_bytes.unwrap_or(0.0)),
        ),
        // The first totals of calls may reach back to before the interval.
        None => {
            let launches = calls.launches.min(kernel.totals.launches);
            let part = Totals { launches: calls.launches, ..now.totals.clone() }.part(launches);
            (launches, flops(&part), part.requested_bytes)
        }
    };
    if launches == 0 {
        (kernel.totals.flops, kernel.totals.requested_bytes) = (None, None);
        (kernel.flops_source, kernel.operation, kernel.calls) = (None, None, None);
        return;
    }
    // All are of the present type, whatever the earlier ones were taken for.
    let of_type = |flops: Flops| Flops::from_fn(|kind| if flops[kind] > 0.0 { new_flops.max(0.0) } else { 0.0 });
    (kernel.totals.flops, kernel.totals.requested_bytes) =
        (now.totals.flops.map(of_type), new_bytes.map(|it| it.max(0.0)));
    kernel.calls = Some(LibraryCalls { launches, ..calls.clone() });
}
