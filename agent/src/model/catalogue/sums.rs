//! The counters of a process on a device, and of a kernel. Each exports one cumulative [`Sum`], but for FLOPs,
//! which have one for each type.

use warpmeter_proto::{CopyKind, Counter, FlopType};

use crate::model::cumulative::{Sum, Sums};
use crate::model::labels::Labels;
use crate::model::metric::{Group, Kind, Metric};
use crate::model::series::{Each, Labelled, Points, Row, Series, by};
use crate::model::snapshot::{IdleCauses, TimeSplit};

#[derive(Clone, Copy, Debug)]
pub struct SumRow {
    pub sum: Sum,
    /// What follows `process.gpu.` or `gpu.kernel.` in its metrics' names.
    pub name: &'static str,
    pub process: Metric,
    /// `None` if kernels do not export it.
    pub kernel: Option<Metric>,
}

/// Whose series export a sum. Those of kernels are many, so they have only the sums that say something of one kernel.
enum Scope {
    Process,
    ProcessAndKernel,
}

macro_rules! sums {
    ($($sum:ident = $name:literal, $scope:ident, $unit:literal, $help:literal;)*) => {
        &[$(SumRow {
            sum: Sum::$sum,
            name: $name,
            process: counter(concat!("process.gpu.", $name), $unit, $help, Group::Process),
            kernel: match Scope::$scope {
                Scope::Process => None,
                Scope::ProcessAndKernel => Some(counter(concat!("gpu.kernel.", $name), $unit, $help, Group::Kernel)),
            },
        }),*]
    };
}

static LAUNCH_SUMS: &[SumRow] = sums! {
    Launches = "launches", ProcessAndKernel, "{launch}", "Kernel launches, graph nodes included.";
    Time = "time", ProcessAndKernel, "s", "GPU time of the kernels that have been timed.";
};

/// A row for each [`Counter`].
static COUNT_SUMS: [SumRow; Counter::COUNT] = {
    let mut rows = [count_row(Counter::PRIMARY); Counter::COUNT];
    let mut index = 0;
    while index < Counter::COUNT {
        rows[index] = count_row(Counter::ALL[index]);
        index += 1;
    }
    rows
};

static TIME_SUMS: &[SumRow] = sums! {
    OccupancyTime = "occupancy_time", ProcessAndKernel, "s", "GPU time for which achieved occupancy is known.";
    OccupiedTime = "occupied_time", ProcessAndKernel, "s", "That time, multiplied by achieved occupancy.";
    CoveredTime = "covered_time", Process, "s", "GPU time of the kernels that have counts.";
    LaunchesWithTime = "launches_with_time", Process, "{launch}", "Launches that GPU time includes.";
    AllowanceTime = "allowance_time", Process, "s", "GPU time for which theoretical occupancy is known.";
    AllowedTime = "allowed_time", Process, "s", "That time, multiplied by theoretical occupancy.";
    CommunicationTime = "communication_time", Process, "s",
        "GPU time of communication libraries, such as NCCL. Absent without any.";
    FlopsCoveredTime = "flops_covered_time", Process, "s",
        "GPU time of the launches whose FLOPs are known. Over time less communication_time, it is flops_coverage.";
    TensorTime = "tensor_time", Process, "s",
        "Tensor FLOPs over their types' dense peaks. Its rate is tensor_utilization. Absent on a card of unknown peak.";
    UpperBoundFlops = "upper_bound_flops", Process, "{flop}",
        "The part of flops that masks or lengths on the device may have spared. Absent without any.";
    StarvedTime = "starved_time", Process, "s",
        "The part of wall_time in which a loop leaves the GPU idle for the host's work or input. Pauses and a server's \
        waits for requests are not in it.";
};

