//! The timing twin: GPU time and achieved occupancy, from the lifetimes of warps.
//!
//! Each thread reads the GPU's clock at entry. When a warp's last lanes exit, one of them
//! *reports*: with atomics, it updates its SM's first start, last end, and sum of lifetimes.
//!
//! A report takes about as long as the shortest warps live, and would change the occupancy that it
//! measures. So in a large launch only a sample of the short-lived warps report: see
//! [`crate::results::Reports`]. Where the SM's queue of memory accesses is full, a report takes as
//! long as the warp's own last store did. Warps that find it so are sampled too, however long they
//! have lived.
//!
//! A kernel ends with a fence of 0.3 to 0.55 us after its last warp. On Hopper the twins of small launches time one,
//! and the library adds the context's recent median to each launch. In graphs and on other GPUs it adds a constant.

use super::partial::START;
use super::probes::{Probes, Resources, Site, record_address};
use super::scratch::{self, NO_SCRATCH, RESERVED_REGISTERS};
use super::spill;
use crate::decline::Result;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, BranchCondition, Comparison, LocalAddress, Reduction, SpecialRegister};
use crate::isa::{
    ALL_SCOREBOARDS, Class, Effect, Instruction, Location, Predicate, Register, Scoreboards, Sequence, Word,
};
use crate::kernel::{Hazards, Kernel, Stack};
use crate::results::{COMBINED_TIMERS, COUNT_SHIFT, FULL_QUEUE_NANOS, LONG_LIFETIME_NANOS, SLOT_BITS, Timer};

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;
/// A warp lives on after its last store has read its operands, for this many sixteenths of the time that the report's
/// first atomic then waits in the same queue. It was fitted to Nsight Compute on an H100, with the transposes and
/// histograms of tests/gpu/programs/saturating.cu.
const SIXTEENTHS_OF_WAIT: i32 = 12;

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
    /// For each function, the index after which none of its instructions waits for `start_scoreboard`.
    last_waits: Vec<usize>,
    /// Whether it shares its argument and its records with counting probes, in a combined twin.
    pub is_combined: bool,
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
        let waits = |instruction: &Instruction| instruction.word.wait_mask() >> start_scoreboard & 1 != 0;
        let last_waits = kernel.functions.iter().map(|it| it.code.iter().rposition(waits).unwrap_or(0)).collect();
        let timing = Self {
            kernel,
            start,
            start_scoreboard,
            groups,
            predicate,
            wait_mask,
            drain_cycles,
            last_waits,
            is_combined: false,
        };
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

    /// The record's word for a timer.
    fn word(&self, timer: Timer) -> u32 {
        timer as u32 + if self.is_combined { COMBINED_TIMERS as u32 } else { 0 }
    }

    fn mask_offset(&self) -> u16 {
        self.kernel.parameters.added_bank_offset() + 8
    }

    /// Waits for the warp's stores, and exits unless it is to report.
    ///
    /// Afterwards the second group begins with the time, and the third with the warp's lifetime and
    /// then how long it waited for its stores.
    fn end_lifetime(&self, code: &mut Sequence, site: Site) {
        let ([address, now, lifetime], skip) = (self.groups, self.predicate);
        let (mask, before_wait, waited, loaded, slot) =
            (address.plus(2), now.plus(2), lifetime.plus(1), lifetime.plus(2), lifetime.plus(3));
        code.pause(self.drain_cycles - Sequence::BRANCH_STALL);
        code.wait(self.wait_mask);
        code.extend([
            encode::nanoseconds(before_wait),
            encode::special(slot, SpecialRegister::VirtualId),
            encode::load_constant(mask, 1, self.mask_offset()),
        ]);
        // A warp ends only when its stores have left the queue of memory accesses.
        code.wait(ALL_SCOREBOARDS);
        code.push(encode::nanoseconds(now));
        let start = match self.start {
            StartStorage::Register(register) => register,
            StartStorage::Stack(stack) => {
                let area = spill::counter_area(self.kernel, code, &stack, site, loaded);
                code.push(encode::load_local(loaded, 1, area));
                loaded
            }
        };
        if self.is_combined {
            code.push(encode::and(mask, mask, SLOT_BITS));
        }
        code.extend([
            encode::multiply_add(lifetime, start, -1, now),
            encode::multiply_add(waited, before_wait, -1, now),
            encode::compare(skip, lifetime, Comparison::Below, LONG_LIFETIME_NANOS, PT),
            encode::compare(skip, waited, Comparison::AtLeast, FULL_QUEUE_NANOS, PT).when(!skip),
            // A sampled warp reports only if the masked bits of its slot equal those of its start
            // time. So the reporting slots change every few hundred nanoseconds.
            encode::any_bit(skip, (A ^ B) & C, [start, slot, mask]).when(skip),
            encode::exit().when(skip),
        ]);
        code.pause(Sequence::BRANCH_STALL);
    }

    /// Reports the warp's lifetime, and exits.
    fn report(&self, code: &mut Sequence, site: Site) {
        self.end_lifetime(code, site);
        let (dialect, [address, now, lifetime], skip) = (code.dialect(), self.groups, self.predicate);
        let (temporary, inverted_start, waited, queued, other) =
            (address.plus(2), now.plus(2), lifetime.plus(1), lifetime.plus(2), lifetime.plus(3));
        let report = |how, base, timer, value| encode::reduce(dialect, how, base, self.word(timer), value).when(!skip);

        code.push(encode::special(other, SpecialRegister::LaneMaskLt));
        code.extend(record_address(self.kernel, address, temporary));
        code.extend([
            encode::ballot(temporary, PT),
            encode::logic(inverted_start, !A, [now, RZ, RZ]),
            encode::logic(inverted_start.plus(1), !A, [now.plus(1), RZ, RZ]),
            encode::and(waited, waited, !(FULL_QUEUE_NANOS - 1)),
            // Only the lowest active lane reports.
            encode::any_bit(skip, A & B, [temporary, other, RZ]),
            encode::multiply_add_wide(inverted_start, lifetime, 1, inverted_start),
            // `other` becomes 1 for a warp that reports in any case, which selects the record's next word.
            encode::and(other, lifetime, !(LONG_LIFETIME_NANOS - 1)),
            encode::clamp(dialect, waited, waited, 1),
            encode::clamp(dialect, other, other, 1),
            encode::logic(other, A & !B, [other, waited, RZ]),
            // The high half of `lifetime` counts the warp.
            encode::mov(lifetime.plus(1), 1 << (COUNT_SHIFT - 32)),
        ]);
        let (times_fence, wants_fence) = (dialect.times_fence && !self.is_combined, now.plus(1));
        if times_fence {
            code.push(encode::load_constant(wants_fence, 1, self.mask_offset() + 4));
        }
        let end = inverted_start;
        code.extend([
            report(Reduction::Max, address, Timer::InvertedFirstStart, inverted_start),
            // This waits until that atomic has left the queue, since it overwrites its operand.
            encode::nanoseconds(end),
            encode::multiply_add_wide(temporary, other, 8, address),
            encode::multiply_add(queued, now, -1, end),
            report(Reduction::Max, address, Timer::LastEnd, end),
            encode::shift_right(queued, queued, 4),
            encode::multiply_add(lifetime, queued, SIXTEENTHS_OF_WAIT, lifetime),
            report(Reduction::Add, temporary, Timer::SampledLifetimes, lifetime),
        ]);
        if self.is_combined {
            code.extend([
                encode::add(queued, lifetime, 0),
                encode::mov(other, 0),
                report(Reduction::Max, address, Timer::LongestLifetime, queued),
            ]);
        }
        if times_fence {
            self.time_fence(code, wants_fence, end);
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
            encode::reduce(code.dialect(), Reduction::Max, address, self.word(Timer::NegatedFence), now),
        ]);
    }
}

