//! The metrics of GPUs and MIG instances.

use crate::model::labels::{Label, Labels};
use crate::model::metric::{Group, Kind, Metric};
use crate::model::series::{Each, Labelled, Points, Row, Series, by, by_direction};
use crate::model::snapshot::{
    Action, Activity, ClockState, Device, DeviceState, Health, HealthStatus, Machine, Reading, Xid, latest, mean_since,
    recent_peak, seconds,
};

pub(in crate::model) struct DeviceView<'a> {
    pub now: &'a Device,
    /// `None` without an earlier snapshot, and `Some(None)` if that lacks this device.
    pub earlier: Option<Option<&'a Device>>,
    pub host: &'a Machine,
    /// All of the host's, this one included.
    pub devices: &'a [Device],
}

impl DeviceView<'_> {
    /// The device, unless it is a GPU whose MIG instances give its memory. A sum over devices would count that twice.
    fn memory_owner(&self) -> Option<&Device> {
        let has_a_part = |it: &Device| it.parent.as_ref() == Some(&self.now.uuid) && it.memory_limit_bytes.is_some();
        if self.devices.iter().any(has_a_part) { None } else { Some(self.now) }
    }

    /// Activity is measured for a whole GPU instance, so only the first of its compute instances gives it.
    fn activity(&self) -> Option<&Activity> {
        let mut earlier = self.devices.iter().take_while(|it| it.uuid != self.now.uuid);
        let is_sibling = |it: &Device| it.parent == self.now.parent && it.mig_id == self.now.mig_id;
        if self.now.mig_id.is_some() && earlier.any(is_sibling) { None } else { Some(&self.now.activity) }
    }

    /// A sensor's mean since the earlier snapshot, or without one its latest reading.
    fn mean(&self, sensor: fn(&Device) -> Option<Reading>) -> Option<f64> {
        match self.earlier {
            Some(earlier) => mean_since(sensor(self.now), earlier.and_then(sensor)),
            None => latest(sensor(self.now)),
        }
    }
}

metrics! { DEVICE, Device, DeviceView<'_>:
    INFO = "hw.gpu.info", Gauge, "", "1, with the device's number, address and versions as attributes.",
        |gpu| info(gpu);
    ALLOCATION = "hw.gpu.allocation", Gauge, "", "1 for each container that the kubelet has given the device to.",
        |gpu| allocations(gpu.now);
    UTILIZATION = "hw.gpu.utilization", Gauge, "1", "Share of time in which some kernel ran, or the encoder or decoder did.",
        |gpu| utilization_by_task(gpu);
    MEMORY = "hw.gpu.memory.usage", UpDownCounter, "By", "GPU memory in use.",
        |gpu| gpu.memory_owner().and_then(|it| latest(it.memory_bytes));
    MEMORY_LIMIT = "hw.gpu.memory.limit", UpDownCounter, "By", "GPU memory in all.",
        |gpu| gpu.memory_owner().and_then(|it| it.memory_limit_bytes);
    MEMORY_BUSY = "hw.gpu.memory.busy", Gauge, "1", "Share of time in which GPU memory was read or written.",
        |gpu| gpu.now.sensors.memory_busy;
    TEMPERATURE = "hw.temperature", Gauge, "Cel", "Temperature of the GPU's die.",
        |gpu| latest(gpu.now.temperature_celsius);
    POWER = "hw.power", Gauge, "W", "Power that the board draws.",
        |gpu| of_type_gpu(gpu.mean(|device| device.power_watts));
    ENERGY = "hw.energy", Counter, "J", "Energy that the board has drawn.",
        |gpu| of_type_gpu(gpu.now.sensors.energy_joules);
    ENGINE_ACTIVITY = "hw.gpu.engine.activity", Gauge, "1", "Share of time in which the graphics or compute engine worked.",
        |gpu| gpu.activity().and_then(|it| it.engine_activity);
    SM_ACTIVITY = "hw.gpu.sm.activity", Gauge, "1", "Share of time in which an SM held a warp, over all SMs.",
        |gpu| gpu.activity().and_then(|it| it.sm_activity);
    SM_OCCUPANCY = "hw.gpu.sm.occupancy", Gauge, "1", "Resident warps over the most that fit, over all SMs, idle ones too.",
        |gpu| gpu.activity().and_then(|it| it.sm_occupancy);
    TENSOR_ACTIVITY = "hw.gpu.tensor.activity", Gauge, "1", "Share of time in which tensor cores worked.",
        |gpu| gpu.activity().and_then(|it| it.tensor_activity);
    TENSOR_UTILIZATION = "hw.gpu.tensor.utilization", Gauge, "1", "Estimated share of the tensor peak: that activity, times the clock over its maximum.",
        |gpu| gpu.activity().and_then(|it| it.tensor_utilization);
    DRAM_ACTIVITY = "hw.gpu.dram.activity", Gauge, "1", "Share of the memory's bandwidth in use.",
        |gpu| gpu.activity().and_then(|it| it.dram_activity);
}

