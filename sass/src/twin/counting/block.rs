//! The probe of a basic block, which counts its instructions and the branch at its end.
//!
//! Every active lane adds the block's length to its thread instructions. The leader also adds it to
//! the warp instructions, and counts the branch. The probe writes no predicate, so it has none to
//! save: a condition is a register that holds 0 or -1, and is multiplied into the counter.

use super::registers::{Registers, SATURATED};
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, BranchCondition};
use crate::isa::{Flow, Instruction, Predicate, Register, Sequence};
use crate::results::Counter;

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;

/// Whether it counts as a branch: a conditional one, or an indirect jump or call.
pub fn is_branch(instruction: &Instruction) -> bool {
    match instruction.flow() {
        Some(Flow::Branch) => instruction.is_conditional(),
        Some(Flow::Call) => instruction.is_indirect(),
        flow => flow == Some(Flow::Jump),
    }
}

/// An indirect jump is issued once for each distinct target, and splits the warp each time but the
/// last. This counts the issues after the first.
fn count_targets(code: &mut Sequence, registers: Registers, target: Register, is_branch: bool) {
    let [same_target, leader, repeat, ..] = registers.temporaries();
    let (dialect, lower) = (code.dialect(), registers.lower_lanes());
    let increment_if = |counter, minus_one| {
        encode::multiply_add(registers.counter(counter), minus_one, -1, registers.counter(counter))
    };
    code.extend([
        encode::match_any(same_target, target),
        encode::ballot(leader, PT),
        encode::multiply_add(repeat, leader, -1, RZ),
        encode::logic(leader, A & B & C, [leader, repeat, same_target]),
        encode::logic(repeat, A & B, [same_target, lower, RZ]),
    ]);
    // `leader` becomes -1 in the lanes whose target is not the leader's, and `repeat` in the lowest
    // lane of each target.
    code.extend([leader, repeat].into_iter().flat_map(|it| encode::minus_one_if_zero(dialect, it, it)));
    code.extend([
        increment_if(Counter::ThreadInstructions, leader),
        encode::logic(repeat, A & B, [repeat, leader, RZ]),
        increment_if(Counter::WarpInstructions, repeat),
    ]);
    if is_branch {
        code.extend([increment_if(Counter::Branches, repeat), increment_if(Counter::DivergentBranches, repeat)]);
    }
}

/// Counts a basic block of `length` instructions that ends with `last`.
pub fn count_block(code: &mut Sequence, registers: Registers, length: u32, last: &Instruction) {
    let [active, taken, leader, ..] = registers.temporaries();
    let [threads, warps, branches, divergent] =
        [Counter::ThreadInstructions, Counter::WarpInstructions, Counter::Branches, Counter::DivergentBranches]
            .map(|it| registers.counter(it));
    let dialect = code.dialect();
    let may_diverge = is_branch(last) && last.may_diverge() && last.target_register().is_none();

    if last.synchronizes_warp() {
        // Lanes that reach a `WARPSYNC` diverged issue it once more, together.
        let diverged = code.branch_forward(BranchCondition::IfDiverged);
        let converged = code.branch_forward(BranchCondition::Always);
        code.bind(diverged);
        code.extend(encode::minus_one_if_zero(dialect, leader, registers.lower_lanes()));
        code.extend([encode::add(threads, threads, 1), encode::multiply_add(warps, leader, -1, warps)]);
        code.bind(converged);
    }
    if let Some(target) = last.target_register() {
        count_targets(code, registers, target, is_branch(last));
    }
    code.extend([encode::ballot(active, PT), encode::add(threads, threads, length as i32)]);
    if may_diverge {
        let [guard, second] = last.conditions();
        code.push(encode::ballot(taken, guard));
        if second != PT {
            code.extend([encode::ballot(leader, second), encode::logic(taken, A & B, [taken, leader, RZ])]);
        }
    }
    code.extend([
        encode::logic(leader, A & B, [active, registers.lower_lanes(), RZ]),
        encode::clamp(dialect, threads, threads, SATURATED),
    ]);
    if may_diverge {
        // The minimum of the masks of taken and not-taken lanes is nonzero only if the branch
        // diverges.
        code.push(encode::logic(active, A ^ B, [active, taken, RZ]));
        code.extend(encode::minus_one_if_zero(dialect, leader, leader));
        code.extend([encode::min(dialect, taken, taken, active), encode::multiply_add(active, leader, -1, RZ)]);
    } else {
        code.extend(encode::minus_one_if_zero(dialect, leader, leader));
    }
    code.push(encode::multiply_add(warps, leader, -(length as i32), warps));
    if is_branch(last) {
        code.push(encode::multiply_add(branches, leader, -1, branches));
    }
    if may_diverge {
        code.extend([encode::min(dialect, taken, taken, active), encode::multiply_add(divergent, taken, 1, divergent)]);
    }
}
