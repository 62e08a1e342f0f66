//! Made-up hosts for `top` to draw, each as a snapshot at a given second. No figure here was measured.

use serde_json::{Value, from_value, json};
use warpmeter::model::cumulative::{Sum, Sums};
use warpmeter::model::snapshot::Snapshot;
use warpmeter_proto::FlopType;

pub type Scene = fn(u64) -> Snapshot;
pub const ALL: [(&str, Scene); 5] =
    [("server", server), ("spark", spark), ("rack", rack), ("laptop", laptop), ("unknown", unknown)];

/// 2026-01-02 03:04:05 UTC.
const START: u64 = 1_767_323_045;
const GIB: u64 = 1 << 30;

/// A triangle from 0.05 to 0.95, since sines differ in their last digits between machines.
fn wave(step: u64) -> f64 {
    0.05 + (step % 18).abs_diff(9) as f64 / 10.0
}

fn reading(now: f64, peak: f64, second: u64) -> Value {
    json!({"now": now, "mean": now, "peak": peak, "readings": second + 1})
}

fn host(second: u64, cores: u64) -> Value {
    let core = |index: u64| json!({"index": index, "utilization": wave(second + 5 * index), "frequency_mhz": 3100});
    let traffic = json!({"receive_bytes_per_second": 4e7 * wave(second), "transmit_bytes_per_second": 3e6});
    json!({
        "name": "node1.example", "model": "Test Server", "kernel": "6.8.0-test", "uptime_seconds": 93784 + second,
        "load_averages": [1.5, 0.75, 0.25], "cpu_utilization": reading(wave(second), 0.95, second),
        "cores": Vec::from_iter((0..cores).map(core)), "network": traffic,
        "memory": {"total_bytes": 128 * GIB, "free_bytes": 64 * GIB, "cached_bytes": 32 * GIB,
            "swap_total_bytes": 16 * GIB, "swap_used_bytes": GIB},
    })
}

fn gpu(index: u64, second: u64) -> Value {
    json!({
        "uuid": format!("GPU-{index}"), "name": "NVIDIA H200", "index": index, "multiprocessors": 132,
        "utilization": reading(wave(second / 2 + 3 * index), 0.95, second), "clock_state": "PASS",
        "memory_bytes": reading(((30 + index * 37 % 110) * GIB) as f64, 1e11, second), "memory_limit_bytes": 140 * GIB,
        "temperature_celsius": reading((52 + index * 7 % 31) as f64, 83.0, second),
        "power_watts": reading(520.0, 689.0, second), "power_limit_watts": 700, "graphics_clock_mhz": 1980,
        "max_graphics_clock_mhz": 1980, "performance_state": 0, "clock_reasons": 0, "encoder_utilization": 0,
        "decoder_utilization": 0, "sm_activity": 0.61, "sm_occupancy": 0.4, "tensor_activity": 0.2, "dram_activity": 0.3,
        "tensor_utilization": 0.2,
    })
}

