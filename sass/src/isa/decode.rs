//! What an instruction word means.

use super::encode::input;
use super::{Class, Dialect, Effect, Field, Flow, Opcode, Place, Predicate, Register, Word, field};
use crate::arch::Arch;
use crate::decline::{Decline, Result};

/// The form in which operand B is a register, and not an immediate.
pub(super) const REGISTER_FORM: u64 = 1;
pub(super) const IMMEDIATE_FORM: u64 = 4;
/// The form of a branch that has a uniform predicate too.
const UNIFORM_PREDICATE_FORM: u8 = 10;
const UNIFORM_PREDICATE: Field = Field(24, 4);
/// Opcodes below this do arithmetic, in a time that most chips have fixed.
const FIRST_LATE_OPCODE: u16 = 0x100;
/// A branch's distance, in units of four bytes, without [`Dialect::distance_low`].
const DISTANCE_HIGH: Field = Field(34, 48);
const CONVERGENCE_DISTANCE: Field = Field(34, 30);
const BYTE_DISTANCE: Field = Field(24, 58);
/// Nonzero in a branch that the whole warp takes or skips together.
pub(super) const BRANCH_MODE: Field = Field(32, 2);
const ABSOLUTE_RETURN: Field = Field(85, 1);
const COLLECTIVE: Field = Field(86, 1);
const EXIT_MODE: Field = Field(84, 3);
/// The most bytes that one operand holds.
const WIDEST_OPERAND: u32 = 16;

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub word: Word,
    pub opcode: &'static Opcode,
    dialect: &'static Dialect,
}

/// A global or generic access. Its address is `base + uniform + offset`.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub base: Register,
    /// Whether `base` is the low half of a pair.
    pub wide: bool,
    pub uniform: Option<u8>,
    pub offset: i32,
    /// Bytes for each lane.
    pub size: u32,
    /// Lanes take part where this and the guard hold.
    pub predicate: Predicate,
    pub generic: bool,
}

impl Instruction {
    /// `offset` is for the error alone.
    pub fn decode(arch: &Arch, word: Word, offset: usize) -> Result<Self> {
        let number = word.get(field::OPCODE) as u16;
        let form = word.form();
        let known = arch.opcode(number).filter(|opcode| opcode.forms.contains(&form));
        let instruction = known.map(|opcode| Self { word, opcode, dialect: arch.dialect });
        let instruction =
            instruction.filter(|it| it.is_understood() && !(arch.needs_self_test && it.belies_its_class()));
        instruction.ok_or(Decline::Instruction { opcode: number | u16::from(form) << 9, offset })
    }

    fn is_understood(&self) -> bool {
        match self.class() {
            // The test for global memory takes a pair of registers and a 24-bit offset. A uniform
            // pair is added only where there are no descriptors, as no later compiler asks for that.
            Class::Memory(addressing) => self.access().is_some_and(|access| {
                let terms_fit = access.uniform.is_none() || addressing.descriptor == Field::NONE;
                !access.generic || (access.wide && terms_fit && access.offset.unsigned_abs() < 1 << 23)
            }),
            Class::Control(Flow::Exit) => !self.word.has(EXIT_MODE),
            _ => true,
        }
    }

    /// Whether the compiler waits for it, though the table says that its time is fixed.
    fn belies_its_class(&self) -> bool {
        let is_fixed = matches!(self.class(), Class::Fixed | Class::Matrix) && self.opcode.number < FIRST_LATE_OPCODE;
        is_fixed && self.word.scoreboards() != 0
    }

    /// The same instruction, as it is after a change that leaves its opcode alone.
    pub fn with_word(&self, word: Word) -> Self {
        Self { word, ..*self }
    }

    pub fn class(&self) -> Class {
        self.opcode.class
    }

    pub fn flow(&self) -> Option<Flow> {
        match self.class() {
            Class::Control(flow) => Some(flow),
            _ => None,
        }
    }

