//! The split of wall time, and the findings that follow from it, on programs with one known fault each.
//!
//! Other tests take the processors away at any time. So each fault is most of its program's time, and bounds are wide.

use serde_json::{Value, json};
use warpmeter::model::snapshot::Bound;

use super::rig::*;
use crate::support::*;

fn idle_findings(outcome: &Outcome) -> Vec<&Value> {
    let kinds = ["host_bound", "synchronization", "pageable_copies", "allocation", "launch_bound"];
    outcome.advice().iter().filter(|finding| kinds.iter().any(|kind| finding["kind"] == *kind)).collect()
}

#[track_caller]
fn assert_finds(outcome: &Outcome, kind: &str, file: &str, bound: Bound) {
    let (process, location) = (outcome.process(), json!({"line": line_marked(file, kind)}));
    let wanted = json!({"kind": kind, "location": location});
    assert!(idle_findings(outcome).first().is_some_and(|it| is_like(it, &wanted)), "{wanted}\n{}", outcome.stderr);
    assert_eq!(process.verdict.bound_by, Some(bound), "{}", outcome.stderr);
    let (time, causes) = (process.time.unwrap(), process.idle_causes.unwrap());
    assert!(is_near(time.total(), process.wall_seconds) && is_near(causes.total(), time.idle));
}

#[test]
fn each_fault_of_a_native_loop_is_found_with_its_line() {
    for (variant, kind, bound, advice) in [
        ("host", "host_bound", Bound::Host, "next input"),
        ("pageable", "pageable_copies", Bound::Copies, "cudaMallocHost"),
        ("allocation", "allocation", Bound::Host, "cudaMallocAsync"),
    ] {
        let outcome = host(&format!("linked loop {variant}")).measure(SAMPLING);
        assert_finds(&outcome, kind, "linked/idle.c", bound);
        assert_has(idle_findings(&outcome)[0]["suggestion"].as_str().unwrap(), advice);
    }
}

#[test]
fn a_loop_that_reads_values_back_and_waits_by_no_call_for_that_synchronizes() {
    let outcome = host("linked loop read-back").measure(SAMPLING);
    let states = outcome.process().state_seconds().unwrap();
    assert!(states.synchronization > 0.2 && states.synchronization > 2.0 * states.launches, "{states:?}");
}

#[test]
fn a_python_loop_gets_the_line_at_which_it_keeps_the_gpu_waiting() {
    for minor in [10, 14] {
        let outcome = python_host(minor, "stacks.py starved").measure(SAMPLING);
        assert_finds(&outcome, "host_bound", "stacks.py", Bound::Host);
        let nodes = outcome.process().call_tree.unwrap().nodes.len();
        assert!(nodes < 200, "its start-up has left {nodes} nodes");
    }
}

#[test]
fn a_slow_start_and_copies_beside_kernels_are_no_faults() {
    for start in ["slow-start", "slow-first-step"] {
        let outcome = host(&format!("linked loop {start}")).measure(SAMPLING);
        let process = outcome.process();
        assert_eq!((idle_findings(&outcome), process.verdict.bound_by.clone()), (vec![], Some(Bound::Compute)));
        let (time, states) = (process.time.unwrap(), process.state_seconds().unwrap());
        assert!(states.pause + states.no_work > 1.0 && time.compute > 1.5 && time.copies < 0.3, "{time:?} {states:?}");
    }
}

#[test]
fn a_server_that_waits_for_requests_is_idle_and_has_no_fault() {
    for server in [host("linked loop server"), python_host(12, "stacks.py server")] {
        let outcome = server.measure(SAMPLING);
        assert_eq!((idle_findings(&outcome), outcome.process().verdict.bound_by), (vec![], Some(Bound::Idle)));
    }
}

#[test]
fn pinned_copies_in_a_stream_of_their_own_are_copies() {
    let outcome = host("linked loop pinned").measure(SAMPLING);
    assert_eq!((idle_findings(&outcome), outcome.process().verdict.bound_by), (vec![], Some(Bound::Copies)));
}

#[test]
fn copies_waits_and_allocations_are_counted_exactly() {
    let of = |count: u64, bytes: u64| json!({"count": count, "bytes": bytes});
    let copies = json!({
        "pageable_to_device": of(2, 3), "pinned_to_device": of(2, 305), "pageable_from_device": of(3, 1018),
        "pinned_from_device": of(1, 13), "on_device": of(2, 36),
    });
    let outcome = host("linked copies").unharmed(SAMPLING);
    assert_like(&outcome.processes()[0], json!({"copies": copies, "waits": 5, "allocations": 2}));
}

#[test]
fn memory_counts_as_pinned_from_when_it_is() {
    let copies = json!({"pageable_to_device": {"count": 2}, "pinned_to_device": {"count": 3}});
    assert_like(&host("linked pinned_later").unharmed(SAMPLING).processes()[0], json!({"copies": copies}));
}

/// The fake aborts if a query meets a capture, a destroyed stream, an ended context or the driver's shutdown.
#[test]
fn slow_queries_harm_nothing() {
    for variant in ["streams", "legacy", "contexts"] {
        let program = host(&format!("linked beside_queries {variant}")).with("FAKE_CUDA_QUERY_MICROS", "2000");
        let outcome = program.with("WARPMETER_BUDGET", "100").measure(SAMPLING);
        assert!(outcome.status.success(), "{variant}: {}", outcome.stderr);
        assert!(outcome.process().devices[0].observed.as_ref().unwrap().samples > 0);
    }
}

#[test]
fn a_query_that_waits_for_room_in_a_stream_holds_up_no_release_of_a_context() {
    for gpu in [0, 1] {
        let program = host(&format!("linked beside_a_full_stream {gpu}")).with("FAKE_CUDA_GPUS", "90,90");
        program.with("FAKE_CUDA_QUEUE", "32").unharmed(SAMPLING);
    }
}

#[test]
fn compute_sanitizer_sees_only_the_programs_own_launches() {
    let outcome = host("linked beside_queries").with("NV_SANITIZER_INJECTION_PORT_RANGE_BEGIN", "0").unharmed(SAMPLING);
    outcome.assert_not_counted("busy", "under compute-sanitizer");
    assert_eq!(outcome.process().devices[0].observed.as_ref().unwrap().samples, 0);
    assert_eq!(outcome.kernel("busy")["timed_launches"], 0);
}

#[test]
fn nothing_is_sampled_without_a_budget_or_under_exact() {
    for flags in ["--budget 0", COUNTS] {
        let process = host("linked beside_queries").measure(flags).process();
        assert_eq!((process.devices[0].observed.as_ref().unwrap().samples, process.time), (0, None));
    }
}
