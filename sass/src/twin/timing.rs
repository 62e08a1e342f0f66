//! The timing twin. Each thread notes when it starts, and a warp's last lanes report its lifetime.
//!
//! A report takes about as long as the shortest warps live, and would change the occupancy that it
//! measures. So in a large launch only some short warps report: see [`crate::results::Reports`].

use super::scratch::{self, RESERVED};
use super::{Needs, Probes, Site};
use crate::decline::Result;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, Comparison, Local, Reduction, Special, Taken};
use crate::isa::{Place, Predicate, Register, Sequence, Word};
use crate::kernel::{InFlight, Kernel, Stack};
use crate::results::{COUNT_SHIFT, LONG_LIFE, Timer};

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;

/// Where a thread keeps its start.
#[derive(Clone, Copy)]
enum Start {
    Register(Register),
    Stack(Stack),
}

pub(super) struct Timing<'a> {
    kernel: &'a Kernel,
    start: Start,
    /// The scoreboard of the start's late arrival in its register.
    start_scoreboard: u8,
    /// A report saves nothing: only lanes that are about to end use these.
    quads: [Register; 3],
    predicate: Predicate,
    waits: u8,
    settling_time: u32,
}

impl<'a> Timing<'a> {
    pub fn plan(kernel: &'a Kernel, in_flight: &InFlight, max_registers: u32) -> Result<(Self, Needs)> {
        // Registers that the kernel does not use need no waiting for.
        let registers = scratch::affordable(kernel, max_registers);
        let highest = registers - RESERVED - 1;
        // A vote needs one more, below it.
        let lowest = highest - u32::from(!kernel.arch.dialect.branches_if_any);
        let unused = scratch::first_unused(kernel).is_some_and(|first| first <= lowest) && !kernel.calls_driver;
        let start =
            if unused { Start::Register(Register(highest as u8)) } else { Start::Stack(scratch::stack(kernel)?) };
        let quads = scratch::quads(kernel, in_flight, registers - u32::from(unused))?;
        let [predicate] = scratch::predicates(in_flight)?;
        let mut borrowed: Vec<_> =
            quads.into_iter().flat_map(scratch::places).chain([Place::from(predicate)]).collect();
        let stack = if let Start::Stack(stack) = start { Some(stack) } else { None };
        // Only a vote shelves a register.
        borrowed.extend(stack.filter(|_| !kernel.arch.dialect.branches_if_any).and_then(|stack| stack.borrowed()));
        let waits = in_flight.waits(borrowed.iter().copied()).ok_or(scratch::NONE_FREE)?;
        let (start_scoreboard, settling_time) = (in_flight.spare, scratch::settling_time(kernel));
        let timing = Self { kernel, start, start_scoreboard, quads, predicate, waits, settling_time };
        Ok((timing, Needs { registers, borrowed, stack }))
    }

    /// Adds `report` for the case that all active lanes meet `conditions`, and the warp has no others.
    fn if_last(&self, code: &mut Sequence, site: Site, conditions: &[Predicate], report: impl FnOnce(&mut Sequence)) {
        if !code.dialect().branches_if_any && !conditions.is_empty() {
            return self.if_last_by_vote(code, site, conditions, report);
        }
        let mut skips: Vec<_> = conditions.iter().map(|it| code.branch_forward(Taken::IfAny([!*it, PT]))).collect();
        skips.push(code.branch_forward(Taken::IfOthersLive));
        report(code);
        skips.into_iter().for_each(|skip| code.land(skip));
    }

    /// The same where only a vote can tell. Lanes that stay get back the predicate that it takes.
    fn if_last_by_vote(
        &self,
        code: &mut Sequence,
        site: Site,
        conditions: &[Predicate],
        report: impl FnOnce(&mut Sequence),
    ) {
        code.pause(self.settling_time);
        code.wait(self.waits);
        let (saved, shelf) = match self.start {
            Start::Register(start) => (Register(start.0 - 1), None),
            Start::Stack(stack) => (self.quads[0], Some(scratch::open_shelves(code, &stack, site).0)),
        };
        code.extend(shelf.map(|shelf| encode::store_local(shelf, saved, 1)));
        code.push(encode::save_predicates(saved, [self.predicate]));
        let mut skips = Vec::new();
        for condition in conditions {
            code.push(encode::any_lane(self.predicate, !*condition));
            skips.push(code.branch_forward(Taken::IfAll(self.predicate)));
            code.push(encode::restore_predicates([self.predicate], saved));
        }
        skips.push(code.branch_forward(Taken::IfOthersLive));
        report(code);
        skips.into_iter().for_each(|skip| code.land(skip));
        code.push(encode::restore_predicates([self.predicate], saved));
        code.extend(shelf.map(|shelf| encode::load_local(saved, 1, shelf)));
        if let Start::Stack(stack) = self.start {
            scratch::close_shelves(code, &stack);
        }
    }

