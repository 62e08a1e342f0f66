//! A thread that sends a queue in order. Where OTLP's specification allows a retry, it uses exponential backoff with
//! jitter.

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
    deliveries: DeliveryCounts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Problem {
    Warning,
    Refusal,
    Outage,
}

/// How a round of sending went.
type Outcome = Option<(Problem, String)>;

#[derive(Debug)]
pub struct Sender<Q> {
    endpoint: Endpoint,
    shared: Arc<Mutex<Shared<Q>>>,
    /// Closing it asks for the last attempts.
    wake: SyncSender<()>,
    /// Closed when the thread has finished.
    outcomes: Receiver<Outcome>,
    /// What the user has been told of since all was well.
    reported: Vec<Problem>,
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
        Ok(Self { endpoint, shared, wake, outcomes, reported: Vec::new() })
    }

    pub fn send(&self, items: Vec<Q::Item>) {
        let mut shared = lock(&self.shared);
        shared.deliveries.dropped += shared.queue.add(items) as u64;
        let _ = self.wake.try_send(());
    }

    pub fn deliveries(&self) -> DeliveryCounts {
        lock(&self.shared).deliveries
    }

    /// What has gone wrong, once for each kind in each period of failures.
    pub fn take_warning(&mut self) -> Option<String> {
        loop {
            match self.outcomes.try_recv().ok()? {
                None => self.reported.clear(),
                Some((problem, _)) if self.reported.contains(&problem) => {}
                Some((problem, why)) => {
                    self.reported.push(problem);
                    return Some(describe(&self.endpoint, problem, &why));
                }
            }
        }
    }

    /// Waits for what is queued to be sent, but no longer than the timeout. Returns a last warning.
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
                    last.get_or_insert_with(|| (Problem::Outage, TOO_SLOW.to_owned()));
                    break;
                }
            }
        }
        let unreported = last.filter(|(problem, _)| !self.reported.contains(problem));
        unreported.map(|(problem, why)| describe(&self.endpoint, problem, &why))
    }
}

fn describe(endpoint: &Endpoint, problem: Problem, why: &str) -> String {
    let what = if endpoint.signal == Signal::Metrics { "metrics" } else { "events" };
    let fate = if problem == Problem::Warning { "reached" } else { "did not reach" };
    names::printable(&format!("{what} {fate} {}: {why}", endpoint.name()))
}

struct Worker<Q: Queue> {
    endpoint: Endpoint,
    transport: Transport,
    resource: Resource,
    shared: Arc<Mutex<Shared<Q>>>,
    report: mpsc::Sender<Outcome>,
    /// The items of the request that is being tried. A retry has the same bytes, so a receiver can drop duplicates.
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
            let (rejected, problem) = match answer {
                Ok(answer) => {
                    match (answer.rejected_data_points.clamp(0, items as i64) as u64, quote(&answer.error_message)) {
                        (0, words) if words.is_empty() => (0, None),
                        (0, words) => (0, Some((Problem::Warning, format!("it gave a warning{words}")))),
                        (count, words) => {
                            let noun = if self.endpoint.signal == Signal::Metrics { "points" } else { "events" };
                            (count, Some((Problem::Refusal, format!("it refused {count} {noun}{words}"))))
                        }
                    }
                }
                Err(Failure::Refused(why) | Failure::TooLarge(why)) => (items, Some((Problem::Refusal, why))),
                Err(Failure::Unavailable(why, after)) => {
                    outcome = Some((Problem::Outage, why));
                    self.not_before = Instant::now() + after.unwrap_or_default().min(MAX_RETRY_AFTER);
                    self.request = Some(request);
                    // A certificate that has expired may have been replaced.
                    if let Ok(fresh) = Transport::new(&self.endpoint) {
                        self.transport = fresh;
                    }
                    break;
                }
            };
            outcome = problem.or(outcome);
            let deliveries = &mut lock(&self.shared).deliveries;
            deliveries.accepted += items - rejected;
            deliveries.rejected += rejected;
        }
        let wait = if self.request.is_some() { Some(self.wait()) } else { None };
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
