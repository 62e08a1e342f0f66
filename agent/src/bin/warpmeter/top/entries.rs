//! The rows of the process table: one for each process on each of its devices.

use std::cmp::Ordering;

use warpmeter::model::cumulative::{ProcessCounters, Sum, Sums};
use warpmeter::model::flops::{FlopPeriod, FlopRates};
use warpmeter::model::job_name;
use warpmeter::model::ratios::{CounterRatios, ratio, share};
use warpmeter::model::snapshot::{DeviceUse, Process, Snapshot, Text, Unmeasured, Workload};
use warpmeter_proto::Counter;

use super::procfs::Stat;

/// Tells a process from the others, from one reading to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    Instance(u64),
    NvmlPid(u32),
    /// One that uses no GPU, and is in the tree for its descendants.
    Ancestor(u32),
}

/// A process, and its device's index.
pub type RowKey = (Identity, Option<usize>);

#[derive(Clone, Debug)]
pub struct Entry {
    pub identity: Identity,
    pub pid: Option<u32>,
    pub uid: Option<u32>,
    /// What /proc says of it. `None` in a file, and for a process that cannot be seen there.
    pub stat: Option<Stat>,
    /// Since its start, or without `stat` since its first launch.
    pub age_seconds: Option<f64>,
    pub job: Option<Text>,
    /// Its command line where that can be read, or else its name.
    pub command: String,
    pub workload: Workload,
    pub cpu_cores: Option<f64>,
    pub usage: DeviceUse,
    /// The device's index in the snapshot.
    pub device_index: Option<usize>,
    pub rates: Rates,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// The share of time in which its kernels ran.
    pub busy: Option<f64>,
    pub flops: FlopRates,
    /// For a process without the library: the estimate for its whole device, from NVML's tensor activity.
    pub device_tensor_utilization: Option<f64>,
    pub instructions: Option<f64>,
    pub occupancy: Option<f64>,
    pub coalescence: Option<f64>,
    pub divergence: Option<f64>,
    pub coverage: Option<f64>,
    /// `None` unless the process was asked for hardware counters.
    pub counters: Option<CounterRates>,
}

/// Over all kernels.
#[derive(Clone, Copy, Debug)]
pub struct CounterRates {
    pub instructions: Option<f64>,
    pub occupancy: Option<f64>,
    /// The share of GPU time inside windows. They are rare, so this is over the process's life.
    pub seen: Option<f64>,
}

impl CounterRates {
    fn of_sums(new: &Sums, all: &Sums, seconds: f64) -> Self {
        let is_rated = new[Sum::HwTime] >= new[Sum::Time].map(|time| 0.95 * time);
        Self {
            instructions: if is_rated {
                new[Sum::HwWarpInstructions].and_then(|count| ratio(count, seconds))
            } else {
                None
            },
            occupancy: new.hw_occupancy(),
            seen: all.hw_seen_share(),
        }
    }
}

impl Rates {
    fn of_sums(sums: &Sums, seconds: f64) -> Self {
        // Kernels that were never timed, as in graphs, may be most of the work. NVML then knows better.
        Self {
            busy: sums.whole_time().and_then(|time| share(time, seconds)),
            flops: sums.flop_period(seconds).rates(),
            device_tensor_utilization: None,
            instructions: sums.instructions_per_second(seconds),
            occupancy: sums.occupancy(),
            coalescence: sums.covered_ratio(Sums::coalescence),
            divergence: sums.covered_ratio(Sums::branch_divergence),
            coverage: sums.coverage(0),
            counters: None,
        }
    }

    pub fn of_totals(process: &Process) -> Self {
        Self {
            busy: process.totals.gpu_time_seconds.and_then(|time| share(time, process.wall_seconds)),
            flops: process.flop_rates,
            device_tensor_utilization: None,
            instructions: process.instructions_per_second,
            occupancy: process.totals.occupancy,
            coalescence: process.totals.coalescence,
            divergence: process.totals.branch_divergence,
            coverage: process.coverage,
            counters: process.hardware_counters.as_ref().map(|it| CounterRates {
                instructions: it.instructions_per_second,
                occupancy: it.occupancy,
                seen: it.seen_share,
            }),
        }
    }
}

