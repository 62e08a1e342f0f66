//! What `doctor` does in a child, because a sick driver can hang or crash whoever calls it.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::cuda::{Driver, Gpu};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Probe {
    /// Prints the driver's version and its GPUs.
    Driver,
    /// Fails unless the first file of LD_PRELOAD is loaded.
    Library,
    /// Runs the kernel whose counts are known.
    Kernel,
}

impl Probe {
    pub fn perform(self) -> Result<()> {
        match self {
            Self::Driver => {
                let driver = Driver::load()?;
                crate::print(&serde_json::to_vec(&(driver.version()?, driver.gpus()?))?)
            }
            Self::Library => {
                let preloaded = std::env::var_os("LD_PRELOAD").and_then(|list| std::env::split_paths(&list).next());
                let library = preloaded.context("LD_PRELOAD is not set")?.canonicalize()?;
                let maps = String::from_utf8_lossy(&fs::read("/proc/self/maps")?).into_owned();
                ensure!(maps.contains(&*library.to_string_lossy()), "the loader did not take it");
                Ok(())
            }
            Self::Kernel => super::twins::launch(),
        }
    }

    pub fn arguments(self) -> [&'static str; 3] {
        ["doctor", "--probe", ["driver", "library", "kernel"][self as usize]]
    }
}

/// The newest CUDA that it supports, and its GPUs.
pub fn ask_the_driver() -> Result<(i32, Vec<Gpu>)> {
    Ok(serde_json::from_str(&output(ourselves()?.args(Probe::Driver.arguments()))?)?)
}

pub fn ourselves() -> Result<Command> {
    Ok(Command::new(std::env::current_exe().context("cannot find warpmeter's own file")?))
}

/// Its stdout, or why it failed.
pub fn output(command: &mut Command) -> Result<String> {
    let file = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
    let (stdout, stderr) = (file()?, file()?);
    command.process_group(0).stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    crate::signals::end_with_us(command);
    let (mut child, started) = (command.spawn()?, Instant::now());
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(10)),
            None => {
                // It is not waited for: a process that is stuck in the driver may never end.
                kill_process_group(Pid::from_child(&child), Signal::KILL)?;
                bail!("it gave no answer in {} s", PATIENCE.as_secs());
            }
        }
    };
    let text = |mut file: File| {
        let mut bytes = Vec::new();
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| String::from_utf8_lossy(&bytes).into_owned())
    };
    if !status.success() {
        let stderr = text(stderr)?;
        let why = stderr.lines().find_map(|line| line.strip_prefix("warpmeter: ")).filter(|_| status.code().is_some());
        bail!("{}", why.map_or_else(|| format!("it ended with {status}"), str::to_owned));
    }
    Ok(text(stdout)?)
}
