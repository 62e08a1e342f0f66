//! The counting twin: exact counts of instructions, sectors and branches.
//!
//! Each lane has private 32-bit counters, so probes need no atomics until it exits. An event that
//! counts once for a warp is counted by the *leader*, the lowest active lane. A lane adds at most
//! one to any counter for each of its instructions, so only its count of instructions has to be
//! checked for overflow.

mod access;
mod block;
mod flush;
mod registers;
mod storage;

use registers::{Group, SATURATED};
use storage::Storage;

use super::probes::{Probes, Resources, Site};
use super::scratch::{self, NO_SCRATCH};
use crate::decline::Result;
use crate::isa::{
    ALL_SCOREBOARDS, Flow, Instruction, Location, Predicate, Register, Scoreboards, Sequence, Word, encode, field,
};
use crate::kernel::{Hazards, Kernel};
use crate::results::Counter;

pub(super) struct CountingProbes<'a> {
    kernel: &'a Kernel,
    hazards: &'a Hazards,
    storage: Storage,
    /// Always borrowed from the kernel. A probe saves and restores them.
    predicates: [Predicate; 2],
    /// Borrowed for sums over the warp, on architectures that make those.
    uniform: Option<u8>,
    /// The counters that can be nonzero for this kernel. Only these are flushed.
    counters: Vec<Counter>,
    /// [`Hazards::idle_scoreboards`] of each function.
    idle_scoreboards: Vec<Vec<u8>>,
    drain_cycles: u32,
    first_unused: Option<u32>,
}

impl<'a> CountingProbes<'a> {
    pub fn plan(kernel: &'a Kernel, hazards: &'a Hazards, max_registers: u32) -> Result<(Self, Resources)> {
        let predicates: [_; 2] = scratch::predicates(hazards)?;
        let uniform = if kernel.arch.dialect.sums_in_warp { Some(scratch::uniform_register(hazards)?) } else { None };
        let (storage, registers) = Storage::choose(kernel, hazards, max_registers)?;
        let mut borrowed = storage.borrowed();
        borrowed.extend(predicates.map(Location::from));
        if let Some(uniform) = uniform {
            borrowed.push(Location::uniform(uniform));
        }
        let resources = Resources { registers, borrowed, stack: storage.stack() };

        let mut counters = vec![Counter::WarpInstructions, Counter::ThreadInstructions];
        if kernel.instructions().any(|instruction| instruction.access().is_some()) {
            counters.extend([Counter::Sectors, Counter::IdealSectors]);
        }
        if kernel.instructions().any(block::is_branch) {
            counters.extend([Counter::Branches, Counter::DivergentBranches]);
        }
        let probes = Self {
            kernel,
            hazards,
            storage,
            predicates,
            uniform,
            counters,
            idle_scoreboards: kernel.functions.iter().map(|it| Hazards::idle_scoreboards(&it.code)).collect(),
            drain_cycles: scratch::drain_cycles(kernel),
            first_unused: scratch::first_unused(kernel),
        };
        Ok((probes, resources))
    }

    fn instruction(&self, site: Site) -> &Instruction {
        &self.kernel.functions[site.function].code[site.index]
    }

    /// Waits until nothing is in flight on the borrowed predicates, so that they can be saved.
    fn await_predicates(&self, code: &mut Sequence) -> Result<()> {
        // With spilled counters, `with_groups` stalls at least as long.
        if matches!(self.storage, Storage::Dedicated(_)) {
            code.pause(self.kernel.arch.latencies.max_arithmetic);
        }
        code.wait(self.hazards.wait_mask(self.predicates.map(Location::from)).ok_or(NO_SCRATCH)?);
        Ok(())
    }
}

impl Probes for CountingProbes<'_> {
    fn entry(&self) -> Vec<Word> {
        let mut code = self.kernel.arch.sequence(Scoreboards::FIRST_TWO);
        self.storage.initialize(self.kernel, &mut code);
        code.finish()
    }

    fn before(&self, site: Site) -> Result<Vec<Word>> {
        let (function, instruction) = (&self.kernel.functions[site.function], self.instruction(site));
        let (access, block_length) = (instruction.access(), function.block_probes[site.index]);
        if access.is_none() && block_length.is_none() {
            return Ok(Vec::new());
        }
        let mut code = self.kernel.arch.sequence(Scoreboards::single(self.idle_scoreboards[site.function][site.index]));
        // The probe reads the instruction's operands, so it must wait for whatever that waits for.
        code.wait(instruction.word.wait_mask());
        if let Some(access) = access {
            let guard = instruction.word.predicate(field::GUARD);
            self.await_predicates(&mut code)?;
            self.with_groups(&mut code, site, &[Group::Work, Group::Memory], access.base, |code, registers| {
                access::count_access(code, registers, self.predicates, guard, access);
            })?;
        }
        if let Some(length) = block_length {
            let operand = instruction.target_register().unwrap_or(Register::ZERO);
            self.with_groups(&mut code, site, &[Group::Work, Group::Flow], operand, |code, registers| {
                block::count_block(code, registers, length, instruction);
            })?;
        }
        // The driver's functions have no probes, and may overwrite the counters. So the counts are
        // marked as invalid, and flushed before the call.
        if self.kernel.calls_driver && function.driver_calls.binary_search(&site.index).is_ok() {
            self.with_groups(&mut code, site, &[Group::Work, Group::Flow], Register::ZERO, |code, registers| {
                code.push(encode::mov(registers.counter(Counter::Invalid), SATURATED));
            })?;
            return Ok([code.finish(), self.at_exit(site)?].concat());
        }
        Ok(code.finish())
    }

    fn at_exit(&self, site: Site) -> Result<Vec<Word>> {
        let mut code = self.kernel.arch.sequence(Scoreboards::FIRST_TWO);
        self.await_predicates(&mut code)?;
        code.wait(ALL_SCOREBOARDS);
        let instruction = self.instruction(site);
        let must_test_exit = instruction.flow() == Some(Flow::Exit) && !code.dialect().has_branch_any;
        let conditions = if must_test_exit { instruction.conditions() } else { [Predicate::TRUE; 2] };
        self.with_groups(&mut code, site, &Group::ALL, Register::ZERO, |code, registers| match self.uniform {
            Some(uniform) => self.flush_warp(code, registers, uniform),
            None => self.flush_lanes(code, registers, conditions),
        })?;
        Ok(code.finish())
    }
}
