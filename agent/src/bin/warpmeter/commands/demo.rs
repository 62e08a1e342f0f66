//! `warpmeter demo`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::Args;
use rustix::fs::{MemfdFlags, memfd_create};
use warpmeter::model::snapshot::Detail;
use warpmeter::os::{paths, signals, stdout};
use warpmeter::preload::library;
use warpmeter::runtime::feed::Feed;
use warpmeter::runtime::measurement;
use warpmeter::self_test::Runner;
use warpmeter::self_test::probe::ask_the_driver;
use warpmeter::sinks::text;

use super::load::Pattern;
use super::options::{HostOptions, LibraryOption};
use crate::top::{self, Scope, ScreenOptions, Top};

/// What is shown without a GPU: a real one's report on `examples/train.py --fresh-text`. To replace it, copy
/// `results/demo.sample` over it after this command, and shorten its paths. It holds the names of its host and its user.
///
/// ```text
/// python3 tests/gpu/suite.py --warpmeter target/release/warpmeter --only commands --out results
/// ```
const SAMPLE: &[u8] = include_bytes!("demo.sample");
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct Options {
    /// How long to measure when stdout is not a terminal
    #[arg(long, value_name = "TIME", default_value = "8s", value_parser = warpmeter::format::units::parse_time)]
    duration: Duration,
    #[command(flatten)]
    screen: ScreenOptions,
    #[command(flatten)]
    library: LibraryOption,
    #[command(flatten)]
    host: HostOptions,
}

pub fn run(options: &Options) -> Result<()> {
    signals::keep_statuses();
    match ask_the_driver() {
        _ if !library::EXISTS => show_sample(options, "Kernels are measured only on x86-64 and aarch64"),
        Ok((_, gpus)) if !gpus.is_empty() => show_live(options),
        _ => show_sample(options, "No usable GPU was found here"),
    }
}

fn show_sample(options: &Options, why: &str) -> Result<()> {
    let mut file = File::from(memfd_create("sample", MemfdFlags::CLOEXEC).context("cannot hold the sample")?);
    file.write_all(SAMPLE)?;
    let mut top =
        Top::replay(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), &options.screen, Scope::default())?;
    let caption = format!("{why}, so this is {}.", top.provenance());
    if top::keyboard().is_none() {
        return stdout::print(format!("{caption}\n\n{}", text::render(top.last_report())).as_bytes());
    }
    top.caption = Some(caption);
    top.show(&top::take_signals()?)
}

fn show_live(options: &Options) -> Result<()> {
    options.host.socket.warn_if_absent();
    let (config, socket) = (options.host.aggregator_config(options.screen.period())?, options.host.socket.path()?);
    // The loads would otherwise have no counts while the self-test runs.
    let mut self_test = Runner::new(&config);
    self_test.start_if_new();
    self_test.wait();
    let mut loads = Vec::new();
    for (turn, pattern) in Pattern::SHOWN.into_iter().enumerate() {
        loads.push(Load::start(options, pattern, turn)?);
    }
    loads.iter_mut().try_for_each(Load::await_start)?;
    // Until here Ctrl+C ends it at once, even if the driver hangs.
    let signals = top::take_signals()?;
    if top::keyboard().is_some() {
        let mut top = Top::live(config, socket, &options.screen, Scope::default(), None)?;
        top.caption =
            Some("Four programs take turns on the first GPU for five minutes. Three of them waste it.".into());
        return top.show(&signals);
    }
    let mut feed = Feed::open(config, socket);
    // An agent outside this PID namespace knows them by other numbers, so they are told by their names.
    let is_ours = |name: &str| Pattern::SHOWN.iter().any(|pattern| pattern.name() == name);
    let deadline = Instant::now() + CONNECT_TIMEOUT;
    while feed.read(Detail::Counters)?.counters.iter().filter(|it| it.running && is_ours(&it.name)).count()
        < loads.len()
        && Instant::now() < deadline
    {
        feed.wait(Instant::now() + Duration::from_millis(100), &[]);
    }
    let mut report = measurement::measure(&mut feed, options.duration, &[], &[signals.as_fd()])?;
    report.snapshot.processes.retain(|process| is_ours(&process.name));
    report.snapshot.unmeasured_processes.retain(|process| process.name.as_deref().is_some_and(is_ours));
    report.advice.retain(|finding| finding.subject.process.as_deref().is_none_or(is_ours));
    stdout::print(text::render(&report).as_bytes())
}

/// One pattern, running under the library until this is dropped.
struct Load(Child);

impl Load {
    fn start(options: &Options, pattern: Pattern, turn: usize) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        // A narrow screen shows only the start of a command line.
        command.arg0(pattern.name()).args(["load", "--pattern", pattern.name(), "--turn", &turn.to_string()]);
        command.envs(options.library.variables(&options.host.socket, paths::user_socket().ok())?);
        // In a group of its own, it is not ended by Ctrl+C before its last counts are read.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        signals::end_with_us(&mut command);
        command.spawn().map(Self).context("cannot start the load")
    }

    fn await_start(&mut self) -> Result<()> {
        let (stdout, mut stderr) = self.0.stdout.take().zip(self.0.stderr.take()).context("the load has no output")?;
        if BufReader::new(stdout).read_line(&mut String::new())? == 0 {
            let mut why = String::new();
            stderr.read_to_string(&mut why)?;
            let why = why.lines().last().unwrap_or("it gave no reason").trim_start_matches("warpmeter: ");
            bail!("the load did not start: {why}. `warpmeter doctor` may say more");
        }
        Ok(())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