/// Rates run from the `earlier` counters. A saved report has no counters, and gives its totals.
pub fn list(snapshot: &Snapshot, earlier: &[ProcessCounters]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for process in snapshot.counters.iter().filter(|process| process.running) {
        entries.extend(of_counters(process, earlier.iter().find(|it| it.instance == process.instance)));
    }
    if snapshot.counters.is_empty() {
        entries.extend(snapshot.processes.iter().map(of_totals));
    }
    entries.extend(snapshot.unmeasured_processes.iter().flat_map(of_nvml));
    for entry in &mut entries {
        entry.device_index = snapshot.devices.iter().position(|device| device.uuid == entry.usage.device);
        entry.rates.busy = entry.rates.busy.or(entry.usage.utilization);
        if matches!(entry.identity, Identity::NvmlPid(_)) && !entry.usage.graphics {
            entry.rates.device_tensor_utilization =
                entry.device_index.and_then(|index| snapshot.devices[index].activity.tensor_utilization);
        }
    }
    entries
}

fn of_counters<'a>(now: &'a ProcessCounters, before: Option<&'a ProcessCounters>) -> impl Iterator<Item = Entry> + 'a {
    now.devices.iter().map(move |device| {
        let sums = before.map_or(device.sums, |before| device.sums_since(before));
        let seconds = now.wall_seconds - before.map_or(0.0, |it| it.wall_seconds);
        let counters = now.gets_windows.map(|_| CounterRates::of_sums(&sums, &device.sums, seconds));
        let mut rates = Rates { counters, ..Rates::of_sums(&sums, seconds) };
        // The first rates cover its whole life, so what was accumulated late belongs in them too.
        if before.is_none() {
            rates.instructions = sums.per_second(Counter::WarpInstructions, now.wall_seconds);
            let (flops, tensor_seconds) = (sums.flops().or(sums[Sum::TimelyFlops]), sums[Sum::TensorTime]);
            rates.flops = FlopPeriod { flops, tensor_seconds, ..sums.flop_period(seconds) }.rates();
        }
        if now.opaque_graph_launches > before.map_or(0, |it| it.opaque_graph_launches) {
            (rates.coverage, rates.busy, rates.flops) = (None, None, FlopRates::default());
        }
        Entry {
            identity: Identity::Instance(now.instance),
            pid: now.pid,
            uid: Some(now.uid),
            stat: None,
            age_seconds: Some(now.wall_seconds),
            job: job_name::of(&now.workload),
            command: now.name.to_string(),
            workload: now.workload.clone(),
            cpu_cores: now.cpu_cores,
            usage: device.usage.clone(),
            device_index: None,
            rates,
        }
    })
}

fn of_totals(process: &Process) -> Entry {
    let mut usage = process.devices.first().cloned().unwrap_or_default();
    usage.memory_bytes = process.devices.iter().filter_map(|usage| usage.peak_memory_bytes).reduce(u64::saturating_add);
    Entry {
        identity: Identity::Instance(process.instance),
        pid: process.pid,
        uid: Some(process.uid),
        stat: None,
        age_seconds: Some(process.wall_seconds),
        job: job_name::of(&process.workload),
        command: process.name.clone(),
        workload: process.workload.clone(),
        cpu_cores: process.cpu_cores,
        usage,
        device_index: None,
        rates: Rates::of_totals(process),
    }
}

fn of_nvml(process: &Unmeasured) -> impl Iterator<Item = Entry> {
    let unnamed = || format!("(PID {} of another namespace)", process.nvml_pid);
    process.devices.iter().map(move |usage| Entry {
        identity: Identity::NvmlPid(process.nvml_pid),
        pid: process.pid,
        uid: process.uid,
        stat: None,
        age_seconds: None,
        job: job_name::of(&process.workload),
        command: process.name.as_deref().map_or_else(unnamed, str::to_owned),
        workload: process.workload.clone(),
        cpu_cores: process.cpu_cores,
        usage: usage.clone(),
        device_index: None,
        rates: Rates::default(),
    })
}

