//! The timing twin: GPU time and achieved occupancy, from the lifetimes of warps.
//!
//! Each thread reads the GPU's clock at entry. When a warp's last lanes exit, one of them
//! *reports*: with atomics, it updates its SM's first start, last end, and sum of lifetimes.
//!
//! A report takes about as long as the shortest warps live, and would change the occupancy that it
//! measures. So in a large launch only a sample of the short-lived warps report: see
//! [`crate::results::Reports`].

use super::probes::{Probes, Resources, Site, record_address};
use super::scratch::{self, NO_SCRATCH, RESERVED_REGISTERS};
use super::spill;
use crate::decline::Result;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, BranchCondition, Comparison, LocalAddress, Reduction, SpecialRegister};
use crate::isa::{Location, Predicate, Register, Scoreboards, Sequence, Word};
use crate::kernel::{Hazards, Kernel, Stack};
use crate::results::{COUNT_SHIFT, LONG_LIFETIME_NANOS, Timer};

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;

/// Where a thread keeps its start time.
#[derive(Clone, Copy)]
enum StartStorage {
    Register(Register),
    Stack(Stack),
}

pub(super) struct TimingProbes<'a> {
    kernel: &'a Kernel,
    start: StartStorage,
    /// The scoreboard of the entry probe's read of the clock, which the exit probe waits for.
    start_scoreboard: u8,
    /// Borrowed without a spill, since only lanes that are about to exit use them.
    groups: [Register; 3],
    predicate: Predicate,
    /// The scoreboards to wait for before the borrowed registers and the predicate are used.
    wait_mask: u8,
    drain_cycles: u32,
}

impl<'a> TimingProbes<'a> {
    pub fn plan(kernel: &'a Kernel, hazards: &Hazards, max_registers: u32) -> Result<(Self, Resources)> {
        // Extra registers make the exit probe quicker, since nothing is in flight on them.
        let registers = scratch::register_count(kernel, max_registers);
        let needs_vote = !kernel.arch.dialect.has_branch_any;
        // The start time goes in the highest register. A vote saves the predicate in the one below.
        let highest = registers - RESERVED_REGISTERS - 1;
        let lowest = highest - u32::from(needs_vote);
        let has_spare_register =
            scratch::first_unused(kernel).is_some_and(|first| first <= lowest) && !kernel.calls_driver;
        let stack = if has_spare_register { None } else { Some(spill::bounded_stack(kernel)?) };
        let start = stack.map_or(StartStorage::Register(Register(highest as u8)), StartStorage::Stack);
        let groups = scratch::register_groups(kernel, hazards, registers - u32::from(has_spare_register))?;
        let [predicate] = scratch::predicates(hazards)?;
        let mut borrowed = match &stack {
            // Only a vote spills a register.
            Some(stack) if needs_vote => spill::borrowed_locations(groups.into_iter(), stack),
            _ => groups.into_iter().flat_map(scratch::group_locations).collect(),
        };
        borrowed.push(Location::from(predicate));
        let wait_mask = hazards.wait_mask(borrowed.iter().copied()).ok_or(NO_SCRATCH)?;
        let (start_scoreboard, drain_cycles) = (hazards.spare_scoreboard, scratch::drain_cycles(kernel));
        let timing = Self { kernel, start, start_scoreboard, groups, predicate, wait_mask, drain_cycles };
        Ok((timing, Resources { registers, borrowed, stack }))
    }

    /// Adds `report`, to run only if all active lanes meet `conditions` and the warp has no other
    /// lanes left.
    fn if_last_to_exit(
        &self,
        code: &mut Sequence,
        site: Site,
        conditions: &[Predicate],
        report: impl FnOnce(&mut Sequence),
    ) {
        if !code.dialect().has_branch_any && !conditions.is_empty() {
            return self.if_last_to_exit_by_vote(code, site, conditions, report);
        }
        let mut skips: Vec<_> =
            conditions.iter().map(|it| code.branch_forward(BranchCondition::IfAny([!*it, PT]))).collect();
        skips.push(code.branch_forward(BranchCondition::IfDiverged));
        report(code);
        for skip in skips {
            code.bind(skip);
        }
    }

    /// [`Self::if_last_to_exit`] for architectures without `BRA.U.ANY`. It votes instead, which
    /// overwrites a predicate, and restores that for the lanes that go on.
    fn if_last_to_exit_by_vote(
        &self,
        code: &mut Sequence,
        site: Site,
        conditions: &[Predicate],
        report: impl FnOnce(&mut Sequence),
    ) {
        code.pause(self.drain_cycles);
        code.wait(self.wait_mask);
        let (saved, slot) = match self.start {
            StartStorage::Register(start) => (Register(start.0 - 1), None),
            StartStorage::Stack(stack) => (self.groups[0], Some(spill::allocate_slots(code, &stack, site).start)),
        };
        if let Some(slot) = slot {
            code.push(encode::store_local(slot, saved, 1));
        }
        code.push(encode::save_predicates(saved, [self.predicate]));
        let mut skips = Vec::new();
        for condition in conditions {
            code.push(encode::vote_any(self.predicate, !*condition));
            skips.push(code.branch_forward(BranchCondition::IfAll(self.predicate)));
            code.push(encode::restore_predicates([self.predicate], saved));
        }
        skips.push(code.branch_forward(BranchCondition::IfDiverged));
        report(code);
        for skip in skips {
            code.bind(skip);
        }
        code.push(encode::restore_predicates([self.predicate], saved));
        if let Some(slot) = slot {
            code.push(encode::load_local(saved, 1, slot));
        }
        if let StartStorage::Stack(stack) = self.start {
            spill::free_slots(code, &stack);
        }
    }

