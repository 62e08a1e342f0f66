//! `warpmeter` with no command, which takes nv-monitor's flags.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustix::process::Signal;
use warpmeter::model::metric::{Group, Groups};
use warpmeter::sinks::compat::Compat;
use warpmeter::sinks::csv;
use warpmeter::sinks::http::Address;
use warpmeter::{Aggregator, Detail, Host, Scope};

use crate::config::File;
use crate::service::{self, Sinks};
use crate::serving::{Scrapes, ServerOptions};
use crate::signals::Signals;
use crate::top;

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
    if options.headless || top::keyboard().is_none() {
        let signals = Signals::take([Signal::INT, Signal::TERM].map(Signal::as_raw))?;
        let (aggregator, sinks) = start(options, address.as_ref())?;
        service::run(aggregator, sinks, signals.as_fd(), &mut |message| crate::say(message));
        return Ok(());
    }
    beside_top(options, address.as_ref())
}

/// The sinks keep their own beat, whatever the screen's is.
fn beside_top(options: &Options, address: Option<&Address>) -> Result<()> {
    let signals = top::take_signals()?;
    let ((aggregator, sinks), (stop, stopper)) = (start(options, address)?, io::pipe()?);
    let serve = move || {
        // A message would spoil the screen, so the last waits until that is gone.
        let mut last = None;
        service::run(aggregator, sinks, stop.as_fd(), &mut |message| last = Some(message.to_owned()));
        last
    };
    let service = thread::Builder::new().name("sinks".into()).spawn(serve).context("cannot start a thread")?;
    let shown = top::Top::open(&options.top).and_then(|top| top.show(&signals));
    (&stopper).write_all(b"\n")?;
    service.join().unwrap_or_default().inspect(|message| crate::say(message));
    shown
}

/// It reads only what nv-monitor does and takes no socket, so it can run beside an agent.
fn start(options: &Options, address: Option<&Address>) -> Result<(Aggregator, Sinks)> {
    let of_log = options.log.as_ref().map(|_| Duration::from_millis(options.log_interval.max(100).into()));
    let scope = if address.is_some() { Scope::Basic } else { Scope::Csv };
    let host = Host { scope, ..options.top.host.host(of_log.unwrap_or(options.top.screen.period()))? };
    let server = address.map(|address| options.server.bind(address, &File::default())).transpose()?;
    // Of our own metrics, only those that say why a reading is missing.
    let others = Group::ALL.into_iter().map(|(group, _)| group).filter(|group| *group != Group::Source);
    let groups = others.fold(Groups::ALL, Groups::without);
    let sinks = Sinks {
        scrapes: server.map(|server| Scrapes::new(server, Detail::Host, groups, &[Compat::NvMonitor])),
        csv: options.log.as_deref().map(|path| csv::Writer::open(path, csv::Mode::Replace)).transpose()?,
        ..Sinks::default()
    };
    let mut aggregator = Aggregator::start(None, &host)?;
    aggregator.warm_up(Duration::ZERO);
    Ok((aggregator, sinks))
}
