//! A thread and a bounded queue for each file that is written, because a call into a file system may never return.
//!
//! The aggregator never waits: when the queue is full, the item is dropped and counted. Written items go to a free
//! list, and their buffers are used again.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::model::snapshot::{FileStatus, Text};
use crate::os::lock::lock;

/// A file that takes longer to open, or to take one item, is hung. Neither the start nor the end waits for it then.
const HANG_TIMEOUT: Duration = Duration::from_secs(10);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(3600);

/// What writes a file. It is made, used and dropped on the spool's thread.
pub trait FileSink {
    /// Its name in metrics.
    const NAME: &str;
    /// The items that may wait for it. Further ones are lost.
    const QUEUE_CAPACITY: usize;
    /// Further items are also lost while those that wait, and the one being written, have this much [`Self::size`].
    const QUEUE_SIZE: usize = usize::MAX;
    type Item: Default + Send + 'static;

    /// A measure of the memory that an item holds until it is written.
    fn size(_item: &Self::Item) -> usize {
        0
    }

    /// After a failure a later item may succeed. The item's buffers are used again.
    fn write(&mut self, item: &mut Self::Item) -> Result<()>;

    /// Called once it is open, and after each hour without an item.
    fn maintain(&mut self) {}
}

#[derive(Debug)]
struct State<T> {
    /// How each warning begins.
    subject: String,
    waiting: VecDeque<T>,
    /// That of the items which wait or are being written.
    size: usize,
    spare: Vec<T>,
    /// When the thread began what it is doing.
    busy: Option<Instant>,
    closing: bool,
    lost: u64,
    /// Set at a failure, and cleared once the queue has been written out. Each such period gives one warning.
    is_failing: bool,
    warning: Option<String>,
}

impl<T> State<T> {
    fn warn(&mut self, why: impl Display) {
        if !self.is_failing {
            self.is_failing = true;
            self.warning = Some(format!("{}: {why:#}", self.subject));
        }
    }

    fn notice_hang(&mut self) {
        if self.busy.is_some_and(|since| since.elapsed() >= HANG_TIMEOUT) {
            self.warn("it does not answer, and what cannot wait is left out");
        }
    }
}

#[derive(Debug)]
struct Shared<T> {
    state: Mutex<State<T>>,
    work: Condvar,
}

/// Dropping it waits for what is queued, unless the file is hung.
#[derive(Debug)]
pub struct Spool<T> {
    name: Text,
    capacity: usize,
    max_size: usize,
    size_of: fn(&T) -> usize,
    shared: Arc<Shared<T>>,
    /// Gives the outcome of the first opening, and is closed when the thread has finished.
    thread: Option<Receiver<Result<()>>>,
}

impl<T: Default + Send + 'static> Spool<T> {
    /// Fails if `open` does. If `open` hangs, this succeeds after a timeout. Should `open` fail later, it is tried
    /// again for each item.
    pub fn start<S: FileSink<Item = T>>(
        subject: String,
        open: impl Fn() -> Result<S> + Send + 'static,
    ) -> Result<Self> {
        let state = State {
            subject: subject.clone(),
            waiting: VecDeque::with_capacity(S::QUEUE_CAPACITY),
            size: 0,
            spare: Vec::with_capacity(S::QUEUE_CAPACITY + 1),
            busy: Some(Instant::now()),
            closing: false,
            lost: 0,
            is_failing: false,
            warning: None,
        };
        let (shared, (tell, told)) = (Arc::new(Shared { state: state.into(), work: Condvar::new() }), mpsc::channel());
        let theirs = shared.clone();
        let builder = thread::Builder::new().name(S::NAME.into());
        builder.spawn(move || work(&theirs, open, &tell)).context("cannot start a thread")?;
        let opened = told.recv_timeout(HANG_TIMEOUT).unwrap_or(Ok(()));
        let spool = Self {
            name: S::NAME.into(),
            capacity: S::QUEUE_CAPACITY,
            max_size: S::QUEUE_SIZE,
            size_of: S::size,
            shared,
            thread: Some(told),
        };
        opened.map(|()| spool).context(subject)
    }

    /// Has `fill` overwrite an item, and queues that. Returns whether there was room. Only a queue that is longer than
    /// ever before needs a new item.
    pub fn send(&mut self, fill: impl FnOnce(&mut T)) -> bool {
        let mut state = lock(&self.shared.state);
        if state.waiting.len() == self.capacity || state.size >= self.max_size {
            state.lost += 1;
            state.warn("it is behind, and what cannot wait is left out");
            return false;
        }
        let mut item = state.spare.pop().unwrap_or_default();
        drop(state);
        fill(&mut item);
        let mut state = lock(&self.shared.state);
        state.size += (self.size_of)(&item);
        state.waiting.push_back(item);
        drop(state);
        self.shared.work.notify_one();
        true
    }
}

impl<T> Spool<T> {
    pub fn status(&self) -> FileStatus {
        let state = lock(&self.shared.state);
        FileStatus { name: self.name.clone(), up: !state.is_failing, lost: state.lost }
    }

    /// What has gone wrong, once for each period of failures.
    pub fn take_warning(&self) -> Option<String> {
        let mut state = lock(&self.shared.state);
        state.notice_hang();
        state.warning.take()
    }

    /// Waits for what is queued, unless the file is hung.
    pub fn finish(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        let mut state = lock(&self.shared.state);
        state.closing = true;
        let deadline = state.busy.unwrap_or_else(Instant::now) + HANG_TIMEOUT;
        drop(state);
        self.shared.work.notify_one();
        // The outcome of a late opening may come first.
        let wait = || thread.recv_timeout(deadline.saturating_duration_since(Instant::now())).err();
        if wait().or_else(wait) == Some(RecvTimeoutError::Timeout) {
            lock(&self.shared.state).warn("it does not answer, and its last part is left out");
        }
    }
}

impl<T> Drop for Spool<T> {
    fn drop(&mut self) {
        self.finish();
    }
}

fn work<S: FileSink>(shared: &Shared<S::Item>, open: impl Fn() -> Result<S>, tell: &Sender<Result<()>>) {
    let mut sink = None;
    let opened = open().map(|opened| sink = Some(opened));
    // `start` may have timed out, and then nobody receives the error.
    if let Err(error) = &opened {
        lock(&shared.state).warn(error);
    }
    let _ = tell.send(opened);

    let mut next = None;
    loop {
        let size = next.as_ref().map_or(0, S::size);
        let outcome = match &mut next {
            Some(item) => sink.take().map_or_else(&open, Ok).and_then(|it| sink.insert(it).write(item)).map(Some),
            None => Ok(sink.as_mut().map(S::maintain)),
        };
        let mut state = lock(&shared.state);
        state.size -= size;
        state.spare.extend(next);
        state.busy = None;
        match outcome {
            Ok(done) => state.is_failing &= done.is_none() || !state.waiting.is_empty(),
            Err(error) => {
                state.lost += 1;
                state.warn(error);
            }
        }
        let is_idle = |state: &mut State<_>| state.waiting.is_empty() && !state.closing;
        (state, _) = shared
            .work
            .wait_timeout_while(state, MAINTENANCE_INTERVAL, is_idle)
            .unwrap_or_else(PoisonError::into_inner);
        (state.busy, next) = (Some(Instant::now()), state.waiting.pop_front());
        if next.is_none() && state.closing {
            return;
        }
    }
}
