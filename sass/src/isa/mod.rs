//! Machine instructions: their bits, their meaning, and how to write new ones.

mod decode;
pub mod dialect;
pub mod encode;
mod opcode;
mod sequence;
mod word;

pub use decode::{Access, Instruction};
pub use dialect::Dialect;
pub use opcode::{Addressing, Class, Effect, Flow, Opcode, absent, op};
pub use sequence::Sequence;
pub use word::{ALL_SCOREBOARDS, Field, Place, Predicate, Register, SCOREBOARDS, Word, field};
