//! The exact counters of a region, which any thread may advance without a lock.
//!
//! Launch counts are striped: a region has several copies of each, which the reader adds up. A thread that owns a
//! stripe increments it with a plain load and store. Threads that found none free share one, with atomic additions.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::calls::CallTotals;
use crate::layout::{Layout, STRIPES, calls, device, header};
use crate::mapping::WritableMapping;
use crate::progress::Progress;
use crate::records::{DeviceId, KernelId, ShapeId, Tally};
use crate::wall_time::{CopyKind, GpuState};

/// The stripe that no thread owns.
const SHARED: usize = 0;

#[derive(Clone, Debug)]
pub struct LaunchCounter {
    mapping: Arc<WritableMapping>,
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
    pub(crate) fn new(mapping: Arc<WritableMapping>) -> Self {
        Self { mapping, owned: Arc::default() }
    }

    pub fn add(&self, shape: ShapeId, launches: u64) {
        self.mapping.words()[Layout::CURRENT.launches_at(shape, SHARED)].fetch_add(launches, Relaxed);
    }

    #[inline(never)]
    pub fn add_calls(&self, kernel: KernelId, more: CallTotals) {
        self.add_calls_in(SHARED, kernel, more);
    }

    #[inline(always)]
    fn add_calls_in(&self, stripe: usize, kernel: KernelId, more: CallTotals) {
        #[inline(always)]
        fn change(word: &AtomicU64, is_shared: bool, new: impl Fn(u64) -> u64) {
            if is_shared {
                let _ = word.fetch_update(Release, Relaxed, |old| Some(new(old)));
            } else {
                word.store(new(word.load(Relaxed)), Release);
            }
        }
        let (words, is_shared) =
            (&self.mapping.words()[Layout::CURRENT.calls(kernel, stripe).start..], stripe == SHARED);
        change(&words[calls::FLOPS], is_shared, |old| (f64::from_bits(old) + more.flops).to_bits());
        change(&words[calls::BYTES], is_shared, |old| (f64::from_bits(old) + more.bytes).to_bits());
        change(&words[calls::LAUNCHES], is_shared, |old| old.wrapping_add(more.launches));
    }

    pub fn launches(&self, shape: ShapeId) -> u64 {
        (0..STRIPES).map(|stripe| self.mapping.words()[Layout::CURRENT.launches_at(shape, stripe)].load(Relaxed)).sum()
    }

    #[inline]
    pub fn tally(&self, tally: Tally, amount: u64) {
        self.mapping.words()[header::TALLIES + tally as usize].fetch_add(amount, Relaxed);
    }

    pub fn tallied(&self, tally: Tally) -> u64 {
        self.mapping.words()[header::TALLIES + tally as usize].load(Relaxed)
    }

    pub fn kernel_count(&self) -> u64 {
        self.mapping.words()[header::KERNELS].load(Relaxed)
    }

    /// Adds a sample of wall time, which stands for so many `nanos`.
    pub fn add_state(&self, id: DeviceId, state: GpuState, nanos: u64, is_in_pageable_copy: bool) {
        self.add_to_device(id, device::STATE_NANOS + state as usize, nanos);
        self.add_to_device(id, device::PAGEABLE_NANOS, if is_in_pageable_copy { nanos } else { 0 });
        self.add_to_device(id, device::SAMPLES, 1);
    }

    pub fn set_progress(&self, progress: Progress) {
        for (word, value) in self.mapping.words()[header::PROGRESS..].iter().zip(progress.to_words()) {
            word.store(value, Relaxed);
        }
    }

    #[inline]
    pub fn add_copy(&self, id: DeviceId, kind: CopyKind, bytes: u64) {
        self.add_to_device(id, device::COPIES + kind as usize, 1);
        self.add_to_device(id, device::COPIED_BYTES + kind as usize, bytes);
    }

    pub fn copies(&self, id: DeviceId, kind: CopyKind) -> u64 {
        self.mapping.words()[Layout::CURRENT.device(id).start + device::COPIES + kind as usize].load(Relaxed)
    }

    #[inline]
    fn add_to_device(&self, id: DeviceId, offset: usize, amount: u64) {
        self.mapping.words()[Layout::CURRENT.device(id).start + offset].fetch_add(amount, Relaxed);
    }

    pub fn stripe(&self) -> Stripe {
        for number in SHARED + 1..STRIPES {
            let was_owned = self.owned[number].swap(true, Acquire);
            if !was_owned {
                return Stripe { counter: self.clone(), number };
            }
        }
        Stripe { counter: self.clone(), number: SHARED }
    }
}

impl Stripe {
    #[inline]
    pub fn add_calls(&mut self, kernel: KernelId, more: CallTotals) {
        if self.number == SHARED {
            self.counter.add_calls(kernel, more);
        } else {
            self.counter.add_calls_in(self.number, kernel, more);
        }
    }

    /// The first of the words that [`Self::add_calls`] changes.
    #[inline(always)]
    pub fn calls_word(&self, kernel: KernelId) -> &AtomicU64 {
        &self.counter.mapping.words()[Layout::CURRENT.calls(kernel, self.number).start]
    }

    /// The word that [`Self::add`] changes.
    #[inline(always)]
    pub fn launches_word(&self, shape: ShapeId) -> &AtomicU64 {
        &self.counter.mapping.words()[Layout::CURRENT.launches_at(shape, self.number)]
    }

    #[inline(always)]
    pub fn add(&mut self, shape: ShapeId, launches: u64) {
        #[cold]
        fn add_atomically(word: &AtomicU64, launches: u64) {
            word.fetch_add(launches, Relaxed);
        }
        let word = self.launches_word(shape);
        if self.number == SHARED {
            add_atomically(word, launches);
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
