//! Hosts with agents, whose jobs run under the real library, send to a real VictoriaMetrics.
//!
//! WARPMETER_TEST_HOSTS=50 sets how many.

use std::fs;

use serde_json::Value;

use super::rig::*;
use crate::receiver::Receiver;
use crate::support::*;

const GPUS: u8 = 8;

struct Node {
    name: String,
    sandbox: Sandbox,
    agent: Option<Running>,
}

impl Node {
    fn new(number: usize) -> Self {
        let sandbox = Sandbox::new();
        sandbox.server();
        sandbox.on_the_host();
        let node = Self { name: format!("node{number}"), sandbox, agent: None };
        node.list(&[]);
        node
    }

    fn list(&self, pids: &[u32]) {
        // A host with a long job has a sick GPU, so that the dashboards have one to drain.
        let is_sick = |gpu| u8::from(gpu == GPUS && !pids.is_empty());
        let gpus = (1..=GPUS).map(|gpu| format!("gpu={gpu} percent=40 remap_pending={} {H200}\n", is_sick(gpu)));
        let processes = pids.iter().map(|pid| format!("process={pid} on=1 bytes=1000\n"));
        self.sandbox.gpus(&gpus.chain(processes).collect::<String>());
    }

    fn start_agent(&mut self, receiver: &Victoria) {
        let mut command = self.sandbox.warpmeter(&format!("agent --interval 500ms --otlp {}", receiver.otlp()));
        command.env("OTEL_METRIC_EXPORT_INTERVAL", (100 * hosts()).max(400).to_string());
        self.agent =
            Some(self.sandbox.agent(command.env("OTEL_RESOURCE_ATTRIBUTES", format!("host.name={}", self.name))));
    }

    fn stop_agent(&mut self) {
        assert!(self.agent.take().unwrap().stop().status.success());
    }

    fn short_job(&self, launches: u32) {
        succeed(&mut host(&format!("linked launch_times {launches}")).preloaded(&self.sandbox));
    }

    fn long_job(&self) -> Running {
        let mut job = Running::start(&mut host("linked launch_until_input_ends").preloaded(&self.sandbox));
        let pid = job.paused();
        self.sandbox.process(pid, b"linked", 1, "libcuda.so.1");
        self.list(&[pid]);
        job
    }

    fn await_running(&self) {
        let is_running = |process: &Value| process["running"] == true;
        eventually("the job is found", || {
            self.sandbox.snapshot()["processes"].as_array()?.iter().any(is_running).then_some(())
        });
    }
}

fn hosts() -> usize {
    std::env::var("WARPMETER_TEST_HOSTS").map_or(3, |hosts| hosts.parse().unwrap())
}

/// The last values of all series of a counter, added up.
fn total(receiver: &Victoria, counter: &str) -> Option<f64> {
    receiver.query(&format!("sum(last_over_time({counter}[1h]))")).first().map(|(_, value)| *value)
}

#[test]
fn totals_survive_an_outage_and_a_restart_and_every_dashboard_has_data() {
    let mut receiver = Victoria::start("-opentelemetry.usePrometheusNaming");
    let mut nodes: Vec<_> = (0..hosts()).map(Node::new).collect();
    nodes.iter_mut().for_each(|node| node.start_agent(&receiver));
    // These run throughout. A few are enough, and many would leave no processor for the rest.
    let jobs: Vec<_> = nodes.iter().take(2).map(Node::long_job).collect();
    nodes.iter().for_each(|node| node.short_job(30));
    eventually("counts arrive", || total(&receiver, "process_gpu_warp_instructions_total"));

    receiver.stop();
    nodes.iter().for_each(|node| node.short_job(70));
    receiver.resume();
    let ended = 2 * nodes.len() + jobs.len();
    let processes = || receiver.query("last_over_time(process_gpu_launches_total[1h])").len();
    eventually("what ended in the outage arrives", || (processes() == ended).then_some(()));

    for node in nodes.iter_mut().step_by(2) {
        node.stop_agent();
        node.start_agent(&receiver);
    }
    nodes[0].await_running();
    nodes[0].sandbox.cpu_ticks(&[(2000, 9900), (4000, 7900)]);
    nodes.iter().for_each(|node| node.short_job(5));
    // The fake's twins find half of the sectors needed, which is not quite inefficient.
    let scattered = "name=bad device=1 kernel=scatter shape=1 count=9,9,80,10,9,0 time=1000,50 launch=1";
    let starved = "state=Busy,1 state=HostWait,1 copy=PageableToDevice,1000";
    let steps = format!("{scattered} {starved} offer=WARPMETER_SOCKET pause launch=9 {starved}");
    let mut bad = Running::start(&mut nodes[0].sandbox.job(&steps));
    bad.paused();
    eventually("it arrives", || total(&receiver, "process_gpu_launches_total{process_executable_name=\"bad\"}"));
    assert!(bad.finish().status.success());
    check_dashboards(&receiver);

    jobs.into_iter().for_each(|job| assert!(job.finish().status.success()));
    nodes.iter_mut().for_each(Node::stop_agent);
    let truth = nodes.iter().map(|node| launched(&node.sandbox).len()).sum::<usize>() + 10;
    for counter in ["process_gpu_launches_total", "gpu_kernel_launches_total"] {
        let stored = eventually("all arrives", || total(&receiver, counter).filter(|total| *total >= truth as f64));
        assert_eq!(stored, truth as f64, "{counter}");
    }
}

