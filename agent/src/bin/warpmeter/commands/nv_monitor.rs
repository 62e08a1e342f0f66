//! `warpmeter` with no command, which takes nv-monitor's flags.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustix::process::Signal;
use warpmeter::config::{AggregatorConfig, Scope};
use warpmeter::model::metric::{Group, Groups};
use warpmeter::model::snapshot::Detail;
use warpmeter::os::signals::Signals;
use warpmeter::runtime::aggregator::Aggregator;
use warpmeter::runtime::daemon::Daemon;
use warpmeter::runtime::logger;
use warpmeter::sinks::compat::Compat;
use warpmeter::sinks::http::Address;
use warpmeter::sinks::scrapes::Scrapes;
use warpmeter::sinks::{SinkConfig, csv};

use super::config_file::ConfigFile;
use super::server_options::ServerOptions;
use super::top;
use crate::top::{keyboard, take_signals};

#[derive(Debug, Args)]
#[group(id = "nv-monitor")]
pub struct Options {
    /// Show nothing. Needs -l or -p
    #[arg(short = 'n')]
    headless: bool,
    /// Write nv-monitor's CSV to this file, in place of what it holds
    #[arg(short = 'l', value_name = "FILE")]
    log: Option<PathBuf>,
    /// Milliseconds between its rows, 100 or more
    #[arg(short = 'i', value_name = "MS", default_value_t = 1000)]
    log_interval: u32,
    /// Serve nv-monitor's metrics at this port, on every IPv4 address unless --listen names one
    #[arg(short = 'p', value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    top: top::Options,
}

pub fn run(options: &Options) -> Result<()> {
    let address = match (options.port, options.server.listen.clone()) {
        (Some(port), narrowed) => Some(Address::with_port(port, narrowed)?),
        (None, whole) => whole,
    };
    if address.is_none() && options.log.is_none() {
        ensure!(!options.headless, "-n needs -l FILE or -p PORT");
        return top::run(&options.top);
    }
    // A service that was given no -n still wants its log and its port.
    if options.headless || keyboard().is_none() {
        logger::never_block();
        let signals = Signals::take([Signal::INT, Signal::TERM].map(Signal::as_raw))?;
        let (aggregator, daemon) = start(options, address.as_ref())?;
        daemon.run(aggregator, signals.as_fd());
        return Ok(());
    }
    beside_top(options, address.as_ref())
}

/// The sinks run on a thread of their own, at their own interval.
fn beside_top(options: &Options, address: Option<&Address>) -> Result<()> {
    let signals = take_signals()?;
    let ((aggregator, daemon), (stop, stopper)) = (start(options, address)?, io::pipe()?);
    // A message would spoil the screen, so the last waits until that is gone.
    let serve = move || logger::hold_back(|| daemon.run(aggregator, stop.as_fd()));
    let service = thread::Builder::new().name("sinks".into()).spawn(serve).context("cannot start a thread")?;
    let shown = top::open(&options.top).and_then(|top| top.show(&signals));
    (&stopper).write_all(b"\n")?;
    logger::print(&service.join().unwrap_or_default());
    shown
}

/// It reads only what nv-monitor does and takes no socket, so it can run beside an agent.
fn start(options: &Options, address: Option<&Address>) -> Result<(Aggregator, Daemon)> {
    let of_log = options.log.as_ref().map(|_| Duration::from_millis(options.log_interval.max(100).into()));
    let scope = if address.is_some() { Scope::Basic } else { Scope::Csv };
    let config = AggregatorConfig {
        scope,
        ..options.top.host.aggregator_config(of_log.unwrap_or(options.top.screen.period()))?
    };
    let server = address.map(|address| options.server.bind(address, &ConfigFile::default())).transpose()?;
    // Of our own metrics, only those that say why a reading is missing.
    let others = Group::ALL.into_iter().map(|(group, _)| group).filter(|group| *group != Group::Source);
    let groups = others.fold(Groups::ALL, Groups::without);
    let sinks = SinkConfig {
        scrapes: server.map(|server| Scrapes::new(server, Detail::Host, groups, &[Compat::NvMonitor])),
        csv: options.log.clone().map(|path| (path, csv::Mode::Replace)),
        ..SinkConfig::default()
    };
    let daemon = Daemon::open(sinks, Duration::ZERO)?;
    let mut aggregator = Aggregator::start(None, &config)?;
    aggregator.warm_up(Duration::ZERO);
    Ok((aggregator, daemon))
}
