//! Jobs under the real library start and end among restarts, outages, refusals, timeouts and steps of the clock. What a
//! real VictoriaMetrics then gives for the shipped rule must equal the driver's log.
//!
//! WARPMETER_TEST_CHAOS=500 sets the number of events, and WARPMETER_TEST_SEED=7 the seed.

use std::fs;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::rig::*;
use crate::network::port_of;
use crate::receiver::{Point, Receiver};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Scrapes,
    Cumulative,
    WithoutPids,
    Deltas,
}

/// A back end, and the proxy between it and the agent.
struct BackEnd {
    victoria: Victoria,
    proxy: Proxy,
    /// VictoriaMetrics drops OTLP's deltas, so they come here, and are imported as they are.
    deltas: Option<Receiver>,
}

impl BackEnd {
    fn scraping(sandbox: &Sandbox, name: &str) -> Self {
        let proxy = Proxy::start(0);
        let job = format!(
            "{{job_name: {name}, scrape_interval: 500ms, headers: ['User-Agent: {name}'], \
             static_configs: [{{targets: ['127.0.0.1:{}']}}]}}",
            proxy.port
        );
        sandbox.file(name, format!("scrape_configs: [{job}]"));
        let victoria = Victoria::start(&format!("-promscrape.config={}", sandbox.path(name).display()));
        Self { victoria, proxy, deltas: None }
    }

    /// A request that timed out arrives twice, with the same timestamps.
    fn receiving(mode: Mode) -> Self {
        let victoria = Victoria::start("-opentelemetry.usePrometheusNaming -dedup.minScrapeInterval=1ms");
        let deltas = (mode == Mode::Deltas).then(|| Receiver::start(&[], None));
        Self { proxy: Proxy::start(deltas.as_ref().map_or(victoria.port(), Receiver::port)), victoria, deltas }
    }

    fn total(&self, query: &str) -> f64 {
        let points = self.deltas.iter().flat_map(|it| it.requests.try_iter()).flat_map(|request| request.points);
        let line = |point: Point| {
            let labels = point.attributes.iter().map(|(key, value)| format!("{}={value:?}", key.replace('.', "_")));
            let (name, labels) = (point.name.replace('.', "_"), Vec::from_iter(labels).join(","));
            format!("{name}_total{{{labels}}} {} {}\n", point.value, point.times.1 / 1_000_000)
        };
        self.victoria.import(&points.filter(|point| point.delta).map(line).collect::<String>());
        // Some exports were made while the agent's clock was ahead.
        let time = format!("&time={}", SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 900);
        self.victoria.query_with(query, &time).iter().map(|(_, value)| value).sum()
    }
}

struct Chaos {
    mode: Mode,
    random: fastrand::Rng,
    sandbox: Sandbox,
    back_ends: Vec<BackEnd>,
    agent: Option<Running>,
    jobs: Vec<Running>,
    last_ended: Option<u32>,
    events: u32,
}

impl Chaos {
    fn start_agent(&mut self) {
        let otlp = format!("--otlp http://127.0.0.1:{}/opentelemetry", self.back_ends[0].proxy.port);
        let flags = match self.mode {
            Mode::Scrapes => "--listen 127.0.0.1:0".to_owned(),
            Mode::Cumulative => otlp,
            Mode::WithoutPids => otlp + " --otlp-pids false",
            Mode::Deltas => otlp + " --otlp-temporality delta",
        };
        let mut command = self.sandbox.warpmeter(&format!("agent --interval 200ms --without host,core {flags}"));
        command.envs([("OTEL_METRIC_EXPORT_INTERVAL", "200"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "500")]);
        let agent = self.sandbox.agent(self.sandbox.with_fake_clock(&mut command));
        if self.mode == Mode::Scrapes {
            let port = port_of(&agent);
            self.back_ends.iter().for_each(|back_end| back_end.proxy.with(|proxy| proxy.target = port));
        }
        self.agent = Some(agent);
        // A job that ends before it has found the new agent has ended while none ran, as far as it knows.
        eventually("the jobs find the agent", || {
            let processes = self.sandbox.snapshot()["processes"].as_array()?.clone();
            self.jobs.iter().all(|job| processes.iter().any(|it| it["pid"] == job.pid())).then_some(())
        });
    }

    /// What ends just before an agent is killed may be lost, so this waits until the agent has saved it.
    fn kill_agent(&mut self) {
        if let Some(pid) = self.last_ended.take() {
            eventually("the last job is saved", || {
                let file = fs::read_to_string(self.sandbox.path("host/agent.handover")).ok()?;
                let saved: Value = serde_json::from_str(file.lines().nth(1)?).unwrap();
                let is_it = |process: &Value| process["pid"] == pid && process["running"] == false;
                saved["counters"].as_array()?.iter().any(is_it).then_some(())
            });
        }
        self.agent = None;
    }

    fn restart(&mut self) {
        if self.random.bool() {
            self.kill_agent();
        } else {
            assert!(self.agent.take().unwrap().stop().status.success());
            self.last_ended = None;
        }
        if self.random.u8(..4) == 0 {
            fs::remove_dir_all(self.sandbox.path("host")).unwrap();
        }
        if self.random.u8(..3) == 0 {
            self.start_job();
        }
        self.start_agent();
    }

