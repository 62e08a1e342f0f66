//! The loop that joins the sources. Every command that reads the host turns this one.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::control::{Answer, Change};
use crate::health::Judge;
use crate::model::snapshot::{AnomalyLog, Detail, FileOutput, SCHEMA, Snapshot, unix_nanos};
use crate::self_test::Starter;
use crate::sources::Meter;
use crate::sources::gpus::Gpus;
use crate::sources::host::HostSources;
use crate::sources::kubelet::Kubelet;
use crate::sources::processes::Processes;
use crate::sources::socket::Listener;
use crate::sources::worker::Clock;
use crate::sources::workload::Workloads;
use crate::watch::Watch;
use crate::{Host, client};

/// The longest that a first snapshot waits for the sources, once NVML has started.
const PATIENCE: Duration = Duration::from_secs(3);
/// And for that start, which takes a second or two for each GPU that nothing keeps awake.
const NVML_START: Duration = Duration::from_secs(20);
/// The longest that an aggregator stays for clients that are still taking their answer.
const LINGER: Duration = Duration::from_secs(1);
const SHORT_WAIT: Duration = Duration::from_millis(5);
/// A user who asks without pause gets at most one part in this many of the aggregator's time.
const ANSWER_SHARE: u32 = 4;

#[derive(Debug)]
pub struct Aggregator {
    listener: Option<Listener>,
    processes: Processes,
    /// That of the listener and the processes.
    meter: Meter,
    /// With a listener.
    self_test: Option<Starter>,
    workloads: Workloads,
    gpus: Gpus,
    host: HostSources,
    kubelet: Option<Kubelet>,
    judge: Option<Judge>,
    clock: Clock,
    watch: Watch,
    woken: bool,
    next_tick: Instant,
    /// Those who ask earlier wait until then.
    next_answer: Instant,
    /// It is changed in place, so that a reading allocates nothing.
    now: Snapshot,
}

impl Aggregator {
    /// Without a `listener`, it knows of processes only what NVML says.
    pub fn start(listener: Option<Listener>, host: &Host) -> Result<Self> {
        let (clock, mut now) = (Clock::new(host.interval), Snapshot { schema: SCHEMA, ..Snapshot::default() });
        let mut meter = Meter::new("processes");
        meter.measure(|_| {});
        Ok(Self {
            processes: Processes::new(listener.as_ref().and_then(Listener::handover_file), host.most_mapped),
            self_test: listener.is_some().then(|| Starter::new(host)),
            listener,
            meter,
            workloads: Workloads::new(host),
            gpus: Gpus::start(host, &clock).context("cannot start a thread")?,
            host: HostSources::start(host, &clock, &mut now.host).context("cannot start a thread")?,
            kubelet: host.kubelet_socket.clone().map(|socket| Kubelet::start(socket, &clock)).transpose()?,
            judge: host.scope.judges().then(|| Judge::new(host.thresholds.clone())),
            watch: Watch::default(),
            woken: false,
            next_tick: clock.first_tick(),
            next_answer: clock.origin,
            clock,
            now,
        })
    }

