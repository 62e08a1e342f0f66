//! Takes over the export of processes whose `warpmeter run --otlp` has gone.
//!
//! Such a process tells the agent that it is exported elsewhere, so that it is not counted twice. Its `run` keeps a
//! connection to the agent open, on which it has passed a file with its [`Receipt`]. When the connection closes, the
//! agent exports whatever the receipt does not cover.
//!
//! The receiver may have stored a request that the `run` got no answer to. In the agent's own series those counts would
//! arrive twice, so if both have the same [`Destination`] the agent repeats the very request, which a back end can drop.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::cumulative::ProcessCounters;
use crate::model::receipt::{Destination, EncodedRequest, InDoubt, MAX_RECEIPT_BYTES, Receipt};
use crate::os::lease::Lease;
use crate::os::poll::PollSet;

/// The most connections of one user that are kept.
const MAX_RUNS: usize = 256;
/// How long a process that no receipt lists waits for one, if its user has no `run`. One may be about to reconnect.
const WAIT_FOR_RUN: Duration = Duration::from_secs(3);
/// The same if its user has one, which may be slow.
const WAIT_FOR_RECEIPT: Duration = Duration::from_secs(30);
const MIN_REREAD_INTERVAL: Duration = Duration::from_secs(1);

/// A `run` that has connected.
#[derive(Debug)]
pub(crate) struct Run {
    uid: u32,
    /// `None` once it has gone.
    connection: Option<(UnixStream, File)>,
    receipt: Receipt,
    /// It has proved that it sends where the agent does.
    shares_destination: bool,
}

impl Run {
    /// `None` unless the file is in memory. Reading any other might block.
    pub fn new(uid: u32, stream: UnixStream, file: File) -> Option<Self> {
        rustix::fs::fcntl_get_seals(&file).ok()?;
        Some(Self { uid, connection: Some((stream, file)), receipt: Receipt::default(), shares_destination: false })
    }

    /// A receipt that is being rewritten does not parse, and the last one stays.
    fn reread(&mut self) {
        let Some((_, file)) = &self.connection else { return };
        let mut bytes = vec![0; file.metadata().map_or(0, |found| found.len().min(MAX_RECEIPT_BYTES)) as usize];
        if let Some(receipt) = file.read_exact_at(&mut bytes, 0).ok().and_then(|()| Receipt::decode(&bytes)) {
            self.receipt = receipt;
        }
    }

    /// A `run` hears its own user's processes, and root's.
    fn may_export(&self, process: &ProcessCounters) -> bool {
        [self.uid, 0].contains(&process.uid)
    }
}

#[derive(Debug)]
enum State {
    /// Its `run` may still export it.
    Waiting,
    /// It has ended, and its `run` has delivered its last counts.
    Delivered,
    /// With the counts that its `run` delivered.
    TakenOver(Arc<ProcessCounters>),
}

#[derive(Debug, Default)]
pub(super) struct Takeovers {
    runs: Vec<Run>,
    /// By instance, with the time of the last change.
    states: HashMap<u64, (State, Instant)>,
    last_reread: Option<Instant>,
    destination: Option<Destination>,
    /// Those of `run`s that have gone, until the OTLP sink takes them.
    requests_in_doubt: Vec<EncodedRequest>,
}

impl Takeovers {
    pub fn new(destination: Option<Destination>) -> Self {
        Self { destination, ..Self::default() }
    }

    pub fn take_requests_in_doubt(&mut self) -> Vec<EncodedRequest> {
        std::mem::take(&mut self.requests_in_doubt)
    }

    pub fn add_run(&mut self, mut run: Run) {
        if self.runs.iter().filter(|other| other.uid == run.uid).count() < MAX_RUNS {
            run.reread();
            run.shares_destination =
                self.destination.is_some_and(|ours| Lease::is_held(&ours.lease_name(&run.receipt.nonce)));
            self.runs.push(run);
        }
    }

    /// Notes the offer of a process that says that it is exported elsewhere.
    pub fn expect(&mut self, instance: u64) {
        if !matches!(self.states.get(&instance), Some((State::TakenOver(_), _))) {
            self.states.insert(instance, (State::Waiting, Instant::now()));
        }
    }

