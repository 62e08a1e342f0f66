//! A real VictoriaMetrics on loopback.

use std::fs;

use serde_json::Value;

use super::{Running, Sandbox, eventually, tool};

pub struct Victoria {
    sandbox: Sandbox,
    flags: String,
    port: u16,
    server: Option<Running>,
}

impl Victoria {
    pub fn start(flags: &str) -> Self {
        let mut victoria = Self { sandbox: Sandbox::new(), flags: flags.to_owned(), port: 0, server: None };
        victoria.resume();
        victoria
    }

    /// Starts it with the port and the data that it had.
    pub fn resume(&mut self) {
        let flags =
            "-storageDataPath=data -search.latencyOffset=0s -search.disableCache -search.minStalenessInterval=5m";
        let line = format!("exec \"$0\" -httpListenAddr=127.0.0.1:{} {flags} {} 2>log", self.port, self.flags);
        let server = Running::start(self.sandbox.command("sh").args(["-c", &line]).arg(tool("victoria-metrics")));
        self.port = eventually("it listens", || listening_port(server.pid()));
        self.server = Some(server);
        eventually("it is healthy", || self.get("/health"));
    }

    pub fn stop(&mut self) {
        assert!(self.server.take().unwrap().stop().status.success());
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn otlp(&self) -> String {
        format!("http://127.0.0.1:{}/opentelemetry", self.port)
    }

    pub fn get(&self, path: &str) -> Option<String> {
        let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
        client.get(format!("http://127.0.0.1:{}{path}", self.port)).call().ok()?.body_mut().read_to_string().ok()
    }

    /// Stores lines of Prometheus's text format.
    pub fn import(&self, lines: &str) {
        let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        client.post(format!("http://127.0.0.1:{}/api/v1/import/prometheus", self.port)).send(lines).unwrap();
    }

    /// The labels and the present value of each series that a query gives.
    pub fn query(&self, query: &str) -> Vec<(Value, f64)> {
        self.query_with(query, "")
    }

    /// The same, with more parameters, each after an `&`.
    pub fn query_with(&self, query: &str, parameters: &str) -> Vec<(Value, f64)> {
        self.get("/internal/force_flush");
        let encoded = percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC);
        let answer: Value =
            serde_json::from_str(&self.get(&format!("/api/v1/query?query={encoded}{parameters}")).unwrap()).unwrap();
        let series = |found: &Value| (found["metric"].clone(), found["value"][1].as_str().unwrap().parse().unwrap());
        answer["data"]["result"].as_array().unwrap_or_else(|| panic!("{query}: {answer}")).iter().map(series).collect()
    }
}

/// The first query of a shipped dashboard's panel, with Grafana's variables replaced in the order given.
pub fn panel_query(dashboard: &str, title: &str, variables: &[(&str, &str)]) -> String {
    let file = fs::read(super::repository().join(format!("deploy/grafana/{dashboard}.json"))).unwrap();
    let dashboard: Value = serde_json::from_slice(&file).unwrap();
    let panel = dashboard["panels"].as_array().unwrap().iter().find(|panel| panel["title"] == title).unwrap();
    let query = panel["targets"][0]["expr"].as_str().unwrap().to_owned();
    variables.iter().fold(query, |query, (name, value)| query.replace(name, value))
}

/// The TCP port that a process listens on.
pub fn listening_port(pid: u32) -> Option<u16> {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
    let sockets: Vec<_> = files.filter_map(|file| fs::read_link(file.path()).ok()).collect();
    fs::read_to_string("/proc/net/tcp").ok()?.lines().find_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let is_its = fields[3] == "0A" && sockets.contains(&format!("socket:[{}]", fields[9]).into());
        u16::from_str_radix(fields[1].split_once(':').filter(|_| is_its)?.1, 16).ok()
    })
}
