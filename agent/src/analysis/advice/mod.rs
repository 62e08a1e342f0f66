//! Findings: where GPU time is lost, the evidence, and what to try. docs/advice.md lists the rules for users,
//! and the file of each gives its thresholds and what it puts at stake.
//!
//! A wrong finding costs more trust than a missed one, so a rule needs every figure that it reads.

mod arithmetic;
mod fusion;
mod host;
mod idle_time;
mod kernel;
mod process;
mod shared;
mod stalled;
mod straggler;

use serde::{Deserialize, Serialize};

pub use self::process::IDLE_SECONDS;
pub use self::straggler::Cause;
use super::jobs::rank_list;
use super::profile;
use crate::format::names::{cut, short};
use crate::format::numbers::{duration, grouped, whole_percent};
use crate::model::job_name;
use crate::model::snapshot::{Kernel, Location, Process, Snapshot, Text};

/// The findings that a report prints. Its JSON has them all.
pub const SHOWN: usize = 5;
const NAME_WIDTH: usize = 48;
/// A finding about kernels puts at least this share of its process's GPU time at stake, and this many seconds.
const MIN_SHARE: f64 = 0.15;
const MIN_SECONDS: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    ScatteredAccess,
    LowOccupancy,
    SmallGrid,
    Divergence,
    NoTensorCores,
    UnalignedMatmul,
    DoublePrecision,
    MemoryBound,
    LaunchBound,
    Communication,
    Starved,
    Throttled,
    IdleMemory,
    Straggler,
    HostBound,
    Synchronization,
    PageableCopies,
    Allocation,
    Stalled,
}

impl Kind {
    /// Its name in a narrow column.
    pub fn tag(self) -> &'static str {
        match self {
            Self::ScatteredAccess => "scattered",
            Self::LowOccupancy => "occupancy",
            Self::SmallGrid => "small grid",
            Self::Divergence => "divergent",
            Self::NoTensorCores => "no tensor",
            Self::UnalignedMatmul => "unaligned",
            Self::DoublePrecision => "fp64",
            Self::MemoryBound => "unfused",
            Self::LaunchBound => "launches",
            Self::Communication => "comms",
            Self::Starved => "starved",
            Self::Throttled => "throttled",
            Self::IdleMemory => "idle",
            Self::Straggler => "straggler",
            Self::HostBound => "host",
            Self::Synchronization => "waits",
            Self::PageableCopies => "pageable",
            Self::Allocation => "allocs",
            Self::Stalled => "stalled",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: Kind,
    pub title: String,
    #[serde(flatten)]
    pub subject: Subject,
    /// Why a straggler is one.
    #[serde(default)]
    pub cause: Option<Cause>,
    /// The most GPU time that fixing it could win. `None` where something other than time is lost.
    pub seconds_at_stake: Option<f64>,
    /// That time over the process's GPU time if it is about a kernel or communication, or else over wall time.
    pub share_at_stake: Option<f64>,
    pub evidence: String,
    pub suggestion: String,
}

/// What a finding is about. All is `None` for the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub pid: Option<u32>,
    pub process: Option<String>,
    pub instance: Option<u64>,
    pub symbol: Option<String>,
    pub kernel: Option<String>,
    pub device: Option<Text>,
    /// The line of the user's own code with the most of its time. `None` where no stack is known.
    pub location: Option<Location>,
    pub job: Option<Text>,
    /// Ascending.
    #[serde(default)]
    pub ranks: Vec<u32>,
    /// The instances of all that have it, ascending, if they are several. The fields above then name the costliest.
    #[serde(default)]
    pub shared_by: Vec<u64>,
}

impl Subject {
    fn of(process: &Process) -> Self {
        Self {
            pid: process.pid,
            process: Some(process.name.clone()),
            instance: Some(process.instance),
            job: job_name::of(&process.workload),
            ranks: process.workload.rank.into_iter().collect(),
            ..Self::default()
        }
    }

    fn of_kernel(process: &Process, kernel: &Kernel) -> Self {
        Self {
            location: profile::heaviest_location(process, profile::of_kernel(kernel)),
            symbol: Some(kernel.symbol.clone()),
            kernel: Some(kernel.name.clone()),
            device: Some(kernel.device.as_str().into()),
            ..Self::of(process)
        }
    }