    /// A control instruction takes effect in the lanes where both hold.
    pub fn conditions(&self) -> [Predicate; 2] {
        [self.word.predicate(field::GUARD), self.word.predicate(field::PREDICATE_IN)]
    }

    pub fn is_conditional(&self) -> bool {
        let has_uniform = self.flow() == Some(Flow::Branch) && self.word.form() == UNIFORM_PREDICATE_FORM;
        self.conditions() != [Predicate::TRUE; 2]
            || (has_uniform && self.word.predicate(UNIFORM_PREDICATE) != Predicate::TRUE)
    }

    /// Whether a branch leaves each lane to decide for itself.
    pub fn may_diverge(&self) -> bool {
        !self.word.has(BRANCH_MODE)
    }

    /// Whether it waits for all the lanes of the warp, and does no more.
    pub fn synchronizes_warp(&self) -> bool {
        const MODE: Field = Field(85, 2);
        // From Hopper on, this form has no mask.
        let names_all = matches!(self.word.signed(field::IMMEDIATE), 0 | -1);
        let is_plain = self.word.get(field::FORM) != REGISTER_FORM && !self.word.has(MODE);
        self.flow() == Some(Flow::WarpSync) && is_plain && names_all
    }

    pub fn starts_collective(&self) -> bool {
        self.flow() == Some(Flow::WarpSync) && self.word.has(COLLECTIVE)
    }

    /// Whether a register is added to the target. That target is then the section's start.
    pub fn is_indirect(&self) -> bool {
        match self.flow() {
            Some(Flow::Jump | Flow::JumpUniform | Flow::Return) => true,
            Some(Flow::Call | Flow::CallAbsolute) => self.word.get(field::FORM) == REGISTER_FORM,
            _ => false,
        }
    }

    /// The register that gives each lane a target of its own in the twin.
    pub fn target_register(&self) -> Option<Register> {
        let is_own = self.is_indirect() && !matches!(self.flow(), Some(Flow::JumpUniform | Flow::CallAbsolute));
        is_own.then(|| self.word.register(field::A))
    }

    /// Bytes from the next instruction to the one that this one names.
    pub fn distance(&self) -> Option<i64> {
        match self.flow()? {
            Flow::SetConvergence => Some(self.word.signed(CONVERGENCE_DISTANCE) * 4),
            Flow::ReturnAddress => Some(self.word.signed(BYTE_DISTANCE)),
            Flow::Return if self.word.has(ABSOLUTE_RETURN) => None,
            Flow::WarpSync if !self.starts_collective() => None,
            Flow::CallAbsolute | Flow::OwnAddress | Flow::Exit | Flow::Converge | Flow::EndCollective => None,
            _ => {
                let low = self.dialect.distance_low;
                Some((self.word.signed(DISTANCE_HIGH) << low.1 | self.word.get(low) as i64) * 4)
            }
        }
    }

    /// The word with another [`Instruction::distance`].
    pub fn with_distance(&self, bytes: i64) -> Word {
        match self.flow() {
            Some(Flow::SetConvergence) => self.word.with(CONVERGENCE_DISTANCE, (bytes >> 2) as u64),
            Some(Flow::ReturnAddress) => self.word.with(BYTE_DISTANCE, bytes as u64),
            _ => self.word.with_branch_distance(self.dialect, bytes),
        }
    }

    pub fn access(&self) -> Option<Access> {
        let (Class::Memory(addressing), word) = (self.class(), self.word) else { return None };
        let has_uniform = word.has(field::UNIFORM);
        let uniform = word.get(addressing.uniform) as u8;
        let size = *addressing.sizes.1.get(word.get(addressing.sizes.0) as usize).filter(|size| **size != 0)?;
        Some(Access {
            base: word.register(field::A),
            wide: !has_uniform || word.has(addressing.wide),
            uniform: (has_uniform && !word.has(addressing.descriptor) && uniform != self.dialect.uniform_zero)
                .then_some(uniform),
            offset: word.signed(if has_uniform { addressing.offset } else { addressing.plain_offset }) as i32,
            size: size.into(),
            predicate: addressing
                .predicate
                .map_or(Predicate::TRUE, |(field, flip)| Predicate(word.get(field) as u8 ^ flip)),
            generic: addressing.generic,
        })
    }

