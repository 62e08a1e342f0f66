//! The facts that differ between GPU architectures. A new one is a table here and a line in `ALL`.

mod sm100;
mod sm120;
mod sm75;
mod sm80;
mod sm90;

use crate::isa::{Dialect, Opcode};

/// One architecture.
#[derive(Debug)]
pub struct Arch {
    /// The compute capability: 90 for 9.0.
    pub capability: u32,
    /// Whether its twins were only checked with a disassembler, so that a GPU has to show that they work.
    pub needs_self_test: bool,
    /// Tables, each sorted by number. The first that has a number decides.
    pub(crate) opcodes: &'static [&'static [Opcode]],
    pub(crate) dialect: &'static Dialect,
    /// The registers of an SM are split evenly between this many schedulers.
    pub(crate) schedulers: u32,
    pub(crate) registers_per_sm: u32,
    /// Whether kernels set up the convergence barriers before they set the stack pointer.
    pub(crate) has_prologue: bool,
    /// Offsets in constant bank 0, which the driver fills.
    pub(crate) stack_top: u16,
    pub(crate) constants_address: u16,
    pub(crate) parameters: u16,
    /// Cycles until the result of an instruction without a scoreboard can be used.
    pub(crate) register_latency: u32,
    pub(crate) predicate_latency: u32,
    pub(crate) uniform_latency: u32,
    /// The same for the slowest arithmetic, and for the slowest matrix instruction.
    pub(crate) longest_latency: u32,
    pub(crate) matrix_latency: u32,
}

const ALL: [&Arch; 11] = [
    &sm75::SM75,
    &sm80::SM80,
    &sm80::SM86,
    &sm80::SM87,
    &sm80::SM89,
    &sm90::SM90,
    &sm100::SM100,
    &sm100::SM103,
    &sm100::SM110,
    &sm120::SM120,
    &sm120::SM121,
];

/// Registers are handed out in multiples of this.
const REGISTER_UNIT: u32 = 8;
pub(crate) const MAX_REGISTERS: u32 = 255;

impl Arch {
    /// `None` for an architecture that has no twins.
    pub fn of(capability: u32) -> Option<&'static Self> {
        ALL.into_iter().find(|arch| arch.capability == capability)
    }

    /// The most registers for each thread with which an SM still holds this many warps.
    pub fn registers_for(&self, warps: u32) -> u32 {
        let threads = warps.max(1).div_ceil(self.schedulers).saturating_mul(self.schedulers * 32);
        (self.registers_per_sm / threads / REGISTER_UNIT * REGISTER_UNIT).min(MAX_REGISTERS)
    }

    pub(crate) fn opcode(&self, number: u16) -> Option<&'static Opcode> {
        let find = |table: &&'static [Opcode]| table.get(table.binary_search_by_key(&number, |it| it.number).ok()?);
        self.opcodes.iter().find_map(find)
    }
}
