//! `warpmeter run`.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use log::{error, info, warn};
use warpmeter::analysis::report::Report;
use warpmeter::config::{AggregatorConfig, Scope};
use warpmeter::ipc::receipts::Receipts;
use warpmeter::ipc::server::{Access, Listener};
use warpmeter::model::snapshot::Snapshot;
use warpmeter::os::signals::{self, Signals};
use warpmeter::os::{paths, process};
use warpmeter::preload::variables;
use warpmeter::runtime::aggregator::Aggregator;
use warpmeter::self_test::Runner;
use warpmeter::sinks::otlp::Exporter;
use warpmeter::sinks::text;
use warpmeter_proto::{Exact, Settings, Verdicts, env};

use super::config_file::ConfigFile;
use super::host_series::HostSeries;
use super::options::{HostOptions, LibraryOption, OtlpOption};
use super::outputs::Outputs;

/// The exit statuses of `env` and `timeout`: our own failure, and a shell's for a bad command.
pub const FAILED: i32 = 125;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;
const CONTAINER_TOOLS: [&str; 3] = ["docker", "podman", "nerdctl"];
/// Commands that are put in front of those.
const PREFIXES: [&str; 2] = ["sudo", "doas"];
const NVML_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
pub struct Options {
    #[command(flatten)]
    outputs: Outputs,
    /// The percentage of the program's time that sampling may take [default: 1]
    #[arg(long, env = env::BUDGET, value_name = "PERCENT", value_parser = Settings::parse_budget)]
    budget: Option<f64>,
    /// Measure every launch, whatever that costs: its counts (the default), or its timing
    #[arg(long, env = env::EXACT, value_name = "counts|timing")]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "counts")]
    exact: Option<Exact>,
    /// Also take rare windows of hardware counters, which see NVIDIA's libraries too
    #[arg(long, conflicts_with = "exact")]
    hardware_counters: bool,
    #[command(flatten)]
    otlp: OtlpOption,
    #[command(flatten)]
    library: LibraryOption,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    host: HostOptions,
}

/// Returns the program's exit status, or dies of the signal that killed it.
pub fn run(options: &Options) -> Result<i32> {
    let status = measure(options)?;
    Ok(status.code().unwrap_or_else(|| signals::die_of(status.signal().unwrap_or(libc::SIGKILL))))
}

fn measure(options: &Options) -> Result<ExitStatus> {
    let mut config = AggregatorConfig { scope: Scope::Job, ..options.host.aggregator_config(NVML_INTERVAL)? };
    // Until the signals are taken, Ctrl+C ends the test and us at once.
    let verdicts = test_gpus(options, &mut config);
    let signals = Signals::take(signals::forwarded().chain([libc::SIGCHLD]))?;
    let mut exporter = JobExporter::start(options)?;
    options.outputs.check()?;
    options.host.socket.warn_if_absent();
    let (_folder, socket) = paths::run_socket()?;
    let mut aggregator = Aggregator::start(Some(Listener::bind(&socket, Access::Owner)?), &config)?;

    let mut names = options.command.iter().map(|word| Path::new(word).file_name().unwrap_or_default());
    let is_prefix =
        |name: &&OsStr| PREFIXES.iter().any(|prefix| name == prefix) || name.as_encoded_bytes().starts_with(b"-");
    let program = names.find(|name| !is_prefix(name)).unwrap_or_default();
    if CONTAINER_TOOLS.iter().any(|tool| program == *tool) {
        warn!("a container does not inherit the library: give it the options that `warpmeter env --docker` prints");
    }
    let started = Instant::now();
    let mut command = command(options, &socket, exporter.is_some())?;
    if !verdicts.is_empty() {
        command.env(env::VERDICTS, verdicts.to_string());
    }
    signals.restore_in(&mut command);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            error!("cannot run {}: {error}", options.command[0].display());
            let code = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            return Ok(ExitStatus::from_raw(libc::W_EXITCODE(code, 0)));
        }
    };
    // Only now, so that the program does not inherit the raised limit.
    process::raise_file_limit();
    let status = follow(&mut child, &signals, &mut aggregator, exporter.as_mut())?;

    aggregator.warm_up(Duration::ZERO);
    let report = Report::of_run(aggregator.snapshot(), started.elapsed().as_secs_f64());
    show(&report, &options.outputs);
    if let Some(mut exporter) = exporter {
        exporter.export(report.snapshot, &aggregator);
        if let Some(warning) = exporter.otlp.finish() {
            warn!("{warning}");
        }
    }
    Ok(status)
}

