//! The gauges of processes, and the counters of whole processes. Those of a process on a device are in `sums`.

use crate::model::cumulative::{DeviceCounters, ProcessCounters, Sums};
use crate::model::metric::{Group, Kind, Metric};
use crate::model::ratios::{CounterRatios, share};
use crate::model::series::{Row, Series, by};
use crate::model::snapshot::DeviceUse;

/// A process at both ends of the period that its gauges cover.
#[derive(Clone, Copy)]
pub(in crate::model) struct ProcessDelta<'a> {
    pub now: &'a ProcessCounters,
    pub earlier: &'a ProcessCounters,
}

impl ProcessDelta<'_> {
    fn wall_seconds(&self) -> f64 {
        self.now.wall_seconds - self.earlier.wall_seconds
    }
}

/// What a process added on one device in that period.
pub(in crate::model) struct ProcessDeviceDelta<'a> {
    process: ProcessDelta<'a>,
    sums: Sums,
}

impl<'a> ProcessDeviceDelta<'a> {
    pub fn new(process: ProcessDelta<'a>, device: &DeviceCounters) -> Self {
        Self { process, sums: device.sums_since(process.earlier) }
    }

    fn coverage(&self) -> Option<f64> {
        let ProcessDelta { now, earlier } = self.process;
        if now.opaque_graph_launches != earlier.opaque_graph_launches {
            return None;
        }
        self.sums.coverage(now.unlisted_launches.saturating_sub(earlier.unlisted_launches))
    }
}

metrics! { ON_A_DEVICE, Process, ProcessDeviceDelta<'_>:
    // With `/s` in its unit, Prometheus and the Collector would add a second `_per_second` to its name.
    INSTRUCTIONS_PER_SECOND = "process.gpu.instructions_per_second", Gauge, "{instruction_per_second}",
        "Warp instructions of counted kernels over wall time.",
        |delta| delta.sums.instructions_per_second(delta.process.wall_seconds());
    OCCUPANCY = "process.gpu.occupancy", Gauge, "1",
        "Achieved occupancy, weighted by GPU time: occupied_time over occupancy_time.",
        |delta| delta.sums.occupancy();
    THEORETICAL_OCCUPANCY = "process.gpu.theoretical_occupancy", Gauge, "1",
        "Occupancy that the kernels' resources allow, weighted by GPU time: allowed_time over allowance_time.",
        |delta| delta.sums.theoretical_occupancy();
    COALESCENCE = "process.gpu.coalescence", Gauge, "1",
        "Coalescence of global memory accesses: ideal_sectors over sectors.",
        |delta| delta.sums.covered_ratio(Sums::coalescence);
    BRANCH_DIVERGENCE = "process.gpu.branch_divergence", Gauge, "1",
        "Share of conditional branches whose lanes went both ways: divergent_branches over branches.",
        |delta| delta.sums.covered_ratio(Sums::branch_divergence);
    COVERAGE = "process.gpu.coverage", Gauge, "1",
        "Share of GPU time in kernels with counts: covered_time over time, times launches_with_time over launches. \
        It is lower beside a kernel that never ends.",
        |delta| delta.coverage();
    QUIET_TIME = "process.gpu.quiet_time", Gauge, "s",
        "Time since the process last gave a GPU work, by gpu.waiting_for: gpu, peers, requests, host or resumption. \
        Absent under 20 s.",
        |delta| delta.process.now.quiet.as_ref().map(|quiet| by("gpu.waiting_for", [(quiet.waiting_for.name(), quiet.seconds)]));
    STALLED = "process.gpu.stalled", Gauge, "",
        "1 while it is part of a hang, by gpu.stall.role: waits or holds_up. Otherwise absent.",
        |delta| delta.process.now.quiet.as_ref().and_then(|it| it.stall).map(|role| by("gpu.stall.role", [(role.name(), true)]));
}

metrics! { USAGE, Process, DeviceUse:
    PROCESS_MEMORY = "process.gpu.memory.usage", UpDownCounter, "By",
        "GPU memory that the process holds.",
        |usage| usage.memory_bytes;
    PROCESS_UTILIZATION = "process.gpu.utilization", Gauge, "1",
        "Share of time in which one of its kernels ran, by NVML's latest samples.",
        |usage| usage.utilization;
}

metrics! { HW_OF_PROCESS, Process, ProcessDelta<'_>:
    COUNTERS_UP = "process.gpu.counters.up", Gauge, "",
        "Of the whole process: 0 while it is asked for windows of hardware counters and gets none, and otherwise 1.",
        |process| process.now.gets_windows;
}

metrics! { HW_ON_A_DEVICE, Process, ProcessDeviceDelta<'_>:
    COUNTERS_OCCUPANCY = "process.gpu.counters.occupancy", Gauge, "1",
        "Achieved occupancy of all kernels, by hardware counters: counters.occupied_time over counters.time.",
        |delta| delta.sums.hw_occupancy();
}

metrics! { WHOLE_PROCESS, Process, ProcessDelta<'_>:
    OVERHEAD = "process.gpu.overhead", Gauge, "1",
        "warpmeter's estimate of the share of wall time that it cost the process.",
        |process| share(process.now.overhead_seconds - process.earlier.overhead_seconds, process.wall_seconds());
    OVERHEAD_TIME = "process.gpu.overhead_time", Counter, "s",
        "warpmeter's estimate of the time that it cost the process.",
        |process| process.now.overhead_seconds;
    UNLISTED_LAUNCHES = "process.gpu.unlisted_launches", Counter, "{launch}",
        "Launches in no other series, because the kernel had no name or a table was full. Absent while 0.",
        |process| unless_zero(process.now.unlisted_launches);
    OPAQUE_GRAPH_LAUNCHES = "process.gpu.opaque_graph_launches", Counter, "{launch}",
        "Launches of graphs in which the GPU chooses kernels to run. Only their time is in any series. Absent while 0.",
        |process| unless_zero(process.now.opaque_graph_launches);
}

metrics! { IS_MEASURED, Process, bool:
    MEASURED = "process.gpu.measured", Gauge, "",
        "1 for a process that reports through the library, and 0 for one that only NVML lists.",
        |is_measured| *is_measured;
}

fn unless_zero(count: u64) -> Option<u64> {
    if count > 0 { Some(count) } else { None }
}
