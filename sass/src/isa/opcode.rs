//! The rows of an architecture's opcode table.

use super::Field;

#[derive(Debug)]
pub struct Opcode {
    pub number: u16,
    pub name: &'static str,
    /// The supported values of [`super::Word::form`].
    pub forms: &'static [u8],
    pub class: Class,
}

pub const fn op(number: u16, name: &'static str, forms: &'static [u8], class: Class) -> Opcode {
    Opcode { number, name, forms, class }
}

/// Hides a row of an older architecture's table: it supports no form.
pub const fn removed(number: u16) -> Opcode {
    op(number, "", &[], Class::Fixed)
}

/// What a twin must know about an instruction. Above all, that is when it is done with its
/// operands, and whether a scoreboard can be added to find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Fixed latency.
    Fixed,
    /// A matrix product with a long, fixed latency.
    Matrix,
    /// As `Fixed`, and reads a constant bank.
    Constant,
    /// Loads uniform registers from a constant bank. On architectures that have it, probes borrow
    /// no uniform register.
    UniformConstant,
    /// Variable latency. It writes its result late, and accepts a write scoreboard. Conversions,
    /// shuffles and special functions belong here too.
    Load,
    /// As `Load`, and reads a constant bank.
    LoadConstant,
    /// Variable latency. It reads its operands late, and accepts a read scoreboard.
    Store,
    /// Variable latency, and not known to accept a scoreboard that the compiler did not give it.
    VarLatency,
    /// As `VarLatency`, with only uniform registers as operands.
    VarLatencyUniform,
    /// As `Matrix` on some chips, and as `VarLatency` on others that run the same code.
    VarLatencyMatrix,
    /// A warpgroup's matrix product: no scoreboard says when it is done.
    Warpgroup,
    /// `RPCMOV`: saves a value in, or restores it from, the register that holds a diverged lane's
    /// program counter.
    RpcMove,
    /// `setmaxnreg`: changes how many registers the warp owns.
    SetMaxRegisters,
    /// Waits for other warps. Lanes that arrive diverged may leave it converged.
    Barrier,
    /// An access to global or generic memory.
    Memory(&'static Addressing),
    Control(Flow),
}

/// Instructions that transfer control, or that refer to an address of code.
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
    /// Puts its own address in a register. The instructions up to the next call compute the return
    /// address from it.
    ReadPc,
    /// `BSSY`: records in a convergence barrier the lanes that a later `Converge` (`BSYNC`) waits
    /// for.
    SetConvergence,
    Converge,
    WarpSync,
    EndCollective,
}

/// What an access does to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Read,
    /// Also an asynchronous copy and a reduction: no register gets a result.
    Write,
    /// An atomic that returns the old value.
    Exchange,
}

/// Where a memory instruction keeps the parts of its address.
#[derive(Debug, PartialEq, Eq)]
pub struct Addressing {
    pub effect: Effect,
    /// The address may also point into shared or local memory.
    pub generic: bool,
    pub sizes: AccessSizes,
    /// The immediate offset, in the forms that have a uniform register.
    pub offset: Field,
    /// The immediate offset in the other forms.
    pub plain_offset: Field,
    pub uniform: Field,
    /// Set when the uniform register is a cache descriptor, and so no part of the address.
    pub descriptor: Field,
    /// Set when the address register is a 64-bit pair.
    pub wide: Field,
    /// A second predicate, besides the guard, that disables the access.
    pub predicate: Option<PredicateField>,
}

/// How many bytes each lane accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessSizes {
    pub type_field: Field,
    /// Indexed by the value of the type field.
    pub bytes: &'static [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PredicateField {
    pub field: Field,
    /// The bits that this instruction stores inverted.
    pub inverted_bits: u8,
}