    fn start_job(&mut self) {
        if self.jobs.len() < 2 {
            let mut job = Running::start(&mut host("linked launch_until_input_ends").preloaded(&self.sandbox));
            job.paused();
            self.jobs.push(job);
        }
    }

    fn finish(&mut self, job: Running) {
        self.last_ended = Some(job.pid());
        assert!(job.finish().status.success());
    }

    fn disturb_a_back_end(&mut self) {
        let (random, is_scraped) = (&mut self.random, self.mode == Mode::Scrapes);
        self.back_ends[random.usize(..self.back_ends.len())].proxy.with(|proxy| match random.u8(..5) {
            0 | 1 => proxy.is_down = !proxy.is_down,
            // Two in a row could be both of the scrapes that show a new series as 0.
            2 => proxy.faults.extend([Fault::Timeout, Fault::None]),
            3 => proxy
                .faults
                .extend([Fault::Status(random.choice([307, 400, 401, 408, 500, 503]).unwrap()), Fault::None]),
            _ if is_scraped => {}
            _ => proxy.max_body = random.bool().then_some(24_000),
        });
    }

    fn finish_all(&mut self) {
        std::mem::take(&mut self.jobs).into_iter().for_each(|job| self.finish(job));
    }

    fn event(&mut self) {
        self.events += 1;
        // The host program takes itself for hung if it runs long.
        if self.events.is_multiple_of(30) {
            self.finish_all();
        }
        match self.random.u8(..12) {
            0..3 => {
                let steps = format!("linked launch_times {}", self.random.u32(1..2000));
                self.finish(Running::start(&mut host(&steps).preloaded(&self.sandbox)));
            }
            3 => self.start_job(),
            4 => self.jobs.pop().into_iter().for_each(|job| self.finish(job)),
            5 | 6 => self.restart(),
            7 => self.sandbox.set_clocks(self.random.choice([-90, -5, 0, 90, 600]).unwrap(), 0),
            _ => self.disturb_a_back_end(),
        }
        std::thread::sleep(Duration::from_millis(self.random.u64(..300)));
    }
}

fn shipped_rule(name: &str) -> String {
    let rules = fs::read_to_string(repository().join("deploy/prometheus/rules.yaml")).unwrap();
    let mut lines = rules.lines().skip_while(|line| !line.ends_with(name));
    lines.nth(1).unwrap().trim().strip_prefix("expr: ").unwrap().to_owned()
}

fn every_launch_arrives_once(mode: Mode) {
    let number = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let (events, seed) = (number("WARPMETER_TEST_CHAOS", 40), number("WARPMETER_TEST_SEED", 1));
    let sandbox = Sandbox::new();
    let back_ends = match mode {
        Mode::Scrapes => vec![BackEnd::scraping(&sandbox, "first"), BackEnd::scraping(&sandbox, "second")],
        _ => vec![BackEnd::receiving(mode)],
    };
    let random = fastrand::Rng::with_seed(seed + 1000 * mode as u64);
    let mut chaos =
        Chaos { mode, random, sandbox, back_ends, agent: None, jobs: Vec::new(), last_ended: None, events: 0 };
    chaos.start_agent();
    for back_end in &chaos.back_ends {
        eventually("it is in touch", || back_end.proxy.with(|proxy| (proxy.answered > 1).then_some(())));
    }
    (0..events).for_each(|_| chaos.event());
    chaos.finish_all();
    chaos.back_ends.iter().for_each(|back_end| back_end.proxy.with(|proxy| proxy.is_down = false));

    let rule = shipped_rule("workload:launches:increase1h");
    let queries = match mode {
        Mode::Deltas => {
            vec![rule.replace("increase(", "sum_over_time(")]
        }
        // Prometheus's own function takes a series' first sample as its starting point.
        _ => vec![rule.replace("increase(", "increase_prometheus("), rule],
    };
    let truth = launched(&chaos.sandbox).len() as f64;
    assert!(truth > 0.0);
    for (back_end, query) in chaos.back_ends.iter().flat_map(|it| queries.iter().map(move |query| (it, query))) {
        for counter in ["process_gpu_launches", "gpu_kernel_launches"] {
            let query = query.replace("process_gpu_launches", counter);
            let total = || Some(back_end.total(&query)).filter(|total| *total >= truth);
            let stored = eventually(&format!("{query} reaches {truth}, with seed {seed}"), total);
            assert_eq!(stored, truth, "{query}, with seed {seed}");
        }
    }
}

#[test]
fn with_two_scrapers() {
    every_launch_arrives_once(Mode::Scrapes);
}

#[test]
fn with_cumulative_otlp() {
    every_launch_arrives_once(Mode::Cumulative);
}

#[test]
fn with_cumulative_otlp_without_pids() {
    every_launch_arrives_once(Mode::WithoutPids);
}

#[test]
fn with_deltas() {
    every_launch_arrives_once(Mode::Deltas);
}
