//! `warpmeter slurm`: Slurm's task prolog and epilog. They run as the job's user, and never fail a task.
//!
//! The first task of a step on a node starts a collector, which keeps every process of the step. Each task's
//! epilog adds what the collector has to the node's report, or else its last [`checkpoint`].

mod checkpoint;
mod step;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use rustix::fs::{FlockOperation, flock};
use rustix::process::{PidfdFlags, pidfd_open};
use warpmeter::analysis::report::Report;
use warpmeter::config::{AggregatorConfig, Scope};
use warpmeter::format::json;
use warpmeter::ipc::client;
use warpmeter::ipc::server::{Access, InUse, Listener};
use warpmeter::model::snapshot::{Detail, Process, Snapshot};
use warpmeter::os::signals::{self, Signals};
use warpmeter::os::{atomic_file, process, stdout};
use warpmeter::preload::variables;
use warpmeter::runtime::aggregator::Aggregator;
use warpmeter::sinks::text;
use warpmeter_proto::env;

use self::checkpoint::Checkpoints;
use self::step::Step;
use super::options::{HostOptions, LibraryOption};

/// A job's ID, a colon, and the start of its reports' paths. The batch script's prolog sets it, and `srun` passes it to
/// every node. `sbatch` passes it on too, to a job that must not use it.
const OUTPUT: &str = "WARPMETER_JOB_OUTPUT";
/// The `SLURM_STEP_ID` of a batch script's prolog, in versions that give it one.
const BATCH_STEP: &str = "-5";
/// A job may have thousands of processes, and each task's epilog rewrites the report. Only the longest keep their stacks.
const MAX_WITH_STACKS: usize = 16;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Stage {
    /// Print the lines that preload the library, for TaskProlog
    Prolog,
    /// Write this node's report beside the job's output, for TaskEpilog
    Epilog,
    #[value(hide = true)]
    Collect,
}

#[derive(Debug, Args)]
pub struct Options {
    stage: Stage,
    #[command(flatten)]
    library: LibraryOption,
    #[command(flatten)]
    host: HostOptions,
}

