//! Flags that several commands share.

use std::any::TypeId;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{BoolishValueParser, PathBufValueParser, TypedValueParser};
use clap::{Arg, Args, Command};
use log::{info, warn};
use warpmeter::config::AggregatorConfig;
use warpmeter::format::units;
use warpmeter::ipc::client;
use warpmeter::model::job_labels::{LabelKey, MAX_KEYS};
use warpmeter::model::metric::{Group, Groups};
use warpmeter::model::snapshot::Detail;
use warpmeter::os::paths;
use warpmeter::preload::library;
use warpmeter::preload::variables::{self, Variables};
use warpmeter::sinks::otlp;
use warpmeter_proto::env;

use super::config_file::ConfigFile;
use super::host_series::HostSeries;

/// Any value but an empty one or `0` lets a socket that was named be absent, as the default one may be.
pub const SOCKET_OPTIONAL: &str = "WARPMETER_SOCKET_OPTIONAL";
const PROCFS: &str = "WARPMETER_PROCFS";
const SYSFS: &str = "WARPMETER_SYSFS";
const NVML: &str = "WARPMETER_NVML";

pub fn parse_interval(text: &str) -> Result<Duration> {
    let allowed = Duration::from_millis(50)..=Duration::from_secs(3600);
    units::parse_time(text).ok().filter(|time| allowed.contains(time)).context("it is not a time from 50ms to 60m")
}

pub fn parse_max_size(text: &str) -> Result<u64> {
    let size = units::parse_size(text)?;
    ensure!(size >= 10_000, "it must be at least 10kB");
    Ok(size)
}

/// An empty variable counts as unset, as templates and unit files often leave one. A [`List`]'s is an empty list.
pub fn without_empty_variables(command: Command) -> Command {
    let is_empty = |flag: &Arg| flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    let is_list = |flag: &Arg| matches!(flag.get_action(), clap::ArgAction::Append);
    command
        .mut_args(|flag| if is_empty(&flag) && !is_list(&flag) { flag.env(None) } else { flag })
        .mut_subcommands(without_empty_variables)
}

/// Expands `~` in every path. No shell does that in `--flag=~/file`, or in a unit file's variables.
pub fn with_home_expanded(command: Command) -> Command {
    let is_path = |flag: &Arg| flag.get_value_parser().type_id() == TypeId::of::<PathBuf>();
    let parser = PathBufValueParser::new().map(paths::expand_home);
    command
        .mut_args(|flag| if is_path(&flag) { flag.value_parser(parser.clone()) } else { flag })
        .mut_subcommands(with_home_expanded)
}

/// Names with commas between. It may be empty, so that a flag can clear what the configuration file has.
#[derive(Clone, Debug)]
pub struct List<T>(pub Vec<T>);

impl<T: FromStr<Err: ToString>> FromStr for List<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = text.split(',').filter(|name| !name.trim().is_empty());
        names.map(|name| name.parse().map_err(|why: T::Err| why.to_string())).collect::<Result<_, _>>().map(Self)
    }
}

/// All that the flags name, or what the file does if there is no such flag.
pub fn named<T: Clone>(flags: &[List<T>], file: &[T]) -> Vec<T> {
    if flags.is_empty() { file.to_vec() } else { flags.iter().flat_map(|list| &list.0).cloned().collect() }
}

#[derive(Clone, Debug, Args)]
pub struct SocketOption {
    /// The host agent's socket [default: /run/warpmeter/agent.sock]
    #[arg(long, env = env::SOCKET, value_name = "FILE")]
    socket: Option<PathBuf>,
}

impl SocketOption {
    pub fn path(&self) -> Result<PathBuf> {
        paths::socket_path(self.socket.as_deref().unwrap_or(Path::new(env::DEFAULT_SOCKET)))
    }

    /// Whether the user has said that there is an agent, by naming its socket.
    pub fn expects_agent(&self) -> bool {
        let is_optional = std::env::var_os(SOCKET_OPTIONAL).is_some_and(|value| !value.is_empty() && value != "0");
        self.socket.is_some() && !is_optional
    }

