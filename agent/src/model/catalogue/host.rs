//! The metrics of the machine.

use super::devices::hertz;
use crate::model::metric::{Group, Kind, Metric};
use crate::model::series::{Points, Row, Series, by, by_direction};
use crate::model::snapshot::{
    Core, CpuSeconds, Disk, Filesystem, Interface, Machine, Memory, PowerRails, Pressure, RdmaPort, latest, mean_since,
    recent_peak,
};

pub(in crate::model) struct HostView<'a> {
    pub now: &'a Machine,
    pub earlier: Option<&'a Machine>,
}

metrics! { HOST, Host, HostView<'_>:
    UPTIME = "system.uptime", Gauge, "s", "Time since the host started.",
        |host| host.now.uptime_seconds;
    LOAD_1 = "system.cpu.load_average.1m", Gauge, "{thread}", "Load average over one minute.",
        |host| host.now.load_averages.map(|[one, _, _]| one);
    LOAD_5 = "system.cpu.load_average.5m", Gauge, "{thread}", "Load average over five minutes.",
        |host| host.now.load_averages.map(|[_, five, _]| five);
    LOAD_15 = "system.cpu.load_average.15m", Gauge, "{thread}", "Load average over fifteen minutes.",
        |host| host.now.load_averages.map(|[_, _, fifteen]| fifteen);
    CPU_TIME = "system.cpu.time", Counter, "s", "Time of all cores in each mode.",
        |host| host.now.cpu_seconds.map(cpu_time_by_mode);
    CPU_UTILIZATION = "system.cpu.overall.utilization", Gauge, "1", "Share of all cores' time that was not idle or iowait.",
        |host| cpu_utilization(host);
    CPU_UTILIZATION_PEAK = "system.cpu.overall.utilization.peak", Gauge, "1", "Its highest of the last 30 minutes.",
        |host| recent_peak(host.now.cpu_utilization);
    CPU_TEMPERATURE = "system.cpu.temperature", Gauge, "Cel", "The hottest of the processors' sensors.",
        |host| latest(host.now.cpu_temperature_celsius);
    CPU_TEMPERATURE_PEAK = "system.cpu.temperature.peak", Gauge, "Cel", "Its highest of the last 30 minutes.",
        |host| recent_peak(host.now.cpu_temperature_celsius);
    HOST_MEMORY = "system.memory.usage", UpDownCounter, "By", "Memory in each state.",
        |host| host.now.memory.map(memory_by_state);
    HOST_MEMORY_LIMIT = "system.memory.limit", UpDownCounter, "By", "Memory in all.",
        |host| host.now.memory.map(|memory| memory.total_bytes);
    AVAILABLE = "system.memory.linux.available", UpDownCounter, "By", "MemAvailable, and the huge pages that are free.",
        |host| host.now.memory.map(|memory| memory.available_bytes);
    SWAP = "system.paging.usage", UpDownCounter, "By", "Swap that is used and free. Absent without swap.",
        |host| host.now.memory.filter(|memory| memory.swap_total_bytes > 0).map(swap_by_state);
    PRESSURE = "system.pressure.stalled", Gauge, "1", "Share of the last ten seconds in which some or all tasks waited.",
        |host| by_resource(host.now, |it| by_stall_type(it.some_percent / 100.0, it.full_percent / 100.0));
    PRESSURE_TIME = "system.pressure.stall_time", Counter, "s", "Time in which some or all tasks waited.",
        |host| by_resource(host.now, |it| by_stall_type(it.some_seconds, it.full_seconds));
    RAIL_POWER = "system.power", Gauge, "W", "Power on one of a GB10's rails.",
        |host| host.now.power_rails.map(power_by_rail);
    RAIL_LIMIT = "system.power.limit", Gauge, "W", "The sustained limit (PL1) of a GB10's system rail.",
        |host| host.now.power_rails.map(|rails| rails.system_limit_watts);
    RAIL_LEVEL = "system.power.limit_level", Gauge, "", "Which of a GB10's power limits binds, or 0.",
        |host| host.now.power_rails.map(|rails| rails.limit_level);
    PROCHOT = "system.power.prochot", Gauge, "", "1 while a GB10's hardware brake is on, and otherwise 0.",
        |host| host.now.power_rails.map(|rails| rails.prochot);
    JUNCTION_RISE = "system.power.junction_rise", Gauge, "Cel", "Rise of a GB10's junction temperature.",
        |host| host.now.power_rails.map(|rails| rails.junction_rise_celsius);
}

