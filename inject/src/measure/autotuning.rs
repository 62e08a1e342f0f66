//! Keeps samples out of the intervals that the program times with events, while they could mislead an autotuner.
//!
//! An autotuner times each candidate's first few launches, which are the very ones that the sampler wants. So from a
//! thread's recording of a timing event until its next wait, shapes that are new to the process are left alone.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crate::driver::Event;
use crate::sys::hash::mix;

pub(super) const REASON: &str =
    "the program was timing its launches with events, which a twin would falsify; try --exact";

/// The flag of an event that holds no time.
const DISABLE_TIMING: u32 = 2;
/// No timed launch among a shape's first so many is sampled.
const MIN_LAUNCHES: u64 = 16;
/// While the shape is new, at most one timed launch in so many is sampled, which adds about 2%.
const NEW_FOR: Duration = Duration::from_secs(2);
const INTERVAL_WHILE_NEW: u64 = 128;

/// A direct-mapped cache of the timing events' handles. One that is evicted goes unnoticed, but hardly all are.
static TIMING_EVENTS: [AtomicUsize; 4096] = [const { AtomicUsize::new(0) }; 4096];

thread_local!(static IS_TIMING: Cell<bool> = const { Cell::new(false) });

#[inline]
fn entry_for(event: Event) -> &'static AtomicUsize {
    &TIMING_EVENTS[mix(event.0 as u64) as usize % TIMING_EVENTS.len()]
}

#[inline]
pub fn note_created(event: Event, flags: u32) {
    let entry = entry_for(event);
    if flags & DISABLE_TIMING == 0 {
        entry.store(event.0, Relaxed);
    } else if entry.load(Relaxed) == event.0 {
        entry.store(0, Relaxed);
    }
}

#[inline]
pub fn note_recorded(event: Event) {
    if entry_for(event).load(Relaxed) == event.0 {
        IS_TIMING.set(true);
    }
}

#[inline]
pub fn note_wait() {
    IS_TIMING.set(false);
}

/// That of one shape or graph.
pub struct AutotuningGuard {
    created: Instant,
    /// Its launches at the time of its latest sample.
    sampled_at: AtomicU64,
}

impl Default for AutotuningGuard {
    fn default() -> Self {
        Self { created: Instant::now(), sampled_at: AtomicU64::new(0) }
    }
}

impl AutotuningGuard {
    /// Whether this thread's next launch, after so many earlier ones, must be left alone.
    pub fn is_protected(&self, launches: u64) -> bool {
        let is_too_soon =
            || self.created.elapsed() < NEW_FOR && launches < self.sampled_at.load(Relaxed) + INTERVAL_WHILE_NEW;
        IS_TIMING.get() && (launches < MIN_LAUNCHES || is_too_soon())
    }

    pub fn note_sample(&self, launches: u64) {
        self.sampled_at.store(launches, Relaxed);
    }
}
