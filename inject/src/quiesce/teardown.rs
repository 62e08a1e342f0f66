//! Keeps the program from ending a context while the library uses one that the calling thread does not own.

use std::sync::{PoisonError, RwLock, RwLockReadGuard};

/// Counts the calls in progress that may end a context. Users of a context hold the lock for reading.
#[derive(Default)]
pub struct Teardown(RwLock<usize>);

impl Teardown {
    /// While the value lives, the program ends no context. `None` if it is ending one now. It never waits.
    pub fn hold_off(&self) -> Option<RwLockReadGuard<'_, usize>> {
        self.0.try_read().ok().filter(|calls| **calls == 0)
    }

    /// Runs a `call` that may end contexts, and then `clean_up` while nobody uses any. That gets the call's result, and
    /// whether no other such call is in progress.
    pub fn run<T>(&self, call: impl FnOnce() -> T, clean_up: impl FnOnce(T, bool)) {
        // The call may wait for the GPU, so the lock is not held across it.
        let calls = || self.0.write().unwrap_or_else(PoisonError::into_inner);
        *calls() += 1;
        let result = call();
        let mut calls = calls();
        *calls -= 1;
        clean_up(result, *calls == 0);
    }
}
