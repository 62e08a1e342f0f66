//! A stream that the program launches kernels into.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::ContextState;
use crate::driver::{Current, Stream};
use crate::quiesce::Drain;
use crate::wall_time::ActiveStream;

/// The samples of all streams whose results are not yet in the region.
pub(super) static UNREAD: AtomicUsize = AtomicUsize::new(0);

pub struct StreamState {
    pub context: Arc<ContextState>,
    pub handle: Stream,
    pub drain: Drain,
    pub active: Arc<ActiveStream>,
    /// Its samples that have not yet been seen to end.
    pending: AtomicU32,
}

impl StreamState {
    pub(super) fn new(context: Arc<ContextState>, handle: Stream, active: Arc<ActiveStream>) -> Self {
        let drain = Drain::new(Arc::clone(&context.context), handle, Arc::clone(&context.events));
        Self { context, handle, drain, active, pending: AtomicU32::new(0) }
    }

    /// Makes its context current, if work of the library's may be added to the stream.
    pub(super) fn enter(&self) -> Option<Current> {
        self.context.context.enter_to_use(self.handle)
    }

    #[inline]
    pub fn has_pending_samples(&self) -> bool {
        self.pending.load(Relaxed) != 0
    }

    #[inline]
    pub fn context_has_pending_samples(&self) -> bool {
        self.context.pending_count.load(Relaxed) != 0
    }

    pub(super) fn note_sample_begun(&self) {
        UNREAD.fetch_add(1, Relaxed);
        self.pending.fetch_add(1, Relaxed);
        self.context.pending_count.fetch_add(1, Relaxed);
    }

    pub(super) fn note_sample_ended(&self) {
        UNREAD.fetch_sub(1, Relaxed);
        self.pending.fetch_sub(1, Relaxed);
        self.context.pending_count.fetch_sub(1, Relaxed);
    }
}
