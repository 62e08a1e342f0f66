//! What is known of the measured launches of a shape.

use std::ops::AddAssign;

use crate::layout::shape::SAMPLE_WORDS;

/// What counting twins count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub warp_instructions: u64,
    pub thread_instructions: u64,
    pub sectors: u64,
    pub ideal_sectors: u64,
    pub branches: u64,
    pub divergent_branches: u64,
}

impl From<[u64; 6]> for Counts {
    fn from(values: [u64; 6]) -> Self {
        let [warp_instructions, thread_instructions, sectors, ideal_sectors, branches, divergent_branches] = values;
        Self { warp_instructions, thread_instructions, sectors, ideal_sectors, branches, divergent_branches }
    }
}

impl From<Counts> for [u64; 6] {
    fn from(c: Counts) -> Self {
        [c.warp_instructions, c.thread_instructions, c.sectors, c.ideal_sectors, c.branches, c.divergent_branches]
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        let (ours, theirs) = (<[u64; 6]>::from(*self), <[u64; 6]>::from(other));
        *self = std::array::from_fn(|i| ours[i].saturating_add(theirs[i])).into();
    }
}

/// What comes with samples that were picked with unequal chances.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weighting<const N: usize> {
    /// The launches that the samples stand for.
    pub represented: f32,
    /// The means for a launch in the last seconds.
    pub recent: [f32; N],
}

impl<const N: usize> Weighting<N> {
    fn write(this: Option<Self>, words: &mut [u64]) {
        let values = this.into_iter().flat_map(|it| [it.represented].into_iter().chain(it.recent));
        values.enumerate().for_each(|(i, value)| words[i / 2] |= u64::from(value.to_bits()) << (i % 2 * 32));
    }

    fn read(words: &[u64]) -> Option<Self> {
        let value = |i: usize| f32::from_bits((words[i / 2] >> (i % 2 * 32)) as u32);
        let is_sound = value(0) > 0.0 && (0..=N).all(|i| (0.0..=u64::MAX as f32).contains(&value(i)));
        is_sound.then(|| Self { represented: value(0), recent: std::array::from_fn(|i| value(i + 1)) })
    }
}

/// Sums over the sampled launches of a shape.
///
/// With a [`Weighting`], they are the sums that as many launches of equal chance would give for the
/// same mean and the same error.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Samples {
    /// Launches that ran the counting twin.
    pub counted: u64,
    pub counts: Counts,
    /// The sum of the squares of those launches' warp instructions.
    pub warp_instruction_squares: f64,
    /// Launches whose GPU time was measured. A counted launch is never one of them.
    pub timed: u64,
    pub nanos: u64,
    /// The sum of the squares of those launches' nanoseconds.
    pub nano_squares: f64,
    /// The part of `nanos` for which achieved occupancy was measured.
    pub occupancy_nanos: u64,
    /// The sum of occupancy times nanoseconds over that part.
    pub occupied_nanos: f64,
    pub counts_weighting: Option<Weighting<6>>,
    /// Of `nanos`, `occupancy_nanos` and `occupied_nanos`.
    pub time_weighting: Option<Weighting<3>>,
}

impl Samples {
    /// Adds one launch of the counting twin.
    pub fn add_counts(&mut self, counts: Counts) {
        self.counted += 1;
        self.counts += counts;
        self.warp_instruction_squares += (counts.warp_instructions as f64).powi(2);
    }

    /// Adds one timed launch, with its achieved occupancy if it ran the timing twin.
    pub fn add_time(&mut self, nanos: u64, occupancy: Option<f64>) {
        self.timed += 1;
        self.nanos = self.nanos.saturating_add(nanos);
        self.nano_squares += (nanos as f64).powi(2);
        if let Some(occupancy) = occupancy {
            self.occupancy_nanos = self.occupancy_nanos.saturating_add(nanos);
            self.occupied_nanos += occupancy * nanos as f64;
        }
    }

    pub(crate) fn to_words(self) -> [u64; SAMPLE_WORDS] {
        let mut words = [0; SAMPLE_WORDS];
        words[..6].copy_from_slice(&<[u64; 6]>::from(self.counts));
        words[6..13].copy_from_slice(&[
            self.counted,
            self.warp_instruction_squares.to_bits(),
            self.timed,
            self.nanos,
            self.nano_squares.to_bits(),
            self.occupancy_nanos,
            self.occupied_nanos.to_bits(),
        ]);
        Weighting::write(self.counts_weighting, &mut words[13..17]);
        Weighting::write(self.time_weighting, &mut words[17..19]);
        words
    }

    /// `None` for sums that no launches could have given.
    pub(crate) fn from_words(words: [u64; SAMPLE_WORDS]) -> Option<Self> {
        let sum = |at: usize| Some(f64::from_bits(words[at])).filter(|sum| sum.is_finite() && *sum >= 0.0);
        let samples = Self {
            counts: std::array::from_fn(|i| words[i]).into(),
            counted: words[6],
            warp_instruction_squares: sum(7)?,
            timed: words[8],
            nanos: words[9],
            nano_squares: sum(10)?,
            occupancy_nanos: words[11],
            occupied_nanos: sum(12)?,
            counts_weighting: Weighting::read(&words[13..17]).filter(|it| {
                let [_, _, sectors, ideal_sectors, branches, divergent_branches] = it.recent;
                ideal_sectors <= sectors && divergent_branches <= branches
            }),
            time_weighting: Weighting::read(&words[17..19]).filter(|it| it.recent.iter().rev().is_sorted()),
        };
        let counts = samples.counts;
        let possible = counts.ideal_sectors <= counts.sectors
            && counts.divergent_branches <= counts.branches
            && samples.occupancy_nanos <= samples.nanos
            && samples.occupied_nanos <= samples.occupancy_nanos as f64;
        possible.then_some(samples)
    }
}