    /// Reports the warp's lifetime, and ends it.
    fn report(&self, code: &mut Sequence, site: Site) {
        let (dialect, [address, now, lifetime], skip) = (code.dialect(), self.quads, self.predicate);
        let (temporary, not_start, loaded, other) = (address.plus(2), now.plus(2), lifetime.plus(2), lifetime.plus(3));
        code.pause(self.settling_time - Sequence::BRANCH_STALL);
        code.wait(self.waits | 1 << self.start_scoreboard);

        let mask_at = self.kernel.parameters.added_constant() + 8;
        code.extend([encode::special(other, Special::Slot), encode::load_constant(temporary, 1, mask_at)]);
        let start = match self.start {
            Start::Register(register) => register,
            Start::Stack(stack) => {
                let room = scratch::find_room(self.kernel, code, &stack, site, loaded);
                code.push(encode::load_local(loaded, 1, room));
                loaded
            }
        };
        code.extend([
            encode::nanoseconds(now),
            encode::multiply_add(lifetime, start, -1, now),
            encode::compare(skip, lifetime, Comparison::Below, LONG_LIFE, PT),
            // The start's bits pick some of the slots, and others a moment later.
            encode::any_bit(skip, (A ^ B) & C, [start, other, temporary]).when(skip),
            encode::exit().when(skip),
        ]);
        code.pause(Sequence::BRANCH_STALL);

        let report = |how, word: Timer, value| encode::reduce(dialect, how, address, word as u32, value).when(!skip);
        code.push(encode::special(other, Special::LowerLanes));
        code.extend(scratch::record_address(self.kernel, address, temporary));
        code.extend([
            encode::ballot(temporary, PT),
            encode::logic(not_start, !A, [now, RZ, RZ]),
            encode::logic(not_start.plus(1), !A, [now.plus(1), RZ, RZ]),
            encode::any_bit(skip, A & B, [temporary, other, RZ]),
            encode::multiply_add_wide(not_start, lifetime, 1, not_start),
            encode::and(other, lifetime, !(LONG_LIFE - 1)),
            encode::mov(lifetime.plus(1), 1 << (COUNT_SHIFT - 32)),
            encode::clamp(dialect, other, other, 1),
        ]);
        let wants_fence = now;
        code.extend(dialect.times_fence.then(|| encode::load_constant(wants_fence, 1, mask_at + 4)));
        code.extend([
            // A warp ends only when its stores have left the queue. This one leaves it after them,
            // and its registers are not overwritten before that.
            report(Reduction::Max, Timer::NotFirstStart, not_start),
            encode::nanoseconds(not_start),
            encode::multiply_add_wide(temporary, other, 8, address),
            encode::multiply_add(lifetime, start, -1, not_start),
            report(Reduction::Max, Timer::LastEnd, not_start),
            encode::reduce(dialect, Reduction::Add, temporary, Timer::ShortLives as u32, lifetime).when(!skip),
        ]);
        if dialect.times_fence {
            self.time_fence(code, wants_fence, not_start);
        }
        code.exit();
    }

    /// The lane that reported at `since` goes on to a fence, if one is `wanted`.
    fn time_fence(&self, code: &mut Sequence, wanted: Register, since: Register) {
        let ([address, now, _], skip) = (self.quads, self.predicate);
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

impl Probes for Timing<'_> {
    /// The clock is read by an instruction that needs no arithmetic unit. A new warp is last in
    /// line for those, and in a busy kernel would seem to start microseconds late.
    fn entry(&self) -> Vec<Word> {
        let mut code = Sequence::new(self.kernel.arch, [self.start_scoreboard; 2]);
        match self.start {
            Start::Register(start) => {
                code.push(encode::special(start, Special::Nanoseconds));
                code.leave_in_flight();
            }
            Start::Stack(_) => {
                code.push(encode::special(self.quads[0], Special::Nanoseconds));
                code.extend(scratch::make_room(self.kernel));
                code.push(encode::store_local(Local::on_stack(0), self.quads[0], 1));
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
        let mut code = Sequence::new(self.kernel.arch, [0, 1]);
        code.wait(exit.word.waits());
        self.if_last(&mut code, site, &conditions, |code| self.report(code, site));
        Ok(code.finish())
    }
}
