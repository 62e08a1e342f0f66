//! This host, as it is now.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use warpmeter::model::snapshot::{Detail, Snapshot, Text};
use warpmeter::runtime::feed::Feed;
use warpmeter::sinks::anomaly::{Limits, Logger};

use super::jobs::Identity;
use super::model::Model;

/// Kernels are costly to read, so they are read this rarely unless they are on the screen.
const KERNELS_EVERY: Duration = Duration::from_secs(3);
const MAX_COMMAND: u64 = 1024;

pub struct Live {
    pub feed: Feed,
    procfs: PathBuf,
    kernels_due: Instant,
    commands: HashMap<Identity, Option<String>>,
    /// Where to log anomalies while no agent does.
    log_folder: Option<PathBuf>,
    logger: Option<Logger>,
    /// The last incident that this program logged.
    pub logged: Option<Text>,
    pub log_error: Option<String>,
    /// Why the figures on the screen are old.
    pub error: Option<String>,
}

impl Live {
    pub fn new(feed: Feed, procfs: PathBuf, log_folder: Option<PathBuf>) -> Self {
        let (kernels_due, commands) = (Instant::now(), HashMap::new());
        let (logger, logged, log_error, error) = (None, None, None, None);
        Self { feed, procfs, kernels_due, commands, log_folder, logger, logged, log_error, error }
    }

    pub fn refresh(&mut self, model: &mut Model, wants_kernels: bool) {
        let is_due = self.kernels_due <= Instant::now();
        let detail = if is_due || wants_kernels { Detail::Kernels } else { Detail::Counters };
        let read = self.feed.read(detail).map(|snapshot| model.update(snapshot, detail));
        self.error = read.err().map(|error| format!("{error:#}"));
        if self.error.is_some() {
            return;
        }
        if is_due {
            self.kernels_due = Instant::now() + KERNELS_EVERY;
            // A program may rename itself.
            self.commands.clear();
        }
        for job in &mut model.jobs {
            let read = || command_line(&self.procfs, job.pid?);
            if let Some(command) = self.commands.entry(job.identity).or_insert_with(read) {
                job.command.clone_from(command);
            }
        }
        self.log(&mut model.snapshot);
    }

    fn log(&mut self, snapshot: &mut Snapshot) {
        let (Some(folder), None) = (&self.log_folder, &snapshot.anomaly_log) else {
            self.logger = None;
            return;
        };
        if self.logger.is_none() {
            let opened = Logger::open(folder, Limits::default());
            // That matters only once there is something to log.
            self.log_error = match &opened {
                Err(error) if !snapshot.alarms.is_empty() => Some(format!("{error:#}")),
                _ => None,
            };
            self.logger = opened.ok();
        }
        if let Some(logger) = &mut self.logger {
            logger.observe(snapshot);
            self.log_error = logger.take_warning().or(self.log_error.take());
            let state = logger.state();
            self.logged = state.incident.clone().or(self.logged.take());
            snapshot.anomaly_log = Some(state);
        }
    }

    pub fn log_folder(&self) -> Option<&Path> {
        self.log_folder.as_deref()
    }
}

/// The program's base name, and its arguments.
fn command_line(procfs: &Path, pid: u32) -> Option<String> {
    let mut bytes = Vec::new();
    File::open(procfs.join(format!("{pid}/cmdline"))).ok()?.take(MAX_COMMAND).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let (program, arguments) = text.split_once('\0').unwrap_or((&text, ""));
    // A title that a program gave itself is no path.
    let name = if program.contains(' ') { program } else { program.rsplit('/').next()? };
    Some(format!("{name} {}", arguments.replace('\0', " ")).trim().to_owned()).filter(|line| !line.is_empty())
}
