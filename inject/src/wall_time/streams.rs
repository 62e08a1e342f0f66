//! The streams that have been given work, and how the observer may ask about one.
//!
//! A query would crash on a destroyed stream, and would end a capture. So each stream has a lock that the observer
//! holds for a query. The program waits for it only to destroy or capture that very stream, to end a context on its GPU,
//! or to capture a stream that synchronises with the legacy one that is being asked. A query can take long: the driver
//! blocks it for as long as a launch waits for room in the stream.

use std::collections::HashMap;
use std::sync::TryLockError::WouldBlock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use warpmeter_proto::{DeviceId, ShapeId};

use super::exit;
use crate::driver::{self, RelaxedCapture, Stream};
use crate::quiesce::{self, Activity, Gate, Quiesce, Streams};
use crate::registry::Context;
use crate::sys::hint::unlikely;
use crate::sys::lock;

/// A query that takes longer is blocked, or has lost its processor.
const MAX_QUERY_TIME: Duration = Duration::from_millis(2);

/// The bits of a stream's marks.
const SUBMITTED: u8 = 1;
const WANTS_STACK: u8 = 2;

pub struct ActiveStream {
    handle: Stream,
    context: Arc<Context>,
    /// Only the observer clears `SUBMITTED`, so launches seldom need a locked instruction.
    marks: AtomicU8,
    /// For the observer alone: whether work was submitted since a query last found none.
    may_have_work: AtomicBool,
    has_had_kernels: AtomicBool,
    /// That of its last launch plus one, or 0 for a graph.
    last_shape: AtomicUsize,
    is_destroyed: Mutex<bool>,
}

impl ActiveStream {
    /// Call it after work has been submitted. True if the observer has asked for this thread's stack.
    #[inline(always)]
    pub fn note_submission(&self) -> bool {
        unlikely(self.marks.load(Relaxed) != SUBMITTED) && self.marks.swap(SUBMITTED, SeqCst) & WANTS_STACK != 0
    }

    #[inline(always)]
    pub fn note_launch(&self, shape: Option<ShapeId>) {
        self.last_shape.store(shape.map_or(0, |shape| shape + 1), Relaxed);
    }

    pub(super) fn last_shape(&self) -> Option<ShapeId> {
        self.last_shape.load(Relaxed).checked_sub(1)
    }

    pub fn note_kernels(&self) {
        self.has_had_kernels.store(true, Relaxed);
    }

    pub(super) fn only_copies(&self) -> bool {
        !self.has_had_kernels.load(Relaxed)
    }

    pub fn device(&self) -> DeviceId {
        self.context.gpu.id
    }

    /// Whether it was given work since [`Self::take_submissions`].
    pub(super) fn has_new_submissions(&self) -> bool {
        self.marks.load(Relaxed) & SUBMITTED != 0
    }

    pub(super) fn take_submissions(&self) -> bool {
        let has_any = self.has_new_submissions();
        if has_any {
            self.marks.fetch_and(!SUBMITTED, SeqCst);
            self.may_have_work.store(true, Relaxed);
        }
        has_any
    }

    pub(super) fn request_stack(&self) {
        self.marks.fetch_or(WANTS_STACK, SeqCst);
    }

    pub(super) fn may_have_work(&self) -> bool {
        self.may_have_work.load(Relaxed)
    }

    /// Asks the driver.
    pub(super) fn poll(&self, quiesce: &Quiesce) -> Activity {
        let is_destroyed = lock(&self.is_destroyed);
        let activity = if *is_destroyed {
            Activity::Idle
        } else if quiesce.streams.is_capturing() || quiesce.teardown.hold_off().is_none() {
            Activity::Unknown
        } else if self.context.id.is_some() && !self.context.is_alive() {
            Activity::Idle
        } else {
            let _relaxed = RelaxedCapture::new();
            match self.context.handle.enter() {
                // A capture may have begun by a way that has no hook.
                Ok(_current) if !self.handle.is_capturing() => Activity::of(self.handle.is_idle()),
                _ => Activity::Unknown,
            }
        };
        self.may_have_work.store(activity != Activity::Idle, Relaxed);
        activity
    }
}

/// A default stream is known by its context. The legacy one answers for the per-thread ones, which the observer cannot name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Created(Stream),
    Default(driver::Context),
}

/// Its lock is never held across a call of the driver.
#[derive(Default)]
pub struct ActiveStreams(Mutex<HashMap<Key, Arc<ActiveStream>>>);

impl ActiveStreams {
    pub fn add(&self, handle: Stream, context: &Arc<Context>) -> Arc<ActiveStream> {
        let (key, handle) = match handle.is_default() {
            true => (Key::Default(context.handle), Stream::LEGACY),
            false => (Key::Created(handle), handle),
        };
        let new = || {
            let (marks, may_have_work, has_had_kernels, last_shape, is_destroyed) = Default::default();
            Arc::new(ActiveStream {
                handle,
                context: Arc::clone(context),
                marks,
                may_have_work,
                has_had_kernels,
                last_shape,
                is_destroyed,
            })
        };
        Arc::clone(lock(&self.0).entry(key).or_insert_with(new))
    }

    /// `current` gives the context that a default stream is of.
    pub fn get(&self, handle: Stream, current: fn() -> Option<driver::Context>) -> Option<Arc<ActiveStream>> {
        let key = if handle.is_default() { Key::Default(current()?) } else { Key::Created(handle) };
        lock(&self.0).get(&key).cloned()
    }

    pub(super) fn all(&self) -> Vec<Arc<ActiveStream>> {
        lock(&self.0).values().cloned().collect()
    }

    /// The program is about to destroy it.
    pub fn remove(&self, handle: Stream) {
        let removed = lock(&self.0).remove(&Key::Created(handle));
        if let Some(stream) = removed {
            *lock(&stream.is_destroyed) = true;
        }
    }

    /// It has ended.
    pub fn forget_context(&self, context: driver::Context) {
        let ended = Vec::from_iter(lock(&self.0).extract_if(|_, stream| stream.context.handle == context));
        ended.iter().for_each(|(_, stream)| *lock(&stream.is_destroyed) = true);
    }

    /// Waits out the queries on these GPUs, whose contexts may be about to end. Later ones must already see that.
    ///
    /// It does not wait for a query that is blocked behind a launch. A context in which a thread is launching is not about
    /// to end, so the call only releases one of several references.
    pub fn await_queries_on(&self, devices: &[DeviceId], gate: &Gate) {
        for stream in self.all().iter().filter(|stream| devices.contains(&stream.device())) {
            let is_unlocked = || Activity::idle_if(!matches!(stream.is_destroyed.try_lock(), Err(WouldBlock)));
            while !quiesce::spin_then_wait(MAX_QUERY_TIME, is_unlocked) {
                if exit::is_observer_blocked() && gate.has_any_inside() {
                    break;
                }
            }
        }
    }

    /// Waits out the queries that a capture on this stream would meet. Later ones must already see that it begins.
    pub fn await_queries(&self, handle: Stream, streams: &Streams) {
        let is_met = |it: &&Arc<ActiveStream>| match it.handle.is_default() {
            true => streams.may_sync_with_legacy(handle, it.context.handle),
            false => it.handle == handle,
        };
        self.all().iter().filter(is_met).for_each(|stream| drop(lock(&stream.is_destroyed)));
    }
}
