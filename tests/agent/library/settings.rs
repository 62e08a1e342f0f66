//! What `warpmeter set` does to a program under the library.

use std::collections::BTreeSet;
use std::fs;

use super::rig::*;
use crate::support::*;

const BOTH: &[&str] = &["counting", "timing"];
/// With the whole budget, this many launches show each twin that may run.
const WINDOW: usize = 4000;

fn start_loop(sandbox: &Sandbox, host: Host) -> (Running, u32) {
    let mut job = Running::start(&mut host.preloaded(sandbox));
    let pid = job.paused();
    (job, pid)
}

fn looping() -> Host {
    host("linked launch_until_input_ends")
}

/// Waits for a long row of new launches that has just these twins.
#[track_caller]
fn await_twins(sandbox: &Sandbox, wanted: &[&str]) {
    let log = || fs::read_to_string(sandbox.path("launches")).unwrap();
    let before = log().lines().count();
    eventually(&format!("only {wanted:?} run"), || {
        let log = log();
        let roles = log.lines().rev().take(WINDOW).filter_map(|line| Some(line.split_once(' ')?.0));
        let twins = BTreeSet::from_iter(roles.filter(|role| *role != "original"));
        (log.lines().count() > before + WINDOW && twins.iter().eq(wanted)).then_some(())
    });
}

#[track_caller]
fn await_reason(sandbox: &Sandbox, why: &str) {
    eventually(why, || {
        sandbox.snapshot()["processes"][0]["kernels"][0]["not_counted"].as_str()?.contains(why).then_some(())
    });
}

#[test]
fn each_setting_stops_twins_and_lets_them_run_again() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let (job, pid) = start_loop(&sandbox, looping());
    let steps = [
        ("budget=100", BOTH),
        ("enabled=false", &[]),
        ("enabled=true metrics=counts", &["counting"]),
        ("metrics=timing", &["timing"]),
        ("metrics=timing,counts skip=other,dd", &[]),
        ("skip=other", BOTH),
        ("skip= budget=0", &[]),
    ];
    for (settings, roles) in steps {
        succeed(&mut sandbox.warpmeter(&format!("set --pid {pid} {settings}")));
        await_twins(&sandbox, roles);
    }
    let output = job.finish();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), String::new()));
    assert_eq!(sandbox.snapshot()["processes"][0]["launches"], launched(&sandbox).len());
}

#[test]
fn a_later_process_gets_the_settings_and_the_report_says_why() {
    for (settings, why) in [("skip=add", "set skip="), ("metrics=timing", "set metrics=")] {
        let sandbox = Sandbox::new();
        let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        succeed(&mut sandbox.warpmeter(&format!("set budget=100 {settings}")));
        // Its first launches may come before the settings, and must leave no counts.
        let _job = start_loop(&sandbox, looping().with("FAKE_CUDA_TWINS", "unlaunchable"));
        await_reason(&sandbox, why);
    }
}

#[test]
fn off_wins_over_exact() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _job = start_loop(&sandbox, looping().with("WARPMETER_EXACT", "counts"));
    for (settings, twins) in [("enabled=false", &[][..]), ("enabled=true", &["counting"]), ("metrics=", &[])] {
        succeed(&mut sandbox.warpmeter(&format!("set {settings}")));
        await_twins(&sandbox, twins);
    }
}

#[test]
fn the_programs_own_budget_wins_over_the_agents() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let _job = start_loop(&sandbox, looping().with("WARPMETER_BUDGET", "100"));
    succeed(&mut sandbox.warpmeter("set budget=0 metrics=counts"));
    await_twins(&sandbox, &["counting"]);
}
