//! Deterministic RNG keyed by kernel and launch index, so that all ranks of a job sample the same launches.
//!
//! Ranks wait for whichever is slowest, so samples that each took at launches of its own would add up. Selection is
//! also nested: what a lower chance selects, a higher one selects too.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::Measure;

/// What SplitMix64 adds to its state for each draw, and the inverse of that modulo 2^64.
const STEP: u64 = 0x9E37_79B9_7F4A_7C15;
const INVERSE_STEP: u64 = 0xF1DE_83E1_9937_733D;
const _: () = assert!(STEP.wrapping_mul(INVERSE_STEP) == 1);

/// A counter-based generator: any of its draws can be computed from its key and an index.
#[derive(Clone, Copy, Debug, Hash)]
pub struct CounterRng(u64);

/// A random word. Its lowest bit says which measure a launch may be selected for.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Draw(u64);

impl CounterRng {
    /// For what belongs to no shape.
    pub const COMMON: Self = Self(0);

    pub fn keyed(key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// The generator whose draws are this one's from that index on.
    #[inline]
    #[must_use]
    pub fn skip(self, index: u64) -> Self {
        Self(self.0.wrapping_add(index.wrapping_mul(STEP)))
    }

    /// The index for which [`Self::skip`] gives that generator.
    pub fn index_of(self, later: Self) -> u64 {
        later.0.wrapping_sub(self.0).wrapping_mul(INVERSE_STEP)
    }

    /// SplitMix64's output at this index.
    #[inline]
    pub fn draw(self, index: u64) -> Draw {
        let Self(word) = self.skip(index);
        let word = (word ^ word >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        Draw(word ^ word >> 31)
    }
}

impl Draw {
    /// The threshold within which draws fall with this chance. Comparing with it takes no floating point.
    pub fn threshold(chance: f64) -> u64 {
        (chance * u64::MAX as f64) as u64
    }

    #[inline]
    pub fn is_within(self, threshold: u64) -> bool {
        self.0 <= threshold
    }

    /// True with this chance.
    pub fn is_below(self, chance: f64) -> bool {
        self.fraction() < chance
    }

    /// At least 0, and less than 1.
    pub fn fraction(self) -> f64 {
        (self.0 >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn measure(self) -> Measure {
        if self.0 & 1 == 0 { Measure::Counts } else { Measure::Time }
    }
}