metrics! { CORE, Core, Core:
    CORE_UTILIZATION = "system.cpu.utilization", Gauge, "1", "Share of a core's time that was not idle or iowait.",
        |core| core.utilization;
    CORE_FREQUENCY = "system.cpu.frequency", Gauge, "Hz", "A core's frequency.",
        |core| hertz(core.frequency_mhz);
}

metrics! { INTERFACE, Network, Interface:
    NETWORK_IO = "system.network.io", Counter, "By", "Data that an interface received and sent.",
        |link| by_direction(link.traffic.receive_bytes, link.traffic.transmit_bytes);
    NETWORK_ERRORS = "system.network.errors", Counter, "{error}", "Packets with errors.",
        |link| by_direction(link.receive_errors, link.transmit_errors);
    NETWORK_DROPS = "system.network.packet.dropped", Counter, "{packet}", "Received packets that were dropped.",
        |link| by_direction(Some(link.receive_drops), None);
    NETWORK_UP = "system.network.up", Gauge, "", "1 if the link is up, and otherwise 0.",
        |link| link.up;
    NETWORK_SPEED = "system.network.bandwidth.limit", Gauge, "By/s", "The link's speed.",
        |link| link.bits_per_second.map(|bits| bits / 8.0);
}

metrics! { RDMA_PORT, Network, RdmaPort:
    RDMA_IO = "system.rdma.io", Counter, "By", "Data that an RDMA port received and sent.",
        |port| port.traffic.map(|traffic| by_direction(traffic.receive_bytes, traffic.transmit_bytes));
    RDMA_PACKETS = "system.rdma.packets", Counter, "{packet}", "Packets that it received and sent.",
        |port| by_direction(port.receive_packets, port.transmit_packets);
    RDMA_ERRORS = "system.rdma.errors", Counter, "{error}",
        "Its symbol, receive and constraint errors, link recoveries and losses of the link.",
        |port| port.errors;
    RDMA_UP = "system.rdma.up", Gauge, "", "1 if the port is ACTIVE, and otherwise 0.",
        |port| port.state.as_deref().map(|state| state == "ACTIVE");
}

metrics! { DISK, Disk, Disk:
    DISK_IO = "system.disk.io", Counter, "By", "Data that a disk read and wrote.",
        |disk| by("disk.io.direction", [("read", disk.read_bytes), ("write", disk.written_bytes)]);
    DISK_TIME = "system.disk.io_time", Counter, "s", "Time in which it had work.",
        |disk| disk.busy_seconds;
}

metrics! { MOUNT, Disk, Filesystem:
    FILESYSTEM = "system.filesystem.usage", UpDownCounter, "By", "A local file system's space: used, free, and reserved for root.",
        |mount| space_by_state(mount);
}

fn cpu_utilization(host: &HostView<'_>) -> Option<f64> {
    match host.earlier {
        Some(earlier) => mean_since(host.now.cpu_utilization, earlier.cpu_utilization),
        None => latest(host.now.cpu_utilization),
    }
}

fn cpu_time_by_mode(time: CpuSeconds) -> impl Points {
    let modes = [
        ("user", time.user),
        ("nice", time.nice),
        ("system", time.system),
        ("idle", time.idle),
        ("iowait", time.iowait),
        ("interrupt", time.interrupt),
        ("steal", time.steal),
    ];
    by("cpu.mode", modes)
}

fn memory_by_state(memory: Memory) -> impl Points {
    let states = [
        ("used", memory.used_bytes()),
        ("buffers", memory.buffer_bytes),
        ("cached", memory.cached_bytes),
        ("free", memory.free_bytes),
    ];
    by("system.memory.state", states)
}

fn swap_by_state(memory: Memory) -> impl Points {
    let free = memory.swap_total_bytes.saturating_sub(memory.swap_used_bytes);
    by("system.paging.state", [("used", memory.swap_used_bytes), ("free", free)])
}

pub(super) fn by_resource<P: Points>(host: &Machine, points: fn(Pressure) -> P) -> impl Points {
    by("system.pressure.resource", [("memory", host.memory_pressure.map(points)), ("io", host.io_pressure.map(points))])
}

fn by_stall_type(some: f64, full: f64) -> impl Points {
    by("system.pressure.stall_type", [("some", some), ("full", full)])
}

fn power_by_rail(rails: PowerRails) -> impl Points {
    let parts = [("gpu", latest(rails.gpu_watts)), ("input", rails.input_watts), ("system", rails.system_watts)];
    by("system.power.rail", parts)
}

fn space_by_state(mount: &Filesystem) -> impl Points {
    let reserved = mount.total_bytes.saturating_sub(mount.used_bytes).saturating_sub(mount.available_bytes);
    by("system.filesystem.state", [("used", mount.used_bytes), ("free", mount.available_bytes), ("reserved", reserved)])
}
