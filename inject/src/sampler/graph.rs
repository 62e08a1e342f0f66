//! Which launches of a graph are sampled, and which of its nodes.
//!
//! A graph's launch is often one step of a server, whose slowest steps count as much as its mean.
//! So a sampled launch is either slowed very little, or is one of very few.

use super::history::EARLY;
use super::{Meeting, Odds, Pick, Throw, WINDOW};

/// The share of its time that sampling may add to any launch in a window, if that is worth having.
const SLIGHT: f64 = 0.02;
const WORTH_HAVING: f64 = 300e-6;
/// Otherwise this share of those launches is sampled, and slowed by `RARE_SLOWING`, or by `LEAST_ROOM` seconds.
const RARE: f64 = 1.0 / 4.0;
const RARE_SLOWING: f64 = 0.1;
const LEAST_ROOM: f64 = 30e-6;

/// Timing a launch as a whole costs so many seconds, and may take this part of the budget.
const WHOLE_COST: f64 = 15e-6;
const WHOLE_PART: f64 = 0.004;
/// So many first launches are all timed. Then the chance falls, until a graph of no time at all has `RAREST`.
const FIRST_WHOLE: f64 = 8.0;
const RAREST: f64 = 1.0 / 4096.0;

/// Whether to time as a whole this launch of a graph, which has had so many `launches` of this `time`.
pub fn pick_whole(launches: u64, time: f64, budget: f64, throw: Throw, now: f64) -> Option<Pick> {
    let chance = (WHOLE_PART * budget * time / WHOLE_COST).max(FIRST_WHOLE / launches as f64).clamp(RAREST, 1.0);
    throw.has(chance).then(|| Pick { weight: chance.recip(), ..Pick::unchosen(now) })
}

/// What the nodes of one shape want, for the measure that a launch was picked for.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub nodes: usize,
    /// The share of their launches. `None` for one of the shape's first samples.
    pub share: Option<f64>,
    pub cost: f64,
}

/// One launch of a graph.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    early: Option<Pick>,
    steady: Option<Pick>,
    /// What its samples may be expected to cost together.
    room: f64,
}

impl Turn {
    /// For a graph that has had so many `launches` of this `time`.
    pub fn new(launches: u64, time: f64, throw: Throw, now: f64, meeting: Meeting) -> Self {
        let (chance, room) = match SLIGHT * time {
            room @ WORTH_HAVING.. => (1.0, room),
            _ => (RARE, LEAST_ROOM.max(RARE_SLOWING * time)),
        };
        let pick = |odds: Odds| odds.pick(throw, now);
        let early = pick(Odds::anytime((EARLY / launches as f64).min(1.0)));
        Self { early, steady: pick(Odds::new(WINDOW * chance / 2.0, 0.0, meeting)), room }
    }

    pub fn is_picked(&self) -> bool {
        self.early.or(self.steady).is_some()
    }

    /// For each shape, the chance of each of its nodes, and what a node that is picked then stands for.
    pub fn share_out(&self, wants: &[Want]) -> Vec<Option<(f64, Pick)>> {
        let wanted = |want: &Want| Some((want.share? * self.steady?.weight).min(1.0));
        let cost: f64 = wants.iter().filter_map(|want| Some(wanted(want)? * want.nodes as f64 * want.cost)).sum();
        let chance = |want: &Want| {
            let (chance, pick) = match want.share {
                None => ((want.nodes as f64).recip(), self.early.or(self.steady)?),
                Some(_) => (wanted(want)? * (self.room / cost).min(1.0), self.steady?),
            };
            (chance > 0.0).then(|| (chance, Pick { weight: pick.weight / chance, ..pick }))
        };
        wants.iter().map(chance).collect()
    }
}
