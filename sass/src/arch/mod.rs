//! What differs between GPU architectures: opcodes, encodings, latencies and the layout of constant
//! bank 0. To add an architecture, write its table here and list it in `ALL`.
//!
//! A table may lie over an older architecture's. The encodings come from `nvdisasm`, from what ptxas makes of our test
//! kernels, and from Mesa's NAK compiler. The first of these commands checks only the architectures that it names, and
//! the second writes a cubin's twins for a look with `nvdisasm`:
//!
//! ```text
//! WARPMETER_TEST_ARCHS=75,120 cargo test -p warpmeter-sass
//! cargo run -p warpmeter-sass --example twin -- FILE.cubin FOLDER MAX_REGISTERS KERNEL...
//! ```
//!
//! The offline check builds twins of about 50 kernels, which hold each kind of memory and control instruction, and
//! reads them back with `nvdisasm`. The original instructions must be there in order, each branch must land where it
//! should, and each probe must have the address, size and predicates of its access. The probes that count FLOPs also
//! run in an interpreter. That cannot show a wrong latency, or whether the driver loads a twin. So an architecture that
//! has been checked only this way gets longer stalls than ptxas gives, and needs a self-test. Its lanes also flush
//! their counts one by one, where Hopper's sum them first.

mod sm100;
mod sm120;
mod sm75;
mod sm80;
mod sm90;

use crate::decline::{Decline, Result};
use crate::isa::{Dialect, Instruction, Latencies, Opcode, Scoreboards, Sequence, Word, field};

/// One architecture.
#[derive(Debug)]
pub struct Arch {
    /// The compute capability: 90 for 9.0.
    pub capability: u32,
    /// Whether its twins were checked only with a disassembler, so that they need a self-test on a
    /// GPU.
    pub needs_self_test: bool,
    /// Opcode tables, each sorted by number. Earlier tables override later ones.
    pub(crate) opcodes: &'static [&'static [Opcode]],
    pub(crate) dialect: &'static Dialect,
    /// The registers of an SM are split evenly between this many schedulers.
    pub(crate) schedulers: u32,
    pub(crate) registers_per_sm: u32,
    /// Whether kernels set up the convergence barriers before they set the stack pointer.
    pub(crate) has_prologue: bool,
    /// Where the driver puts the initial stack pointer in constant bank 0.
    pub(crate) stack_top_offset: u16,
    /// Where it puts the generic address of the `__constant__` variables.
    pub(crate) constants_address_offset: u16,
    /// Where it puts the kernel's parameters.
    pub(crate) parameters_offset: u16,
    pub(crate) latencies: Latencies,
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

/// A thread's registers are allocated in multiples of this.
const REGISTER_UNIT: u32 = 8;
pub(crate) const MAX_REGISTERS: u32 = 255;

impl Arch {
    /// `None` for an architecture that has no twins.
    pub fn of(capability: u32) -> Option<&'static Self> {
        ALL.into_iter().find(|arch| arch.capability == capability)
    }

    /// The largest register count for each thread at which an SM still holds `warps` warps.
    pub fn max_registers_for(&self, warps: u32) -> u32 {
        let threads = warps.max(1).div_ceil(self.schedulers).saturating_mul(self.schedulers * 32);
        (self.registers_per_sm / threads / REGISTER_UNIT * REGISTER_UNIT).min(MAX_REGISTERS)
    }

    /// Declines an instruction that the tables do not describe. `offset` is only for that error.
    pub(crate) fn decode(&self, word: Word, offset: usize) -> Result<Instruction> {
        let (number, form) = (word.get(field::OPCODE) as u16, word.form());
        if let Some(opcode) = self.opcode(number)
            && opcode.forms.contains(&form)
        {
            let instruction = Instruction::new(word, opcode, self.dialect);
            if instruction.is_supported() && !(self.needs_self_test && instruction.contradicts_table()) {
                return Ok(instruction);
            }
        }
        Err(Decline::Instruction { opcode: number | u16::from(form) << 9, offset })
    }

    /// Starts a new piece of code for this architecture.
    pub(crate) fn sequence(&self, scoreboards: Scoreboards) -> Sequence {
        Sequence::new(self.dialect, self.latencies, scoreboards)
    }

    fn opcode(&self, number: u16) -> Option<&'static Opcode> {
        let find = |table: &&'static [Opcode]| table.get(table.binary_search_by_key(&number, |it| it.number).ok()?);
        self.opcodes.iter().find_map(find)
    }
}
