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
mod relay;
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
use self::config::Endpoint;
use self::events::Events;
use self::relay::Relay;
use self::sample::Sample;
use self::sender::{Observer, Sender};
pub use self::settings::{Compression, Preset, Protocol, Settings, Temporality};
use crate::accounting::handover::{Edit, Handover, Section};
use crate::model::metric::Groups;
use crate::model::receipt::{Destination, EncodedRequest};
use crate::model::snapshot::{DeliveryCounts, Event, Snapshot};

/// Sends from threads of its own, so that a slow receiver delays nothing.
#[derive(Debug)]
pub struct Exporter {
    interval: Duration,
    due: Instant,
    collector: Collector,
    metrics: Option<Sender<Backlog>>,
    events: Option<Sender<Events>>,
    /// Only an agent has it.
    relay: Option<Sender<Relay>>,
    destination: Option<Destination>,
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
            destination: config.metrics.as_ref().and_then(Endpoint::destination),
            relay: None,
            metrics: config.metrics.map(|endpoint| Sender::start(endpoint, resource.clone())).transpose()?,
            events: config.logs.map(|endpoint| Sender::start(endpoint, resource)).transpose()?,
            last_event: 0,
        })
    }

    /// Adds the sender for [`Self::relay`].
    fn with_relay(self) -> Result<Self> {
        Ok(Self { relay: self.metrics.as_ref().map(Sender::start_another).transpose()?, ..self })
    }

    /// Where metrics go, if any do.
    pub fn destination(&self) -> Option<Destination> {
        self.destination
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
        if let Some(relay) = &self.relay {
            relay.keep_in(handover, |outbox| relay::restore(outbox, handover));
        }
    }

    /// Queues the requests that `run`s have left behind.
    fn relay(&self, requests: Vec<EncodedRequest>) {
        if let Some(relay) = &self.relay
            && !requests.is_empty()
        {
            relay.send(requests, None, |_| {});
        }
    }

    /// Notes where the counters that began before us stand. Without it, their deltas begin at their first export.
    fn baseline(&mut self, snapshot: Snapshot) {
        self.collector.baseline(snapshot);
        self.send(Vec::new(), None);
    }

    fn send(&self, samples: Vec<Sample>, observer: Option<Observer>) {
        let save = |edit: &mut Edit<'_>| edit.set(Section::OtlpCollector, self.collector.history());
        if let Some(metrics) = &self.metrics {
            metrics.send(samples, observer, save);
        }
        // What it has restored, or had refused, goes out with each export.
        if let Some(relay) = &self.relay {
            relay.wake();
        }
    }

    /// Queues a snapshot. A process is left out once its last counts have been queued.
    pub fn export(&mut self, snapshot: Snapshot) {
        self.export_observed(snapshot, None);
    }

    /// The same, and keeps `observer` informed until the next export.
    pub fn export_observed(&mut self, snapshot: Snapshot, observer: Option<Observer>) {
        self.announce(&snapshot.events);
        if let Some(deliveries) = self.deliveries() {
            let samples = self.collector.take(snapshot, deliveries);
            self.send(samples, observer);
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
        let of_metrics = self.metrics.as_mut().and_then(Sender::take_warning);
        of_metrics.or_else(|| self.events.as_mut()?.take_warning()).or_else(|| self.relay.as_mut()?.take_warning())
    }

    /// Waits for what is queued to be sent, but no longer than the timeouts. Returns a last warning.
    pub fn finish(self) -> Option<String> {
        let warnings = [
            self.metrics.and_then(Sender::finish),
            self.events.and_then(Sender::finish),
            self.relay.and_then(Sender::finish),
        ];
        warnings.into_iter().flatten().reduce(|first, second| format!("{first}; {second}"))
    }
}
