//! Programs that fork, exec and end in every way.

use std::os::unix::process::ExitStatusExt;

use super::rig::*;
use crate::support::*;

fn launches_by_process(outcome: &Outcome) -> Vec<u64> {
    let mut launches = Vec::from_iter(outcome.processes().iter().map(|it| it["launches"].as_u64().unwrap()));
    launches.sort_unstable();
    launches
}

#[test]
fn a_child_forked_before_cuda_starts_is_a_process_of_its_own() {
    for parent in ["untouched", "looked-up"] {
        let outcome = host(&format!("linked fork_before_cuda {parent}")).launches(SAMPLING, &[("add", 8)]);
        assert_eq!(launches_by_process(&outcome), [3, 5]);
    }
}

#[test]
fn a_child_forked_later_leaves_its_parent_alone() {
    for way in ["fork", "clone"] {
        host(&format!("linked child_after_cuda {way}")).is_measured(&[("add", 3)]);
    }
}

#[test]
fn each_program_of_an_exec_is_reported() {
    for way in ["itself", "fork", "vfork"] {
        let outcome = host(&format!("linked exec_after_cuda {way}")).launches(COUNTS, &[("add", 8)]);
        assert_eq!(launches_by_process(&outcome), [3, 5]);
        assert_eq!(outcome.processes()[0]["pid"] == outcome.processes()[1]["pid"], way == "itself");
    }
}

#[test]
fn three_hundred_processes_at_once() {
    let outcome = host("linked many_at_once 300").launches(SAMPLING, &[("add", 600)]);
    assert_eq!(launches_by_process(&outcome), [2; 300]);
}

#[test]
fn each_way_to_end_keeps_its_status_and_its_counts() {
    let codes = [("return", 0), ("exit", 3), ("_exit", 4), ("thread", 5), ("quick_exit", 6)];
    let signals = [("abort", libc::SIGABRT), ("kill", libc::SIGKILL)];
    for (way, status) in codes.into_iter().chain(signals) {
        for flags in [SAMPLING, COUNTS] {
            let outcome = host(&format!("linked end_by {way}")).launches(flags, &[("add", 5)]);
            assert_eq!(outcome.status.code().or(outcome.status.signal()), Some(status));
            assert_like(outcome.kernel("add"), counts(5));
        }
    }
}

#[test]
fn launches_from_exit_handlers_and_destructors() {
    for scenario in ["exit_handlers", "thread_destructors"] {
        host(&format!("linked {scenario}")).is_measured(&[("add", 2), ("add_too", 3)]);
    }
}

#[test]
fn descriptors_that_the_program_closes_or_expects_are_its_own() {
    for scenario in ["reuse_descriptors", "low_descriptors", "limited descriptors"] {
        assert_like(host(&format!("linked {scenario}")).launches(COUNTS, &[("add", 3)]).kernel("add"), counts(3));
    }
}

#[test]
fn a_limit_on_file_sizes_turns_the_library_off() {
    let outcome = host("linked limited file-size").unharmed(COUNTS);
    assert_eq!((outcome.roles(), outcome.processes()), (vec!["original"], &[][..]));
    assert_has(&outcome.stderr, "is not measured: its shared memory cannot be made: File too large");
}

#[test]
fn a_process_without_a_descriptor_to_spare_says_that_it_is_not_measured() {
    let outcome = host("linked limited no-descriptors").unharmed(COUNTS);
    assert_eq!(outcome.processes().len(), 0);
    assert_has(&outcome.stderr, "is not measured: its shared memory cannot be made: Too many open files");
}

mod as_root {
    use super::*;

    #[test]
    #[ignore = "needs root, to change the user"]
    fn a_process_that_changes_its_user_says_that_it_is_not_measured() {
        let outcome = host("linked limited other-user").measure(COUNTS);
        assert_has(&outcome.stderr, "is not measured: it cannot connect to `warpmeter run`: Permission denied");
    }
}

#[test]
fn signals_stay_the_programs() {
    host("linked blocked_signals").launches(SAMPLING, &[("add", 3)]);
}

#[test]
fn floating_point_traps_stay_the_programs() {
    host("linked strict_arithmetic").launches(SAMPLING, &[("add", 1000)]);
}

#[test]
fn errno_stays_the_programs() {
    host("linked keep_errno").launches(SAMPLING, &[("add", 100)]);
}

#[test]
fn static_and_sanitized_programs() {
    host("static start_a_job").is_measured(&[("add", 3)]);
    host("sanitized launch_calls").is_measured(&[("add", 6)]);
}
