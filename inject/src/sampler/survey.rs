//! What a device's windows of hardware counters say of the time between them.
//!
//! Counts are set against the GPU time of the windows' launches. That is worked out anew from each shape's latest
//! mean, as the process's whole GPU time is, so an error in those means cancels out.

use std::collections::HashMap;

use warpmeter_proto::{Rates, ShapeId, Windows};

/// Recent rates follow about this many windows.
const MEMORY: f64 = 3.0;

/// What one window has counted.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub launches: Vec<(ShapeId, u64)>,
    /// How long it was open.
    pub length: f64,
    pub warp_instructions: f64,
    pub thread_instructions: f64,
    pub sectors: f64,
    /// Over the cycles in which an SM was active: the warps that it held, and that it could have.
    pub warps: f64,
    pub warp_slots: f64,
    /// The GPU started more blocks than those launches have.
    pub has_surplus: bool,
}

/// A quantity, over all windows.
#[derive(Clone, Copy, Debug, Default)]
struct Sum {
    plain: f64,
    overall: f64,
    recent: f64,
}

impl Sum {
    fn add(&mut self, weight: f64, value: f64) {
        self.plain += value;
        self.overall += weight * value;
        self.recent += weight * value;
    }
}

/// Each window weighs as much as the time since the one before, so the early first one weighs little.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    latest: f64,
    count: u64,
    launches: HashMap<ShapeId, Sum>,
    /// The three counts, warps and warp slots.
    counts: [Sum; 5],
    /// Of each window's weighted GPU time and warp instructions: the first, its square, their product, and the second's square.
    moments: [f64; 4],
}

/// A shape's mean time, over its life and lately.
pub trait Times: Fn(ShapeId) -> [f64; 2] {}

impl<T: Fn(ShapeId) -> [f64; 2]> Times for T {}

impl Survey {
    pub fn new(now: f64) -> Self {
        Self { latest: now, ..Self::default() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn add(&mut self, now: f64, it: &Reading, times: impl Times) {
        let weight = ((now - std::mem::replace(&mut self.latest, now)) / it.length).max(1.0);
        self.launches.values_mut().chain(&mut self.counts).for_each(|sum| sum.recent *= 1.0 - MEMORY.recip());
        let counts = [it.warp_instructions, it.thread_instructions, it.sectors, it.warps, it.warp_slots];
        self.counts.iter_mut().zip(counts).for_each(|(sum, count)| sum.add(weight, count));
        let (mut time, instructions) = (0.0, weight * it.warp_instructions);
        for &(shape, launches) in &it.launches {
            self.launches.entry(shape).or_default().add(weight, launches as f64);
            time += weight * launches as f64 * times(shape)[0];
        }
        let moments = [time, time * time, time * instructions, instructions * instructions];
        self.moments = std::array::from_fn(|i| self.moments[i] + moments[i]);
        self.count += 1;
    }

    /// `None` while none of the windows' launches has a time.
    pub fn windows(&self, times: impl Times) -> Option<Windows> {
        let mut time = Sum::default();
        for (shape, launches) in &self.launches {
            let [mean, lately] = times(*shape);
            time.plain += launches.plain * mean;
            time.overall += launches.overall * mean;
            time.recent += launches.recent * lately;
        }
        let rates = |of: fn(&Sum) -> f64| {
            let [warp_instructions, thread_instructions, sectors, warps, slots] = self.counts.each_ref().map(of);
            Some(of(&time)).filter(|time| *time > 0.0).map(|time| Rates {
                warp_instructions: warp_instructions / time,
                thread_instructions: thread_instructions / time,
                sectors: sectors / time,
                occupancy: (warps / slots.max(1.0)).min(1.0),
            })
        };
        let (overall, recent) = (rates(|sum| sum.overall)?, rates(|sum| sum.recent)?);
        Some(Windows { count: self.count, seen_nanos: (time.plain * 1e9) as u64, overall, recent, error: self.error() })
    }

    fn error(&self) -> Option<f64> {
        let ([time, times, mixed, squares], instructions) = (self.moments, self.counts[0].overall);
        let rate = instructions / time;
        let residuals = (squares - 2.0 * rate * mixed + rate * rate * times).max(0.0);
        // A window that outweighs the others draws the rate to itself, and so has too small a residual.
        let freedom = 1.0 - times / (time * time);
        Some((residuals / freedom).sqrt() / instructions).filter(|error| self.count > 1 && error.is_finite())
    }
}
