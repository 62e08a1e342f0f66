//! Walks a snapshot, and gives a [`Visitor`] each point of the catalogue's metrics.
//!
//! This module decides which series there are, and their labels. The catalogue's rows say how to read each value.

use std::collections::HashMap;

use super::catalogue as c;
use super::catalogue::{DeviceView, HostView, ProcessDelta, ProcessDeviceDelta};
use super::cumulative::{DeviceCounters, MAX_EXPORTED, ProcessCounters, REST};
use super::labels::{Label, Labels};
use super::recent::Baselines;
use super::series::{Series, Visitor};
use super::snapshot::{DeliveryCounts, Machine, Snapshot, Text, Unmeasured, Workload};

/// Visits the points of `now`. Rates, ratios and means cover the time since `earlier`.
pub fn visit_since(now: &Snapshot, earlier: &Snapshot, visitor: &mut dyn Visitor) {
    let by_instance: HashMap<_, _> = earlier.counters.iter().map(|process| (process.instance, process)).collect();
    let at_start = ProcessCounters::default();
    processes(now, |process| by_instance.get(&process.instance).copied().unwrap_or(&at_start), visitor);
    all_but_processes(now, Some(earlier), visitor);
}

/// Likewise, but processes' figures run from their baselines, a device gives its latest reading, and nothing is
/// allocated.
pub fn visit_current(now: &Snapshot, baselines: &Baselines, visitor: &mut dyn Visitor) {
    processes(now, |process| baselines.of(process), visitor);
    all_but_processes(now, None, visitor);
}

fn all_but_processes(now: &Snapshot, earlier: Option<&Snapshot>, visitor: &mut dyn Visitor) {
    for device in &now.devices {
        let labels = Labels::NONE
            .with("hw.id", &device.uuid)
            .with_any("hw.name", &device.name)
            .with_any("hw.parent", &device.parent);
        let earlier = earlier.map(|earlier| earlier.devices.iter().find(|other| other.uuid == device.uuid));
        let view = DeviceView { now: device, earlier, host: &now.host, devices: &now.devices };
        Series::new(visitor, labels).read(c::DEVICE, &view).read(c::DEVICE_DETAIL, &view).read(c::DEVICE_HEALTH, &view);
    }
    host(&now.host, earlier.map(|earlier| &earlier.host), visitor);
    Series::new(visitor, Labels::NONE).read(c::HEALTH, now);
    for source in &now.sources {
        Series::new(visitor, Labels::NONE.with("warpmeter.source", &source.name)).read(c::SOURCE, source);
    }
    for file in &now.files {
        Series::new(visitor, Labels::NONE.with("warpmeter.file", &file.name)).read(c::FILE, file);
    }
}

/// The OTLP exporter's own points, which are in no snapshot.
pub fn visit_deliveries(counts: DeliveryCounts, visitor: &mut dyn Visitor) {
    Series::new(visitor, Labels::NONE).read(c::DELIVERIES, &counts);
}

fn host(now: &Machine, earlier: Option<&Machine>, visitor: &mut dyn Visitor) {
    Series::new(visitor, Labels::NONE).read(c::HOST, &HostView { now, earlier });
    for core in &now.cores {
        let labels = Labels::NONE.numbered("cpu.logical_number", core.index).with_any("cpu.design", &core.kind);
        Series::new(visitor, labels).read(c::CORE, core);
    }
    for interface in &now.interfaces {
        let labels = Labels::NONE.with("network.interface.name", &interface.name);
        Series::new(visitor, labels).read(c::INTERFACE, interface);
    }
    for port in &now.rdma_ports {
        let labels = Labels::NONE.with("system.device", &port.device).numbered("system.rdma.port", port.port);
        Series::new(visitor, labels).read(c::RDMA_PORT, port);
    }
    for disk in &now.disks {
        Series::new(visitor, Labels::NONE.with("system.device", &disk.name)).read(c::DISK, disk);
    }
    for mount in &now.filesystems {
        let labels = Labels::NONE
            .with("system.device", &mount.device)
            .with("system.filesystem.mountpoint", &mount.mountpoint)
            .with("system.filesystem.type", &mount.kind);
        Series::new(visitor, labels).read(c::MOUNT, mount);
    }
}

