//! A job of eight ranks under the real library, four on each of two hosts. Their agents' series go to a real
//! VictoriaMetrics, in which the job's dashboard must name the rank at fault.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::rig::*;
use crate::support::*;

const ODD_RANK: usize = 6;

struct Node {
    _ranks: Vec<Running>,
    _agent: Running,
    sandbox: Sandbox,
}

/// `program` is given whether a rank is the one at fault.
fn start(program: impl Fn(bool) -> Host) -> [Node; 2] {
    [0..4, 4..8].map(|ranks| {
        let sandbox = Sandbox::new();
        let agent = sandbox.quick_agent("stalled_seconds = 1");
        let start = |rank: usize| {
            let program = program(rank == ODD_RANK).with("RANK", rank.to_string()).with("SLURM_JOB_ID", "7");
            let mut running = Running::start(&mut program.preloaded(&sandbox));
            running.line();
            running
        };
        Node { _ranks: ranks.map(start).collect(), _agent: agent, sandbox }
    })
}

/// Scrapes both hosts until the panel shows just that rank.
fn await_in_panel(nodes: &[Node; 2], title: &str) {
    let (receiver, query) = (Victoria::start(""), panel_query("job", title, &[("$workload", "slurm/7")]));
    let wanted = json!([{"host_name": "n1", "process_gpu_rank": ODD_RANK.to_string()}]);
    eventually(title, || {
        // VictoriaMetrics hides the samples of the last 30 s.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 60;
        for (index, node) in nodes.iter().enumerate() {
            let metrics = node.sandbox.metrics();
            let of_processes = metrics.lines().filter(|line| line.starts_with("process_gpu_"));
            let scraped =
                |line: &str| format!("{} {now}000\n", line.replacen('{', &format!("{{host_name=\"n{index}\","), 1));
            receiver.import(&String::from_iter(of_processes.map(scraped)));
        }
        let found = Value::from_iter(receiver.query_with(&query, &format!("&time={now}")).into_iter().map(|it| it.0));
        is_like(&found, &wanted).then_some(())
    });
}

/// Waits until the second host's own report says why.
fn await_finding(nodes: &[Node; 2], duration: &str, wanted: Value) {
    let sandbox = &nodes[1].sandbox;
    eventually(&wanted.to_string(), || {
        succeed(&mut sandbox.warpmeter(&format!("report --duration {duration} --json report.json")));
        let is_it = |finding: &Value| is_like(finding, &wanted) && finding["ranks"] == json!([ODD_RANK]);
        sandbox.report()["advice"].as_array()?.iter().any(is_it).then_some(())
    });
}

#[test]
fn a_rank_that_hangs_on_its_host_or_its_gpu_is_named() {
    for (variant, place) in [("host", "host"), ("gpu", "GPU")] {
        let nodes = start(|is_odd| host(&format!("linked rank {}", if is_odd { variant } else { "collective" })));
        await_in_panel(&nodes, "Hung ranks");
        await_finding(&nodes, "100ms", json!({"title": format!("Job stalled by a rank that hangs on its {place}")}));
    }
}

#[test]
fn so_is_one_that_is_a_fifth_slower() {
    // Every step takes 62 ms. The collective takes what a rank's own kernel leaves of that.
    let nodes = start(|is_odd| {
        let own = if is_odd { 60_000 } else { 50_000 };
        let program = host(&format!("linked rank steps {own}")).with("WARPMETER_BUDGET", "100");
        program.with("FAKE_CUDA_MICROS", (62_000 - own).to_string())
    });
    await_finding(&nodes, "6s", json!({"kind": "straggler", "cause": "slower_kernels"}));
    await_in_panel(&nodes, "Slow ranks");
}
