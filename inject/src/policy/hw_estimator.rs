//! What a device's windows of hardware counters say of the time between them, by a ratio estimator.
//!
//! Counts are divided by the GPU time of the windows' launches. That time is worked out anew from each shape's latest
//! mean, as the process's whole GPU time is, so an error in those means cancels out.
//!
//! Each window weighs as much as the time since the one before, so a phase that no window met is taken to be like the
//! others.

use std::collections::HashMap;

use warpmeter_proto::{Rates, ShapeId, Windows};

use crate::shm::MeanTimes;

/// Recent rates follow about this many windows.
const MEMORY: f64 = 3.0;

/// What one window has counted.
#[derive(Clone, Debug, Default)]
pub struct HwReading {
    pub launches: Vec<(ShapeId, u64)>,
    /// How long it was open.
    pub length: f64,
    pub warp_instructions: f64,
    pub thread_instructions: f64,
    pub sectors: f64,
    /// Summed over the cycles in which an SM was active: the warps that it held, and that it could have held.
    pub warps: f64,
    pub warp_slots: f64,
    /// The blocks that the GPU started, and about how many those launches have.
    pub started_blocks: f64,
    pub launched_blocks: f64,
}

/// A quantity, summed over all windows.
#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    unweighted: f64,
    overall: f64,
    /// With exponential decay.
    recent: f64,
}

impl Sum {
    fn decay(&mut self) {
        self.recent *= 1.0 - MEMORY.recip();
    }

    fn add(&mut self, weight: f64, value: f64) {
        self.unweighted += value;
        self.overall += weight * value;
        self.recent += weight * value;
    }
}

/// Sums over the windows' weighted GPU times and warp instructions, for the ratio's standard error.
#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    time: f64,
    time_squares: f64,
    products: f64,
    instruction_squares: f64,
}

/// Each window weighs as much as the time since the one before, so the early first one weighs little.
#[derive(Clone, Debug, Default)]
pub struct HwEstimator {
    latest: f64,
    count: u64,
    launches: HashMap<ShapeId, Sum>,
    warp_instructions: Sum,
    thread_instructions: Sum,
    sectors: Sum,
    warps: Sum,
    warp_slots: Sum,
    moments: Moments,
}

impl HwEstimator {
    pub fn new(now: f64) -> Self {
        Self { latest: now, ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, now: f64, reading: &HwReading, times: impl Fn(ShapeId) -> MeanTimes) {
        let weight = ((now - self.latest) / reading.length).max(1.0);
        self.latest = now;
        self.count += 1;
        for (sum, value) in [
            (&mut self.warp_instructions, reading.warp_instructions),
            (&mut self.thread_instructions, reading.thread_instructions),
            (&mut self.sectors, reading.sectors),
            (&mut self.warps, reading.warps),
            (&mut self.warp_slots, reading.warp_slots),
        ] {
            sum.decay();
            sum.add(weight, value);
        }
        self.launches.values_mut().for_each(Sum::decay);
        let (mut time, instructions) = (0.0, weight * reading.warp_instructions);
        for &(shape, launches) in &reading.launches {
            self.launches.entry(shape).or_default().add(weight, launches as f64);
            time += weight * launches as f64 * times(shape).overall;
        }
        self.moments.time += time;
        self.moments.time_squares += time * time;
        self.moments.products += time * instructions;
        self.moments.instruction_squares += instructions * instructions;
    }

    /// `None` while none of the windows' launches has a time.
    pub fn estimate(&self, times: impl Fn(ShapeId) -> MeanTimes) -> Option<Windows> {
        let mut time = Sum::default();
        for (shape, launches) in &self.launches {
            let MeanTimes { overall, recent } = times(*shape);
            time.unweighted += launches.unweighted * overall;
            time.overall += launches.overall * overall;
            time.recent += launches.recent * recent;
        }
        let rates = |of: fn(&Sum) -> f64| {
            let time = Some(of(&time)).filter(|time| *time > 0.0)?;
            Some(Rates {
                warp_instructions: of(&self.warp_instructions) / time,
                thread_instructions: of(&self.thread_instructions) / time,
                sectors: of(&self.sectors) / time,
                occupancy: (of(&self.warps) / of(&self.warp_slots).max(1.0)).min(1.0),
            })
        };
        let (overall, recent) = (rates(|sum| sum.overall)?, rates(|sum| sum.recent)?);
        let seen_nanos = (time.unweighted * 1e9) as u64;
        Some(Windows { count: self.count, seen_nanos, overall, recent, error: self.relative_error() })
    }

    fn relative_error(&self) -> Option<f64> {
        let Moments { time, time_squares, products, instruction_squares } = self.moments;
        let instructions = self.warp_instructions.overall;
        let rate = instructions / time;
        let residuals = (instruction_squares - 2.0 * rate * products + rate * rate * time_squares).max(0.0);
        // A window that outweighs the others draws the rate to itself, and so has too small a residual.
        let freedom = 1.0 - time_squares / (time * time);
        let error = (residuals / freedom).sqrt() / instructions;
        if self.count > 1 && error.is_finite() { Some(error) } else { None }
    }
}