    /// Reports the warp's lifetime, and exits.
    fn report(&self, code: &mut Sequence, site: Site) {
        let (dialect, [address, now, lifetime], skip) = (code.dialect(), self.groups, self.predicate);
        let (temporary, inverted_start, loaded, other) =
            (address.plus(2), now.plus(2), lifetime.plus(2), lifetime.plus(3));
        code.pause(self.drain_cycles - Sequence::BRANCH_STALL);
        code.wait(self.wait_mask | 1 << self.start_scoreboard);

        let mask_offset = self.kernel.parameters.added_bank_offset() + 8;
        code.extend([
            encode::special(other, SpecialRegister::VirtualId),
            encode::load_constant(temporary, 1, mask_offset),
        ]);
        let start = match self.start {
            StartStorage::Register(register) => register,
            StartStorage::Stack(stack) => {
                let area = spill::counter_area(self.kernel, code, &stack, site, loaded);
                code.push(encode::load_local(loaded, 1, area));
                loaded
            }
        };
        code.extend([
            encode::nanoseconds(now),
            encode::multiply_add(lifetime, start, -1, now),
            encode::compare(skip, lifetime, Comparison::Below, LONG_LIFETIME_NANOS, PT),
            // A short-lived warp reports only if the masked bits of its slot equal those of its
            // start time. So the reporting slots change every few hundred nanoseconds.
            encode::any_bit(skip, (A ^ B) & C, [start, other, temporary]).when(skip),
            encode::exit().when(skip),
        ]);
        code.pause(Sequence::BRANCH_STALL);

        let report = |how, word: Timer, value| encode::reduce(dialect, how, address, word as u32, value).when(!skip);
        code.push(encode::special(other, SpecialRegister::LaneMaskLt));
        code.extend(record_address(self.kernel, address, temporary));
        code.extend([
            encode::ballot(temporary, PT),
            encode::logic(inverted_start, !A, [now, RZ, RZ]),
            encode::logic(inverted_start.plus(1), !A, [now.plus(1), RZ, RZ]),
            // Only the lowest active lane reports.
            encode::any_bit(skip, A & B, [temporary, other, RZ]),
            encode::multiply_add_wide(inverted_start, lifetime, 1, inverted_start),
            // `other` becomes 1 for a long life, which selects the record's next word. The high
            // half of `lifetime` counts the warp.
            encode::and(other, lifetime, !(LONG_LIFETIME_NANOS - 1)),
            encode::mov(lifetime.plus(1), 1 << (COUNT_SHIFT - 32)),
            encode::clamp(dialect, other, other, 1),
        ]);
        let wants_fence = now;
        if dialect.times_fence {
            code.push(encode::load_constant(wants_fence, 1, mask_offset + 4));
        }
        code.extend([
            // A warp ends only when its stores have left the memory queue. This atomic leaves it
            // after them, and the next read of the clock waits for that, since it overwrites the
            // atomic's operand.
            report(Reduction::Max, Timer::InvertedFirstStart, inverted_start),
            encode::nanoseconds(inverted_start),
            encode::multiply_add_wide(temporary, other, 8, address),
            encode::multiply_add(lifetime, start, -1, inverted_start),
            report(Reduction::Max, Timer::LastEnd, inverted_start),
            encode::reduce(dialect, Reduction::Add, temporary, Timer::ShortLifetimes as u32, lifetime).when(!skip),
        ]);
        if dialect.times_fence {
            self.time_fence(code, wants_fence, inverted_start);
        }
        code.exit();
    }

    /// If `wanted` is nonzero, the reporting lane runs a fence, and reports the time from `since`
    /// to its end.
    fn time_fence(&self, code: &mut Sequence, wanted: Register, since: Register) {
        let ([address, now, _], skip) = (self.groups, self.predicate);
        code.push(encode::exit().when(skip));
        code.pause(Sequence::BRANCH_STALL);
        code.extend([encode::compare(skip, wanted, Comparison::Below, 1, PT), encode::exit().when(skip)]);
        code.pause(Sequence::BRANCH_STALL);
        code.fence();
        code.extend([
            encode::nanoseconds(now),
            encode::multiply_add(now, now, -1, since),
            encode::mov(now.plus(1), 0),
            encode::reduce(code.dialect(), Reduction::Max, address, Timer::NegatedFence as u32, now),
        ]);
    }
}

impl Probes for TimingProbes<'_> {
    /// Reads the clock with `S2R`, which needs no arithmetic unit. A new warp has the lowest
    /// priority for those units, and in a busy kernel would seem to start microseconds late.
    fn entry(&self) -> Vec<Word> {
        let mut code = self.kernel.arch.sequence(Scoreboards::single(self.start_scoreboard));
        match self.start {
            StartStorage::Register(start) => {
                code.push(encode::special(start, SpecialRegister::Nanoseconds));
                code.forget_pending();
            }
            StartStorage::Stack(_) => {
                code.push(encode::special(self.groups[0], SpecialRegister::Nanoseconds));
                code.extend(spill::reserve_counter_area(self.kernel));
                code.push(encode::store_local(LocalAddress::on_stack(0), self.groups[0], 1));
            }
        }
        code.finish()
    }

    fn before(&self, _: Site) -> Result<Vec<Word>> {
        Ok(Vec::new())
    }

    fn at_exit(&self, site: Site) -> Result<Vec<Word>> {
        let exit = &self.kernel.functions[site.function].code[site.index];
        let conditions: Vec<_> = exit.conditions().into_iter().filter(|condition| *condition != PT).collect();
        let mut code = self.kernel.arch.sequence(Scoreboards::FIRST_TWO);
        code.wait(exit.word.wait_mask());
        self.if_last_to_exit(&mut code, site, &conditions, |code| self.report(code, site));
        Ok(code.finish())
    }
}
