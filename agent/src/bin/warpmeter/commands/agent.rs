//! `warpmeter agent`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use clap::builder::BoolishValueParser;
use log::{info, warn};
use warpmeter::config::AggregatorConfig;
use warpmeter::format::units;
use warpmeter::ipc::server::{self, Access, InUse, Listener};
use warpmeter::model::snapshot::Detail;
use warpmeter::os::process;
use warpmeter::os::signals::{self, Signals};
use warpmeter::runtime::aggregator::Aggregator;
use warpmeter::runtime::daemon::Daemon;
use warpmeter::runtime::logger;
use warpmeter::sinks::compat::Compat;
use warpmeter::sinks::otlp::Exporter;
use warpmeter::sinks::scrapes::Scrapes;
use warpmeter::sinks::{SinkConfig, csv, record};
use warpmeter_proto::env;

use super::config_file::ConfigFile;
use super::options::{FileOptions, HostOptions, List, OtlpOption, named, parse_interval};
use super::server_options::ServerOptions;

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    files: FileOptions,
    /// The time between readings, such as 500ms, 1s or 2m [default: 1s]
    #[arg(long, env = "WARPMETER_INTERVAL", value_name = "TIME", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// A group whose members see every user's processes, as root and the agent's user do
    #[arg(long, env = "WARPMETER_GROUP", value_parser = server::parse_group)]
    group: Option<u32>,
    /// How long snapshots show a process that has ended [default: 1m]
    #[arg(long, env = "WARPMETER_KEEP_ENDED", value_name = "TIME", value_parser = units::parse_time)]
    keep_ended: Option<Duration>,
    /// Ask every process for rare windows of hardware counters, which see NVIDIA's libraries too
    #[arg(long, env = env::HARDWARE_COUNTERS, value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    hardware_counters: Option<bool>,
    #[command(flatten)]
    server: ServerOptions,
    /// Also serve these exporters' metrics, under their names: nv-monitor, dcgm
    #[arg(long, env = "WARPMETER_COMPAT", value_name = "NAME,...")]
    compat: Vec<List<Compat>>,
    #[command(flatten)]
    otlp: OtlpOption,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    cluster: super::cluster_options::ClusterOptions,
}

pub fn run(options: &Options) -> Result<()> {
    logger::never_block();
    let signals = Signals::take(signals::stopping())?;
    let mut file = options.files.config.as_deref().map(ConfigFile::read).transpose()?.unwrap_or_default();
    let (host_options, interval) = (options.host.or(&file), options.interval.or(file.interval));
    let config = AggregatorConfig {
        thresholds: file.thresholds.clone(),
        ..host_options.aggregator_config(interval.unwrap_or(Duration::from_secs(1)))?
    };
    let socket = host_options.socket.path()?;
    // This comes before any file is opened, so that a second agent leaves those of the first alone.
    let mut listener = listen(&socket, options.group.or(file.group))?;
    let mut config = options.cluster.apply(config, &mut listener);
    config.kubelet_socket = config.kubelet_socket.or(file.kubelet_socket.clone());
    config.name = config.name.or(file.node_name.clone());
    if file.isolated {
        listener.isolate();
    }
    if let Some(name) = &config.name {
        file.otlp.resource.entry("host.name".to_owned()).or_insert(name.clone());
    }
    let (otlp, host_series) = options.otlp.exporter(&file, Some(&socket))?;
    config.otlp_destination = otlp.as_ref().and_then(Exporter::destination);
    let _claim = host_series.claim_for_agent();
    let sinks = SinkConfig { otlp, ..sinks(options, &file)? };
    let urls = sinks.scrapes.as_ref().map(Scrapes::urls).unwrap_or_default();
    let mut daemon = Daemon::open(sinks, options.keep_ended.or(file.keep_ended).unwrap_or(Duration::from_secs(60)))?;
    config.interval = daemon.divide_interval(config.interval);
    process::raise_file_limit();
    let mut aggregator = Aggregator::start(Some(listener), &config)?;
    // Without the flag nothing is sent, since an explicit "off" would override a job's own flag.
    if options.hardware_counters.unwrap_or(file.hardware_counters) {
        aggregator.ask_for_hardware_counters();
    }
    aggregator.test_gpus_early();
    aggregator.warm_up(Duration::ZERO);
    info!("listening on {}", socket.display());
    for url in urls {
        info!("serving {url}");
    }
    daemon.run(aggregator, signals.as_fd());
    Ok(())
}

/// The default socket's folder is closed to most users, so a failure there says what they can do.
fn listen(socket: &Path, group: Option<u32>) -> Result<Listener> {
    Listener::bind(socket, Access::Everyone { group }).map_err(|error| {
        if socket != Path::new(env::DEFAULT_SOCKET) || error.is::<InUse>() {
            return error;
        }
        anyhow!(
            "{error:#}; for an agent of your own, export {}=~/.warpmeter/agent.sock for it and your jobs",
            env::SOCKET
        )
    })
}

fn sinks(options: &Options, file: &ConfigFile) -> Result<SinkConfig> {
    let address = options.server.listen.as_ref().or(file.listen.as_ref());
    let server = address.map(|address| options.server.bind(address, file)).transpose()?;
    let (groups, compat) = (options.otlp.groups.or(file), named(&options.compat, &file.compat));
    if server.is_none() && !compat.is_empty() {
        warn!("--compat adds only to scrapes, and nothing is served without --listen");
    }
    let files = options.files.or(file);
    files.check_distinct()?;
    let FileOptions { csv, csv_max_size, record, record_max_size, anomaly_dir, .. } = files;
    let max_size = record_max_size.unwrap_or(record::DEFAULT_MAX_SIZE);
    Ok(SinkConfig {
        otlp: None,
        scrapes: server.map(|server| Scrapes::new(server, Detail::Counters, groups, &compat)),
        csv: csv.map(|path| (path, csv::Mode::Keep { max_size: csv_max_size.unwrap_or(csv::DEFAULT_MAX_SIZE) })),
        record: record.map(|path| record::Config { path, max_size }),
        anomalies: anomaly_dir.map(|folder| (folder, file.anomalies)),
        log_source_failures: true,
    })
}
