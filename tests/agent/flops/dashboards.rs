//! What the dashboards' queries of FLOPs give, on a real VictoriaMetrics.

use std::fmt::Write;
use std::time::SystemTime;

use serde_json::{Value, json};

use crate::support::*;

/// A job's name, the number of its GPU, and the rates of its counters.
type Job = (&'static str, u8, &'static [(&'static str, f64)]);

const JOBS: [Job; 2] = [
    (
        "train",
        1,
        &[("communication_time_seconds", 0.5), ("flops_covered_time_seconds", 0.5), ("tensor_time_seconds", 0.25)],
    ),
    ("sliver", 2, &[("flops_covered_time_seconds", 0.01), ("tensor_time_seconds", 0.0)]),
];

/// Twenty minutes of those jobs, and of one without the library, up to `end`.
fn history(end: u64) -> String {
    let mut lines = String::new();
    for second in (0..=1200).step_by(30) {
        let mut add = |name: &str, labels: &str, value: f64| {
            writeln!(lines, "{name}{{host_name=\"a\",{labels}}} {value} {}", (end - 1200 + second) * 1000).unwrap();
        };
        for (job, gpu, rates) in JOBS {
            let labels = format!("hw_id=\"{gpu}\",gpu_workload=\"{job}\"");
            for (name, rate) in
                [("launches", 9.0), ("launches_with_time", 9.0), ("time_seconds", 1.0)].iter().chain(rates)
            {
                add(&format!("process_gpu_{name}_total"), &labels, rate * second as f64);
            }
            add("process_gpu_flops_total", &format!("{labels},gpu_flop_type=\"fp32\""), 1e12 * second as f64);
        }
        add("process_gpu_memory_usage_bytes", "hw_id=\"3\",gpu_workload=\"bare\"", 5.0);
        add("hw_gpu_tensor_utilization_ratio", "hw_id=\"3\"", 0.5);
    }
    lines
}

#[test]
fn they_rank_jobs_by_unused_tensor_time_and_leave_out_what_is_unknown() {
    let (receiver, end) = (Victoria::start(""), SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 60 * 60 - 60);
    receiver.import(&history(end));
    let check = |file: &str, title: &str, job: &str, label: &str, wanted: Value| {
        let variables = [
            ("$__rate_interval", "5m"),
            ("$__range", "12m"),
            ("$__interval_ms", "60000"),
            ("$__interval", "1m"),
            ("$workload", job),
        ];
        let query = panel_query(file, title, &variables);
        let found = eventually(&query, || {
            Some(receiver.query_with(&query, &format!("&time={end}"))).filter(|it| !it.is_empty())
        });
        assert_eq!(found.len(), wanted.as_object().unwrap().len(), "{title}: {found:?}");
        let by_label = found.iter().map(|(labels, value)| (labels[label].as_str().unwrap_or_default(), *value));
        assert_like(&by_label.collect(), wanted);
    };
    check("fleet", "Unused tensor time", "", "gpu_workload", json!({"train": 0.15, "bare": 0.1}));
    check("fleet", "FLOP/s", "", "gpu_flop_type", json!({"fp32": 2e12, "coverage": 0.34}));
    check("job", "FLOP/s", "train", "gpu_flop_type", json!({"fp32": 1e12, "coverage": 1.0}));
    check("job", "FLOP/s", "sliver", "gpu_flop_type", json!({"coverage": 0.01}));
    check("job", "Tensor utilisation", "train", "source", json!({"": 0.25}));
    check("job", "Tensor utilisation", "bare", "source", json!({"by NVML": 0.5}));
}
