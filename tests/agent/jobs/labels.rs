//! A job's own labels, from its environment to the fleet's dashboard.

use std::fmt::Write;
use std::time::SystemTime;

use serde_json::json;

use crate::WORK;
use crate::daemon::OFFER;
use crate::network::scrape;
use crate::prometheus::{promtool, serve};
use crate::support::*;

#[test]
fn only_allowed_keys_reach_the_series() {
    let sandbox = Sandbox::new();
    sandbox.file("agent.toml", "label_keys = [' Team', '', 'app.kubernetes.io/name', 'process.pid', 'TEAM']");
    let (_agent, port) = serve(&sandbox, "--config agent.toml");
    let labels = " TEAM = a\"b\\\n} 1 ,,secret=hunter2, app.kubernetes.io/name=gpt,process_pid=1";
    succeed(sandbox.job(&format!("{WORK} {OFFER}")).env("WARPMETER_LABELS", labels).env("SLURM_JOB_ID", "7"));
    let metrics = scrape(port, "");
    let wanted = r#"label_app_kubernetes_io_name="gpt",label_process_pid="1",label_team="a\"b\\\\n} 1""#;
    let of_job = Vec::from_iter(metrics.lines().filter(|line| line.contains("process_pid=")));
    assert!(
        of_job.len() > 20 && of_job.iter().all(|line| line.contains(wanted) && line.contains("gpu_job=\"slurm/7\"")),
        "{metrics}"
    );
    assert_eq!(promtool(&sandbox, &metrics), (String::new(), Some(0)));
    assert!(!(metrics + &sandbox.snapshot().to_string()).contains("hunter2"));
    assert_has(&sandbox.metrics(), wanted);
}

#[test]
fn none_is_allowed_unasked_and_bad_keys_are_refused() {
    let sandbox = Sandbox::new();
    for (flags, wanted) in [("", json!(null)), ("--label-keys team", json!({"team": "a"}))] {
        succeed(sandbox.run_job(flags, &format!("{WORK} offer")).env("WARPMETER_LABELS", "team=a"));
        assert_eq!(sandbox.report()["processes"][0]["labels"], wanted);
    }
    refuse(&mut sandbox.warpmeter("agent --label-keys team=a"), 2, "\"team=a\" is not a label's key");
    refuse(&mut sandbox.warpmeter("agent --label-keys a,b,c,d,e,f,g,h,i"), 1, "at most 8 keys");
}

#[test]
fn the_fleets_dashboard_ranks_waste_by_any_owner() {
    let (receiver, end) = (Victoria::start(""), SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 * 60 - 60);
    let pod = r#"gpu_workload="n/p",k8s_namespace_name="n""#;
    let of = |user: &str| {
        format!(r#"gpu_workload="{user}/x",process_owner="{user}",slurm_job_account="phys",label_team="a""#)
    };
    let series = [
        // A pod's allocation lacks the labels of its two processes.
        ("hw_gpu_allocation", 1, pod.to_owned(), 1.0),
        (
            "process_gpu_memory_usage_bytes",
            1,
            format!(r#"{pod},process_pid="1",process_owner="root",label_team="b""#),
            5.0,
        ),
        (
            "process_gpu_memory_usage_bytes",
            1,
            format!(r#"{pod},process_pid="2",process_owner="root",label_team="b""#),
            5.0,
        ),
        ("process_gpu_memory_usage_bytes", 2, of("ann"), 5.0),
        ("process_gpu_memory_usage_bytes", 2, of("bob"), 5.0),
        ("hw_gpu_utilization_ratio", 1, r#"hw_gpu_task="general""#.to_owned(), 0.75),
        ("hw_gpu_utilization_ratio", 2, r#"hw_gpu_task="general""#.to_owned(), 0.0),
    ];
    let mut lines = String::new();
    for second in (end - 1200..=end).step_by(30) {
        for (name, gpu, labels, value) in &series {
            writeln!(lines, "{name}{{host_name=\"a\",hw_id=\"{gpu}\",{labels}}} {value} {second}000").unwrap();
        }
    }
    receiver.import(&lines);
    let rankings = [
        ("label_team", json!({"a": 600.0, "b": 150.0})),
        ("process_owner", json!({"ann": 300.0, "bob": 300.0, "root": 150.0})),
        ("slurm_job_account", json!({"phys": 600.0, "": 150.0})),
        ("k8s_namespace_name", json!({"n": 150.0, "": 600.0})),
    ];
    for (label, wanted) in rankings {
        let variables = [("$__range", "10m"), ("$__interval_ms", "60000"), ("$__interval", "1m"), ("$owner", label)];
        let query = panel_query("fleet", "Wasted GPU time by $owner", &variables);
        let found = eventually(&query, || {
            Some(receiver.query_with(&query, &format!("&time={end}"))).filter(|it| !it.is_empty())
        });
        assert_eq!(found.len(), wanted.as_object().unwrap().len(), "{found:?}");
        assert_like(
            &found.iter().map(|(labels, value)| (labels[label].as_str().unwrap_or_default(), *value)).collect(),
            wanted,
        );
    }
}
