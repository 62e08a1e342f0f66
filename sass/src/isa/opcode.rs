//! The rows of an architecture's table.

use super::Field;

#[derive(Debug)]
pub struct Opcode {
    pub number: u16,
    pub name: &'static str,
    /// The values of the form field, with the uniform bit as 8, that are understood.
    pub forms: &'static [u8],
    pub class: Class,
}

pub const fn op(number: u16, name: &'static str, forms: &'static [u8], class: Class) -> Opcode {
    Opcode { number, name, forms, class }
}

/// Takes away a row of an older architecture's table.
pub const fn absent(number: u16) -> Opcode {
    op(number, "", &[], Class::Fixed)
}

/// What a twin must know of an instruction: above all, when it is done with its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Done after a fixed number of cycles.
    Fixed,
    /// The same, but after many.
    Matrix,
    /// As `Fixed`, and reads a constant bank.
    Constant,
    /// Fills uniform registers from a constant bank. Where this exists, probes borrow none of those.
    UniformConstant,
    /// Writes its result late, and can be given a scoreboard that says when.
    Load,
    /// As `Load`, and reads a constant bank.
    LoadConstant,
    /// Reads its operands late, and can be given a scoreboard that says when.
    Store,
    /// Late too, but not known to accept a scoreboard that the compiler did not give it.
    Late,
    /// The same, with uniform registers as its only operands.
    LateUniform,
    /// As `Matrix` on some chips, and as `Late` on others that run the same code.
    LateMatrix,
    /// A warpgroup's matrix product: no scoreboard says when it is done.
    Warpgroup,
    /// Puts a value aside in the register that keeps a parted lane's place, or takes it back.
    Stash,
    /// Changes how many registers the warp owns.
    Registers,
    /// Waits for other warps. Lanes that arrived apart may leave together.
    Barrier,
    /// An access to global or generic memory.
    Memory(&'static Addressing),
    Control(Flow),
}

/// Instructions that change, or name, the place where lanes continue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Branch,
    /// To an offset in a register, as a `switch` does.
    Jump,
    JumpUniform,
    /// Within the section: to a fixed place, or to an offset in a register.
    Call,
    CallAbsolute,
    Return,
    Exit,
    /// Puts the address of another instruction in a register.
    ReturnAddress,
    /// Puts its own address in a register. The code up to the next call makes the return address of that.
    OwnAddress,
    /// Notes the lanes that a later `Converge` waits for.
    SetConvergence,
    Converge,
    WarpSync,
    EndCollective,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// Also an asynchronous copy and a reduction: no register gets a result.
    Write,
    Exchange,
}

/// Where a memory instruction keeps the parts of its address.
#[derive(Debug, PartialEq, Eq)]
pub struct Addressing {
    pub effect: Effect,
    /// The address may also point into shared or local memory.
    pub generic: bool,
    pub sizes: (Field, &'static [u8]),
    /// The constant offset, with and without a uniform register in the instruction.
    pub offset: Field,
    pub plain_offset: Field,
    pub uniform: Field,
    /// Set when the uniform register is a cache descriptor, and so no part of the address.
    pub descriptor: Field,
    /// Set when the address register is a 64-bit pair.
    pub wide: Field,
    /// A second predicate that turns the access off, and the bits to flip in it.
    pub predicate: Option<(Field, u8)>,
}