metrics! { DEVICE_DETAIL, DeviceDetail, DeviceView<'_>:
    UTILIZATION_PEAK = "hw.gpu.utilization.peak", Gauge, "1", "Highest utilisation of the last 30 minutes.",
        |gpu| recent_peak(gpu.now.utilization);
    TEMPERATURE_PEAK = "hw.temperature.peak", Gauge, "Cel", "Highest temperature of the last 30 minutes.",
        |gpu| recent_peak(gpu.now.temperature_celsius);
    POWER_PEAK = "hw.power.peak", Gauge, "W", "Highest power of the last 30 minutes.",
        |gpu| recent_peak(gpu.now.power_watts);
    POWER_LIMIT = "hw.power.limit", Gauge, "W", "Power limit that is enforced.",
        |gpu| gpu.now.sensors.power_limit_watts;
    MEMORY_RESERVED = "hw.gpu.memory.reserved", UpDownCounter, "By", "GPU memory that the driver and firmware keep.",
        |gpu| gpu.memory_owner().and_then(|it| it.sensors.memory_reserved_bytes);
    MEMORY_TEMPERATURE = "hw.gpu.memory.temperature", Gauge, "Cel", "Temperature of the GPU's memory.",
        |gpu| gpu.now.sensors.memory_temperature_celsius;
    FAN = "hw.fan.speed_ratio", Gauge, "1", "Speed that the fan is asked for, over its rated speed.",
        |gpu| gpu.now.sensors.fan_speed;
    CLOCK = "hw.gpu.clock", Gauge, "Hz", "Frequency of the graphics, SM or memory clock.",
        |gpu| clocks(gpu.now);
    CLOCK_LIMIT = "hw.gpu.clock.limit", Gauge, "Hz", "The card's highest graphics clock.",
        |gpu| hertz(gpu.now.sensors.max_graphics_clock_mhz);
    CLOCK_REASON = "hw.gpu.clock.reason", Gauge, "", "1 while this cause holds the clocks down, and otherwise 0.",
        |gpu| gpu.now.sensors.clock_reasons.map(|reasons| by("hw.gpu.clock.cause", reasons.each()));
    PERFORMANCE_STATE = "hw.gpu.performance_state", Gauge, "", "The P-state, from 0, the fastest, to 15.",
        |gpu| gpu.now.sensors.performance_state;
    PCIE_RATE = "hw.gpu.pcie.throughput", Gauge, "By/s", "Traffic over PCIe.",
        |gpu| gpu.activity().map(|it| by_direction(it.pcie_receive_bytes_per_second, it.pcie_transmit_bytes_per_second));
    PCIE_GENERATION = "hw.gpu.pcie.generation", Gauge, "", "The link's present generation, which falls when it is idle.",
        |gpu| gpu.now.reliability.pcie_generation;
    PCIE_LANES = "hw.gpu.pcie.lanes", Gauge, "{lane}", "The link's present width.",
        |gpu| gpu.now.reliability.pcie_lanes;
    NVLINK_IO = "hw.gpu.nvlink.io", Counter, "By", "Data sent and received over all NVLinks.",
        |gpu| by_direction(gpu.now.reliability.nvlink_receive_bytes, gpu.now.reliability.nvlink_transmit_bytes);
    NVLINKS = "hw.gpu.nvlink.links", Gauge, "{link}", "NVLinks that are up.",
        |gpu| gpu.now.reliability.nvlinks;
}

