//! Each rule, on figures that should trip it and on the nearest that should not.

use serde_json::{Value, from_value, json};
use warpmeter::analysis::advice::{self, Finding, Kind};
use warpmeter::analysis::report::Report;
use warpmeter::model::snapshot::KernelShape;

use crate::support::*;

/// The fake job's steps for a kernel that takes 0.2 s and touches four times the sectors that it needs.
pub const SCATTERED: &str = "device=1 kernel=gather shape=4096 launch=1000 count=1000,32000,2000,500,0,0 \
    time=200000,70 time=200000,70";

/// Ten seconds of one healthy kernel on an H200, with changes given as JSON pointers. `/k` is its one shape.
fn advise(changes: Value) -> Vec<Finding> {
    let shape = json!({
        "blocks": 4096, "threads": 256, "launches": 10_000, "gpu_time_seconds": 8.0, "theoretical_occupancy": 1.0,
        "occupancy_limiter": "warps", "warp_instructions": 1e11 as u64, "thread_instructions": 32e11 as u64,
        "sectors": 1e11 as u64, "coalescence": 1.0, "branch_divergence": 0.0,
    });
    let mut all = json!({
        "schema": 1, "k": shape, "host": {"io_pressure": {"some_mean": 0.0}, "memory_pressure": {"some_mean": 0.0}},
        "devices": [{"uuid": "A", "multiprocessors": 132, "utilization": {"now": 0.8, "mean": 0.8, "peak": 0.9}}],
        "p": {"pid": 7, "name": "app", "running": true, "wall_seconds": 10.0, "launches": 10_000, "gpu_time_seconds": 8.0,
            "devices": [{"device": "A", "memory_bytes": 1_u64 << 33}]},
    });
    for (pointer, value) in changes.as_object().unwrap() {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        all.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    let time = all["k"]["gpu_time_seconds"].clone();
    all["p"]["kernels"] = json!([{"name": all.get("name").unwrap_or(&json!("k")), "device": "A", "timed_launches": 9, "gpu_time_seconds": time, "shapes": [all["k"]]}]);
    all["processes"] = json!([all["p"]]);
    advice::find(&from_value(all).unwrap(), 10.0)
}

/// Checks that the changes give one finding, and that each of `mends` on top of them leaves none.
#[track_caller]
fn check(changes: Value, kind: Kind, seconds: Option<f64>, words: &str, mends: Value) {
    let found = advise(changes.clone());
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.kind)), [kind], "{found:#?}");
    assert_like(&json!(found[0].seconds_at_stake), json!(seconds));
    assert_has(&format!("{} {} {}", found[0].headline(), found[0].evidence, found[0].suggestion), words);
    for (pointer, value) in mends.as_object().unwrap() {
        let mut mended = changes.clone();
        mended[pointer] = value.clone();
        assert_eq!(advise(mended), [], "with {pointer}");
    }
}

#[test]
fn scattered_access_matters_if_memory_sets_the_pace() {
    let mends = json!({"/k/coalescence": 0.6, "/k/sectors": 1e9 as u64, "/k/gpu_time_seconds": 1.0, "/k/warp_instructions": null});
    check(json!({"/k/coalescence": 0.25}), Kind::ScatteredAccess, Some(6.0), "touches 4.0 times", mends);
    for (name, words) in
        [("k", "shared memory"), ("at::native::copy", ".contiguous()"), ("loop_add_fusion", "last axis")]
    {
        check(json!({"/k/coalescence": 0.25, "/name": name}), Kind::ScatteredAccess, Some(6.0), words, json!({}));
    }
}

#[test]
fn scattered_access_does_not_matter_if_the_needed_bytes_already_take_the_bandwidth() {
    let changes = json!({"/k/coalescence": 0.25, "/k/ideal_sectors": 2.5e10 as u64,
        "/p/devices/0/peaks": {"memory_bytes_per_second": 2e11}});
    let mends = json!({"/p/devices/0/peaks": {"memory_bytes_per_second": 1.1e11}});
    check(changes, Kind::ScatteredAccess, Some(4.0), "touches 4.0 times", mends);
}

