//! What an instruction word means.

use super::{Class, Effect, Field, Flow, Opcode, Place, Predicate, Register, Word, field};
use crate::arch::Arch;
use crate::decline::{Decline, Result};

/// The form in which operand B is a register, and not an immediate.
const REGISTER_FORM: u64 = 1;
/// A branch's distance, in units of four bytes, is split over two fields.
const DISTANCE_LOW: Field = Field(16, 8);
const DISTANCE_HIGH: Field = Field(34, 48);
const CONVERGENCE_DISTANCE: Field = Field(34, 30);
const BYTE_DISTANCE: Field = Field(24, 58);
/// Nonzero in a branch that the whole warp takes or skips together.
pub(super) const BRANCH_MODE: Field = Field(32, 2);
const ABSOLUTE_RETURN: Field = Field(85, 1);
const COLLECTIVE: Field = Field(86, 1);
const EXIT_MODE: Field = Field(84, 3);
const MEMORY_ORDER: Field = Field(77, 4);
/// The orders of a load that may see the same value for ever: weak, and read-only.
const UNORDERED: [u64; 2] = [0, 4];

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub word: Word,
    pub opcode: &'static Opcode,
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
        let form = (word.get(field::FORM) | word.get(field::UNIFORM) << 3) as u8;
        let known = arch.opcode(number).filter(|opcode| opcode.forms.contains(&form));
        let instruction = known.map(|opcode| Self { word, opcode }).filter(Self::is_understood);
        instruction.ok_or(Decline::Instruction { opcode: number | u16::from(form) << 9, offset })
    }

    fn is_understood(&self) -> bool {
        match self.class() {
            // The test for global memory takes a pair of registers and a 24-bit offset, no more.
            Class::Memory(_) => self.access().is_some_and(|access| {
                !access.generic || (access.wide && access.uniform.is_none() && access.offset.unsigned_abs() < 1 << 23)
            }),
            Class::Control(Flow::Exit) => !self.word.has(EXIT_MODE),
            _ => true,
        }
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
        self.conditions() != [Predicate::TRUE; 2]
    }

    /// Whether a branch leaves each lane to decide for itself.
    pub fn may_diverge(&self) -> bool {
        !self.word.has(BRANCH_MODE)
    }

    /// Whether it waits for all the lanes of the warp, and does no more.
    pub fn synchronizes_warp(&self) -> bool {
        const MODE: Field = Field(85, 2);
        self.flow() == Some(Flow::WarpSync) && self.word.get(field::FORM) != REGISTER_FORM && !self.word.has(MODE)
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
            Flow::CallAbsolute | Flow::Exit | Flow::Converge | Flow::EndCollective => None,
            _ => Some((self.word.signed(DISTANCE_HIGH) << 8 | self.word.get(DISTANCE_LOW) as i64) * 4),
        }
    }

    /// The word with another [`Instruction::distance`].
    pub fn with_distance(&self, bytes: i64) -> Word {
        match self.flow() {
            Some(Flow::SetConvergence) => self.word.with(CONVERGENCE_DISTANCE, (bytes >> 2) as u64),
            Some(Flow::ReturnAddress) => self.word.with(BYTE_DISTANCE, bytes as u64),
            _ => self.word.with_branch_distance(bytes),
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
            uniform: (has_uniform && !word.has(addressing.descriptor) && uniform != Register::UNIFORM_ZERO)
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
                Effect::Read => !UNORDERED.contains(&self.word.get(MEMORY_ORDER)),
                Effect::Exchange => self.word.register(field::DESTINATION) != Register::ZERO,
                Effect::Write => false,
            },
            _ => ["CCTL", "MEMBAR", "NANOSLEEP"].contains(&self.opcode.name),
        }
    }

    /// The bank that it reads and, unless a register is added to it, the offset.
    pub fn constant(&self) -> Option<(u8, Option<u16>)> {
        let indexed = match self.class() {
            Class::Constant => self.word.has(field::UNIFORM),
            Class::LoadConstant => self.word.register(field::A) != Register::ZERO,
            _ => return None,
        };
        let offset = self.word.get(field::CONSTANT_OFFSET) as u16;
        Some((self.word.get(field::CONSTANT_BANK) as u8, (!indexed).then_some(offset)))
    }

    /// The constant that it adds to `register` in every lane, if that is all that it does.
    pub fn adds_to(&self, register: Register) -> Option<i32> {
        const IMMEDIATE_FORM: u64 = 4;
        const NEGATED_OR_CARRIED: Field = Field(72, 3);
        let word = self.word;
        let two_terms =
            self.opcode.name == "VIADD" || (self.opcode.name == "IADD3" && word.register(field::C) == Register::ZERO);
        let in_place = [field::DESTINATION, field::A].map(|field| word.register(field)) == [register; 2];
        let plain = word.get(field::FORM) == IMMEDIATE_FORM
            && !word.has(NEGATED_OR_CARRIED)
            && word.predicate(field::GUARD) == Predicate::TRUE;
        (two_terms && in_place && plain).then(|| word.signed(field::IMMEDIATE) as i32)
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
            Class::Load | Class::LoadConstant | Class::Store | Class::Memory(_) | Class::Late => (&any, 2),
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
            places.extend((first..Register::UNIFORM_ZERO.min(first + uniform_width)).map(Place::uniform));
        }
        places
    }
}

impl Word {
    /// A branch, call or return with its target this many bytes from the next instruction.
    #[must_use]
    pub fn with_branch_distance(self, bytes: i64) -> Self {
        self.with(DISTANCE_LOW, (bytes >> 2) as u64).with(DISTANCE_HIGH, (bytes >> 10) as u64)
    }
}
