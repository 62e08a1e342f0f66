//! The library by itself, and with a host's agent that comes and goes.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

fn start_loop(sandbox: &Sandbox) -> (Running, u32) {
    let mut job = Running::start(&mut host("linked launch_until_input_ends").preloaded(sandbox));
    let pid = job.paused();
    (job, pid)
}

fn await_kernel(sandbox: &Sandbox, what: &str, wanted: impl Fn(&Value) -> bool) {
    eventually(what, || wanted(&sandbox.snapshot()["processes"][0]["kernels"][0]).then_some(()));
}

/// What a program printed, given that the library said nothing.
fn quietly(host: &Host) -> String {
    let output = succeed(&mut host.preloaded(&Sandbox::new()));
    assert_eq!(text(&output.stderr), "");
    text(&output.stdout)
}

#[test]
fn a_program_without_cuda_gets_no_thread_and_no_word() {
    assert_eq!(quietly(&host("unlinked no_cuda")), "threads 1, region 0\n");
}

#[test]
fn without_an_agent_the_library_has_two_threads_and_no_word() {
    assert_eq!(quietly(&host("linked count_threads")), "sum 1536\nthreads 3, region 1\n");
}

#[test]
fn an_agent_that_cannot_read_a_programs_environment_learns_its_job_from_the_library() {
    let sandbox = Sandbox::new();
    sandbox.on_the_host();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let program = host("linked launch_times 3").with("SLURM_JOB_ID", "42").with("SLURM_PROCID", "0").with("RANK", "6");
    succeed(
        &mut program.with("SLURM_JOB_ACCOUNT", "high energy").with("SLURM_JOB_PARTITION", "gpu").preloaded(&sandbox),
    );
    let job = json!({"slurm_job": "42", "slurm_account": "high energy", "slurm_partition": "gpu", "rank": 6});
    sandbox.snapshot_like(json!({"processes": [job]}));
}

#[test]
fn disabled_it_does_nothing() {
    let disabled = |line| host(line).with("WARPMETER_DISABLE", "1");
    assert_eq!(quietly(&disabled("linked count_threads")), "sum 1536\nthreads 1, region 0\n");
    for line in ["linked launch_calls", "unlinked by_dlsym local", "unlinked by_proc_address second-itself"] {
        let outcome = disabled(line).unharmed(COUNTS);
        assert_eq!((outcome.roles(), outcome.processes()), (vec!["original"], &[][..]));
    }
    let enabled = host("linked launch_calls").with("WARPMETER_DISABLE", "False").unharmed(COUNTS);
    assert_eq!(enabled.processes().len(), 1);
}

#[test]
fn sampling_a_loop_gives_its_totals_from_a_few_twins() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let (job, _) = start_loop(&sandbox);
    await_kernel(&sandbox, "both twins have run often", |kernel| {
        let least = [("counted_launches", 5), ("timed_launches", 5), ("launches", 5000)];
        // Until a twin is made, events time the launches, and the fake's give next to nothing.
        let micros = kernel["gpu_time_seconds"].as_f64().zip(kernel["launches"].as_f64()).map(|(s, n)| s * 1e6 / n);
        least.iter().all(|(field, least)| kernel[field].as_u64() >= Some(*least)) && micros > Some(15.5)
    });
    assert!(job.finish().status.success());

    let (launched, snapshot) = (launched(&sandbox), sandbox.snapshot());
    let (process, launches) = (&snapshot["processes"][0], launched.len() as u64);
    assert_like(process, counts(launches));
    assert_timed(process);
    assert_like(process, json!({"coverage": 1.0}));
    assert!(launched.iter().filter(|it| it.role != "original").count() < launched.len() / 10);
}

#[test]
fn an_agent_that_starts_late_or_again_gets_all_launches() {
    let sandbox = Sandbox::new();
    let (job, pid) = start_loop(&sandbox);
    let start = || {
        let agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
        await_kernel(&sandbox, "the agent finds the job", |kernel| kernel["symbol"] == "add");
        agent
    };
    start().stop();
    // This one is killed, and leaves its socket behind.
    drop(start());
    let _agent = start();
    let output = job.finish();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), String::new()));
    assert_like(&sandbox.snapshot()["processes"], json!([{"pid": pid, "launches": launched(&sandbox).len()}]));
}

#[test]
fn a_stopped_agent_does_not_hold_a_program_up() {
    let sandbox = Sandbox::new();
    let agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    signal(agent.pid(), Signal::STOP);
    assert_eq!(stdout_of(&mut host("linked launch_times 3").preloaded(&sandbox)), "sum 1536\n");
    signal(agent.pid(), Signal::CONT);
    await_kernel(&sandbox, "the agent catches up", |kernel| kernel["launches"] == 3);
}

#[test]
fn a_job_killed_while_it_launches_loses_one_launch_at_most() {
    let sandbox = Sandbox::new();
    let _agent = sandbox.agent(&mut sandbox.warpmeter("agent"));
    let job =
        Running::start(&mut host("linked launch_times 1000000").with("WARPMETER_EXACT", "counts").preloaded(&sandbox));
    await_kernel(&sandbox, "samples arrive", |kernel| kernel["samples"].as_u64() > Some(500));
    drop(job);

    let (ran, snapshot) = (launched(&sandbox).len() as u64, sandbox.snapshot());
    let reported = snapshot["processes"][0]["launches"].as_u64().unwrap();
    assert!(reported == ran || reported + 1 == ran, "{reported} of {ran}");
    assert_like(&snapshot["processes"][0], counts(reported));
}
