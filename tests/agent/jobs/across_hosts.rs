//! The rules and panels that find a slow or a hung rank among the ranks of several hosts, on a real VictoriaMetrics.

use std::fmt::Write;
use std::time::SystemTime;

use serde_json::json;

use crate::support::*;

/// The expression of a shipped recording rule.
fn rule(name: &str) -> String {
    let rules = std::fs::read_to_string(repository().join("deploy/prometheus/rules.yaml")).unwrap();
    let (_, rest) = rules.split_once(&format!("record: {name}\n        expr: |\n")).unwrap();
    format!("({})", String::from_iter(rest.lines().take_while(|line| line.starts_with("          "))))
}

/// The dashboard's variables, with one of the job's pods chosen.
const POD: &[(&str, &str)] = &[("$workload", "ml/worker-0")];

#[test]
fn the_rank_that_communicates_least_is_named_with_its_host() {
    let (receiver, end) = (Victoria::start(""), SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 * 60 - 60);
    let mut lines = String::new();
    for (second, rank) in (0..=600).step_by(30).flat_map(|second| (0..8).map(move |rank| (second, rank))) {
        let jobs = [
            ("slurm/7", "ann", if rank == 6 { 0.125 } else { 0.375 }),
            ("slurm/7", "bob", 0.0625),
            ("slurm/8", "ann", 0.5 + 0.01 * f64::from(rank)),
            ("torchrun/localhost:29500", "ann", if rank < 4 { 0.1 } else { 0.5 }),
        ];
        for (job, user, share) in jobs {
            let labels = format!(
                r#"gpu_job="{job}",process_owner="{user}",host_name="n{}",process_gpu_rank="{rank}""#,
                rank / 4
            );
            let (value, time) = (share * second as f64, (end - 600 + second) * 1000);
            writeln!(lines, "process_gpu_communication_time_seconds_total{{{labels}}} {value} {time}").unwrap();
        }
    }
    let pod = r#"gpu_workload="ml/worker-0",gpu_job="slurm/7",process_owner="ann""#;
    writeln!(lines, "process_gpu_measured{{{pod}}} 1 {end}000").unwrap();
    receiver.import(&lines);
    let query =
        rule("rank:waited_for:ratio5m").replace("rank:communication:ratio5m", &rule("rank:communication:ratio5m"));
    let labels = json!({"gpu_job": "slurm/7", "process_owner": "ann", "host_name": "n1", "process_gpu_rank": "6"});
    for query in [query, panel_query("job", "Slow ranks", POD)] {
        let found = eventually(&query, || {
            Some(receiver.query_with(&query, &format!("&time={end}"))).filter(|it| !it.is_empty())
        });
        assert_like(&json!(found), json!([[labels, 0.25]]));
    }
}

#[test]
fn the_rank_that_holds_up_a_hung_job_is_named_from_any_host() {
    let (receiver, now) = (Victoria::start(""), SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 60);
    // In job 7 a rank hangs on its host, and in job 8 on its GPU. All ranks of job 9 write a checkpoint.
    let ranks = [
        (7, "n0", 0, "gpu", Some("waits")),
        (7, "n1", 1, "host", None),
        (8, "n0", 0, "gpu", Some("holds_up")),
        (8, "n0", 1, "gpu", Some("waits")),
        (9, "n0", 0, "host", None),
        (9, "n1", 1, "host", None),
    ];
    let mut lines = String::new();
    for (job, host, rank, awaited, role) in ranks {
        let labels = format!(
            r#"gpu_job="slurm/{job}",host_name="{host}",process_gpu_rank="{rank}",process_gpu_instance="{job}{rank}""#
        );
        if let Some(role) = role {
            writeln!(lines, r#"process_gpu_stalled{{{labels},gpu_stall_role="{role}"}} 1 {now}000"#).unwrap();
        }
        writeln!(lines, r#"process_gpu_quiet_time_seconds{{{labels},gpu_waiting_for="{awaited}"}} 25 {now}000"#)
            .unwrap();
    }
    writeln!(lines, r#"process_gpu_measured{{gpu_workload="ml/worker-0",gpu_job="slurm/7"}} 1 {now}000"#).unwrap();
    receiver.import(&lines);
    let named = |job, host, rank| json!([{"gpu_job": job, "host_name": host, "process_gpu_rank": rank}, 25.0]);
    let [seventh, eighth] = [named("slurm/7", "n1", "1"), named("slurm/8", "n0", "0")];
    let all = format!(r#"sort_by_label({}, "gpu_job")"#, rule("rank:holds_up:seconds"));
    for (query, wanted) in [(all, json!([seventh, eighth])), (panel_query("job", "Hung ranks", POD), json!([seventh]))]
    {
        eventually(&query, || {
            is_like(&json!(receiver.query_with(&query, &format!("&time={now}"))), &wanted).then_some(())
        });
    }
}
