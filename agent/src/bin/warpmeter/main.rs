//! The `warpmeter` command.

mod agent;
mod cluster;
mod config;
mod cuda;
mod demo;
mod diff;
mod doctor;
mod env;
mod failures;
mod load;
mod nv_monitor;
mod options;
mod report;
mod run;
mod saved;
mod service;
mod serving;
mod set;
mod signals;
mod slurm;
mod snapshot;
mod top;
mod unpack;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Instructions, occupancy and coalescence of unmodified CUDA programs, live.
#[derive(Debug, Parser)]
#[command(version, disable_version_flag = true, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print version
    #[arg(short = 'V', short_alias = 'v', long, action = ArgAction::Version)]
    version: Option<bool>,
    #[command(flatten)]
    bare: nv_monitor::Options,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a program and its children under the library, and report on their kernels.
    Run(run::Options),
    /// Print the shell's `export` lines, or `docker run` options, that preload the library.
    Env(env::Options),
    /// Print one reading of the GPUs and of the processes on them.
    Snapshot(snapshot::Options),
    /// Follow every preloaded process of this host, until stopped.
    Agent(Box<agent::Options>),
    /// Change the settings of running processes.
    Set(set::Options),
    /// Watch the host, its GPUs, their processes and their kernels.
    Top(top::Options),
    /// Report on an interval of programs that are already running.
    Report(report::Options),
    /// Compare two reports, kernel by kernel.
    Diff(diff::Options),
    /// Put a synthetic load on the processors and the GPUs.
    Load(load::Options),
    /// Show what warpmeter does, with or without a GPU.
    Demo(demo::Options),
    /// Say what works on this host, what does not, and how to fix it.
    Doctor(doctor::Options),
    /// Preload every task of a Slurm job, and report on each of its nodes.
    Slurm(slurm::Options),
    /// Write the library, the man pages or the shell completions to a folder.
    Unpack(unpack::Options),
    #[command(skip)]
    Bare(nv_monitor::Options),
}

fn main() {
    let matches = options::without_empty_variables(Cli::command()).try_get_matches();
    let cli = matches.and_then(|matches| Cli::from_arg_matches(&matches));
    let Cli { command, bare, .. } = cli.unwrap_or_else(|error| refuse(&error));
    let (result, failure) = match command.unwrap_or(Command::Bare(bare)) {
        Command::Bare(options) => (nv_monitor::run(&options).map(|()| 0), 1),
        Command::Run(options) => (run::run(&options), run::FAILED),
        Command::Top(options) => (top::run(&options).map(|()| 0), 1),
        Command::Report(options) => (report::run(&options).map(|()| 0), 1),
        Command::Diff(options) => (diff::run(&options), diff::FAILED),
        Command::Load(options) => (load::run(&options).map(|()| 0), 1),
        Command::Demo(options) => (demo::run(&options).map(|()| 0), 1),
        Command::Doctor(options) => (doctor::run(&options), 1),
        Command::Env(options) => (env::run(&options).map(|()| 0), 1),
        Command::Snapshot(options) => (snapshot::run(&options).map(|()| 0), 1),
        Command::Set(options) => (set::run(&options).map(|()| 0), 1),
        Command::Slurm(options) => (slurm::run(&options).map(|()| 0), 0),
        Command::Unpack(options) => (unpack::run(&options, Cli::command()).map(|()| 0), 1),
        Command::Agent(options) => (agent::run(&options).map(|()| 0), 1),
    };
    signals::exit(result.unwrap_or_else(|error| {
        say(format!("{error:#}"));
        failure
    }))
}

/// Flags without a command are nv-monitor's, and a mistake in them ends with its status.
fn refuse(error: &clap::Error) -> ! {
    let is_bare = std::env::args_os().nth(1).is_some_and(|first| first.as_encoded_bytes().starts_with(b"-"));
    let _ = error.print();
    std::process::exit(if is_bare && error.use_stderr() { 1 } else { error.exit_code() })
}

/// Tells the user something. A closed stderr changes nothing else.
fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "warpmeter: {}", warpmeter::names::printable(&message.to_string()));
}

/// A reader that has left, as `head` does, is no error.
fn print(output: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(output).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// An aggregator holds two descriptors for each process.
fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
