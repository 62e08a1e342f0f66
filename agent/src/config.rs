//! What an aggregator reads, and where.

use std::path::PathBuf;
use std::time::Duration;

use ureq::http::Uri;

use crate::model::job_labels::LabelKey;
use crate::model::receipt::Destination;
use crate::model::thresholds::Thresholds;

/// What is read. Each reading costs time, so a command asks only for what it shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// For the report on one job: its own processes, and what bears on its speed.
    Job,
    /// nv-monitor's CSV columns.
    Csv,
    /// All that nv-monitor exports.
    Basic,
    Full,
}

impl Scope {
    /// Whether processes are followed, and the readings are taken that alarms depend on.
    pub(crate) fn evaluates_health(self) -> bool {
        matches!(self, Self::Job | Self::Full)
    }

    /// The time between searches for a driver, or for sensors, that the host seems not to have. nv-monitor's CSV
    /// cannot gain columns for them, and searching at the `usual` pace would be a fifth of its cost.
    pub(crate) fn search_interval(self, usual: Duration) -> Duration {
        if self == Self::Csv { usual.max(Duration::from_secs(60)) } else { usual }
    }
}

/// A Kubernetes API server.
#[derive(Clone, Debug)]
pub struct ApiServer {
    pub url: Uri,
    /// The folder with `token` and `ca.crt`.
    pub service_account: PathBuf,
}

#[derive(Clone, Debug)]
pub struct AggregatorConfig {
    pub procfs: PathBuf,
    pub sysfs: PathBuf,
    /// NVML's file, or its name on the loader's path.
    pub nvml: PathBuf,
    /// Where the kubelet links each container's log. Only the links' names are read.
    pub container_logs: PathBuf,
    /// The kubelet's pod-resources socket, if it is to be asked.
    pub kubelet_socket: Option<PathBuf>,
    /// Where pods' owners and labels are asked for, if they are.
    pub api_server: Option<ApiServer>,
    /// Those of jobs' and pods' labels that are taken.
    pub label_keys: Vec<LabelKey>,
    /// In place of the kernel's name for the host.
    pub name: Option<String>,
    /// The time between readings.
    pub interval: Duration,
    pub scope: Scope,
    pub thresholds: Thresholds,
    /// The most regions that stay mapped. Each further one is mapped for each reading, and holds one more descriptor.
    pub max_mapped: usize,
    /// The `warpmeter` command, which runs the self-test of GPUs that need one.
    pub command: Option<PathBuf>,
    /// Where the agent's OTLP metrics go. It repeats the unanswered requests of a `run` that sends to the same.
    pub otlp_destination: Option<Destination>,
}

impl Default for AggregatorConfig {
    fn default() -> Self {
        Self {
            procfs: "/proc".into(),
            sysfs: "/sys".into(),
            nvml: "libnvidia-ml.so.1".into(),
            container_logs: "/var/log/containers".into(),
            kubelet_socket: None,
            api_server: None,
            label_keys: Vec::new(),
            name: None,
            interval: Duration::from_secs(1),
            scope: Scope::Full,
            thresholds: Thresholds::default(),
            max_mapped: usize::MAX,
            command: None,
            otlp_destination: None,
        }
    }
}
