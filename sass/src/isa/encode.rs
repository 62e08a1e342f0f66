//! Encoders for the instructions of probes. Each returns an [`Op`], which also lists what the
//! instruction reads and writes, so that [`super::Sequence`] can fill in its stall and wait mask.

use super::decode::{BRANCH_MODE, IMMEDIATE_FORM, REGISTER_FORM};
use super::{Dialect, Field, Location, Predicate, Register, Word, field};

const RZ: Register = Register::ZERO;
const PT: Predicate = Predicate::TRUE;
const NO_SCOREBOARD: u8 = 7;
const OPCODE_AND_FORM: Field = Field(0, 12);
const MODIFIERS: Field = Field(64, 41);
/// A truth table, or the number of a special register.
const SELECTOR: Field = Field(72, 8);

/// How later instructions can tell that this one is done with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    FixedLatency,
    WriteScoreboard,
    ReadScoreboard,
}

/// An instruction, with what it reads and writes.
#[derive(Clone, Debug)]
pub struct Op {
    pub word: Word,
    pub reads: Vec<Location>,
    pub writes: Vec<Location>,
    pub completion: Completion,
}

impl Op {
    fn new(opcode_and_form: u16, modifiers: u64) -> Self {
        let word = Word(0)
            .with(OPCODE_AND_FORM, opcode_and_form)
            .with(MODIFIERS, modifiers)
            .with(field::GUARD, PT.0)
            .with(field::WRITE_SCOREBOARD, NO_SCOREBOARD)
            .with(field::READ_SCOREBOARD, NO_SCOREBOARD);
        Self { word, reads: Vec::new(), writes: Vec::new(), completion: Completion::FixedLatency }
    }

    fn set(mut self, field: Field, value: impl Into<u64>) -> Self {
        self.word = self.word.with(field, value);
        self
    }

    fn completion(self, completion: Completion) -> Self {
        Self { completion, ..self }
    }

    fn reading_wide(mut self, field: Field, first: Register, width: u8) -> Self {
        if first != RZ {
            self.reads.extend((0..width).map(|n| Location::from(first.plus(n))));
        }
        self.set(field, first.0)
    }

    fn reading(self, field: Field, register: Register) -> Self {
        self.reading_wide(field, register, 1)
    }

    fn writing_wide(mut self, first: Register, width: u8) -> Self {
        if first != RZ {
            self.writes.extend((0..width).map(|n| Location::from(first.plus(n))));
        }
        self.set(field::DESTINATION, first.0)
    }

    fn writing(self, register: Register) -> Self {
        self.writing_wide(register, 1)
    }

    fn reading_predicate(mut self, field: Field, predicate: Predicate) -> Self {
        self.reads.push(predicate.into());
        self.set(field, predicate.0)
    }

    fn writing_predicate(mut self, predicate: Predicate) -> Self {
        self.writes.push(predicate.into());
        self.set(field::PREDICATE_OUT, predicate.0)
    }

    fn reading_uniform(mut self, uniform: u8) -> Self {
        self.reads.push(Location::uniform(uniform));
        self.set(field::B, uniform).set(field::UNIFORM, true)
    }

    fn writing_uniform(mut self, uniform: u8) -> Self {
        self.writes.push(Location::uniform(uniform));
        self.set(field::DESTINATION, uniform)
    }

    /// Runs only in the lanes where `guard` holds.
    #[must_use]
    pub fn when(self, guard: Predicate) -> Self {
        self.reading_predicate(field::GUARD, guard)
    }
}

#[derive(Clone, Copy)]
pub enum SpecialRegister {
    /// One bit for each lane below this one.
    LaneMaskLt = 0x39,
    SmId = 0x43,
    /// Bits 8 to 13 are the warp's slot on its SM.
    VirtualId = 0x03,
    /// The low half of the GPU's clock.
    Nanoseconds = 0x52,
    ThreadX = 0x21,
    ThreadY = 0x22,
    ThreadZ = 0x23,
    BlockX = 0x25,
    BlockY = 0x26,
    BlockZ = 0x27,
}

/// The inputs of `LOP3`. Combining them with bit operators gives the truth table of that
/// expression.
pub mod input {
    pub const A: u8 = 0xF0;
    pub const B: u8 = 0xCC;
    pub const C: u8 = 0xAA;
}