    /// Whether, run again and again, it could see a value that another block writes.
    pub fn may_poll(&self) -> bool {
        match self.class() {
            Class::Memory(addressing) => match addressing.effect {
                Effect::Read => !self.dialect.unordered.contains(&self.word.get(self.dialect.memory_order)),
                Effect::Exchange => self.word.register(field::DESTINATION) != Register::ZERO,
                Effect::Write => false,
            },
            _ => ["CCTL", "MEMBAR", "NANOSLEEP"].contains(&self.opcode.name),
        }
    }

    /// Whether it changes a convergence barrier, and has no register for an operand.
    pub fn touches_only_barriers(&self) -> bool {
        const BETWEEN_BARRIERS_FORM: u64 = 7;
        let has_no_register = [BETWEEN_BARRIERS_FORM, IMMEDIATE_FORM].contains(&self.word.get(field::FORM))
            || (self.class() != Class::Store && !self.has_result() && self.word.scoreboards() == 0);
        self.opcode.name == "BREAK" || (self.opcode.name == "BMOV" && has_no_register)
    }

    /// Whether it puts a result in a register.
    pub fn has_result(&self) -> bool {
        let reads = matches!(self.class(), Class::Memory(addressing) if addressing.effect == Effect::Read);
        // Such a load has a second destination.
        let is_long = reads && self.access().is_some_and(|access| access.size > WIDEST_OPERAND);
        is_long || self.word.register(field::DESTINATION) != Register::ZERO
    }

    /// The bank that it reads and, unless a register is added to it, the offset.
    pub fn constant(&self) -> Option<(u8, Option<u16>)> {
        const LONG_OFFSET: Field = Field(37, 17);
        let word = self.word;
        let (indexed, offset) = match self.class() {
            Class::Constant => (word.has(field::UNIFORM), field::CONSTANT_OFFSET),
            Class::LoadConstant => (word.register(field::A) != Register::ZERO, field::CONSTANT_OFFSET),
            Class::UniformConstant => (word.get(field::A) != self.dialect.uniform_zero.into(), LONG_OFFSET),
            Class::Barrier => return None,
            _ if self.dialect.constant_forms.contains(&word.form()) => (false, field::CONSTANT_OFFSET),
            _ => return None,
        };
        Some((word.get(field::CONSTANT_BANK) as u8, (!indexed).then_some(word.get(offset) as u16)))
    }

    /// Whether it puts the constant that it reads in a register, unchanged.
    pub fn copies_constant(&self) -> bool {
        const CONSTANT_LAST_FORM: u8 = 3;
        const NEGATED: Field = Field(63, 1);
        let word = self.word;
        let adds_to_nothing =
            word.form() == CONSTANT_LAST_FORM && word.register(field::A) == Register::ZERO && !word.has(NEGATED);
        self.class() == Class::LoadConstant
            || self.opcode.name == "MOV"
            || (self.opcode.name == "IMAD" && adds_to_nothing)
    }

    /// The constant that it adds to `register` in every lane, if that is all that it does.
    pub fn adds_to(&self, register: Register) -> Option<i32> {
        const NEGATED_OR_CARRIED: Field = Field(72, 3);
        let word = self.word;
        let two_terms = ["VIADD", "IADD"].contains(&self.opcode.name)
            || (self.opcode.name == "IADD3" && word.register(field::C) == Register::ZERO);
        let in_place = [field::DESTINATION, field::A].map(|field| word.register(field)) == [register; 2];
        let plain = word.get(field::FORM) == IMMEDIATE_FORM
            && !word.has(NEGATED_OR_CARRIED)
            && word.predicate(field::GUARD) == Predicate::TRUE;
        (two_terms && in_place && plain).then(|| word.signed(field::IMMEDIATE) as i32)
    }

