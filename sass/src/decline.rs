//! Why a kernel gets no twin.

use std::fmt;

/// A reason, worded as a clause that follows "not counted:".
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decline {
    /// The image is inconsistent or truncated. Holds the name of the part.
    Damaged(&'static str),
    /// The image holds nothing that this compute capability can run.
    NoCode(u32),
    /// The cubin has no such kernel.
    NotFound,
    /// An instruction that the tables do not have, or not in this form.
    Instruction { opcode: u16, offset: usize },
    /// A relocation that is unknown, or is in an unexpected section. Holds its type.
    Relocation(u32),
    /// An unknown or malformed attribute. It might list instructions, which a twin moves.
    Attribute(u8),
    /// A call of a driver function that twins do not support.
    Calls(String),
    /// A variable that the driver does not find in the original module.
    Variable(String),
    /// Something else that a twin cannot reproduce. Holds the whole clause.
    Unsupported(&'static str),
}

pub type Result<T> = std::result::Result<T, Decline>;

impl fmt::Display for Decline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Damaged(part) => write!(f, "its image is damaged or of an unknown kind ({part})"),
            Self::NoCode(capability) => write!(f, "its image has no code for sm_{capability}"),
            Self::NotFound => f.write_str("it is not in the image that it was loaded from"),
            Self::Instruction { opcode, offset } => {
                write!(f, "it holds an unknown instruction (opcode {opcode:#05x} at {offset:#x})")
            }
            Self::Relocation(kind) => write!(f, "it needs an unknown relocation (type {kind:#x})"),
            Self::Attribute(code) => write!(f, "it has an unknown attribute ({code:#x})"),
            Self::Calls(name) => write!(f, "it calls {name}, which a twin cannot follow"),
            Self::Variable(name) => write!(f, "the driver cannot find its variable {name}"),
            Self::Unsupported(clause) => f.write_str(clause),
        }
    }
}

impl std::error::Error for Decline {}
