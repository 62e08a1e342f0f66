//! The JSON fields, of a whole run and of an interval.

use serde_json::{Value, json};
use warpmeter::analysis::report::Interval;
use warpmeter::model::snapshot::Snapshot;

use super::*;
use crate::daemon::OFFER;
use crate::support::*;

/// The process of a job that runs for long enough that no share reaches 1.
fn run(flags: &str, steps: &str) -> Value {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.run_job(flags, &format!("{steps} offer sleep=150")));
    sandbox.report()["processes"][0].take()
}

fn wall(process: &Value) -> f64 {
    process["wall_seconds"].as_f64().unwrap()
}

#[test]
fn both_sources_add_up_and_communication_is_left_out_of_coverage() {
    let others = "nvidia=unknown shape=1 launch=1 time=30000000 nccl=reduce shape=1 launch=9 time=900000000 \
        nvidia=split_k shape=1 launch=100 time=200000 operation=gemm,bf16,tensor_bf16,8x8x8 calls=100,0,0";
    let process = run("", &format!("{CARD} {GEMM} {NORM} {others}"));
    let unknown = json!({"flops": null, "flops_per_second": null, "flops_source": null, "peak_share": null,
        "requested_bytes": null, "operation": null});
    let gemm = json!({"flops": {"tensor_bf16": GEMM_FLOPS, "fp32": 0.0}, "flops_per_second": BF16_PEAK / 2.0,
        "flops_source": "call", "peak_share": 0.5, "requested_bytes": 1e10, "operation": "gemm bf16 8192x4096x1024"});
    let norm = json!({"flops": {"fp32": 3e11, "fp16": 1e11}, "flops_per_second": 8e12, "flops_source": "twin",
        "peak_share": 7e12 / FP32_PEAK, "requested_bytes": 1.6e6, "operation": null});
    let helper = json!({"name": "split_k", "flops_per_second": 0.0, "flops_source": "call"});
    let wanted = json!({
        "flops": {"tensor_bf16": GEMM_FLOPS, "fp32": 3e11, "fp16": 1e11, "fp64": 0.0}, "requested_bytes": 1e10 + 1.6e6,
        "flops_per_second": (GEMM_FLOPS + 4e11) / wall(&process), "tensor_utilization": 0.05 / wall(&process),
        "flops_coverage": 0.85, "flops_are_upper_bound": false, "kernels": [unknown, gemm, norm, unknown, helper],
    });
    assert_like(&process, wanted);
}

#[test]
fn coverage_goes_by_time_where_unknown_calls_launch_the_same_kernel_for_longer() {
    // The known calls take 0.1 s, and the others 0.9.
    let steps = format!("{GEMM} shape_outside_calls=1 launch=5 time=180000000");
    let kernel = json!({"peak_share": 0.5, "shapes": [{}, {"outside_calls": true}]});
    assert_like(&run("", &format!("{CARD} {steps}")), json!({"flops_coverage": 0.1, "kernels": [kernel]}));
    let later = interval(&steps, "launch=1 again=0 launch=20 calls=20,1e12,1");
    assert_like(&later, json!({"flops_coverage": 0.1}));
}

#[test]
fn launches_that_no_known_call_made_are_not_extrapolated() {
    let process = run("", &format!("{CARD} {GEMM} launch=300"));
    let kernel = json!({"flops": {"tensor_bf16": GEMM_FLOPS}, "peak_share": 0.5, "calls": {"launches": 100}});
    assert_like(&process, json!({"flops_coverage": 0.25, "kernels": [kernel]}));
}

#[test]
fn calls_take_the_place_of_a_twins_count_and_no_share_exceeds_1() {
    let more_samples = "time=500000,70 ".repeat(8);
    let process = run(
        "",
        &format!("{CARD} {NORM} {more_samples} operation=attention,bf16,tensor_bf16,1x2,bound calls=999,1e30,5"),
    );
    let flops = json!({"tensor_bf16": 1e30, "fp32": 0.0});
    let kernel = json!({"flops": flops, "flops_source": "call_upper_bound", "peak_share": 1.0, "requested_bytes": 5.0});
    let wanted = json!({"flops": flops, "flops_coverage": 1.0, "tensor_utilization": 1.0,
        "flops_are_upper_bound": true, "kernels": [kernel]});
    assert_like(&process, wanted);
}

