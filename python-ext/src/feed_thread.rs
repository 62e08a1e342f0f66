//! A thread that owns a feed. An embedded aggregator must take offers while Python does other things.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result, anyhow};
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};
use warpmeter::model::snapshot::Detail;
use warpmeter::os::lock::lock;
use warpmeter::runtime::feed::Feed;

use crate::errors::failure;

/// How often an embedded aggregator looks for an agent to give way to, while nobody asks it anything.
const AGENT_POLL_INTERVAL: Duration = Duration::from_secs(10);
/// How often a caller that waits looks for Ctrl+C.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long the thread's end is waited for.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce(&mut Feed) + Send>;

pub struct FeedThread {
    /// The second is closed when the thread has finished.
    channels: Mutex<Option<(Sender<Job>, Receiver<()>)>>,
    /// An eventfd that interrupts the thread's wait.
    wake_event: Arc<OwnedFd>,
    /// The process that started the thread. A forked child inherits this structure, but not the thread.
    pid: u32,
}

impl FeedThread {
    pub fn start(open: impl FnOnce() -> Feed + Send + 'static) -> Result<Self> {
        let wake_event = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((jobs, waiting), (finish, finished), their_event) = (mpsc::channel(), mpsc::channel(), wake_event.clone());
        let work = move || {
            serve(open(), &waiting, &their_event);
            drop(finish);
        };
        thread::Builder::new().name("warpmeter".into()).spawn(work).context("cannot start a thread")?;
        Ok(Self { channels: Mutex::new(Some((jobs, finished))), wake_event, pid: process::id() })
    }

    /// Runs `job` on the thread, and waits for it with the GIL released.
    pub fn ask<T: Send + 'static>(
        &self,
        py: Python<'_>,
        job: impl FnOnce(&mut Feed) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        if self.pid != process::id() {
            return Err(failure(anyhow!("this monitor belongs to the process that forked this one; make another")));
        }
        let (reply, mut answer) = mpsc::channel();
        let job: Job = Box::new(move |feed| _ = reply.send(job(feed)));
        // A job that is not sent is dropped, and its channel with it.
        let _ = lock(&self.channels).as_ref().map(move |(jobs, _)| jobs.send(job));
        self.wake();
        loop {
            let waiting = &mut answer;
            match py.detach(move || waiting.recv_timeout(SIGNAL_POLL_INTERVAL)) {
                Ok(result) => return result.map_err(failure),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => return Err(failure(anyhow!("the monitor is closed"))),
            }
        }
    }

    /// Returns once an embedded aggregator has left its socket.
    pub fn stop(&self) {
        if let Some(finished) = self.hang_up() {
            let _ = finished.recv_timeout(STOP_TIMEOUT);
        }
    }

    fn hang_up(&self) -> Option<Receiver<()>> {
        if self.pid != process::id() {
            return None;
        }
        let (jobs, finished) = lock(&self.channels).take()?;
        drop(jobs);
        self.wake();
        Some(finished)
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.wake_event, &1_u64.to_ne_bytes());
    }
}

impl Drop for FeedThread {
    fn drop(&mut self) {
        self.hang_up();
        // In a forked child the channels' locks may be held by a thread that is not there.
        std::mem::forget(std::mem::take(&mut self.channels));
    }
}

fn serve(mut feed: Feed, jobs: &Receiver<Job>, wake_event: &OwnedFd) {
    loop {
        match jobs.try_recv() {
            Ok(job) => job(&mut feed),
            Err(TryRecvError::Disconnected) => return feed.finish(),
            Err(TryRecvError::Empty) => {
                feed.wait(Instant::now() + AGENT_POLL_INTERVAL, &[wake_event.as_fd()]);
                let was_woken = rustix::io::read(wake_event, &mut [0; 8]).is_ok();
                if !was_woken && feed.is_embedded() {
                    let _ = feed.read(Detail::Host);
                }
            }
        }
    }
}
