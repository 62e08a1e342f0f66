//! The exported counters.

use std::collections::BTreeMap;

use super::*;
use crate::daemon::OFFER;
use crate::prometheus::{promtool, values};
use crate::support::*;

/// Each series of a metric, under the values of the labels that say which part of the time or of the copies it is.
fn series(metrics: &str, name: &str) -> BTreeMap<String, f64> {
    let of_line = |line: &str| {
        let (labels, value) = line.strip_prefix(&format!("process_gpu_{name}_total{{"))?.rsplit_once("} ")?;
        let is_wanted =
            |label: &&str| ["gpu_activity", "gpu_idle", "gpu_copy", "gpu_bound"].iter().any(|it| label.starts_with(it));
        let values = labels.split(',').filter(is_wanted).filter_map(|label| label.split('"').nth(1));
        Some((Vec::from_iter(values).join(" "), value.parse().unwrap()))
    };
    metrics.lines().filter_map(of_line).collect()
}

#[test]
fn they_have_the_split_and_only_the_kinds_of_copy_that_occurred() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _job = Running::start(&mut sandbox.job(&format!("{STARVED} state=Pause,5 {OFFER} pause")));
    sandbox.snapshot_like(json!({"processes": [{}]}));
    let metrics = sandbox.metrics();
    let split = json!({
        "compute": 30000.0, "communication": 0.0, "copies": 0.0, "idle host": 60005.0, "idle synchronization": 10000.0,
        "idle launches": 0.0, "idle allocation": 0.0, "idle waiting_for_peers": 0.0,
    });
    assert_eq!(json!(series(&metrics, "wall_time_seconds")), split);
    assert_eq!(json!(series(&metrics, "verdict_time_seconds")), json!({"host": 100000.0, "idle": 5.0}));
    assert_eq!(json!(series(&metrics, "starved_time_seconds")), json!({"": 60000.0}));
    assert_eq!(
        json!(series(&metrics, "copied_bytes")),
        json!({"to_device pageable": 3072.0, "to_device pinned": 1024.0})
    );
    assert_eq!(promtool(&sandbox, &metrics), (String::new(), Some(0)));
}

#[test]
fn they_add_up_and_never_fall_when_estimates_are_revised_or_the_agent_restarts() {
    let sandbox = Sandbox::new();
    // Each stage adds ten seconds. Later samples move earlier busy time from communication to compute, and back.
    let stages = [
        "device=1 kernel=k shape=1 launch=10 time=100000000 nccl=ring shape=1 launch=10 time=900000000 state=Busy,10",
        "again=0 time=9000000000 state=Busy,4 state=HostWait,6",
        "again=0 launch=90 time=1 time=1 state=Busy,1 state=Copying,9",
        "again=1 launch=90 state=Busy,7 state=Peers,3",
    ];
    let mut agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let steps = stages.map(|stage| format!("{stage} close {OFFER} pause")).join(" ");
    let (mut job, mut earlier) = (Running::start(&mut sandbox.job(&steps)), BTreeMap::new());
    for stage in 1..=stages.len() {
        job.paused();
        let now = eventually("the stage is counted", || {
            let now = series(&sandbox.metrics(), "wall_time_seconds");
            if now.values().sum::<f64>() > 10.0 * stage as f64 - 1.0 { Some(now) } else { None }
        });
        assert!(is_near(now.values().sum(), 10.0 * stage as f64), "{now:?}");
        assert!(earlier.iter().all(|(part, seconds)| now[part] >= *seconds), "{earlier:?} became {now:?}");
        earlier = now;
        agent.stop();
        agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        job.type_in("\n");
    }
}

#[test]
fn time_goes_to_the_verdict_of_its_own_stretch_and_not_of_the_whole_life() {
    let sandbox = Sandbox::new();
    let many_samples = |state: &str, seconds: u32| format!("state={state},{seconds} ").repeat(30);
    let busy = format!("device=1 kernel=k shape=1 launch=3000 time=1000000000 {}", many_samples("Busy", 100));
    let stages = [busy, many_samples("HostWork", 1), many_samples("Copying", 2), many_samples("Pause", 3)];
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let steps = stages.map(|stage| format!("{stage} close {OFFER} pause")).join(" ");
    let mut job = Running::start(&mut sandbox.job(&steps));
    let mut wanted = BTreeMap::new();
    for (verdict, seconds) in [("compute", 3000.0), ("host", 30.0), ("copies", 60.0), ("idle", 90.0)] {
        job.paused();
        wanted.insert(verdict.to_owned(), seconds);
        eventually("the stage is judged", || {
            if series(&sandbox.metrics(), "verdict_time_seconds") == wanted { Some(()) } else { None }
        });
        job.type_in("\n");
    }
}

#[test]
fn a_collective_that_goes_on_without_launches_stays_communication() {
    let sandbox = Sandbox::new();
    let first = "device=1 nccl=ring shape=1 launch=30 time=1000000000 state=Busy,30";
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let steps = [first, "state=Busy,60"].map(|stage| format!("{stage} close {OFFER} pause")).join(" ");
    let mut job = Running::start(&mut sandbox.job(&steps));
    for seconds in [30.0, 90.0] {
        job.paused();
        let found = eventually("the stage is judged", || {
            let found = series(&sandbox.metrics(), "verdict_time_seconds");
            if found.values().sum::<f64>() > seconds - 1.0 { Some(found) } else { None }
        });
        assert_eq!(json!(found), json!({"communication": seconds}));
        job.type_in("\n");
    }
}

#[test]
fn the_gauges_do_not_take_a_kernel_that_is_still_running_for_covered() {
    let gauges = |resident: &str, busy_seconds: u32| {
        let sandbox = Sandbox::new();
        let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        let requests = "kernel=request shape=1 launch=10000 count=100,3200,40,10 time=100000000 time=100000000";
        let steps = format!("device=1 {requests} {resident} state=Busy,{busy_seconds} {OFFER} pause");
        let _job = Running::start(&mut sandbox.job(&steps));
        sandbox.snapshot_like(json!({"processes": [{}]}));
        let metrics = sandbox.metrics();
        ["coverage", "coalescence"].map(|name| values(&metrics, &format!("process_gpu_{name}_ratio")).first().copied())
    };
    assert_eq!(gauges("", 100_000), [Some(1.0), Some(0.25)]);
    let [coverage, coalescence] = gauges("kernel=never_timed shape=1 launch=1", 2000);
    assert!(coverage.unwrap() > 0.99 && coalescence == Some(0.25), "{coverage:?} {coalescence:?}");
    let [coverage, coalescence] = gauges("kernel=resident shape=1 launch=1", 100_000);
    assert!(coverage.unwrap() < 0.011 && coalescence.is_none(), "{coverage:?} {coalescence:?}");
}
