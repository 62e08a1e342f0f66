//! Attributes: the records of `.nv.info` sections, which `cuobjdump -elf` shows as `EIATTR_*`.
//!
//! They tell the driver about a function, and many hold symbol numbers or offsets of instructions,
//! which change in a twin. `TABLE` says which words those are. Any other attribute is declined.

use std::ops::Range;

use crate::bytes::Bytes;
use crate::decline::{Decline, Result};

pub const PARAMETER_BANK: u8 = 0x0a;
pub const EXTERNS: u8 = 0x0f;
pub const BLOCK_SIZE: u8 = 0x10;
pub const FRAME_SIZE: u8 = 0x11;
pub const MIN_STACK_SIZE: u8 = 0x12;
pub const PARAMETER: u8 = 0x17;
pub const PARAMETERS_SIZE: u8 = 0x19;
pub const REGISTER_LIMIT: u8 = 0x1b;
const BLOCK_INDEX_READS: u8 = 0x1d;
pub const MAX_STACK_SIZE: u8 = 0x23;
const GROUP_INSTRUCTIONS: u8 = 0x28;
const GROUP_MASKS: u8 = 0x29;
pub const REGISTERS: u8 = 0x2f;
pub const JUMP_TARGETS: u8 = 0x34;
pub const CLUSTER_SIZE: u8 = 0x3d;
pub const LARGE_PARAMETER: u8 = 0x45;
pub const DRIVER_CALLS: u8 = 0x46;
pub const BLOCKS_ARE_CLUSTERS: u8 = 0x5b;

/// What the 32-bit words of an attribute hold.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Content {
    /// No symbol and no instruction offset, so a twin copies it unchanged.
    Plain,
    /// A symbol's number, then a value for that symbol.
    SymbolValue,
    Symbols,
    /// Entries of this many words, of which the first is the offset of an instruction.
    Offsets(usize),
    /// One word for each entry of another attribute's list.
    Parallel,
    /// For each indirect jump: its offset, a word, a count, and that many targets.
    JumpTables,
    /// Only for debuggers and profilers. A twin leaves it out.
    DebugInfo,
}

const TABLE: &[(u8, Content)] = &[
    (0x04, Content::Plain), // uses blockIdx.z
    (0x05, Content::Plain), // maximum threads in a block
    (PARAMETER_BANK, Content::SymbolValue),
    (EXTERNS, Content::Symbols),
    (BLOCK_SIZE, Content::Plain),
    (FRAME_SIZE, Content::SymbolValue),
    (MIN_STACK_SIZE, Content::SymbolValue),
    (PARAMETER, Content::Plain),
    (PARAMETERS_SIZE, Content::Plain),
    (REGISTER_LIMIT, Content::Plain),
    (0x1c, Content::Offsets(1)), // exits
    (BLOCK_INDEX_READS, Content::Offsets(1)),
    (0x1e, Content::Plain), // size of the call stack
    (0x21, Content::Plain), // explicit caching
    (MAX_STACK_SIZE, Content::SymbolValue),
    (0x24, Content::Plain),      // queries a surface
    (0x27, Content::Offsets(1)), // system-wide atomics
    (GROUP_INSTRUCTIONS, Content::Offsets(1)),
    (GROUP_MASKS, Content::Parallel),
    (0x2b, Content::Plain),      // uses matrix instructions
    (0x2d, Content::Offsets(1)), // emulated half-precision atomics
    (0x2e, Content::Offsets(2)), // emulated 16-bit atomics, with their registers
    (REGISTERS, Content::SymbolValue),
    (0x31, Content::Offsets(1)), // warp-wide instructions
    (JUMP_TARGETS, Content::JumpTables),
    (0x35, Content::Plain),      // a workaround that the compiler applied
    (0x36, Content::Plain),      // workarounds that the compiler applied
    (0x37, Content::Plain),      // CUDA version
    (0x38, Content::Plain),      // number of mbarriers
    (0x39, Content::Offsets(4)), // instructions on mbarriers
    (CLUSTER_SIZE, Content::Plain),
    (0x3e, Content::Plain),      // needs a cluster launch
    (0x3f, Content::Plain),      // maximum blocks in a cluster
    (0x41, Content::Plain),      // uses the reserved shared memory
    (0x42, Content::Plain),      // its size
    (0x44, Content::Offsets(2)), // loads with unused bytes
    (LARGE_PARAMETER, Content::Plain),
    (DRIVER_CALLS, Content::Offsets(1)),
    (0x4a, Content::Plain),     // initial count of a block's virtual resources
    (0x4c, Content::Plain),     // number of barriers
    (0x50, Content::Plain),     // kinds of sparse matrix instruction
    (0x53, Content::Plain),     // error barrier at exit
    (0x54, Content::Plain),     // changes its register count
    (0x55, Content::DebugInfo), // marks on spills and refills
    (BLOCKS_ARE_CLUSTERS, Content::Plain),
    (0x5f, Content::Plain), // version of the instruction set
    (0x66, Content::Plain), // source language
    (0x6d, Content::Plain), // lets the next kernel start early
];

/// A record of this format has a 16-bit size, and then its value. The others hold a 16-bit value.
pub(super) const FORMAT_SIZED: u8 = 4;
const FORMAT_HALF_WORD: u8 = 3;
/// A record gives its size in 16 bits.
const MAX_WORDS: usize = u16::MAX as usize / 4;

