//! The counting twin.
//!
//! Each lane counts in registers, and the counts are sent when lanes exit. What counts
//! once for a warp goes to its *leader*, the lowest active lane. A lane adds at most one to a
//! counter for each of its instructions, so its count of instructions bounds all the others.
//!
//! Probes work in three groups of four registers. They are the twin's own if the kernel has twelve
//! to spare. If not, the counters live on the stack, and each probe borrows the groups that it needs.

use super::scratch::{self, NONE_FREE, RESERVED};
use super::{Needs, Probes, Site};
use crate::decline::Result;
use crate::isa::encode::input::{A, B, C};
use crate::isa::encode::{self, Comparison, Local, Reduction, Special, Taken};
use crate::isa::{ALL_SCOREBOARDS, Access, Flow, Instruction, Place, Predicate, Register, Sequence, Word, field};
use crate::kernel::{InFlight, Kernel, Stack};
use crate::results::Counter;

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;
/// A lane's count of instructions stops here, which marks its counts as incomplete.
const SATURATED: u32 = 0xFF00_0000;
/// The most that each lane can give to a 32-bit sum over the warp.
const LANE_SHARE: u32 = u32::MAX / 32;
const SECTOR: u32 = 32;
/// Mixes an address's high half into its key, and leaves the place in the sector as it is.
const HIGH_HALF_FACTOR: i32 = 0x4F1B_BCE0;

/// The groups of registers.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Group {
    /// The counters of instructions and branches.
    Flow,
    /// The counters of sectors, and two temporaries.
    Memory,
    /// Three temporaries, and the mask of lower lanes.
    Work,
}

impl Group {
    const ALL: [Self; 3] = [Self::Flow, Self::Memory, Self::Work];

    /// How many of its first registers are counters.
    fn counters(self) -> u8 {
        [4, 2, 0][self as usize]
    }

    /// Where its counters live in the room on the stack, and where on the shelves the kernel's values wait.
    fn home(self) -> u32 {
        self as u32 * 16
    }
}

/// The first register of each group.
#[derive(Clone, Copy)]
struct Registers([Register; 3]);

impl Registers {
    fn counter(self, counter: Counter) -> Register {
        let (group, n) = match counter {
            Counter::ThreadInstructions | Counter::Spoiled => (Group::Flow, 0),
            Counter::WarpInstructions => (Group::Flow, 1),
            Counter::Branches => (Group::Flow, 2),
            Counter::DivergentBranches => (Group::Flow, 3),
            Counter::Sectors => (Group::Memory, 0),
            Counter::IdealSectors => (Group::Memory, 1),
        };
        self.0[group as usize].plus(n)
    }

    /// The first two are a pair, and so are the last two, which come with [`Group::Memory`].
    fn temporaries(self) -> [Register; 5] {
        let [_, memory, work] = self.0;
        [work, work.plus(1), work.plus(2), memory.plus(2), memory.plus(3)]
    }

    fn lower_lanes(self) -> Register {
        self.0[Group::Work as usize].plus(3)
    }
}

enum Storage {
    Own(Registers),
    /// One group more than a probe needs, since an instruction's address may lie in one.
    Borrowed([Register; 4], Stack),
}

pub(super) struct Counting<'a> {
    kernel: &'a Kernel,
    in_flight: &'a InFlight,
    storage: Storage,
    /// These are borrowed in any case.
    predicates: [Predicate; 2],
    /// For sums over the warp, where those are made.
    uniform: Option<u8>,
    /// The counters that this kernel can raise.
    counters: Vec<Counter>,
    idle_scoreboards: Vec<Vec<u8>>,
    settling_time: u32,
    first_unused: Option<u32>,
}

