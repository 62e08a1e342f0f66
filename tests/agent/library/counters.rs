//! Windows of hardware counters. The fake driver aborts at a twin in a window, and at an edge that is not safe.

use std::fs::File;

use rustix::fs::{FlockOperation, flock};
use serde_json::{Value, json};

use super::built::built;
use super::rig::*;
use crate::support::*;

const WARPS: u64 = 8;

/// Its windows are frequent, and the file `counters` is locked during each.
fn start(sandbox: &Sandbox, host: Host) -> Running {
    let host = host.with("WARPMETER_BUDGET", "100").with("FAKE_CUPTI_LOCK", sandbox.path("counters"));
    let mut job = Running::start(&mut host.preloaded(sandbox));
    job.paused();
    job
}

fn with_counters(line: &str) -> Host {
    host(line).with("WARPMETER_HARDWARE_COUNTERS", "1").with("WARPMETER_CUPTI", built("fake-cupti.so"))
}

/// The first process, once each of so many has had so many windows.
#[track_caller]
fn await_windows(sandbox: &Sandbox, processes: usize, windows: u64) -> Value {
    eventually("windows", || {
        let all = sandbox.snapshot()["processes"].as_array()?.clone();
        let served = all.iter().filter(|it| it["hardware_counters"]["windows"].as_u64() >= Some(windows));
        (served.count() == processes).then(|| all[0].clone())
    })
}

#[track_caller]
fn await_reason(sandbox: &Sandbox, why: &str) -> Value {
    eventually(why, || {
        let process = sandbox.snapshot()["processes"][0].clone();
        process["hardware_counters"]["not_counted"].as_str()?.contains(why).then_some(process)
    })
}

/// Gives what it said on stderr.
#[track_caller]
fn ends_well(job: Running) -> String {
    let output = job.finish();
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stderr)
}

fn take_counters(sandbox: &Sandbox) -> File {
    let file = File::create(sandbox.path("counters")).unwrap();
    eventually("the counters are free", || flock(&file, FlockOperation::NonBlockingLockExclusive).ok());
    file
}

#[test]
fn windows_give_the_totals_of_all_launches_and_leave_the_twins_figures_alone() {
    for how in ["plain", "graph"] {
        let sandbox = Sandbox::new();
        let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        let job = start(&sandbox, with_counters(&format!("linked steps {how} 4")).with("FAKE_CUDA_MICROS", "500"));
        let process = await_windows(&sandbox, 1, 2);
        let (found, launches) = (&process["hardware_counters"], process["launches"].as_u64().unwrap());
        // The fake's counters say 100 for a warp, and its twins 10.
        for (field, each) in [("warp_instructions", 100), ("thread_instructions", 3200), ("sectors", 12)] {
            let ratio = found[field].as_f64().unwrap() / (launches * WARPS * each) as f64;
            assert!((ratio - 1.0).abs() < 0.05, "{field}: {process:#}");
        }
        assert_like(found, json!({"occupancy": 0.25, "not_counted": null}));
        assert!((0.001..0.5).contains(&found["seen_share"].as_f64().unwrap()), "{found:#}");
        assert_like(&process, counts(launches));
        assert_eq!(ends_well(job), "");
    }
}

#[test]
fn a_window_with_blocks_that_were_not_launched_is_dropped_unless_the_one_before_had_as_many() {
    for (surpluses, each) in [("31", 100), ("381", 100), ("3", 300)] {
        let sandbox = Sandbox::new();
        let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        let host = with_counters("linked steps plain 4").with("FAKE_CUDA_MICROS", "500");
        let job = start(&sandbox, host.with("FAKE_CUPTI_SURPLUS", surpluses));
        let process = await_windows(&sandbox, 1, 1);
        let expected = process["launches"].as_u64().unwrap() * WARPS * each;
        let ratio = process["hardware_counters"]["warp_instructions"].as_f64().unwrap() / expected as f64;
        assert!((ratio - 1.0).abs() < 0.05, "{process:#}");
        assert_eq!(ends_well(job), "");
    }
}

#[test]
fn edges_wait_for_captures_threads_and_contexts() {
    let sandboxes = ["captures_beside_launches", "contexts_in_a_row", "bursts 900"].map(|scenario| {
        let sandbox = Sandbox::new();
        (
            sandbox.agent(&mut sandbox.warpmeter("agent")),
            start(&sandbox, with_counters(&format!("linked {scenario}"))),
            sandbox,
        )
    });
    for (_agent, job, sandbox) in sandboxes {
        await_windows(&sandbox, 1, 2);
        assert_eq!(ends_well(job), "");
    }
}

#[test]
fn a_window_that_could_not_end_in_time_frees_the_counters_once_the_gpu_is_idle() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    // At the default budget, the next window is minutes away.
    let host = with_counters("linked stall_in_a_window").with("FAKE_CUPTI_LOCK", sandbox.path("counters"));
    let mut job = Running::start(&mut host.preloaded(&sandbox));
    job.paused();
    await_reason(&sandbox, "idle");
    let _profiler = take_counters(&sandbox);
    assert_eq!(ends_well(job), "");
}

#[test]
fn processes_take_turns_and_wait_for_a_profiler() {
    let sandbox = Sandbox::new();
    let (_agent, profiler) = (sandbox.agent(&mut sandbox.warpmeter("agent")), take_counters(&sandbox));
    let jobs = [(); 3].map(|()| start(&sandbox, with_counters("linked launch_until_input_ends")));
    let process = await_reason(&sandbox, "holds the counters");
    assert_like(&process["hardware_counters"], json!({"warp_instructions": null}));
    drop(profiler);
    await_windows(&sandbox, jobs.len(), 1);
    jobs.into_iter().for_each(|job| assert!(ends_well(job).lines().count() <= 1));
}

#[test]
fn a_live_setting_starts_windows_and_frees_the_counters() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let job =
        start(&sandbox, with_counters("linked launch_until_input_ends").with("WARPMETER_HARDWARE_COUNTERS", "False"));
    sandbox.snapshot_like(json!({"processes": [{"coalescence": 0.5, "hardware_counters": null}]}));
    assert!(!sandbox.path("counters").exists());

    succeed(&mut sandbox.warpmeter("set hardware_counters=true"));
    await_windows(&sandbox, 1, 1);
    succeed(&mut sandbox.warpmeter("set hardware_counters=false"));
    let _profiler = take_counters(&sandbox);
    assert_eq!(ends_well(job), "");
}

#[test]
fn a_process_that_cannot_have_them_says_why_once_and_goes_on_with_twins() {
    let cases = [
        ("WARPMETER_CUPTI", "/nonexistent/libcupti.so.13", "libcupti was not found"),
        ("FAKE_CUPTI_FORBIDDEN", "1", "does not let this user"),
    ];
    for (variable, value, why) in cases {
        let sandbox = Sandbox::new();
        let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        let job = start(&sandbox, with_counters("linked launch_until_input_ends").with(variable, value));
        let counted = await_reason(&sandbox, why)["kernels"][0]["counted_launches"].as_u64();
        let later = || sandbox.snapshot()["processes"][0]["kernels"][0]["counted_launches"].as_u64();
        eventually("more twins", || (later() > counted).then_some(()));
        let said = ends_well(job);
        assert_has(&said, why);
        assert_eq!(said.lines().count(), 1, "{said}");
    }
}
