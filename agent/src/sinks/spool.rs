//! A thread and a short queue for each file that is written, because a call into a file system may never return.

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
const PATIENCE: Duration = Duration::from_secs(10);
const BETWEEN_TIDYINGS: Duration = Duration::from_secs(3600);

/// What writes a file. It is made, used and dropped on the spool's thread.
pub trait FileSink {
    /// Its name in metrics.
    const NAME: &str;
    /// The items that may wait for it. Further ones are lost.
    const ROOM: usize;
    type Item: Default + Send + 'static;

    /// After a failure a later item may succeed. The item's buffers are used again.
    fn write(&mut self, item: &mut Self::Item) -> Result<()>;

    /// Called once it is open, and after each hour without an item.
    fn tidy(&mut self) {}
}

#[derive(Debug)]
struct State<T> {
    /// How each complaint begins.
    subject: String,
    waiting: VecDeque<T>,
    spare: Vec<T>,
    /// When the thread began what it is doing.
    busy: Option<Instant>,
    closing: bool,
    lost: u64,
    /// It lasts until all that waited has been written.
    in_trouble: bool,
    complaint: Option<String>,
}

impl<T> State<T> {
    fn complain(&mut self, why: impl Display) {
        if !std::mem::replace(&mut self.in_trouble, true) {
            self.complaint = Some(format!("{}: {why:#}", self.subject));
        }
    }

    fn notice_hang(&mut self) {
        if self.busy.is_some_and(|since| since.elapsed() >= PATIENCE) {
            self.complain("it does not answer, and what cannot wait is left out");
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
    room: usize,
    shared: Arc<Shared<T>>,
    /// Gives the outcome of the first opening, and is closed when the thread has finished.
    thread: Option<Receiver<Result<()>>>,
}

impl<T: Default + Send + 'static> Spool<T> {
    /// Fails if `open` does. One that hangs is left to it, and tried again for each item should it fail in the end.
    pub fn start<S: FileSink<Item = T>>(
        subject: String,
        open: impl Fn() -> Result<S> + Send + 'static,
    ) -> Result<Self> {
        let state = State {
            subject: subject.clone(),
            waiting: VecDeque::with_capacity(S::ROOM),
            spare: Vec::with_capacity(S::ROOM + 1),
            busy: Some(Instant::now()),
            closing: false,
            lost: 0,
            in_trouble: false,
            complaint: None,
        };
        let (shared, (tell, told)) = (Arc::new(Shared { state: state.into(), work: Condvar::new() }), mpsc::channel());
        let theirs = shared.clone();
        let builder = thread::Builder::new().name(S::NAME.into());
        builder.spawn(move || work(&theirs, open, &tell)).context("cannot start a thread")?;
        let opened = told.recv_timeout(PATIENCE).unwrap_or(Ok(()));
        let spool = Self { name: S::NAME.into(), room: S::ROOM, shared, thread: Some(told) };
        opened.map(|()| spool).context(subject)
    }

    /// Has `fill` overwrite an item, and queues that. Returns whether there was room. Only a queue that is longer than
    /// ever before needs a new item.
    pub fn send(&mut self, fill: impl FnOnce(&mut T)) -> bool {
        let mut state = lock(&self.shared.state);
        if state.waiting.len() == self.room {
            state.lost += 1;
            state.complain("it is behind, and what cannot wait is left out");
            return false;
        }
        let mut item = state.spare.pop().unwrap_or_default();
        drop(state);
        fill(&mut item);
        lock(&self.shared.state).waiting.push_back(item);
        self.shared.work.notify_one();
        true
    }
}

impl<T> Spool<T> {
    pub fn status(&self) -> FileStatus {
        let state = lock(&self.shared.state);
        FileStatus { name: self.name.clone(), up: !state.in_trouble, lost: state.lost }
    }

    /// What has gone wrong, once for each period of trouble.
    pub fn take_warning(&self) -> Option<String> {
        let mut state = lock(&self.shared.state);
        state.notice_hang();
        state.complaint.take()
    }

    /// Waits for what is queued, unless the file is hung.
    pub fn finish(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        let mut state = lock(&self.shared.state);
        state.closing = true;
        let deadline = state.busy.unwrap_or_else(Instant::now) + PATIENCE;
        drop(state);
        self.shared.work.notify_one();
        // The outcome of a late opening may come first.
        let wait = || thread.recv_timeout(deadline.saturating_duration_since(Instant::now())).err();
        if wait().or_else(wait) == Some(RecvTimeoutError::Timeout) {
            lock(&self.shared.state).complain("it does not answer, and its last part is left out");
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
    // The start may have stopped waiting.
    opened.as_ref().err().inspect(|error| lock(&shared.state).complain(error));
    let _ = tell.send(opened);

    let mut next = None;
    loop {
        let outcome = match &mut next {
            Some(item) => sink.take().map_or_else(&open, Ok).and_then(|it| sink.insert(it).write(item)).map(Some),
            None => Ok(sink.as_mut().map(S::tidy)),
        };
        let mut state = lock(&shared.state);
        state.spare.extend(next);
        state.busy = None;
        match outcome {
            Ok(done) => state.in_trouble &= done.is_none() || !state.waiting.is_empty(),
            Err(error) => {
                state.lost += 1;
                state.complain(error);
            }
        }
        let is_idle = |state: &mut State<_>| state.waiting.is_empty() && !state.closing;
        (state, _) =
            shared.work.wait_timeout_while(state, BETWEEN_TIDYINGS, is_idle).unwrap_or_else(PoisonError::into_inner);
        (state.busy, next) = (Some(Instant::now()), state.waiting.pop_front());
        if next.is_none() && state.closing {
            return;
        }
    }
}
