//! Where things are in a region, in 64-bit words.
//!
//! A region is a header, the tables of devices, kernels and shapes, the launch counters, the text area, the
//! totals of library calls and the tables of call stacks, in that order.
//!
//! **Records grow by appending.** To add a field, use a spare word or raise the record's `WORDS`; zero must mean
//! "unknown". The header says how many words the writer has appended to each kind of record since the first release
//! ([`Layout`]), so one reader serves older and newer writers: it skips the words that it does not know, and reads as
//! zero those that the writer lacks. A new table goes after the text area. Any other change needs a new [`VERSION`].

use crate::counters::Counter;

/// The version of the layout.
pub const VERSION: u64 = 1;
pub const MAGIC: u64 = u64::from_le_bytes(*b"warpmetr");

/// The most devices in a region.
pub const MAX_DEVICES: usize = 256;
/// The most kernels in a region.
pub const MAX_KERNELS: usize = 1 << 15;
/// The most shapes in a region.
pub const MAX_SHAPES: usize = 1 << 16;
/// The most frames, nodes of stacks, and sites in a region.
pub const MAX_STACK_RECORDS: usize = 1 << 14;
/// The longest name or reason, in bytes. Longer ones are cut.
pub const MAX_TEXT: usize = 1 << 14;
/// Launch counters are kept in this many copies, so that threads do not share a cache line.
pub const STRIPES: usize = 8;
pub const TEXT_WORDS: usize = 1 << 21;
/// The most words that a writer may append to one record, and the most counters. It bounds a reader's mapping.
const MAX_APPENDED: usize = 128;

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
    /// These six hold the [`Layout`](super::Layout), as what was appended since the first release.
    pub const APPENDED_TO_DEVICE: usize = 9;
    pub const APPENDED_TO_KERNEL: usize = 10;
    pub const APPENDED_TO_SHAPE: usize = 11;
    pub const APPENDED_TO_SAMPLES: usize = 12;
    pub const APPENDED_COUNTERS: usize = 13;
    /// The size of a [`calls`](super::calls) record. The first release had none.
    pub const CALLS_WORDS: usize = 14;
    /// The size of a record in each [`StackTable`](super::StackTable). The first release had none.
    pub const STACK_WORDS: usize = 15;
    /// The first of the words for [`Tally`](crate::records::Tally).
    pub const TALLIES: usize = 16;
    /// The first of the words of a [`Progress`](crate::Progress).
    pub const PROGRESS: usize = 48;
    /// The number of records in each [`StackTable`](super::StackTable).
    pub const STACK_COUNTS: usize = 60;
    pub const WORDS: usize = 64;
}

pub mod device {
    /// Two words.
    pub const UUID: usize = 0;
    pub const NAME: usize = 2;
    pub const CAPABILITY: usize = 3;
    /// Points into the text area, at two copies of a [`windows`](super::windows) record. Its length gives their size.
    pub const WINDOWS: usize = 4;
    /// The sequence number of those copies.
    pub const GENERATION: usize = 5;
    pub const SMS: usize = 6;
    /// The rest are the fields of [`WallTimeTotals`](crate::WallTimeTotals), with room for further states and kinds.
    pub const SAMPLES: usize = 8;
    pub const PAGEABLE_NANOS: usize = 9;
    pub const STATE_NANOS: usize = 16;
    pub const COPIES: usize = 32;
    pub const COPIED_BYTES: usize = 40;
    pub const WORDS: usize = 48;
}

pub mod windows {
    pub const COUNT: usize = 0;
    pub const SEEN_NANOS: usize = 1;
    pub const ERROR: usize = 2;
    /// Each of these two is four words of rates.
    pub const OVERALL: usize = 3;
    pub const RECENT: usize = 7;
    pub const WORDS: usize = 16;
}

pub mod kernel {
    pub const DEVICE: usize = 0;
    pub const SYMBOL: usize = 1;
    pub const ORIGIN: usize = 2;
    pub const REASON: usize = 3;
    /// Points into the text area, at the words of an [`Operation`](crate::Operation).
    pub const OPERATION: usize = 4;
    pub const WORDS: usize = 8;
}

/// Each kernel has one in each stripe. The FLOPs and the bytes are of type `f64`.
pub mod calls {
    pub const LAUNCHES: usize = 0;
    pub const FLOPS: usize = 1;
    pub const BYTES: usize = 2;
    pub const WORDS: usize = 4;
}

#[derive(Clone, Copy, Debug)]
pub enum StackTable {
    Frames,
    Nodes,
    Sites,
}

const STACK_TABLES: usize = 3;
const STACK_WORDS: usize = 4;

impl StackTable {
    /// Where the header has the number of its records.
    pub const fn count_at(self) -> usize {
        header::STACK_COUNTS + self as usize
    }
}

/// A native frame has its object, its build id and its address in the first three.
pub mod frame {
    pub const FILE: usize = 0;
    pub const FUNCTION: usize = 1;
    pub const LINE: usize = 2;
    pub const IS_NATIVE: usize = 3;
}