#[test]
fn a_kernel_gets_no_rate_over_the_peak_from_the_error_of_its_time() {
    // The calls take 110 ms at the peak, and the samples say 100 ms, give or take 50.
    let gemm = "nvidia=nvjet shape=132 launch=100 time=500000 time=1500000 operation=gemm,bf16,tensor_bf16,8x8x8";
    let process = run("", &format!("{CARD} {gemm} calls=100,{},1e10", 0.11 * BF16_PEAK));
    let kernel = json!({"flops_source": "call", "flops_per_second": null, "peak_share": null});
    assert_like(&process, json!({"flops_per_second": 0.11 * BF16_PEAK / wall(&process), "kernels": [kernel]}));
}

#[test]
fn a_launch_whose_time_events_have_misjudged_gets_no_rate() {
    let gemm = "nvidia=nvjet shape=132 launch=1 time=900 operation=gemm,bf16,tensor_bf16,2048x4096x512";
    let process = run("", &format!("{CARD} {gemm} calls=1,8.6e9,2e7"));
    assert_like(&process, json!({"kernels": [{"flops_source": "call", "flops_per_second": null, "peak_share": null}]}));
}

#[test]
fn a_rate_is_left_out_where_it_would_mislead() {
    let hidden = |coverage: Value| json!({"flops": {"fp32": 3e11}, "flops_coverage": coverage, "flops_per_second": null, "tensor_utilization": null});
    let sliver = format!("{CARD} {NORM} nvidia=unknown shape=1 launch=1 time=1950000000");
    assert_like(&run("", &sliver), hidden(json!(0.025)));
    assert_like(&run("", &format!("{CARD} {NORM} opaque=1")), hidden(Value::Null));
    assert_like(
        &run("--exact", &format!("{CARD} kernel=k shape=1 launch=1 flops=fp32:3e11 count=1")),
        hidden(Value::Null),
    );
    let unknown = json!({"flops": null, "flops_per_second": null, "flops_coverage": 0.0});
    assert_like(&run("", crate::WORK), unknown);
}

#[test]
fn an_unknown_card_gets_a_rate_and_no_share() {
    let process = run("", &format!("device=1 {GEMM}"));
    let kernel = json!({"flops_per_second": BF16_PEAK / 2.0, "peak_share": null});
    let rate = GEMM_FLOPS / wall(&process);
    assert_like(&process, json!({"flops_per_second": rate, "tensor_utilization": null, "kernels": [kernel]}));
}

#[test]
fn utilisation_is_the_mean_over_the_gpus_that_are_worked_on() {
    let stray = "device=3 kernel=stray shape=1 launch=1 time=1000";
    let process = run("", &format!("{CARD} {GEMM} card=2,66,NVIDIA_H200_MIG_3g.71gb {GEMM} {stray}"));
    let kernels = json!([{"peak_share": 0.5}, {"peak_share": 1.0}, {"peak_share": null}]);
    assert_like(&process, json!({"tensor_utilization": 0.075 / wall(&process), "kernels": kernels}));

    let mixed = run("", &format!("{CARD} {GEMM} device=2 {GEMM}"));
    assert_like(&mixed, json!({"tensor_utilization": null, "flops_per_second": 2.0 * GEMM_FLOPS / wall(&mixed)}));
}

/// The process in the report on the interval in which a job takes its `later` steps.
fn interval(earlier: &str, later: &str) -> Value {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let mut job = Running::start(&mut sandbox.job(&format!("{CARD} {earlier} {OFFER} pause {later} sleep=60 pause")));
    job.paused();
    let snapshot = || serde_json::from_value::<Snapshot>(sandbox.snapshot_like(json!({"processes": [{}]}))).unwrap();
    let mut interval = Interval::starting_at(&snapshot());
    job.type_in("\n");
    job.paused();
    interval.observe(&snapshot());
    json!(interval.report())["processes"][0].take()
}

