//! How one family of GPUs spells what all of them can say.

use super::Field;

#[derive(Debug)]
pub struct Dialect {
    /// The low bits of a branch's distance, where they lie apart from the others.
    pub distance_low: Field,
    /// The forms in which an operand comes straight from a constant bank.
    pub constant_forms: &'static [u8],
    /// The zero among the uniform registers.
    pub uniform_zero: u8,
    pub memory_order: Field,
    /// The orders of a load that may see the same value for ever: weak, and read-only.
    pub unordered: [u64; 2],

    /// The opcode and the modifiers of a minimum without a sign.
    pub min: (u16, u64),
    /// The modifiers of a 64-bit atomic that has no result, and that the whole GPU sees.
    pub reduce: u64,
    /// What a branch on divergence has set, to mean all the lanes of the warp.
    pub all_lanes: &'static [(Field, u8)],
    /// Whether one instruction adds and takes a minimum.
    pub adds_and_clamps: bool,
    /// Whether a branch can take all lanes along if any one of them would go.
    pub branches_if_any: bool,
    /// Whether a warp sums its counts before it sends them. That borrows a uniform register, which
    /// all of the warp's paths share, and so is done only where it was seen to be safe.
    pub sums_lanes: bool,
    /// Whether a timing twin can time a fence. What that says of a kernel's end is known only for Hopper.
    pub times_fence: bool,
}

pub const IMNMX: (u16, u64) = (0x017, 0x0380_0000);
pub const VIMNMX: (u16, u64) = (0x048, 0x03FE_0000);
pub const REDUCE_WITHOUT_UNIFORM: u64 = 0x0010_E500;