fn processes<'a>(
    now: &'a Snapshot,
    earlier: impl Fn(&'a ProcessCounters) -> &'a ProcessCounters,
    visitor: &mut dyn Visitor,
) {
    for now in &now.counters {
        if visitor.enter(now) {
            process(ProcessDelta { now, earlier: earlier(now) }, visitor);
        }
        visitor.leave();
    }
    for process in now.unmeasured_processes.iter().take(MAX_EXPORTED) {
        unmeasured(process, visitor);
    }
}

fn process(process: ProcessDelta<'_>, visitor: &mut dyn Visitor) {
    let now = process.now;
    let instance = Some(Label::Digits(now.instance));
    let mut labels = process_labels(now.pid, &now.name, &now.workload).and("process.gpu.instance", instance);
    labels.started_unix_nanos = Some(now.started_unix_nanos);
    let mut series = Series::new(visitor, labels);
    series.read(c::IS_MEASURED, &true).read(c::WHOLE_PROCESS, &process).read(c::HW_OF_PROCESS, &process);

    for device in &now.devices {
        let labels = labels.with("hw.id", &device.usage.device);
        let delta = ProcessDeviceDelta::new(process, device);
        let mut series = Series::new(visitor, labels);
        series.read(c::ON_A_DEVICE, &delta).read(c::HW_ON_A_DEVICE, &delta).read(c::USAGE, &device.usage);
        for row in c::process_sums().chain(c::HW_SUMS) {
            series.add(&row.process, device.sums[row.sum]);
        }
        series.read(c::PROCESS_FLOPS, &device.sums).read(c::WALL_TIME, &device.sums);
        kernels(labels, device, visitor);
    }
}

fn kernels<'a>(labels: Labels<'a>, device: &'a DeviceCounters, visitor: &mut dyn Visitor) {
    let rows = device.rows.iter().map(|row| (&*row.name, &*row.id, &row.sums)).chain([(REST, REST, &device.rest)]);
    for (name, id, sums) in rows {
        let mut series = Series::new(visitor, labels.with("gpu.kernel.name", name).with("gpu.kernel.id", id));
        for (sum, metric) in c::kernel_sums() {
            series.add(metric, sums[sum]);
        }
        series.read(c::KERNEL_FLOPS, sums);
    }
}

fn unmeasured(process: &Unmeasured, visitor: &mut dyn Visitor) {
    let mut labels = process_labels(process.pid, process.name.as_deref().unwrap_or_default(), &process.workload);
    if process.pid.is_none() {
        labels = labels.numbered("process.gpu.nvml_pid", process.nvml_pid);
    }
    for usage in &process.devices {
        Series::new(visitor, labels.with("hw.id", &usage.device)).read(c::USAGE, usage);
    }
    Series::new(visitor, labels).read(c::IS_MEASURED, &false);
}

/// One name for whatever a process runs in, however it was started.
fn workload_name<'a>(name: &'a str, workload: &'a Workload) -> Label<'a> {
    let of = |kind, id: &'a Option<Text>| Some(Label::Path(kind, id.as_deref()?));
    let container = workload.container_id.as_deref().and_then(|id| Some(Label::Path("container", id.get(..12)?)));
    (workload.namespace.as_deref().and_then(|namespace| of(namespace, &workload.pod)))
        .or(of("pod", &workload.pod_uid))
        .or(of("slurm", &workload.slurm_job))
        .or(container)
        .unwrap_or(workload.user.as_deref().map_or(Label::Text("unknown"), |user| Label::Path(user, name)))
}

fn process_labels<'a>(pid: Option<u32>, name: &'a str, workload: &'a Workload) -> Labels<'a> {
    let mut labels = Labels::NONE;
    labels.of_job = workload.labels.attributes();
    labels
        .numbered("process.pid", pid)
        .with("process.executable.name", name)
        .and("gpu.workload", Some(workload_name(name, workload)))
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
        .with_any("gpu.job", &workload.job)
}
