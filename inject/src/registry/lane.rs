//! A stream that the program launches kernels into.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use super::Context;
use crate::cuda::{Current, Stream};
use crate::quiesce::drain::Backlog;

pub struct Lane {
    pub context: Arc<Context>,
    pub stream: Stream,
    /// Its measured launches that have not yet been seen to end.
    pub unread: AtomicU32,
    pub backlog: Backlog,
}

impl Lane {
    pub(super) fn new(context: Arc<Context>, stream: Stream) -> Self {
        Self { context, stream, unread: AtomicU32::new(0), backlog: Backlog::default() }
    }

    /// Makes its context current, if work of ours may be added to the stream.
    pub fn enter_to_measure(&self) -> Option<Current> {
        (self.context.is_alive() && !self.stream.is_capturing()).then(|| self.context.handle.enter().ok())?
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        crate::quiesce::drain::end(self);
    }
}
