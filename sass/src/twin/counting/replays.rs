//! Corrections for control instructions that the hardware does not issue once for each group of lanes that runs them.
//!
//! Nsight Compute's "executed instructions" are the hardware's issues. The rules here were found by comparing with that
//! on Hopper, and tests/gpu/kernels has a kernel for each.

use super::registers::Registers;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, BranchCondition};
use crate::isa::{Flow, Instruction, Predicate, Register, Sequence};
use crate::kernel::Kernel;
use crate::results::Counter;

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;

/// Adds `factor` times `value` to a counter.
fn add(code: &mut Sequence, registers: Registers, counter: Counter, value: Register, factor: i32) {
    code.push(encode::multiply_add(registers.counter(counter), value, factor, registers.counter(counter)));
}

/// Makes `into` -1 in the lowest active lane, and 0 in the others.
fn find_leader(code: &mut Sequence, registers: Registers, into: Register) {
    code.extend([encode::ballot(into, PT), encode::logic(into, A & B, [into, registers.lower_lanes(), RZ])]);
    code.extend(encode::minus_one_if_zero(code.dialect(), into, into));
}

/// Lanes that reach a `WARPSYNC` of the full warp diverged issue it once more, together.
pub fn count_warp_sync(code: &mut Sequence, registers: Registers) {
    let [first_lane, ..] = registers.temporaries();
    let threads = registers.counter(Counter::ThreadInstructions);
    let diverged = code.branch_forward(BranchCondition::IfDiverged);
    let converged = code.branch_forward(BranchCondition::Always);
    code.bind(diverged);
    code.extend(encode::minus_one_if_zero(code.dialect(), first_lane, registers.lower_lanes()));
    code.push(encode::add(threads, threads, 1));
    add(code, registers, Counter::WarpInstructions, first_lane, -1);
    code.bind(converged);
}

/// An instruction that splits the warp by the values in `by` is issued once for each. Each issue has the lanes that are
/// left, and lets those go that agree with the lowest. This counts the issues after the first.
pub fn count_splits(code: &mut Sequence, registers: Registers, by: Register, is_branch: bool) {
    let [group, other, is_lowest, ..] = registers.temporaries();
    code.extend([
        encode::match_any(group, by),
        encode::logic(is_lowest, A & B, [group, registers.lower_lanes(), RZ]),
        encode::add(other, group, -1),
        encode::logic(group, A & !B, [other, group, RZ]),
        encode::ballot(other, PT),
        // `group` now has the active lanes below the lowest one with this lane's value.
        encode::logic(group, A & B, [group, other, RZ]),
    ]);
    code.extend(encode::minus_one_if_zero(code.dialect(), is_lowest, is_lowest));
    let earlier_issues = group;
    code.extend([
        // This gives the lowest lanes of all values in such a lane, and the opposite in any other.
        encode::match_any(other, is_lowest),
        encode::logic(group, A & !(B ^ C), [group, other, is_lowest]),
        encode::popcount(earlier_issues, group),
        encode::clamp(code.dialect(), other, earlier_issues, 1),
        encode::logic(other, A & B, [other, is_lowest, RZ]),
    ]);
    add(code, registers, Counter::ThreadInstructions, earlier_issues, 1);
    add(code, registers, Counter::WarpInstructions, other, 1);
    if is_branch {
        add(code, registers, Counter::Branches, other, 1);
        add(code, registers, Counter::DivergentBranches, other, 1);
    }
}

/// The lanes of `mask`, or else of the whole warp, run the `body` instructions of a collective region once, together,
/// even if they come from different places. So those are counted only by the group that has the lowest of these lanes.
/// Each other group issues the region's `WARPSYNC` once more. Call it after the block has been counted.
pub fn count_collective(code: &mut Sequence, registers: Registers, mask: Option<Register>, body: u32) {
    let [active, is_joining, leader, ..] = registers.temporaries();
    code.push(encode::ballot(active, PT));
    match mask {
        Some(mask) => code.extend([
            encode::multiply_add(is_joining, mask, -1, RZ),
            encode::logic(is_joining, A & B & C, [is_joining, mask, active]),
            encode::clamp(code.dialect(), is_joining, is_joining, 1),
        ]),
        None => code.push(encode::and(is_joining, active, 1)),
    }
    code.extend(encode::minus_one_if_zero(code.dialect(), is_joining, is_joining));
    find_leader(code, registers, leader);
    code.push(encode::logic(leader, A & B, [leader, is_joining, RZ]));
    add(code, registers, Counter::ThreadInstructions, is_joining, -1);
    add(code, registers, Counter::WarpInstructions, leader, body as i32 - 1);
}

/// A function that uses its caller's convergence barrier saves and restores it, as a recursive one always does. The
/// caller's `BSYNC` is then issued once more.
#[derive(Clone, Copy)]
pub struct RestoredBarriers {
    /// Has a bit for each barrier that this lane has restored since its `BSSY`.
    flags: Register,
    /// The barriers that the kernel restores anywhere.
    barriers: u32,
}

impl RestoredBarriers {
    /// `None` if the kernel restores none. `flags` must be free throughout.
    pub fn of(kernel: &Kernel, flags: Register) -> Option<Self> {
        let barriers = kernel.instructions().filter_map(Instruction::restored_barrier).fold(0, |all, it| all | 1 << it);
        if barriers != 0 && kernel.arch.dialect.replays_restored_barriers {
            Some(Self { flags, barriers })
        } else {
            None
        }
    }

    fn bit_of(self, barrier: Option<u8>) -> Option<u32> {
        barrier.map(|number| 1 << number).filter(|bit| self.barriers & bit != 0)
    }

    pub fn initialize(self, code: &mut Sequence) {
        code.push(encode::mov(self.flags, 0));
    }

    /// Adds what must come between two instructions, if anything. Lanes that branch to the second run it too.
    pub fn probe(self, code: &mut Sequence, registers: Registers, previous: Option<&Instruction>, next: &Instruction) {
        let [is_restored, alike, active, ..] = registers.temporaries();
        let is_sync = |it: &&Instruction| it.flow() == Some(Flow::Converge);
        if let Some(bit) = self.bit_of(previous.filter(is_sync).and_then(Instruction::convergence_barrier)) {
            code.extend([
                encode::and(is_restored, self.flags, bit),
                encode::and(self.flags, self.flags, !bit),
                encode::match_any(alike, is_restored),
                encode::ballot(active, PT),
                // Some lane has restored it if this one has, or if any differs from this one.
                encode::logic(is_restored, A | (B ^ C), [is_restored, alike, active]),
                encode::clamp(code.dialect(), is_restored, is_restored, 1),
            ]);
            find_leader(code, registers, active);
            code.push(encode::logic(active, A & B, [active, is_restored, RZ]));
            add(code, registers, Counter::ThreadInstructions, is_restored, 1);
            add(code, registers, Counter::WarpInstructions, active, 1);
        }
        if let Some(bit) = self.bit_of(next.restored_barrier()) {
            code.extend([encode::mov(alike, bit), encode::logic(self.flags, A | B, [self.flags, alike, RZ])]);
        }
        if !is_sync(&next)
            && let Some(bit) = self.bit_of(next.convergence_barrier())
        {
            code.push(encode::and(self.flags, self.flags, !bit));
        }
    }
}
