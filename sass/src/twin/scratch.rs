//! Finds the registers that probes work in.

use super::Site;
use crate::decline::{Decline, Result};
use crate::isa::encode::{self, Local, Op, Special};
use crate::isa::{Class, Place, Predicate, Register, Sequence};
use crate::kernel::{InFlight, Kernel, Stack};
use crate::results::{RECORD_WORDS, RECORDS};

/// A register count includes this many that the hardware keeps.
pub const RESERVED: u32 = 2;
/// No kernel loses occupancy by having this many, and no warp can give up any of them.
const ALWAYS_THERE: u32 = 24;
/// R0 to R3 hold the stack pointer, and unused operand fields seem to name them.
const FIRST_QUAD: u8 = 4;

pub const NONE_FREE: Decline = Decline::Unsupported("it has no registers to spare, and none is ever known to be idle");

/// The first register that the kernel never uses, unless it changes its own register count.
pub fn first_unused(kernel: &Kernel) -> Option<u32> {
    (!kernel.has(Class::Registers)).then(|| kernel.registers().saturating_sub(RESERVED).max(2))
}

/// The register count of a twin that takes as many as it can use and may have.
pub fn affordable(kernel: &Kernel, max_registers: u32) -> u32 {
    let useful = first_unused(kernel).map_or(kernel.registers(), |_| kernel.registers() + Kernel::MOST_EXTRA_REGISTERS);
    useful.min(max_registers).max(ALWAYS_THERE)
}

pub fn places(quad: Register) -> impl Iterator<Item = Place> {
    (0..4).map(move |n| quad.plus(n).into())
}

/// The first registers of `N` groups of four that can be borrowed, the quickest to get first.
/// `registers` is the twin's count.
pub fn quads<const N: usize>(kernel: &Kernel, in_flight: &InFlight, registers: u32) -> Result<[Register; N]> {
    let owned = if kernel.has(Class::Registers) { ALWAYS_THERE } else { registers };
    let firsts = (FIRST_QUAD..=(owned - RESERVED - 4) as u8).step_by(4).map(Register);
    let mut usable: Vec<_> =
        firsts.filter_map(|quad| Some((in_flight.waits(places(quad))?.count_ones(), quad))).collect();
    usable.sort_unstable();
    usable.first_chunk().map(|best| best.map(|(_, quad)| quad)).ok_or(NONE_FREE)
}

/// `N` predicates that can be borrowed, the quickest to get first. P0 is what unused fields name.
pub fn predicates<const N: usize>(in_flight: &InFlight) -> Result<[Predicate; N]> {
    let all = (1..Predicate::TRUE.0).rev().map(Predicate);
    let mut usable: Vec<_> = all.filter_map(|it| Some((in_flight.waits([it.into()])?.count_ones(), it))).collect();
    usable.sort_by_key(|(waits, _)| *waits);
    usable.first_chunk().map(|best| best.map(|(_, predicate)| predicate)).ok_or(NONE_FREE)
}

/// Puts the address of this SM's record in the pair `address`. The pair `temporary` is overwritten.
pub fn record_address(kernel: &Kernel, address: Register, temporary: Register) -> [Op; 4] {
    [
        encode::special(address, Special::Sm),
        encode::load_constant(temporary, 2, kernel.parameters.added_constant()),
        encode::and(address, address, RECORDS as u32 - 1),
        encode::multiply_add_wide(address, address, RECORD_WORDS as u32 * 8, temporary),
    ]
}

pub fn stack(kernel: &Kernel) -> Result<Stack> {
    Stack::of(kernel).ok_or(Decline::Unsupported("it has no registers to spare, and its stack has no fixed size"))
}

/// Starts the thread's stack below the probes' room.
pub fn make_room(kernel: &Kernel) -> [Op; 2] {
    let pointer = Register::STACK;
    [encode::load_constant(pointer, 1, kernel.arch.stack_top), encode::add(pointer, pointer, -(Stack::ROOM as i32))]
}

/// Where the room is. If the stack pointer does not tell, adds code that overwrites `temporary`.
pub fn find_room(kernel: &Kernel, code: &mut Sequence, stack: &Stack, site: Site, temporary: Register) -> Local {
    stack.room(site.function, site.index).map(Local::on_stack).unwrap_or_else(|| {
        code.push(encode::load_constant(temporary, 1, kernel.arch.stack_top));
        Local(temporary, -(Stack::ROOM as i32))
    })
}

/// Where the kernel's values wait while a probe has their registers, and how many registers one
/// access there can move. Nothing may be in flight on [`Stack::borrowed`].
pub fn open_shelves(code: &mut Sequence, stack: &Stack, site: Site) -> (Local, u8) {
    /// What probes keep in the room comes first.
    const IN_ROOM: u32 = 48;
    if let Some(room) = stack.room(site.function, site.index) {
        return (Local::on_stack(room).plus(IN_ROOM), 4);
    }
    // Nothing promises that memory below the stack pointer outlasts a preemption.
    code.push(encode::add(Register::STACK, Register::STACK, -(Stack::PROBE_FRAME as i32)));
    (Local::on_stack(0), 2)
}

pub fn close_shelves(code: &mut Sequence, stack: &Stack) {
    code.extend(stack.borrowed().map(|_| encode::add(Register::STACK, Register::STACK, Stack::PROBE_FRAME as i32)));
}

/// Cycles after which no instruction without a scoreboard is still at work.
pub fn settling_time(kernel: &Kernel) -> u32 {
    if kernel.has(Class::Matrix) || kernel.has(Class::LateMatrix) {
        kernel.arch.matrix_latency
    } else {
        kernel.arch.longest_latency
    }
}
