//! The metrics of processes and kernels.

use super::{Group, Kind, Metric};
use crate::ledger::Sum;

/// Each sum is a counter of the process, and some are also one of each kernel row.
macro_rules! sums {
    ($($sum:ident = $name:literal, $unit:literal, $help:literal;)*) => {
        (
            &[$((Sum::$sum, counter(concat!("process.gpu.", $name), $unit, $help, Group::Process))),*],
            &[$((Sum::$sum, counter(concat!("gpu.kernel.", $name), $unit, $help, Group::Kernel))),*],
        )
    };
}

const fn counter(name: &'static str, unit: &'static str, help: &'static str, group: Group) -> Metric {
    Metric { name, unit, kind: Kind::Counter, help, group }
}

metrics! { ON_A_DEVICE, Process:
    INSTRUCTIONS_PER_SECOND = "process.gpu.instructions_per_second", Gauge, "{instruction}/s",
        "Warp instructions of counted kernels over wall time.";
    OCCUPANCY = "process.gpu.occupancy", Gauge, "1",
        "Achieved occupancy, weighted by GPU time: occupied_time over occupancy_time.";
    THEORETICAL_OCCUPANCY = "process.gpu.theoretical_occupancy", Gauge, "1",
        "Occupancy that the kernels' resources allow, weighted by GPU time: allowed_time over allowance_time.";
    COALESCENCE = "process.gpu.coalescence", Gauge, "1",
        "Coalescence of global memory accesses: ideal_sectors over sectors.";
    BRANCH_DIVERGENCE = "process.gpu.branch_divergence", Gauge, "1",
        "Share of conditional branches whose lanes went both ways: divergent_branches over branches.";
    COVERAGE = "process.gpu.coverage", Gauge, "1",
        "Share of GPU time in kernels with counts: covered_time over time, times launches_with_time over launches.";
    PROCESS_MEMORY = "process.gpu.memory.usage", UpDownCounter, "By",
        "GPU memory that the process holds.";
    PROCESS_UTILIZATION = "process.gpu.utilization", Gauge, "1",
        "Share of time in which one of its kernels ran, by NVML's latest samples.";
}

pub(super) type Sums = &'static [(Sum, Metric)];

const SUMS: (Sums, Sums) = sums! {
    Launches = "launches", "{launch}", "Kernel launches, graph nodes included.";
    Time = "time", "s", "GPU time of the kernels that have been timed.";
    WarpInstructions = "warp_instructions", "{instruction}", "Instructions executed by warps.";
    ThreadInstructions = "thread_instructions", "{instruction}", "Instructions executed by threads.";
    Sectors = "sectors", "{sector}", "32-byte sectors that global memory accesses touched.";
    IdealSectors = "ideal_sectors", "{sector}", "The fewest sectors that could have served those accesses.";
    Branches = "branches", "{branch}", "Conditional branches executed by warps.";
    DivergentBranches = "divergent_branches", "{branch}", "Conditional branches whose lanes went both ways.";
    OccupancyTime = "occupancy_time", "s", "GPU time for which achieved occupancy is known.";
    OccupiedTime = "occupied_time", "s", "That time, multiplied by achieved occupancy.";
    CoveredTime = "covered_time", "s", "GPU time of the kernels that have counts.";
    LaunchesWithTime = "launches_with_time", "{launch}", "Launches that GPU time includes.";
    AllowanceTime = "allowance_time", "s", "GPU time for which theoretical occupancy is known.";
    AllowedTime = "allowed_time", "s", "That time, multiplied by theoretical occupancy.";
    CommunicationTime = "communication_time", "s", "GPU time of communication libraries, such as NCCL. Absent without any.";
};
pub const PROCESS_SUMS: Sums = SUMS.0;
/// The last five say nothing of one kernel that its report does not.
pub const KERNEL_SUMS: Sums = SUMS.1.split_at(SUMS.1.len() - 5).0;

metrics! { HARDWARE_COUNTERS, Process:
    COUNTERS_UP = "process.gpu.counters.up", Gauge, "",
        "Of the whole process: 0 while it is asked for windows of hardware counters and gets none, and otherwise 1.";
    COUNTERS_OCCUPANCY = "process.gpu.counters.occupancy", Gauge, "1",
        "Achieved occupancy of all kernels, by hardware counters: counters.occupied_time over counters.time.";
}

pub const COUNTERS_SUMS: Sums = sums! {
    Windows = "counters.windows", "{window}", "Windows of hardware counters.";
    SeenTime = "counters.seen_time", "s", "GPU time inside those windows. Over process.gpu.time, it is the share seen.";
    RatedTime = "counters.time", "s", "GPU time for which counts were estimated, at the recent windows' rates.";
    RatedWarpInstructions = "counters.warp_instructions", "{instruction}",
        "Instructions executed by warps in that time, in all kernels. It includes what the twins count.";
    RatedThreadInstructions = "counters.thread_instructions", "{instruction}", "Those executed by threads, likewise.";
    RatedSectors = "counters.sectors", "{sector}", "32-byte sectors that global loads and stores touched, likewise.";
    RatedOccupiedTime = "counters.occupied_time", "s", "That time, multiplied by achieved occupancy.";
}
.0;

metrics! { WHOLE_PROCESS, Process:
    OVERHEAD = "process.gpu.overhead", Gauge, "1",
        "warpmeter's estimate of the share of wall time that it cost the process.";
    OVERHEAD_TIME = "process.gpu.overhead_time", Counter, "s",
        "warpmeter's estimate of the time that it cost the process.";
    UNLISTED_LAUNCHES = "process.gpu.unlisted_launches", Counter, "{launch}",
        "Launches in no other series, because the kernel had no name or a table was full. Absent while 0.";
    OPAQUE_GRAPH_LAUNCHES = "process.gpu.opaque_graph_launches", Counter, "{launch}",
        "Launches of graphs in which the GPU chooses kernels to run. Only their time is in any series. Absent while 0.";
    MEASURED = "process.gpu.measured", Gauge, "",
        "1 for a process that reports through the library, and 0 for one that only NVML lists.";
}
