//! The loop that joins the sources into one snapshot. Every command that reads the host runs it.
//!
//! It is a single-threaded event loop around `poll(2)`. Whatever can block is on another thread, and hands its results
//! over a channel. The snapshot is changed in place, so a reading allocates nothing in the steady state.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use crate::accounting::handover::{Edit, Handover, WRITE_TIMEOUT};
use crate::analysis::health::HealthEvaluator;
use crate::config::AggregatorConfig;
use crate::ipc::protocol;
use crate::ipc::server::Listener;
use crate::model::control::{Answer, Change};
use crate::model::receipt::EncodedRequest;
use crate::model::snapshot::{AnomalyLog, Detail, Device, FileStatus, SCHEMA, Snapshot, SourceStatus, unix_nanos};
use crate::os::poll::PollSet;
use crate::os::process;
use crate::self_test::Runner;
use crate::sinks::Snapshots;
use crate::sources::Sources;
use crate::sources::clock::Clock;
use crate::sources::health::SourceHealth;
use crate::sources::processes::Processes;
use crate::sources::workload::Workloads;

/// The longest that a first snapshot waits for the sources, once NVML has started.
const SOURCES_TIMEOUT: Duration = Duration::from_secs(3);
/// The longest that it waits for NVML's start, which takes a second or two for each GPU that nothing keeps awake.
const NVML_START_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest that an aggregator stays for clients that are still taking their answer.
const LINGER_TIMEOUT: Duration = Duration::from_secs(1);
/// The age until which a verdict that is open is waited for.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(8);
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const WARM_UP_POLL_INTERVAL: Duration = Duration::from_millis(5);
/// A user who asks without pause gets at most one part in this many of the aggregator's time.
const ANSWER_SHARE: u32 = 4;

#[derive(Debug)]
pub struct Aggregator {
    listener: Option<Listener>,
    /// `None` for an aggregator that is not the host's agent.
    handover: Option<Handover>,
    processes: Processes,
    /// That of the listener and the processes.
    processes_health: SourceHealth,
    /// `None` without a listener.
    self_test: Option<Runner>,
    workloads: Workloads,
    sources: Sources,
    /// `None` for a scope without processes and health.
    evaluator: Option<HealthEvaluator>,
    clock: Clock,
    poll_set: PollSet,
    woken: bool,
    next_tick: Instant,
    /// Clients that ask earlier wait until then.
    next_answer: Instant,
    stalled_seconds: f64,
    next_stall_check: Instant,
    now: Snapshot,
}

impl Aggregator {
    /// Without a `listener`, it knows of processes only what NVML says.
    pub fn start(listener: Option<Listener>, config: &AggregatorConfig) -> Result<Self> {
        let clock = Clock::new(config.interval);
        let mut now = Snapshot { schema: SCHEMA, pid_namespace: process::pid_namespace(), ..Snapshot::default() };
        let handover = listener.as_ref().and_then(Listener::agent_socket).map(Handover::open).transpose()?;
        let started = listener.as_ref().map_or_else(Instant::now, |listener| listener.opened);
        let mut processes = Processes::new(config.max_mapped, config.otlp_destination, started);
        if let Some(handover) = &handover {
            processes.restore(handover);
            // From now on the file says that its agent has not stopped cleanly.
            processes.report(Detail::Counters, &mut now);
            processes.save(&mut handover.edit(), &now.counters, false);
        }
        let sources = Sources::start(config, &clock, handover.as_ref(), &mut now).context("cannot start a thread")?;
        Ok(Self {
            handover,
            processes,
            processes_health: SourceHealth::up(SourceStatus::PROCESSES),
            self_test: if listener.is_some() { Some(Runner::new(config)) } else { None },
            listener,
            workloads: Workloads::new(config),
            sources,
            evaluator: if config.scope.evaluates_health() {
                Some(HealthEvaluator::new(config.thresholds.clone()))
            } else {
                None
            },
            poll_set: PollSet::default(),
            woken: false,
            next_tick: clock.first_tick(),
            next_answer: clock.origin,
            stalled_seconds: config.thresholds.stalled_seconds,
            next_stall_check: clock.origin,
            clock,
            now,
        })
    }

