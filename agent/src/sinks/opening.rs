//! What a report opens with, as text or as a page: what bounds each process or job, and what to change first.

use super::outline::Outline;
use super::summary::NAME_WIDTH;
use super::time_words::{self, Split};
use crate::analysis::advice::Finding;
use crate::analysis::report::Report;
use crate::format::names::cut;
use crate::format::numbers::{counted, duration, grouped};
use crate::model::job_name;
use crate::model::snapshot::{Bound, Process};

const MAX_VERDICTS: usize = 4;
const PLACE_WIDTH: usize = 60;

pub(super) struct Opening<'a> {
    /// Those of processes with a split of their time, the longest at work first.
    pub verdicts: Vec<Verdict<'a>>,
    /// Says how many are left out, if any are.
    pub note: Option<String>,
}

/// Its words hold users' text.
pub(super) struct Verdict<'a> {
    pub who: String,
    pub sentence: &'a str,
    /// A process may be known to have hung after too few samples for one.
    pub split: Option<Split>,
    pub flop_rate: Option<String>,
    /// The finding with the most at stake.
    pub first_fix: Option<String>,
}

impl<'a> Opening<'a> {
    pub fn of(report: &'a Report, outline: &Outline<'a>) -> Self {
        let has_verdict = |process: &Process| {
            (process.time.is_some() || process.is_stalled()) && !process.verdict.sentence.is_empty()
        };
        let mut groups = Vec::from_iter(outline.groups.iter().filter(|group| has_verdict(group.shown)));
        let weight = |it: &Process| if it.verdict.bound_by == Some(Bound::Idle) { 0.0 } else { it.wall_seconds };
        groups.sort_by(|a, b| weight(b.shown).total_cmp(&weight(a.shown)));
        let verdicts = groups.iter().take(MAX_VERDICTS).map(|group| {
            let process = group.shown;
            Verdict {
                who: who(process, &group.members),
                sentence: &process.verdict.sentence,
                split: Split::of(process),
                flop_rate: time_words::flop_rate(process),
                first_fix: report.advice.iter().find(|finding| finding.concerns(process.instance)).map(first_fix),
            }
        });
        let note = match groups.iter().skip(MAX_VERDICTS).map(|group| group.members.len() as u64).sum() {
            0 => None,
            more => Some(format!("--json has the verdicts of {}", counted(more, "more process", "more processes"))),
        };
        Self { verdicts: verdicts.collect(), note }
    }
}

/// `members` are the processes that it stands for, itself included.
fn who(process: &Process, members: &[&Process]) -> String {
    let mut facts = Vec::from_iter(process.pid.map(|pid| format!("PID {pid}")));
    facts.extend(process.workload.rank.map(|rank| format!("rank {rank}")));
    facts.push(duration(process.wall_seconds));
    let mut words = format!("{} ({})", cut(&process.name, NAME_WIDTH), facts.join(", "));
    if process.has_several_splits() {
        words += ", on its busiest GPU";
    }
    if members.len() > 1 {
        let job = job_name::of(&process.workload);
        let of = job.map_or("like processes".to_owned(), |job| format!("processes of job {}", cut(&job, NAME_WIDTH)));
        let agreeing = members.iter().filter(|it| it.verdict.bound_by == process.verdict.bound_by).count();
        let agreeing = if agreeing == members.len() { "all".to_owned() } else { grouped(agreeing as u64) + " of" };
        words += &format!(", with the verdict of {agreeing} {} {of}", grouped(members.len() as u64));
    }
    words
}

fn first_fix(finding: &Finding) -> String {
    let location = finding.subject.location.as_ref();
    let at = location.map_or(String::new(), |location| format!(", at {}", time_words::place(location, PLACE_WIDTH)));
    let stake = finding.stake().map_or(String::new(), |stake| format!("; {stake}"));
    format!("{}{at}{stake}", finding.title)
}