#[test]
fn one_slow_first_launch_makes_no_finding() {
    let shape = |launches: u64, seconds: f64| json!({"blocks": 1, "threads": 32, "launches": launches, "gpu_time_seconds": seconds});
    let advise = |later_seconds: f64| {
        let kernel = json!({"device": "A", "timed_launches": 3, "gpu_time_seconds": 0.6 + later_seconds,
            "shapes": [shape(7, later_seconds), shape(1, 0.6)]});
        let process = json!({"wall_seconds": 9.0, "gpu_time_seconds": kernel["gpu_time_seconds"], "kernels": [kernel]});
        let all = json!({"schema": 1, "devices": [{"uuid": "A", "multiprocessors": 132}], "processes": [process]});
        Vec::from_iter(advice::find(&from_value(all).unwrap(), 9.0).iter().map(|it| it.kind))
    };
    assert_eq!([advise(17e-6), advise(4.0)], [vec![], vec![Kind::SmallGrid]]);
}

#[test]
fn low_occupancy_matters_only_if_the_sm_waits() {
    let limits = [("registers", "by registers"), ("shared_memory", "by shared memory"), ("blocks", "by block size")];
    for (limiter, words) in limits {
        let low = json!({"/k/theoretical_occupancy": 0.25, "/k/occupancy_limiter": limiter});
        let mends = json!({
            "/k/theoretical_occupancy": 0.75, "/k/occupancy_limiter": "warps", "/devices/0/multiprocessors": null,
            // It moves 1.6 TB/s, it is fed by bulk copies, or all its blocks fit at once.
            "/k/sectors": 4e11 as u64, "/k/blocks": 264,
        });
        check(low.clone(), Kind::LowOccupancy, Some(6.0), words, mends);
        check(low, Kind::LowOccupancy, Some(6.0), "400 GB a second", json!({"/k/sectors": 1e9 as u64}));
    }
    // 528 blocks of four warps all fit at once if an SM holds 64 warps, but not if it holds 48 or 32.
    for (capability, findings) in [(90, 0), (100, 0), (75, 1), (86, 1), (89, 1), (120, 1)] {
        let low = json!({"/k/theoretical_occupancy": 0.25, "/k/occupancy_limiter": "registers", "/k/blocks": 528,
            "/k/threads": 128, "/devices/0/compute_capability": capability});
        assert_eq!(advise(low).len(), findings, "{capability}");
    }
    // As flash attention on an H200: 12.5% of the warps, and 300 G instructions a second.
    let busy = json!({"/k/theoretical_occupancy": 0.125, "/k/occupancy_limiter": "registers",
        "/k/warp_instructions": 24e11 as u64, "/k/thread_instructions": 768e11 as u64, "/k/sectors": 24e10 as u64});
    assert_eq!(advise(busy), []);
}

#[test]
fn a_small_grid_matters_if_it_runs_long_and_alone() {
    let mends =
        json!({"/k/blocks": 128, "/k/launches": 1_000_000, "/p/wall_seconds": 2.0, "/devices/0/multiprocessors": 40});
    check(json!({"/k/blocks": 33}), Kind::SmallGrid, Some(6.0), "33 blocks for 132", mends);
}

#[test]
fn divergence_matters_if_it_idles_lanes() {
    let split = json!({"/k/branch_divergence": 0.25, "/k/thread_instructions": 8e11 as u64});
    let mends = json!({"/k/thread_instructions": 30e11 as u64, "/k/threads": 8, "/k/branch_divergence": 0.0});
    check(split, Kind::Divergence, Some(6.0), "8.0 of 32 lanes", mends);
}

#[test]
fn a_loop_is_launch_bound_if_the_gpu_waits_between_many_launches() {
    let tiny = json!({"/p/launches": 1_000_000, "/p/gpu_time_seconds": 2.0, "/k/gpu_time_seconds": 2.0});
    let mends = json!({"/p/gpu_time_seconds": 9.0, "/p/launches": 10_000, "/p/exact": "timing", "/p/launches_without_time": 500_000});
    check(tiny, Kind::LaunchBound, Some(8.0), "100 k kernels a second of 2.00 us", mends);
}

#[test]
fn a_loop_whose_gpu_was_seen_to_be_busy_is_not_launch_bound() {
    let slow = json!({"/p/launches": 1_000_000, "/p/gpu_time_seconds": 2.0, "/k/gpu_time_seconds": 2.0});
    let seen = json!({"/p/devices/0/observed": {"samples": 9, "seconds": {"busy": 9.0}}});
    check(slow, Kind::LaunchBound, Some(8.0), "100 k kernels a second", seen);
}

#[test]
fn communication_matters_unless_it_is_hidden() {
    let mends = json!({"/p/communication_seconds": 1.0, "/p/gpu_time_seconds": 13.5});
    check(json!({"/p/communication_seconds": 4.0}), Kind::Communication, Some(4.0), "4.00 s of its 8.00 s", mends);
}