    /// Waits until something happens, one of `wake` is readable or `deadline` has come, and does the work.
    /// Returns whether it took a new reading of the host, as it does once in each interval.
    pub fn step(&mut self, deadline: Option<Instant>, wake: &[BorrowedFd<'_>]) -> bool {
        let mut until = deadline.map_or(self.next_tick, |deadline| deadline.min(self.next_tick));
        if self.asked().is_some() {
            until = until.min(self.next_answer);
        }
        let ticked = self.collect(until.saturating_duration_since(Instant::now()), wake, true);
        self.woken = wake.iter().any(|wake| self.poll_set.has(wake));
        if let Some(detail) = self.asked()
            && self.next_answer <= Instant::now()
        {
            self.answer(detail);
        }
        ticked
    }

    fn asked(&self) -> Option<Detail> {
        self.listener.as_ref()?.asked()
    }

    /// Waits for events, and brings the snapshot up to date with them. Returns whether there was a tick.
    fn collect(&mut self, timeout: Duration, wake: &[BorrowedFd<'_>], may_tick: bool) -> bool {
        self.poll_set.clear();
        wake.iter().for_each(|wake| self.poll_set.readable(wake));
        if let Some(listener) = &self.listener {
            listener.watch(&mut self.poll_set);
        }
        self.processes.watch(&mut self.poll_set);
        self.poll_set.wait(timeout);

        self.processes.handle_events(&self.poll_set);
        if let Some(listener) = &mut self.listener {
            listener.serve(&self.poll_set, &mut self.processes_health, |offered, health| {
                self.processes.take(offered, &mut self.workloads, health);
                // A short job may be gone by the next regular poll.
                self.sources.gpus.refresh_now();
            });
            listener.take_runs().for_each(|run| self.processes.add_run(run));
            // The handover file may have gone with the socket.
            self.processes.needs_saving |= listener.repair(&mut self.processes_health);
        }
        let is_tick = may_tick && self.next_tick <= Instant::now();
        if is_tick {
            self.next_tick = self.clock.next_tick();
        }
        self.sources.update(is_tick, &mut self.now);
        self.now.unix_nanos = unix_nanos();
        self.now.monotonic_nanos =
            Duration::try_from(clock_gettime(ClockId::Monotonic)).ok().map(|it| it.as_nanos() as u64);
        if self.next_stall_check <= Instant::now() {
            self.next_stall_check = Instant::now() + STALL_CHECK_INTERVAL;
            self.processes.find_stalls(self.stalled_seconds);
        }
        if let Some(evaluator) = &mut self.evaluator {
            evaluator.set_stalled(self.processes.stalled_devices());
            evaluator.evaluate(&mut self.now, self.clock.origin.elapsed());
        }
        if let Some(self_test) = &mut self.self_test {
            self.processes.new_gpus(|gpu| self_test.on_new_gpu(gpu));
            if let Some(verdicts) = self_test.take_verdicts() {
                self.processes.change_base_settings(|settings| settings.verdicts = verdicts);
            }
        }
        self.processes.update_holdings(&mut self.sources.gpus);
        if let Some(listener) = &mut self.listener {
            listener.change(|change, only| self.processes.change(change, only));
            listener.release(|time| self.sources.gpus.release(time));
        }
        is_tick
    }

    /// Starts the self-test now if this host may need it, and not only when a process does.
    pub fn test_gpus_early(&mut self) {
        if let Some(self_test) = &mut self.self_test {
            self_test.start_if_new();
        }
    }

    fn answer(&mut self, detail: Detail) {
        let began = Instant::now();
        self.read(detail);
        if let Some(listener) = &mut self.listener {
            listener.answer(detail, |user| match user {
                Some(uid) => protocol::encode(&self.now.of_user(uid)),
                None => protocol::encode(&self.now),
            });
        }
        self.now.processes = Vec::new();
        self.next_answer = began + began.elapsed() * ANSWER_SHARE;
    }

    /// Takes offers, and answers nobody, until the aggregator is `age` old and each source has been read.
    /// One that is stuck is given up on.
    pub fn warm_up(&mut self, age: Duration) {
        while self.clock.origin.elapsed() < age.max(self.age_for_sources()) {
            self.collect(WARM_UP_POLL_INTERVAL, &[], true);
        }
        // The first search for hangs came before any process had connected.
        self.next_stall_check = Instant::now();
    }

    /// Goes on reading while a GPU's verdict is open, for a command that looks only once. A GPU that is throttled at
    /// the start needs some seconds to be called so.
    pub fn settle(&mut self) {
        let is_open = |gpu: &Device| gpu.state.answers() && gpu.health.is_none();
        while self.evaluator.is_some() && self.now.gpus().any(is_open) && self.clock.origin.elapsed() < SETTLE_TIMEOUT {
            self.step(None, &[]);
        }
    }

    /// The age until which sources that have not answered are waited for.
    fn age_for_sources(&self) -> Duration {
        if self.sources.have_answered() {
            return Duration::ZERO;
        }
        self.sources.gpus.last_progress().map_or(NVML_START_TIMEOUT, |at| at - self.clock.origin + SOURCES_TIMEOUT)
    }

    /// The host as last read, and the processes as they are now. Offers that wait in the socket's queue are taken
    /// first.
    pub fn read(&mut self, detail: Detail) -> &Snapshot {
        self.sources.ensure_sampled(&mut self.now);
        if detail > Detail::Host {
            // The second round notices which of the processes that the first found have already ended.
            self.collect(Duration::ZERO, &[], false);
            self.collect(Duration::ZERO, &[], false);
            self.processes_health.measure(|_| self.processes.report(detail, &mut self.now));
            self.sources.gpus.unmeasured(&mut self.workloads, &mut self.now.unmeasured_processes);
        }
        self.now.sources.clear();
        if self.evaluator.is_some() {
            let mut processes = self.processes_health.status();
            processes.up &= self.listener.as_ref().is_some_and(Listener::is_reachable);
            self.now.sources.extend([processes, self.workloads.status()]);
        }
        self.sources.report(&mut self.now);
        &self.now
    }

    /// A whole reading, to keep.
    pub fn snapshot(&mut self) -> Snapshot {
        self.read(Detail::Kernels);
        let processes = std::mem::take(&mut self.now.processes);
        Snapshot { processes, ..self.now.clone() }
    }

    /// Whether one of `wake` was readable in the last [`Self::step`].
    pub fn was_woken(&self) -> bool {
        self.woken
    }

    /// Changes settings, as an operator may.
    pub fn change(&mut self, change: &Change) -> Answer {
        self.processes.change(change, None)
    }

    /// Asks every process for windows of hardware counters.
    pub fn ask_for_hardware_counters(&mut self) {
        self.processes.change_base_settings(|settings| settings.hardware_counters = Some(true));
    }

    /// Those of the processes that it follows.
    pub fn instances(&self) -> impl ExactSizeIterator<Item = u64> {
        self.processes.instances()
    }

    pub fn set_interval(&mut self, interval: Duration) {
        self.clock.set_interval(interval);
        self.next_tick = self.clock.next_tick();
        self.sources.refresh_now();
    }

    /// Ends the rows of kernels that fell behind `lag` ago or earlier. That is no time right after an export.
    pub fn end_rows(&mut self, lag: Duration) {
        self.processes.end_rows(lag);
    }

    /// Shows a process for `keep_whole` after it has ended, and exports it for `lag` if that is longer. Returns how
    /// many it has dropped.
    pub fn forget_ended(&mut self, keep_whole: Duration, lag: Duration) -> usize {
        self.processes.forget_ended(keep_whole, lag)
    }

    pub(super) fn handover(&self) -> Option<&Handover> {
        self.handover.as_ref()
    }

    /// Whether the handover file lacks something that only [`Self::save_now`] would give it.
    pub(super) fn needs_saving(&self) -> bool {
        (self.processes.needs_saving || self.sources.gpus.needs_saving()) && self.handover.is_some()
    }

    /// Reads the processes, and saves them.
    pub(super) fn save_now(&mut self) {
        self.read(Detail::Counters);
        drop(self.save_in_edit());
    }

    /// Saves the processes as last read. They are written when the edit is dropped, unless it is deferred.
    fn save_in_edit(&mut self) -> Option<Edit<'_>> {
        let mut edit = self.handover.as_ref()?.edit();
        self.processes.save(&mut edit, &self.now.counters, false);
        self.processes.needs_saving = false;
        self.sources.gpus.save(&mut edit, false);
        Some(edit)
    }

    /// Saves the processes as last read, answers those who are waiting, and stops listening.
    pub fn finish(mut self) {
        if let Some(handover) = &self.handover {
            let mut edit = handover.edit();
            self.processes.save(&mut edit, &self.now.counters, true);
            self.sources.gpus.save(&mut edit, true);
            drop(edit);
            handover.wait_until_written(WRITE_TIMEOUT);
        }
        let deadline = Instant::now() + LINGER_TIMEOUT;
        let is_busy = |listener: &Listener| listener.asked().is_some() || listener.is_replying();
        while Instant::now() < deadline && self.listener.as_ref().is_some_and(is_busy) {
            self.step(Some(deadline), &[]);
        }
    }
}

impl Snapshots for Aggregator {
    fn latest(&self) -> &Snapshot {
        &self.now
    }

    fn read(&mut self, detail: Detail) -> &Snapshot {
        Self::read(self, detail)
    }

    fn snapshot(&mut self) -> Snapshot {
        Self::snapshot(self)
    }

    fn save(&mut self) {
        if let Some(edit) = self.save_in_edit() {
            edit.defer();
        }
    }

    fn take_requests_in_doubt(&mut self) -> Vec<EncodedRequest> {
        self.processes.take_requests_in_doubt()
    }

    fn report_loss(&mut self, what: &str) {
        self.processes_health.fail(what);
    }

    fn can_hear_processes(&self) -> bool {
        self.listener.as_ref().is_none_or(Listener::is_reachable)
    }

    fn set_anomaly_log(&mut self, log: AnomalyLog) {
        self.now.anomaly_log = Some(log);
    }

    fn set_file_status(&mut self, status: FileStatus) {
        match self.now.files.iter_mut().find(|file| file.name == status.name) {
            Some(file) => *file = status,
            None => self.now.files.push(status),
        }
    }
}