/// Here and in a site, a stack is its node's index plus one, or 0 for none.
pub mod node {
    pub const CALLER: usize = 0;
    pub const FRAME: usize = 1;
}

pub mod site {
    pub const SAMPLED: usize = 0;
    pub const STACK: usize = 1;
    /// Of type `f64`.
    pub const WEIGHT: usize = 2;
}

/// These fields are followed by two copies of the shape's [`samples`].
pub mod shape {
    pub const KERNEL: usize = 0;
    pub const BLOCKS: usize = 1;
    pub const THREADS: usize = 2;
    pub const THEORETICAL_OCCUPANCY: usize = 3;
    pub const LIMITER: usize = 4;
    pub const IS_OUTSIDE_CALLS: usize = 5;
    /// The sequence number of the copies.
    pub const GENERATION: usize = 7;
    pub const WORDS: usize = 8;
}

/// These fields are followed by an [`appended_counter`] for each counter that the first release lacked.
pub mod samples {
    /// The sums of the first release's counters.
    pub const COUNTS: usize = 0;
    pub const COUNTED: usize = 6;
    pub const WARP_INSTRUCTION_SQUARES: usize = 7;
    pub const TIMED: usize = 8;
    pub const NANOS: usize = 9;
    pub const NANO_SQUARES: usize = 10;
    pub const OCCUPANCY_NANOS: usize = 11;
    pub const OCCUPIED_NANOS: usize = 12;
    pub const BLOCK_SAMPLING_VARIANCE: usize = 19;
    /// Not zero if the counted launches' FLOPs are known.
    pub const HAS_FLOPS: usize = 20;
    /// An `f64` for each of nine types.
    pub const FLOPS: usize = 21;
    pub const WORDS: usize = 35;

    /// Fields of type `f32`, two to a word. These offsets count half words, the low half first.
    pub mod half {
        pub const COUNTS_REPRESENTED: usize = 26;
        /// The recent means of the first release's counters.
        pub const RECENT_COUNTS: usize = 27;
        pub const TIME_REPRESENTED: usize = 34;
        pub const RECENT_NANOS: usize = 35;
        pub const RECENT_OCCUPANCY_NANOS: usize = 36;
        pub const RECENT_OCCUPIED_NANOS: usize = 37;
        pub const RECENT_FLOPS: usize = 60;
    }
}

pub mod appended_counter {
    pub const SUM: usize = 0;
    /// An `f32` in the low half.
    pub const RECENT: usize = 1;
    pub const WORDS: usize = 2;
}

/// A run of words in a region.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub start: usize,
    pub words: usize,
}

impl Record {
    /// Where a field is in the region, or `None` if the writer's record is too short to have it.
    pub const fn field(self, offset: usize) -> Option<usize> {
        if offset < self.words { Some(self.start + offset) } else { None }
    }
}

/// A record that changes, under a double-buffered seqlock.
///
/// The writer fills the copy that is not current, and then increments the generation. A reader retries if the
/// generation changed while it read. Unlike with a plain seqlock, a writer that is killed mid-write leaves a whole copy
/// behind.
#[derive(Clone, Copy, Debug)]
pub struct DoubleBuffer {
    /// Where the first copy is. The second follows it.
    pub start: usize,
    /// The size of one copy.
    pub words: usize,
    pub generation_at: usize,
}

impl DoubleBuffer {
    pub const fn copy(self, generation: u64) -> Record {
        Record { start: self.start + (generation % 2) as usize * self.words, words: self.words }
    }
}

/// The sizes of one writer's records, from which every offset in its region follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    device_words: usize,
    kernel_words: usize,
    shape_words: usize,
    samples_words: usize,
    counters: usize,
    calls_words: usize,
    stack_words: usize,
}

impl Layout {
    /// What this build writes.
    pub const CURRENT: Self = Self {
        device_words: device::WORDS,
        kernel_words: kernel::WORDS,
        shape_words: shape::WORDS,
        samples_words: samples::WORDS,
        counters: Counter::COUNT,
        calls_words: calls::WORDS,
        stack_words: STACK_WORDS,
    };

    const FIRST_RELEASE: Self = Self {
        device_words: 8,
        kernel_words: 8,
        shape_words: 8,
        samples_words: 20,
        counters: Counter::IN_FIRST_RELEASE,
        calls_words: 0,
        stack_words: 0,
    };

    /// `None` if the header claims more than any writer may append.
    pub fn from_header(words: &[u64; header::WORDS]) -> Option<Self> {
        let first = Self::FIRST_RELEASE;
        let appended = |at: usize| usize::try_from(words[at]).ok().filter(|appended| *appended <= MAX_APPENDED);
        Some(Self {
            device_words: first.device_words + appended(header::APPENDED_TO_DEVICE)?,
            kernel_words: first.kernel_words + appended(header::APPENDED_TO_KERNEL)?,
            shape_words: first.shape_words + appended(header::APPENDED_TO_SHAPE)?,
            samples_words: first.samples_words + appended(header::APPENDED_TO_SAMPLES)?,
            counters: first.counters + appended(header::APPENDED_COUNTERS)?,
            calls_words: appended(header::CALLS_WORDS)?,
            stack_words: appended(header::STACK_WORDS)?,
        })
    }

