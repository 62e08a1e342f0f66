//! Chance that falls alike in every process.
//!
//! The ranks of a job wait for whichever is slowest, so samples that each took at moments of its
//! own would add up. Ranks that run the same kernels therefore pick the very same launches, and
//! others at least keep to the same windows of the wall clock. Both are nested: what a lower chance
//! picks, a higher one picks too.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{Measure, Pick};

/// Each period has one window, at a random place.
const PERIOD: f64 = 0.5;
/// The share of a period that a window takes, unless a shape needs more.
pub const WINDOW: f64 = 1.0 / 64.0;

/// Where the ranks of a job wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meeting {
    /// They then launch a step at the same time, so windows hold the same steps.
    OnTheHost,
    /// One may then launch far ahead of another, and windows would part launches that belong together.
    OnTheGpu,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Dice(u64);

/// A random word. Its lowest bit says which measure a launch may be picked for.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Throw(u64);

impl Dice {
    /// For what belongs to no shape.
    pub const COMMON: Self = Self(0);

    pub fn of(what: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        Self(hasher.finish())
    }

    /// SplitMix64's word at this place.
    #[inline]
    pub fn throw(self, index: u64) -> Throw {
        let word = self.0.wrapping_add(index.wrapping_mul(0x9E37_79B9_7F4A_7C15));
        let word = (word ^ word >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        Throw(word ^ word >> 31)
    }
}

impl Throw {
    /// The limit within which throws fall with this chance.
    pub fn limit(chance: f64) -> u64 {
        (chance * u64::MAX as f64) as u64
    }

    #[inline]
    pub fn is_within(self, limit: u64) -> bool {
        self.0 <= limit
    }

    pub fn has(self, chance: f64) -> bool {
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

pub fn period_of(now: f64) -> u64 {
    (now / PERIOD) as u64
}

/// Whether a window is open that takes this share of its period.
pub fn is_open(now: f64, width: f64) -> bool {
    ((now / PERIOD).fract() - Dice::COMMON.throw(period_of(now)).fraction()).rem_euclid(1.0) <= width
}

/// How launches are picked for one measure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Odds {
    /// The share of periods that are used, and of each of those that is open.
    periods: f64,
    width: f64,
    /// The chance of a launch that comes while it is open, and may be picked for this measure.
    pub chance: f64,
}

impl Odds {
    /// Regardless of the clock.
    pub fn anytime(chance: f64) -> Self {
        Self { periods: 1.0, width: 1.0, chance }
    }

    /// Picks this `share` of all launches, or half at most. An open window has at least the chance
    /// `densest`, so that rare samples of long kernels meet those of other ranks.
    pub fn new(share: f64, densest: f64, meeting: Meeting) -> Self {
        let wanted = (2.0 * share).min(1.0);
        if meeting == Meeting::OnTheGpu {
            return Self::anytime(wanted);
        }
        let width = wanted.max(WINDOW);
        let chance = (wanted / width).max(densest).min(1.0);
        if wanted > 0.0 { Self { periods: wanted / (width * chance), width, chance } } else { Self::default() }
    }

    /// The share of all launches that are picked.
    pub fn share(&self) -> f64 {
        self.periods * self.width * self.chance / 2.0
    }

    /// No launch is picked before this time.
    pub fn opens(&self, now: f64) -> f64 {
        let period = period_of(now);
        match (period as f64 + Dice::COMMON.throw(period).fraction()) * PERIOD {
            _ if is_open(now, self.width) => now,
            start if start > now => start,
            // The next period's window may wrap around to its start.
            _ => (period + 1) as f64 * PERIOD,
        }
    }

    /// Rare samples fall into the same periods whatever their shape, and so meet those of other ranks.
    pub fn pick(&self, throw: Throw, now: f64) -> Option<Pick> {
        let (period, measure) = (period_of(now), throw.measure());
        let is_open = is_open(now, self.width) && Dice::COMMON.throw(!period).has(self.periods);
        (is_open && throw.has(self.chance)).then(|| Pick { measure, weight: self.share().recip(), period, now })
    }
}