/// The coverage of all entries that have one, together.
pub fn coverage(entries: &[Entry]) -> Option<f64> {
    let known = || entries.iter().filter_map(|entry| entry.rates.coverage.zip(entry.rates.busy));
    share(known().map(|(coverage, busy)| coverage * busy).sum(), known().map(|(_, busy)| busy).sum())
}

impl Entry {
    pub fn of_ancestor(pid: u32) -> Self {
        let (uid, stat, age_seconds, job, command, workload, cpu_cores, usage, device_index, rates) =
            Default::default();
        let (identity, pid) = (Identity::Ancestor(pid), Some(pid));
        Self { identity, pid, uid, stat, age_seconds, job, command, workload, cpu_cores, usage, device_index, rates }
    }

    /// Tells its row from the others.
    pub fn key(&self) -> RowKey {
        (self.identity, self.device_index)
    }

    pub fn title(&self) -> String {
        self.pid.map_or(self.command.clone(), |pid| format!("{pid} {}", self.command))
    }

    /// Its pod, Slurm job or container.
    pub fn owner(&self) -> Option<String> {
        let Workload { pod, slurm_job, container, container_id, .. } = &self.workload;
        let job = slurm_job.as_ref().map(|job| format!("job {job}"));
        let id = container_id.as_ref().map(|id| id.chars().take(12).collect());
        pod.as_deref().map(str::to_owned).or(job).or(container.as_deref().map(str::to_owned)).or(id)
    }

    /// `filter` is in lower case.
    pub fn matches(&self, filter: &str) -> bool {
        let [user, job] = [&self.workload.user, &self.job].map(|text| text.as_deref().map(str::to_owned));
        let texts = || [self.pid.map(|pid| pid.to_string()), user, job, self.owner(), Some(self.command.clone())];
        filter.is_empty() || texts().into_iter().flatten().any(|text| text.to_lowercase().contains(filter))
    }
}

/// The process table's orders, as its columns run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Pid,
    Cpu,
    Memory,
    Busy,
    Flops,
    Tensor,
    Instructions,
    Occupancy,
    Coalescence,
    Divergence,
    Coverage,
}

impl Order {
    pub const ALL: [Self; 11] = [
        Self::Pid,
        Self::Cpu,
        Self::Memory,
        Self::Busy,
        Self::Flops,
        Self::Tensor,
        Self::Instructions,
        Self::Occupancy,
        Self::Coalescence,
        Self::Divergence,
        Self::Coverage,
    ];

    /// Where a low figure is the interesting one, it comes first.
    pub fn ascends(self) -> bool {
        matches!(self, Self::Pid | Self::Tensor | Self::Occupancy | Self::Coalescence | Self::Coverage)
    }

    pub fn compare(self, a: &Entry, b: &Entry) -> Ordering {
        let figure = |entry: &Entry| match self {
            Self::Pid => entry.pid.map(f64::from),
            Self::Cpu => entry.cpu_cores,
            Self::Memory => entry.usage.memory_bytes.map(|bytes| bytes as f64),
            Self::Busy => entry.rates.busy,
            Self::Flops => entry.rates.flops.flops_per_second,
            Self::Tensor => entry.rates.flops.tensor_utilization.or(entry.rates.device_tensor_utilization),
            Self::Instructions => entry.rates.instructions,
            Self::Occupancy => entry.rates.occupancy,
            Self::Coalescence => entry.rates.coalescence,
            Self::Divergence => entry.rates.divergence,
            Self::Coverage => entry.rates.coverage,
        };
        rank(figure(a), figure(b), self.ascends()).then((a.pid, a.identity, a.device_index).cmp(&(
            b.pid,
            b.identity,
            b.device_index,
        )))
    }
}

/// What is unknown comes last either way.
pub fn rank(a: Option<f64>, b: Option<f64>, ascends: bool) -> Ordering {
    match (a, b) {
        (Some(a), Some(b)) if ascends => a.total_cmp(&b),
        (Some(a), Some(b)) => b.total_cmp(&a),
        _ => a.is_none().cmp(&b.is_none()),
    }
}
