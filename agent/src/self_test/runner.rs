//! Starts the self-test when a GPU needs it, and takes its verdicts.

use std::fs::{self, File};
use std::io::Seek;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::{MemfdFlags, memfd_create};
use warpmeter_proto::{Device, Verdicts};

use super::probe::Probe;
use super::{Record, record};
use crate::config::AggregatorConfig;
use crate::preload::{library, variables};

/// Set to `0`, it leaves the self-test to `doctor`.
pub const SWITCH: &str = "WARPMETER_SELF_TEST";
/// The time between tests that came to no verdict, as on a GPU that was full.
const RETRY_INTERVAL: Duration = Duration::from_secs(600);
/// Words of the names of GPUs that need no test. Knowing them only saves asking the driver.
const HOPPERS: [&str; 5] = ["H100", "H200", "H800", "H20", "GH200"];

#[derive(Debug)]
pub struct Runner {
    /// `None` if it may start no test.
    command: Option<PathBuf>,
    procfs: PathBuf,
    sysfs: PathBuf,
    records: Vec<Record>,
    /// The test under way, and its output.
    running: Option<(Child, File)>,
    started: Option<Instant>,
    /// Whether `records` has changed since [`Self::take_verdicts`] last gave them.
    changed: bool,
}

impl Runner {
    pub fn new(config: &AggregatorConfig) -> Self {
        let is_off = std::env::var_os(SWITCH).is_some_and(|value| value == "0") || variables::is_disabled();
        Self {
            command: if library::EXISTS && !is_off { config.command.clone() } else { None },
            procfs: config.procfs.clone(),
            sysfs: config.sysfs.clone(),
            records: record::remembered(),
            running: None,
            started: None,
            changed: true,
        }
    }

    /// Starts the test before any program has, if this host was never looked at and may need it.
    /// Says whether it did.
    pub fn start_if_new(&mut self) -> bool {
        if self.records.is_empty() && self.may_have_other_gpus() { self.start() } else { false }
    }

    fn may_have_other_gpus(&self) -> bool {
        let is_other = |gpu: fs::DirEntry| {
            let facts = fs::read_to_string(gpu.path().join("information")).unwrap_or_default();
            let model = facts.lines().find_map(|line| line.strip_prefix("Model:"));
            model.is_some_and(|name| !name.split([' ', '\t', '-']).any(|word| HOPPERS.contains(&word)))
        };
        let is_jetson = self.sysfs.join("module/nvgpu").exists();
        is_jetson || fs::read_dir(self.procfs.join("driver/nvidia/gpus")).is_ok_and(|gpus| gpus.flatten().any(is_other))
    }

    /// A process has begun to use this GPU.
    pub fn on_new_gpu(&mut self, gpu: &Device) {
        if !super::is_needed(gpu.capability) {
            return;
        }
        // `doctor` may have run since, or the driver may have changed.
        self.take(record::remembered());
        if !self.records.iter().any(|record| record.is_about(&gpu.name, gpu.capability)) {
            self.start();
        }
    }

    /// The test outlives a command that ends first, and remembers its own verdicts.
    fn start(&mut self) -> bool {
        let is_due = self.running.is_none() && self.started.is_none_or(|at| at.elapsed() >= RETRY_INTERVAL);
        let Some(command) = &self.command else { return false };
        if !is_due {
            return false;
        }
        let spawn = || -> Result<_> {
            let output = File::from(memfd_create("verdicts", MemfdFlags::CLOEXEC)?);
            let mut test = Command::new(command);
            test.args(Probe::Untested.arguments()).stdin(Stdio::null()).stderr(Stdio::null());
            Ok((test.stdout(output.try_clone()?).spawn()?, output))
        };
        (self.running, self.started) = (spawn().ok(), Some(Instant::now()));
        self.running.is_some()
    }

    /// Waits for the test under way. Each of its steps has a time limit.
    pub fn wait(&mut self) {
        if let Some((child, _)) = &mut self.running {
            let _ = child.wait();
        }
    }

    /// All verdicts, at first and then whenever they may have changed.
    pub fn take_verdicts(&mut self) -> Option<Verdicts> {
        if let Some((_, mut output)) = self.running.take_if(|(child, _)| !matches!(child.try_wait(), Ok(None))) {
            // It prints them too, since there may be no folder to remember them in.
            let printed = output.rewind().ok().and_then(|()| serde_json::from_reader(output).ok());
            self.take(printed.unwrap_or_default());
        }
        if !self.changed {
            return None;
        }
        self.changed = false;
        Some(record::verdicts(&self.records))
    }

    fn take(&mut self, newer: Vec<Record>) {
        self.records.retain(|old| old.is_current() && newer.iter().all(|new| new.subject() != old.subject()));
        self.records.splice(..0, newer);
        self.changed = true;
    }
}
