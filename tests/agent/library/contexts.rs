//! Several contexts and devices.

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

fn on_gpu(outcome: &Outcome, number: u8) -> &Value {
    outcome.kernels().find(|kernel| kernel["device"] == uuid("GPU", number)).unwrap()
}

#[test]
fn devices_are_known_by_uuid_whatever_their_order() {
    let host = host("linked every_device").with("FAKE_CUDA_GPUS", "90,90,90").with("CUDA_VISIBLE_DEVICES", "2,0");
    host.is_measured(&[("add", 3)]);
    let outcome = host.measure(COUNTS);
    assert_like(on_gpu(&outcome, 3), counts(1));
    assert_like(on_gpu(&outcome, 1), counts(2));
}

#[test]
fn another_architecture_is_timed_and_says_why_it_has_no_counts() {
    let outcome = host("linked every_device").with("FAKE_CUDA_GPUS", "70,90").launches(COUNTS, &[("add", 3)]);
    assert_like(on_gpu(&outcome, 1), json!({"launches": 1, "timed_launches": 1, "warp_instructions": null}));
    assert_has(on_gpu(&outcome, 1)["not_counted"].as_str().unwrap(), "sm_70");
    assert_like(on_gpu(&outcome, 2), counts(2));
}

#[test]
fn a_stream_of_a_context_that_is_not_current() {
    host("linked two_contexts").is_measured(&[("add", 15)]);
}

#[test]
fn contexts_that_end_with_work_in_them() {
    for way in ["destroy", "reset", "release"] {
        host(&format!("linked contexts_end {way}")).is_measured(&[("add", 10), ("add_too", 2)]);
    }
}

#[test]
fn a_release_that_is_not_the_last() {
    host("linked context_outlives_a_release").is_measured(&[("add", 6)]);
}
