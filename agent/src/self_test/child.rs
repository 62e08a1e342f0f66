//! Runs the `warpmeter` command as a child, with a time limit.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::os::signals;

const TIMEOUT: Duration = Duration::from_secs(60);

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
        signals::end_with_us(command);
        Ok(Self { child: command.spawn()?, stdout, stderr })
    }

    /// Its stdout, once it has ended well or `is_enough` says so of the number of bytes there.
    pub fn until(&mut self, is_enough: impl Fn(u64) -> bool) -> Result<String> {
        let started = Instant::now();
        loop {
            match self.child.try_wait()? {
                Some(status) if !status.success() => bail!("{}", self.failure_reason(status)?),
                None if !is_enough(self.stdout.metadata()?.len()) => {}
                _ => return text(&self.stdout),
            }
            ensure!(started.elapsed() < TIMEOUT, "it gave no answer in {} s", TIMEOUT.as_secs());
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    fn failure_reason(&self, status: ExitStatus) -> Result<String> {
        let stderr = text(&self.stderr)?;
        Ok(match stderr.lines().find_map(|line| line.strip_prefix("warpmeter: ")) {
            Some(why) if status.code().is_some() => why.to_owned(),
            _ => format!("it ended with {status}"),
        })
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