#[derive(Clone, Copy)]
pub enum Comparison {
    Below = 1,
    Equal = 2,
    NotEqual = 5,
    AtLeast = 6,
}

#[derive(Clone, Copy)]
pub enum Reduction {
    Add = 0,
    Max = 2,
}

pub fn nop() -> Op {
    Op::new(0x918, 0)
}

/// `d = value`
pub fn mov(d: Register, value: u32) -> Op {
    Op::new(0x802, 0xF00).writing(d).set(field::IMMEDIATE, value)
}

pub fn from_uniform(d: Register, uniform: u8) -> Op {
    Op::new(0xC02, 0xF00).writing(d).reading_uniform(uniform)
}

pub fn to_uniform(uniform: u8, a: Register) -> Op {
    Op::new(0x2CA, 0xE_0000).writing_uniform(uniform).reading(field::A, a)
}

pub fn special(d: Register, which: SpecialRegister) -> Op {
    Op::new(0x919, 0).writing(d).set(SELECTOR, which as u8).completion(Completion::WriteScoreboard)
}

/// The GPU's clock, in nanoseconds, into a pair.
pub fn nanoseconds(d: Register) -> Op {
    Op::new(0x805, 0x1_5200).writing_wide(d, 2)
}

const IADD3: u64 = 0x07FF_E0FF;

/// `d = a + value`
pub fn add(d: Register, a: Register, value: i32) -> Op {
    Op::new(0x810, IADD3).writing(d).reading(field::A, a).set(field::IMMEDIATE, value as u32)
}

/// `d = a + uniform`
pub fn add_uniform(d: Register, a: Register, uniform: u8) -> Op {
    Op::new(0xC10, IADD3).writing(d).reading(field::A, a).reading_uniform(uniform)
}

/// `d = (a < 0) + b`
pub fn add_sign(d: Register, a: Register, b: Register) -> Op {
    Op::new(0x211, 0x078F_08FF).writing(d).reading(field::A, a).reading(field::B, b)
}

/// `d = a * factor + c`
pub fn multiply_add(d: Register, a: Register, factor: i32, c: Register) -> Op {
    Op::new(0x824, 0x078E_0200)
        .writing(d)
        .reading(field::A, a)
        .set(field::IMMEDIATE, factor as u32)
        .reading(field::C, c)
}

/// `d = a * factor + c`, unsigned, where `d` and `c` are pairs.
pub fn multiply_add_wide(d: Register, a: Register, factor: u32, c: Register) -> Op {
    let op = Op::new(0x825, 0x078E_0000).writing_wide(d, 2).reading(field::A, a);
    op.set(field::IMMEDIATE, factor).reading_wide(field::C, c, 2)
}

fn minimum(dialect: &Dialect, form: u64, d: Register, a: Register) -> Op {
    Op::new(dialect.min.opcode, dialect.min.modifiers).set(field::FORM, form).writing(d).reading(field::A, a)
}

/// `d = min(a, b)`, unsigned.
pub fn min(dialect: &Dialect, d: Register, a: Register, b: Register) -> Op {
    minimum(dialect, REGISTER_FORM, d, a).reading(field::B, b)
}

/// `d = min(a, limit)`, unsigned.
pub fn clamp(dialect: &Dialect, d: Register, a: Register, limit: u32) -> Op {
    minimum(dialect, IMMEDIATE_FORM, d, a).set(field::IMMEDIATE, limit)
}

/// `d = min(a - 1, 0)`: for `a` from 0 to `i32::MAX`, -1 if it is zero and else 0.
pub fn minus_one_if_zero(dialect: &Dialect, d: Register, a: Register) -> Vec<Op> {
    if !dialect.has_add_min {
        return vec![clamp(dialect, d, a, 1), add(d, d, -1)];
    }
    let op = Op::new(0x846, 0x0380_0100).writing(d).reading(field::A, a);
    vec![op.set(field::IMMEDIATE, u32::MAX).reading(field::C, RZ)]
}

const LOP3: u64 = 0x078E_0000;

/// `d = table(a, b, c)`
pub fn logic(d: Register, table: u8, [a, b, c]: [Register; 3]) -> Op {
    Op::new(0x212, LOP3).writing(d).set(SELECTOR, table).reading(field::A, a).reading(field::B, b).reading(field::C, c)
}