metrics! { WALL_TIME, Process, Sums:
    SPLIT_WALL_TIME = "process.gpu.wall_time", Counter, "s",
        "Sampled wall time, by gpu.activity: compute, communication, copies or idle. Idle time also has gpu.idle.cause.",
        |sums| wall_time(sums);
    VERDICT_TIME = "process.gpu.verdict_time", Counter, "s",
        "Sampled wall time, by gpu.bound_by, which is the verdict on the last 10 to 20 s, or since the last export if that \
        is longer: compute, memory, host, launches, copies, communication or idle. Pauses and hangs are idle.",
        |sums| by("gpu.bound_by", Sum::BY_VERDICT.map(|(sum, _, name)| (name, sums[sum])));
    COPIED_BYTES = "process.gpu.copied_bytes", Counter, "By",
        "Bytes that its calls have copied, by gpu.copy.direction (to_device, from_device or on_device) and, for the \
        first two, gpu.copy.host_memory (pinned or pageable).",
        |sums| copied_bytes(sums);
}

fn wall_time(sums: &Sums) -> impl Points + use<> {
    let activity = |name| Labels::NONE.with("gpu.activity", name);
    let working = TimeSplit::default().parts().into_iter().zip(Sum::ACTIVITIES.map(|sum| sums[sum]));
    let idle = IdleCauses::default().parts().into_iter().zip(Sum::IDLE_CAUSES.map(|sum| sums[sum]));
    let working = working.map(move |((name, _), seconds)| Labelled(activity(name), seconds));
    let idle = idle.map(move |((cause, _), seconds)| Labelled(activity("idle").with("gpu.idle.cause", cause), seconds));
    Each(working.chain(idle))
}

fn copied_bytes(sums: &Sums) -> impl Points + use<> {
    let labelled = |kind: CopyKind| {
        let (direction, host_memory) = kind.names();
        let labels = Labels::NONE.with("gpu.copy.direction", direction);
        let labels = host_memory.map_or(labels, |memory| labels.with("gpu.copy.host_memory", memory));
        Labelled(labels, sums[Sum::CopiedBytes(kind)])
    };
    Each(CopyKind::ALL.map(labelled).into_iter())
}

metrics! { PROCESS_FLOPS, Process, Sums:
    FLOPS = "process.gpu.flops", Counter, "{flop}",
        "Floating-point operations executed in flops_covered_time, for each gpu.flop.type that has occurred.",
        |sums| by("gpu.flop.type", FlopType::ALL.map(|kind| (kind.name(), sums[Sum::Flops(kind)])));
}

metrics! { KERNEL_FLOPS, Kernel, Sums:
    FLOPS_OF_KERNEL = "gpu.kernel.flops", Counter, "{flop}",
        "Floating-point operations of all types together. Absent without any.",
        |sums| sums.flops();
}

/// The sums that come from hardware counters.
pub static HW_SUMS: &[SumRow] = sums! {
    HwWindows = "counters.windows", Process, "{window}", "Windows of hardware counters.";
    HwSeenTime = "counters.seen_time", Process, "s",
        "GPU time inside those windows. Over process.gpu.time, it is the share seen.";
    HwTime = "counters.time", Process, "s", "GPU time for which counts were estimated, at the recent windows' rates.";
    HwWarpInstructions = "counters.warp_instructions", Process, "{instruction}",
        "Instructions executed by warps in that time, in all kernels. It includes what the twins count.";
    HwThreadInstructions = "counters.thread_instructions", Process, "{instruction}",
        "Those executed by threads, likewise.";
    HwSectors = "counters.sectors", Process, "{sector}",
        "32-byte sectors that global loads and stores touched, likewise.";
    HwOccupiedTime = "counters.occupied_time", Process, "s", "That time, multiplied by achieved occupancy.";
};

/// All exported sums but [`HW_SUMS`].
pub fn process_sums() -> impl Iterator<Item = &'static SumRow> {
    LAUNCH_SUMS.iter().chain(&COUNT_SUMS).chain(TIME_SUMS)
}

pub fn kernel_sums() -> impl Iterator<Item = (Sum, &'static Metric)> {
    process_sums().filter_map(|row| Some((row.sum, row.kernel.as_ref()?)))
}

const fn count_row(counted: Counter) -> SumRow {
    let info = counted.info();
    SumRow {
        sum: Sum::Count(counted),
        name: info.name,
        process: counter(info.process_metric, info.unit, info.help, Group::Process),
        kernel: Some(counter(info.kernel_metric, info.unit, info.help, Group::Kernel)),
    }
}

const fn counter(name: &'static str, unit: &'static str, help: &'static str, group: Group) -> Metric {
    Metric { name, unit, kind: Kind::Counter, help, group }
}
