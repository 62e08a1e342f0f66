//! A hung process or job, with what each of its ranks was last doing. The aggregator has decided which are.

use std::collections::BTreeMap;

use super::{Finding, Kind, NAME_WIDTH, Subject};
use crate::analysis::jobs::rank_list;
use crate::analysis::profile;
use crate::format::names::short;
use crate::format::numbers::duration;
use crate::model::job_name;
use crate::model::ratios::share;
use crate::model::snapshot::{Awaited, Location, Process, Quiet, Snapshot, StackId, StallRole};

/// The frames of a stack that the evidence gives, and the different states of ranks. The JSON has them all.
const SHOWN_FRAMES: usize = 3;
const SHOWN_STATES: usize = 6;

/// One for each launch of a job, and for each process that is in none.
pub fn find(snapshot: &Snapshot) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<(&Process, &Quiet)>>::new();
    for process in snapshot.processes.iter().filter(|process| process.is_stalled()) {
        let launch = job_name::Launch::of(&process.workload, process.uid);
        let alone = if launch.is_some() { None } else { Some(process.instance) };
        let group = groups.entry((process.uid, launch, alone)).or_default();
        group.extend(process.quiet.as_ref().map(|quiet| (process, quiet)));
    }
    groups.into_values().map(finding).collect()
}

fn finding(mut members: Vec<(&Process, &Quiet)>) -> Finding {
    members.sort_by_key(|(process, quiet)| (quiet.stall != Some(StallRole::HoldsUp), process.workload.rank));
    let (first, quiet) = members[0];
    let (title, suggestion) = match (quiet.stall, quiet.waiting_for) {
        (Some(StallRole::HoldsUp), Awaited::Gpu) => (
            "Job stalled by a rank that hangs on its GPU",
            "Look for an endless loop in that rank's last kernels, and at its GPU's health: warpmeter doctor.",
        ),
        (Some(StallRole::HoldsUp), Awaited::Resumption) => {
            ("Job stalled by a stopped rank", "Resume it with kill -CONT, or detach its debugger.")
        }
        (Some(StallRole::HoldsUp), _) => (
            "Job stalled by a rank that hangs on its host",
            "See why that rank stays at its line, as for a lock, its input, or a branch that skips a collective.",
        ),
        _ if first.communication_seconds.is_some() || members.len() > 1 => (
            "Job stalled",
            "No rank on this host stands out. Look at the job's other hosts, for a rank that has died or is stopped, and \
            at the links.",
        ),
        _ => ("Stalled", "Look for an endless loop in its last kernels, or for a flag or an event that nobody sets."),
    };
    // A stopped or a native process has no present stack to show. Its last launch tells how far it came.
    let location = location(first, quiet.stack).or_else(|| location(first, quiet.last_launch_stack));
    let mut subject = Subject { location, ..Subject::of(first) };
    if quiet.stall != Some(StallRole::HoldsUp) && members.len() > 1 {
        subject.ranks = members.iter().filter_map(|(process, _)| process.workload.rank).collect();
        subject.shared_by = members.iter().map(|(process, _)| process.instance).collect();
        subject.shared_by.sort_unstable();
    }
    let lost: f64 = members.iter().map(|(process, quiet)| quiet.seconds.min(process.wall_seconds)).sum();
    Finding {
        kind: Kind::Stalled,
        title: title.to_owned(),
        subject,
        cause: None,
        seconds_at_stake: Some(lost),
        share_at_stake: share(lost, members.iter().map(|(process, _)| process.wall_seconds).sum()),
        evidence: format!("Nothing has been launched for {}. {}", duration(quiet.seconds), states(&members)),
        suggestion: suggestion.to_owned(),
    }
}

fn location(process: &Process, stack: Option<StackId>) -> Option<Location> {
    profile::location(process.call_tree.as_ref()?, stack)
}

/// A sentence for each set of ranks that are in the same state.
fn states(members: &[(&Process, &Quiet)]) -> String {
    let mut sets = Vec::<(String, Vec<u32>)>::new();
    for (process, quiet) in members {
        let state = state(process, quiet);
        match sets.iter_mut().find(|(other, _)| *other == state) {
            Some((_, ranks)) => ranks.extend(process.workload.rank),
            None => sets.push((state, Vec::from_iter(process.workload.rank))),
        }
    }
    let sentence = |(state, ranks): &(String, Vec<u32>)| match ranks.as_slice() {
        [] => format!("It is {state}."),
        ranks => format!("For {}: {state}.", rank_list(ranks)),
    };
    Vec::from_iter(sets.iter().take(SHOWN_STATES).map(sentence)).join(" ")
}

fn state(process: &Process, quiet: &Quiet) -> String {
    let mut words = match quiet.waiting_for {
        Awaited::Gpu => "waiting for the GPU",
        Awaited::Peers => "waiting for other ranks",
        Awaited::Resumption => "stopped",
        _ => "on the host, with an idle GPU",
    }
    .to_owned();
    if let Some(kernel) = &quiet.last_kernel {
        words += &format!(", after launching {}", short(kernel, NAME_WIDTH));
    }
    if let Some(location) = location(process, quiet.stack) {
        words += &format!(", at {}", location.short());
    } else if let Some(location) = location(process, quiet.last_launch_stack) {
        words += &format!(" from {}", location.short());
    }
    let frames = process.call_tree.iter().flat_map(|tree| tree.frames_of(quiet.stack));
    let inside =
        Vec::from_iter(frames.take_while(|frame| !profile::is_own(frame)).take(SHOWN_FRAMES).map(|it| it.name()));
    if !inside.is_empty() {
        words += &format!(", inside {}", inside.join(" < "));
    }
    words
}
