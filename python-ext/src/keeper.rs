//! A thread that keeps a feed. An embedded aggregator must take offers while Python does other things.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result, anyhow};
use pyo3::prelude::*;
use rustix::event::{EventfdFlags, eventfd};
use warpmeter::model::snapshot::Detail;
use warpmeter::runtime::feed::Feed;

use crate::{failure, lock};

/// How often an embedded aggregator looks for an agent to give way to, while nobody asks it anything.
const LOOK_FOR_AGENT: Duration = Duration::from_secs(10);
/// How often a caller that waits looks for Ctrl+C.
const LOOK_FOR_SIGNALS: Duration = Duration::from_millis(100);
/// How long the thread's end is waited for.
const PATIENCE: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce(&mut Feed) + Send>;

pub struct Keeper {
    /// The second is closed when the thread has finished.
    channels: Mutex<Option<(Sender<Job>, Receiver<()>)>>,
    bell: Arc<OwnedFd>,
    /// A forked child has this value, and not the thread.
    pid: u32,
}

impl Keeper {
    pub fn start(open: impl FnOnce() -> Feed + Send + 'static) -> Result<Self> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let ((jobs, waiting), (finish, finished), rung) = (mpsc::channel(), mpsc::channel(), bell.clone());
        let work = move || {
            keep(open(), &waiting, &rung);
            drop(finish);
        };
        thread::Builder::new().name("warpmeter".into()).spawn(work).context("cannot start a thread")?;
        Ok(Self { channels: Mutex::new(Some((jobs, finished))), bell, pid: process::id() })
    }

    /// Other Python threads run meanwhile.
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
        self.ring();
        loop {
            let waiting = &mut answer;
            match py.detach(move || waiting.recv_timeout(LOOK_FOR_SIGNALS)) {
                Ok(result) => return result.map_err(failure),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => return Err(failure(anyhow!("the monitor is closed"))),
            }
        }
    }

    /// Returns once an embedded aggregator has left its socket.
    pub fn stop(&self) {
        self.hang_up().inspect(|finished| _ = finished.recv_timeout(PATIENCE));
    }

    fn hang_up(&self) -> Option<Receiver<()>> {
        let (jobs, finished) = (self.pid == process::id()).then(|| lock(&self.channels).take())??;
        drop(jobs);
        self.ring();
        Some(finished)
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.hang_up();
        // In a forked child the channels' locks may be held by a thread that is not there.
        std::mem::forget(std::mem::take(&mut self.channels));
    }
}

fn keep(mut feed: Feed, jobs: &Receiver<Job>, bell: &OwnedFd) {
    loop {
        match jobs.try_recv() {
            Ok(job) => job(&mut feed),
            Err(TryRecvError::Disconnected) => return feed.finish(),
            Err(TryRecvError::Empty) => {
                feed.wait(Instant::now() + LOOK_FOR_AGENT, &[bell.as_fd()]);
                if rustix::io::read(bell, &mut [0; 8]).is_err() && feed.is_embedded() {
                    let _ = feed.read(Detail::Host);
                }
            }
        }
    }
}
