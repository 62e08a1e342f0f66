//! No deadlock, stall or changed output, whatever else the program is doing.
//!
//! The fake driver aborts if a twin is loaded while any GPU has work, and the programs say when a call was held up.

use serde_json::json;

use super::rig::*;
use crate::support::*;

const NEVER_IDLE: &str = "safe only while the process has no work";

#[track_caller]
fn unharmed(host: Host) -> Outcome {
    let outcome = host.unharmed(SAMPLING);
    assert!(outcome.status.success() && !outcome.stdout.contains("held up"), "{}{}", outcome.stdout, outcome.stderr);
    outcome
}

#[track_caller]
fn assert_counted(outcome: &Outcome, symbol: &str) {
    assert_like(outcome.kernel(symbol), json!({"coalescence": 0.5, "not_counted": null}));
}

#[test]
fn nothing_is_loaded_while_a_stream_waits_in_any_way() {
    for way in ["other-process", "other-gpu", "per-thread", "newer-by-version", "newer-by-name"] {
        let host = |later| host(&format!("linked serve_beside_a_wait {way} {later}")).with("FAKE_CUDA_GPUS", "90,90");
        let outcome = unharmed(host(0));
        outcome.assert_not_counted("add_too", NEVER_IDLE);
        assert!(outcome.kernel("add_too")["gpu_time_seconds"].as_f64() > Some(0.0));
        assert_counted(&unharmed(host(300)), "add_too");
    }
}

#[test]
fn no_call_waits_for_a_lock_that_a_blocked_thread_holds() {
    for blocked_in in ["launch", "copy"] {
        let program = host(&format!("linked beside_a_blocked_call {blocked_in}")).with("FAKE_CUDA_QUEUE", "64");
        let outcome = unharmed(program.with("WARPMETER_BUDGET", "100"));
        assert_counted(&outcome, "add");
        assert!(outcome.kernel("add_too")["gpu_time_seconds"].as_f64() > Some(0.0));
    }
}

#[test]
fn a_capture_does_not_wait_for_a_legacy_stream_that_it_cannot_meet() {
    for stream in ["non_blocking", "other_gpu"] {
        let program = host(&format!("linked capture_beside_a_blocked_launch {stream}"));
        unharmed(program.with("FAKE_CUDA_QUEUE", "8").with("FAKE_CUDA_GPUS", "90,90"));
    }
}

#[test]
fn a_resident_kernel_that_ends_with_the_program_gets_its_time() {
    let outcome = unharmed(host("linked resident_until_the_end").with("FAKE_CUDA_EVENT_QUERY_MICROS", "100"));
    assert!(outcome.kernel("await_sum")["gpu_time_seconds"].is_f64(), "{}", outcome.stderr);
}

#[test]
fn a_query_passes_while_another_thread_frees_memory() {
    assert_counted(&unharmed(host("linked beside_a_free")), "add");
}

#[test]
fn nothing_is_loaded_if_a_newer_call_cannot_be_hooked() {
    for way in ["newer-linked", "newer-in-scope"] {
        let outcome = unharmed(host(&format!("linked serve_beside_a_wait {way} 100")));
        outcome.assert_not_counted("add_too", "a call of a newer driver");
    }
}

#[test]
fn nothing_is_loaded_if_the_driver_hides_a_threads_default_stream() {
    let outcome = unharmed(host("linked serve_beside_a_wait per-thread 100").with("FAKE_CUDA_NARROW_QUERY", "1"));
    outcome.assert_not_counted("add_too", "other threads' default streams");
}

#[test]
fn beside_a_resident_kernel_preloaded_kernels_are_counted_and_others_timed() {
    let outcome = unharmed(host("linked serve_beside_a_resident_kernel 0"));
    assert_counted(&outcome, "add");
    outcome.assert_not_counted("add_too", NEVER_IDLE);
    assert!(outcome.kernel("add_too")["timed_launches"].as_u64() > Some(4));
}

#[test]
fn queries_while_a_twin_waits_do_not_use_up_the_budget() {
    assert_counted(&unharmed(host("linked serve_beside_a_resident_kernel 500")), "add_too");
}

#[test]
fn results_do_not_queue_in_the_programs_stream() {
    let outcome = unharmed(host("linked serve_beside_a_copy"));
    assert!(outcome.launched.iter().skip(1).any(|it| it.role != "original"));
    assert_counted(&outcome, "add");
}

#[test]
fn a_loop_that_runs_ahead_waits_once_for_its_own_kernels() {
    for variant in ["plain", "polling"] {
        assert_counted(&unharmed(host(&format!("linked run_ahead {variant}"))), "add_too");
    }
}

#[test]
fn it_waits_neither_for_a_kernel_that_waits_for_it_nor_with_other_streams() {
    for variant in ["waiting", "streams"] {
        let outcome = unharmed(host(&format!("linked run_ahead {variant}")).with("WARPMETER_LOG", "1"));
        assert!(!outcome.stderr.contains("Drained"), "{}", outcome.stderr);
    }
}

