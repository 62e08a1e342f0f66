//! A twin's last argument, and the results that the twin writes to the memory that it points to.
//!
//! The results are one record for each SM, which probes update with atomics. In a large launch only
//! a sample of the short-lived warps report their lifetimes, so [`timing`] weights each by the
//! inverse of the share that reported.

use crate::block_sampling;

/// There is a record for each SM. SMs with higher numbers would share them.
pub(crate) const RECORDS: usize = 256;
/// If records were closer together, the SMs' atomics would contend.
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
    Invalid,
}

/// After those, a partial twin counts the blocks that it probed.
pub(crate) const PROBED_BLOCKS: usize = Counter::Invalid as usize + 1;

/// The words of a timing twin's record. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) enum Timer {
    /// The bitwise complement of the first warp's start, so that an atomic maximum finds the
    /// earliest.
    InvertedFirstStart,
    LastEnd,
    /// For the short-lived warps that reported: the sum of their lifetimes and, from bit
    /// [`COUNT_SHIFT`] up, their number.
    ShortLifetimes,
    /// The same for the long-lived warps.
    LongLifetimes,
    /// The time of a fence, negated in 32 bits, so that a maximum finds the quickest.
    NegatedFence,
}

pub(crate) const COUNT_SHIFT: u32 = 38;
/// A warp that lives at least this long always reports.
pub(crate) const LONG_LIFETIME_NANOS: u32 = 1 << 13;
/// A thread keeps its start in 32 bits, so a longer launch has no valid timing.
pub const MAX_TIMED_NANOS: u64 = 1 << 32;
/// How much a report lengthens the lifetime that it reports, measured on an H200. That time is real
/// for the warps that report, and is subtracted for those that they stand for.
const REPORT_NANOS: f64 = 45.0;

/// Which short-lived warps of a timing twin report.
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
    // The low half masks the bits of a warp's slot that select it. The high half asks for a fence.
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
    [results, block_sampling::seed_and_limit(share, salt)]
}

/// How many blocks a partial twin probed, which may be none. Its [`counts`] are theirs alone.
pub fn probed_blocks(results: &[u64; WORDS]) -> u64 {
    sum(results, PROBED_BLOCKS)
}

/// One word, over all records.
fn sum(results: &[u64; WORDS], word: usize) -> u64 {
    results.iter().skip(word).step_by(RECORD_WORDS).fold(0, |sum, n| sum.saturating_add(*n))
}

/// The counts, indexed by [`Counter`], or `None` if a thread could not keep count: the twin has the reason.
pub fn counts(results: &[u64; WORDS]) -> Option<[u64; Counter::Invalid as usize]> {
    let is_valid = sum(results, Counter::Invalid as usize) == 0;
    if is_valid { Some(std::array::from_fn(|word| sum(results, word))) } else { None }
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

/// The summed lifetimes of some warps, and their number.
#[derive(Default)]
struct Lifetimes {
    nanos: f64,
    warps: f64,
}

impl Lifetimes {
    fn read(record: &[u64], word: Timer) -> Self {
        let packed = record[word as usize];
        Self { nanos: (packed & ((1 << COUNT_SHIFT) - 1)) as f64, warps: (packed >> COUNT_SHIFT) as f64 }
    }
}

/// For a launch of this many warps. `None` if no warp reported, or the clock did not advance.
pub fn timing(results: &[u64; WORDS], launched_warps: u64, reports: Reports) -> Option<Timing> {
    let records = || results.chunks_exact(RECORD_WORDS);
    let total = |word| {
        let all = records().map(|record| Lifetimes::read(record, word));
        all.fold(Lifetimes::default(), |sum, it| Lifetimes { nanos: sum.nanos + it.nanos, warps: sum.warps + it.warps })
    };
    let (short, long) = (total(Timer::ShortLifetimes), total(Timer::LongLifetimes));
    // Each short-lived warp that reported stands for this many.
    let weight = ((launched_warps as f64 - long.warps) / short.warps.max(1.0)).max(1.0);
    let resident = (short.nanos * weight - REPORT_NANOS * short.warps * (weight - 1.0)).max(0.0) + long.nanos;

    // Warps that did not report outlast an SM's last report by about one mean gap between reports.
    // With one in four, they end with the warps of their block that did.
    let unreported_share = if reports == Reports::OneInFour { 0.0 } else { 1.0 - 1.0 / weight };
    let (mut first, mut last, mut active) = (u64::MAX, 0, 0.0);
    for record in records() {
        let (start, end) = (!record[Timer::InvertedFirstStart as usize], record[Timer::LastEnd as usize]);
        if start <= end {
            (first, last) = (first.min(start), last.max(end));
            let reported = Lifetimes::read(record, Timer::ShortLifetimes).warps
                + Lifetimes::read(record, Timer::LongLifetimes).warps;
            active += (end - start) as f64 * (1.0 + unreported_share / reported.max(1.0));
        }
    }
    let negated = records().map(|record| record[Timer::NegatedFence as usize] as u32).max().filter(|it| *it != 0);
    let fence = negated.map(|it| it.wrapping_neg().into());
    if active > 0.0 { Some(Timing { nanos: last - first, warps: resident / active, fence }) } else { None }
}
