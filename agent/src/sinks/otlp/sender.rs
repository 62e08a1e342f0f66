//! A thread that sends a queue in order, and tries again where OTLP's specification allows it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::body::Body;
use super::config::{Endpoint, Signal};
use super::transport::{Failure, TOO_SLOW, Transport, quote};
use crate::format::names;
use crate::model::snapshot::DeliveryCounts;
use crate::os::lock::lock;
use crate::os::memory;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The longest wait that a receiver is granted.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// Attempts after the last snapshot. Someone is waiting for the command to end.
const LAST_ATTEMPTS: usize = 3;

/// What waits to be sent.
pub trait Queue: Default + Send + 'static {
    type Item: Send;

    /// Returns how many items had to be dropped for room.
    fn add(&mut self, items: Vec<Self::Item>) -> usize;
    /// The oldest items, as many as one request may have.
    fn take(&mut self) -> Vec<Self::Item>;
    /// The same items give the same bytes.
    fn encode<'a>(items: &'a [Self::Item], resource: &Resource) -> Body<'a>;
}

#[derive(Debug, Default)]
struct Shared<Q> {
    queue: Q,
    tally: DeliveryCounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trouble {
    Warning,
    Refusal,
    Outage,
}

/// How a round of sending went.
type Outcome = Option<(Trouble, String)>;

#[derive(Debug)]
pub struct Sender<Q> {
    endpoint: Endpoint,
    shared: Arc<Mutex<Shared<Q>>>,
    /// Closing it asks for the last attempts.
    wake: SyncSender<()>,
    /// Closed when the thread has finished.
    outcomes: Receiver<Outcome>,
    /// What the user has been told of since all was well.
    told: Vec<Trouble>,
}

impl<Q: Queue> Sender<Q> {
    pub fn start(endpoint: Endpoint, resource: Resource) -> Result<Self> {
        let ((wake, woken), (report, outcomes)) = (mpsc::sync_channel(1), mpsc::channel());
        let shared = Arc::<Mutex<Shared<Q>>>::default();
        let worker = Worker {
            transport: Transport::new(&endpoint)?,
            endpoint: endpoint.clone(),
            resource,
            shared: shared.clone(),
            report,
            request: None,
            backoff: FIRST_BACKOFF,
            not_before: Instant::now(),
        };
        thread::Builder::new()
            .name("otlp".into())
            .spawn(move || worker.work(&woken))
            .context("cannot start a thread")?;
        Ok(Self { endpoint, shared, wake, outcomes, told: Vec::new() })
    }

    pub fn send(&self, items: Vec<Q::Item>) {
        let mut shared = lock(&self.shared);
        shared.tally.dropped += shared.queue.add(items) as u64;
        let _ = self.wake.try_send(());
    }

    pub fn tally(&self) -> DeliveryCounts {
        lock(&self.shared).tally
    }

    /// What has gone wrong, once for each kind in each spell of trouble.
    pub fn take_warning(&mut self) -> Option<String> {
        loop {
            match self.outcomes.try_recv().ok()? {
                None => self.told.clear(),
                Some((trouble, _)) if self.told.contains(&trouble) => {}
                Some((trouble, why)) => {
                    self.told.push(trouble);
                    return Some(describe(&self.endpoint, trouble, &why));
                }
            }
        }
    }

    /// Waits for what is queued to be sent, but no longer than the timeout. Returns a last complaint.
    pub fn finish(self) -> Option<String> {
        drop(self.wake);
        // The request's own timeout, which gives the better message, should come first.
        let deadline = Instant::now() + self.endpoint.timeout + Duration::from_millis(500);
        let mut last = None;
        loop {
            match self.outcomes.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(outcome) => last = outcome,
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {
                    last.get_or_insert_with(|| (Trouble::Outage, TOO_SLOW.to_owned()));
                    break;
                }
            }
        }
        let news = last.filter(|(trouble, _)| !self.told.contains(trouble));
        news.map(|(trouble, why)| describe(&self.endpoint, trouble, &why))
    }
}