    fn is_agent_missing(&self, path: &Path) -> Result<bool> {
        Ok(self.expects_agent() && client::ask(path, Detail::Host)?.is_none())
    }

    /// The path, for a command that reads from the agent. Fails if one is expected and none listens, since the command
    /// would otherwise show or change other processes than were meant.
    pub fn checked_path(&self) -> Result<PathBuf> {
        let path = self.path()?;
        if self.is_agent_missing(&path)? {
            let why = if path.exists() { "" } else { ", which does not exist" };
            bail!(
                "no agent listens on {}{why}; correct --socket or {}, start the agent, or set {SOCKET_OPTIONAL}=1 to \
                 go on without one",
                path.display(),
                env::SOCKET
            );
        }
        Ok(path)
    }

    /// For a command that starts a job, which must neither fail nor wait for an agent.
    pub fn warn_if_absent(&self) {
        if let Ok(path) = self.path()
            && self.expects_agent()
            && !path.exists()
        {
            warn!("the socket {} does not exist, so no agent sees the job until one listens there", path.display());
        }
    }
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Where the host is read")]
pub struct HostOptions {
    /// Where the proc file system is mounted [default: /proc]
    #[arg(long, env = PROCFS, value_name = "DIR")]
    procfs: Option<PathBuf>,
    /// Where the sys file system is mounted [default: /sys]
    #[arg(long, env = SYSFS, value_name = "DIR")]
    sysfs: Option<PathBuf>,
    /// NVIDIA's management library [default: libnvidia-ml.so.1, on the loader's path]
    #[arg(long, env = NVML, value_name = "FILE")]
    nvml: Option<PathBuf>,
    /// Where the kubelet links containers' logs, whose names tell their pods [default: /var/log/containers]
    #[arg(long, env = "WARPMETER_CONTAINER_LOGS", value_name = "DIR")]
    container_logs: Option<PathBuf>,
    #[command(flatten)]
    pub socket: SocketOption,
    /// Take these keys from jobs' WARPMETER_LABELS and pods' labels, for their series [default: none]
    #[arg(long, env = "WARPMETER_LABEL_KEYS", value_name = "KEY,...", help_heading = "Jobs")]
    label_keys: Vec<List<LabelKey>>,
}

impl HostOptions {
    pub fn or(&self, file: &ConfigFile) -> Self {
        let first = |flag: &Option<PathBuf>, key: &Option<PathBuf>| flag.clone().or(key.clone());
        Self {
            procfs: first(&self.procfs, &file.procfs),
            sysfs: first(&self.sysfs, &file.sysfs),
            nvml: first(&self.nvml, &file.nvml),
            container_logs: first(&self.container_logs, &file.container_logs),
            socket: SocketOption { socket: first(&self.socket.socket, &file.socket) },
            label_keys: vec![List(named(&self.label_keys, &file.label_keys))],
        }
    }

    /// The socket of a command that reads from the agent, or else reads the host itself. A flag that says where to read
    /// the host asks for the second, so an agent that is expected and absent then gives a warning and not an error.
    pub fn checked_socket(&self) -> Result<PathBuf> {
        if !self.has_flag_for_reading_the_host() {
            return self.socket.checked_path();
        }
        let path = self.socket.path()?;
        if self.socket.is_agent_missing(&path)? {
            warn!("no agent listens on {}, so the host is read directly", path.display());
        }
        Ok(path)
    }

    /// Their variables do not count: those are set for a whole container or shell, and say nothing of this command.
    fn has_flag_for_reading_the_host(&self) -> bool {
        let inherited = |variable| std::env::var_os(variable).map(|value| paths::expand_home(value.into()));
        [(&self.procfs, PROCFS), (&self.sysfs, SYSFS), (&self.nvml, NVML)]
            .into_iter()
            .any(|(given, variable)| given.is_some() && *given != inherited(variable))
    }

