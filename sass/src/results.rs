//! A twin's last argument, and what the twin leaves in the memory that it points to.

use crate::choice::Choice;

/// There is a record for each SM. SMs with higher numbers would share them.
pub(crate) const RECORDS: usize = 256;
/// Records that lie closer make SMs wait for each other's atomics.
pub(crate) const RECORD_WORDS: usize = 32;
/// The size of the results, in 64-bit words.
pub const WORDS: usize = RECORDS * RECORD_WORDS;
/// The size of the results.
pub const BYTES: usize = WORDS * 8;

/// The words of a counting twin's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    WarpInstructions,
    ThreadInstructions,
    Sectors,
    IdealSectors,
    Branches,
    DivergentBranches,
    /// Threads whose counts are incomplete.
    Spoiled,
}

/// After those, a partial twin counts the blocks that it probed.
pub(crate) const PROBED_BLOCKS: usize = Counter::Spoiled as usize + 1;

/// The words of a timing twin's record. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) enum Timer {
    /// The complement of the first warp's start, so that a maximum finds it.
    NotFirstStart,
    LastEnd,
    /// The sum of the lifetimes of the warps that reported, and above it their number.
    ShortLives,
    LongLives,
    /// The time of a fence, negated in 32 bits, so that a maximum finds the quickest.
    NegatedFence,
}

pub(crate) const COUNT_SHIFT: u32 = 38;
/// A warp that lives this many nanoseconds always reports.
pub(crate) const LONG_LIFE: u32 = 1 << 13;
/// A thread keeps its start in 32 bits, so a longer launch has no valid timing.
pub const LONGEST_TIMED_NANOS: u64 = 1 << 32;
/// What a report adds to the lifetime that it gives, measured on an H200. Where all warps report,
/// that time does take up their slots.
const REPORT_NANOS: f64 = 45.0;

/// Which of its short-lived warps a timing twin hears from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reports {
    /// Each warp then times a fence, on an architecture whose twins have one.
    AllWithFence,
    All,
    /// Those of one scheduler. Any four neighbouring warps of a block have one there.
    OneInFour,
    OneInSixteen,
}

/// A twin's last argument. Only a timing twin reads `reports`.
pub fn argument(results: u64, reports: Reports) -> [u64; 2] {
    // The low half has the bits of a slot's number that pick a warp, and the high half asks for the fence.
    let asked = match reports {
        Reports::AllWithFence => 1 << 32,
        Reports::All => 0,
        Reports::OneInFour => 0x300,
        Reports::OneInSixteen => 0xF00,
    };
    [results, asked]
}

/// A partial twin's last argument. With a random `salt`, each block is probed with the chance
/// `share`, which is kept between one in 2³² and 1.
pub fn partial_argument(results: u64, share: f64, salt: u32) -> [u64; 2] {
    [results, Choice::new(share, salt).word()]
}

/// Whether a partial twin with that argument probes the block with this index.
pub fn is_probed(block: [u32; 3], share: f64, salt: u32) -> bool {
    Choice::new(share, salt).takes(block)
}

/// How many blocks a partial twin probed, which may be none. Its [`counts`] are theirs alone.
pub fn probed_blocks(results: &[u64; WORDS]) -> u64 {
    sum(results, PROBED_BLOCKS)
}

/// One word, over all records.
fn sum(results: &[u64; WORDS], word: usize) -> u64 {
    results.iter().skip(word).step_by(RECORD_WORDS).fold(0, |sum, n| sum.saturating_add(*n))
}

/// The counts, indexed by [`Counter`], or `None` if a thread could not keep count:
/// [`crate::Twin::why_spoiled`] says why.
pub fn counts(results: &[u64; WORDS]) -> Option<[u64; Counter::Spoiled as usize]> {
    (sum(results, Counter::Spoiled as usize) == 0).then(|| std::array::from_fn(|word| sum(results, word)))
}

/// What a timing twin measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// From the first warp's start to the last warp's end.
    pub nanos: u64,
    /// The mean number of resident warps on an SM, while it had any.
    pub warps: f64,
    /// The nanoseconds of the quickest fence, if any was timed.
    pub fence: Option<u64>,
}

/// For a launch of this many warps. `None` if no warp reported, or the clock did not advance.
pub fn timing(results: &[u64; WORDS], launched_warps: u64, reports: Reports) -> Option<Timing> {
    let lives = |record: &[u64], word: Timer| {
        let packed = record[word as usize];
        [(packed & ((1 << COUNT_SHIFT) - 1)) as f64, (packed >> COUNT_SHIFT) as f64]
    };
    let records = || results.chunks_exact(RECORD_WORDS);
    let total =
        |word| records().map(|record| lives(record, word)).fold([0.0; 2], |sum, it| [sum[0] + it[0], sum[1] + it[1]]);
    let ([short, short_count], [long, long_count]) = (total(Timer::ShortLives), total(Timer::LongLives));
    // Each short-lived warp that reported stands for this many.
    let weight = ((launched_warps as f64 - long_count) / short_count.max(1.0)).max(1.0);
    let resident = (short * weight - REPORT_NANOS * short_count * (weight - 1.0)).max(0.0) + long;

    // Unheard warps go on, on average, for one gap between reports after the last, unless they end with their block's.
    let unheard = if reports == Reports::OneInFour { 0.0 } else { 1.0 - 1.0 / weight };
    let (mut first, mut last, mut active) = (u64::MAX, 0, 0.0);
    for record in records() {
        let (start, end) = (!record[Timer::NotFirstStart as usize], record[Timer::LastEnd as usize]);
        if start <= end {
            (first, last) = (first.min(start), last.max(end));
            let heard = lives(record, Timer::ShortLives)[1] + lives(record, Timer::LongLives)[1];
            active += (end - start) as f64 * (1.0 + unheard / heard.max(1.0));
        }
    }
    let negated = records().map(|record| record[Timer::NegatedFence as usize] as u32).max().filter(|it| *it != 0);
    let fence = negated.map(|it| it.wrapping_neg().into());
    (active > 0.0).then(|| Timing { nanos: last - first, warps: resident / active, fence })
}