/// Checks that the attributes are valid for a partial twin, which has two copies of the code and
/// reads `blockIdx` in its entry probe.
pub fn check_lists(attributes: &[Attribute]) -> Result<()> {
    let lengths = |code| attributes.iter().filter(move |it| it.code == code).map(|it| it.words.len());
    // The driver may rewrite the listed reads. No compiler is known to list them for sm_90.
    if lengths(BLOCK_INDEX_READS).next().is_some() {
        return Err(Decline::Attribute(BLOCK_INDEX_READS));
    }
    if !lengths(GROUP_INSTRUCTIONS).eq(lengths(GROUP_MASKS)) {
        return Err(Decline::Attribute(GROUP_MASKS));
    }
    Ok(())
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub code: u8,
    format: u8,
    /// The value. A 16-bit value takes one word.
    pub words: Vec<u32>,
}

impl Attribute {
    pub fn sized(code: u8, words: Vec<u32>) -> Self {
        Self { code, format: FORMAT_SIZED, words }
    }

    pub fn short(code: u8, value: u16) -> Self {
        Self { code, format: FORMAT_HALF_WORD, words: vec![value.into()] }
    }

    /// Reads a section. An unknown attribute is declined, since it might name instructions.
    pub fn parse(section: &[u8]) -> Result<Vec<Self>> {
        let (bytes, mut at, mut list) = (Bytes::new(section, "attributes"), 0, Vec::new());
        while at < section.len() as u64 {
            let (format, code, short) = (bytes.u8(at)?, bytes.u8(at + 1)?, bytes.u16(at + 2)?);
            let size = if format == FORMAT_SIZED { u64::from(short) } else { 0 };
            let words = match format {
                FORMAT_SIZED => (at + 4..at + 4 + size).step_by(4).map(|at| bytes.u32(at)).collect::<Result<_>>()?,
                _ => vec![short.into()],
            };
            at += 4 + size;
            let attribute = Self { code, format, words };
            match attribute.content() {
                _ if size % 4 != 0 => return Err(Decline::Attribute(code)),
                None => return Err(Decline::Attribute(code)),
                Some(Content::DebugInfo) => {}
                Some(_) => list.push(attribute),
            }
        }
        Ok(list)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.format, self.code]);
        if self.format == FORMAT_SIZED {
            out.extend((self.words.len() as u16 * 4).to_le_bytes());
            out.extend(self.words.iter().flat_map(|word| word.to_le_bytes()));
        } else {
            out.extend((self.word(0) as u16).to_le_bytes());
        }
    }

    /// A word of the value, or zero if the value is shorter.
    pub fn word(&self, index: usize) -> u32 {
        self.words.get(index).copied().unwrap_or(0)
    }

    fn content(&self) -> Option<Content> {
        TABLE.iter().find(|(code, _)| *code == self.code).map(|(_, content)| *content)
    }

    /// How many of the first words are numbers of symbols.
    pub fn symbol_words(&self) -> usize {
        match self.content() {
            Some(Content::SymbolValue) => self.words.len().min(1),
            Some(Content::Symbols) => self.words.len(),
            _ => 0,
        }
    }

    /// The indices of the words that are instruction offsets. Jump targets are not included: they
    /// stay valid through the twin's trampolines.
    pub fn offset_words(&self) -> Vec<usize> {
        match self.content() {
            Some(Content::Offsets(stride)) => (0..self.words.len()).step_by(stride).collect(),
            Some(Content::JumpTables) => self.jump_tables().map(|table| table.jump_word).collect(),
            _ => Vec::new(),
        }
    }

    /// If this attribute lists instructions, appends the entries of `original` for a second copy of
    /// the code, which begins at the byte offset `start`.
    pub fn add_copy(&mut self, original: &Self, start: u32) -> Result<()> {
        let mut offsets = original.offset_words();
        let listed = match original.content() {
            Some(Content::Offsets(stride)) => offsets.len() * stride,
            Some(Content::Parallel) => original.words.len(),
            Some(Content::JumpTables) => {
                offsets.extend(original.jump_tables().flat_map(|table| table.target_words));
                original.jump_tables().map(|table| table.target_words.end - table.jump_word).sum()
            }
            _ => return Ok(()),
        };
        if listed != original.words.len() || self.format != FORMAT_SIZED {
            return Err(Decline::Attribute(self.code));
        }
        let mut copy = original.words.clone();
        for word in offsets {
            copy[word] = copy[word].wrapping_add(start);
        }
        self.words.extend(copy);
        if self.words.len() > MAX_WORDS {
            return Err(Decline::Unsupported("its cubin cannot list its instructions twice"));
        }
        Ok(())
    }

    /// The complete entries of a [`JUMP_TARGETS`] attribute.
    pub fn jump_tables(&self) -> impl Iterator<Item = JumpTable> {
        let table_at = |jump_word: usize| {
            let count = *self.words.get(jump_word + 2)? as usize;
            let target_words = jump_word + 3..jump_word + 3 + count;
            if target_words.end <= self.words.len() { Some(JumpTable { jump_word, target_words }) } else { None }
        };
        std::iter::successors(table_at(0), move |previous| table_at(previous.target_words.end))
    }
}

/// One indirect jump, as indices into [`Attribute::words`].
pub struct JumpTable {
    /// The word that holds the offset of the jump instruction.
    pub jump_word: usize,
    pub target_words: Range<usize>,
}