impl<'a> Counting<'a> {
    pub fn plan(kernel: &'a Kernel, in_flight: &'a InFlight, max_registers: u32) -> Result<(Self, Needs)> {
        let predicates: [_; 2] = scratch::predicates(in_flight)?;
        let idle = (4..Register::UNIFORM_LIMIT).rev().find(|it| in_flight.waits([Place::uniform(*it)]).is_some());
        let uniform = kernel.arch.dialect.sums_lanes.then(|| idle.ok_or(NONE_FREE)).transpose()?;
        let mut borrowed: Vec<_> = predicates.map(Place::from).into_iter().chain(uniform.map(Place::uniform)).collect();

        let first_unused = scratch::first_unused(kernel);
        let own = first_unused.map(|first| first.next_multiple_of(2));
        let (storage, registers) = if let Some(first) = own.filter(|first| first + 12 + RESERVED <= max_registers) {
            (Storage::Own(Registers([0, 4, 8].map(|n| Register(first as u8 + n)))), first + 12 + RESERVED)
        } else {
            let registers = scratch::affordable(kernel, max_registers);
            let quads = scratch::quads(kernel, in_flight, registers)?;
            let stack = scratch::stack(kernel)?;
            borrowed.extend(quads.into_iter().flat_map(scratch::places).chain(stack.borrowed()));
            (Storage::Borrowed(quads, stack), registers)
        };

        let mut counters = vec![Counter::WarpInstructions, Counter::ThreadInstructions];
        if kernel.instructions().any(|instruction| instruction.access().is_some()) {
            counters.extend([Counter::Sectors, Counter::IdealSectors]);
        }
        if kernel.instructions().any(is_branch) {
            counters.extend([Counter::Branches, Counter::DivergentBranches]);
        }
        let stack = if let Storage::Borrowed(_, stack) = storage { Some(stack) } else { None };
        let needs = Needs { registers, borrowed, stack };
        let idle_scoreboards =
            kernel.functions.iter().map(|function| InFlight::idle_scoreboards(&function.code)).collect();
        let settling_time = scratch::settling_time(kernel);
        Ok((
            Self {
                kernel,
                in_flight,
                storage,
                predicates,
                uniform,
                counters,
                idle_scoreboards,
                settling_time,
                first_unused,
            },
            needs,
        ))
    }

    fn instruction(&self, site: Site) -> &Instruction {
        &self.kernel.functions[site.function].code[site.index]
    }

    fn sequence(&self, site: Site) -> Sequence {
        let mut code = Sequence::new(self.kernel.arch, [self.idle_scoreboards[site.function][site.index]; 2]);
        // A probe reads the operands that the instruction would have waited for.
        code.wait(self.instruction(site).word.waits());
        code
    }

    /// Adds `probe` to `code`, with `groups` in registers, [`Group::Work`] among them.
    /// `operand` is a register that it reads.
    fn with_groups(
        &self,
        code: &mut Sequence,
        site: Site,
        groups: &[Group],
        operand: Register,
        probe: impl FnOnce(&mut Sequence, Registers),
    ) -> Result<()> {
        let (quads, stack) = match &self.storage {
            Storage::Own(registers) => {
                probe(code, *registers);
                return Ok(());
            }
            Storage::Borrowed(quads, stack) => (quads, stack),
        };
        let mut registers = Registers([RZ; 3]);
        let free = quads.iter().filter(|quad| quad.0 != operand.0 & !3);
        let taken: Vec<_> = groups.iter().copied().zip(free.copied()).collect();
        code.pause(self.settling_time);
        let places = taken.iter().flat_map(|(_, quad)| scratch::places(*quad)).chain(stack.borrowed());
        code.wait(self.in_flight.waits(places).ok_or(NONE_FREE)?);
        for (group, quad) in &taken {
            registers.0[*group as usize] = *quad;
        }
        let in_use = taken.iter().filter(|(_, quad)| self.first_unused.is_none_or(|first| u32::from(quad.0) < first));
        let (shelves, width) = scratch::open_shelves(code, stack, site);
        let shelved = in_use.flat_map(|(group, quad)| {
            (0..4).step_by(width.into()).map(move |n| (quad.plus(n), shelves.plus(group.home() + 4 * u32::from(n))))
        });
        let counters = || taken.iter().filter(|(group, _)| group.counters() > 0);
        let find_room = |code: &mut _| scratch::find_room(self.kernel, code, stack, site, registers.temporaries()[0]);

        code.extend(shelved.clone().map(|(first, shelf)| encode::store_local(shelf, first, width)));
        let room = find_room(code);
        code.extend(
            counters().map(|(group, quad)| encode::load_local(*quad, group.counters(), room.plus(group.home()))),
        );
        code.push(encode::special(registers.lower_lanes(), Special::LowerLanes));
        probe(code, registers);
        let room = find_room(code);
        code.extend(
            counters().map(|(group, quad)| encode::store_local(room.plus(group.home()), *quad, group.counters())),
        );
        code.extend(shelved.map(|(first, shelf)| encode::load_local(first, width, shelf)));
        scratch::close_shelves(code, stack);
        Ok(())
    }