#[test]
fn an_interval_has_the_calls_made_in_it_and_twins_at_their_mean() {
    // These calls are of another size than the earlier ones, which their mean would hide.
    let process = interval(&format!("{NORM} {GEMM}"), "launch=20 calls=10,2e12,7e8 again=0 launch=20");
    let gemm = json!({"flops": {"tensor_bf16": 2e12}, "flops_per_second": 2e14, "requested_bytes": 7e8});
    let norm = json!({"flops": {"fp32": 6e10}, "flops_per_second": 8e12, "requested_bytes": 3.2e5});
    let wanted = json!({"flops_coverage": 2.0 / 3.0, "flops_per_second": 2.08e12 / wall(&process),
        "tensor_utilization": 2e12 / BF16_PEAK / wall(&process), "kernels": [gemm, norm]});
    assert_like(&process, wanted);
}

#[test]
fn an_operation_that_appears_in_an_interval_brings_no_earlier_work() {
    let unpublished = "nvidia=k shape=1 launch=90 time=1000000 calls=90,9e12,90";
    let process = interval(unpublished, "launch=10 calls=10,1e12,10 operation=gemm,bf16,tensor_bf16,8x8x8");
    assert_like(&process, json!({"flops": {"tensor_bf16": 1e12}, "requested_bytes": 10.0, "flops_coverage": 1.0}));
}

#[test]
fn an_interval_without_launches_has_none_and_one_without_calls_is_unknown() {
    let idle = json!({"flops": {"tensor_bf16": 0.0}, "flops_per_second": 0.0, "tensor_utilization": 0.0});
    assert_like(&interval(GEMM, ""), idle);
    let kernel = json!({"flops": null, "flops_source": null, "operation": null, "peak_share": null});
    let unknown = json!({"flops": null, "flops_per_second": null, "flops_coverage": 0.0, "kernels": [kernel]});
    assert_like(&interval(GEMM, "launch=5"), unknown);
}

#[test]
fn nvmls_tensor_activity_is_the_mean_over_an_interval() {
    let snapshot = |second: u64, activity: f64| {
        let devices = json!([{"uuid": "A", "tensor_activity": activity, "tensor_utilization": activity / 2.0}]);
        let fields = json!({"schema": 1, "unix_nanos": second * 1_000_000_000, "processes": [], "devices": devices});
        serde_json::from_value::<Snapshot>(fields).unwrap()
    };
    let mut interval = Interval::starting_at(&snapshot(10, 1.0));
    interval.observe(&snapshot(13, 0.8));
    interval.observe(&snapshot(14, 0.0));
    assert_like(&json!(interval.report()), json!({"devices": [{"tensor_activity": 0.6, "tensor_utilization": 0.3}]}));
}

/// An H200 issues 1.045e9 instructions of warps in a millisecond.
#[test]
fn a_kernel_that_saturates_the_issue_slots_has_no_achieved_occupancy() {
    let kernel = |name, instructions: u64, nanos| {
        format!("kernel={name} shape=4096 launch=9 count={instructions},0,0,0,0,0 time={nanos},70 time={nanos},70")
    };
    let steps = [CARD, &kernel("full", 900_000_000, 1_000_000), &kernel("busy", 700_000_000, 900_000)].join(" ");
    let kernels = json!([{"name": "full", "occupancy": null}, {"name": "busy", "occupancy": 0.7}]);
    assert_like(&run("", &steps), json!({"occupancy": 0.7, "kernels": kernels}));
}

#[test]
fn a_mig_instance_that_nvml_does_not_list_has_its_prefix() {
    let process = run("", &format!("card=9,16,NVIDIA_H200_MIG_1g.18gb {NORM}"));
    assert!(process["devices"][0]["device"].as_str().unwrap().starts_with("MIG-"), "{process:#}");
}