impl Probes for TimingProbes<'_> {
    /// Reads the clock with `S2R`, which needs no arithmetic unit. A new warp has the lowest
    /// priority for those units, and in a busy kernel would seem to start microseconds late.
    fn entry(&self) -> Vec<Word> {
        let mut code = self.kernel.arch.sequence(Scoreboards::single(self.start_scoreboard));
        let read_clock = |into| {
            // A combined twin has read it before it chose this copy of the code.
            if self.is_combined {
                encode::add(into, START, 0)
            } else {
                encode::special(into, SpecialRegister::Nanoseconds)
            }
        };
        match self.start {
            StartStorage::Register(start) => {
                code.push(read_clock(start));
                code.forget_pending();
            }
            StartStorage::Stack(_) => {
                code.push(read_clock(self.groups[0]));
                code.extend(spill::reserve_counter_area(self.kernel));
                code.push(encode::store_local(LocalAddress::on_stack(0), self.groups[0], 1));
            }
        }
        code.finish()
    }

    fn before(&self, _: Site) -> Result<Vec<Word>> {
        Ok(Vec::new())
    }

    /// The last stores, unless the kernel would then wait for them too.
    fn awaits(&self, site: Site) -> bool {
        let class = self.kernel.functions[site.function].code[site.index].class();
        matches!(class, Class::Memory(addressing) if addressing.effect == Effect::Write)
            && site.index >= self.last_waits[site.function]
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
