//! The timing twin. Each thread notes when it starts, and a warp's last lanes report its lifetime.
//!
//! A report takes about as long as the shortest warps live, and would change the occupancy that it
//! measures. So in a large launch only one short warp in sixteen reports: see [`crate::results`].

use super::scratch::{self, RESERVED};
use super::{Needs, Probes, Site};
use crate::decline::Result;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, Comparison, Reduction, Special, Taken};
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
    /// Nothing is saved: only lanes that are about to end use these.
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
        let unused = scratch::first_unused(kernel).is_some_and(|first| first <= highest) && !kernel.calls_driver;
        let start =
            if unused { Start::Register(Register(highest as u8)) } else { Start::Stack(scratch::stack(kernel)?) };
        let quads = scratch::quads(kernel, in_flight, registers - u32::from(unused))?;
        let [predicate] = scratch::predicates(in_flight)?;
        let borrowed: Vec<_> = quads.into_iter().flat_map(scratch::places).chain([Place::from(predicate)]).collect();
        let waits = in_flight.waits(borrowed.iter().copied()).ok_or(scratch::NONE_FREE)?;
        let (start_scoreboard, settling_time) = (in_flight.spare, scratch::settling_time(kernel));
        let timing = Self { kernel, start, start_scoreboard, quads, predicate, waits, settling_time };
        Ok((timing, Needs { registers, borrowed, stack: !unused }))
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
                code.push(encode::store_stack(0, self.quads[0], 1));
            }
        }
        code.finish()
    }

    fn before(&self, _: Site) -> Result<Vec<Word>> {
        Ok(Vec::new())
    }

    fn at_exit(&self, site: Site) -> Result<Vec<Word>> {
        let exit = &self.kernel.functions[site.function].code[site.index];
        let ([address, now, lifetime], skip) = (self.quads, self.predicate);
        let (temporary, not_start, loaded, other) = (address.plus(2), now.plus(2), lifetime.plus(2), lifetime.plus(3));
        let mut code = Sequence::new(self.kernel.arch, [0, 1]);

        // Only the last lanes of a warp go on, and they end here.
        code.wait(exit.word.waits());
        let conditions = exit.conditions().into_iter().filter(|condition| *condition != PT);
        let mut skips: Vec<_> =
            conditions.map(|condition| code.branch_forward(Taken::IfAny([!condition, PT]))).collect();
        skips.push(code.branch_forward(Taken::IfOthersLive));
        code.pause(self.settling_time - Sequence::BRANCH_STALL);
        code.wait(self.waits | 1 << self.start_scoreboard);

        let mask_at = self.kernel.parameters.added_constant() + 8;
        code.extend([encode::special(other, Special::Slot), encode::load_constant(temporary, 1, mask_at)]);
        let start = match self.start {
            Start::Register(register) => register,
            Start::Stack(stack) => {
                code.push(encode::load_stack(loaded, 1, stack.room(site.function, site.index)));
                loaded
            }
        };
        code.extend([
            encode::nanoseconds(now),
            encode::multiply_add(lifetime, start, -1, now),
            encode::compare(skip, lifetime, Comparison::Below, LONG_LIFE, PT),
            // The start's bits pick one slot in sixteen, and another a moment later.
            encode::any_bit(skip, (A ^ B) & C, [start, other, temporary]).when(skip),
            encode::exit().when(skip),
        ]);
        code.pause(Sequence::BRANCH_STALL);

        let report = |how, word: Timer, value| encode::reduce(how, address, word as u32, value).when(!skip);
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
            encode::clamp(other, other, 1),
            // A warp ends only when its stores have left the queue. This one leaves it after them,
            // and its registers are not overwritten before that.
            report(Reduction::Max, Timer::NotFirstStart, not_start),
            encode::nanoseconds(not_start),
            encode::multiply_add_wide(temporary, other, 8, address),
            encode::multiply_add(lifetime, start, -1, not_start),
            report(Reduction::Max, Timer::LastEnd, not_start),
            encode::reduce(Reduction::Add, temporary, Timer::ShortLives as u32, lifetime).when(!skip),
        ]);
        code.exit();
        skips.into_iter().for_each(|skip| code.land(skip));
        Ok(code.finish())
    }
}
