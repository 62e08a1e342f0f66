//! What windows of hardware counters have seen of a process on one device.
//!
//! A window counts all kernels together, NVIDIA's included. Its counts are set against the GPU time of the launches
//! in it, so a rate times a stretch's GPU time estimates that stretch's count.

use crate::layout::device::WINDOWS_WORDS;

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
    fn to_words(self) -> [u64; 4] {
        [self.warp_instructions, self.thread_instructions, self.sectors, self.occupancy].map(f64::to_bits)
    }

    fn from_words(words: &[u64]) -> Option<Self> {
        let value = |at: usize, most: f64| Some(f64::from_bits(words[at])).filter(|it| (0.0..=most).contains(it));
        let rate = |at| value(at, u64::MAX as f64);
        Some(Self {
            warp_instructions: rate(0)?,
            thread_instructions: rate(1)?,
            sectors: rate(2)?,
            occupancy: value(3, 1.0)?,
        })
    }
}

impl Windows {
    pub(crate) fn to_words(self) -> [u64; WINDOWS_WORDS] {
        let mut words = [0; WINDOWS_WORDS];
        words[..3].copy_from_slice(&[self.count, self.seen_nanos, self.error.unwrap_or(f64::NAN).to_bits()]);
        words[3..7].copy_from_slice(&self.overall.to_words());
        words[7..11].copy_from_slice(&self.recent.to_words());
        words
    }

    /// `None` for figures that no windows could have given.
    pub(crate) fn from_words(words: [u64; WINDOWS_WORDS]) -> Option<Self> {
        Some(Self {
            count: Some(words[0]).filter(|count| *count > 0)?,
            seen_nanos: words[1],
            error: Some(f64::from_bits(words[2])).filter(|error| (0.0..=f32::MAX.into()).contains(error)),
            overall: Rates::from_words(&words[3..7])?,
            recent: Rates::from_words(&words[7..11])?,
        })
    }
}
