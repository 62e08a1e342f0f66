//! A thread that sends a queue in order. Where OTLP's specification allows a retry, it uses exponential backoff with
//! jitter.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::{Context, Result};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsPartialSuccess;
use opentelemetry_proto::tonic::resource::v1::Resource;

use super::config::{Endpoint, Signal};
use super::outbox::{Outbox, Queue};
use super::transport::{Failure, TOO_SLOW, Transport, quote};
use crate::accounting::handover::{Edit, Handover, WRITE_TIMEOUT};
use crate::format::names;
use crate::model::receipt::Delivery;
use crate::model::snapshot::DeliveryCounts;
use crate::os::lock::lock;
use crate::os::memory;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The longest wait that a receiver is granted.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How often a long backlog is saved while it drains. Each save writes all of it.
const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// Attempts after the last snapshot. Someone is waiting for the command to end.
const LAST_ATTEMPTS: usize = 3;

/// Told what has become of all that was queued, before each request and after each round.
pub type Observer = Box<dyn Fn(Delivery) + Send>;

/// Its lock is taken before the handover file's.
#[derive(Default)]
struct Shared<Q: Queue> {
    outbox: Outbox<Q>,
    handover: Option<Handover>,
    observer: Option<Observer>,
}

impl<Q: Queue> fmt::Debug for Shared<Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outbox.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Problem {
    Warning,
    Refusal,
    Outage,
    Overflow,
}

/// How a round of sending went.
type Outcome = Option<(Problem, String)>;

