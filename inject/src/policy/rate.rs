//! Selects launches at a given rate, so that the samples of a job's ranks coincide.
//!
//! Ranks that run the same kernels have the same [draws](super::rng). Those that run different ones still share the
//! wall clock. So the clock is cut into periods, each with one *sync slot* at a random place that is the same in every
//! process, and launches are selected only within that slot.
//!
//! A process that has launched communication kernels uses no slots, since its host may run far ahead of another rank's.
//! Its samples then coincide only with those of ranks that launch the same shapes.

use super::{CounterRng, Draw, Measure};

/// In seconds.
const PERIOD: f64 = 0.5;
/// The share of a period that its sync slot takes, unless a shape needs more.
pub(super) const SYNC_SLOT: f64 = 1.0 / 64.0;

/// Where the ranks of a job wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankSync {
    /// They then launch a step at the same time, so their sync slots hold the same steps.
    OnHost,
    /// One may then launch far ahead of another, and sync slots would part launches that belong together.
    OnGpu,
}

/// A launch that has been selected.
#[derive(Clone, Copy, Debug)]
pub struct Selection {
    pub measure: Measure,
    /// The launches that it stands for: the inverse of its chance.
    pub weight: f64,
    /// Samples of one period share a sync slot, and may be more alike than others.
    pub period: u64,
    pub now: f64,
}

impl Selection {
    /// A launch that is timed whatever its draw.
    pub fn forced(now: f64) -> Self {
        Self { measure: Measure::Time, weight: 1.0, period: period_of(now), now }
    }
}

pub(super) fn period_of(now: f64) -> u64 {
    (now / PERIOD) as u64
}

/// Whether the time lies in a sync slot that takes this share of its period.
fn is_in_slot(now: f64, width: f64) -> bool {
    let period = period_of(now);
    let since_start = now / PERIOD - period as f64 - CounterRng::COMMON.draw(period).fraction();
    // A slot that starts late in its period wraps around to that period's start.
    (if since_start < 0.0 { since_start + 1.0 } else { since_start }) <= width
}

/// How long samples have held the program up in the sync slot of one period. The slot closes that much later, or a
/// stretch with many samples would get fewer than its share.
#[derive(Clone, Copy, Debug, Default)]
pub struct SlotDelay {
    /// The low bits of the period's number.
    period: u32,
    seconds: f32,
}

impl SlotDelay {
    /// The time by which slots open and close.
    pub fn slot_time(self, now: f64) -> f64 {
        if self.period == period_of(now) as u32 { now - f64::from(self.seconds) } else { now }
    }

    /// Something that took `cost` seconds has just ended.
    pub(super) fn add(&mut self, now: f64, cost: f64) {
        let began = self.slot_time(now) - cost;
        if is_in_slot(began, SYNC_SLOT) {
            *self = Self { period: period_of(now) as u32, seconds: (now - began) as f32 };
        }
    }

    /// As one word, for an atomic.
    pub fn to_bits(self) -> u64 {
        u64::from(self.period) << 32 | u64::from(self.seconds.to_bits())
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { period: (bits >> 32) as u32, seconds: f32::from_bits(bits as u32) }
    }
}

/// How launches are selected for one measure.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SamplingRate {
    /// The share of periods that are used, and the share of each of those that its slot takes.
    periods: f64,
    width: f64,
    /// The chance of a launch that comes within the slot, and whose draw is for this measure.
    pub(super) chance: f64,
}

impl SamplingRate {
    /// Regardless of the clock.
    pub(super) fn anytime(chance: f64) -> Self {
        Self { periods: 1.0, width: 1.0, chance }
    }

    /// Selects this `share` of all launches, or half at most. Within a slot the chance is at least `min_chance`, so
    /// that rare samples of long kernels meet those of other ranks.
    pub(super) fn new(share: f64, min_chance: f64, sync: RankSync) -> Self {
        // Half of all draws are for the other measure.
        let wanted = (2.0 * share).min(1.0);
        if sync == RankSync::OnGpu {
            return Self::anytime(wanted);
        }
        let width = wanted.max(SYNC_SLOT);
        let chance = (wanted / width).max(min_chance).min(1.0);
        if wanted > 0.0 { Self { periods: wanted / (width * chance), width, chance } } else { Self::default() }
    }

    /// The share of all launches that are selected.
    pub fn share(&self) -> f64 {
        self.periods * self.width * self.chance / 2.0
    }

    /// Rare samples fall into the same periods whatever their shape, and so meet those of other ranks.
    pub fn select(&self, draw: Draw, now: f64) -> Option<Selection> {
        let period = period_of(now);
        let is_period_used = CounterRng::COMMON.draw(!period).is_below(self.periods);
        if is_period_used && is_in_slot(now, self.width) && draw.is_below(self.chance) {
            Some(Selection { measure: draw.measure(), weight: self.share().recip(), period, now })
        } else {
            None
        }
    }
}
