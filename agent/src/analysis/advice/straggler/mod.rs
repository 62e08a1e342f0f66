//! The rank for which the others of its launch wait.
//!
//! A collective's kernel runs until the last rank has joined, so the straggler is the rank that spends the least time in
//! communication. Ranks that wait on the host, as under gloo, show no such kernels. There, equal launch counts show that
//! they run in lock step, and the straggler is the one with the most GPU time.

mod cause;

use std::collections::{BTreeMap, HashSet};

pub use self::cause::Cause;
use super::{Finding, Kind, Subject};
use crate::analysis::jobs::rank_list;
use crate::format::numbers::{duration, whole_percent};
use crate::model::job_name;
use crate::model::ratios::{ratio, share};
use crate::model::snapshot::{KernelOrigin, Process, Snapshot};

/// A shorter period is mostly a job's start.
const MIN_SECONDS: f64 = 5.0;
/// A rank waits if it loses this share of its time, and this many standard errors.
const MIN_WAIT: f64 = 0.05;
const MIN_ERRORS: f64 = 3.0;
/// In its place for ranks that run different kernels, as a pipeline's stages may, whose transfers differ in size too.
const MIN_WAIT_IF_UNLIKE: f64 = 0.1;
/// Two ranks are alike if each runs those of the other's kernels that have this share of its compute time.
const MIN_KERNEL_SHARE: f64 = 0.1;
/// More on one host are no job's ranks, and each pair is compared.
const MAX_RANKS: usize = 256;
/// Ranks are compared only if the shortest period is this share of the longest.
const MIN_OVERLAP: f64 = 0.9;
/// A process with under this share of the launches of another of its rank is that one's helper, such as a data loader.
const MAX_HELPER_SHARE: f64 = 0.1;
/// How far the launch counts of ranks in lock step may differ.
const LOCK_STEP_SLACK: f64 = 0.02;
/// Without communication kernels, a straggler must keep its GPU this busy. Otherwise something else may set the pace.
const MIN_BUSY: f64 = 0.5;

pub struct Straggler {
    pub finding: Finding,
    /// The instances of the ranks that wait for it.
    pub waiting: Vec<u64>,
}

/// The GPU time of some of a rank's kernels.
#[derive(Clone, Copy, Default)]
struct Time {
    seconds: f64,
    variance: f64,
    launches: f64,
}

struct Rank<'a> {
    number: u32,
    process: &'a Process,
    compute: Time,
    communication: Time,
    symbols: HashSet<&'a str>,
    heavy_symbols: Vec<&'a str>,
}

impl<'a> Rank<'a> {
    /// `None` if much of its work has no time.
    fn of(number: u32, process: &'a Process) -> Option<Self> {
        let is_timed = process.launches_without_time as f64 <= 0.05 * process.totals.launches as f64;
        if !is_timed || process.is_stalled() || process.exact.is_some() || process.opaque_graph_launches > 0 {
            return None;
        }
        let (mut compute, mut communication) = (Time::default(), Time::default());
        for kernel in &process.kernels {
            let communicates = kernel.origin == KernelOrigin::Communication;
            let time = if communicates { &mut communication } else { &mut compute };
            time.launches += kernel.totals.launches as f64;
            time.seconds += kernel.totals.gpu_time_seconds.unwrap_or(0.0);
            time.variance += kernel.totals.time_sampling_error().unwrap_or(0.0).powi(2);
        }
        // Unknown is not zero: it would pass for the rank that waits least.
        if communication.launches > 0.0 && communication.seconds == 0.0 {
            return None;
        }
        let own = || process.kernels.iter().filter(|kernel| kernel.origin != KernelOrigin::Communication);
        let heavy = own().filter(|kernel| kernel.totals.gpu_time_seconds > Some(MIN_KERNEL_SHARE * compute.seconds));
        let heavy_symbols = heavy.map(|kernel| kernel.symbol.as_str()).collect();
        let symbols = own().map(|kernel| kernel.symbol.as_str()).collect();
        Some(Self { number, process, compute, communication, symbols, heavy_symbols })
    }

    fn is_like(&self, other: &Self) -> bool {
        let covers = |a: &Self, b: &Self| b.heavy_symbols.iter().all(|symbol| a.symbols.contains(symbol));
        covers(self, other) && covers(other, self)
    }

    fn communicates(&self) -> bool {
        self.communication.launches > 0.0
    }

