//! `report`, and the arithmetic of an interval.

use std::fs;
use std::process::Child;

use rustix::process::Signal;
use serde_json::{Value, json};
use warpmeter::analysis::report::Interval;

use crate::support::*;

/// Starts `report` for an hour, and waits until its interval has begun.
fn begin(sandbox: &Sandbox, flags: &str) -> Child {
    let mut command = sandbox.warpmeter(&format!("report --duration 1h --json report.json {flags}"));
    command.stdout(std::process::Stdio::piped()).stderr(fs::File::create(sandbox.path("said")).unwrap());
    let child = command.spawn().unwrap();
    eventually("it measures", || fs::read_to_string(sandbox.path("said")).unwrap().contains("measuring").then_some(()));
    child
}

fn job(sandbox: &Sandbox, steps: &str) -> (Running, u32) {
    let mut job = Running::start(&mut sandbox.job(steps));
    let pid = job.paused();
    let is_listed = || sandbox.snapshot()["processes"].as_array().unwrap().iter().any(|it| it["pid"] == pid);
    eventually("the agent knows it", || is_listed().then_some(()));
    (job, pid)
}

#[test]
fn start_up_is_left_out_and_the_rest_taken_at_the_present_mean() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let start_up = "name=server device=1 kernel=autotune shape=1 launch=50 time=9000000 \
        kernel=serve shape=8 launch=1 time=7000000 shape=8 launch=1000 time=1000 count=100,3200,40,10";
    let later = "again=2 launch=10 time=3000 nccl=gather shape=1 launch=2 time=5000";
    let (mut server, pid) = job(&sandbox, &format!("{start_up} offer=WARPMETER_SOCKET pause {later} pause"));
    let (_idle, _) = job(&sandbox, &format!("name=idle {} offer=WARPMETER_SOCKET pause", crate::WORK));

    let all = begin(&sandbox, "--html page.html");
    server.type_in("\n");
    server.paused();
    signal(all.id(), Signal::INT);
    let output = all.wait_with_output().unwrap();
    assert!(output.status.success());
    // Subtracting totals would give 1,020 us, since the second sample doubled the mean of all 1,010 launches.
    let serve = json!({"name": "serve", "launches": 10, "gpu_time_seconds": 20e-6, "warp_instructions": 1000, "coalescence": 0.25});
    let served = json!({"pid": pid, "launches": 12, "gpu_time_seconds": 30e-6, "communication_seconds": 10e-6,
        "coverage": 2.0 / 3.0, "kernels": [serve, {"name": "gather"}]});
    let idle = json!({"name": "idle", "launches": 0, "gpu_time_seconds": 0.0, "occupancy": null, "kernels": []});
    assert_like(&sandbox.report()["processes"], json!([served, idle]));
    for shown in [text(&output.stdout), fs::read_to_string(sandbox.path("page.html")).unwrap()] {
        assert!(shown.contains("serve") && !shown.contains("autotune"), "{shown}");
    }
}

#[test]
fn with_a_pid_it_ends_when_that_process_does() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let steps = format!("{} offer=WARPMETER_SOCKET pause launch=7", crate::WORK);
    let ((chosen, pid), _other) = (job(&sandbox, &steps), job(&sandbox, &steps));
    refuse(&mut sandbox.warpmeter(&format!("report --pid {pid},1")), 1, "no process with PID 1 is known");
    let report = begin(&sandbox, &format!("--pid {pid}"));
    chosen.finish();
    assert!(report.wait_with_output().unwrap().status.success());
    assert_like(&sandbox.report()["processes"], json!([{"pid": pid, "launches": 7, "running": false}]));
}

#[test]
fn it_needs_no_agent_and_checks_its_flags_first() {
    let sandbox = Sandbox::new();
    sandbox.gpus("gpu=1");
    assert_has(&stdout_of(&mut sandbox.warpmeter("report --duration 1ms")), "no process is running under the library");
    assert!(json_of(&mut sandbox.warpmeter("report --duration 1ms --json /dev/stdout"))["interval_seconds"].is_f64());
    refuse(&mut sandbox.warpmeter("report --duration 1h --json none/x"), 1, "cannot write none/x");
    refuse(&mut sandbox.warpmeter("report --duration 0"), 2, "more than zero");
    refuse(&mut sandbox.warpmeter("report --duration soon"), 2, "not a time");
}

/// The report on snapshots that are ten seconds apart.
fn over(snapshots: &[Value]) -> Value {
    let mut snapshots = snapshots.iter().cloned().zip(10_u64..).map(|(mut snapshot, tens)| {
        (snapshot["schema"], snapshot["unix_nanos"]) = (1.into(), (tens * 10_000_000_000).into());
        serde_json::from_value::<warpmeter::model::snapshot::Snapshot>(snapshot).unwrap()
    });
    let mut interval = Interval::starting_at(&snapshots.next().unwrap());
    snapshots.for_each(|snapshot| interval.observe(&snapshot));
    json!(interval.report())
}

#[test]
fn processes_may_come_and_go_and_the_agent_restart() {
    let process = |pid: u32, instance: u32, wall: f64, launches: u64| {
        let kernel = json!({"symbol": "k", "launches": launches, "shapes": [{"launches": launches}]});
        json!({"pid": pid, "instance": instance, "running": true, "wall_seconds": wall, "launches": launches, "kernels": [kernel]})
    };
    let report = over(&[
        json!({"processes": [process(1, 1, 50.0, 100), process(2, 2, 50.0, 100)]}),
        json!({"processes": [process(1, 1, 60.0, 110), process(2, 2, 60.0, 103), process(3, 3, 5.0, 7), process(4, 4, 90.0, 500)]}),
        json!({"processes": [process(1, 11, 70.0, 120), process(3, 13, 15.0, 9), process(4, 14, 100.0, 501)]}),
    ]);
    let wanted = [(20, 20.0, true), (3, 10.0, false), (9, 15.0, true), (1, 10.0, true)];
    let wanted =
        wanted.map(|(launches, wall, running)| json!({"launches": launches, "wall_seconds": wall, "running": running}));
    assert_like(&report, json!({"interval_seconds": 20.0, "processes": wanted}));
}

#[test]
fn devices_and_pressure_are_those_of_the_interval() {
    let host = |now: f64, mean: f64, readings: u32, stalled: f64| {
        let device = json!({"uuid": "A", "throttled_seconds": 50, "utilization": {"now": now, "mean": mean, "peak": 1.0, "readings": readings}});
        json!({"processes": [], "devices": [device], "host": {"io_pressure": {"some_seconds": stalled}}})
    };
    let report = over(&[host(0.1, 0.9, 100, 70.0), host(0.3, 92.0 / 110.0, 110, 73.0)]);
    let device = json!({"throttled_seconds": 0.0, "utilization": {"mean": 0.2, "peak": 0.3, "readings": 10}});
    assert_like(&report, json!({"devices": [device], "host": {"io_pressure": {"some_mean": 0.3}}, "advice": []}));
}
