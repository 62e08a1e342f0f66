//! What `run` reports.

use rustix::process::Signal;
use serde_json::json;

use crate::WORK;
use crate::support::*;

/// A kernel with a sampled and an unsampled shape, one of NVIDIA's, and one that was declined.
pub const MIXED: &str = "name=trainer device=1 \
    kernel=_ZN3app5scaleIfLi4EEEvPT_ shape=10 launch=4 count=100,3200,40,10,20,2 count=300,9600,120,30,60,6 \
    time=1000,50 time=3000,25 shape=20 launch=3 \
    nvidia=sm90_gemm shape=1 launch=6 time=10000 \
    kernel=odd reason=unknown-instruction shape=1 launch=1 time=20000 \
    kernel=never_launched shape=1 offer";

#[test]
fn totals_are_those_worked_by_hand() {
    let sandbox = Sandbox::new();
    let stderr = stderr_of(&mut sandbox.run_job("", &format!("{MIXED} overhead=1000")));
    let report = sandbox.report();
    // The first shape has 4 launches at a mean of 200 and 2 us, and the second 3 of twice the size.
    let scale = json!({
        "symbol": "_ZN3app5scaleIfLi4EEEvPT_", "name": "app::scale<float, 4>", "device": uuid("GPU", 1),
        "origin": "program", "launches": 7, "samples": 2, "counted_launches": 2, "timed_launches": 2,
        "gpu_time_seconds": 20e-6, "warp_instructions": 2000, "thread_instructions": 64000, "sectors": 800,
        "ideal_sectors": 200, "branches": 400, "divergent_branches": 40, "occupancy": 0.3125,
        "warp_instructions_error": (20_000.0_f64 * 2.0 * 4.0 / 2.0 + 1200.0 * 1200.0).sqrt(),
        "theoretical_occupancy": 0.75, "occupancy_limiter": "registers", "not_counted": null,
    });
    let gemm = json!({
        "name": "sm90_gemm", "origin": "nvidia", "launches": 6, "samples": 0, "gpu_time_seconds": 60e-6,
        "warp_instructions": null, "sectors": null, "occupancy": null, "theoretical_occupancy": 0.75,
        "not_counted": "NVIDIA's own code, which is never rewritten",
    });
    // Its one launch was timed, by events.
    let odd = json!({
        "name": "odd", "gpu_time_seconds_error": 0.6e-6, "gpu_time_seconds_bias": 0.6e-6, "not_counted": "unknown-instruction",
    });
    let wall = report["processes"][0]["wall_seconds"].as_f64().unwrap();
    let process = json!({
        "name": "trainer", "running": false, "launches": 14, "gpu_time_seconds": 100e-6, "warp_instructions": 2000,
        "instructions_per_second": 2000.0 / wall, "overhead": 1e-6 / wall, "occupancy": 0.3125, "coalescence": 0.25,
        "branch_divergence": 0.1, "coverage": 0.2, "launches_without_time": 0, "kernels": [gemm, scale, odd],
    });
    assert_like(&report, json!({"schema": 1, "processes": [process]}));
    assert_has(&stderr, "scale<float, 4>");
    assert_has(&stderr, "1 kernel not counted: unknown-instruction\n    odd\n");
}

#[test]
fn the_text_is_the_stored_one() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 percent=80 used=3221225472 total=85899345920 celsius=61 milliwatts=350500");
    let rare: String = (0..14).map(|n| format!(" kernel=rare{n} shape=1 launch=1000")).collect();
    succeed(&mut sandbox.run_job("", &format!("{MIXED}{rare} unlisted=2 opaque=1")));
    let mut report: warpmeter::analysis::report::Report = serde_json::from_value(sandbox.report()).unwrap();
    let process = &mut report.snapshot.processes[0];
    (process.pid, process.wall_seconds, process.instructions_per_second) = (Some(42), 1.5, Some(1333.0));
    process.workload.user = Some("ada".into());
    (report.snapshot.unix_nanos, report.snapshot.host.name) = (1_800_000_000_000_000_000, Some("node1".into()));
    sandbox.file("report.json", json!(report).to_string());
    assert_stored(
        "tests/agent/stored/report.txt",
        &stdout_of(sandbox.warpmeter("report report.json").env("TZ", "UTC")),
    );
}

#[test]
fn communication_is_shown_apart_if_there_was_any() {
    let sandbox = Sandbox::new();
    assert!(!stderr_of(&mut sandbox.run_job("", &format!("{WORK} offer"))).contains("communication"));
    let stderr =
        stderr_of(&mut sandbox.run_job("", &format!("{WORK} nccl=all_reduce shape=1 launch=3 time=10000 offer")));
    assert_has(&stderr, "GPU time  in communication  instructions/s");
    assert_has(&stderr, "80.0 us           30.0 us");
}