    /// Its process, or those that share it.
    fn who(&self) -> Option<String> {
        let process = cut(self.process.as_deref()?, NAME_WIDTH);
        let pid = self.pid.map_or(String::new(), |pid| format!(" (PID {pid})"));
        let job = self.job.as_deref().map(|job| cut(job, NAME_WIDTH));
        Some(match (job, self.shared_by.len()) {
            (Some(job), 0) if !self.ranks.is_empty() => format!("{} of {job}, {process}{pid}", rank_list(&self.ranks)),
            (_, 0) => format!("{process}{pid}"),
            (Some(job), count) if self.ranks.len() == count => format!("{} of {job}", rank_list(&self.ranks)),
            (job, count) => format!("{} processes of {}", grouped(count as u64), job.unwrap_or(process)),
        })
    }
}

/// The least that a finding about this process's kernels must put at stake.
fn min_seconds_at_stake(process: &Process) -> Option<f64> {
    Some(MIN_SECONDS.max(MIN_SHARE * process.totals.gpu_time_seconds?))
}

impl Finding {
    pub fn is_about(&self, process: &Process, kernel: &Kernel) -> bool {
        self.concerns(process.instance)
            && self.subject.symbol.as_ref() == Some(&kernel.symbol)
            && (self.is_shared() || self.subject.device.as_deref() == Some(&kernel.device))
    }

    pub fn concerns(&self, instance: u64) -> bool {
        self.subject.instance == Some(instance) || self.subject.shared_by.binary_search(&instance).is_ok()
    }

    pub fn is_shared(&self) -> bool {
        !self.subject.shared_by.is_empty()
    }

    /// What is wrong, and where. It holds users' text.
    pub fn headline(&self) -> String {
        match (self.subject.who(), &self.subject.kernel) {
            (Some(who), Some(kernel)) => format!("{}: {} in {who}", self.title, short(kernel, NAME_WIDTH)),
            (Some(who), None) => format!("{}: {who}", self.title),
            (None, _) => self.title.clone(),
        }
    }

    /// As `up to 1.12 s, 57% of its GPU time`.
    pub fn stake(&self) -> Option<String> {
        let of_gpu_time = self.subject.kernel.is_some() || self.kind == Kind::Communication;
        let whole = match (of_gpu_time, self.is_shared()) {
            (true, true) => "their GPU time",
            (true, false) => "its GPU time",
            (false, _) => "the time",
        };
        Some(format!("up to {}, {} of {whole}", duration(self.seconds_at_stake?), whole_percent(self.share_at_stake?)))
    }
}

/// The findings on a snapshot whose devices' and host's figures cover `seconds`, the most at stake first.
pub fn find(snapshot: &Snapshot, seconds: f64) -> Vec<Finding> {
    let mut findings = Vec::new();
    // A hang distorts every figure, and is all that matters until it ends.
    for process in snapshot.processes.iter().filter(|process| !process.is_stalled()) {
        findings.extend(process.kernels.iter().filter_map(|kernel| kernel::examine(snapshot, process, kernel)));
        findings.extend(arithmetic::no_tensor_cores(snapshot, process));
        findings.extend(arithmetic::unaligned_matmul(process));
        findings.extend(arithmetic::double_precision(process));
        findings.extend(fusion::memory_bound(process));
        findings.extend(idle_time::examine(process));
        findings.extend(process::launch_bound(process));
        findings.extend(process::communication(process));
        findings.extend(process::idle(process));
    }
    let stragglers = straggler::find(snapshot, seconds);
    // A rank that waits seems to be held up by its communication, its launches or its host, and is not at fault.
    let waits = |instance| stragglers.iter().any(|straggler| straggler.waiting.contains(&instance));
    findings.retain(|it| {
        !matches!(it.kind, Kind::Communication | Kind::LaunchBound | Kind::HostBound)
            || !it.subject.instance.is_some_and(waits)
    });
    let mut findings = shared::merge(snapshot, findings);
    findings.extend(stalled::find(snapshot));
    findings.extend(stragglers.into_iter().map(|straggler| straggler.finding));
    findings.extend(snapshot.unmeasured_processes.iter().filter_map(|it| process::idle_by_nvml(snapshot, it, seconds)));
    findings.extend(host::starved(snapshot, seconds));
    findings.extend(snapshot.gpus().filter_map(|gpu| host::throttled(snapshot, gpu, seconds)));
    rank(&mut findings);
    findings
}

/// Puts the most at stake first.
pub(super) fn rank(findings: &mut [Finding]) {
    findings.sort_by(|a, b| b.seconds_at_stake.unwrap_or(0.0).total_cmp(&a.seconds_at_stake.unwrap_or(0.0)));
}
