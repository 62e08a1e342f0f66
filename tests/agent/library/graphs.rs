//! The kernels in graphs are counted and measured when they run, and not when they are captured.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

#[test]
fn a_capture_is_left_alone_and_counts_when_it_is_replayed() {
    for flags in MODES {
        host("linked graph_captured 0").launches(flags, &[("add", 3), ("add_too", 1)]);
        host("linked graph_captured 10").launches(flags, &[("add", 33), ("add_too", 21)]);
    }
    // No twin is loaded during a capture, so the one launch beside it runs the original.
    let outcome = host("linked graph_captured 10").unharmed(COUNTS);
    assert_eq!(outcome.kernels().map(|kernel| kernel["counted_launches"].as_u64().unwrap()).sum::<u64>(), 53);
}

#[test]
fn child_graphs() {
    host("linked graph_nested").is_measured(&[("add", 30), ("add_too", 22)]);
    let outcome = host("linked graph_nested").launches(SAMPLING, &[("add", 30), ("add_too", 22)]);
    assert_like(&outcome.processes()[0], json!({"launches": 52, "opaque_graph_launches": 0}));
}

#[test]
fn twins_run_in_a_second_executable_and_the_programs_own_is_never_changed() {
    let outcome = host("linked graph_left_alone").launches(COUNTS, &[("add", 40)]);
    assert_like(&outcome.processes()[0], json!({"kernels": [{"counted_launches": 40}]}));
}

#[test]
fn updates_are_followed() {
    let updates = [
        ("whole", 14, 30),
        ("refused", 44, 0),
        ("child", 24, 20),
        ("child-node", 24, 20),
        ("kernel-node", 34, 10),
        ("kernel-v1", 34, 10),
        ("kernel-v2", 34, 10),
        ("disabled", 114, 230),
    ];
    for (update, add, add_too) in updates {
        // The sums that the host prints show that each twin had its node's latest arguments.
        host(&format!("linked graph_updated {update}")).is_measured(&[("add", add), ("add_too", add_too)]);
    }
}

/// With kernels of 500 us by the fake's clock, beside which the timers' biases are nothing. The budget is
/// ample, so that a slow machine cannot use it up.
fn with_long_kernels(line: &str) -> Outcome {
    host(line).with("FAKE_CUDA_MICROS", "500").unharmed("--budget 50")
}

#[track_caller]
fn assert_took(totals: &Value, launches: f64) {
    let seconds = totals["gpu_time_seconds"].as_f64().unwrap();
    assert!((seconds / (launches * 500e-6) - 1.0).abs() < 0.02, "{seconds} s for {launches} launches");
}

#[test]
fn nvidias_kernels_get_what_is_left_of_their_graphs_time() {
    let outcome = with_long_kernels("linked graph_with_a_library");
    assert_took(outcome.kernels().find(|kernel| kernel["origin"] == "nvidia").unwrap(), 200.0);
    assert_took(&outcome.processes()[0], 600.0);
}

#[test]
fn a_graph_with_a_conditional_body_is_timed_as_a_whole() {
    let outcome = with_long_kernels("linked graph_conditional");
    assert_eq!(outcome.launched.len(), 15);
    let kernels = json!([{"origin": "graph", "launches": 5}, {"symbol": "add", "launches": 10}]);
    let process = &outcome.processes()[0];
    assert_like(process, json!({"launches": 10, "opaque_graph_launches": 5, "coverage": null, "kernels": kernels}));
    assert_took(process, 15.0);
    outcome.kernels().for_each(|kernel| assert_has(kernel["not_counted"].as_str().unwrap(), "timed as a whole"));
}

#[test]
fn a_graph_that_waits_for_a_later_launch_does_not_hang() {
    for flags in [SAMPLING, COUNTS] {
        host("linked graph_awaits_a_later_launch").launches(flags, &[("await_sum", 2), ("add", 1)]);
    }
}
