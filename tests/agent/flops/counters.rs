//! The exported counters.

use serde_json::json;

use super::*;
use crate::daemon::OFFER;
use crate::library::allocations::{full_host, settles};
use crate::prometheus::{promtool, values};
use crate::support::*;

#[test]
fn only_types_that_occurred_have_a_series_and_a_kernel_has_one() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let integers = "kernel=sort shape=1 launch=1 flops=fp32:0 count=9 time=1000";
    let steps = format!("{CARD} {GEMM} {NORM} {integers} device=2 {GEMM} {OFFER} pause");
    let _job = Running::start(&mut sandbox.job(&steps));
    sandbox.snapshot_like(json!({"processes": [{}]}));
    let metrics = sandbox.metrics();
    let wanted = [
        ("process_gpu_flops_total", json!([3e11, 1e11, GEMM_FLOPS, GEMM_FLOPS])),
        ("gpu_kernel_flops_total", json!([GEMM_FLOPS, 4e11, GEMM_FLOPS])),
        ("process_gpu_tensor_time_seconds_total", json!([0.05])),
        ("process_gpu_flops_covered_time_seconds_total", json!([0.150001, 0.1])),
        ("process_gpu_upper_bound_flops_total", json!([])),
    ];
    for (name, wanted) in wanted {
        assert_like(&json!(values(&metrics, name)), wanted);
    }
    assert_has(&metrics, "gpu_flop_type=\"tensor_bf16\"} 49470000000000\n");
    assert_eq!(promtool(&sandbox, &metrics), (String::new(), Some(0)));
}

#[test]
fn a_total_of_calls_that_falls_or_is_impossible_lowers_no_counter() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let steps = format!("{CARD} {GEMM} {OFFER} pause calls=0,-4e13,-1 pause calls=1,NaN,0 pause");
    let mut job = Running::start(&mut sandbox.job(&steps));
    for _ in 0..3 {
        job.paused();
        sandbox.snapshot_like(json!({"processes": [{"flops": {"tensor_bf16": GEMM_FLOPS}}]}));
        assert_eq!(values(&sandbox.metrics(), "process_gpu_flops_total"), [GEMM_FLOPS]);
        job.type_in("\n");
    }
}

#[test]
fn scrapes_of_growing_flops_allocate_nothing() {
    let ((sandbox, _), mut job) = (full_host(), None);
    let steps = format!("{CARD} {NORM} {GEMM} {OFFER} loop again=1 launch=1 calls=1,4e11,1e8 again=0 launch=1");
    let wanted = ["process_gpu_flops_total{", "gpu_kernel_flops_total{", "process_gpu_tensor_time_seconds_total{"];
    settles(&sandbox, "agent --interval 50ms --listen 127.0.0.1:0 --csv log.csv", &wanted, || {
        job = Some(Running::start(&mut sandbox.job(&steps)));
    });
}
