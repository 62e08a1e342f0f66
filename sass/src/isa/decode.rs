//! Decoding: the questions that the analyses and the probes ask about one instruction.

use super::encode::input;
use super::{Arithmetic, Class, Dialect, Effect, Field, Flow, Location, Opcode, Predicate, Register, Word, field};

/// The form in which operand B is a register, and not an immediate.
pub(super) const REGISTER_FORM: u64 = 1;
pub(super) const IMMEDIATE_FORM: u64 = 4;
/// The form of a branch that has a uniform predicate too.
const UNIFORM_PREDICATE_FORM: u8 = 10;
const UNIFORM_PREDICATE: Field = Field(24, 4);
/// Opcodes below this are arithmetic, whose latency is fixed on most chips.
const FIRST_NON_ARITHMETIC_OPCODE: u16 = 0x100;
/// A branch's distance, in units of four bytes, without [`Dialect::distance_low`].
const DISTANCE_HIGH: Field = Field(34, 48);
const CONVERGENCE_DISTANCE: Field = Field(34, 30);
const BYTE_DISTANCE: Field = Field(24, 58);
/// Nonzero in a branch that the whole warp takes or skips together.
pub(super) const BRANCH_MODE: Field = Field(32, 2);
const ABSOLUTE_RETURN: Field = Field(85, 1);
const COLLECTIVE: Field = Field(86, 1);
const EXIT_MODE: Field = Field(84, 3);
/// The size of the widest operand, which is four registers.
const MAX_OPERAND_BYTES: u32 = 16;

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

/// An operand in a constant bank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConstantRead {
    pub bank: u8,
    /// `None` if a register is added to it.
    pub offset: Option<u16>,
}

impl Instruction {
    pub fn new(word: Word, opcode: &'static Opcode, dialect: &'static Dialect) -> Self {
        Self { word, opcode, dialect }
    }

    /// Whether probes can handle it with these modifiers and operands.
    pub fn is_supported(&self) -> bool {
        match self.class() {
            // A probe tests a generic address with `QSPC`, which takes a register pair and a 24-bit
            // offset. A uniform pair is supported only on architectures without descriptors, since
            // compilers emit none for the later ones.
            Class::Memory(addressing) => self.access().is_some_and(|access| {
                let terms_fit = access.uniform.is_none() || addressing.descriptor == Field::NONE;
                !access.generic || (access.wide && terms_fit && access.offset.unsigned_abs() < 1 << 23)
            }),
            Class::Control(Flow::Exit) => !self.word.has(EXIT_MODE),
            _ => true,
        }
    }

    /// Whether the compiler gave it a scoreboard, though the table says that its latency is fixed.
    /// The table is then wrong for this chip.
    pub fn contradicts_table(&self) -> bool {
        let is_fixed =
            matches!(self.class(), Class::Fixed | Class::Matrix) && self.opcode.number < FIRST_NON_ARITHMETIC_OPCODE;
        is_fixed && self.word.scoreboards() != 0
    }

    /// This instruction with a changed word, which must have the same opcode.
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

    /// Whether lanes can go different ways at this branch.
    pub fn may_diverge(&self) -> bool {
        !self.word.has(BRANCH_MODE)
    }

    /// Whether it is a plain `WARPSYNC` of the full warp.
    pub fn synchronizes_warp(&self) -> bool {
        const MODE: Field = Field(85, 2);
        // From Hopper on, this form has no mask.
        let has_full_mask = matches!(self.word.signed(field::IMMEDIATE), 0 | -1);
        let is_plain = self.word.get(field::FORM) != REGISTER_FORM && !self.word.has(MODE);
        self.flow() == Some(Flow::WarpSync) && is_plain && has_full_mask
    }

    pub fn starts_collective(&self) -> bool {
        self.flow() == Some(Flow::WarpSync) && self.dialect.has_collectives && self.word.has(COLLECTIVE)
    }

    /// For a `WARPSYNC`, the register with the mask of the lanes that take part. `None` if that is a constant.
    pub fn lane_mask(&self) -> Option<Register> {
        let has_register = self.flow() == Some(Flow::WarpSync) && self.word.get(field::FORM) == REGISTER_FORM;
        let operand = if self.dialect.has_collectives { field::A } else { field::B };
        if has_register { Some(self.word.register(operand)) } else { None }
    }