#[test]
fn after_an_agent_is_killed_nothing_is_lost_or_counted_twice() {
    let (receiver, mut node) = (Victoria::start("-opentelemetry.usePrometheusNaming"), Node::new(0));
    node.start_agent(&receiver);
    let steps = "device=1 kernel=k shape=1 launch=100 offer=WARPMETER_SOCKET pause launch=20 offer=WARPMETER_SOCKET pause launch=3";
    let mut job = Running::start(&mut node.sandbox.job(steps));
    job.paused();
    let await_total = |least: f64| {
        eventually("they arrive", || total(&receiver, "process_gpu_launches_total").filter(|total| *total >= least))
    };
    assert_eq!(await_total(100.0), 100.0);

    node.agent = None;
    node.start_agent(&receiver);
    job.type_in("\n");
    job.paused();
    node.await_running();
    job.finish();
    node.stop_agent();
    assert_eq!(await_total(123.0), 123.0);
}

#[test]
fn a_checkpoint_waits_for_a_process_that_misses_an_agent() {
    let (receiver, mut node) = (Victoria::start("-opentelemetry.usePrometheusNaming"), Node::new(0));
    node.start_agent(&receiver);
    let steps = "device=1 kernel=k shape=1 launch=5 offer=WARPMETER_SOCKET pause launch=7 offer=WARPMETER_SOCKET";
    let mut job = Running::start(&mut node.sandbox.job(steps));
    job.paused();
    for _ in 0..2 {
        node.stop_agent();
        node.start_agent(&receiver);
    }
    job.finish();
    node.stop_agent();
    let stored =
        eventually("they arrive", || total(&receiver, "process_gpu_launches_total").filter(|total| *total >= 12.0));
    assert_eq!(stored, 12.0);
}

/// Each `expr` in a dashboard.
fn queries(json: &Value) -> Vec<String> {
    match json {
        Value::Array(all) => all.iter().flat_map(queries).collect(),
        Value::Object(fields) => {
            let own = fields.get("expr").and_then(Value::as_str).map(str::to_owned);
            let variable = fields.get("query").and_then(Value::as_str).and_then(|query| {
                let (series, label) = query.strip_prefix("label_values(")?.strip_suffix(')')?.split_once(", ")?;
                let named =
                    if series.starts_with('{') { series.to_owned() } else { format!("{{__name__=\"{series}\"}}") };
                Some(named.replace('}', &format!(",{label}!=\"\"}}")))
            });
            // Grafana otherwise reckons with a sample every 15 s, and its window holds only one of OTLP's.
            if own.as_ref().is_some_and(|query| query.contains("$__rate_interval")) {
                assert_eq!(fields.get("interval"), Some(&"1m".into()), "{own:?}");
            }
            own.into_iter().chain(variable).chain(fields.values().flat_map(queries)).collect()
        }
        _ => Vec::new(),
    }
}