metrics! { DEVICE_HEALTH, Health, DeviceView<'_>:
    STATUS = "hw.status", UpDownCounter, "", "1 for the GPU's verdict, which is ok, degraded or failed, and 0 for the others.",
        |gpu| verdict(gpu.now).map(status);
    FAULT = "hw.gpu.fault", Gauge, "", "1 for each reason why the GPU is not ok, with what to do about the GPU.",
        |gpu| verdict(gpu.now).map(faults);
    SUSPENDED = "hw.gpu.suspended", Gauge, "", "1 while the GPU sleeps and is not read. Otherwise absent.",
        |gpu| (gpu.now.state == DeviceState::Suspended).then_some(true);
    RELEASED = "hw.gpu.released", Gauge, "", "1 while `warpmeter release` keeps it from being read. Otherwise absent.",
        |gpu| (gpu.now.state == DeviceState::Released).then_some(true);
    CLOCK_STATE = "hw.gpu.clock.state", Gauge, "", "1 for the verdict that holds: IDLE, PASS, LOCKED or THROTTLED.",
        |gpu| gpu.now.clock_state.map(clock_verdicts);
    XIDS = "hw.gpu.xid.errors", Counter, "{error}", "XID errors with one code. Absent before the first.",
        |gpu| by_xid(gpu.now, |xid| xid.count as f64);
    XID_TIME = "hw.gpu.xid.last_seen", Gauge, "s", "When the latest with that code came, since 1970.",
        |gpu| by_xid(gpu.now, |xid| seconds(xid.last_unix_nanos as f64));
    ERRORS = "hw.errors", Counter, "{error}", "ECC errors in memory since the driver was loaded.",
        |gpu| of_type_gpu(by_error(gpu.now.reliability.corrected_errors, gpu.now.reliability.uncorrected_errors));
    REMAPPED_ROWS = "hw.gpu.remapped_rows", UpDownCounter, "{row}", "Memory rows replaced over the GPU's life.",
        |gpu| by_error(gpu.now.reliability.corrected_remapped_rows, gpu.now.reliability.uncorrected_remapped_rows);
    REMAP_PENDING = "hw.gpu.remap.pending", Gauge, "", "1 if a row waits for a reset of the GPU to be replaced.",
        |gpu| gpu.now.reliability.remap_pending;
    REMAP_FAILED = "hw.gpu.remap.failed", Gauge, "", "1 if a row could not be replaced.",
        |gpu| gpu.now.reliability.remap_failed;
    RETIRED_PAGES = "hw.gpu.retired_pages", UpDownCounter, "{page}", "Memory pages retired over the GPU's life, before Ampere.",
        |gpu| by_error(gpu.now.reliability.corrected_retired_pages, gpu.now.reliability.uncorrected_retired_pages);
    PCIE_REPLAYS = "hw.gpu.pcie.replays", Counter, "{replay}", "Packets that PCIe had to send again.",
        |gpu| gpu.now.reliability.pcie_replays;
}

fn info(&DeviceView { now: device, host, .. }: &DeviceView<'_>) -> impl Points {
    let labels = Labels::NONE
        .numbered("hw.gpu.index", device.index)
        .with_any("hw.gpu.pci_bus_id", &device.pci_bus_id)
        .with_any("hw.gpu.mig_profile", &device.mig_profile)
        .with("hw.gpu.memory.kind", if device.unified_memory { "unified" } else { "dedicated" })
        .with_any("hw.driver_version", &host.driver_version)
        .with_any("hw.gpu.cuda_version", &host.cuda_version);
    Labelled(labels, 1.0)
}

fn allocations(device: &Device) -> impl Points {
    Each(device.allocations.iter().map(|holder| {
        let labels = Labels::NONE
            .with("k8s.namespace.name", &holder.namespace)
            .with("k8s.pod.name", &holder.pod)
            .and("gpu.workload", Some(Label::Path(&holder.namespace, &holder.pod)))
            .with("k8s.container.name", &holder.container);
        Labelled(labels, 1.0)
    }))
}

fn utilization_by_task(gpu: &DeviceView<'_>) -> impl Points {
    let tasks = [
        ("general", gpu.mean(|device| device.utilization)),
        ("encoder", gpu.now.sensors.encoder_utilization),
        ("decoder", gpu.now.sensors.decoder_utilization),
    ];
    by("hw.gpu.task", tasks)
}

fn clocks(Device { sensors, .. }: &Device) -> impl Points {
    let domains =
        [("graphics", sensors.graphics_clock_mhz), ("sm", sensors.sm_clock_mhz), ("memory", sensors.memory_clock_mhz)];
    by("hw.gpu.clock.domain", domains.map(|(name, megahertz)| (name, hertz(megahertz))))
}

pub(super) fn hertz(megahertz: Option<f64>) -> Option<f64> {
    megahertz.map(|megahertz| megahertz * 1e6)
}

fn clock_verdicts(now: ClockState) -> impl Points {
    by("hw.gpu.clock.verdict", ClockState::ALL.map(|state| (state.name(), state == now)))
}

/// A MIG instance has its GPU's verdict, which is exported once.
fn verdict(device: &Device) -> Option<&Health> {
    if device.parent.is_none() { device.health.as_ref() } else { None }
}

fn status(health: &Health) -> impl Points {
    of_type_gpu(by("hw.state", HealthStatus::ALL.iter().map(|status| (status.name(), *status == health.status))))
}

fn faults(health: &Health) -> impl Points {
    let action = Labels::NONE.with("hw.gpu.fault.action", health.action.map_or("", Action::name));
    Labelled(action, by("hw.gpu.fault.reason", health.reasons.iter().map(|reason| (reason.name(), true))))
}

/// For the metrics that OpenTelemetry defines for any kind of hardware.
fn of_type_gpu(points: impl Points) -> impl Points {
    Labelled(Labels::NONE.with("hw.type", "gpu"), points)
}

fn by_error(corrected: Option<f64>, uncorrected: Option<f64>) -> impl Points {
    by("error.type", [("corrected", corrected), ("uncorrected", uncorrected)])
}

fn by_xid(device: &Device, value: fn(&Xid) -> f64) -> impl Points {
    let seen = device.xids.iter().filter(|xid| xid.count > 0);
    Each(seen.map(move |xid| Labelled(Labels::NONE.numbered("hw.gpu.xid", xid.code), value(xid))))
}