fn describe(endpoint: &Endpoint, trouble: Trouble, why: &str) -> String {
    let what = if endpoint.signal == Signal::Metrics { "metrics" } else { "events" };
    let fate = if trouble == Trouble::Warning { "reached" } else { "did not reach" };
    names::printable(&format!("{what} {fate} {}: {why}", endpoint.name()))
}

struct Worker<Q: Queue> {
    endpoint: Endpoint,
    transport: Transport,
    resource: Resource,
    shared: Arc<Mutex<Shared<Q>>>,
    report: mpsc::Sender<Outcome>,
    /// The items of the one being tried. It never changes, so a receiver that did get it can tell.
    request: Option<Vec<Q::Item>>,
    backoff: Duration,
    /// The receiver has asked for no request before this.
    not_before: Instant,
}

impl<Q: Queue> Worker<Q> {
    fn work(mut self, woken: &Receiver<()>) {
        let mut retry: Option<Instant> = None;
        let until = |retry: Instant| retry.saturating_duration_since(Instant::now());
        while woken.recv_timeout(retry.map_or(Duration::MAX, until)) != Err(RecvTimeoutError::Disconnected) {
            if retry.is_none_or(|retry| retry <= Instant::now()) {
                retry = self.round().map(|wait| Instant::now() + wait);
                // The items were many small blocks, which glibc would keep.
                memory::release_free_pages();
            }
        }
        self.backoff = FIRST_BACKOFF;
        let mut wait = retry.map(|_| self.wait());
        for _ in 0..LAST_ATTEMPTS {
            let Some(time) = wait.filter(|wait| *wait < self.endpoint.timeout) else { break };
            thread::sleep(time);
            wait = self.round();
        }
    }

    /// Sends the queue. Returns how long to wait, if some of it is left.
    fn round(&mut self) -> Option<Duration> {
        let (mut outcome, mut tried) = (None, false);
        while let Some(request) = self.request.take().or_else(|| self.next_request()) {
            tried = true;
            let items = request.len() as u64;
            let answer = self.transport.send(&self.endpoint, Q::encode(&request, &self.resource));
            let (rejected, trouble) = match answer {
                Ok(answer) => {
                    match (answer.rejected_data_points.clamp(0, items as i64) as u64, quote(&answer.error_message)) {
                        (0, words) => {
                            (0, (!words.is_empty()).then(|| (Trouble::Warning, format!("it gave a warning{words}"))))
                        }
                        (count, words) => {
                            let noun = if self.endpoint.signal == Signal::Metrics { "points" } else { "events" };
                            (count, Some((Trouble::Refusal, format!("it refused {count} {noun}{words}"))))
                        }
                    }
                }
                Err(Failure::Refused(why)) => (items, Some((Trouble::Refusal, why))),
                Err(Failure::Unavailable(why, after)) => {
                    outcome = Some((Trouble::Outage, why));
                    self.not_before = Instant::now() + after.unwrap_or_default().min(MAX_RETRY_AFTER);
                    self.request = Some(request);
                    // A certificate that has expired may have been replaced.
                    let _ = Transport::new(&self.endpoint).map(|fresh| self.transport = fresh);
                    break;
                }
            };
            outcome = trouble.or(outcome);
            let tally = &mut lock(&self.shared).tally;
            tally.accepted += items - rejected;
            tally.rejected += rejected;
        }
        let wait = self.request.is_some().then(|| self.wait());
        self.backoff = if wait.is_some() { MAX_BACKOFF.min(self.backoff * 2) } else { FIRST_BACKOFF };
        if tried {
            let _ = self.report.send(outcome);
        }
        wait
    }

    fn next_request(&self) -> Option<Vec<Q::Item>> {
        Some(lock(&self.shared).queue.take()).filter(|items| !items.is_empty())
    }

    fn wait(&self) -> Duration {
        self.backoff.mul_f64(0.5 + fastrand::f64()).max(self.not_before.saturating_duration_since(Instant::now()))
    }
}
