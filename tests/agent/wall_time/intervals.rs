//! The split, the verdict and the lines of an interval are its own.

use warpmeter::analysis::report::Interval;
use warpmeter_proto::GpuState::*;

use super::*;
use crate::support::*;

/// The report on the time between two readings of one process.
fn between(before: &[(GpuState, f64)], after: &[(GpuState, f64)]) -> Value {
    let reading = |seconds| {
        let process = process(seconds, TORCH);
        Snapshot { unix_nanos: (process.wall_seconds * 1e9) as u64, processes: vec![process], ..Snapshot::default() }
    };
    let mut interval = Interval::starting_at(&reading(before));
    interval.observe(&reading(after));
    json!(interval.report())
}

#[test]
fn an_earlier_fault_is_left_out() {
    let report = between(&[(Busy, 40.0), (HostWork, 50.0)], &[(Busy, 44.0), (HostWork, 50.0), (Synchronization, 6.0)]);
    let process = json!({
        "time": {"compute": 4.0, "idle": 6.0}, "idle_causes": {"host": 0.0, "synchronization": 6.0},
        "verdict": {"bound_by": "host"}, "waits": 100_000, "allocations": 1000,
    });
    let finding = json!({"kind": "synchronization", "location": {"line": line_of(Synchronization)}});
    assert_like(&report, json!({"processes": [process], "advice": [finding]}));
}

#[test]
fn one_with_few_samples_has_no_split_and_no_verdict() {
    let report = between(&[(Busy, 10.0), (HostWork, 90.0)], &[(Busy, 10.0), (HostWork, 90.5)]);
    let process = json!({"time": null, "idle_causes": null, "verdict": {"bound_by": null}});
    assert_like(&report, json!({"processes": [process], "advice": []}));
}