fn check_dashboards(receiver: &Victoria) {
    // The series of one export do not all become searchable at the same moment.
    let measured = "last_over_time(process_gpu_measured{process_executable_name=\"bad\"}[1h])";
    let (job, _) = eventually("the job has a series", || receiver.query(measured).pop());
    let user = job["gpu_workload"].as_str().unwrap().strip_suffix("/bad").unwrap().to_owned();
    let mut checked = 0;
    for file in fs::read_dir(repository().join("deploy/grafana")).unwrap() {
        for query in queries(&serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap()) {
            // These show only hung and slow ranks, and have tests of their own in jobs/across_hosts.rs.
            if query.contains("process_gpu_rank") {
                continue;
            }
            let is_of_faults = ["< 0.5", "wall_time", "copied_bytes"].iter().any(|part| query.contains(part));
            let job = format!("{user}/{}", if is_of_faults { "bad" } else { "linked" });
            let variables = [
                ("$__rate_interval", "5m"),
                ("$__range", "10m"),
                ("$__interval_ms", "1000"),
                ("$__interval", "1s"),
                ("$host", "node0"),
                ("$owner", "process_owner"),
                ("$workload", &job),
            ];
            let query = variables.into_iter().fold(query, |query, (name, value)| query.replace(name, value));
            eventually(&format!("{query} has data"), || {
                receiver.query(&query).iter().find(|(_, v)| v.is_finite()).cloned()
            });
            checked += 1;
        }
    }
    assert!(checked > 40, "{checked}");

    let guides = fs::read_to_string(repository().join("docs/guides.md")).unwrap();
    for query in guides.split("```promql\n").skip(1).filter_map(|rest| rest.split("\n```").next()) {
        eventually(&format!("{query} has data"), || receiver.query(query).pop());
    }
}

/// With `--nocapture`, it prints the bytes of an export too.
#[test]
fn a_busy_host_has_the_series_that_the_docs_size_a_fleet_by() {
    let page = fs::read_to_string(repository().join("docs/fleet.md")).unwrap();
    let kernel = |n| {
        format!(
            "kernel=at_native_vectorized_elementwise_kernel_of_a_usual_length_{n} shape=8 launch=9 count=9,9,9,9,9,9 time=9,9"
        )
    };
    let kernels = Vec::from_iter((0..30).map(kernel)).join(" ");
    let wall_time = "state=Busy,1 copy=PinnedToDevice,8 copy=PageableFromDevice,8 copy=OnDevice,8";
    for without in ["", "kernel,core,device_detail", "kernel,core,device_detail,host,network,disk,source"] {
        let (node, receiver) = (Node::new(0), Receiver::start(&[], None));
        let stat = |ticks: u64| node.sandbox.cpu_ticks(&[(ticks, ticks); 128]);
        stat(1);
        let agent = node.sandbox.agent(
            &mut node.sandbox.warpmeter(&format!("agent --interval 250ms --without={without} --otlp {}", receiver.url)),
        );
        let start = |gpu| {
            Running::start(
                &mut node.sandbox.job(&format!("device={gpu} {kernels} {wall_time} offer=WARPMETER_SOCKET pause")),
            )
        };
        let mut jobs = Vec::from_iter((1..=GPUS).map(start));
        jobs.iter_mut().for_each(|job| _ = job.paused());
        node.sandbox.snapshot();
        stat(2);
        let host = serde_json::json!({"cpu_utilization": {"now": 0.5}, "interfaces": [{"up": true}]});
        node.sandbox.snapshot_like(
            serde_json::json!({"host": host, "devices": vec![serde_json::json!({"sm_activity": 0.9}); 8]}),
        );
        agent.stop();

        let requests = Vec::from_iter(receiver.requests.try_iter());
        let series: usize = requests.iter().map(|request| request.points.len()).sum();
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        requests.iter().for_each(|request| std::io::Write::write_all(&mut packed, &request.body).unwrap());
        let bytes: usize = requests.iter().map(|request| request.body.len()).sum();
        println!("without {without:?}: {series} series, {bytes} bytes, {} with gzip", packed.finish().unwrap().len());
        assert_has(&page, &format!("| {} |", warpmeter::format::numbers::grouped(series as u64)));
    }
}