    /// Whether it clears the lowest bits of `register` in every lane, and does no more.
    pub fn rounds_down(&self, register: Register) -> bool {
        const TABLE: Field = Field(72, 8);
        let (word, mask) = (self.word, self.word.get(field::IMMEDIATE) as u32);
        self.opcode.name == "LOP3"
            && [field::DESTINATION, field::A].map(|field| word.register(field)) == [register; 2]
            && word.get(field::FORM) == IMMEDIATE_FORM
            && word.get(TABLE) == u64::from(input::A & input::B)
            && mask.wrapping_neg().is_power_of_two()
            && word.predicate(field::GUARD) == Predicate::TRUE
    }

    /// Whether its result is another register's value. Multiplying zeroes and adding is one way.
    pub fn copies_register(&self) -> bool {
        let multiplies_zeroes = [field::A, field::B].map(|field| self.word.register(field)) == [Register::ZERO; 2];
        u64::from(self.word.form()) == REGISTER_FORM
            && (self.opcode.name == "MOV" || (self.opcode.name == "IMAD" && multiplies_zeroes))
    }

    pub fn reaches_below_stack(&self) -> bool {
        ["LDL", "STL"].contains(&self.opcode.name)
            && self.word.register(field::A) == Register::STACK
            && self.word.signed(field::MEMORY_OFFSET) < 0
    }

    /// Every place that it may use after it has issued, and often more: each field that can hold
    /// an operand is taken for one, as wide as its alignment allows.
    pub fn late_places(&self) -> Vec<Place> {
        use field::{A, B, C, DESTINATION, EXTRA};
        const ACCUMULATOR: u8 = 128;
        const A_IN_REGISTERS: u64 = 6;
        let widest = if self.opcode.name == "DMMA" { 8 } else { 4 };
        let any = [(DESTINATION, widest), (A, widest), (B, widest), (C, widest)];
        let product = [(DESTINATION, ACCUMULATOR), (C, ACCUMULATOR), (EXTRA, 1), (A, 4)];
        let (registers, uniform_width): (&[_], u8) = match self.class() {
            // A barrier's number would be taken for a register's, and some of these allow no scoreboard.
            _ if self.touches_only_barriers() => return Vec::new(),
            Class::Load | Class::LoadConstant | Class::Store | Class::Memory(_) | Class::Late | Class::LateMatrix => {
                (&any, 2)
            }
            Class::LateUniform => (&[], 8),
            Class::Warpgroup if self.word.get(field::FORM) == A_IN_REGISTERS => (&product, 4),
            Class::Warpgroup => (&product[..3], 4),
            _ => return Vec::new(),
        };
        let mut places = vec![self.word.predicate(field::PREDICATE_OUT).into()];
        for (operand, widest) in registers {
            let first = self.word.register(*operand);
            let width = if first.0.is_multiple_of(4) { *widest } else { (2 - first.0 % 2).min(*widest) };
            places.extend((0..width).map(|n| Place::from(first.plus(n))));
        }
        for first in [DESTINATION, A, B, EXTRA, C].map(|operand| self.word.get(operand) as u8 % 64) {
            places.extend((first..Register::UNIFORM_LIMIT.min(first + uniform_width)).map(Place::uniform));
        }
        places
    }
}

impl Word {
    /// The form field, with the uniform bit as 8.
    fn form(self) -> u8 {
        (self.get(field::FORM) | self.get(field::UNIFORM) << 3) as u8
    }

    /// A branch, call or return with its target this many bytes from the next instruction.
    #[must_use]
    pub fn with_branch_distance(self, dialect: &Dialect, bytes: i64) -> Self {
        let (low, units) = (dialect.distance_low, bytes >> 2);
        self.with(low, units as u64).with(DISTANCE_HIGH, (units >> low.1) as u64)
    }
}