    /// The header's words that [`Self::from_header`] reads, each with its value.
    pub const fn to_header(self) -> [(usize, usize); 7] {
        let first = Self::FIRST_RELEASE;
        [
            (header::APPENDED_TO_DEVICE, self.device_words - first.device_words),
            (header::APPENDED_TO_KERNEL, self.kernel_words - first.kernel_words),
            (header::APPENDED_TO_SHAPE, self.shape_words - first.shape_words),
            (header::APPENDED_TO_SAMPLES, self.samples_words - first.samples_words),
            (header::APPENDED_COUNTERS, self.counters - first.counters),
            (header::CALLS_WORDS, self.calls_words),
            (header::STACK_WORDS, self.stack_words),
        ]
    }

    pub const fn has(self, counter: Counter) -> bool {
        (counter as usize) < self.counters
    }

    pub const fn device(self, index: usize) -> Record {
        Record { start: header::WORDS + index * self.device_words, words: self.device_words }
    }

    pub const fn kernel(self, index: usize) -> Record {
        Record { start: self.device(MAX_DEVICES).start + index * self.kernel_words, words: self.kernel_words }
    }

    pub const fn shape(self, index: usize) -> Record {
        let stride = self.shape_words + 2 * self.samples_copy_words();
        Record { start: self.kernel(MAX_KERNELS).start + index * stride, words: self.shape_words }
    }

    pub const fn samples(self, shape: usize) -> DoubleBuffer {
        let Record { start, words } = self.shape(shape);
        let generation_at = start + shape::GENERATION;
        DoubleBuffer { start: start + words, words: self.samples_copy_words(), generation_at }
    }

    /// The size of one copy of a shape's samples, with its appended counters.
    pub const fn samples_copy_words(self) -> usize {
        self.samples_words + (self.counters - Counter::IN_FIRST_RELEASE) * appended_counter::WORDS
    }

    /// Where a word of this build's samples is in a copy with this layout, if it has that word.
    pub const fn samples_offset(self, current_offset: usize) -> Option<usize> {
        let (offset, end) = match current_offset.checked_sub(samples::WORDS) {
            None => (current_offset, self.samples_words),
            Some(among_counters) => (self.samples_words + among_counters, self.samples_copy_words()),
        };
        if offset < end { Some(offset) } else { None }
    }

    #[inline(always)]
    pub const fn launches_at(self, shape: usize, stripe: usize) -> usize {
        self.shape(MAX_SHAPES).start + stripe % STRIPES * MAX_SHAPES + shape
    }

    /// A device's windows, from the reference in its record. `None` if that is empty or out of range.
    pub const fn windows(self, device: usize, reference: u64) -> Option<DoubleBuffer> {
        let (first, bytes) = text_span(reference);
        let words = bytes / (2 * size_of::<u64>());
        if words == 0 || first + 2 * words > TEXT_WORDS {
            return None;
        }
        let generation_at = self.device(device).start + device::GENERATION;
        Some(DoubleBuffer { start: self.text_start() + first, words, generation_at })
    }

    pub const fn text_start(self) -> usize {
        self.shape(MAX_SHAPES).start + STRIPES * MAX_SHAPES
    }

    #[inline(always)]
    pub const fn calls(self, kernel: usize, stripe: usize) -> Record {
        let index = stripe % STRIPES * MAX_KERNELS + kernel;
        Record { start: self.text_start() + TEXT_WORDS + index * self.calls_words, words: self.calls_words }
    }

    pub const fn stack_record(self, table: StackTable, index: usize) -> Record {
        let index = table as usize * MAX_STACK_RECORDS + index;
        Record { start: self.stacks_start() + index * self.stack_words, words: self.stack_words }
    }

    const fn stacks_start(self) -> usize {
        self.text_start() + TEXT_WORDS + STRIPES * MAX_KERNELS * self.calls_words
    }

    /// The size of the region. Pages that were never touched take no memory.
    pub const fn words(self) -> usize {
        self.stacks_start() + STACK_TABLES * MAX_STACK_RECORDS * self.stack_words
    }

    pub const fn bytes(self) -> usize {
        self.words() * size_of::<u64>()
    }
}

/// One word that points to a text: its first word in the text area, and its length in bytes.
pub const fn text_ref(word: usize, bytes: usize) -> u64 {
    (word as u64) << 32 | bytes as u64
}

/// The inverse of [`text_ref`].
pub const fn text_span(reference: u64) -> (usize, usize) {
    ((reference >> 32) as usize, reference as u32 as usize)
}