    /// The seconds that it waits for `other`, if the samples leave no doubt of that.
    fn wait_for(&self, other: &Self) -> Option<f64> {
        let (seconds, variance) = if self.communicates() {
            let (ours, theirs) = (self.communication, other.communication);
            // A stage in the middle of a pipeline has more transfers than one at its end, and those are no waits.
            let transfers = theirs.seconds * ratio(ours.launches, theirs.launches)?.max(1.0);
            (ours.seconds - transfers, ours.variance + theirs.variance)
        } else {
            let (ours, theirs) = (self.compute, other.compute);
            let in_lock_step = (ours.launches - theirs.launches).abs() <= LOCK_STEP_SLACK * theirs.launches;
            if !in_lock_step || !self.is_like(other) || theirs.seconds < MIN_BUSY * other.process.wall_seconds {
                return None;
            }
            // A rank that has finished earlier did not wait.
            let head_start = (other.process.wall_seconds - self.process.wall_seconds).max(0.0);
            (theirs.seconds - ours.seconds - head_start, ours.variance + theirs.variance)
        };
        // A wait that ran beside its own kernels cost nothing.
        let exposed = seconds.min(self.process.wall_seconds - self.compute.seconds);
        let min_wait = if self.is_like(other) { MIN_WAIT } else { MIN_WAIT_IF_UNLIKE };
        let is_clear = exposed >= min_wait * self.process.wall_seconds && seconds >= MIN_ERRORS * variance.sqrt();
        if is_clear { Some(exposed) } else { None }
    }
}

/// At most one for each launch of each job.
pub fn find(snapshot: &Snapshot, seconds: f64) -> Vec<Straggler> {
    let mut launches = BTreeMap::<_, BTreeMap<u32, Vec<&Process>>>::new();
    for process in snapshot.processes.iter().filter(|it| it.wall_seconds >= MIN_SECONDS && it.totals.launches > 0) {
        if let (Some(launch), Some(rank)) =
            (job_name::Launch::of(&process.workload, process.uid), process.workload.rank)
        {
            launches.entry(launch).or_default().entry(rank).or_default().push(process);
        }
    }
    launches.into_values().filter_map(|by_rank| examine(snapshot, &comparable(by_rank)?, seconds)).collect()
}

/// `None` if the processes may not be those of one launch.
fn comparable(by_rank: BTreeMap<u32, Vec<&Process>>) -> Option<Vec<Rank<'_>>> {
    if by_rank.len() > MAX_RANKS {
        return None;
    }
    let mut ranks = Vec::new();
    for (number, mut processes) in by_rank {
        processes.sort_by_key(|process| process.totals.launches);
        let main = processes.pop()?;
        if processes.last().is_some_and(|it| it.totals.launches as f64 > MAX_HELPER_SHARE * main.totals.launches as f64)
        {
            return None;
        }
        ranks.extend(Rank::of(number, main));
    }
    // One that takes no part in the collectives, such as an evaluator, holds nobody up.
    if ranks.iter().any(Rank::communicates) {
        ranks.retain(Rank::communicates);
    }
    let longest = ranks.iter().map(|rank| rank.process.wall_seconds).fold(0.0, f64::max);
    ranks.retain(|rank| rank.process.wall_seconds >= MIN_OVERLAP * longest);
    Some(ranks)
}

fn examine(snapshot: &Snapshot, ranks: &[Rank<'_>], seconds: f64) -> Option<Straggler> {
    let candidates = ranks.iter().map(|late| {
        let waits = Vec::from_iter(ranks.iter().filter_map(|rank| Some((rank, rank.wait_for(late)?))));
        (late, waits.iter().map(|(_, wait)| wait).sum::<f64>(), waits)
    });
    // Where most ranks do not wait, the few that do have less to do.
    let candidates = candidates.filter(|(.., waits)| 2 * waits.len() >= ranks.len());
    let (slowest, lost, mut waits) = candidates.min_by(|a, b| b.1.total_cmp(&a.1))?;
    let numbers = Vec::from_iter(waits.iter().map(|(rank, _)| rank.number));
    waits.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (typical, wait) = waits[waits.len() / 2];

    let explanation = cause::explain(snapshot, slowest, typical, wait, seconds);
    let mut evidence = format!(
        "It holds up {} for {} of {} ({}), {}. {}",
        rank_list(&numbers),
        duration(wait),
        duration(typical.process.wall_seconds),
        whole_percent(wait / typical.process.wall_seconds),
        if slowest.communicates() { "in communication kernels" } else { "to judge by their equal launch counts" },
        explanation.evidence
    );
    let is_as_slow = |rank: &&Rank<'_>| rank.number != slowest.number && typical.wait_for(rank).is_some();
    let as_slow = Vec::from_iter(ranks.iter().filter(is_as_slow).map(|rank| rank.number));
    if !as_slow.is_empty() {
        evidence += &format!(" They also wait for {}.", rank_list(&as_slow));
    }
    let finding = Finding {
        kind: Kind::Straggler,
        title: format!("Straggler, by {}", explanation.cause.words()),
        subject: Subject { device: explanation.device, ..Subject::of(slowest.process) },
        cause: Some(explanation.cause),
        seconds_at_stake: Some(lost),
        share_at_stake: share(lost, waits.iter().map(|(rank, _)| rank.process.wall_seconds).sum()),
        evidence,
        suggestion: explanation.cause.suggestion().to_owned(),
    };
    Some(Straggler { finding, waiting: waits.iter().map(|(rank, _)| rank.process.instance).collect() })
}
