//! Sources on threads of their own, because a call into a stuck driver or file system never returns.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Meter;
use crate::model::snapshot::{Source, Text};

/// Readings expire when the next is this much overdue.
const GRACE: Duration = Duration::from_secs(5);
/// The least time from a round to one that is asked for early.
const MIN_GAP: Duration = Duration::from_millis(50);
/// How long before the aggregator's own reading the workers start theirs.
const LEAD: Duration = Duration::from_millis(100);
/// What is slow to read is read at one interval in this many, but at least every `SLOWEST`.
const SLOW_INTERVALS: u32 = 10;
const SLOWEST: Duration = Duration::from_secs(30);
const COSTLY_INTERVALS: u32 = 5;
const SLOWEST_COSTLY: Duration = Duration::from_secs(5);
/// The rounds that go back and forth between a worker and the aggregator.
const ROUNDS: usize = 3;

/// The moments at which everything is read. They do not drift.
#[derive(Clone, Debug)]
pub struct Clock {
    pub origin: Instant,
    nanos: Arc<AtomicU64>,
}

impl Clock {
    pub fn new(interval: Duration) -> Self {
        let clock = Self { origin: Instant::now(), nanos: Arc::default() };
        clock.set_interval(interval);
        clock
    }

    pub fn set_interval(&self, interval: Duration) {
        self.nanos.store((interval.as_nanos() as u64).max(1), Relaxed);
    }

    pub fn interval(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    /// The time between readings that are costly, but are watched. It is less by half an interval, for a late round.
    pub fn costly_interval(&self) -> Duration {
        (self.interval() * COSTLY_INTERVALS).min(SLOWEST_COSTLY).saturating_sub(self.interval() / 2)
    }

    pub fn slow_interval(&self) -> Duration {
        (self.interval() * SLOW_INTERVALS).min(SLOWEST).max(self.interval())
    }

    /// When the aggregator first reads. A shorter time would hold too few of the processors' ticks.
    pub fn first_tick(&self) -> Instant {
        let lead = LEAD.min(self.interval() / 2);
        self.origin + lead + if lead < LEAD { self.interval() } else { Duration::ZERO }
    }

    pub fn next_tick(&self) -> Instant {
        self.next(self.first_tick(), self.interval())
    }

    fn next(&self, first: Instant, period: Duration) -> Instant {
        let Some(since) = Instant::now().checked_duration_since(first) else { return first };
        first + since + period - Duration::from_nanos((since.as_nanos() % period.as_nanos()) as u64)
    }
}

pub trait Probe: Send + 'static {
    type Readings: Default + Send;

    /// That of its main source.
    fn meter(&self) -> &Meter;

    /// Overwrites the readings of an earlier round, adds its sources, and returns the time between rounds.
    fn read(&mut self, readings: &mut Self::Readings, sources: &mut Vec<Source>) -> Duration;
}

#[derive(Debug)]
struct Round<T> {
    readings: T,
    sources: Vec<Source>,
    at: Instant,
    period: Duration,
}

#[derive(Debug)]
pub struct Worker<T> {
    full: Receiver<Round<T>>,
    spare: SyncSender<Round<T>>,
    nudges: SyncSender<()>,
    sources: Vec<Source>,
    /// When the latest round ended, and when it expires.
    latest: Option<(Instant, Instant)>,
    silence: Text,
}

impl<T: Default + Send + 'static> Worker<T> {
    /// `silence` is what to say while it does not answer.
    pub fn start(silence: &str, clock: &Clock, probe: impl Probe<Readings = T>) -> io::Result<Self> {
        let ((results, full), (spare, spares)) = (mpsc::sync_channel(ROUNDS), mpsc::sync_channel(ROUNDS));
        for _ in 0..ROUNDS {
            let _ = spare.send(Round { readings: T::default(), sources: Vec::new(), at: clock.origin, period: GRACE });
        }
        let ((nudges, nudged), clock) = (mpsc::sync_channel(1), clock.clone());
        let source = probe.meter().source();
        let builder = thread::Builder::new().name(source.name.to_string());
        builder.spawn(move || work(probe, &clock, &spares, &results, &nudged))?;
        Ok(Self { full, spare, nudges, sources: vec![source], latest: None, silence: silence.into() })
    }

    /// Asks for the next round now.
    pub fn nudge(&self) {
        let _ = self.nudges.try_send(());
    }

    pub fn has_answered(&self) -> bool {
        self.latest.is_some()
    }

    pub fn is_fresh(&self) -> bool {
        self.latest.is_some_and(|(_, expiry)| Instant::now() < expiry)
    }

    /// Hands over each round that has arrived.
    pub fn take(&mut self, mut absorb: impl FnMut(&T)) {
        while let Ok(round) = self.full.try_recv() {
            absorb(&round.readings);
            self.sources.clone_from(&round.sources);
            self.latest = Some((round.at, round.at + round.period + GRACE));
            let _ = self.spare.try_send(round);
        }
    }

    pub fn report(&self, sources: &mut Vec<Source>) {
        let age_seconds = self.latest.map(|(at, _)| at.elapsed().as_secs_f64());
        sources.extend(self.sources.iter().cloned().map(|source| match self.is_fresh() {
            true => Source { age_seconds, ..source },
            false => Source { age_seconds, up: false, last_error: Some(self.silence.clone()), ..source },
        }));
    }
}

fn work<P: Probe>(
    mut probe: P,
    clock: &Clock,
    spares: &Receiver<Round<P::Readings>>,
    results: &SyncSender<Round<P::Readings>>,
    nudged: &Receiver<()>,
) {
    // A round that is slower than the lead starts sooner. The first has more to do than the others.
    let mut early = Duration::ZERO;
    for (number, mut round) in spares.iter().enumerate() {
        let began = Instant::now();
        round.sources.clear();
        let period = probe.read(&mut round.readings, &mut round.sources);
        let at = Instant::now();
        let late = if number == 0 { Duration::ZERO } else { (at - began).saturating_sub(LEAD / 2) };
        early = early.max(late).min(period / 2);
        if results.send(Round { at, period, ..round }).is_err() {
            return;
        }
        match nudged.recv_timeout(clock.next(clock.origin + period - early, period).saturating_duration_since(at)) {
            Ok(()) => thread::sleep(MIN_GAP.saturating_sub(at.elapsed())),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}
