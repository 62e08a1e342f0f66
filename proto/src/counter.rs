//! The counters of a region, which any thread may advance without a lock.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::layout::{self, STRIPES, header};
use crate::mapping::Mapping;
use crate::{ShapeId, Tally};

/// The copy of the launch counters that no thread owns.
const SHARED: usize = 0;

#[derive(Clone, Debug)]
pub struct LaunchCounter {
    mapping: Arc<Mapping>,
    owned: Arc<[AtomicBool; STRIPES]>,
}

/// One thread's way to count launches. While it owns a copy of the counters it needs no locked
/// instruction, which would wait for all the stores of the launch before it.
#[derive(Debug)]
pub struct Stripe {
    counter: LaunchCounter,
    number: usize,
}

impl LaunchCounter {
    pub(crate) fn new(mapping: Arc<Mapping>) -> Self {
        Self { mapping, owned: Arc::default() }
    }

    pub fn add(&self, shape: ShapeId, launches: u64) {
        self.mapping.words()[layout::launches_at(shape, SHARED)].fetch_add(launches, Relaxed);
    }

    pub fn launches(&self, shape: ShapeId) -> u64 {
        (0..STRIPES).map(|stripe| self.mapping.words()[layout::launches_at(shape, stripe)].load(Relaxed)).sum()
    }

    pub fn tally(&self, tally: Tally, amount: u64) {
        self.mapping.words()[header::TALLIES + tally as usize].fetch_add(amount, Relaxed);
    }

    pub fn stripe(&self) -> Stripe {
        let free = (SHARED + 1..STRIPES).find(|number| !self.owned[*number].swap(true, Acquire));
        Stripe { counter: self.clone(), number: free.unwrap_or(SHARED) }
    }
}

impl Stripe {
    #[inline(always)]
    pub fn add(&mut self, shape: ShapeId, launches: u64) {
        let word = &self.counter.mapping.words()[layout::launches_at(shape, self.number)];
        if self.number == SHARED {
            word.fetch_add(launches, Relaxed);
        } else {
            word.store(word.load(Relaxed) + launches, Relaxed);
        }
    }
}

impl Drop for Stripe {
    fn drop(&mut self) {
        self.counter.owned[self.number].store(false, Release);
    }
}