pub fn run(options: &Options) -> Result<()> {
    if variables::is_disabled() {
        return Ok(());
    }
    let job = variable("SLURM_JOB_ID")?;
    match options.stage {
        Stage::Prolog => prolog(options, &job),
        Stage::Epilog => epilog(&job),
        Stage::Collect => collect(options, &job),
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .with_context(|| format!("{name} is not set: this command is for Slurm's TaskProlog and TaskEpilog"))
}

fn prolog(options: &Options, job: &str) -> Result<()> {
    let mut variables = options.library.variables(&options.host.socket, None)?;
    match prepare_report(job) {
        Ok((socket, output)) => variables.extend([
            (env::RUN_SOCKET, socket.into()),
            (env::RUN_EXPORTS, "0".into()),
            (OUTPUT, OsString::from_iter([job.as_ref(), OsStr::new(":"), output.as_ref()])),
        ]),
        Err(error) => {
            let why = warpmeter::format::names::printable(&format!("{error:#}"));
            // The task may have inherited the collector of another job.
            let lines = format!("print warpmeter: this node will have no report: {why}\nunset {}\n", env::RUN_SOCKET);
            stdout::print(lines.as_bytes())?;
        }
    }
    // Slurm takes the rest of the line as it is.
    variables.retain(|(_, value)| !value.as_bytes().contains(&b'\n'));
    let line = |(name, value): &(&str, OsString)| [b"export ", name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat();
    stdout::print(&variables.iter().flat_map(line).collect::<Vec<_>>())
}

/// Returns the collector's socket, and the start of the reports' paths.
fn prepare_report(job: &str) -> Result<(PathBuf, PathBuf)> {
    let step = Step::starting()?;
    step.remove_stale_files();
    start_collector()?;
    let output = output(job)?;
    // Another task's epilog may be reading it.
    atomic_file::write(&step.output_file(), output.as_os_str().as_bytes())?;
    Ok((step.socket(), output))
}

/// Only the batch script asks the controller, so a job asks once however many tasks it has.
fn output(job: &str) -> Result<PathBuf> {
    let inherited = std::env::var_os(OUTPUT);
    if let Some(inherited) = &inherited
        && let Some(path) = inherited.as_bytes().strip_prefix(format!("{job}:").as_bytes())
    {
        return Ok(OsStr::from_bytes(path).into());
    }
    // A script that was submitted from inside a step may have that step's ID, and then has its job's output too.
    let is_batch = inherited.is_some() || variable("SLURM_STEP_ID").ok().is_none_or(|step| step == BATCH_STEP);
    if is_batch && let Some(path) = ask_for_output(job) {
        return Ok(path);
    }
    Ok(Path::new(&variable("SLURM_SUBMIT_DIR")?).join(format!("slurm-{job}")))
}

fn ask_for_output(job: &str) -> Option<PathBuf> {
    let shown = Command::new("scontrol").args(["show", "job", job]).output().ok()?.stdout;
    let line = shown.split(|byte| *byte == b'\n').find_map(|line| line.trim_ascii().strip_prefix(b"StdOut="))?;
    Some(PathBuf::from(OsStr::from_bytes(line))).filter(|path| path.is_file())
}

/// Returns once it listens, or has found that another does.
fn start_collector() -> Result<()> {
    let arguments = std::env::args_os().skip(1).map(|word| if word == "prolog" { "collect".into() } else { word });
    let mut command = Command::new(std::env::current_exe()?);
    // Slurm ends the prolog's process group, and reads its output to the end.
    command.args(arguments).process_group(0).current_dir("/").stdin(Stdio::null()).stdout(Stdio::null());
    let mut stderr_text = String::new();
    command.stderr(Stdio::piped()).spawn()?.stderr.context("it has no stderr")?.read_to_string(&mut stderr_text)?;
    ensure!(stderr_text.is_empty(), "{}", stderr_text.trim().trim_start_matches("warpmeter: "));
    Ok(())
}

fn collect(options: &Options, job: &str) -> Result<()> {
    // A job that is cancelled or out of time is signalled whole, and its epilogs run after that.
    let signals = Signals::take(signals::forwarded())?;
    let step = Step::starting()?;
    let daemon = pidfd_open(step.daemon, PidfdFlags::empty())?;
    let config = AggregatorConfig { scope: Scope::Job, ..options.host.aggregator_config(Duration::from_secs(1))? };
    let listener = match Listener::bind(&step.socket(), Access::Owner) {
        Err(error) if error.is::<InUse>() => return Ok(()),
        bound => bound?,
    };
    process::raise_file_limit();
    let mut aggregator = Aggregator::start(Some(listener), &config)?;
    rustix::stdio::dup2_stderr(File::create("/dev/null")?)?;
    let mut checkpoints = Checkpoints::new(step.checkpoint(job));
    while !aggregator.was_woken() {
        while let Some(signal) = signals.next() {
            if signal.number() == libc::SIGTERM {
                checkpoints.note_termination();
            }
        }
        checkpoints.save_if_due(&mut aggregator);
        // It returns at least once a second, for the host's readings.
        aggregator.step(None, &[daemon.as_fd()]);
    }
    Ok(())
}

fn epilog(job: &str) -> Result<()> {
    let Some(step) = Step::ending(job)? else { return Ok(()) };
    let Some(snapshot) = latest_snapshot(&step, job)?.filter(|it| !it.processes.is_empty()) else { return Ok(()) };
    let path = |kind: &str| {
        let mut path = OsString::from_vec(fs::read(step.output_file())?);
        path.push(format!(".warpmeter.{}.{kind}", variable("SLURMD_NODENAME")?));
        anyhow::Ok(PathBuf::from(path))
    };
    let (data, words) = (path("json")?, path("txt")?);
    let lock = File::create(step.report_lock(job))?;
    flock(&lock, FlockOperation::LockExclusive)?;
    add_to_report(snapshot, job, &data, &words).with_context(|| format!("cannot write {}", data.display()))
}

/// The collector's answer. If it is gone, or is killed while it answers, its last checkpoint.
fn latest_snapshot(step: &Step, job: &str) -> Result<Option<Snapshot>> {
    let answer = client::ask(&step.socket(), Detail::Kernels);
    if !matches!(answer, Ok(Some(_)))
        && let Some(saved) = checkpoint::read(&step.checkpoint(job))?
    {
        return Ok(Some(saved));
    }
    answer
}

fn add_to_report(mut step: Snapshot, job: &str, data: &Path, words: &Path) -> Result<()> {
    let earlier = match fs::read(data) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => serde_json::from_slice::<Snapshot>(&read?).unwrap_or_default().processes,
    };
    step.processes.iter_mut().for_each(|process| process.workload.slurm_job = Some(job.into()));
    // An output that is used again has the report of another job beside it.
    step.processes.extend(earlier.into_iter().filter(|process| process.workload.slurm_job.as_deref() == Some(job)));
    // Of two readings of one process, the one with more launches is kept, and otherwise that of its end.
    step.processes
        .sort_by_key(|process| (process.instance, std::cmp::Reverse(process.totals.launches), process.running));
    step.processes.dedup_by_key(|process| process.instance);

    limit_stacks(&mut step.processes, [data, words]);

    let seconds = step.processes.iter().map(|process| process.wall_seconds).fold(0.0, f64::max);
    let report = Report::of_run(step, seconds);
    atomic_file::write(data, json::render(&report).as_bytes())?;
    Ok(atomic_file::write(words, text::render(&report).as_bytes())?)
}

/// Stacks reveal source paths, and others can often read a job's folder. So they go only into `files` that are private.
fn limit_stacks(processes: &mut [Process], files: [&Path; 2]) {
    let mut with_stacks = Vec::from_iter(processes.iter_mut().filter(|process| process.call_tree.is_some()));
    if with_stacks.is_empty() {
        return;
    }
    let kept = if files.into_iter().try_for_each(make_private).is_ok() { MAX_WITH_STACKS } else { 0 };
    with_stacks.sort_by(|a, b| b.wall_seconds.total_cmp(&a.wall_seconds));
    with_stacks.into_iter().skip(kept).for_each(Process::remove_stacks);
}

/// Creates the file if need be. It keeps its mode when it is replaced.
fn make_private(path: &Path) -> Result<()> {
    let file = File::options().append(true).create(true).mode(0o600).open(path)?;
    ensure!(file.metadata()?.is_file(), "it is not a regular file");
    file.set_permissions(fs::Permissions::from_mode(0o600))?;
    // Some network file systems ignore modes.
    ensure!(file.metadata()?.permissions().mode() & 0o077 == 0, "others can still read it");
    Ok(())
}