#[test]
fn exact_counts_are_integers_and_have_no_time() {
    let sandbox = Sandbox::new();
    let steps = "device=1 nvidia=gemm shape=1 launch=1 time=900 kernel=small shape=1 launch=1 count=7 \
        kernel=big shape=1 launch=2 count=9007199254740993 count=2 offer";
    assert_has(&stderr_of(&mut sandbox.run_job("--exact", steps)), "--exact=timing gives GPU time");
    let kernels = json!([
        {"name": "big", "warp_instructions": 9_007_199_254_740_995_u64, "warp_instructions_error": 0.0, "samples": 2,
            "gpu_time_seconds": null, "occupancy": null, "coalescence": null},
        {"name": "small"},
        {"name": "gemm", "gpu_time_seconds": 900e-9},
    ]);
    let process = json!({"exact": "counts", "gpu_time_seconds": null, "coverage": null, "kernels": kernels});
    assert_like(&sandbox.report()["processes"], json!([process]));
}

#[test]
fn exact_timing_has_no_counts() {
    let sandbox = Sandbox::new();
    let steps = "device=1 kernel=k shape=1 launch=2 time=100,20 time=300,60 shape=9 launch=1 time=400,70 offer";
    succeed(&mut sandbox.run_job("--exact=timing", steps));
    let kernel = json!({"samples": 3, "gpu_time_seconds": 800e-9, "occupancy": 0.6, "warp_instructions": null,
        "not_counted": "--exact=timing measures time and occupancy, not counts"});
    let process = json!({"instructions_per_second": null, "coverage": null, "occupancy": 0.6, "kernels": [kernel]});
    assert_like(&sandbox.report()["processes"], json!([process]));
}

#[test]
fn launches_without_time_lower_coverage() {
    let sandbox = Sandbox::new();
    let steps = format!("{WORK} kernel=in_graph shape=1 launch=25 unlisted=5 offer");
    assert_has(&stderr_of(&mut sandbox.run_job("", &steps)), "GPU time leaves out 30 launches");
    let in_graph = json!({"gpu_time_seconds": null, "not_counted": "not sampled: too few launches; try --exact"});
    let process = json!({"launches": 40, "launches_without_time": 30, "unlisted_launches": 5, "coverage": 0.25,
        "gpu_time_seconds": 50e-6, "kernels": [{}, in_graph]});
    assert_like(&sandbox.report()["processes"], json!([process]));

    succeed(&mut sandbox.run_job("", &format!("{WORK} opaque=3 offer")));
    assert_like(&sandbox.report()["processes"], json!([{"opaque_graph_launches": 3, "coverage": null}]));
}

#[test]
fn a_reason_is_dropped_once_the_kernel_has_counts() {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.run_job("", &format!("{WORK} reason=captured offer")));
    assert_like(&sandbox.report()["processes"], json!([{"kernels": [{"not_counted": null}]}]));
}

#[test]
fn a_job_that_is_killed_before_its_offer_is_taken_has_its_counts() {
    let sandbox = Sandbox::new();
    let mut run = Running::start(&mut sandbox.run_job("", &format!("pause {WORK} offer kill")));
    let pid = run.paused();
    signal(run.pid(), Signal::STOP);
    run.type_in("\n");
    let is_zombie = || std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") Z ");
    eventually("the job has ended", || is_zombie().then_some(()));
    signal(run.pid(), Signal::CONT);
    run.finish();
    assert_like(&sandbox.report()["processes"], json!([{"pid": pid, "running": false, "warp_instructions": 1000}]));
}

#[test]
fn three_hundred_children_at_once_are_all_reported() {
    let sandbox = Sandbox::new();
    let script = format!("for i in $(seq 300); do $FAKE_JOB {WORK} offer & done; wait");
    succeed(&mut sandbox.run_script("", &script));
    assert_like(&sandbox.report()["processes"], json!(vec![json!({"launches": 10, "running": false}); 300]));
}

#[test]
fn an_orphan_is_reported_so_far_and_not_waited_for() {
    let sandbox = Sandbox::new();
    let script = format!("($FAKE_JOB {WORK} offer pause sleep=600000 2>&1 &) | head -n 1");
    let output = succeed(&mut sandbox.run_script("", &script));
    let pid = text(&output.stdout).trim().parse().unwrap();
    signal(pid, Signal::KILL);
    assert_like(&sandbox.report()["processes"], json!([{"pid": pid, "running": true, "launches": 10}]));
    assert_has(&text(&output.stderr), "still running");
}

