//! Wall time and call stacks, from a region to every output.

mod advice;
mod counters;
mod intervals;
mod pprof;
mod privacy;
mod views;

use serde_json::{Value, from_value, json};
use warpmeter::analysis::report::Report;
use warpmeter::model::snapshot::{Process, Snapshot, StateSeconds};
use warpmeter::model::time_split::KernelTimes;
use warpmeter_proto::GpuState;

/// The fake job's steps for a loop that computes for 30% of its time, and loads data for 60%. It is so old that the time
/// which a test takes changes no figure.
const STARVED: &str = "name=train age=100000 card=1,132,NVIDIA_H200 \
    nvidia=nvjet shape=132 launch=30000 time=1000000000 time=1000000000 \
    operation=gemm,bf16,tensor_bf16,8192x4096x1024 calls=30000,1.9788e19,1e10 state=Busy,30000 \
    at=/src/train.py:40:<module>;/src/net.py:12:forward;/env/site-packages/torch/nn/linear.py:125:forward site=2 \
    at=/src/train.py:41:<module>;/env/site-packages/torch/autograd/graph.py:829:backward site=1 \
    at=/src/train.py:38:<module>;/env/site-packages/torch/utils/data/dataloader.py:734:__next__ state=HostWork,60000 \
    at=/src/train.py:43:<module> state=Synchronization,10000 \
    copy=PageableToDevice,3072 copy=PinnedToDevice,1024 waits=1200 allocations=1";

/// Frames of installed packages.
const TORCH: &str = "/env/site-packages/torch/_tensor.py";
const LOADER: &str = "/env/site-packages/torch/utils/data/dataloader.py";
const JAX: &str = "/env/site-packages/jax/_src/api.py";
const CUPY: &str = "/env/site-packages/cupy/_core/core.py";
const OTHER: &str = "/env/site-packages/other/api.py";

/// A running process that has spent so many seconds in each state, and is busy with one kernel.
///
/// In each state it is in `package`, called from a line of its own: see [`line_of`].
fn process(seconds: &[(GpuState, f64)], package: &str) -> Process {
    let of = |state| seconds.iter().filter(|it| it.0 == state).map(|it| it.1).sum::<f64>();
    let (wall, busy) = (GpuState::ALL.map(of).iter().sum::<f64>(), of(GpuState::Busy));
    let mut frames = vec![json!({"file": package, "line": 1, "function": "call"})];
    frames.extend(
        GpuState::ALL.map(|state| json!({"file": "/src/train.py", "line": line_of(state), "function": "step"})),
    );
    let nodes = (0..GpuState::COUNT).flat_map(|index| [json!([null, index + 1]), json!([2 * index, 0])]);
    let stacks = |state: GpuState| json!([[2 * state as usize + 1, of(state)]]);
    let (time, launches) = (json!(busy), (100.0 * wall) as u64);
    let shape = json!({"launches": launches, "gpu_time_seconds": time, "stacks": stacks(GpuState::Busy)});
    let observed = json!({
        "samples": (25.0 * wall) as u64, "seconds": StateSeconds::from_fn(of),
        "stacks": GpuState::ALL.map(stacks), "pageable_seconds": of(GpuState::Copying),
        "pageable_stacks": stacks(GpuState::Copying),
        "copies": {"pageable_to_device": {"bytes": (5e9 * of(GpuState::Copying)) as u64}},
    });
    let process = json!({
        "pid": 7, "name": "app", "running": true, "wall_seconds": wall, "launches": launches, "gpu_time_seconds": time,
        "waits": 100 * launches, "allocations": launches, "devices": [{"device": "A", "observed": observed}],
        "kernels": [{"name": "k", "device": "A", "launches": launches, "gpu_time_seconds": time, "shapes": [shape]}],
        "call_tree": {"frames": frames, "nodes": Value::from_iter(nodes)},
    });
    let mut process: Process = from_value(process).unwrap();
    process.split_time(|_| KernelTimes { compute: busy, ..KernelTimes::default() });
    process
}

fn line_of(state: GpuState) -> u32 {
    100 + state as u32
}

/// With verdicts and advice.
fn report_on(processes: Vec<Process>) -> Report {
    let snapshot = Snapshot { processes, ..Snapshot::default() };
    let mut report = Report { snapshot, run_seconds: Some(10.0), ..Report::default() };
    report.refresh_advice();
    report
}
