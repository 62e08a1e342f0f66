//! The calls in which the host keeps the GPU waiting: how many are in progress, and which are to take a stack.
//!
//! Such a call is far more frequent than a sample. So it takes its stack only when the observer has asked for one, and
//! the line of the next call stands for that of the one which was sampled.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use warpmeter_proto::Sampled;

use crate::sys::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostCall {
    /// A synchronisation, or a small copy that blocks.
    Wait,
    /// A large copy that blocks, of pinned memory and of pageable memory.
    PinnedCopy,
    PageableCopy,
    Allocation,
}

impl HostCall {
    pub const ALL: [Self; 4] = [Self::Wait, Self::PinnedCopy, Self::PageableCopy, Self::Allocation];
}

/// Who is asked for a stack.
#[derive(Clone, Copy)]
pub enum StackRequest {
    Call(HostCall),
    /// The next to give a marked stream work.
    Submission,
}

#[derive(Default)]
struct Requests {
    is_any: AtomicBool,
    /// Each thing once, with the weight that it is owed.
    owed: Mutex<Vec<(Sampled, f64)>>,
}

#[derive(Default)]
pub struct HostCalls {
    begun: [AtomicU64; HostCall::ALL.len()],
    ended: [AtomicU64; HostCall::ALL.len()],
    requests: [Requests; HostCall::ALL.len() + 1],
    has_launched_collectives: AtomicBool,
}

/// The calls of one kind so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CallCounts {
    pub begun: u64,
    pub ended: u64,
}

impl HostCalls {
    #[inline]
    pub fn begin(&self, call: HostCall) {
        self.begun[call as usize].fetch_add(1, Relaxed);
    }

    /// True if the observer has asked for this thread's stack.
    #[inline]
    pub fn end(&self, call: HostCall) -> bool {
        self.ended[call as usize].fetch_add(1, Relaxed);
        self.requests[call as usize].is_any.load(Relaxed)
    }

    /// The calls of this kind that have returned.
    #[inline]
    pub fn ended(&self, call: HostCall) -> u64 {
        self.ended[call as usize].load(Relaxed)
    }

    pub fn is_in_progress(&self, call: HostCall) -> bool {
        let ended = self.ended[call as usize].load(Relaxed);
        self.begun[call as usize].load(Relaxed) > ended
    }

    /// A host may wait for those by polling, which is no call of the kinds here.
    pub fn note_collective(&self) {
        self.has_launched_collectives.store(true, Relaxed);
    }

    pub(super) fn has_launched_collectives(&self) -> bool {
        self.has_launched_collectives.load(Relaxed)
    }

    pub(super) fn counts(&self) -> [CallCounts; HostCall::ALL.len()] {
        let counts = |call: HostCall| {
            let ended = self.ended[call as usize].load(Relaxed);
            CallCounts { begun: self.begun[call as usize].load(Relaxed).max(ended), ended }
        };
        HostCall::ALL.map(counts)
    }

    pub(super) fn request_stack(&self, of: StackRequest, sampled: Sampled, weight: f64) {
        let requests = self.requests_of(of);
        let mut owed = lock(&requests.owed);
        match owed.iter_mut().find(|(it, _)| *it == sampled) {
            Some((_, owed)) => *owed += weight,
            None => owed.push((sampled, weight)),
        }
        requests.is_any.store(true, Relaxed);
    }

    pub fn take_requests(&self, of: StackRequest) -> Vec<(Sampled, f64)> {
        let requests = self.requests_of(of);
        let mut owed = lock(&requests.owed);
        requests.is_any.store(false, Relaxed);
        std::mem::take(&mut owed)
    }

    fn requests_of(&self, of: StackRequest) -> &Requests {
        match of {
            StackRequest::Call(call) => &self.requests[call as usize],
            StackRequest::Submission => &self.requests[HostCall::ALL.len()],
        }
    }
}
