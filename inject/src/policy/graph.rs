//! Which launches of a graph are sampled, and which of its nodes, by two-stage sampling.
//!
//! A graph's launch is often one step of a server, whose slowest steps count as much as its mean. So a sampled launch
//! is either slowed very little, or is one of very few.

use super::history::EARLY_RATE;
use super::rate::SYNC_SLOT;
use super::{Draw, RankSync, SamplingRate, Selection};

/// The share of its time that sampling may add to every launch in a sync slot, if that comes to `MIN_USEFUL_COST`.
const SLIGHT_SLOWING: f64 = 0.02;
const MIN_USEFUL_COST: f64 = 300e-6;
/// Otherwise this share of those launches is sampled, and slowed by `RARE_SLOWING`, or by `MIN_RARE_COST` seconds.
const RARE_CHANCE: f64 = 1.0 / 4.0;
const RARE_SLOWING: f64 = 0.1;
const MIN_RARE_COST: f64 = 30e-6;

/// Timing a launch as a whole costs so many seconds, and may take this part of the budget.
const WHOLE_COST: f64 = 15e-6;
const WHOLE_BUDGET_SHARE: f64 = 0.004;
/// So many first launches are all timed as a whole. Then the chance falls, but not below `MIN_WHOLE_CHANCE`.
const FIRST_WHOLE: f64 = 8.0;
const MIN_WHOLE_CHANCE: f64 = 1.0 / 4096.0;

/// Whether to time as a whole this launch of a graph, which has had so many `launches` of this `time`.
pub fn select_whole_graph(launches: u64, time: f64, budget: f64, draw: Draw, now: f64) -> Option<Selection> {
    let affordable = WHOLE_BUDGET_SHARE * budget * time / WHOLE_COST;
    let chance = affordable.max(FIRST_WHOLE / launches as f64).clamp(MIN_WHOLE_CHANCE, 1.0);
    if draw.is_below(chance) { Some(Selection { weight: chance.recip(), ..Selection::forced(now) }) } else { None }
}

/// What the nodes of one shape want, for the measure that a launch was selected for.
#[derive(Clone, Copy, Debug)]
pub struct NodeDemand {
    pub nodes: usize,
    /// The share of their launches. `None` for one of the shape's early samples.
    pub share: Option<f64>,
    /// Of one sample.
    pub cost: f64,
}

/// The first stage: whether one launch of a graph is selected, for early samples or for the steady ones.
#[derive(Clone, Copy, Debug)]
pub struct GraphDraw {
    early: Option<Selection>,
    steady: Option<Selection>,
    /// What its steady samples may be expected to cost together.
    max_cost: f64,
}

impl GraphDraw {
    /// For a graph that has had so many `launches` of this `time`.
    pub fn new(launches: u64, time: f64, draw: Draw, now: f64, sync: RankSync) -> Self {
        let (chance, max_cost) = if SLIGHT_SLOWING * time >= MIN_USEFUL_COST {
            (1.0, SLIGHT_SLOWING * time)
        } else {
            (RARE_CHANCE, MIN_RARE_COST.max(RARE_SLOWING * time))
        };
        Self {
            early: SamplingRate::anytime((EARLY_RATE / launches as f64).min(1.0)).select(draw, now),
            steady: SamplingRate::new(SYNC_SLOT * chance / 2.0, 0.0, sync).select(draw, now),
            max_cost,
        }
    }

    pub fn is_selected(&self) -> bool {
        self.early.or(self.steady).is_some()
    }

    /// The second stage. For each shape: the chance of each of its nodes, and what a selected node then stands for.
    pub fn allot(&self, demands: &[NodeDemand]) -> Vec<Option<(f64, Selection)>> {
        let wanted = |demand: &NodeDemand| Some((demand.share? * self.steady?.weight).min(1.0));
        let cost: f64 = demands.iter().filter_map(|it| Some(wanted(it)? * it.nodes as f64 * it.cost)).sum();
        let allot = |demand: &NodeDemand| {
            let (chance, launch) = match demand.share {
                None => ((demand.nodes as f64).recip(), self.early.or(self.steady)?),
                Some(_) => (wanted(demand)? * (self.max_cost / cost).min(1.0), self.steady?),
            };
            if chance > 0.0 { Some((chance, Selection { weight: launch.weight / chance, ..launch })) } else { None }
        };
        demands.iter().map(allot).collect()
    }
}
