//! What windows of hardware counters have seen of a process on one device.
//!
//! A window counts all kernels together, NVIDIA's included. Its counts are divided by the GPU time of the launches
//! in it. That is a ratio estimator: the rate, times the GPU time of any period, estimates that period's count.

use crate::layout::windows as field;

/// Counts for each second of GPU time, and the achieved occupancy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rates {
    pub warp_instructions: f64,
    pub thread_instructions: f64,
    /// Of global loads and stores.
    pub sectors: f64,
    /// From 0 to 1.
    pub occupancy: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Windows {
    /// At least 1.
    pub count: u64,
    /// The GPU time of the launches in them.
    pub seen_nanos: u64,
    /// Over the process's whole life, and over its last few windows.
    pub overall: Rates,
    pub recent: Rates,
    /// One standard error of `overall.warp_instructions`, as a share of it. One window gives none.
    pub error: Option<f64>,
}

impl Rates {
    const WORDS: usize = 4;

    fn to_words(self) -> [u64; Self::WORDS] {
        [self.warp_instructions, self.thread_instructions, self.sectors, self.occupancy].map(f64::to_bits)
    }

    fn from_words(words: &[u64]) -> Option<Self> {
        let [warp_instructions, thread_instructions, sectors, occupancy] = *words.first_chunk::<{ Self::WORDS }>()?;
        let at_most = |word: u64, max: f64| Some(f64::from_bits(word)).filter(|it| (0.0..=max).contains(it));
        let rate = |word| at_most(word, u64::MAX as f64);
        Some(Self {
            warp_instructions: rate(warp_instructions)?,
            thread_instructions: rate(thread_instructions)?,
            sectors: rate(sectors)?,
            occupancy: at_most(occupancy, 1.0)?,
        })
    }
}

impl Windows {
    pub(crate) fn to_words(self) -> [u64; field::WORDS] {
        let mut words = [0; field::WORDS];
        words[field::COUNT] = self.count;
        words[field::SEEN_NANOS] = self.seen_nanos;
        words[field::ERROR] = self.error.unwrap_or(f64::NAN).to_bits();
        for (start, rates) in [(field::OVERALL, self.overall), (field::RECENT, self.recent)] {
            words[start..][..Rates::WORDS].copy_from_slice(&rates.to_words());
        }
        words
    }

    /// `None` for figures that no windows could have given.
    pub(crate) fn from_words(words: [u64; field::WORDS]) -> Option<Self> {
        Some(Self {
            count: Some(words[field::COUNT]).filter(|count| *count > 0)?,
            seen_nanos: words[field::SEEN_NANOS],
            error: Some(f64::from_bits(words[field::ERROR])).filter(|error| (0.0..=f32::MAX.into()).contains(error)),
            overall: Rates::from_words(&words[field::OVERALL..])?,
            recent: Rates::from_words(&words[field::RECENT..])?,
        })
    }
}