    /// The register by whose values it splits the warp, with one issue for each: the target of an indirect jump, call or
    /// return within the twin, or the mask of a `WARPSYNC.EXCLUSIVE`.
    pub fn splitting_register(&self) -> Option<Register> {
        let exclusive = if self.dialect.has_collectives { Field(85, 1) } else { Field(86, 1) };
        let is_per_lane = self.is_indirect() && !matches!(self.flow(), Some(Flow::JumpUniform | Flow::CallAbsolute));
        if is_per_lane {
            Some(self.word.register(field::A))
        } else if self.word.has(exclusive) {
            self.lane_mask()
        } else {
            None
        }
    }

    /// For a `BSSY` or a `BSYNC`, its convergence barrier.
    pub fn convergence_barrier(&self) -> Option<u8> {
        let has_one = matches!(self.flow(), Some(Flow::SetConvergence | Flow::Converge));
        if has_one { Some(self.word.get(Field(16, 4)) as u8) } else { None }
    }

    /// For a `BMOV` from a register, the convergence barrier that it restores.
    pub fn restored_barrier(&self) -> Option<u8> {
        const CONVERGENCE_BARRIERS: u64 = 16;
        let target = self.word.get(Field(24, 6));
        let is_from_register = self.class() == Class::Store && self.word.get(field::FORM) == REGISTER_FORM;
        let restores = self.opcode.name == "BMOV" && is_from_register && target < CONVERGENCE_BARRIERS;
        if restores { Some(target as u8) } else { None }
    }

    /// Whether its target comes from a register. If it also has an [`Instruction::distance`], that
    /// leads to the base which the register is added to: the section's start.
    pub fn is_indirect(&self) -> bool {
        match self.flow() {
            Some(Flow::Jump | Flow::JumpUniform | Flow::Return) => true,
            Some(Flow::Call | Flow::CallAbsolute) => self.word.get(field::FORM) == REGISTER_FORM,
            _ => false,
        }
    }