    /// Makes the probes' predicates safe to save.
    fn await_predicates(&self, code: &mut Sequence) -> Result<()> {
        if matches!(self.storage, Storage::Own(_)) {
            code.pause(self.kernel.arch.longest_latency);
        }
        code.wait(self.in_flight.waits(self.predicates.map(Place::from)).ok_or(NONE_FREE)?);
        Ok(())
    }

    /// Counts the sectors that an access touches, and the fewest that could hold its lanes' bytes.
    /// Lanes that share an address can touch fewer than that, and are then ideal too.
    fn count_access(&self, code: &mut Sequence, registers: Registers, guard: Predicate, access: Access) {
        let [sector, enabled, rank, other, saved] = registers.temporaries();
        let (lower, [mut takes_part, first]) = (registers.lower_lanes(), self.predicates);

        let high = if access.wide { access.base.plus(1) } else { RZ };
        code.push(encode::multiply_add(sector, high, HIGH_HALF_FACTOR, access.base));
        code.extend([encode::ballot(enabled, guard), encode::save_predicates(saved, self.predicates)]);
        code.extend(access.uniform.map(|uniform| encode::add_uniform(sector, sector, uniform)));
        if access.offset % SECTOR as i32 != 0 {
            code.push(encode::add(sector, sector, access.offset));
        }
        code.extend([encode::and(sector, sector, !(SECTOR - 1)), encode::lanes_alike(sector, sector)]);

        let narrow =
            |predicate| [encode::ballot(other, predicate), encode::logic(enabled, A & B, [enabled, other, RZ])];
        if access.predicate != PT {
            code.extend(narrow(access.predicate));
        }
        if access.generic {
            code.push(encode::is_global(first, access.base, access.uniform, access.offset));
            code.extend(narrow(first));
        }
        if access.predicate != PT || access.generic || guard.number() == first.number() {
            code.extend([encode::add(other, lower, 1), encode::any_bit(takes_part, A & B, [enabled, other, RZ])]);
        } else {
            takes_part = guard;
        }

        let [sectors, ideal] = [Counter::Sectors, Counter::IdealSectors].map(|counter| registers.counter(counter));
        code.extend([
            encode::count_ones(other, enabled),
            // Each sector is counted by the first lane that touches it.
            encode::logic(sector, A & B & C, [sector, enabled, lower]),
            encode::compare(first, sector, Comparison::Equal, 0, takes_part),
            encode::multiply_add(other, other, -(access.size as i32), RZ),
            encode::ballot(rank, first),
            encode::add(sectors, sectors, 1).when(first),
            // It is ideal if the sectors before it could not hold all the bytes.
            encode::logic(rank, A & B, [rank, lower, RZ]),
            encode::count_ones(rank, rank),
            encode::multiply_add(rank, rank, SECTOR as i32, other),
            encode::add_sign(ideal, rank, ideal).when(first),
            encode::restore_predicates(self.predicates, saved),
        ]);
    }

