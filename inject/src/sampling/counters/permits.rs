//! Keeps twins out of windows.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const WITHHELD: usize = 1 << (usize::BITS - 1);

/// How many threads may be about to launch a twin, and whether others may join them.
#[derive(Default)]
pub struct Permits(AtomicUsize);

/// Hold it from before a twin is chosen until it is in its stream.
pub struct Permit<'a>(&'a Permits);

impl Permits {
    pub fn take(&self) -> Option<Permit<'_>> {
        self.0.fetch_update(SeqCst, SeqCst, |state| (state < WITHHELD).then_some(state + 1)).ok().map(|_| Permit(self))
    }

    /// Gives no more, and says whether all have come back.
    pub(super) fn withhold(&self) -> bool {
        self.0.fetch_or(WITHHELD, SeqCst) & !WITHHELD == 0
    }

    pub(super) fn resume(&self) {
        self.0.fetch_and(!WITHHELD, SeqCst);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
