//! A stream, and whether the work that the program gave it is known to be done.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use super::Context;
use crate::cuda::{Current, Event, Stream};
use crate::lock;

pub struct Lane {
    pub context: Arc<Context>,
    pub stream: Stream,
    /// The thread whose default stream it is. No other thread can name it.
    pub owner: Option<usize>,
    /// Advances with each piece of work. Threads that share a lane may lose a step, never all.
    /// Whoever sees a step also sees the work in the driver, so a wait that follows covers it.
    submitted: AtomicU64,
    finished: AtomicU64,
    /// Whether unfinished work might be waiting for something that the program has yet to do.
    may_wait: AtomicBool,
    destroyed: AtomicBool,
    /// An event, and the work that it follows: all that others can know of a lane they cannot name.
    fence: Mutex<Option<(Event, u64)>>,
}

impl Lane {
    pub(super) fn new(context: Arc<Context>, stream: Stream, owner: Option<usize>) -> Self {
        let (submitted, finished, may_wait, destroyed, fence) = Default::default();
        Self { context, stream, owner, submitted, finished, may_wait, destroyed, fence }
    }

    /// Call it inside the gate, once the work is in the stream.
    #[inline]
    pub fn note_work(&self, may_wait: bool) {
        // A shared lane needs only the first step, which keeps its cache line shared too.
        if self.owner.is_some() || !self.has_work() {
            self.submitted.store(self.submitted.load(Relaxed) + 1, Release);
        }
        if may_wait && !self.may_wait.load(Relaxed) {
            self.may_wait.store(true, Relaxed);
        }
    }

    /// Makes its context current, if work of ours may be added to the stream.
    pub fn enter_to_measure(&self) -> Option<Current> {
        (self.context.is_alive() && !self.stream.is_capturing()).then(|| self.context.handle.enter().ok())?
    }

    pub fn has_work(&self) -> bool {
        self.submitted.load(Acquire) > self.finished.load(Acquire)
    }

    pub fn may_wait(&self) -> bool {
        self.has_work() && self.may_wait.load(Relaxed)
    }

    /// For a thread's own lane: a mark of its work so far, for [`Lane::finish`].
    pub fn mark(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    pub fn finish(&self, mark: u64) {
        self.finished.fetch_max(mark, Release);
    }

    /// Puts an event behind the lane's work. Only a thread that can name the lane may call it.
    pub fn fence(&self, current: &Current) {
        let known = *lock(&self.fence);
        if !self.has_work() || self.stream.is_capturing() {
            return;
        }
        let mark = self.mark();
        if let Ok(event) = known.map_or_else(|| self.context.take_event(current), |(event, _)| Ok(event))
            && event.record(self.stream).is_ok()
        {
            *lock(&self.fence) = Some((event, mark));
        }
    }

    pub(super) fn note_destroyed(&self) {
        self.destroyed.store(true, Relaxed);
    }

    /// Asks the driver whether all its work is done. `None` if `thread` has no way to know.
    /// The gate must be closed and empty, unless the lane is destroyed.
    pub fn poll(&self, thread: usize) -> Option<bool> {
        if !self.has_work() {
            return Some(true);
        }
        let mark = self.mark();
        let done = if self.destroyed.load(Relaxed) || self.owner.is_some_and(|owner| owner != thread) {
            lock(&self.fence).filter(|(_, fenced)| *fenced == mark)?.0.is_done().ok()?
        } else {
            let _current = self.context.handle.enter().ok()?;
            // A query would end a capture.
            (!self.stream.is_capturing()).then(|| self.stream.is_idle().ok())??
        };
        if done {
            self.finish(mark);
            self.may_wait.store(false, Relaxed);
        }
        Some(done)
    }

    /// Gives up the fence's event, once the lane is forgotten.
    pub(super) fn retire(&self) {
        self.context.return_events(lock(&self.fence).take().map(|(event, _)| event));
    }
}