/// A kernel's name, its busy share, its occupancy, and for counted ones its coalescence and active lanes.
type Work = (&'static str, f64, f64, Option<(f64, f64)>);

/// A process on one GPU that has launched each kernel 1,000 times a second for a minute: its report and its counters.
fn process(pid: u64, name: &str, device: u64, second: u64, work: &[Work]) -> (Value, Value) {
    let (wall, device) = ((60 + second) as f64, format!("GPU-{device}"));
    let kernel = |(name, busy, occupancy, counts): &Work| {
        let count = |each: Option<f64>| each.map(|each| (each * 1e11 * busy * wall).round() as u64);
        let (coalescence, lanes) = counts.unzip();
        let mut kernel = json!({
            "launches": 1000 * wall as u64, "gpu_time_seconds": busy * wall, "occupancy": counts.map(|_| occupancy),
            "warp_instructions": count(counts.map(|_| 1.0)), "thread_instructions": count(lanes),
            "sectors": count(counts.map(|_| 1.0)), "ideal_sectors": count(coalescence), "coalescence": coalescence,
            "branches": count(counts.map(|_| 0.1)), "divergent_branches": count(lanes.map(|it| (32.0 - it) / 1000.0)),
            "branch_divergence": lanes.map(|it| (32.0 - it) / 100.0), "blocks": 4096, "threads": 256,
            "theoretical_occupancy": occupancy, "occupancy_limiter": "registers",
        });
        kernel["shapes"] = json!([kernel]);
        let why = counts.is_none().then_some("it is part of an NVIDIA library, which may not be rewritten");
        let more = json!({"symbol": name, "name": name, "device": device, "timed_launches": 40, "not_counted": why,
            "counted_launches": if why.is_some() { 0 } else { 38 }});
        merged(kernel, more)
    };
    let kernels = Vec::from_iter(work.iter().map(kernel));
    let sum = |field: &str| kernels.iter().filter_map(|kernel| kernel[field].as_f64()).sum::<f64>();
    let covered = |weight: fn(&Work) -> f64| work.iter().filter(|it| it.3.is_some()).map(weight).sum::<f64>() * wall;
    let counts =
        ["warp_instructions", "thread_instructions", "sectors", "ideal_sectors", "branches", "divergent_branches"];
    let (launches, time, counted) = (sum("launches"), sum("gpu_time_seconds"), covered(|it| it.1));
    let rest = [launches, launches, time, counted, counted, covered(|it| it.1 * it.2), sum("warp_instructions")];
    let usage = json!({"device": device, "memory_bytes": (pid % 40 + 2) * GIB});
    let both =
        json!({"pid": pid, "instance": pid, "name": name, "running": true, "wall_seconds": wall, "cpu_cores": 1.02});
    let report = json!({"user": "user1", "launches": launches as u64, "gpu_time_seconds": time, "devices": [usage], "kernels": kernels});
    let counters = json!({"workload": {"user": "user1"}, "devices": [{"usage": usage, "sums": ([&counts.map(sum)[..], &rest].concat())}]});
    (merged(both.clone(), report), merged(both, counters))
}

/// Gives a process of [`TRAINING`] the FLOPs of its first kernel, which library calls launch.
fn with_flops((mut report, mut counters): (Value, Value)) -> (Value, Value) {
    const PEAK: f64 = 989.4e12;
    let kernel = &mut report["kernels"][0];
    let seconds = kernel["gpu_time_seconds"].as_f64().unwrap();
    let flops = 0.7 * PEAK * seconds;
    let more = json!({"flops": {"tensor_bf16": flops}, "flops_source": "call", "operation": "gemm bf16 8192x4096x1024",
        "calls": {"launches": kernel["launches"], "kind": "gemm", "input_type": "bf16"}});
    *kernel = merged(kernel.take(), more);
    report["devices"][0]["peaks"] = json!({"flops_per_second": {"tensor_bf16": PEAK}});
    let mut sums: Sums = from_value(counters["devices"][0]["sums"].take()).unwrap();
    for (sum, amount) in [
        (Sum::Flops(FlopType::TensorBf16), flops),
        (Sum::TimelyFlops, flops),
        (Sum::TensorTime, flops / PEAK),
        (Sum::TimelyTensorTime, flops / PEAK),
        (Sum::FlopsCoveredTime, seconds),
    ] {
        sums.add(sum, amount);
    }
    counters["devices"][0]["sums"] = json!(sums);
    (report, counters)
}

fn merged(mut value: Value, more: Value) -> Value {
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    value
}

fn snapshot(second: u64, processes: Vec<(Value, Value)>, fields: Value) -> Snapshot {
    let (processes, counters): (Vec<_>, Vec<_>) = processes.into_iter().unzip();
    let base = json!({"schema": 1, "unix_nanos": (START + second) * 1_000_000_000, "processes": processes});
    Snapshot { counters: from_value(counters.into()).unwrap(), ..from_value(merged(base, fields)).unwrap() }
}

const TRAINING: [Work; 3] = [
    ("nvjet_sm90_tst_256x128", 0.4, 0.19, None),
    ("at::native::layer_norm<float, 4>", 0.3, 0.75, Some((0.9, 30.0))),
    ("at::native::reduce_kernel<128, 4>", 0.1, 0.56, Some((1.0, 32.0))),
];

/// Two GPUs, a healthy job, two wasteful ones and one without the library.
pub fn server(second: u64) -> Snapshot {
    let processes = vec![
        with_flops(process(4110, "python3", 0, second, &TRAINING)),
        process(
            5202,
            "particles",
            1,
            second,
            &[("weigh", 0.4, 0.8, Some((0.22, 32.0))), ("move", 0.1, 0.9, Some((1.0, 32.0)))],
        ),
        process(5320, "tracer", 1, second, &[("bounce", 0.3, 0.6, Some((0.8, 11.0)))]),
    ];
    let traffic = json!({"receive_bytes_per_second": 2e9, "transmit_bytes_per_second": 1.9e9});
    let more = json!({
        "driver_version": "580.95.05", "cuda_version": "13.0", "cpu_temperature_celsius": reading(55.0, 71.0, second),
        "memory_pressure": {"level": "LOW"}, "io_pressure": {"some_percent": 1.25, "full_percent": 0.5, "level": "LOW"},
        "interfaces": [merged(json!({"name": "eth0", "up": true, "bits_per_second": 1e11, "receive_errors": 3}), traffic.clone())],
        "rdma_ports": [{"device": "mlx5_0", "port": 1, "state": "ACTIVE", "rate": "400 Gb/sec (4X NDR)", "traffic": traffic}],
    });
    let notebook = json!({"pid": 977, "nvml_pid": 977, "name": "jupyter", "user": "user2", "cpu_cores": 0,
        "devices": [{"device": "GPU-0", "memory_bytes": GIB / 2}]});
    let fields = json!({"host": merged(host(second, 16), more), "devices": [gpu(0, second), gpu(1, second)],
        "unmeasured_processes": [notebook]});
    snapshot(second, processes, fields)
}

/// Unified memory, power rails, and trouble that is being logged.
pub fn spark(second: u64) -> Snapshot {
    let mut host = host(second, 20);
    for (index, core) in host["cores"].as_array_mut().unwrap().iter_mut().enumerate() {
        core["kind"] = ["A725", "X925"][index / 5 % 2].into();
    }
    let more = json!({
        "model": "NVIDIA DGX Spark",
        "memory_pressure": {"some_percent": 24.5, "full_percent": 11.0, "level": "HIGH"},
        "power_rails": {"gpu_watts": reading(21.0, 88.0, second), "input_watts": 120.5, "system_watts": 110,
            "system_limit_watts": 231, "prochot": true, "limit_level": 1, "junction_rise_celsius": 8.5},
    });
    let gpu = json!({
        "uuid": "GPU-0", "name": "NVIDIA GB10", "unified_memory": true, "utilization": reading(0.96, 0.96, second),
        "memory_bytes": reading(1.2e11, 1.2e11, second), "memory_limit_bytes": 128 * GIB, "clock_state": "THROTTLED",
        "temperature_celsius": reading(84.0, 86.0, second), "power_watts": reading(21.0, 88.0, second),
        "graphics_clock_mhz": 611, "max_graphics_clock_mhz": 3003, "clock_reasons": 8, "throttled_seconds": second,
    });
    let fields = json!({
        "host": merged(host, more), "devices": [gpu],
        "alarms": [{"kind": "prochot"}, {"kind": "memory_pressure", "level": "HIGH"}],
        "anomaly_log": {"folder": "/logs", "incident": "/logs/20260102_030405"},
        "unmeasured_processes": [{"pid": 31, "nvml_pid": 31, "name": "vllm", "user": "user1", "cpu_cores": 2.5,
            "devices": [{"device": "GPU-0", "memory_bytes": 90 * GIB, "utilization": 0.96}]}],
    });
    snapshot(second, Vec::new(), fields)
}

/// 64 GPUs, of which one is lost and one is sliced, and 224 cores.
pub fn rack(second: u64) -> Snapshot {
    let mut devices = Vec::from_iter((0..64).map(|index| gpu(index, second)));
    devices[5] = json!({"uuid": "GPU-5", "name": "NVIDIA H200", "index": 5, "state": "lost", "xids": [{"code": 79}]});
    let slice = json!({"uuid": "MIG-1", "parent": "GPU-63", "index": 63, "mig_id": 2, "mig_profile": "1g.18gb",
        "memory_bytes": reading(1e9, 1e9, second), "memory_limit_bytes": 18 * GIB});
    devices.push(slice);
    let rank = |index: u64| {
        let (report, mut counters) = process(7000 + index, "python3", index + 8, second, &TRAINING);
        counters["workload"]["slurm_job"] = "8812".into();
        (report, counters)
    };
    let fields = json!({"host": host(second, 224), "devices": devices, "alarms": [{"kind": "gpu_lost"}]});
    snapshot(second, (0..8).map(rank).collect(), fields)
}

/// No driver.
pub fn laptop(second: u64) -> Snapshot {
    let nvml = json!({"name": "nvml", "up": false, "last_error": "NVIDIA's driver was not found"});
    snapshot(second, Vec::new(), json!({"host": host(second, 4), "sources": [nvml]}))
}

/// Nothing can be read, and every name is hostile.
pub fn unknown(second: u64) -> Snapshot {
    const NAME: &str = "界\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\ne\u{301}😀";
    let fields = json!({
        "host": {"name": NAME, "model": NAME, "cores": [{"kind": NAME}], "interfaces": [{"name": NAME}]},
        "devices": [{"uuid": "GPU-0", "name": NAME}],
        "unmeasured_processes": [{"nvml_pid": 5, "user": NAME, "pod": NAME, "devices": [{"device": "GPU-0"}]}],
    });
    snapshot(second, vec![process(1, NAME, 0, second, &[(NAME, 0.5, 0.5, Some((0.1, 32.0)))])], fields)
}
