//! The verdict, and the findings on idle time.

use warpmeter::analysis::advice::{Finding, Kind};
use warpmeter::model::peaks::Peaks;
use warpmeter::model::snapshot::{Bound, ExactMode};
use warpmeter_proto::GpuState::*;

use super::*;
use crate::support::*;

const FAULTS: [(GpuState, Kind); 6] = [
    (HostWork, Kind::HostBound),
    (HostWait, Kind::HostBound),
    (Synchronization, Kind::Synchronization),
    (Copying, Kind::PageableCopies),
    (Allocation, Kind::Allocation),
    (Launches, Kind::LaunchBound),
];

fn advise(seconds: &[(GpuState, f64)], package: &str) -> Vec<Finding> {
    report_on(vec![process(seconds, package)]).advice
}

#[test]
fn each_fault_is_found_alone_and_on_its_own_line() {
    for (state, kind) in FAULTS {
        let found = json!(advise(&[(Busy, 3.0), (state, 6.0), (Pause, 1.0)], TORCH));
        let location = json!({"file": "/src/train.py", "line": line_of(state), "function": "step"});
        assert_like(
            &found,
            json!([{"kind": kind, "location": location, "seconds_at_stake": 6.0, "share_at_stake": 0.6}]),
        );
    }
}

#[test]
fn none_is_found_once_it_is_mended_or_in_pauses_or_in_a_resting_server() {
    for (state, _) in FAULTS {
        assert_eq!(advise(&[(Busy, 9.0), (state, 1.0)], TORCH), [], "{state:?}");
        assert_eq!(advise(&[(Busy, 2.0), (state, 0.2), (Pause, 8.0)], TORCH), [], "{state:?}");
        assert_eq!(advise(&[(Busy, 1.0), (state, 2.0), (NoWork, 7.0)], TORCH), [], "{state:?}");
    }
    let mut pinned = process(&[(Busy, 4.0), (Copying, 6.0)], TORCH);
    pinned.devices[0].observed.as_mut().unwrap().pageable_seconds = 0.0;
    assert_eq!(report_on(vec![pinned]).advice, []);
}

#[test]
fn a_long_start_up_hides_no_fault_and_the_costliest_comes_first() {
    let found = advise(&[(Pause, 90.0), (Busy, 2.0), (Allocation, 3.0), (HostWork, 5.0)], TORCH);
    assert_like(&json!(found), json!([{"kind": "host_bound"}, {"kind": "allocation"}]));
}

#[test]
fn advice_is_in_the_terms_of_the_programs_framework() {
    let cases = [
        (HostWork, LOADER, "num_workers=8"),
        (HostWait, LOADER, "persistent_workers=True"),
        (HostWork, JAX, "a thread that prefetches"),
        (HostWait, OTHER, "another thread or process"),
        (Synchronization, TORCH, ".item()"),
        (Synchronization, JAX, "block_until_ready()"),
        (Synchronization, OTHER, "cudaDeviceSynchronize"),
        (Copying, TORCH, "pin_memory=True"),
        (Copying, CUPY, "cupyx.empty_pinned()"),
        (Copying, OTHER, "cudaMallocHost"),
        (Allocation, TORCH, "empty_cache()"),
        (Allocation, CUPY, "free_all_blocks()"),
        (Allocation, OTHER, "cudaMallocAsync"),
        (Launches, TORCH, "torch.compile"),
        (Launches, JAX, "jax.lax.scan"),
        (Launches, CUPY, "cupy.fuse"),
        (Launches, OTHER, "CUDA graph"),
        (Copying, "/opt/conda/envs/torch/lib/python3.12/site-packages/cupy/_core/core.py", "cupyx.empty_pinned()"),
    ];
    for (state, package, words) in cases {
        assert_has(&advise(&[(Busy, 4.0), (state, 6.0)], package)[0].suggestion, words);
    }
}

#[test]
fn the_framework_is_that_of_the_kernels_and_not_that_of_the_data_loader() {
    let mut mixed = process(&[(Busy, 4.0), (Synchronization, 6.0)], LOADER);
    mixed.kernels[0].name = "loop_add_fusion".into();
    assert_has(&report_on(vec![mixed]).advice[0].suggestion, "block_until_ready()");
}

#[test]
fn a_kernel_that_is_still_running_is_not_covered() {
    let report = |resident: &str| {
        let sandbox = Sandbox::new();
        let requests = "kernel=request shape=1 launch=10000 count=100,3200,40,10 time=100000000 time=100000000";
        succeed(
            &mut sandbox.run_job("", &format!("age=100000 device=1 {requests} {resident} state=Busy,100000 offer")),
        );
        sandbox.report()["processes"][0].take()
    };
    assert_like(&report(""), json!({"coverage": 1.0, "coalescence": 0.25}));
    assert_like(&report("kernel=once shape=1 launch=1 count=100,3200,40,10"), json!({"coverage": 1.0}));
    let beside = report("kernel=resident shape=1 launch=1");
    assert!(beside["coverage"].as_f64().unwrap() < 0.011 && beside["coalescence"].is_null(), "{beside}");
}