    pub fn aggregator_config(&self, interval: Duration) -> Result<AggregatorConfig> {
        let mut config =
            AggregatorConfig { interval, command: std::env::current_exe().ok(), ..AggregatorConfig::default() };
        for (flag, given, folder) in
            [("--procfs", &self.procfs, &mut config.procfs), ("--sysfs", &self.sysfs, &mut config.sysfs)]
        {
            let Some(given) = given else { continue };
            ensure!(given.is_dir(), "{flag}: {} is not a folder", given.display());
            folder.clone_from(given);
        }
        if let Some(file) = &self.nvml {
            // The loader does not look in the current folder for a bare name.
            config.nvml = if file.exists() { std::path::absolute(file)? } else { file.clone() };
        }
        config.container_logs = self.container_logs.clone().unwrap_or(config.container_logs);
        for key in named(&self.label_keys, &[]) {
            if !config.label_keys.contains(&key) {
                config.label_keys.push(key);
            }
        }
        ensure!(config.label_keys.len() <= MAX_KEYS, "--label-keys: at most {MAX_KEYS} keys are allowed");
        Ok(config)
    }
}

#[derive(Debug, Args)]
pub struct LibraryOption {
    /// Preload this copy of the library, such as one that other nodes can see
    #[arg(long, env = "WARPMETER_LIBRARY", value_name = "PATH")]
    library: Option<PathBuf>,
}

impl LibraryOption {
    pub fn path(&self) -> Result<PathBuf> {
        self.library.as_deref().map_or_else(library::install, library::check_copy)
    }

    /// The variables that preload the library and tell it of the aggregators, but for `run`'s own.
    pub fn variables(&self, socket: &SocketOption, user_socket: Option<PathBuf>) -> Result<Variables> {
        let mut variables = variables::preloading(&self.path()?, |name| std::env::var_os(name));
        if socket.socket.is_some() {
            variables.push((env::SOCKET, socket.path()?.into()));
        }
        variables.extend(user_socket.map(|path| (env::USER_SOCKET, path.into())));
        Ok(variables)
    }
}

#[derive(Debug, Args)]
pub struct GroupsOption {
    /// Leave out these groups of metrics: process, kernel, device, device_detail, health, host, core, network, disk,
    /// source
    #[arg(long, env = "WARPMETER_WITHOUT", value_name = "GROUP,...")]
    without: Vec<List<Group>>,
}

impl GroupsOption {
    pub fn or(&self, file: &ConfigFile) -> Groups {
        named(&self.without, &file.without).into_iter().fold(Groups::ALL, Groups::without)
    }
}

#[derive(Debug, Args)]
pub struct OtlpOption {
    #[command(flatten)]
    pub groups: GroupsOption,
    /// Send metrics to this OTLP receiver, or without a URL to OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, env = "WARPMETER_OTLP", hide_env_values = true, value_name = "URL", help_heading = "OTLP")]
    otlp: Option<Option<String>>,
    /// Choose what a back end needs. It wins over OTEL_* variables, and the flags below over it
    #[arg(long, env = "WARPMETER_OTLP_PRESET", value_name = "NAME", ignore_case = true, help_heading = "OTLP")]
    otlp_preset: Option<otlp::Preset>,
    /// How to send [default: http/protobuf]
    #[arg(long, env = "WARPMETER_OTLP_PROTOCOL", value_name = "NAME", ignore_case = true, help_heading = "OTLP")]
    otlp_protocol: Option<otlp::Protocol>,
    /// Whether counters are totals, or what they gained since the export before [default: cumulative]
    #[arg(long, env = "WARPMETER_OTLP_TEMPORALITY", value_name = "NAME", ignore_case = true, help_heading = "OTLP")]
    otlp_temporality: Option<otlp::Temporality>,
    /// With false, the processes of one name and workload are added up as one series [default: true]
    #[arg(long, env = "WARPMETER_OTLP_PIDS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = "OTLP", hide_possible_values = true)]
    otlp_pids: Option<bool>,
    /// Also send health events, as logs
    #[arg(long, env = "WARPMETER_OTLP_EVENTS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    #[arg(help_heading = "OTLP", hide_possible_values = true)]
    otlp_events: Option<bool>,
}

impl OtlpOption {
    /// Only an agent gives `agent_socket`.
    pub fn exporter(
        &self,
        file: &ConfigFile,
        agent_socket: Option<&Path>,
    ) -> Result<(Option<otlp::Exporter>, HostSeries)> {
        let config = self.config(file, agent_socket)?;
        let host_series = HostSeries::new(config.as_ref());
        Ok((config.map(|config| otlp::Exporter::start(config, self.groups.or(file))).transpose()?, host_series))
    }