    /// The PC-relative distance to its target, in bytes from the next instruction.
    pub fn distance(&self) -> Option<i64> {
        match self.flow()? {
            Flow::SetConvergence => Some(self.word.signed(CONVERGENCE_DISTANCE) * 4),
            Flow::ReturnAddress => Some(self.word.signed(BYTE_DISTANCE)),
            Flow::Return if self.word.has(ABSOLUTE_RETURN) => None,
            Flow::WarpSync if !self.starts_collective() => None,
            Flow::CallAbsolute | Flow::ReadPc | Flow::Exit | Flow::Converge | Flow::EndCollective => None,
            _ => {
                let low = self.dialect.distance_low;
                Some((self.word.signed(DISTANCE_HIGH) << low.width() | self.word.get(low) as i64) * 4)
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
        let size =
            *addressing.sizes.bytes.get(word.get(addressing.sizes.type_field) as usize).filter(|size| **size != 0)?;
        let adds_uniform = has_uniform && !word.has(addressing.descriptor) && uniform != self.dialect.uniform_zero;
        Some(Access {
            base: word.register(field::A),
            wide: !has_uniform || word.has(addressing.wide),
            uniform: if adds_uniform { Some(uniform) } else { None },
            offset: word.signed(if has_uniform { addressing.offset } else { addressing.plain_offset }) as i32,
            size: size.into(),
            predicate: addressing
                .predicate
                .map_or(Predicate::TRUE, |it| Predicate(word.get(it.field) as u8 ^ it.inverted_bits)),
            generic: addressing.generic,
        })
    }

    /// Whether it could be part of a spin loop: if repeated, it may see, or help to see, another
    /// block's write.
    pub fn may_poll(&self) -> bool {
        match self.class() {
            Class::Memory(addressing) => match addressing.effect {
                Effect::Read => !self.dialect.weak_orders.contains(&self.word.get(self.dialect.memory_order)),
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
        // A 256-bit load has a second destination field, so RZ in the first proves nothing.
        let is_256_bit = reads && self.access().is_some_and(|access| access.size > MAX_OPERAND_BYTES);
        is_256_bit || self.word.register(field::DESTINATION) != Register::ZERO
    }

    /// False only if it certainly leaves this predicate as it is.
    pub fn may_write(&self, predicate: Predicate) -> bool {
        const SECOND_OUT: Field = Field(84, 3);
        let is_named =
            [field::PREDICATE_OUT, SECOND_OUT].map(|it| self.word.predicate(it).0).contains(&predicate.number());
        (is_named || self.opcode.name == "R2P") && self.arithmetic() == Arithmetic::None
    }

    /// Its operand in a constant bank, if it has one.
    pub fn constant(&self) -> Option<ConstantRead> {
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
        let offset = if indexed { None } else { Some(word.get(offset) as u16) };
        Some(ConstantRead { bank: word.get(field::CONSTANT_BANK) as u8, offset })
    }

    /// Whether it puts the constant that it reads in a register, unchanged.
    pub fn copies_constant(&self) -> bool {
        const CONSTANT_LAST_FORM: u8 = 3;
        const NEGATED: Field = Field(63, 1);
        let word = self.word;
        let multiplies_zero =
            word.form() == CONSTANT_LAST_FORM && word.register(field::A) == Register::ZERO && !word.has(NEGATED);
        self.class() == Class::LoadConstant
            || self.opcode.name == "MOV"
            || (self.opcode.name == "IMAD" && multiplies_zero)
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
        if two_terms && in_place && plain { Some(word.signed(field::IMMEDIATE) as i32) } else { None }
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

    /// Whether it is a move between registers, which ptxas also writes as `IMAD d, RZ, RZ, source`.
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

    /// A superset of the locations that it may read or write after its issue. Each field that can
    /// hold an operand is assumed to hold one, as wide as its alignment allows.
    pub fn late_operands(&self) -> Vec<Location> {
        use field::{A, B, C, DESTINATION, EXTRA};
        const MAX_ACCUMULATOR_REGISTERS: u8 = 128;
        const A_IN_REGISTERS: u64 = 6;
        let is_double_product = self.opcode.name == "DMMA";
        let widest = if is_double_product { 8 } else { 4 };
        let any = [(DESTINATION, widest), (A, widest), (B, widest), (C, widest)];
        let product = [(DESTINATION, MAX_ACCUMULATOR_REGISTERS), (C, MAX_ACCUMULATOR_REGISTERS), (EXTRA, 1), (A, 4)];
        let (registers, uniform_width): (&[_], u8) = match self.class() {
            // A barrier's number would be mistaken for a register's, and some of these accept no
            // scoreboard.
            _ if self.touches_only_barriers() => return Vec::new(),
            // It has no uniform operand, and a kernel's products would otherwise seem to use them all.
            _ if is_double_product => (&any, 0),
            Class::Load
            | Class::LoadConstant
            | Class::Store
            | Class::Memory(_)
            | Class::VarLatency
            | Class::VarLatencyMatrix => (&any, 2),
            Class::VarLatencyUniform => (&[], 8),
            Class::Warpgroup if self.word.get(field::FORM) == A_IN_REGISTERS => (&product, 4),
            Class::Warpgroup => (&product[..3], 4),
            _ => return Vec::new(),
        };
        let mut locations = vec![self.word.predicate(field::PREDICATE_OUT).into()];
        for (operand, widest) in registers {
            let first = self.word.register(*operand);
            let width = if first.0.is_multiple_of(4) { *widest } else { (2 - first.0 % 2).min(*widest) };
            locations.extend((0..width).map(|n| Location::from(first.plus(n))));
        }
        for first in [DESTINATION, A, B, EXTRA, C].map(|operand| self.word.get(operand) as u8 % 64) {
            locations.extend((first..Register::UNIFORM_LIMIT.min(first + uniform_width)).map(Location::uniform));
        }
        locations
    }
}

impl Word {
    /// A branch, call or return with its target this many bytes from the next instruction.
    #[must_use]
    pub fn with_branch_distance(self, dialect: &Dialect, bytes: i64) -> Self {
        let (low, units) = (dialect.distance_low, bytes >> 2);
        self.with(low, units as u64).with(DISTANCE_HIGH, (units >> low.width()) as u64)
    }
}
