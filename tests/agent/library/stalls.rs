//! Hung jobs, whose ranks run under the real library beside an agent.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

fn start_agent() -> (Sandbox, Running) {
    let sandbox = Sandbox::new();
    let agent = sandbox.quick_agent("stalled_seconds = 1");
    (sandbox, agent)
}

fn start_ranks(sandbox: &Sandbox, job: &str, programs: impl IntoIterator<Item = Host>) -> Vec<Running> {
    let start = |(rank, program): (usize, Host)| {
        let program = program.with("RANK", rank.to_string()).with("WARPMETER_JOB", job);
        Running::start(&mut program.preloaded(sandbox))
    };
    let mut ranks = Vec::from_iter(programs.into_iter().enumerate().map(start));
    ranks.iter_mut().for_each(|rank| _ = rank.line());
    ranks
}

fn rank(variant: &str) -> Host {
    host(&format!("linked rank {variant}"))
}

/// Waits until the report's findings of hangs are like these.
fn await_stalls(sandbox: &Sandbox, wanted: Value) -> Vec<Value> {
    eventually(&wanted.to_string(), || {
        succeed(&mut sandbox.warpmeter("report --duration 100ms --json report.json"));
        let mut found = sandbox.report()["advice"].as_array()?.clone();
        found.retain(|finding| finding["kind"] == "stalled");
        is_like(&json!(found), &wanted).then_some(found)
    })
}

#[test]
fn of_eight_ranks_the_one_that_hangs_on_its_host_is_named_with_its_line() {
    let (sandbox, _agent) = start_agent();
    let program = |number| if number == 5 { python_host(13, "stacks.py hangs") } else { rank("collective") };
    let ranks = start_ranks(&sandbox, "train", (0..8).map(program));
    let location = json!({"line": line_marked("stacks.py", "stalled")});
    let title = "Job stalled by a rank that hangs on its host";
    await_stalls(&sandbox, json!([{"title": title, "ranks": [5], "location": location}]));
    let metrics = eventually("all eight are stalled", || {
        Some(sandbox.metrics()).filter(|metrics| metrics.matches("\nprocess_gpu_stalled{").count() == 8)
    });
    let holding_up = Vec::from_iter(metrics.lines().filter(|line| line.contains("gpu_stall_role=\"holds_up\"")));
    assert!(matches!(holding_up[..], [line] if line.contains("process_gpu_rank=\"5\"")), "{metrics}");
    let evidence = await_stalls(&sandbox, json!([{"title": title}])).remove(0)["evidence"].to_string();
    assert_has(
        &evidence,
        "For rank 5: on the host, with an idle GPU, after launching ncclDevKernel_Sum, at stacks.py:",
    );
    assert_has(&evidence, "waiting for the GPU, after launching ncclDevKernel_Await.");

    sandbox.snapshot_like(json!({"alarms": [{"kind": "stalled", "device": uuid("GPU", 1)}]}));
    drop(ranks);
    let event = |cleared| json!({"kind": "stalled", "cleared": cleared});
    sandbox.snapshot_like(json!({"alarms": [], "events": [event(false), event(true)]}));
}

#[test]
fn a_short_report_opens_with_the_hang_also_without_an_agent() {
    let sandbox = Sandbox::new();
    let socket = sandbox.path("user.sock");
    let program = |variant| rank(variant).with("WARPMETER_USER_SOCKET", &socket);
    let _ranks = start_ranks(&sandbox, "train", ["collective", "host"].map(program));
    // Only an agent's file can shorten the 20 s that make a hang.
    std::thread::sleep(std::time::Duration::from_secs(21));
    eventually("a report that opens with the hang", || {
        let mut report = sandbox.warpmeter("report --duration 100ms");
        let text = stdout_of(report.env("WARPMETER_USER_SOCKET", &socket));
        text.trim_start().starts_with("Stalled: it has made no progress").then_some(())
    });
}

#[test]
fn so_is_one_that_hangs_on_its_gpu() {
    let (sandbox, _agent) = start_agent();
    let _ranks = start_ranks(&sandbox, "train", (0..8).map(|it| rank(if it == 2 { "gpu" } else { "collective" })));
    let found = await_stalls(&sandbox, json!([{"title": "Job stalled by a rank that hangs on its GPU", "ranks": [2]}]));
    assert_has(found[0]["evidence"].as_str().unwrap(), "For rank 2: waiting for the GPU, after launching await_sum.");
}

#[test]
fn a_rank_that_waits_for_room_in_its_stream_is_not_taken_for_a_stopped_one() {
    let (sandbox, _agent) = start_agent();
    let _ranks = start_ranks(&sandbox, "train", [rank("runs-ahead").with("FAKE_CUDA_QUEUE", "32"), rank("host")]);
    // It is long after a silent process would count as stopped.
    let quiet = eventually("it has waited for 6 s", || {
        let processes = sandbox.snapshot()["processes"].as_array()?.clone();
        let quiet = processes.iter().find(|process| process["rank"] == 0)?["quiet"].clone();
        (quiet["seconds"].as_f64()? > 6.0).then_some(quiet)
    });
    assert_like(&quiet, json!({"waiting_for": "gpu", "stall": "waits"}));
    await_stalls(&sandbox, json!([{"title": "Job stalled by a rank that hangs on its host", "ranks": [1]}]));
}

#[test]
fn ranks_that_wait_for_one_that_works_raise_nothing_until_it_is_stopped() {
    let (sandbox, _agent) = start_agent();
    let ranks = start_ranks(&sandbox, "evaluation", ["evaluates", "collective"].map(rank));
    let _others =
        [("checkpoint", "host"), ("server", "resident")].map(|(job, it)| start_ranks(&sandbox, job, [it; 2].map(rank)));
    let quiet = |waiting_for| json!({"quiet": {"waiting_for": waiting_for, "stall": null}});
    let [working, on_gpu, on_host] = [json!({}), quiet("gpu"), quiet("host")];
    eventually("they are quiet", || {
        let mut processes = sandbox.snapshot()["processes"].as_array()?.clone();
        processes.sort_by_key(|process| (process["job"].to_string(), process["rank"].as_u64()));
        is_like(&json!(processes), &json!([on_host, on_host, working, on_gpu, working, working])).then_some(())
    });
    assert!(!sandbox.metrics().contains("process_gpu_stalled"));

    signal(ranks[0].pid(), Signal::STOP);
    await_stalls(&sandbox, json!([{"title": "Job stalled by a stopped rank", "ranks": [0]}]));
    signal(ranks[0].pid(), Signal::CONT);
    await_stalls(&sandbox, json!([]));
}

#[test]
fn a_rank_without_a_present_stack_gets_the_line_of_its_last_launch() {
    let (sandbox, _agent) = start_agent();
    let _ranks = start_ranks(&sandbox, "train", ["collective", "native"].map(rank));
    let location = json!({"line": line_marked("linked/idle.c", "last_launch")});
    let found = await_stalls(&sandbox, json!([{"ranks": [1], "location": location}]));
    assert_has(found[0]["evidence"].as_str().unwrap(), "after launching busy from idle.c:");
}
