//! Where the lanes in a combined twin's unprobed copy go back to the probed one: before each instruction at which they
//! may have to meet lanes that have stayed there.
//!
//! A `BSYNC` is no such place if no lane can change its copy after the `BSSY`, as in an `if` without a loop. That is
//! found by a depth-first search of the control flow between the two.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;

use super::probes::{Probes, Site};
use crate::decline::Result;
use crate::isa::encode::BranchCondition;
use crate::isa::{Class, Flow, Instruction, Scoreboards, Word};
use crate::kernel::{Function, Kernel};

/// A region of more instructions is not searched, which keeps the search linear in the kernel's size.
const MAX_REGION: usize = 2048;

pub(super) struct Rejoining<'a> {
    kernel: &'a Kernel,
    /// The instructions before which lanes go back, sorted.
    pub points: Vec<usize>,
}

impl<'a> Rejoining<'a> {
    pub fn of(kernel: &'a Kernel) -> Self {
        let function = &kernel.functions[0];
        // For each `BSYNC` that may need no branch back, the other `BSYNC`s of its region. Those must need none either.
        let mut closed = HashMap::new();
        for first in (0..function.code.len()).filter(|it| function.code[*it].flow() == Some(Flow::SetConvergence)) {
            // A `BSSY` names the instruction after its `BSYNC`.
            let Some(last) = function.targets[first].and_then(|after| after.checked_sub(1)) else { continue };
            let inner = if closed.contains_key(&last) { None } else { search_region(function, first, last) };
            closed.insert(last, inner);
        }
        let is_point = |index: &usize| match function.code[*index].class() {
            Class::Control(Flow::Converge) => !is_closed(&closed, *index),
            class => matches!(class, Class::Barrier | Class::Control(Flow::WarpSync)),
        };
        Self { kernel, points: (0..function.code.len()).filter(is_point).collect() }
    }

    /// Whether diverged lanes could be sent back in every turn of a loop, and so be slowed for as long as that runs.
    pub fn may_recur(&self) -> bool {
        let function = &self.kernel.functions[0];
        let points_in = |range: &RangeInclusive<usize>| {
            let [from, to] = [*range.start(), range.end() + 1].map(|at| self.points.partition_point(|it| *it < at));
            self.points[from..to].iter().map(|index| &function.code[*index])
        };
        let callees_have_points = self.points.last().is_some_and(|last| *last >= function.first_callee);
        function.loops().any(|body| {
            // The whole warp meets in such a loop, and so leaves it for the timed copy.
            let converges = points_in(body).any(|it| it.class() == Class::Barrier || it.synchronizes_warp());
            let calls = || function.code[body.clone()].iter().any(|it| it.flow() == Some(Flow::Call));
            !converges && (points_in(body).next().is_some() || callees_have_points && calls())
        })
    }
}

/// Whether a region was searched to its end, as were those within it, and none of those leads to yet another.
fn is_closed(regions: &HashMap<usize, Option<Vec<usize>>>, last: usize) -> bool {
    let inner_of = |last: &usize| regions.get(last).and_then(Option::as_ref);
    let is_within =
        |inner: &usize, all: &[usize]| inner_of(inner).is_some_and(|it| it.iter().all(|at| all.contains(at)));
    inner_of(&last).is_some_and(|all| all.iter().all(|inner| is_within(inner, all)))
}

/// Follows the lanes that run the `BSSY` at `first` until they reach the `BSYNC` at `last`, or exit, and gives the other
/// `BSYNC`s that they may pass. `None` if they may pass any other place at which they could change their copy.
fn search_region(function: &Function, first: usize, last: usize) -> Option<Vec<usize>> {
    let barrier = function.code[first].convergence_barrier();
    let (mut seen, mut waiting) = (HashSet::from([last]), vec![first + 1]);
    while let Some(index) = waiting.pop() {
        if !seen.insert(index) {
            continue;
        }
        if seen.len() > MAX_REGION {
            return None;
        }
        let instruction = function.code.get(index)?;
        let moves_barrier = instruction.convergence_barrier() == barrier || instruction.opcode.name == "BMOV";
        if moves_barrier || instruction.class() == Class::Barrier {
            return None;
        }
        match (instruction.flow(), function.targets[index]) {
            (Some(Flow::Branch | Flow::Call), Some(target)) if target > index && !instruction.is_indirect() => {
                waiting.push(target)
            }
            (None | Some(Flow::SetConvergence | Flow::Converge | Flow::Return | Flow::Exit), _) => {}
            _ => return None,
        }
        if may_fall_through(instruction) {
            waiting.push(index + 1);
        }
    }
    let is_sync = |index: &usize| function.code[*index].flow() == Some(Flow::Converge);
    let is_its_own = is_sync(&last) && function.code[last].convergence_barrier() == barrier;
    if is_its_own { Some(seen.into_iter().filter(|index| *index != last && is_sync(index)).collect()) } else { None }
}

/// After a call, that is when it has returned.
fn may_fall_through(instruction: &Instruction) -> bool {
    match instruction.flow() {
        Some(Flow::Branch) => instruction.is_conditional() || !instruction.may_diverge(),
        Some(Flow::Return | Flow::Exit) => instruction.is_conditional(),
        _ => true,
    }
}

impl Probes for Rejoining<'_> {
    fn entry(&self) -> Vec<Word> {
        Vec::new()
    }

    fn before(&self, site: Site) -> Result<Vec<Word>> {
        let mut code = self.kernel.arch.sequence(Scoreboards::single(0));
        if self.points.binary_search(&site.index).is_ok() {
            code.branch_forward(BranchCondition::Always);
        }
        Ok(code.finish())
    }

    fn at_exit(&self, _: Site) -> Result<Vec<Word>> {
        Ok(Vec::new())
    }
}
