//! What the hooks have seen that makes waiting for the GPU, or loading a module, unsafe.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use crate::sys::hint::unlikely;

pub const UNSEEN_CALL: &str =
    "the program uses a call of a newer driver that warpmeter cannot follow, so no twin can be loaded safely";

#[derive(Default)]
pub struct Hazards {
    /// Set for good once work may reach the GPU without passing the gate.
    untracked: OnceLock<&'static str>,
    has_shared_events: AtomicBool,
    /// Counts the calls, other than launches, that may have made a stream wait for the host or a peer.
    external_waits: AtomicU64,
    /// Whether any such work, or any such kernel, has been submitted since the process was last idle.
    may_be_waiting: AtomicBool,
    counts_next_kernel: AtomicBool,
    /// The threads that are in a call of the program's that may load code.
    program_loads: AtomicU32,
}

/// While it lives, the driver may hold a lock for which other threads' calls wait.
pub struct ProgramLoad<'a>(&'a AtomicU32);

impl Hazards {
    /// Call it inside the gate. Nothing is loaded from then on, and reports give the reason.
    pub fn lose_track(&self, reason: &'static str) {
        let _ = self.untracked.set(reason);
    }

    pub fn why_untracked(&self) -> Option<&'static str> {
        self.untracked.get().copied()
    }

    pub fn share_event(&self) {
        self.has_shared_events.store(true, SeqCst);
    }

    #[inline]
    pub fn has_shared_events(&self) -> bool {
        self.has_shared_events.load(Relaxed)
    }

    /// Call it inside the gate, as the next one.
    #[inline]
    pub fn note_external_wait(&self) {
        self.external_waits.fetch_add(1, SeqCst);
        self.note_waiting_work();
    }

    /// A kernel that may poll for the host or a peer is launched, into a stream that is not watched.
    #[inline]
    pub fn note_waiting_kernel(&self) {
        if unlikely(self.counts_next_kernel.load(Relaxed)) {
            self.counts_next_kernel.store(false, Relaxed);
            self.external_waits.fetch_add(1, SeqCst);
        }
        self.note_waiting_work();
    }

    /// A watched stream synchronises with others through the legacy one, so it may come to wait for their kernels.
    pub(super) fn count_next_waiting_kernel(&self) {
        self.counts_next_kernel.store(true, Relaxed);
    }

    #[inline]
    pub fn note_waiting_work(&self) {
        // Reading first keeps the cache line shared between threads.
        if unlikely(!self.may_be_waiting()) {
            self.may_be_waiting.store(true, Relaxed);
        }
    }

    pub(super) fn note_idle(&self) {
        self.may_be_waiting.store(false, Relaxed);
    }

    #[inline]
    pub fn may_be_waiting(&self) -> bool {
        self.may_be_waiting.load(Relaxed)
    }

    pub(super) fn external_waits(&self) -> u64 {
        self.external_waits.load(SeqCst)
    }

    pub fn program_load(&self) -> ProgramLoad<'_> {
        self.program_loads.fetch_add(1, SeqCst);
        ProgramLoad(&self.program_loads)
    }

    pub fn is_program_loading(&self) -> bool {
        self.program_loads.load(SeqCst) != 0
    }
}

impl Drop for ProgramLoad<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
