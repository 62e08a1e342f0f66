//! Sources on threads of their own, because a call into a stuck driver or file system never returns.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::clock::{Clock, LEAD};
use super::health::SourceHealth;
use crate::model::snapshot::{SourceStatus, Text};

/// Readings expire when the next is this much overdue.
const GRACE: Duration = Duration::from_secs(5);
/// The least time from a round to one that is asked for early.
const MIN_GAP: Duration = Duration::from_millis(50);
/// The rounds that go back and forth between a worker and the aggregator.
const ROUNDS: usize = 3;

pub trait Probe: Send + 'static {
    type Readings: Default + Send;

    /// That of its main source.
    fn health(&self) -> &SourceHealth;

    /// Overwrites the readings of an earlier round, adds its sources, and returns the time between rounds.
    fn read(&mut self, readings: &mut Self::Readings, sources: &mut Vec<SourceStatus>) -> Duration;
}

#[derive(Debug)]
struct Round<T> {
    readings: T,
    sources: Vec<SourceStatus>,
    at: Instant,
    period: Duration,
}

#[derive(Debug)]
pub struct Worker<T> {
    full: Receiver<Round<T>>,
    spare: SyncSender<Round<T>>,
    nudges: SyncSender<()>,
    sources: Vec<SourceStatus>,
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
        let source = probe.health().status();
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

    pub fn report(&self, sources: &mut Vec<SourceStatus>) {
        let age_seconds = self.latest.map(|(at, _)| at.elapsed().as_secs_f64());
        sources.extend(self.sources.iter().cloned().map(|source| match self.is_fresh() {
            true => SourceStatus { age_seconds, ..source },
            false => SourceStatus { age_seconds, up: false, last_error: Some(self.silence.clone()), ..source },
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