/// `p = table(a, b, c) != 0`
pub fn any_bit(p: Predicate, table: u8, operands: [Register; 3]) -> Op {
    logic(RZ, table, operands).writing_predicate(p)
}

/// `d = a & mask`
pub fn and(d: Register, a: Register, mask: u32) -> Op {
    let op = Op::new(0x812, LOP3).writing(d).set(SELECTOR, input::A & input::B);
    op.reading(field::A, a).set(field::IMMEDIATE, mask).reading(field::C, RZ)
}

/// `d = a >> bits`, unsigned.
pub fn shift_right(d: Register, a: Register, bits: u32) -> Op {
    Op::new(0x819, 0x1_1600).writing(d).reading(field::A, RZ).set(field::IMMEDIATE, bits).reading(field::C, a)
}

const ISETP: u64 = 0x03F0_0070;
const COMPARISON: Field = Field(76, 3);

/// `p = (a compared with value) && also`, unsigned.
pub fn compare(p: Predicate, a: Register, how: Comparison, value: u32, also: Predicate) -> Op {
    let op = Op::new(0x80C, ISETP).writing_predicate(p).reading(field::A, a).set(COMPARISON, how as u8);
    op.set(field::IMMEDIATE, value).reading_predicate(field::PREDICATE_IN, also)
}

/// `p = a compared with b`, unsigned.
pub fn compare_registers(p: Predicate, a: Register, how: Comparison, b: Register) -> Op {
    let op = Op::new(0x20C, ISETP).writing_predicate(p).reading(field::A, a).set(COMPARISON, how as u8);
    op.reading(field::B, b).reading_predicate(field::PREDICATE_IN, PT)
}

pub fn popcount(d: Register, a: Register) -> Op {
    Op::new(0x309, 0).writing(d).reading(field::B, a).completion(Completion::WriteScoreboard)
}

/// The mask of the active lanes where `p` holds.
pub fn ballot(d: Register, p: Predicate) -> Op {
    Op::new(0x806, 0xE_0100).writing(d).reading_predicate(field::PREDICATE_IN, p)
}

/// `VOTE.ANY`: sets `d` in all active lanes if `p` holds in any of them.
pub fn vote_any(d: Predicate, p: Predicate) -> Op {
    ballot(RZ, p).writing_predicate(d)
}

/// `MATCH.ANY`: the mask of the active lanes whose `a` equals this lane's.
pub fn match_any(d: Register, a: Register) -> Op {
    Op::new(0x3A1, 0xE_8000).writing(d).reading(field::A, a).completion(Completion::WriteScoreboard)
}

/// `REDUX.SUM`: the sum of `a` over the active lanes.
pub fn warp_sum(uniform: u8, a: Register) -> Op {
    Op::new(0x3C4, 0xC000).writing_uniform(uniform).reading(field::A, a).completion(Completion::WriteScoreboard)
}

fn mask_of(predicates: &[Predicate]) -> u32 {
    predicates.iter().fold(0, |mask, predicate| mask | 1 << predicate.number())
}

pub fn save_predicates<const N: usize>(d: Register, predicates: [Predicate; N]) -> Op {
    let mut op = Op::new(0x803, 0).writing(d).reading(field::A, RZ).set(field::IMMEDIATE, mask_of(&predicates));
    op.reads.extend(predicates.map(Location::from));
    op
}

pub fn restore_predicates<const N: usize>(predicates: [Predicate; N], a: Register) -> Op {
    let mut op = Op::new(0x804, 0).reading(field::A, a).set(field::IMMEDIATE, mask_of(&predicates));
    op.writes.extend(predicates.map(Location::from));
    op
}

/// Whether the pair `address`, plus the pair `uniform` and `offset`, points into global memory.
pub fn is_global(p: Predicate, address: Register, uniform: Option<u8>, offset: i32) -> Op {
    let op = uniform.map_or(Op::new(0x3AA, 0x100), |uniform| Op::new(0x9AA, 0x400_0100).reading_uniform(uniform));
    let op = op.writing_predicate(p).writing(RZ).reading_wide(field::A, address, 2);
    op.set(field::MEMORY_OFFSET, offset as u32).completion(Completion::WriteScoreboard)
}