    /// Waits until something happens, one of `wake` is readable or `deadline` has come, and does the work.
    /// Returns whether it took a new reading of the host, as it does once in each interval.
    pub fn step(&mut self, deadline: Option<Instant>, wake: &[BorrowedFd<'_>]) -> bool {
        let asked = |this: &Self| this.listener.as_ref().and_then(Listener::asked);
        let until =
            deadline.into_iter().chain(asked(self).map(|_| self.next_answer)).fold(self.next_tick, Instant::min);
        let ticked = self.collect(until.saturating_duration_since(Instant::now()), wake, true);
        self.woken = wake.iter().any(|wake| self.watch.has(wake));
        if let Some(detail) = asked(self).filter(|_| self.next_answer <= Instant::now()) {
            self.answer(detail);
        }
        ticked
    }

    fn collect(&mut self, timeout: Duration, wake: &[BorrowedFd<'_>], may_tick: bool) -> bool {
        self.watch.clear();
        wake.iter().for_each(|wake| self.watch.readable(wake));
        self.listener.iter().for_each(|listener| listener.watch(&mut self.watch));
        self.processes.watch(&mut self.watch);
        self.watch.wait(timeout);

        self.processes.notice(&self.watch);
        if let Some(listener) = &mut self.listener {
            listener.serve(&self.watch, &mut self.meter, |offered, meter| {
                self.processes.take(offered, &mut self.workloads, meter);
                // A short job may be gone by the next regular poll.
                self.gpus.nudge();
            });
        }
        self.host.update(&mut self.now.host);
        let ticks = may_tick && self.next_tick <= Instant::now();
        if ticks {
            self.next_tick = self.clock.next_tick();
            self.host.sample(&mut self.now.host);
        }
        self.gpus.update(&mut self.now);
        self.kubelet.iter_mut().for_each(Kubelet::update);
        self.now.unix_nanos = unix_nanos();
        if let Some(judge) = &mut self.judge {
            judge.judge(&mut self.now, self.clock.origin.elapsed());
        }
        if let Some(self_test) = &mut self.self_test {
            self.processes.new_gpus(|gpu| self_test.meet(gpu));
            self_test.news().into_iter().for_each(|verdicts| self.processes.set_verdicts(verdicts));
        }
        self.processes.settle(&mut self.gpus);
        if let Some(listener) = &mut self.listener {
            listener.change(|change, only| self.processes.change(change, only));
        }
        ticks
    }

    /// Starts the self-test now if this host may need it, and not only when a process does.
    pub fn test_gpus_early(&mut self) {
        self.self_test.iter_mut().for_each(|self_test| _ = self_test.start_if_new());
    }

    fn answer(&mut self, detail: Detail) {
        let began = Instant::now();
        self.read(detail);
        if let Some(listener) = &mut self.listener {
            listener.answer(detail, |user| match user {
                Some(uid) => client::encode(&self.now.of_user(uid)),
                None => client::encode(&self.now),
            });
        }
        self.now.processes = Vec::new();
        self.next_answer = began + began.elapsed() * ANSWER_SHARE;
    }

    /// Takes offers, and answers nobody, until the aggregator is `age` old and each source has been read.
    /// One that is stuck is given up on.
    pub fn warm_up(&mut self, age: Duration) {
        let is_warm = |this: &Self| {
            this.gpus.has_polled() && this.host.have_answered() && this.kubelet.iter().all(Kubelet::has_answered)
        };
        let patience = |this: &Self| this.gpus.started().map_or(NVML_START, |at| at - this.clock.origin + PATIENCE);
        while self.clock.origin.elapsed() < if is_warm(self) { age } else { age.max(patience(self)) } {
            self.collect(SHORT_WAIT, &[], true);
        }
    }

    /// The host as last read, and the processes as they are now. Offers that wait in the socket's queue are taken first.
    pub fn read(&mut self, detail: Detail) -> &Snapshot {
        if !self.host.has_sampled() {
            self.host.sample(&mut self.now.host);
        }
        if detail > Detail::Host {
            // The second round notices which of the processes that the first found have already ended.
            self.collect(Duration::ZERO, &[], false);
            self.collect(Duration::ZERO, &[], false);
            self.meter.measure(|_| self.processes.report(detail, &mut self.now));
            self.gpus.unmeasured(&mut self.workloads, &mut self.now.unmeasured_processes);
        }
        let sources = &mut self.now.sources;
        sources.clear();
        if self.judge.is_some() {
            sources.extend([self.meter.source(), self.workloads.source()]);
            sources[0].up &= self.listener.is_some();
        }
        self.gpus.report(sources);
        self.host.report(sources);
        self.kubelet.iter().for_each(|kubelet| kubelet.report(&mut self.now.devices, sources));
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

    pub fn set_interval(&mut self, interval: Duration) {
        self.clock.set_interval(interval);
        self.next_tick = self.clock.next_tick();
        self.gpus.nudge();
        self.host.nudge();
    }

    /// Tells readers where anomalies are being logged.
    pub fn set_anomaly_log(&mut self, log: Option<AnomalyLog>) {
        self.now.anomaly_log = log;
    }

    /// Tells readers how the files that are written fare.
    pub fn set_files(&mut self, files: impl Iterator<Item = FileOutput>) {
        self.now.files.clear();
        self.now.files.extend(files);
    }

    /// Ends the rows of kernels that have fallen behind. Call it right after a snapshot was exported.
    pub fn end_rows(&mut self) {
        self.processes.end_rows();
    }

    /// Drops the processes that ended `age` ago or earlier.
    pub fn forget_ended(&mut self, age: Duration) {
        self.processes.forget_ended(age);
    }

    /// Answers those who are waiting, and stops listening. The next agent takes all that was last read as exported.
    pub fn finish(mut self) {
        // If this fails, the next agent finds what a killed one leaves.
        let _ = self.processes.hand_over();
        let deadline = Instant::now() + LINGER;
        let is_busy = |listener: &Listener| listener.asked().is_some() || listener.is_replying();
        while Instant::now() < deadline && self.listener.as_ref().is_some_and(is_busy) {
            self.step(Some(deadline), &[]);
        }
    }
}
