//! The 128-bit instruction word, and the fields that all instructions share.

/// A range of bits: `Field(first_bit, width)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field(pub u32, pub u32);

impl Field {
    /// A field that an instruction does not have. It reads as zero.
    pub const NONE: Self = Self(0, 0);

    pub fn width(self) -> u32 {
        self.1
    }
}

pub mod field {
    use super::Field;

    pub const OPCODE: Field = Field(0, 9);
    /// Says which operands are registers, immediates or constants.
    pub const FORM: Field = Field(9, 3);
    /// Set when an operand is a uniform register. It counts as the fourth bit of the form.
    pub const UNIFORM: Field = Field(91, 1);
    /// The predicate of `@P0`: the instruction runs only in the lanes where it holds.
    pub const GUARD: Field = Field(12, 4);
    pub const DESTINATION: Field = Field(16, 8);
    /// `A`, `B` and `C` are the source operands.
    pub const A: Field = Field(24, 8);
    pub const B: Field = Field(32, 8);
    pub const C: Field = Field(64, 8);
    pub const IMMEDIATE: Field = Field(32, 32);
    pub const MEMORY_OFFSET: Field = Field(40, 24);
    /// A texture's uniform register, or the sparsity register of a warpgroup's product.
    pub const EXTRA: Field = Field(40, 8);
    pub const CONSTANT_OFFSET: Field = Field(38, 16);
    pub const CONSTANT_BANK: Field = Field(54, 5);
    pub const PREDICATE_OUT: Field = Field(81, 3);
    pub const PREDICATE_IN: Field = Field(87, 4);

    /// Cycles to wait before the next instruction.
    pub const STALL: Field = Field(105, 4);
    /// The yield flag. If set, the scheduler prefers to issue this warp's next instruction. Only
    /// valid with a short stall.
    pub const NO_YIELD: Field = Field(109, 1);
    /// The scoreboard that counts this instruction until it has written its result. 7 is none.
    pub const WRITE_SCOREBOARD: Field = Field(110, 3);
    /// The scoreboard that counts it until it has read its operands.
    pub const READ_SCOREBOARD: Field = Field(113, 3);
    /// The scoreboards that must be clear before this instruction starts.
    pub const WAIT_MASK: Field = Field(116, 6);
    /// Keeps operands in the reuse cache for the next instruction.
    pub const REUSE: Field = Field(122, 4);
}

pub const SCOREBOARDS: u8 = 6;
pub const ALL_SCOREBOARDS: u8 = (1 << SCOREBOARDS) - 1;

/// One encoded instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u128);

impl Word {
    pub const BYTES: usize = 16;

    pub fn get(self, Field(at, width): Field) -> u64 {
        (self.0 >> at & ((1 << width) - 1)) as u64
    }

    pub fn signed(self, field: Field) -> i64 {
        self.get(field).checked_shl(64 - field.width()).map_or(0, |top| top as i64 >> (64 - field.width()))
    }

    pub fn has(self, field: Field) -> bool {
        self.get(field) != 0
    }

    /// Drops the bits of `value` that do not fit.
    #[must_use]
    pub fn with(self, Field(at, width): Field, value: impl Into<u64>) -> Self {
        let mask = ((1 << width) - 1) << at;
        Self(self.0 & !mask | u128::from(value.into()) << at & mask)
    }

    /// The form field, with the uniform flag as its fourth bit.
    pub fn form(self) -> u8 {
        (self.get(field::FORM) | self.get(field::UNIFORM) << 3) as u8
    }

    pub fn register(self, field: Field) -> Register {
        Register(self.get(field) as u8)
    }

    pub fn predicate(self, field: Field) -> Predicate {
        Predicate(self.get(field) as u8)
    }

    pub fn scoreboard(self, field: Field) -> Option<u8> {
        Some(self.get(field) as u8).filter(|index| *index < SCOREBOARDS)
    }

    /// Both of the scoreboards that count this instruction, as a mask.
    pub fn scoreboards(self) -> u8 {
        [field::WRITE_SCOREBOARD, field::READ_SCOREBOARD]
            .into_iter()
            .filter_map(|field| self.scoreboard(field))
            .fold(0, |mask, index| mask | 1 << index)
    }

    pub fn wait_mask(self) -> u8 {
        self.get(field::WAIT_MASK) as u8
    }

    #[must_use]
    pub fn with_stall(self, cycles: u32) -> Self {
        self.with(field::STALL, cycles).with(field::NO_YIELD, cycles <= 2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Register(pub u8);

impl Register {
    pub const ZERO: Self = Self(255);
    pub const STACK: Self = Self(1);
    /// Probes borrow only uniform registers below this one, which is URZ up to Hopper.
    pub const UNIFORM_LIMIT: u8 = 63;

    /// The register whose number is `n` higher. RZ stays RZ, as it does in a wide operand.
    #[must_use]
    pub fn plus(self, n: u8) -> Self {
        Self(self.0.saturating_add(n))
    }
}

/// A predicate operand: its number in the low three bits, and a negation flag in the fourth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Predicate(pub u8);

impl Predicate {
    pub const TRUE: Self = Self(7);

    pub fn number(self) -> u8 {
        self.0 & 7
    }
}

impl std::ops::Not for Predicate {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 8)
    }
}

/// A register, a uniform register or a predicate, numbered so that one table covers all three.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location(pub usize);

impl Location {
    const FIRST_UNIFORM: usize = 256;
    const FIRST_PREDICATE: usize = Self::FIRST_UNIFORM + 64;
    pub const COUNT: usize = Self::FIRST_PREDICATE + 8;

    pub fn uniform(number: u8) -> Self {
        Self(Self::FIRST_UNIFORM + usize::from(number % 64))
    }

    pub fn is_register(self) -> bool {
        self.0 < Self::FIRST_UNIFORM
    }

    pub fn is_predicate(self) -> bool {
        self.0 >= Self::FIRST_PREDICATE
    }
}

impl From<Register> for Location {
    fn from(register: Register) -> Self {
        Self(register.0.into())
    }
}

impl From<Predicate> for Location {
    fn from(predicate: Predicate) -> Self {
        Self(Self::FIRST_PREDICATE + usize::from(predicate.number()))
    }
}
