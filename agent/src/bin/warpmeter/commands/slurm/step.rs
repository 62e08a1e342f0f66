//! How the prologs, the collector and the epilogs of one step on one node find each other.
//!
//! A step is known by the PID of its `slurmstepd`, which is an ancestor of all of them. `SLURM_STEP_ID` will not do: a
//! batch script's prolog and epilog may get different values, and either may be that of the step that ran `sbatch`.

use std::fs::{self, DirEntry};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, geteuid, getppid};
use warpmeter::os::paths;

use super::variable;

/// Folders that are a node's own. TMPDIR is not used: Slurm makes it only after the prolog, and nodes may share it.
const LOCAL_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// A file that is younger may be that of a collector which does not listen yet.
const MIN_STALE_AGE: Duration = Duration::from_secs(60);

pub struct Step {
    /// This user's, for all steps on the node.
    folder: PathBuf,
    pub daemon: Pid,
}

impl Step {
    /// In a prolog or its collector: the step of the task that is about to start.
    pub fn starting() -> Result<Self> {
        let task = variable("SLURM_TASK_PID")?.parse().ok().and_then(Pid::from_raw);
        Ok(Self { daemon: task.and_then(parent).context("the task has no parent")?, folder: folder()? })
    }

    /// In an epilog, whose task is gone. `None` if the step has neither a collector nor a checkpoint.
    pub fn ending(job: &str) -> Result<Option<Self>> {
        let folder = folder()?;
        let ancestors = std::iter::successors(getppid(), |pid| parent(*pid));
        let mut steps = ancestors.map(|daemon| Self { folder: folder.clone(), daemon });
        Ok(steps.find(|step| is_listening(&step.socket()) || step.checkpoint(job).exists()))
    }

    /// Where its collector listens.
    pub fn socket(&self) -> PathBuf {
        self.folder.join(format!("{}.sock", self.daemon.as_raw_nonzero()))
    }

    /// The file that tells the epilog where the report goes. It does not get the variables that the prolog sets.
    pub fn output_file(&self) -> PathBuf {
        self.socket().with_extension("output")
    }

    /// The job's ID is in its name, since a killed collector leaves it behind, and a later step may have the same PID.
    pub fn checkpoint(&self, job: &str) -> PathBuf {
        self.socket().with_extension(format!("{job}.json"))
    }

    /// The file that is locked while any step of a job changes the node's report.
    pub fn report_lock(&self, job: &str) -> PathBuf {
        self.folder.join(format!("job-{job}.lock"))
    }

    /// Removes what earlier steps left.
    pub fn remove_stale_files(&self) {
        let age = |file: &DirEntry| file.metadata().ok()?.modified().ok()?.elapsed().ok();
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = file.file_name();
            let socket = format!("{}.sock", name.to_string_lossy().split('.').next().unwrap_or_default());
            if age(&file) > Some(MIN_STALE_AGE) && !is_listening(&self.folder.join(socket)) {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}

fn folder() -> Result<PathBuf> {
    let bases = LOCAL_FOLDERS.iter().map(Path::new).filter(|base| base.is_dir());
    paths::first_usable(bases.map(|base| base.join(format!("warpmeter-{}", geteuid().as_raw()))), |own| {
        paths::trusted_folder(&paths::trusted_folder(own, paths::READABLE)?.join("slurm"), paths::PRIVATE)
    })
}

fn parent(pid: Pid) -> Option<Pid> {
    // A program's name need not be UTF-8.
    let status = fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| Pid::from_raw(line.strip_prefix("PPid:")?.trim().parse().ok()?))
}

fn is_listening(socket: &Path) -> bool {
    UnixStream::connect(socket).is_ok()
}
