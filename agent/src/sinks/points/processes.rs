//! The points of processes and kernels.

use std::collections::HashMap;

use super::{Label, Labels, Out};
use crate::catalogue::{self as c, Metric};
use crate::estimate::{coverage, ratio, share};
use crate::ledger::{DeviceCounters, MAX_EXPORTED, ProcessCounters, REST, Sum, Sums};
use crate::snapshot::{DeviceUse, Snapshot, Text, Unmeasured, Workload};

pub fn visit(now: &Snapshot, earlier: Option<&Snapshot>, out: &mut Out<'_>) {
    let before: HashMap<_, _> = earlier.iter().flat_map(|e| &e.counters).map(|p| (p.instance, p)).collect();
    let unseen = ProcessCounters::default();
    for counters in &now.counters {
        if out.0.wants(counters) {
            process(counters, before.get(&counters.instance).copied().unwrap_or(&unseen), out);
        }
    }
    now.unmeasured_processes.iter().take(MAX_EXPORTED).for_each(|process| unmeasured(process, out));
}

/// One name for a job, however it was started.
fn job<'a>(name: &'a str, workload: &'a Workload) -> Label<'a> {
    let of = |kind, id: &'a Option<Text>| Some(Label::Path(kind, id.as_deref()?));
    let container = workload.container_id.as_deref().and_then(|id| Some(Label::Path("container", id.get(..12)?)));
    (workload.namespace.as_deref().and_then(|namespace| of(namespace, &workload.pod)))
        .or(of("pod", &workload.pod_uid))
        .or(of("slurm", &workload.slurm_job))
        .or(container)
        .unwrap_or(workload.user.as_deref().map_or(Label::Text("unknown"), |user| Label::Path(user, name)))
}

fn labels<'a>(pid: Option<u32>, name: &'a str, workload: &'a Workload) -> Labels<'a> {
    Labels::NONE
        .numbered("process.pid", pid)
        .with("process.executable.name", name)
        .and("gpu.workload", Some(job(name, workload)))
        .with_any("process.owner", &workload.user)
        .with_any("container.id", &workload.container_id)
        .with_any("k8s.namespace.name", &workload.namespace)
        .with_any("k8s.pod.name", &workload.pod)
        .with_any("k8s.pod.uid", &workload.pod_uid)
        .with_any("k8s.container.name", &workload.container)
        .with_any("slurm.job.id", &workload.slurm_job)
        .with_any("slurm.job.account", &workload.slurm_account)
        .with_any("slurm.job.partition", &workload.slurm_partition)
        .numbered("process.gpu.rank", workload.rank)
}

fn sums(labels: Labels<'_>, metrics: &'static [(Sum, Metric)], sums: &Sums, out: &mut Out<'_>) {
    out.add(labels, metrics.iter().map(|(sum, metric)| (metric, sums[*sum])));
}

fn usage(usage: &DeviceUse) -> [(&'static Metric, Option<f64>); 2] {
    [(&c::PROCESS_MEMORY, usage.memory_bytes.map(|bytes| bytes as f64)), (&c::PROCESS_UTILIZATION, usage.utilization)]
}

fn process(now: &ProcessCounters, before: &ProcessCounters, out: &mut Out<'_>) {
    let instance = Some(Label::Digits(now.instance));
    let mut labels = labels(now.pid, &now.name, &now.workload).and("process.gpu.instance", instance);
    labels.started_unix_nanos = Some(now.started_unix_nanos);
    let seconds = now.wall_seconds - before.wall_seconds;
    let if_any = |count: u64| (count > 0).then_some(count as f64);
    let values = [
        (&c::MEASURED, Some(1.0)),
        (&c::OVERHEAD, share(now.overhead_seconds - before.overhead_seconds, seconds)),
        (&c::OVERHEAD_TIME, Some(now.overhead_seconds)),
        (&c::COUNTERS_UP, now.gets_windows.map(f64::from)),
        (&c::UNLISTED_LAUNCHES, if_any(now.unlisted_launches)),
        (&c::OPAQUE_GRAPH_LAUNCHES, if_any(now.opaque_graph_launches)),
    ];
    out.add(labels, values);

    let unlisted = now.unlisted_launches.saturating_sub(before.unlisted_launches) as f64;
    let saw_all = now.opaque_graph_launches == before.opaque_graph_launches;
    for device in &now.devices {
        let labels = labels.with("hw.id", &device.usage.device);
        let earlier = before.devices.iter().find(|other| other.usage.device == device.usage.device);
        let new = device.sums.since(&earlier.map(|earlier| earlier.sums).unwrap_or_default());
        let of = |part, whole| share(new[part]?, new[whole]?);
        let covered = || {
            let launches = new[Sum::Launches]? + unlisted;
            coverage(new[Sum::CoveredTime]?, new[Sum::Time]?, new[Sum::LaunchesWithTime]?, launches)
        };
        let gauges = [
            (&c::INSTRUCTIONS_PER_SECOND, new[Sum::TimelyInstructions].and_then(|count| ratio(count, seconds))),
            (&c::OCCUPANCY, of(Sum::OccupiedTime, Sum::OccupancyTime)),
            (&c::THEORETICAL_OCCUPANCY, of(Sum::AllowedTime, Sum::AllowanceTime)),
            (&c::COALESCENCE, of(Sum::IdealSectors, Sum::Sectors)),
            (&c::BRANCH_DIVERGENCE, of(Sum::DivergentBranches, Sum::Branches)),
            (&c::COVERAGE, covered().filter(|_| saw_all)),
            (&c::COUNTERS_OCCUPANCY, of(Sum::RatedOccupiedTime, Sum::RatedTime)),
        ];
        out.add(labels, gauges.into_iter().chain(usage(&device.usage)));
        kernels(labels, device, out);
        sums(labels, c::PROCESS_SUMS, &device.sums, out);
        sums(labels, c::COUNTERS_SUMS, &device.sums, out);
    }
}

fn kernels<'a>(labels: Labels<'a>, device: &'a DeviceCounters, out: &mut Out<'_>) {
    let rows = device.rows.iter().map(|row| (&*row.name, &*row.id, &row.sums)).chain([(REST, REST, &device.rest)]);
    for (name, id, row) in rows {
        sums(labels.with("gpu.kernel.name", name).with("gpu.kernel.id", id), c::KERNEL_SUMS, row, out);
    }
}

fn unmeasured(process: &Unmeasured, out: &mut Out<'_>) {
    let labels = labels(process.pid, process.name.as_deref().unwrap_or_default(), &process.workload)
        .numbered("process.gpu.nvml_pid", process.pid.is_none().then_some(process.nvml_pid));
    process.devices.iter().for_each(|held| out.add(labels.with("hw.id", &held.device), usage(held)));
    out.add(labels, [(&c::MEASURED, Some(0.0))]);
}