    fn config(&self, file: &ConfigFile, agent_socket: Option<&Path>) -> Result<Option<otlp::Config>> {
        if self.otlp.is_none() && file.otlp.url.is_none() {
            return Ok(None);
        }
        let flags = otlp::Settings {
            url: self.otlp.clone().flatten(),
            preset: self.otlp_preset,
            protocol: self.otlp_protocol,
            temporality: self.otlp_temporality,
            pids: self.otlp_pids,
            events: self.otlp_events,
            ..otlp::Settings::default()
        };
        let config = otlp::Config::new(&flags, &file.otlp, agent_socket)?;
        if config.is_none() {
            info!("nothing is sent over OTLP: OTEL_SDK_DISABLED or OTEL_METRICS_EXPORTER says so");
        }
        Ok(config)
    }
}

/// The files that an agent reads and writes.
#[derive(Debug, Args)]
pub struct FileOptions {
    /// The agent's TOML file of settings. Flags and variables win over it
    #[arg(long, env = "WARPMETER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The file to which the agent adds a row for each reading, in nv-monitor's columns
    #[arg(long, env = "WARPMETER_CSV", value_name = "FILE")]
    pub csv: Option<PathBuf>,
    /// The most that the CSV and FILE.older-half take together [default: 1GB]
    #[arg(long, env = "WARPMETER_CSV_MAX_SIZE", value_name = "SIZE", value_parser = parse_max_size)]
    pub csv_max_size: Option<u64>,
    /// The file to which it adds each whole snapshot, for `top --replay`
    #[arg(long, env = "WARPMETER_RECORD", value_name = "FILE")]
    pub record: Option<PathBuf>,
    /// The most that the recording and its older half, FILE.1, take together [default: 1GB]
    #[arg(long, env = "WARPMETER_RECORD_MAX_SIZE", value_name = "SIZE", value_parser = parse_max_size)]
    pub record_max_size: Option<u64>,
    /// The folder under which it logs each spell of throttling, heat or pressure
    #[arg(long, env = "WARPMETER_ANOMALY_DIR", value_name = "DIR")]
    pub anomaly_dir: Option<PathBuf>,
}

impl FileOptions {
    /// Refuses one file in two roles. Each would spoil the other, and a CSV sets aside a file that is not its own.
    pub fn check_distinct(&self) -> Result<()> {
        let resolve = |path: &Path| {
            let path = std::path::absolute(path).ok()?;
            path.canonicalize().ok().or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
        };
        let roles = [("config", &self.config), ("csv", &self.csv), ("record", &self.record)];
        let resolved = Vec::from_iter(roles.iter().filter_map(|(role, path)| Some((role, resolve(path.as_ref()?)?))));
        for (index, (role, path)) in resolved.iter().enumerate() {
            if let Some((other, _)) = resolved[..index].iter().find(|(_, other)| other == path) {
                bail!("--{other} and --{role} both name {}", path.display());
            }
        }
        Ok(())
    }

    /// Each flag, or else the file's key.
    pub fn or(&self, file: &ConfigFile) -> Self {
        Self {
            config: self.config.clone(),
            csv: self.csv.clone().or(file.csv.clone()),
            csv_max_size: self.csv_max_size.or(file.csv_max_size),
            record: self.record.clone().or(file.record.clone()),
            record_max_size: self.record_max_size.or(file.record_max_size),
            anomaly_dir: self.anomaly_dir.clone().or(file.anomaly_dir.clone()),
        }
    }
}