    /// Notes a process that the last agent may have taken over.
    pub fn resume(&mut self, process: &ProcessCounters) {
        if let Some(sent) = &process.sent_by_run {
            self.states.insert(process.instance, (State::TakenOver(sent.clone()), Instant::now()));
        }
    }

    pub fn watch(&self, poll_set: &mut PollSet) {
        self.runs.iter().flat_map(|run| &run.connection).for_each(|(stream, _)| poll_set.hung_up(stream));
    }

    /// Returns whether a `run` has gone.
    pub fn handle_events(&mut self, ready: &PollSet) -> bool {
        let mut has_gone = false;
        for run in self.runs.iter_mut().filter(|run| run.connection.as_ref().is_some_and(|(it, _)| ready.has(it))) {
            run.reread();
            (run.connection, has_gone) = (None, true);
            if run.shares_destination
                && let Some(InDoubt { requests, finished, sent }) = run.receipt.in_doubt.take()
            {
                (run.receipt.finished, run.receipt.sent) = (finished, sent);
                self.requests_in_doubt.extend(requests);
            }
        }
        has_gone
    }

    /// If a process that is exported elsewhere is now ours to export, returns what its `run` has delivered.
    pub fn review(&mut self, process: &ProcessCounters) -> Option<Arc<ProcessCounters>> {
        let waiting = (State::Waiting, Instant::now());
        let (mut state, mut since) = self.states.remove(&process.instance).unwrap_or(waiting);
        // A `run` that was suspended when the agent started has come back.
        if matches!(state, State::TakenOver(_)) && self.run_of(process).is_some_and(|run| run.connection.is_some()) {
            state = State::Waiting;
        }
        if let State::Waiting = state {
            let needs_news = !process.running || self.run_of(process).is_none();
            if needs_news && self.last_reread.is_none_or(|last| last.elapsed() >= MIN_REREAD_INTERVAL) {
                self.runs.iter_mut().for_each(Run::reread);
                self.last_reread = Some(Instant::now());
            }
            if let Some(decided) = self.decide(process, since.elapsed()) {
                (state, since) = (decided, Instant::now());
            }
        }
        let sent = if let State::TakenOver(sent) = &state { Some(sent.clone()) } else { None };
        self.states.insert(process.instance, (state, since));
        sent
    }

    /// Call it when every process has been reviewed.
    pub fn forget_gone_runs(&mut self) {
        self.runs.retain(|run| run.connection.is_some());
    }

    fn run_of(&self, process: &ProcessCounters) -> Option<&Run> {
        self.runs.iter().find(|run| run.may_export(process) && run.receipt.followed.contains(&process.instance))
    }

    /// `None` if it must wait on.
    fn decide(&self, process: &ProcessCounters, waited: Duration) -> Option<State> {
        let Some(run) = self.run_of(process) else {
            let has_run = self.runs.iter().any(|run| run.may_export(process) && run.connection.is_some());
            // A `run` that ended while no agent was listening may have sent all of an older process's past.
            let sent = || if process.predates_aggregator { process.clone() } else { ProcessCounters::default() };
            let timeout = if has_run { WAIT_FOR_RECEIPT } else { WAIT_FOR_RUN };
            // One that has not reconnected may be suspended, along with its `run`.
            let is_absent = !process.running && process.ended_unix_nanos.is_none();
            return (waited >= timeout && !is_absent).then(|| State::TakenOver(Arc::new(sent())));
        };
        if run.receipt.finished.contains(&process.instance) {
            return Some(State::Delivered);
        }
        let sent = || run.receipt.sent.iter().find(|sent| sent.instance == process.instance).cloned();
        run.connection.is_none().then(|| State::TakenOver(Arc::new(sent().unwrap_or_default())))
    }

    /// Whether an ended process must stay, because it may be taken over or was less than `lag` ago.
    pub fn holds(&self, instance: u64, lag: Duration) -> bool {
        match self.states.get(&instance) {
            Some((State::Waiting, _)) => true,
            Some((State::TakenOver(_), since)) => since.elapsed() < lag,
            Some((State::Delivered, _)) | None => false,
        }
    }

    pub fn forget(&mut self, instance: u64) {
        self.states.remove(&instance);
    }
}