#[derive(Debug)]
pub struct Sender<Q: Queue> {
    endpoint: Endpoint,
    shared: Arc<Mutex<Shared<Q>>>,
    /// Closing it asks for the last attempts.
    wake: SyncSender<()>,
    /// Closed when the thread has finished.
    outcomes: Receiver<Outcome>,
    /// What the user has been told of since all was well.
    reported: Vec<Problem>,
    /// How many items had been dropped at the last look.
    dropped: u64,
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
            has_progressed: false,
            may_have_arrived: false,
            last_save: Instant::now(),
            backoff: FIRST_BACKOFF,
            not_before: Instant::now(),
        };
        thread::Builder::new()
            .name("otlp".into())
            .spawn(move || worker.work(&woken))
            .context("cannot start a thread")?;
        Ok(Self { endpoint, shared, wake, outcomes, reported: Vec::new(), dropped: 0 })
    }

    /// From now on the outbox is kept in the handover file. `restore` fills it first.
    pub fn keep_in(&self, handover: &Handover, restore: impl FnOnce(&mut Outbox<Q>)) {
        let mut shared = lock(&self.shared);
        restore(&mut shared.outbox);
        shared.handover = Some(handover.clone());
    }

    /// Queues the items. `save` adds to the edit of the handover file that has them, so that the two always agree.
    pub fn send(&self, items: Vec<Q::Item>, observer: Option<Observer>, save: impl FnOnce(&mut Edit<'_>)) {
        let mut shared = lock(&self.shared);
        shared.outbox.add(items);
        shared.observer = observer;
        if let Some(handover) = &shared.handover {
            let mut edit = handover.edit();
            Q::save(&shared.outbox, &mut edit);
            save(&mut edit);
        }
        self.wake();
    }

    /// Starts a round, unless the sender is backing off.
    pub fn wake(&self) {
        let _ = self.wake.try_send(());
    }

    /// One with the same endpoint, for another kind of item.
    pub fn start_another<R: Queue>(&self) -> Result<Sender<R>> {
        Sender::start(self.endpoint.clone(), Resource::default())
    }

    pub fn deliveries(&self) -> DeliveryCounts {
        lock(&self.shared).outbox.deliveries
    }

    /// What has gone wrong, once for each kind in each period of failures.
    pub fn take_warning(&mut self) -> Option<String> {
        let dropped = self.deliveries().dropped;
        if std::mem::replace(&mut self.dropped, dropped) < dropped && !self.reported.contains(&Problem::Overflow) {
            self.reported.push(Problem::Overflow);
            return Some(describe(&self.endpoint, Problem::Overflow, "the backlog is full, so the oldest are dropped"));
        }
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
    /// Whether the outbox has changed since this thread saved it, and when that was.
    has_progressed: bool,
    last_save: Instant,
    /// Whether the receiver may have stored anything since the outbox was last empty.
    may_have_arrived: bool,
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
                retry = self.round(false).map(|wait| Instant::now() + wait);
                // The items were many small blocks, which glibc would keep.
                memory::release_free_pages();
            }
        }
        self.backoff = FIRST_BACKOFF;
        let mut wait = retry.map_or(Some(Duration::ZERO), |_| Some(self.wait()));
        for _ in 0..LAST_ATTEMPTS {
            let Some(time) = wait.filter(|wait| *wait < self.endpoint.timeout) else { break };
            thread::sleep(time);
            wait = self.round(true);
        }
        self.wait_until_saved();
    }

    /// Sends the outbox. Returns how long to wait, if the receiver was unavailable.
    fn round(&mut self, is_last: bool) -> Option<Duration> {
        let (mut outcome, mut tried, mut is_unavailable) = (None, false, false);
        lock(&self.shared).outbox.begin();
        while !is_unavailable && let Some(items) = self.next_request(is_last) {
            tried = true;
            // If these were sent and the agent killed before they are in the file, the next would send their counts
            // again, under other times.
            self.wait_until_saved();
            let began = Instant::now();
            let answer = self.transport.send(&self.endpoint, Q::encode(&items, &self.resource));
            is_unavailable = matches!(answer, Err(Failure::Unavailable(..) | Failure::Unanswered { .. }));
            self.has_progressed |= !is_unavailable;
            self.may_have_arrived |= matches!(answer, Ok(_) | Err(Failure::Unanswered { .. }));
            let problem = self.settle(answer, items.len(), began);
            // No later round would send the halves.
            if is_last && is_unavailable && lock(&self.shared).outbox.keep_to_halved_size(items.len()) {
                is_unavailable = false;
            } else {
                outcome = problem.or(outcome);
            }
        }
        self.save_progress();
        if is_unavailable {
            self.tell_observer(&mut lock(&self.shared), false);
            // A certificate that has expired may have been replaced.
            if let Ok(fresh) = Transport::new(&self.endpoint) {
                self.transport = fresh;
            }
        }
        let wait = is_unavailable.then(|| self.wait());
        self.backoff = if is_unavailable { MAX_BACKOFF.min(self.backoff * 2) } else { FIRST_BACKOFF };
        if tried {
            let _ = self.report.send(outcome);
        }
        wait
    }

    /// New requests are saved before they are sent, so that the next agent would repeat them unchanged.
    fn next_request(&mut self, is_last: bool) -> Option<Arc<Vec<Q::Item>>> {
        let mut shared = lock(&self.shared);
        // What a last round leaves is lost, unless it is handed over.
        let must_keep_order = !is_last || shared.handover.is_some();
        let (are_new, items) = (shared.outbox.make_requests(must_keep_order), shared.outbox.next());
        self.may_have_arrived &= !shared.outbox.is_empty();
        self.tell_observer(&mut shared, items.is_some());
        drop(shared);
        self.has_progressed |= are_new;
        if are_new || self.last_save.elapsed() >= SAVE_INTERVAL {
            self.save_progress();
        }
        items
    }

    /// A request that `is_about_to_be_sent` is in doubt too, since the process may be killed before its answer.
    fn tell_observer(&self, shared: &mut Shared<Q>, is_about_to_be_sent: bool) {
        let Some(observer) = &shared.observer else { return };
        if shared.outbox.is_empty() {
            observer(Delivery::Complete);
            shared.observer = None;
        } else if is_about_to_be_sent || self.may_have_arrived {
            observer(shared.outbox.encode_all(&self.resource).map_or(Delivery::Failed, Delivery::InDoubt));
        } else {
            observer(Delivery::Failed);
        }
    }

    fn save_progress(&mut self) {
        if std::mem::take(&mut self.has_progressed)
            && let Shared { outbox, handover: Some(handover), .. } = &*lock(&self.shared)
        {
            Q::save(outbox, &mut handover.edit());
            self.last_save = Instant::now();
        }
    }

    fn wait_until_saved(&self) {
        let handover = lock(&self.shared).handover.clone();
        handover.iter().for_each(|handover| handover.wait_until_written(WRITE_TIMEOUT));
    }

    /// Tells the outbox what became of a request of `count` items.
    fn settle(
        &mut self,
        answer: Result<ExportMetricsPartialSuccess, Failure>,
        count: usize,
        began: Instant,
    ) -> Outcome {
        let (outbox, has_timed_out) = (&mut lock(&self.shared).outbox, began.elapsed() >= self.endpoint.timeout / 2);
        match answer {
            Ok(answer) => {
                let (rejected, words) =
                    (answer.rejected_data_points.clamp(0, count as i64), quote(&answer.error_message));
                outbox.accepted(rejected as u64);
                let noun = if self.endpoint.signal == Signal::Metrics { "points" } else { "events" };
                match rejected {
                    0 if words.is_empty() => None,
                    0 => Some((Problem::Warning, format!("it gave a warning{words}"))),
                    _ => Some((Problem::Refusal, format!("it refused {rejected} {noun}{words}"))),
                }
            }
            Err(Failure::TooLarge(why)) => (!outbox.too_large()).then_some((Problem::Refusal, why)),
            Err(Failure::Refused(why)) => {
                outbox.refused(false);
                Some((Problem::Refusal, why))
            }
            Err(Failure::Invalid(why)) => {
                outbox.refused(true);
                Some((Problem::Refusal, why))
            }
            Err(Failure::Unavailable(why, after)) => {
                outbox.unavailable(has_timed_out);
                self.not_before = Instant::now() + after.unwrap_or_default().min(MAX_RETRY_AFTER);
                Some((Problem::Outage, why))
            }
            Err(Failure::Unanswered { why, may_be_too_large }) => {
                outbox.unavailable(has_timed_out || may_be_too_large);
                Some((Problem::Outage, why))
            }
        }
    }

    fn wait(&self) -> Duration {
        self.backoff.mul_f64(0.5 + fastrand::f64()).max(self.not_before.saturating_duration_since(Instant::now()))
    }
}