/// The type field of a load or store of one, two or four registers.
fn size_bits(registers: u8) -> u64 {
    (4 + u64::from(registers.ilog2())) << 9
}

/// Reads constant bank 0.
pub fn load_constant(d: Register, registers: u8, offset: u16) -> Op {
    let op = Op::new(0xB82, size_bits(registers)).writing_wide(d, registers).reading(field::A, RZ);
    op.set(field::CONSTANT_OFFSET, offset).completion(Completion::WriteScoreboard)
}

const LOCAL: u64 = 0x10_0000;

/// An address in the thread's local memory: a register, and an offset from it.
#[derive(Clone, Copy)]
pub struct LocalAddress {
    pub base: Register,
    pub offset: i32,
}

impl LocalAddress {
    pub fn on_stack(offset: i32) -> Self {
        Self { base: Register::STACK, offset }
    }

    #[must_use]
    pub fn plus(self, bytes: u32) -> Self {
        Self { offset: self.offset + bytes as i32, ..self }
    }
}

pub fn load_local(d: Register, registers: u8, LocalAddress { base, offset }: LocalAddress) -> Op {
    let op = Op::new(0x983, LOCAL | size_bits(registers)).writing_wide(d, registers);
    op.reading(field::A, base).set(field::MEMORY_OFFSET, offset as u32).completion(Completion::WriteScoreboard)
}

pub fn store_local(LocalAddress { base, offset }: LocalAddress, first: Register, registers: u8) -> Op {
    let op = Op::new(0x387, LOCAL | size_bits(registers)).reading_wide(field::B, first, registers);
    op.reading(field::A, base).set(field::MEMORY_OFFSET, offset as u32).completion(Completion::ReadScoreboard)
}

/// Atomically combines the pair `value` into the 64-bit word number `word` after `address`.
pub fn reduce(dialect: &Dialect, how: Reduction, address: Register, word: u32, value: Register) -> Op {
    const HOW: Field = Field(87, 3);
    let op = Op::new(0x98E, dialect.reduce).set(HOW, how as u8).reading_wide(field::A, address, 2);
    op.reading_wide(field::B, value, 2).set(field::MEMORY_OFFSET, word * 8).completion(Completion::ReadScoreboard)
}

/// Hopper's memory fence at GPU scope: `MEMBAR`, `ERRBAR` and `CGAERRBAR`, with their stalls.
/// `ERRBAR`'s stall of zero makes it wait until the `MEMBAR` is done.
pub fn fence() -> [Word; 3] {
    let word = |opcode, modifiers| Op::new(opcode, modifiers).word;
    [word(0x992, 0xA000).with_stall(6), word(0x9AB, 0), word(0x5AB, 0).with_stall(6)]
}

pub fn exit() -> Op {
    Op::new(0x94D, 0).reading_predicate(field::PREDICATE_IN, PT)
}

/// Which lanes take a branch.
#[derive(Clone, Copy)]
pub enum BranchCondition {
    Always,
    /// All active lanes, if a predicate holds that is the same in all of them.
    IfAll(Predicate),
    /// All active lanes, if both predicates hold in any one of them. It needs
    /// [`Dialect::has_branch_any`].
    IfAny([Predicate; 2]),
    /// All active lanes, if the warp has other lanes that have not exited.
    IfDiverged,
}

/// A branch that never splits the warp. Its distance is set later.
pub fn branch(dialect: &Dialect, condition: BranchCondition) -> Op {
    const TOGETHER: u8 = 1;
    const IF_DIVERGED: u8 = 2;
    const ANY: Field = Field(84, 1);
    let op = Op::new(0x947, 0).reading_predicate(field::PREDICATE_IN, PT);
    match condition {
        BranchCondition::Always => op,
        BranchCondition::IfAll(guard) if dialect.has_branch_any => branch(dialect, BranchCondition::IfAny([guard, PT])),
        BranchCondition::IfAll(guard) => op.when(guard),
        BranchCondition::IfAny([guard, second]) => {
            op.when(guard).reading_predicate(field::PREDICATE_IN, second).set(BRANCH_MODE, TOGETHER).set(ANY, true)
        }
        BranchCondition::IfDiverged => {
            dialect.all_lanes.iter().fold(op.set(BRANCH_MODE, IF_DIVERGED), |op, (field, value)| op.set(*field, *value))
        }
    }
}
