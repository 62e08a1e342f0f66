//! OTLP over HTTP or gRPC: metrics, and health events as logs.
//!
//! A snapshot becomes samples (`collect`), which wait in the `backlog` of an `outbox` for a `sender` to `encode` them for its
//! `transport`. The messages are built here, and not by `opentelemetry-otlp`: the SDK's data types have no public
//! constructors, so its exporter cannot be given points with start times of their own.

mod backlog;
mod body;
mod collect;
mod config;
mod counters;
mod encode;
mod events;
mod grpc;
mod http;
mod merge;
mod outbox;
mod sample;
mod saved;
mod sender;
mod settings;
pub(super) mod sink;
mod transport;
mod variables;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::backlog::Backlog;
use self::collect::Collector;
pub use self::config::Config;
use self::events::Events;
use self::sample::Sample;
use self::sender::{Acknowledgement, Sender};
pub use self::settings::{Compression, Preset, Protocol, Settings, Temporality};
use crate::accounting::handover::{Edit, Handover, Section};
use crate::model::metric::Groups;
use crate::model::snapshot::{DeliveryCounts, Event, Snapshot};

/// Sends from threads of its own, so that a slow receiver delays nothing.
#[derive(Debug)]
pub struct Exporter {
    interval: Duration,
    due: Instant,
    collector: Collector,
    metrics: Option<Sender<Backlog>>,
    events: Option<Sender<Events>>,
    /// The time of the last event that was queued.
    last_event: u64,
}

impl Exporter {
    pub fn start(config: Config, groups: Groups) -> Result<Self> {
        let resource = encode::resource(&config.resource);
        Ok(Self {
            interval: config.interval,
            due: Instant::now() + config.interval,
            collector: Collector::new(&config, groups),
            metrics: config.metrics.map(|endpoint| Sender::start(endpoint, resource.clone())).transpose()?,
            events: config.logs.map(|endpoint| Sender::start(endpoint, resource)).transpose()?,
            last_event: 0,
        })
    }

    /// When the next snapshot should be exported.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// Carries on from the last agent, and keeps in the handover file what the next will need.
    fn resume(&mut self, handover: &Handover) {
        let is_continued = handover.read(Section::OtlpCollector).is_some_and(|history| self.collector.resume(history));
        if let Some(metrics) = &self.metrics {
            metrics.keep_in(handover, |outbox| {
                if is_continued {
                    backlog::restore(outbox, handover);
                }
            });
        }
    }

    /// Notes where the counters that began before us stand. Without it, their deltas begin at their first export.
    fn baseline(&mut self, snapshot: Snapshot) {
        self.collector.baseline(snapshot);
        self.send(Vec::new(), None);
    }

    fn send(&self, samples: Vec<Sample>, then: Option<Acknowledgement>) {
        let save = |edit: &mut Edit<'_>| edit.set(Section::OtlpCollector, self.collector.history());
        if let Some(metrics) = &self.metrics {
            metrics.send(samples, then, save);
        }
    }

    /// Queues a snapshot. A process is left out once its last counts have been queued.
    pub fn export(&mut self, snapshot: Snapshot) {
        self.export_then(snapshot, None);
    }

    /// The same, and calls `then` when the receiver has accepted it, unless there is a later export by that time.
    pub fn export_then(&mut self, snapshot: Snapshot, then: Option<Acknowledgement>) {
        self.announce(&snapshot.events);
        if let Some(deliveries) = self.deliveries() {
            let samples = self.collector.take(snapshot, deliveries);
            self.send(samples, then);
        }
        // Dynatrace adds up deltas by the minute, so exports must not drift.
        let now = Instant::now();
        self.due = if self.due + self.interval > now { self.due + self.interval } else { now + self.interval };
    }

    /// Queues the events that are new, if events are sent.
    pub fn announce(&mut self, events: &[Event]) {
        let new = &events[events.partition_point(|event| event.unix_nanos <= self.last_event)..];
        if let Some((sender, last)) = self.events.as_ref().zip(new.last()) {
            sender.send(new.to_vec(), None, |_| {});
            self.last_event = last.unix_nanos;
        }
    }

    /// What has become of the points so far.
    pub fn deliveries(&self) -> Option<DeliveryCounts> {
        self.metrics.as_ref().map(Sender::deliveries)
    }

    /// What has gone wrong, once for each period of failures.
    pub fn take_warning(&mut self) -> Option<String> {
        self.metrics.as_mut().and_then(Sender::take_warning).or_else(|| self.events.as_mut()?.take_warning())
    }

    /// Waits for what is queued to be sent, but no longer than the timeouts. Returns a last warning.
    pub fn finish(self) -> Option<String> {
        let warnings = [self.metrics.and_then(Sender::finish), self.events.and_then(Sender::finish)];
        warnings.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
    }
}