    /// Sums the counters over the active lanes, sends the sums and clears the counters.
    fn flush_warp(&self, code: &mut Sequence, registers: Registers, uniform: u8) {
        let dialect = code.dialect();
        let [value, high, saved, address, _] = registers.temporaries();
        let (lower, [follower, more]) = (registers.lower_lanes(), self.predicates);
        let threads = registers.counter(Counter::ThreadInstructions);
        let send = |counter: Counter| encode::reduce(dialect, Reduction::Add, address, counter as u32, value);

        code.push(encode::save_predicates(saved, self.predicates));
        code.extend(scratch::record_address(self.kernel, address, value));
        code.extend([
            encode::ballot(value, PT),
            encode::compare(more, threads, Comparison::AtLeast, SATURATED, PT),
            encode::any_bit(follower, A & B, [value, lower, RZ]),
            encode::from_uniform(lower, uniform),
            encode::mov(value, 1),
            encode::mov(high, 0),
            send(Counter::Spoiled).when(more),
        ]);
        let again = code.label();
        for counter in &self.counters {
            let count = registers.counter(*counter);
            code.extend([
                encode::clamp(dialect, value, count, LANE_SHARE),
                encode::multiply_add(count, value, -1, count),
                encode::sum_lanes(uniform, value),
                encode::from_uniform(value, uniform),
                send(*counter).when(!follower),
            ]);
        }
        code.push(encode::compare(more, threads, Comparison::NotEqual, 0, PT));
        code.branch_back(Taken::IfAny([more, PT]), again);
        code.extend([encode::to_uniform(uniform, lower), encode::restore_predicates(self.predicates, saved)]);
        code.pause(self.kernel.arch.uniform_latency);
        code.push(encode::special(lower, Special::LowerLanes));
    }

    /// Each active lane sends those of its counters that hold anything, and clears them, if
    /// `conditions` hold in any lane.
    fn flush_lanes(&self, code: &mut Sequence, registers: Registers, conditions: [Predicate; 2]) {
        let [value, high, saved, address, _] = registers.temporaries();
        let (dialect, [sends, _]) = (code.dialect(), self.predicates);
        let send =
            |counter: Counter| encode::reduce(dialect, Reduction::Add, address, counter as u32, value).when(sends);

        code.push(encode::save_predicates(saved, self.predicates));
        let skip = (conditions != [PT; 2]).then(|| {
            code.extend([encode::ballot(value, conditions[0]), encode::ballot(high, conditions[1])]);
            code.push(encode::any_bit(sends, A & B, [value, high, RZ]));
            code.branch_forward(Taken::IfAll(!sends))
        });
        code.extend(scratch::record_address(self.kernel, address, value));
        code.extend([
            encode::compare(sends, registers.counter(Counter::Spoiled), Comparison::AtLeast, SATURATED, PT),
            encode::mov(value, 1),
            encode::mov(high, 0),
            send(Counter::Spoiled),
        ]);
        for counter in &self.counters {
            let count = registers.counter(*counter);
            code.extend([
                encode::compare(sends, count, Comparison::NotEqual, 0, PT),
                encode::add(value, count, 0),
                encode::mov(count, 0),
                send(*counter),
            ]);
        }
        skip.into_iter().for_each(|skip| code.land(skip));
        code.push(encode::restore_predicates(self.predicates, saved));
    }
}

/// Whether it is a branch at which lanes have a choice.
fn is_branch(instruction: &Instruction) -> bool {
    match instruction.flow() {
        Some(Flow::Branch) => instruction.is_conditional(),
        Some(Flow::Call) => instruction.is_indirect(),
        flow => flow == Some(Flow::Jump),
    }
}

/// An indirect jump is issued once for each distinct target, and splits the warp each time but the
/// last. This counts the issues after the first.
fn count_targets(code: &mut Sequence, registers: Registers, target: Register, is_branch: bool) {
    let [alike, leader, repeat, ..] = registers.temporaries();
    let (dialect, lower) = (code.dialect(), registers.lower_lanes());
    let raise = |counter, minus_one| {
        encode::multiply_add(registers.counter(counter), minus_one, -1, registers.counter(counter))
    };
    code.extend([
        encode::lanes_alike(alike, target),
        encode::ballot(leader, PT),
        encode::multiply_add(repeat, leader, -1, RZ),
        encode::logic(leader, A & B & C, [leader, repeat, alike]),
        encode::logic(repeat, A & B, [alike, lower, RZ]),
    ]);
    // Now -1 in the lanes that do not go the leader's way, and in the first lane of each way.
    code.extend([leader, repeat].into_iter().flat_map(|it| encode::minus_one_if_zero(dialect, it, it)));
    code.extend([
        raise(Counter::ThreadInstructions, leader),
        encode::logic(repeat, A & B, [repeat, leader, RZ]),
        raise(Counter::WarpInstructions, repeat),
    ]);
    if is_branch {
        code.extend([raise(Counter::Branches, repeat), raise(Counter::DivergentBranches, repeat)]);
    }
}

