//! The work of the plans that were executed lately, which a thread can read without a lock.
//!
//! A program's own work leaves the processor's caches cold between two executions. Finding a plan in the mirror then
//! takes about a microsecond, and finding it here takes one cache line.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, fence};

use super::Handle;
use crate::calls::Work;
use crate::sys::hash::mix;

/// The cache is direct-mapped: a plan has one slot, from which another may evict it.
const SLOTS: usize = 1024;
const NO_PLAN: Handle = 0;

/// A sequence lock: `version` is odd while the other fields are being written.
#[repr(align(64))]
struct Slot {
    version: AtomicU64,
    plan: AtomicUsize,
    /// The bits of its multiply-adds, inputs and outputs.
    amounts: [AtomicU64; 3],
    is_upper_bound: AtomicBool,
}

/// Only one thread at a time may change it.
pub struct WorkCache([Slot; SLOTS]);

impl Slot {
    const fn empty() -> Self {
        Self {
            version: AtomicU64::new(0),
            plan: AtomicUsize::new(NO_PLAN),
            amounts: [const { AtomicU64::new(0) }; 3],
            is_upper_bound: AtomicBool::new(false),
        }
    }

    fn write(&self, plan: Handle, work: Work) {
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        fence(Release);
        self.plan.store(plan, Relaxed);
        for (field, amount) in self.amounts.iter().zip([work.multiply_adds, work.inputs, work.outputs]) {
            field.store(amount.to_bits(), Relaxed);
        }
        self.is_upper_bound.store(work.is_upper_bound, Relaxed);
        self.version.store(version + 2, Release);
    }
}

impl WorkCache {
    pub const fn new() -> Self {
        Self([const { Slot::empty() }; SLOTS])
    }

    #[inline(always)]
    fn slot(&self, plan: Handle) -> &Slot {
        &self.0[mix(plan as u64) as usize % SLOTS]
    }

    #[inline(always)]
    pub fn get(&self, plan: Handle) -> Option<Work> {
        let slot = self.slot(plan);
        let version = slot.version.load(Acquire);
        let is_there = plan != NO_PLAN && slot.plan.load(Relaxed) == plan;
        let amount = |index: usize| f64::from_bits(slot.amounts[index].load(Relaxed));
        let is_upper_bound = slot.is_upper_bound.load(Relaxed);
        let work = Work { multiply_adds: amount(0), inputs: amount(1), outputs: amount(2), is_upper_bound };
        fence(Acquire);
        let is_whole = version.is_multiple_of(2) && slot.version.load(Relaxed) == version;
        if is_there && is_whole { Some(work) } else { None }
    }

    pub fn insert(&self, plan: Handle, work: Work) {
        self.slot(plan).write(plan, work);
    }

    pub fn remove(&self, plan: Handle) {
        let slot = self.slot(plan);
        if slot.plan.load(Relaxed) == plan {
            slot.write(NO_PLAN, Work::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_its_own_plans_work_or_none_while_another_plan_evicts_it() {
        static CACHE: WorkCache = WorkCache::new();
        let rival = (2..).find(|it| std::ptr::eq(CACHE.slot(*it), CACHE.slot(1))).unwrap();
        let work = |it: f64| Work { multiply_adds: it, inputs: it, outputs: it, is_upper_bound: it > 1.0 };
        let read = |plan| CACHE.get(plan).map(|it| ([it.multiply_adds, it.inputs, it.outputs], it.is_upper_bound));
        let writer = std::thread::spawn(move || {
            for plan in [rival, 1].repeat(200_000) {
                CACHE.insert(plan, work(plan as f64));
            }
        });
        while !writer.is_finished() {
            assert!(read(1).is_none_or(|it| it == ([1.0; 3], false)));
        }
        writer.join().unwrap();
        CACHE.remove(rival);
        assert_eq!((read(1), read(rival)), (Some(([1.0; 3], false)), None));
        CACHE.remove(1);
        assert_eq!((read(1), read(NO_PLAN)), (None, None));
    }
}