#[test]
fn a_region_offered_again_is_one_process() {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.run_job("", &format!("{WORK} offer close sleep=50 offer launch=5 offer")));
    assert_like(&sandbox.report()["processes"], json!([{"launches": 15}]));
}

#[test]
fn a_program_and_its_successor_by_exec_are_both_reported() {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.run_job("", &format!("name=first {WORK} offer exec name=second {WORK} launch=1 offer")));
    let processes = &sandbox.report()["processes"];
    assert_like(processes, json!([{"name": "first", "launches": 10}, {"name": "second", "launches": 11}]));
    assert_eq!(processes[0]["pid"], processes[1]["pid"]);
}

#[test]
fn wall_time_ends_with_the_process_and_not_with_the_run() {
    let sandbox = Sandbox::new();
    let script = format!("$FAKE_JOB {WORK} offer exec sleep=0 & $FAKE_JOB {WORK} offer close sleep=1500; wait");
    succeed(&mut sandbox.run_script("", &script));
    let report = sandbox.report();
    let mut walls = [0, 1].map(|index| report["processes"][index]["wall_seconds"].as_f64().unwrap());
    walls.sort_by(f64::total_cmp);
    assert!(walls[0] < walls[1] - 0.25 && walls[1] >= 1.5, "{walls:?}");
}

#[test]
fn names_cannot_command_the_terminal() {
    let sandbox = Sandbox::new();
    let name = "a\u{1b}]0;b\u{7}\u{9b}2J\u{202e}\nc";
    let mut run = sandbox.run_job("", "");
    run.args([&format!("name={name}"), "device=1", &format!("kernel={name}"), &format!("reason={name}")]);
    let stderr = stderr_of(run.args(["shape=1", "launch=1", "offer"]));
    let json = std::fs::read_to_string(sandbox.path("report.json")).unwrap();
    for output in [&stderr, &json] {
        assert!(output.chars().all(|c| c == '\n' || c.is_ascii_graphic() || c == ' '), "{output:?}");
        assert!(!output.contains("\nc"));
    }
    assert_like(&sandbox.report()["processes"], json!([{"name": name, "kernels": [{"symbol": name}]}]));
}

#[test]
fn the_largest_values_do_not_overflow() {
    let sandbox = Sandbox::new();
    let most = u64::MAX;
    let shape = format!("shape={most} launch={most} count={most},{most},{most},{most},1,1 time={most},100");
    let steps = format!("device=1 kernel=a {shape} {shape} kernel=b {shape} unlisted={most} overhead={most} offer");
    let stderr = stderr_of(&mut sandbox.run_job("", &steps));
    assert!(!stderr.contains("NaN") && !stderr.contains("inf"), "{stderr}");
    let process = json!({"launches": most, "warp_instructions": most, "coalescence": 1.0, "overhead": 1.0});
    assert_like(&sandbox.report()["processes"], json!([process]));
}

#[test]
fn it_says_why_there_is_nothing_to_report() {
    let sandbox = Sandbox::new();
    let why = |command: &mut std::process::Command, why: &str| {
        assert_has(&stderr_of(command), &format!("warpmeter: nothing to report: {why}"));
        assert_like(&sandbox.report(), json!({"schema": 1, "processes": []}));
    };
    why(&mut sandbox.run_script("", "true"), "NVIDIA's driver was not found");
    let machines = [
        ("driver error=18", "NVML and the loaded driver differ in version"),
        ("driver error=9", "NVML did not start: NVIDIA driver is not loaded"),
        ("", "this machine has no NVIDIA GPU"),
        ("gpu=1", "no process of the program told of a kernel launch"),
    ];
    for (machine, reason) in machines {
        sandbox.gpus(machine);
        why(&mut sandbox.run_script("", "true"), reason);
    }
    why(sandbox.run_script("", "true").env("WARPMETER_DISABLE", "1"), "WARPMETER_DISABLE is set");
}

#[test]
fn a_run_gives_the_devices_mean_activity() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1 gpm=1 sm=80");
    let job = Running::start(&mut sandbox.run_script("", "sleep 1.2; touch halfway; sleep 1.2"));
    eventually("the job is halfway", || sandbox.path("halfway").exists().then_some(()));
    sandbox.gpus("gpu=1 gpm=1 sm=20");
    assert!(job.finish().status.success());
    let activity = sandbox.report()["devices"][0]["sm_activity"].as_f64().unwrap();
    assert!(activity > 0.2 && activity < 0.8, "{activity}");
}
