//! Keeps twins from running while a window of hardware counters is open, which would count their probes.
//!
//! It is a reader-writer lock on which nobody waits: a launch that gets no permit runs the original.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const WITHHELD: usize = 1 << (usize::BITS - 1);

/// How many threads may be about to launch a twin, and whether others may join them.
#[derive(Default)]
pub struct Permits(AtomicUsize);

/// Hold it from before a twin is chosen until it is in its stream.
pub(super) struct Permit<'a>(&'a Permits);

impl Permits {
    pub(super) fn take(&self) -> Option<Permit<'_>> {
        let add_one = |state| if state < WITHHELD { Some(state + 1) } else { None };
        self.0.fetch_update(SeqCst, SeqCst, add_one).ok()?;
        Some(Permit(self))
    }

    /// Gives no more, and says whether all have come back.
    pub fn withhold(&self) -> bool {
        self.0.fetch_or(WITHHELD, SeqCst) & !WITHHELD == 0
    }

    pub fn resume(&self) {
        self.0.fetch_and(!WITHHELD, SeqCst);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