#[test]
fn a_launch_bound_loop_is_described_without_its_start_up() {
    let found = advise(&[(Busy, 6.5), (Launches, 3.5), (Pause, 10.0)], TORCH);
    assert_has(&found[0].evidence, "200 kernels a second");
    assert_has(&found[0].evidence, "busy for 65% of the loop's time");
}

#[test]
fn code_that_torch_compile_made_is_not_the_users_wherever_its_cache_is() {
    let file = |folder: &str| format!("/scratch/cache/{folder}/cxi{}.py", "w".repeat(49));
    let location = |file: String| advise(&[(Busy, 4.0), (HostWork, 6.0)], &file).remove(0).subject.location.unwrap();
    assert_eq!(&*location(file("xi")).file, "/src/train.py");
    assert_eq!(*location(file("models")).file, file("models"));
}

#[test]
fn without_stacks_a_finding_has_no_location() {
    for (state, kind) in FAULTS {
        let mut bare = process(&[(Busy, 4.0), (state, 6.0)], TORCH);
        bare.remove_stacks();
        assert_like(&json!(report_on(vec![bare]).advice), json!([{"kind": kind, "location": null}]));
    }
}

#[test]
fn the_verdict_names_the_largest_part_outside_pauses() {
    let verdict = |process| report_on(vec![process]).snapshot.processes.remove(0).verdict;
    let cases = [
        (Busy, Bound::Compute, "kernels run for 100%"),
        (HostWork, Bound::Host, "60% of the time, chiefly while the host computes."),
        (HostWait, Bound::Host, "is blocked"),
        (Synchronization, Bound::Host, "frequent synchronizations"),
        (Allocation, Bound::Host, "allocated and freed"),
        (Launches, Bound::Launches, "next short kernel"),
        (Copying, Bound::Copies, "memory is copied"),
        (Peers, Bound::Communication, "its peers"),
        (Pause, Bound::Compute, "100% of the time, apart from 6.00 s of start-up and pauses."),
        (NoWork, Bound::Idle, "waits for work"),
    ];
    for (state, bound, words) in cases {
        let found = verdict(process(&[(Busy, 4.0), (state, 6.0)], TORCH));
        assert_eq!(found.bound_by, Some(bound), "{state:?}");
        assert_has(&found.sentence, words);
    }
    assert_eq!(verdict(process(&[(Pause, 10.0)], TORCH)).bound_by, Some(Bound::Idle));

    let mut streaming = process(&[(Busy, 10.0)], TORCH);
    streaming.devices[0].peaks = Peaks::of("NVIDIA H200", 132).map(Box::new);
    streaming.kernels[0].totals.requested_bytes = Some(4e13);
    assert_eq!(verdict(streaming.clone()).bound_by, Some(Bound::Memory));
    let mut saturated = streaming.clone();
    saturated.kernels[0].totals.counts[warpmeter_proto::Counter::WarpInstructions] = Some(9_000_000_000_000);
    assert_eq!(verdict(saturated).bound_by, Some(Bound::Compute), "it issues in nearly every cycle");
    // It requests more than the memory could give, so caches serve it, and it computes much.
    let (totals, mut flops) = (&mut streaming.kernels[0].totals, warpmeter_proto::Flops::default());
    flops[warpmeter_proto::FlopType::Fp32] = 3e14;
    (totals.requested_bytes, totals.flops) = (Some(6e13), Some(flops));
    assert_eq!(verdict(streaming).bound_by, Some(Bound::Compute));

    let of = |[busy, copying, host, launches]: [f64; 4]| {
        verdict(process(&[(Busy, busy), (Copying, copying), (HostWork, host), (Launches, launches)], TORCH)).bound_by
    };
    assert_eq!(of([3.3, 2.5, 2.2, 2.0]), Some(Bound::Host), "the waits together outweigh the work");
    assert_eq!(of([1.0, 4.0, 3.0, 2.0]), Some(Bound::Copies));
    assert_eq!([of([6.5, 0.0, 0.0, 3.5]), of([7.5, 0.0, 0.0, 2.5])], [Some(Bound::Launches), Some(Bound::Compute)]);

    let brief = process(&[(Busy, 0.5)], TORCH);
    assert_eq!((brief.time, verdict(brief.clone()).bound_by), (None, None));
    assert_has(&verdict(Process { exact: Some(ExactMode::Counts), ..brief }).sentence, "--exact");
}

#[test]
fn unsampled_time_is_busy_as_far_as_kernels_ask_for_it_unless_they_ran_side_by_side() {
    let busy_with = |kernel_seconds| {
        let mut process = process(&[(GpuState::Busy, 8.0)], TORCH);
        (process.wall_seconds, process.totals.gpu_time_seconds) = (10.0, Some(kernel_seconds));
        process.state_seconds().unwrap().busy
    };
    assert_eq!([8.0, 9.0, 10.5, 16.0].map(busy_with), [8.0, 9.0, 10.0, 8.0]);
}
