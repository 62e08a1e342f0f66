//! `warpmeter slurm`: Slurm's task prolog and epilog. They run as the job's user, and never fail a task.
//!
//! The first task of a step on a node starts a collector, which keeps every process of the step. Each task's
//! epilog adds what the collector has to the node's report.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use rustix::fs::{FlockOperation, flock};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use warpmeter::analysis::report::Report;
use warpmeter::config::{AggregatorConfig, Scope};
use warpmeter::format::json;
use warpmeter::ipc::client;
use warpmeter::ipc::server::{Access, InUse, Listener};
use warpmeter::model::snapshot::{Detail, Snapshot};
use warpmeter::os::signals::{self, Signals};
use warpmeter::os::{paths, process, stdout};
use warpmeter::preload::variables;
use warpmeter::runtime::aggregator::Aggregator;
use warpmeter::sinks::text;
use warpmeter_proto::env;

use super::options::{HostOptions, LibraryOption};

/// The start of the reports' paths. The batch script's prolog sets it, and `srun` passes it to every node.
const OUTPUT: &str = "WARPMETER_JOB_OUTPUT";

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
    match options.stage {
        Stage::Prolog => prolog(options),
        Stage::Epilog => epilog(),
        Stage::Collect => collect(options),
    }
}

fn variable(name: &str) -> Result<String> {
    std::env::var(name)
        .with_context(|| format!("{name} is not set: this command is for Slurm's TaskProlog and TaskEpilog"))
}

fn socket() -> Result<PathBuf> {
    let step = variable("SLURM_STEP_ID").unwrap_or_else(|_| "batch".to_owned());
    paths::step_socket(&format!("{}.{step}", variable("SLURM_JOB_ID")?))
}

fn prolog(options: &Options) -> Result<()> {
    let socket = socket()?;
    let mut variables = options.library.variables(&options.host.socket, None)?;
    // The epilog does not get the variables that the prolog sets.
    let remember = |output: PathBuf| {
        Ok(fs::write(socket.with_extension("output"), output.as_os_str().as_bytes()).map(|()| output)?)
    };
    match start_collector().and_then(|()| output()).and_then(remember) {
        Ok(output) => variables.extend([
            (env::RUN_SOCKET, socket.into()),
            (env::RUN_EXPORTS, "0".into()),
            (OUTPUT, output.into()),
        ]),
        Err(error) => {
            let why = warpmeter::format::names::printable(&format!("{error:#}"));
            stdout::print(format!("print warpmeter: this node will have no report: {why}\n").as_bytes())?;
        }
    }
    // Slurm takes the rest of the line as it is.
    variables.retain(|(_, value)| !value.as_bytes().contains(&b'\n'));
    let line = |(name, value): &(&str, OsString)| [b"export ", name.as_bytes(), b"=", value.as_bytes(), b"\n"].concat();
    stdout::print(&variables.iter().flat_map(line).collect::<Vec<_>>())
}

/// Only the batch script asks the controller, so a job asks once however many tasks it has.
fn output() -> Result<PathBuf> {
    let job = variable("SLURM_JOB_ID")?;
    let asked = || {
        let shown = Command::new("scontrol").args(["show", "job", &job]).output().ok()?.stdout;
        let line = shown.split(|byte| *byte == b'\n').find_map(|line| line.trim_ascii().strip_prefix(b"StdOut="))?;
        Some(PathBuf::from(OsStr::from_bytes(line))).filter(|path| path.is_file())
    };
    let known = if variable("SLURM_STEP_ID").is_ok() { std::env::var_os(OUTPUT).map(PathBuf::from) } else { asked() };
    known.map_or_else(|| Ok(Path::new(&variable("SLURM_SUBMIT_DIR")?).join(format!("slurm-{job}"))), Ok)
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

/// Slurm's daemon for the step, which is the task's parent.
fn step_daemon() -> Result<OwnedFd> {
    let status = fs::read_to_string(format!("/proc/{}/status", variable("SLURM_TASK_PID")?))?;
    let parent = status.lines().find_map(|line| Pid::from_raw(line.strip_prefix("PPid:")?.trim().parse().ok()?));
    Ok(pidfd_open(parent.context("the task has no parent")?, PidfdFlags::empty())?)
}

fn collect(options: &Options) -> Result<()> {
    // A job that is cancelled or out of time is signalled whole, and its epilogs run after that.
    let _unread = Signals::take(signals::forwarded())?;
    let (step, config) = (
        step_daemon()?,
        AggregatorConfig { scope: Scope::Job, ..options.host.aggregator_config(Duration::from_secs(1))? },
    );
    let listener = match Listener::bind(&socket()?, Access::Owner) {
        Err(error) if error.is::<InUse>() => return Ok(()),
        bound => bound?,
    };
    process::raise_file_limit();
    let mut aggregator = Aggregator::start(Some(listener), &config)?;
    rustix::stdio::dup2_stderr(File::create("/dev/null")?)?;
    while !aggregator.was_woken() {
        aggregator.step(None, &[step.as_fd()]);
    }
    Ok(())
}

fn epilog() -> Result<()> {
    let socket = socket()?;
    let Some(step) = client::ask(&socket, Detail::Kernels)?.filter(|step| !step.processes.is_empty()) else {
        return Ok(());
    };
    let path = |kind: &str| {
        let mut path = OsString::from_vec(fs::read(socket.with_extension("output"))?);
        path.push(format!(".warpmeter.{}.{kind}", variable("SLURMD_NODENAME")?));
        anyhow::Ok(PathBuf::from(path))
    };
    let (data, words) = (path("json")?, path("txt")?);
    add_to_report(step, &data, &words).with_context(|| format!("cannot write {}", data.display()))
}

fn add_to_report(mut step: Snapshot, data: &Path, words: &Path) -> Result<()> {
    let mut file = File::options().read(true).write(true).create(true).truncate(false).open(data)?;
    // Some network file systems have no locks. The last task to end has the whole step in any case.
    let _ = flock(&file, FlockOperation::LockExclusive);
    let mut earlier = Vec::new();
    file.read_to_end(&mut earlier)?;
    let job = variable("SLURM_JOB_ID")?;
    // An output that is used again has the report of another job beside it.
    let earlier = serde_json::from_slice::<Snapshot>(&earlier).unwrap_or_default().processes;
    step.processes.iter_mut().for_each(|process| process.workload.slurm_job = Some(job.as_str().into()));
    step.processes.extend(earlier.into_iter().filter(|process| process.workload.slurm_job.as_deref() == Some(&job)));
    // Of two readings of one process, that of its end is kept, and otherwise the longer.
    step.processes
        .sort_by_key(|process| (process.instance, process.running, std::cmp::Reverse(process.totals.launches)));
    step.processes.dedup_by_key(|process| process.instance);

    let seconds = step.processes.iter().map(|process| process.wall_seconds).fold(0.0, f64::max);
    let report = Report::of_run(step, seconds);
    let json = json::render(&report);
    file.rewind()?;
    file.write_all(json.as_bytes())?;
    file.set_len(json.len() as u64)?;
    Ok(fs::write(words, text::render(&report))?)
}