/// Counts a basic block, and the branch at its end.
fn count_block(code: &mut Sequence, registers: Registers, length: u32, last: &Instruction) {
    let [active, taken, leader, ..] = registers.temporaries();
    let [threads, warps, branches, divergent] =
        [Counter::ThreadInstructions, Counter::WarpInstructions, Counter::Branches, Counter::DivergentBranches]
            .map(|it| registers.counter(it));
    let dialect = code.dialect();
    let may_diverge = is_branch(last) && last.may_diverge() && last.target_register().is_none();

    if last.synchronizes_warp() {
        // Lanes that arrive apart issue it once more, all together.
        let apart = code.branch_forward(Taken::IfOthersLive);
        let together = code.branch_forward(Taken::Always);
        code.land(apart);
        code.extend(encode::minus_one_if_zero(dialect, leader, registers.lower_lanes()));
        code.extend([encode::add(threads, threads, 1), encode::multiply_add(warps, leader, -1, warps)]);
        code.land(together);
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
        // The smaller of the two masks is zero unless lanes go both ways.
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

impl Probes for Counting<'_> {
    fn entry(&self) -> Vec<Word> {
        let mut code = Sequence::new(self.kernel.arch, [0, 1]);
        match &self.storage {
            Storage::Own(registers) => {
                code.push(encode::special(registers.lower_lanes(), Special::LowerLanes));
                for (group, first) in Group::ALL.into_iter().zip(registers.0) {
                    code.extend((0..group.counters()).map(|n| encode::mov(first.plus(n), 0)));
                }
            }
            Storage::Borrowed([zeroes, ..], _) => {
                code.extend(scratch::make_room(self.kernel));
                code.extend((0..4).map(|n| encode::mov(zeroes.plus(n), 0)));
                let homes = [Group::Flow, Group::Memory].map(|group| Local::on_stack(0).plus(group.home()));
                code.extend(homes.map(|home| encode::store_local(home, *zeroes, 4)));
            }
        }
        code.finish()
    }

    fn before(&self, site: Site) -> Result<Vec<Word>> {
        let instruction = self.instruction(site);
        let (access, block) = (instruction.access(), self.kernel.functions[site.function].block_ends[site.index]);
        if access.is_none() && block.is_none() {
            return Ok(Vec::new());
        }
        let mut code = self.sequence(site);
        if let Some(access) = access {
            let guard = instruction.word.predicate(field::GUARD);
            self.await_predicates(&mut code)?;
            self.with_groups(&mut code, site, &[Group::Work, Group::Memory], access.base, |code, registers| {
                self.count_access(code, registers, guard, access);
            })?;
        }
        if let Some(length) = block {
            let operand = instruction.target_register().unwrap_or(RZ);
            self.with_groups(&mut code, site, &[Group::Work, Group::Flow], operand, |code, registers| {
                count_block(code, registers, length, instruction);
            })?;
        }
        // The driver's functions are not counted, and may overwrite the counters.
        if self.kernel.calls_driver
            && self.kernel.functions[site.function].driver_calls.binary_search(&site.index).is_ok()
        {
            self.with_groups(&mut code, site, &[Group::Work, Group::Flow], RZ, |code, registers| {
                code.push(encode::mov(registers.counter(Counter::Spoiled), SATURATED));
            })?;
            return Ok([code.finish(), self.at_exit(site)?].concat());
        }
        Ok(code.finish())
    }

    fn at_exit(&self, site: Site) -> Result<Vec<Word>> {
        let mut code = Sequence::new(self.kernel.arch, [0, 1]);
        self.await_predicates(&mut code)?;
        code.wait(ALL_SCOREBOARDS);
        let instruction = self.instruction(site);
        let may_stay = instruction.flow() == Some(Flow::Exit) && !code.dialect().branches_if_any;
        let conditions = if may_stay { instruction.conditions() } else { [PT; 2] };
        self.with_groups(&mut code, site, &Group::ALL, RZ, |code, registers| match self.uniform {
            Some(uniform) => self.flush_warp(code, registers, uniform),
            None => self.flush_lanes(code, registers, conditions),
        })?;
        Ok(code.finish())
    }
}