#[test]
fn a_twin_is_loaded_when_lazy_loading_has_stopped_the_gpu() {
    assert_counted(&unharmed(host("linked first_launch_behind_a_long_kernel").with("FAKE_CUDA_LAZY", "1")), "add_too");
}

#[test]
fn another_thread_leaves_the_gpu_idle_until_a_lazily_loaded_kernel_has_its_twin() {
    let outcome = unharmed(host("linked first_launches_beside_long_kernels").with("FAKE_CUDA_LAZY", "1"));
    // The other thread waits for only a few milliseconds, which a loaded machine may now and then miss.
    let counted = ["add_too", "chain", "bump"].map(|symbol| outcome.kernel(symbol)["counted_launches"] == 1);
    assert!(counted.contains(&true), "{}", outcome.stderr);
}

#[test]
fn so_does_a_thread_that_launches_just_as_the_load_begins() {
    // The threads race, and on a loaded machine the launch may come before the load.
    let is_counted = |_| {
        let outcome = unharmed(host("linked launch_as_a_load_begins").with("FAKE_CUDA_LAZY", "1"));
        outcome.kernel("add_too")["counted_launches"] == 1
    };
    assert!((0..10).any(is_counted));
}

#[test]
fn exact_waits_for_a_long_kernel_once_other_streams_have_stopped_waiting() {
    let outcome = host("linked new_kernel_behind_a_long_one").launches(COUNTS, &[("busy", 2), ("add_too", 1)]);
    assert_eq!(outcome.roles(), ["counting"]);
}

#[test]
fn a_preloaded_function_is_forgotten_with_its_context() {
    host("linked preloaded_before_a_reset").launches(SAMPLING, &[("add", 2)]);
}

#[test]
fn a_twin_has_the_originals_cache_preference() {
    for handle in ["function", "kernel"] {
        let outcome = host(&format!("linked cache_preference {handle}")).launches(COUNTS, &[("add", 3)]);
        assert_eq!(outcome.roles(), ["counting"]);
        // The first launch prefers L1, which leaves 64 KiB for three blocks of 17 KiB and two warps.
        assert_like(outcome.kernel("add"), json!({"theoretical_occupancy": 6.0 / 64.0}));
    }
}

#[test]
fn a_launchs_own_carveout_decides_its_theoretical_occupancy() {
    let outcome = host("linked launch_carveout").launches(COUNTS, &[("add", 1)]);
    // A quarter of 228 KiB is rounded up to 64, which holds three blocks of 17 KiB and two warps.
    let expected = json!({"theoretical_occupancy": 6.0 / 64.0, "occupancy_limiter": "shared_memory", "samples": 1});
    assert_like(outcome.kernel("add"), expected);
}

#[test]
fn a_kernel_with_a_declared_block_size_is_measured_at_that_size() {
    host("linked declared_block_size").is_measured(&[("declared", 3)]);
}

#[test]
fn a_shape_without_room_is_looked_up_once() {
    let outcome = host("linked too_many_shapes").unharmed("--budget 0");
    let process = &outcome.processes()[0];
    assert_eq!(process["launches"], 36 * 1024 + 100);
    assert!(process["unlisted_launches"].as_u64() > Some(100));
}

#[test]
fn a_node_has_no_twin_if_an_earlier_one_may_write_its_constants() {
    let run = |variant| host(&format!("linked constant_in_a_graph {variant}")).unharmed(COUNTS);
    let written = run("written");
    assert_eq!(written.stdout, "sum 55\n");
    written.assert_not_counted("stateful", "an earlier node");
    for variant in ["first", "unknown"] {
        assert_like(run(variant).kernel("stateful"), json!({"counted_launches": 10}));
    }
}

#[test]
fn user_objects_are_destroyed_when_they_would_be() {
    for variant in ["before", "after", "late"] {
        for flags in [SAMPLING, COUNTS] {
            let outcome = host(&format!("linked user_objects {variant}")).launches(flags, &[("add", 3)]);
            assert_eq!(outcome.stdout.matches("is destroyed").count(), 2);
        }
    }
}

#[test]
fn green_contexts_leave_nothing_behind() {
    host("linked green_contexts").is_measured(&[("add", 48)]);
}

#[test]
fn an_autotuner_reads_the_times_that_it_reads_alone() {
    let outcome = unharmed(host("linked autotune"));
    assert_eq!(outcome.stdout, "50.7 us, 0 queries\n".repeat(12));
    assert_counted(&outcome, "add_too");
}

#[test]
fn rejected_launches_give_their_result_slots_back() {
    host("linked many_rejected").is_measured(&[("add", 200)]);
}

#[test]
fn a_thread_can_be_cancelled_in_a_wait() {
    for wait in ["stream", "context", "copy"] {
        for disable in ["0", "1"] {
            let outcome = unharmed(host(&format!("linked cancel_a_wait {wait}")).with("WARPMETER_DISABLE", disable));
            assert_eq!(outcome.stdout, "cleaned up\nsum 256\n");
        }
    }
}

#[test]
fn a_small_stack_is_enough() {
    for owner in ["thread", "coroutine"] {
        host(&format!("linked small_stack {owner}")).is_measured(&[("add_too", 5)]);
    }
}
