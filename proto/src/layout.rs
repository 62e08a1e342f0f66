//! Where things are in a region, in 64-bit words.
//!
//! Words that this version leaves unused are zero. A later version may give them a meaning for
//! which zero is "unknown" and keep [`VERSION`]; any other change needs a new one.

/// The version of the layout.
pub const VERSION: u64 = 1;
pub const MAGIC: u64 = u64::from_le_bytes(*b"warpmetr");

/// The most devices in a region.
pub const MAX_DEVICES: usize = 256;
/// The most kernels in a region.
pub const MAX_KERNELS: usize = 1 << 15;
/// The most shapes in a region.
pub const MAX_SHAPES: usize = 1 << 16;
/// The longest name or reason, in bytes. Longer ones are cut.
pub const MAX_TEXT: usize = 1 << 14;
/// Launch counters are kept in this many copies, so that threads do not share a cache line.
pub const STRIPES: usize = 8;
pub const TEXT_WORDS: usize = 1 << 21;

pub mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    pub const NAME: usize = 2;
    pub const STARTED: usize = 3;
    pub const EXACT: usize = 4;
    pub const DEVICES: usize = 5;
    pub const KERNELS: usize = 6;
    pub const SHAPES: usize = 7;
    pub const WINDOWS_NOTE: usize = 8;
    pub const TALLIES: usize = 16;
    pub const WORDS: usize = 64;
}

/// `WINDOWS` points into the text area, at two copies of what its windows saw. They alternate as a shape's samples do.
pub mod device {
    pub const UUID: usize = 0;
    pub const NAME: usize = 2;
    pub const CAPABILITY: usize = 3;
    pub const WINDOWS: usize = 4;
    pub const GENERATION: usize = 5;
    pub const WINDOWS_WORDS: usize = 16;
    pub const WORDS: usize = 8;
}

pub mod kernel {
    pub const DEVICE: usize = 0;
    pub const SYMBOL: usize = 1;
    pub const ORIGIN: usize = 2;
    pub const REASON: usize = 3;
    pub const WORDS: usize = 8;
}

/// A shape's samples are kept twice. The writer fills the copy that is not current and then
/// advances `GENERATION`, so a process that is killed mid-write leaves a whole copy behind.
pub mod shape {
    pub const KERNEL: usize = 0;
    pub const BLOCKS: usize = 1;
    pub const THREADS: usize = 2;
    pub const THEORETICAL_OCCUPANCY: usize = 3;
    pub const LIMITER: usize = 4;
    pub const GENERATION: usize = 7;
    pub const SAMPLE_WORDS: usize = 20;
    pub const SAMPLES: usize = 8;
    pub const WORDS: usize = SAMPLES + 2 * SAMPLE_WORDS;
}

/// Where the copy of a generation is, if two of so many words begin at `first`.
pub const fn copy_at(first: usize, words: usize, generation: u64) -> usize {
    first + (generation % 2) as usize * words
}

const DEVICES: usize = header::WORDS;
const KERNELS: usize = DEVICES + MAX_DEVICES * device::WORDS;
const SHAPES: usize = KERNELS + MAX_KERNELS * kernel::WORDS;
const LAUNCHES: usize = SHAPES + MAX_SHAPES * shape::WORDS;
pub const TEXT: usize = LAUNCHES + STRIPES * MAX_SHAPES;
/// The size of a region. Pages that were never touched take no memory.
pub const WORDS: usize = TEXT + TEXT_WORDS;

pub const fn device_at(index: usize) -> usize {
    DEVICES + index * device::WORDS
}

pub const fn kernel_at(index: usize) -> usize {
    KERNELS + index * kernel::WORDS
}

pub const fn shape_at(index: usize) -> usize {
    SHAPES + index * shape::WORDS
}

pub const fn launches_at(shape: usize, stripe: usize) -> usize {
    LAUNCHES + stripe % STRIPES * MAX_SHAPES + shape
}

/// One word that points to a text: its first word in the text area, and its length in bytes.
pub const fn text_ref(word: usize, bytes: usize) -> u64 {
    (word as u64) << 32 | bytes as u64
}

pub const fn text_span(reference: u64) -> (usize, usize) {
    ((reference >> 32) as usize, reference as u32 as usize)
}