#[test]
fn pressure_matters_if_a_working_gpu_is_underused() {
    for (memory, io, words) in
        [(0.0, 0.5, "by storage"), (0.5, 0.0, "by memory pressure"), (0.3, 0.5, "by memory reclaim")]
    {
        let pressed = json!({"/host/memory_pressure/some_mean": memory, "/host/io_pressure/some_mean": io, "/devices/0/utilization/mean": 0.3});
        check(pressed, Kind::Starved, Some(5.0), words, json!({"/devices/0/utilization/mean": 0.9, "/p/devices": []}));
    }
}

#[test]
fn clocks_matter_if_they_are_held_for_long() {
    let held = json!({"/devices/0/throttled_seconds": 8.0, "/devices/0/clock_state": "THROTTLED", "/devices/0/clock_reasons": 8,
        "/devices/0/graphics_clock_mhz": 500, "/devices/0/max_graphics_clock_mhz": 2000});
    check(
        held,
        Kind::Throttled,
        Some(6.0),
        "500 of 2000 MHz: hw_slowdown",
        json!({"/devices/0/throttled_seconds": 1.0}),
    );
    check(
        json!({"/devices/0/locked_seconds": 4.0}),
        Kind::Throttled,
        Some(4.0),
        "--reset-gpu-clocks",
        json!({"/p/devices": []}),
    );
}

#[test]
fn memory_matters_if_much_is_held_and_nothing_runs() {
    let mends = json!({"/p/devices/0/memory_bytes": 1 << 29, "/p/wall_seconds": 3.0, "/p/running": false, "/p/devices/0/utilization": 1.0});
    check(json!({"/p/launches": 0}), Kind::IdleMemory, None, "holds 8.00 GiB", mends);
    let others = json!([{"pid": 9, "name": "notebook", "devices": [{"device": "A", "memory_bytes": 1_u64 << 31}]}]);
    let idle = json!({"/unmeasured_processes": others, "/devices/0/utilization/peak": 0.0});
    check(idle, Kind::IdleMemory, None, "notebook (PID 9)", json!({"/devices/0/utilization/peak": 0.01}));
}

#[test]
fn findings_are_ranked_by_the_time_at_stake() {
    let found =
        advise(json!({"/k/coalescence": 0.25, "/p/communication_seconds": 3.0, "/devices/0/throttled_seconds": 7.0}));
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| it.kind)),
        [Kind::Throttled, Kind::ScatteredAccess, Kind::Communication]
    );
}

/// The report has no sizes of launch, so each kernel is given the worst grid for the rule in question.
#[test]
fn a_training_run_on_an_h200_gets_none() {
    let sample = std::fs::read(repository().join("tests/agent/stored/train-h200.json")).unwrap();
    let mut snapshot = serde_json::from_slice::<Report>(&sample).unwrap().snapshot;
    snapshot.devices[0].multiprocessors = Some(132);
    for blocks in [1, 1 << 20] {
        for kernel in &mut snapshot.processes[0].kernels {
            let (theoretical_occupancy, occupancy_limiter) =
                (kernel.theoretical_occupancy, kernel.occupancy_limiter.clone());
            kernel.shapes = vec![KernelShape {
                stacks: Vec::new(),
                blocks,
                threads: 256,
                totals: kernel.totals.clone(),
                theoretical_occupancy,
                occupancy_limiter,
                outside_calls: false,
            }];
        }
        assert_eq!(advice::find(&snapshot, 9.0), []);
    }
}

#[test]
fn run_gives_the_same_advice_in_text_json_and_html() {
    let sandbox = Sandbox::new();
    let stderr = stderr_of(&mut sandbox.run_job("--html page.html", &format!("{SCATTERED} offer")));
    let (report, page) = (sandbox.report(), std::fs::read_to_string(sandbox.path("page.html")).unwrap());
    let finding = json!({"kind": "scattered_access", "pid": report["processes"][0]["pid"], "kernel": "gather",
        "device": uuid("GPU", 1), "seconds_at_stake": 0.15, "share_at_stake": 0.75});
    assert_like(&report["advice"], json!([finding]));
    for shown in [stderr, page] {
        assert_has(&shown, "Scattered memory access: gather in job (PID ");
        assert_has(&shown, "up to 150 ms, 75% of its GPU time");
        assert_has(&shown, report["advice"][0]["evidence"].as_str().unwrap());
    }
    assert!(!stderr_of(&mut sandbox.run_job("", &format!("{} offer", crate::WORK))).contains("Advice"));
    assert_like(&sandbox.report(), json!({"advice": [], "interval_seconds": null}));
}
