//! The records of `.nv.info` sections, which tell the driver about a function.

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
    /// Nothing that a twin moves.
    Plain,
    /// A symbol, then a value of it.
    OfSymbol,
    Symbols,
    /// Entries of this many words, each led by the offset of an instruction.
    Offsets(usize),
    /// A word for each entry of another list.
    Beside,
    /// For each indirect jump: its offset, a word, a count, and that many targets.
    Jumps,
    /// For debuggers and profilers alone.
    Dropped,
}

const TABLE: &[(u8, Content)] = &[
    (0x04, Content::Plain), // uses blockIdx.z
    (0x05, Content::Plain), // most threads in a block
    (PARAMETER_BANK, Content::OfSymbol),
    (EXTERNS, Content::Symbols),
    (BLOCK_SIZE, Content::Plain),
    (FRAME_SIZE, Content::OfSymbol),
    (MIN_STACK_SIZE, Content::OfSymbol),
    (PARAMETER, Content::Plain),
    (PARAMETERS_SIZE, Content::Plain),
    (REGISTER_LIMIT, Content::Plain),
    (0x1c, Content::Offsets(1)), // exits
    (BLOCK_INDEX_READS, Content::Offsets(1)),
    (0x1e, Content::Plain), // size of the call stack
    (0x21, Content::Plain), // explicit caching
    (MAX_STACK_SIZE, Content::OfSymbol),
    (0x24, Content::Plain),      // queries a surface
    (0x27, Content::Offsets(1)), // system-wide atomics
    (GROUP_INSTRUCTIONS, Content::Offsets(1)),
    (GROUP_MASKS, Content::Beside),
    (0x2b, Content::Plain),      // uses matrix instructions
    (0x2d, Content::Offsets(1)), // emulated half-precision atomics
    (0x2e, Content::Offsets(2)), // emulated 16-bit atomics, with their registers
    (REGISTERS, Content::OfSymbol),
    (0x31, Content::Offsets(1)), // warp-wide instructions
    (JUMP_TARGETS, Content::Jumps),
    (0x35, Content::Plain),      // a workaround that the compiler applied
    (0x36, Content::Plain),      // workarounds that the compiler applied
    (0x37, Content::Plain),      // CUDA version
    (0x38, Content::Plain),      // number of memory barriers
    (0x39, Content::Offsets(4)), // instructions on memory barriers
    (CLUSTER_SIZE, Content::Plain),
    (0x3e, Content::Plain),      // needs a cluster launch
    (0x3f, Content::Plain),      // most blocks in a cluster
    (0x41, Content::Plain),      // uses the reserved shared memory
    (0x42, Content::Plain),      // its size
    (0x44, Content::Offsets(2)), // loads with unused bytes
    (LARGE_PARAMETER, Content::Plain),
    (DRIVER_CALLS, Content::Offsets(1)),
    (0x4a, Content::Plain),   // initial count of a block's virtual resources
    (0x4c, Content::Plain),   // number of barriers
    (0x50, Content::Plain),   // kinds of sparse matrix instruction
    (0x53, Content::Plain),   // error barrier at exit
    (0x54, Content::Plain),   // changes its register count
    (0x55, Content::Dropped), // marks on spills and refills
    (BLOCKS_ARE_CLUSTERS, Content::Plain),
    (0x5f, Content::Plain), // version of the instruction set
    (0x66, Content::Plain), // source language
    (0x6d, Content::Plain), // lets the next kernel start early
];

/// The format of a record whose value follows it. Other formats hold 16 bits.
pub(super) const SIZED: u8 = 4;
const HALF_WORD: u8 = 3;
/// A record gives its size in 16 bits.
const MOST_WORDS: usize = u16::MAX as usize / 4;

/// Checks the lists of a function that gets a copy of its code, and new reads of `blockIdx`.
pub fn check_lists(attributes: &[Attribute]) -> Result<()> {
    let lengths = |code| attributes.iter().filter(move |it| it.code == code).map(|it| it.words.len());
    // The driver may rewrite the listed reads. No compiler is known to list them for sm_90.
    if lengths(BLOCK_INDEX_READS).next().is_some() {
        return Err(Decline::Attribute(BLOCK_INDEX_READS));
    }
    lengths(GROUP_INSTRUCTIONS).eq(lengths(GROUP_MASKS)).then_some(()).ok_or(Decline::Attribute(GROUP_MASKS))
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub code: u8,
    format: u8,
    /// The value. A short one is one word.
    pub words: Vec<u32>,
}