/// The test comes before the program, so that it takes none of that one's memory and time.
fn test_gpus(options: &Options, config: &mut AggregatorConfig) -> Verdicts {
    if options.budget == Some(0.0) && options.exact.is_none() {
        config.command = None;
    }
    let mut self_test = Runner::new(config);
    let has_started = self_test.start_if_new();
    if has_started {
        // One that came to no verdict is not tried again beside the program.
        config.command = None;
        info!("testing this host's GPUs first, as is done once for each driver");
        self_test.wait();
    }
    Verdicts::inherited().over(&self_test.take_verdicts().unwrap_or_default())
}

fn command(options: &Options, socket: &Path, exports: bool) -> Result<Command> {
    let mut command = Command::new(&options.command[0]);
    command
        .args(&options.command[1..])
        .envs(options.library.variables(&options.host.socket, paths::user_socket().ok())?)
        .env(env::RUN_SOCKET, socket)
        .env_remove(env::RUN_EXPORTS);
    if exports {
        command.env(env::RUN_EXPORTS, "1");
    }
    if options.hardware_counters {
        command.env(env::HARDWARE_COUNTERS, "1");
    }
    if let Some(exact) = options.exact {
        command.env(env::EXACT, exact.to_string());
    }
    if let Some(budget) = options.budget {
        command.env(env::BUDGET, budget.to_string());
    }
    Ok(command)
}

fn follow(
    child: &mut Child,
    signals: &Signals,
    aggregator: &mut Aggregator,
    mut exporter: Option<&mut JobExporter>,
) -> Result<ExitStatus> {
    loop {
        while let Some(signal) = signals.next() {
            signal.forward_to(child);
        }
        if let Some(status) = child.try_wait().context("cannot wait for the program")? {
            return Ok(status);
        }
        aggregator.step(exporter.as_deref().map(|exporter| exporter.otlp.due()), &[signals.as_fd()]);
        if let Some(exporter) = &mut exporter {
            exporter.step(aggregator);
        }
    }
}

/// Exports the job's processes, and leaves to the host's agent what it does not deliver.
struct JobExporter {
    otlp: Exporter,
    host_series: HostSeries,
    receipts: Receipts,
}

impl JobExporter {
    /// `None` if nothing is to be exported.
    fn start(options: &Options) -> Result<Option<Self>> {
        let (Some(otlp), host_series) = options.otlp.exporter(&ConfigFile::default(), None)? else { return Ok(None) };
        let mut receipts = Receipts::new(options.host.socket.path()?, otlp.destination())?;
        receipts.update(std::iter::empty());
        Ok(Some(Self { otlp, host_series, receipts }))
    }

    fn step(&mut self, aggregator: &mut Aggregator) {
        self.receipts.update(aggregator.instances());
        if self.otlp.due() <= Instant::now() {
            self.export(aggregator.snapshot(), aggregator);
            aggregator.end_rows(Duration::ZERO);
        }
        if let Some(warning) = self.otlp.take_warning() {
            warn!("{warning}");
        }
    }

    fn export(&mut self, snapshot: Snapshot, aggregator: &Aggregator) {
        self.receipts.update(aggregator.instances());
        let observer = self.receipts.observer(&snapshot);
        self.otlp.export_observed(self.host_series.select(snapshot), Some(observer));
    }
}

fn show(report: &Report, outputs: &Outputs) {
    // The files come first: stderr may be a pipe that nobody reads.
    let (unsaved, snapshot) = (outputs.save(report), &report.snapshot);
    if variables::is_disabled() && snapshot.processes.is_empty() {
        warn!("nothing to report: {} is set", env::DISABLE);
    } else {
        let gap = if snapshot.processes.is_empty() { "" } else { "\n" };
        let _ = write!(io::stderr(), "{gap}{}", text::render(report));
    }
    for message in unsaved {
        error!("{message}");
    }
}
