//! What `doctor` does in a child, because a sick driver can hang or crash whoever calls it.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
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
    /// Prints the PTX of the self-test's cases.
    Source,
    /// Runs the self-test's kernels, and prints a digest of each one's output.
    Kernels,
    /// Keeps a GPU busy.
    Compete,
    /// Runs the self-test on the GPUs that need it and have no verdict, and prints all records.
    Untested,
    /// Fails unless a libcupti of a known version loads.
    Cupti,
}

impl Probe {
    pub fn perform(self, options: &super::Options) -> Result<()> {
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
            Self::Source => crate::print(super::cases::source(u32::MAX).as_bytes()),
            Self::Kernels => super::program::run(options.gpu),
            Self::Compete => super::program::compete(options.gpu),
            Self::Untested => super::verdicts::test_the_untested(&options.library),
            Self::Cupti => super::counters::load(),
        }
    }

    pub fn arguments(self) -> [&'static str; 3] {
        ["doctor", "--probe", ["driver", "library", "source", "kernels", "compete", "untested", "cupti"][self as usize]]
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
    Running::start(command)?.until(|_| false)
}

/// A child in a process group of its own, which is killed when this is dropped.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let file = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
        let (stdout, stderr) = (file()?, file()?);
        command.process_group(0).stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        crate::signals::end_with_us(command);
        Ok(Self { child: command.spawn()?, stdout, stderr })
    }

    /// Its stdout, once it has ended well or `is_enough` says so of the number of bytes there.
    pub fn until(&mut self, is_enough: impl Fn(u64) -> bool) -> Result<String> {
        let started = Instant::now();
        loop {
            match self.child.try_wait()? {
                Some(status) if !status.success() => bail!("{}", self.complaint(status)?),
                None if !is_enough(self.stdout.metadata()?.len()) => {}
                _ => return text(&self.stdout),
            }
            ensure!(started.elapsed() < PATIENCE, "it gave no answer in {} s", PATIENCE.as_secs());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn complaint(&self, status: ExitStatus) -> Result<String> {
        let stderr = text(&self.stderr)?;
        let why = stderr.lines().find_map(|line| line.strip_prefix("warpmeter: ")).filter(|_| status.code().is_some());
        Ok(why.map_or_else(|| format!("it ended with {status}"), str::to_owned))
    }
}

impl Drop for Running {
    /// It is not waited for: a process that is stuck in the driver may never end.
    fn drop(&mut self) {
        if !self.has_ended() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
    }
}

fn text(file: &File) -> Result<String> {
    let mut bytes = vec![0; file.metadata()?.len() as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