impl Attribute {
    pub fn sized(code: u8, words: Vec<u32>) -> Self {
        Self { code, format: SIZED, words }
    }

    pub fn short(code: u8, value: u16) -> Self {
        Self { code, format: HALF_WORD, words: vec![value.into()] }
    }

    /// Reads a section. An unknown attribute is declined, since it might name instructions.
    pub fn parse(section: &[u8]) -> Result<Vec<Self>> {
        let (bytes, mut at, mut list) = (Bytes(section, "attributes"), 0, Vec::new());
        while at < section.len() as u64 {
            let (format, code, short) = (bytes.u8(at)?, bytes.u8(at + 1)?, bytes.u16(at + 2)?);
            let size = if format == SIZED { u64::from(short) } else { 0 };
            let words = match format {
                SIZED => (at + 4..at + 4 + size).step_by(4).map(|at| bytes.u32(at)).collect::<Result<_>>()?,
                _ => vec![short.into()],
            };
            at += 4 + size;
            let attribute = Self { code, format, words };
            match attribute.content() {
                _ if size % 4 != 0 => return Err(Decline::Attribute(code)),
                None => return Err(Decline::Attribute(code)),
                Some(Content::Dropped) => {}
                Some(_) => list.push(attribute),
            }
        }
        Ok(list)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend([self.format, self.code]);
        if self.format == SIZED {
            out.extend((self.words.len() as u16 * 4).to_le_bytes());
            out.extend(self.words.iter().flat_map(|word| word.to_le_bytes()));
        } else {
            out.extend((self.word(0) as u16).to_le_bytes());
        }
    }

    /// Zero past the end.
    pub fn word(&self, index: usize) -> u32 {
        self.words.get(index).copied().unwrap_or(0)
    }

    fn content(&self) -> Option<Content> {
        TABLE.iter().find(|(code, _)| *code == self.code).map(|(_, content)| *content)
    }

    /// How many of the first words are numbers of symbols.
    pub fn symbol_words(&self) -> usize {
        match self.content() {
            Some(Content::OfSymbol) => self.words.len().min(1),
            Some(Content::Symbols) => self.words.len(),
            _ => 0,
        }
    }

    /// Which words are offsets of instructions, the targets of jumps left out.
    pub fn offset_words(&self) -> Vec<usize> {
        match self.content() {
            Some(Content::Offsets(stride)) => (0..self.words.len()).step_by(stride).collect(),
            Some(Content::Jumps) => self.jumps().map(|(at, _)| at).collect(),
            _ => Vec::new(),
        }
    }

    /// If this lists instructions, adds those of `original` in a copy of its code at `start`.
    pub fn add_copy(&mut self, original: &Self, start: u32) -> Result<()> {
        let mut offsets = original.offset_words();
        let listed = match original.content() {
            Some(Content::Offsets(stride)) => offsets.len() * stride,
            Some(Content::Beside) => original.words.len(),
            Some(Content::Jumps) => {
                offsets.extend(original.jumps().flat_map(|(at, targets)| at + 3..at + 3 + targets.len()));
                original.jumps().map(|(_, targets)| 3 + targets.len()).sum()
            }
            _ => return Ok(()),
        };
        if listed != original.words.len() || self.format != SIZED {
            return Err(Decline::Attribute(self.code));
        }
        let mut copy = original.words.clone();
        offsets.into_iter().for_each(|word| copy[word] = copy[word].wrapping_add(start));
        self.words.extend(copy);
        if self.words.len() > MOST_WORDS {
            return Err(Decline::Unsupported("its cubin cannot list its instructions twice"));
        }
        Ok(())
    }

    /// For [`JUMP_TARGETS`]: the word that holds each jump's offset, and its targets.
    pub fn jumps(&self) -> impl Iterator<Item = (usize, &[u32])> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let (at, count) = (next, *self.words.get(next + 2)? as usize);
            next = at + 3 + count;
            Some((at, self.words.get(at + 3..next)?))
        })
    }
}
